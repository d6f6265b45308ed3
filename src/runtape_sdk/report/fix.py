"""Renders graded fixes as text."""

from collections import Counter
from collections.abc import Iterator
from pprint import pformat
from textwrap import indent

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from runtape_sdk.core.policy import Policy
from runtape_sdk.features.fix.results import Grades, OtherRunsEvidence
from runtape_sdk.report.judging import judging_parts
from runtape_sdk.report.terminal import DiffText, bill_rows, counted, facts, safe, stop_text, visible, warnings_first

_STYLES = {"holds": "bold green", "fails": "red", "breaks_task": "red", "inconclusive": "yellow"}
_ENFORCE = "A policy for @runtape.trace(policy=policy) blocks the call, even where a rule in the prompt fails. "
_DENIES = (
    _ENFORCE + "No right use of this tool was seen, so it denies the tool. Give good runs (--good) if there is one."
)
_LIMITS = _ENFORCE + "It allows only what the right calls that were seen needed, so widen it to your own limits."


def how_to_apply(diff: str) -> str:
    """The line above a diff. A copy from a screen has lost its carriage returns, and git would not find its lines."""
    if visible(diff) != diff.replace("\r\n", "\n"):
        return "As a change to your files. Some characters are shown as escapes, so take its `diff` from --json:"
    flag = " --ignore-whitespace" if "\r\n" in diff else ""
    return f"As a change to your files, for `git apply{flag}` in the project's folder:"


def policy_source(policy: Policy) -> str:
    """Python source that builds a policy, in short lines: a terminal would break a long one inside a string."""
    lines = ["from runtape_sdk.guards import Policy", "", "policy = Policy("]
    for name, value in policy.model_dump(mode="json", exclude_defaults=True).items():
        opening = f"    {name}="
        lines.append(f"{opening}{indent(pformat(value, width=64), ' ' * len(opening)).lstrip()},")
    return "\n".join([*lines, ")"])


def all_were_graded(grades: Grades) -> bool:
    """Whether there were fixes, each has a verdict, and no repair was still to be written."""
    is_cut_short = grades.repairing and grades.stopped
    return bool(grades.candidates) and not is_cut_short and all(c.verdict != "inconclusive" for c in grades.candidates)


def without_best(grades: Grades) -> str:
    """The headline when no fix was found to hold. That none holds is a verdict too, which takes each one's samples."""
    candidates = grades.candidates
    unsettled = sum(candidate.verdict == "inconclusive" for candidate in candidates)
    if all_were_graded(grades):
        return "No fix holds"
    if unsettled == len(candidates) and not any(candidate.samples for candidate in candidates):
        return "No fix was tested"
    if not unsettled:
        return "No fix has held, and the repairs were cut short"
    return f"Could not tell: {unsettled:,} of {counted(len(candidates), 'fix', 'fixes')} may still hold"


def repair_summary(grades: Grades) -> str | None:
    if (repairing := grades.repairing) is None or grades.dry_run:
        return None
    if not repairing.rounds:
        return f"{repairing.model} was not asked."
    graded = sum(candidate.written_by is not None for candidate in grades.candidates)
    dropped = repairing.quoting + repairing.unusable + repairing.repeated
    fates = {
        "graded": graded,
        "dropped for quoting recorded text": repairing.quoting,
        "empty, cut off or too long": repairing.unusable,
        "repeated": repairing.repeated,
        "not reached": repairing.proposed - graded - dropped,
    }
    wrote = f"{repairing.model} wrote {counted(repairing.proposed, 'proposal')} in {counted(repairing.rounds, 'round')}"
    return ": ".join(filter(None, [wrote, ", ".join(f"{n} {fate}" for fate, n in fates.items() if n)])) + "."


def other_runs_summary(found: OtherRunsEvidence) -> str:
    kinds = Counter((change.kind, change.effect) for change in found.changed)
    changes = "; ".join(f"{kind} ({n} {effect})" for (kind, effect), n in kinds.most_common()) or "none"
    missed = f" About {found.missed:.0%} of large changes would be missed." if found.missed else ""
    return (
        f"{found.compared:,} of {counted(found.decisions, 'decision')} in {counted(found.runs, 'other run')} "
        f"could be compared. Changed: {changes}.{missed}"
    )


def render_fixes(grades: Grades) -> RenderableType:
    return Group(*_parts(grades))


def _parts(grades: Grades) -> Iterator[RenderableType]:
    yield from warnings_first(grades.warnings)
    yield facts(
        ("Step", f"{grades.span_id}, rerun on {grades.model}"),
        ("Check", grades.check),
        ("Without a fix", grades.bug if grades.bug.samples else None),
        ("Job", grades.job),
        ("Repairs", repair_summary(grades)),
    )
    yield ""
    if grades.dry_run:
        yield safe("Dry run: nothing was sent. These would be tried.", "bold")
        for candidate in grades.candidates:
            yield Padding(safe(f"{candidate.name}. {candidate.how}"), (1, 0, 0, 2))
            yield Padding(safe(candidate.text, "dim"), (0, 0, 0, 4))
        if grades.repairing:
            yield Padding(safe(f"Repairs that {grades.repairing.model} writes."), (1, 0, 0, 2))
    else:
        yield from (_table(grades), "") if grades.candidates else ()
        if written := [c for c in grades.candidates if c.written_by and c is not grades.best]:
            yield facts(*((candidate.name, candidate.text) for candidate in written))
            yield ""
        if unclear := [c for c in grades.candidates if c.verdict in ("breaks_task", "inconclusive")]:
            yield facts(*((candidate.name, candidate.reason) for candidate in unclear))
            yield ""
        if best := grades.best:
            yield safe(f"Best fix: {best.name}. {best.reason}", "bold")
            if best.evidence.other_runs:
                yield safe(other_runs_summary(best.evidence.other_runs))
            yield safe(best.how)
            yield Padding(safe(best.text, "green"), (1, 0, 0, 2))
            if best.diff:
                yield from (
                    "",
                    safe(how_to_apply(best.diff)),
                    "",
                    DiffText(best.diff),
                )
        else:
            yield safe(f"{without_best(grades)}.", "bold")
            if all_were_graded(grades):
                yield safe('Try a rule of your own: report.fix("..."), or the fix command with --rule.')
        if grades.policy:
            yield ""
            yield safe(_DENIES if grades.policy.deny else _LIMITS)
            yield Padding(safe(policy_source(grades.policy), "green"), (1, 0, 0, 2))
    yield ""
    yield from judging_parts(*grades.judging)
    stopped = grades.stopped
    yield facts(
        ("Stopped", stopped and stop_text(stopped)),
        *(("Note", note) for note in grades.notes if note not in grades.warnings),
        *bill_rows(grades.bill),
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
