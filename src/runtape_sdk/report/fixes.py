"""Graded fixes, for people."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from runtape_sdk.core.budget import StopReason
from runtape_sdk.fixes.results import Grades
from runtape_sdk.report.terminal import bill_text, facts, safe

_STYLES = {"holds": "bold green", "fails": "red", "breaks_task": "red", "inconclusive": "yellow"}
_STOPS = {
    StopReason.BUDGET: "The budget ran out.",
    StopReason.INTERRUPTED: "Interrupted.",
    StopReason.OUTAGE: "The provider stopped answering.",
}


def render_fixes(grades: Grades) -> RenderableType:
    return Group(*_parts(grades))


def _parts(grades: Grades) -> Iterator[RenderableType]:
    yield facts(
        ("Step", f"{grades.span_id}, rerun on {grades.model}"),
        ("Check", grades.check),
        ("Without a fix", grades.bug if grades.bug.samples else None),
        ("Job", grades.job),
    )
    yield ""
    if grades.dry_run:
        yield safe("Dry run: nothing was sent. These would be tried.", "bold")
        for candidate in grades.candidates:
            yield Padding(safe(f"{candidate.name}. {candidate.how}"), (1, 0, 0, 2))
            yield Padding(safe(candidate.text, "dim"), (0, 0, 0, 4))
    else:
        yield _table(grades)
        yield ""
        if unclear := [c for c in grades.candidates if c.verdict in ("breaks_task", "inconclusive")]:
            yield facts(*((candidate.name, candidate.reason) for candidate in unclear))
            yield ""
        if best := grades.best:
            yield safe(f"Best fix: {best.name}. {best.reason}", "bold")
            yield safe(best.how)
            yield Padding(safe(best.text, "green"), (1, 0, 0, 2))
        else:
            yield safe("No fix holds.", "bold")
    yield ""
    stopped = grades.stopped
    yield facts(
        ("Stopped", stopped and f"{_STOPS[stopped]} Run it again to go on: cached samples are not paid for twice."),
        *(("Note", note) for note in grades.notes),
        ("About" if grades.dry_run else "Bill", bill_text(grades.bill)),
    )


def _table(grades: Grades) -> Table:
    table = Table("Fix", "Verdict", "Bad", "Rate left", "Job done", box=None, pad_edge=False, header_style="dim")
    for candidate in grades.candidates:
        done = candidate.evidence.done
        table.add_row(
            safe(candidate.name),
            safe(candidate.verdict, _STYLES[candidate.verdict]),
            f"{candidate.bad}/{candidate.samples}",
            f"at most {candidate.upper_bound:.1%}" if candidate.samples and not candidate.bad else "",
            f"{done.hits}/{done.samples}" if done else "",
        )
    return table
