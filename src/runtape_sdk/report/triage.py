"""Renders a triage as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.padding import Padding

from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.features.triage.results import Group, RunVerdict, Triaged, TriagedRun
from runtape_sdk.report.ablate import CAUSE_KINDS, source_row
from runtape_sdk.report.judging import judging_parts
from runtape_sdk.report.terminal import bill_rows, counted, facts, safe, stop_text, warnings_first

_REST: dict[RunVerdict, tuple[str, str]] = {
    "no_cause": ("No cause", "the bad reply stays whatever is removed"),
    "not_reproduced": ("Not reproduced", "the bad reply did not come again"),
    "inconclusive": ("Inconclusive", ""),
    "not_reached": ("Not reached", "the batch stopped first"),
    "no_step": ("No such step", "nothing to diagnose"),
    "cannot_replay": ("Cannot replay", ""),
}
_GROUPS, _EXAMPLES, SHORT_ID = 10, 3, 12


def render_triage(triage: Triaged) -> RenderableType:
    return Stack(*_parts(triage))


def runs_with_the_step(triage: Triaged) -> int:
    """How many runs there were to explain. One that never took the step asked for is not among them."""
    return len(triage.runs) - triage.counts["no_step"]


def headline(triage: Triaged) -> str:
    if not triage.groups:
        return "No cause was confirmed in any run"
    explain = "explains" if len(triage.groups) == 1 else "explain"
    runs = counted(runs_with_the_step(triage), "run")
    return f"{counted(len(triage.groups), 'cause')} {explain} {triage.counts['cause']:,} of {runs}"


def _parts(triage: Triaged) -> Iterator[RenderableType]:
    counts, failed = triage.counts, runs_with_the_step(triage)
    yield from warnings_first(triage.warnings)
    yield facts(("Runs", f"{len(triage.runs):,}"), ("Step", triage.step), ("Check", triage.check))
    yield ""
    if triage.dry_run:
        yield safe(f"Dry run: nothing was sent. {counted(counts['not_reached'], 'run')} would be diagnosed.\n", "bold")
    else:
        yield safe(f"{headline(triage)}.\n", "bold red" if triage.groups else "bold")
    by_id = {run.run_id: run for run in triage.runs}
    for group in triage.groups[:_GROUPS]:
        yield from _group(group, [by_id[run_id] for run_id in group.confirmed], failed)
    if rest := triage.groups[_GROUPS:]:
        runs = counted(sum(len(group.confirmed) for group in rest), "run")
        yield safe(f"And {counted(len(rest), 'smaller cause')}, of {runs}. They are in .groups, and in --json.\n")
    yield from judging_parts(triage.judging)
    if rows := list(_unexplained(triage)):
        yield facts(*rows)
        yield ""
    stopped = triage.stopped
    first = by_id[triage.groups[0].confirmed[0]] if triage.groups else None
    yield facts(
        ("Stopped", stopped and stop_text(stopped)),
        *(("Note", note) for note in triage.notes if note not in triage.warnings),
        ("Alpha", first and f"{triage.alpha:g}, which bounds the share of false confirmations over the batch"),
        ("Next", first and f"Try fixes for the first cause: `runtape-sdk fix {first.span_id}`, with the same check"),
        *bill_rows(triage.bill),
    )


def _group(group: Group, members: Sequence[TriagedRun], failed: int) -> Iterator[RenderableType]:
    yield safe(f"{group.rank}. Confirmed in {counted(len(members), 'run')} ({len(members) / failed:.0%})", "bold")
    for piece in group.pieces:
        yield Padding(safe(f'"{shorten(one_line(piece.text), 400)}"', "red"), (0, 0, 0, 3))
    calls = Counter(call.name for run in members if run.recorded for call in run.recorded.calls)
    control, treated = group.control, group.treated
    rows = facts(
        ("Kind", CAUSE_KINDS.get(group.kind)),
        *(("Where", " > ".join(piece.trail)) for piece in group.pieces),
        *map(source_row, group.pieces),
        ("Wordings", f"{group.wordings:,}, with small differences" if group.wordings > 1 else None),
        ("Calls", ", ".join(name for name, _ in calls.most_common(_EXAMPLES)) or None),
        ("Bad replies", f"{control.hits:,}/{control.samples:,} with it, {treated.hits:,}/{treated.samples:,} without"),
        ("Such as", examples(group.confirmed)),
        ("Only present", f"in {counted(len(group.unconfirmed), 'more run')}" if group.unconfirmed else None),
        ("Not yet tried", f"in {counted(len(group.untried), 'run')} with this text" if group.untried else None),
    )
    yield Padding(rows, (0, 0, 1, 3))


def _unexplained(triage: Triaged) -> Iterator[tuple[str, str]]:
    for verdict, (label, meaning) in _REST.items():
        runs = [run for run in triage.runs if run.verdict == verdict]
        if runs and not (triage.dry_run and verdict == "not_reached"):
            reason = next((f"\n{run.run_id[:SHORT_ID]}: {run.reason}" for run in runs if run.reason), "")
            which = examples([run.run_id for run in runs])
            yield label, f"{counted(len(runs), 'run')}{meaning and ': ' + meaning} ({which}){reason}"
    if triage.unreadable:
        yield "Unreadable", f"{counted(len(triage.unreadable), 'file')}\n{shorten(triage.unreadable[0], 240)}"


def examples(run_ids: Sequence[str]) -> str:
    return ", ".join(run_id[:SHORT_ID] for run_id in run_ids[:_EXAMPLES]) + (", …" if run_ids[_EXAMPLES:] else "")
