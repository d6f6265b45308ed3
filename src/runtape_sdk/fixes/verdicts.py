"""From a diagnosis to graded fixes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from runtape_sdk.ablation.results import Diagnosis
from runtape_sdk.core.budget import Bill
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.sampling import estimated_bill, raise_if_refused, rerun_notes
from runtape_sdk.fixes.arms import Arms
from runtape_sdk.fixes.changes import OwnFix, remove_text
from runtape_sdk.fixes.good_runs import good_points
from runtape_sdk.fixes.grading import FEWEST_EXAMPLES, Bug, Grader
from runtape_sdk.fixes.keeping import Proof
from runtape_sdk.fixes.proposals import convicted_pieces, propose, tool_at_issue
from runtape_sdk.fixes.results import Grades

_FOR_A_GOOD_RUN = 8


@dataclass(frozen=True)
class Choices:
    own: Mapping[str, OwnFix]
    models: Sequence[Any]
    only: Sequence[str] | None
    done: Check | None
    good: Sequence[Run | Step]
    dry_run: bool


class Destination(Protocol):
    """Where the diagnosis sent its reruns."""

    @property
    def model(self) -> Any: ...
    @property
    def base_url(self) -> str | None: ...
    @property
    def allow_hosted_tools(self) -> bool: ...


def grade_fixes(
    arms: Arms, diagnosis: Diagnosis, point: Point, check: Check, choices: Choices, destination: Destination
) -> tuple[Grades, dict[str, Proof]]:
    if not diagnosis.baseline.hits and not choices.dry_run:
        seen = "was a dry run" if diagnosis.dry_run else f"saw no bad reply in {diagnosis.baseline.samples} reruns"
        raise BadOption(f"The diagnosis {seen}, so a fix could not be told from no fix. Reproduce the bug first.")
    engine, tool, pieces = arms.engine, tool_at_issue(point, check), convicted_pieces(diagnosis)
    fixes = propose(diagnosis, arms.context(point), tool, choices.own, choices.models, choices.only)
    removal = remove_text("", pieces) if pieces else None
    bug = Bug(point, check, diagnosis.baseline, tool, removal, choices.done, good_points(choices.good, point, tool))
    for good in bug.good:  # one that cannot be replayed is refused before anything is paid for
        arms.resender(good)
    grader = Grader(arms, bug, fixes, diagnosis.alpha)
    if not choices.dry_run:
        grader.run()
        if not any(entry.arm.replies for entry in grader.entries) and engine.stopped:
            raise_if_refused(engine, arms.resender(point, fixes[0].model))
    notes = [*grader.notes, *rerun_notes(engine, arms.resender(point))]
    if not pieces and not diagnosis.dry_run:
        notes.append("No cause was convicted, so the job is what the agent does when it does not go wrong.")
    grades = Grades(
        run_id=diagnosis.run_id,
        span_id=diagnosis.span_id,
        model=diagnosis.model,
        check=check.description,
        alpha=diagnosis.alpha,
        bug=grader.rate,
        job=str(grader.job) if grader.job else None,
        candidates=tuple(map(grader.candidate, grader.entries)),
        bill=_if_all_held(arms, grader, bug) if choices.dry_run else engine.bill,
        stopped=engine.stopped,
        dry_run=choices.dry_run,
        notes=tuple(notes),
    )
    proofs = {
        entry.fix.name: Proof(
            bug=bug,
            fix=entry.fix,
            rate=grader.rate,
            request=entry.arm.trial.request,
            with_fix=entry.counted(check),
            without_fix=grader.unfixed.replies,
            temperature=diagnosis.temperature,
            model=destination.model if entry.fix.model is None else entry.fix.model,
            base_url=destination.base_url,
            allow_hosted_tools=destination.allow_hosted_tools,
        )
        for entry in grader.entries
        if entry.verdict == "holds"
    }
    return grades, proofs


def _if_all_held(arms: Arms, grader: Grader, bug: Bug) -> Bill:
    """While the bug's rate is unknown, the whole budget."""
    limit = arms.engine.ledger.budget.samples
    each = max(grader.samples_needed, FEWEST_EXAMPLES) + _FOR_A_GOOD_RUN * len(bug.good)
    samples = len(grader.entries) * each + FEWEST_EXAMPLES + round(3 / (bug.rate.rate or 1))
    if limit is not None:
        samples = min(samples, limit) if bug.rate.hits else limit
    return estimated_bill(grader.unfixed.trial, samples)
