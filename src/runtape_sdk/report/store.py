"""Renders as text what the housekeeping commands find: kept results, imports, a prune, matches, jobs and health."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from runtape_sdk.background.jobs import JobStatus
from runtape_sdk.capture.health import Health
from runtape_sdk.core.data import shorten
from runtape_sdk.features.grep import Matches, Mention, Trail
from runtape_sdk.report.terminal import bill_text, counted, facts, listing, safe, when
from runtape_sdk.store.catalog import bullets
from runtape_sdk.store.imported import Imported
from runtape_sdk.store.pruning import Pruning
from runtape_sdk.store.results import ResultSummary

_MOST_ROWS = 20
_MOST_LINES = 10
_USED_BY = "Used by"
_STATUS = {
    "captured": ("captured", "green"),
    "not_captured": ("NOT CAPTURED", "bold red"),
    "not_covered": ("not covered", "yellow"),
}
_NEVER_SEEN = (
    "Never captured: WebSocket and realtime traffic, and model calls in other formats. "
    "A tool that your own loop calls needs @runtape.tool."
)


def render_results(results: Sequence[ResultSummary]) -> RenderableType:
    table = listing("Result", "Kept", "Kind", "Verdict", "Finding", wrapped="Finding")
    for each in results:
        cells = (each.id[:12], when(each.created_ns), each.kind, each.verdict, shorten(each.headline, 120))
        table.add_row(*map(safe, cells))
    return table


def render_imports(imported: Sequence[Imported]) -> RenderableType:
    table = listing("Run", "Name", "Model calls", "Replayable", "Tool calls", "In the store", wrapped="Name")
    for run in imported[-_MOST_ROWS:]:
        table.add_row(*map(safe, (run.id[:12], run.name, run.model_calls, run.replayable, run.tool_calls, run.outcome)))
    lacks = sum((Counter(run.lacks) for run in imported), Counter[str]())
    differs = sum((Counter(run.approximated) for run in imported), Counter[str]())
    problems = dict.fromkeys(f"{run.source}: {problem}" for run in imported for problem in run.problems)
    remarks = [
        *_first("Lacks", [f"{lack}, in {counted(count, 'model call')}" for lack, count in lacks.most_common()]),
        *_first("Differs", [f"In {counted(count, 'model call')}: {how}" for how, count in differs.most_common()]),
        *_first("Damaged", list(problems)),
        ("Next", f"runtape-sdk show {imported[-1].id[:12]}"),
    ]
    new = sum(run.outcome != "already there" for run in imported)
    shown = f" The last {_MOST_ROWS}:" if len(imported) > _MOST_ROWS else ""
    return Group(safe(f"Imported {counted(new, 'run')}.{shown}", "bold"), "", table, "", facts(*remarks))


def _first(label: str, lines: list[str]) -> list[tuple[str, str]]:
    more = [f"and {len(lines) - _MOST_ROWS:,} more (see --json)"] if len(lines) > _MOST_ROWS else []
    return [(label, line) for line in [*lines[:_MOST_ROWS], *more]]


def render_pruning(pruning: Pruning) -> RenderableType:
    verb = "Would remove" if pruning.dry_run else "Removed"
    removed = f"{counted(len(pruning.runs), 'run')} and {counted(len(pruning.results), 'kept result')}"
    lines = [f"{verb} {removed} ({decimal(pruning.freed_bytes)}).{bullets(list(pruning.runs))}"]
    if pruning.cached_results:
        lines.append(f"{verb} {counted(pruning.cached_results, 'entry', 'entries')} from the cache.")
    if pruning.spared:
        advice = "--unfinished removes them too."
        lines.append(
            f"These stay, as they have not finished or cannot be read. {advice}{bullets(list(pruning.spared))}"
        )
    return safe("\n".join(lines))


def render_matches(matches: Matches, everything: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for trail in matches.trails:
        parts += [safe(f"Run {trail.run_id[:12]}  {trail.run_name}", "bold"), _table(trail, everything), ""]
    found = f"is in {len(matches.trails):,}" if matches.trails else "is in none"
    return Group(*parts, safe(f'"{matches.text}" {found} of {counted(matches.searched, "run")}.'))


def _table(trail: Trail, everything: bool) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, mentions in (("Entered", (trail.entered,)), (_USED_BY, trail.used), ("Also in", trail.repeated)):
        shown = mentions if everything else mentions[:_MOST_LINES]
        for i, mention in enumerate(shown):
            table.add_row("" if i else f"  {label}", safe(mention.span_id), _in_place(mention))
        if len(shown) < len(mentions):
            table.add_row("", "", f"and {len(mentions) - len(shown):,} more (--all lists them)")
        if not mentions and label == _USED_BY:
            table.add_row(f"  {label}", "-", "no later call or reply")
    return table


def _in_place(mention: Mention) -> Text:
    before, match, after = (text.replace("\n", " ") for text in (mention.before, mention.match, mention.after))
    marked = (safe(before, "dim"), safe(f">>>{match}<<<", "bold red"), safe(after, "dim"))
    return Text.assemble(safe(mention.where), "\n", *marked, overflow="fold")


def render_job(job: JobStatus) -> RenderableType:
    running = job.state == "running"
    summary = facts(
        ("Job", f"{job.id}  {job.operation}"),
        ("State", f"{job.state}, {'for' if running else 'after'} {job.seconds:g} s"),
        ("Stage" if running else "Last stage", job.stage if job.state != "done" else None),
        ("Bill", bill_text(job.bill) if job.bill else None),
        ("Error", job.error),
        ("Log", job.log if job.state in ("failed", "died") else None),
        ("Next", f"runtape-sdk status {job.id} --wait 60" if running else None),
    )
    result = job.text or (None if job.result is None else json.dumps(job.result, indent=2, ensure_ascii=False))
    return Group(summary, "", safe(result)) if result else summary


def render_jobs(jobs: Sequence[JobStatus]) -> RenderableType:
    return facts(*((job.id, f"{job.state:9}  {job.operation}") for job in jobs))


def render_health(health: Health) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    rows: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for capture in health.captures:
        if capture.status != "not_installed":
            rows[capture.status, f"{capture.library} {capture.version or ''}".strip()].append(capture.what)
    for (status, library), kinds in rows.items():
        table.add_row(safe(*_STATUS[status]), safe(library), safe("; ".join(dict.fromkeys(kinds))))
    problems = [safe(problem, "red") for problem in health.problems]
    if uncovered := ", ".join(each.library for each in health.captures if each.status == "not_covered"):
        but = "" if problems else "No problems found with what is captured. "
        problems.append(safe(f"{but}Installed and not fully covered: {uncovered}.", "yellow"))
    problems = problems or [safe("No problems found.", "green")]
    heading = facts(("runtape-sdk", health.version), ("store", health.store))
    absent = [each for each in health.captures if each.status == "not_installed"]
    libraries = ", ".join(dict.fromkeys(each.library for each in absent))
    hints = [safe(f"\nSupported, but not installed: {libraries}.", "dim")] if absent else []
    for extra in dict.fromkeys(each.extra for each in absent if each.extra):
        hints.append(safe(f"If your agent needs it: pip install 'runtape-sdk[{extra}]'", "dim"))
    return Group(heading, "", table, *hints, "", safe(_NEVER_SEEN, "dim"), "", *problems)
