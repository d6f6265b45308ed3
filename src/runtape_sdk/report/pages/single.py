"""Builds a page as one file, which holds its runs, results, style and script."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from markupsafe import Markup

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run, RunSummary, Step
from runtape_sdk.features.suite.results import SuiteResult
from runtape_sdk.report.kinds import ShownResult, open_data
from runtape_sdk.report.pages.conversation import conversation_view
from runtape_sdk.report.pages.rendering import FileLinks, Pager, Tab, document, render
from runtape_sdk.report.pages.results import FindRun, counterparts, result_view
from runtape_sdk.report.pages.sources import Sources, by_run
from runtape_sdk.report.pages.suite_runs import SuiteVerdict, runs_of, verdict_on
from runtape_sdk.report.pages.timeline import run_view
from runtape_sdk.store.results import ResultSummary
from runtape_sdk.store.summaries import summarise

_LOG = logging.getLogger("runtape_sdk")
_MOST_RUNS = 20


def page_of_result(result: ShownResult, held: Sequence[Run], sources: Sources, with_runs: bool) -> str:
    """The page of a result, with its runs unless they are many. `held` are runs that need no looking for."""
    by_id, summary = {run.id: run for run in held}, result.summary
    find_run = cache(lambda run_id: by_id.get(run_id) or sources.run(run_id))
    if not with_runs:
        return _page([], [result], find_run, sources, True)
    if isinstance(result.data, SuiteResult):
        graded = runs_of(summary, result.data, sources)
        verdicts = {run.id: verdict for run, verdict in graded}
        return _page([run for run, _ in graded], [result], find_run, sources, True, verdicts=verdicts)
    runs = [*filter(None, map(find_run, summary.run_ids))] if len(summary.run_ids) <= _MOST_RUNS else []
    linked = _opened(counterparts(summary, sources.results(*summary.run_ids)), summary.run_ids)
    return _page(runs, [result, *linked], find_run, sources, True)


def page_of_runs(runs: Sequence[Run], sources: Sources, step: Step | None) -> str:
    """The page of some runs, with their conversations and the results that are about them."""
    by_id = {run.id: run for run in runs}
    verdicts = {run.id: verdict for run in runs if (verdict := verdict_on(run, sources))}
    return _page(runs, _opened(sources.results(*by_id), by_id), by_id.get, sources, False, step, verdicts)


def _opened(summaries: Sequence[ResultSummary], run_ids: Collection[str]) -> list[ShownResult]:
    """The results that are about these runs alone, so that a page gives no other run away."""
    results = []
    for summary in summaries:
        if all(run_id in run_ids for run_id in summary.run_ids):
            try:
                results.append(ShownResult(summary, open_data(summary)))
            except UnreadableFile as error:
                _LOG.warning("Skipped: %s", error)
    return results


def _page(
    runs: Sequence[Run],
    results: Sequence[ShownResult],
    find_run: FindRun,
    sources: Sources,
    results_first: bool,
    step: Step | None = None,
    verdicts: Mapping[str, SuiteVerdict] | None = None,
) -> str:
    runs, verdicts = list({run.id: run for run in runs}.values()), verdicts or {}
    summaries = [each.summary for each in results]
    turns = _turns(runs, sources)
    listed = {each.id: each for of_one in turns.values() for each in of_one}
    told = {name: [(run, listed[run.id]) for run in held] for name, held in _conversations(runs).items() if held[1:]}
    tapes = {verdict.execution.tape: run_id for run_id, verdict in verdicts.items()}
    links, about = FileLinks({run.id for run in runs}, {each.id for each in summaries}, told, tapes), by_run(summaries)

    run_views = [
        run_view(run, about.get(run.id, []), links, step, turns.get(run.conversation, ()), verdicts.get(run.id))
        for run in runs
    ]
    run_tabs = [Tab("Run", f"#{links.anchor(run.id)}") for run in runs]
    if results_first and verdicts:
        run_tabs = []  # the suite's page is their list
    elif len(runs) > 1:
        rows = [listed.get(run.id) or summarise(run) for run in runs]
        listing = render("runs", runs=rows, about=about, total=len(runs), pager=Pager(len(runs)), links=links, query={})
        run_views, run_tabs = [listing, *run_views], [Tab("Runs", "#runs")]
    talks = [conversation_view(held, about, links, Pager(len(turns[name]))) for name, held in told.items()]
    if [len(held) for held in told.values()] == [len(runs)]:  # the runs are one conversation, so the page opens at it
        run_views.insert(0, talks[0])
        run_tabs.insert(0, Tab("Conversation", f"#{links.conversation_anchor(*told)}"))
    else:
        run_views += talks

    result_views = [result_view(*each, find_run, links, summaries) for each in results]
    result_tabs = [Tab(each.kind.capitalize(), f"#result-{each.id}") for each in summaries]
    if len({each.kind for each in summaries}) < len(summaries):
        values = {"results": summaries, "total": len(summaries), "pager": Pager(len(summaries))}
        result_views.append(render("results", links=links, query={}, **values))
        result_tabs = [Tab("Results", "#results")]

    if results_first:
        return document(summaries[0].kind.capitalize(), result_views + run_views, result_tabs + run_tabs)
    title = runs[0].name if len(runs) == 1 else run_tabs[0].label
    return document(title, run_views + result_views, run_tabs + result_tabs)


def _conversations(runs: Sequence[Run]) -> dict[str, list[Run]]:
    found: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.steps[0].started_ns):
        if run.conversation is not None:
            found.setdefault(run.conversation, []).append(run)
    return found


def _turns(runs: Sequence[Run], sources: Sources) -> dict[str | None, list[RunSummary]]:
    """All the turns of the runs' conversations, so that a page of some of them numbers them as the store does."""
    turns: dict[str | None, list[RunSummary]] = {}
    for name, held in _conversations(runs).items():
        known = {each.id: each for each in [*sources.turns(name), *map(summarise, held)]}
        in_order = sorted(known.values(), key=lambda each: each.started_ns)
        turns[name] = [each.model_copy(update={"turn": number}) for number, each in enumerate(in_order, 1)]
    return turns


def framed(page: str) -> str:
    """A page in a sandboxed frame, which keeps it away from a notebook's style and data."""
    style = "width:100%;height:720px;border:1px solid #8884;border-radius:8px;resize:vertical;overflow:auto"
    frame = Markup('<iframe title="runtape-sdk" sandbox="allow-scripts" style="{}" srcdoc="{}"></iframe>')
    return str(frame.format(style, page))
