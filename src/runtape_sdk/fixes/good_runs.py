"""Runs in which the tool at issue was rightly used. A fix must leave them working."""

from collections.abc import Iterator, Sequence

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.point import Point
from runtape_sdk.fixes.arms import Arms
from runtape_sdk.fixes.changes import Fix
from runtape_sdk.fixes.results import GoodRunEvidence
from runtape_sdk.fixes.upkeep import compare, count

_ROUNDS = (4, 8, 16, 32, 64)


def good_points(good: Sequence[Run | Step], failing: Point, tool: str | None) -> list[Point]:
    """In a run, each call of the tool; without a tool at issue, each call of any."""
    points: dict[tuple[str, str], Point] = {}
    for given in good:
        run = given if isinstance(given, Run) else run_of(given)
        found = list(_calls_in(run, tool)) if isinstance(given, Run) or given.kind == "agent" else [Point(run, given)]
        if not found or not found[0].calls:
            raise BadOption(
                f"The good run {run.id} has no call of {tool or 'a tool'} there, so it cannot show that a fix leaves "
                "such calls working. Give a run in which the tool is rightly used, or one of its tool steps."
            )
        for point in found:
            if (run.id, point.model_step.span_id) == (failing.run.id, failing.model_step.span_id):
                raise BadOption(f"Run {run.id} holds the bad call itself, so it cannot be a good run.")
            points[point.model_step.span_id, str(point.calls)] = point
    return list(points.values())


def _calls_in(run: Run, tool: str | None) -> Iterator[Point]:
    for step in run.steps:
        yield from (Point(run, step, c) for c in (step.reply.calls if step.reply else ()) if tool in (None, c.name))


def try_good_run(arms: Arms, point: Point, fix: Fix, level: float) -> tuple[str, GoodRunEvidence | None]:
    """Whether the recorded call is kept, lost or unsure. A fix that does not touch the request costs nothing."""
    fixed, plain, made_again = arms.arm(point, fix), arms.arm(point), point.default_check()
    if fixed is plain:
        return "kept", None
    for total in _ROUNDS:
        with_fix = count(made_again, arms.need(fixed, total))
        usual = count(made_again, arms.need(plain, max(total, 8))) if with_fix.hits < with_fix.samples else None
        outcome = compare(with_fix, usual, level)
        if outcome != "unsure" or (usual and not usual.hits and not with_fix.hits and total >= 16):
            break
    return outcome, GoodRunEvidence(span_id=point.model_step.span_id, with_fix=with_fix, without_fix=usual)
