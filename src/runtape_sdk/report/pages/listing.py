"""Builds the lists of runs and of results, filtered and in pages as the address asks."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import TypeVar
from urllib.parse import urlencode

from markupsafe import Markup

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import RunSummary
from runtape_sdk.core.selection import Selection, value_text
from runtape_sdk.report.kinds import KINDS
from runtape_sdk.report.pages.rendering import Links, Pager, render
from runtape_sdk.report.pages.sources import Sources, by_run
from runtape_sdk.store.catalog import agent_names, count_runs

T = TypeVar("T")
Query = Mapping[str, str]
PER_PAGE = 100
_VERDICTS = {"": None, "passed": True, "failed": False}
_BEFORE_A_NAME = re.compile(r"\s+(?=[^\s=]+=)")


def runs_view(sources: Sources, query: Query) -> Markup:
    about, problem = by_run(sources.results()), None
    try:
        shown, pager = _page_of_runs(sources, query, about)
    except BadOption as error:
        (shown, pager), problem = paged([], query), str(error)
    values = {"names": agent_names(sources.source), "about": about, "total": count_runs(sources.source)}
    return render("runs", runs=shown, pager=pager, query=query, problem=problem, links=Links(), **values)


def _page_of_runs(sources: Sources, query: Query, with_results: Container[str]) -> tuple[Sequence[RunSummary], Pager]:
    selection, words = selection_in(query), query.get("q", "").lower().split()
    if not (words or any(map(query.get, ("name", "status", "results")))):  # then only the page's runs are fetched
        places, pager = paged(range(count_runs(sources.source, selection)), query)
        return sources.summaries(selection, pager.number * PER_PAGE)[places[0] :] if places else [], pager
    chosen = [
        run
        for run in sources.summaries(selection)
        if all(word in f"{run.name} {run.input}".lower() or run.id.startswith(word) for word in words)
        and query.get("name", "") in ("", run.name)
        and query.get("status", "") in ("", run.status)
        and query.get("results", "") in ("", "with" if run.id in with_results else "without")
    ]
    return paged(chosen, query)


def results_view(sources: Sources, query: Query) -> Markup:
    everything, words = sources.results(), query.get("q", "").lower().split()
    chosen = [
        each
        for each in everything
        if query.get("kind", "") in ("", each.kind)
        and all(
            word in f"{each.id} {each.verdict} {each.headline}".lower()
            or any(run_id.startswith(word) for run_id in each.run_ids)
            for word in words
        )
    ]
    shown, pager = paged(chosen, query)
    return render("results", results=shown, pager=pager, query=query, kinds=KINDS, total=len(everything), links=Links())


def selection_in(query: Query) -> Selection:
    conversation, metadata, label, since, until = (
        query.get(name, "").strip() for name in ("conversation", "metadata", "label", "since", "until")
    )
    pairs = [pair.partition("=") for pair in _BEFORE_A_NAME.split(metadata) if pair]
    if not all(name and equals for name, equals, _ in pairs):
        raise BadOption(f"Metadata is chosen by NAME=VALUE, as in user=u-3, not by {metadata!r:.80}.")
    if label not in _VERDICTS:
        raise BadOption(f"A label says passed or failed, not {label!r:.80}.")
    where = {name: value for name, _, value in pairs}
    return Selection.of(conversation or None, where, _VERDICTS[label], since or None, until or None)


def query_for(selection: Selection) -> str:
    """The query by which the list of runs shows a selection."""
    times = {"since": selection.since, "until": selection.until}
    query = {
        "conversation": selection.conversation,
        "metadata": " ".join(f"{name}={value_text(value)}" for name, value in selection.where.items()),
        "label": next(word for word, passed in _VERDICTS.items() if passed is selection.passed),
        **{name: moment.isoformat(timespec="seconds") for name, moment in times.items() if moment},
    }
    return urlencode({name: value for name, value in query.items() if value})


def paged(items: Sequence[T], query: Query) -> tuple[Sequence[T], Pager]:
    pages, asked = max(1, math.ceil(len(items) / PER_PAGE)), query.get("page", "")[:9]
    number = min(pages, max(1, int(asked) if asked.isdecimal() else 1))
    before, after = (
        f"?{urlencode({**query, 'page': n})}" if 1 <= n <= pages else None for n in (number - 1, number + 1)
    )
    return items[(number - 1) * PER_PAGE : number * PER_PAGE], Pager(len(items), number, pages, before, after)
