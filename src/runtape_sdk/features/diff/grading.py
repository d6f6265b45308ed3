"""Asks a grader about a run and about splices of it, through the replayer that `patch` uses."""

from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.workers import Inline
from runtape_sdk.features.diff.calls import Trajectory
from runtape_sdk.features.diff.states import SplicedCall, unspliced
from runtape_sdk.features.patch.edits import Planned
from runtape_sdk.features.patch.environments import EnvironmentDriver, GraderCaller
from runtape_sdk.features.patch.run import PatchOptions, PatchSession


class SpliceGrader:
    """Grades replays. Each starts from the state that the environment was handed over in, and puts that back."""

    def __init__(self, environment: EnvironmentDriver, grader: GraderCaller) -> None:
        self._environment, self._grader = environment, grader
        self._as_recorded: dict[Trajectory, bool] = {}
        self.warnings: list[str] = []

    def tells_apart(self, good: Trajectory, bad: Trajectory) -> bool:
        """Whether the grader passes the good run and fails the bad one. If not, its word on a splice means nothing."""
        for side, trajectory, expected in (("good", good, True), ("bad", bad, False)):
            if trajectory not in self._as_recorded:
                found = self.first_to_pass(trajectory, [unspliced(trajectory)], strict=True)
                self._as_recorded[trajectory] = found is not None
            if self._as_recorded[trajectory] != expected:
                self.warnings.append(
                    f"The grader {'fails' if expected else 'passes'} the {side} run {trajectory.run.id[:8]} when its "
                    "calls are replayed, so it was not used to choose a step. Check the grader, and that the "
                    "environment is in the state that the runs began in."
                )
                return False
        return True

    def first_to_pass(self, of: Trajectory, splices: list[list[SplicedCall]], strict: bool = False) -> int | None:
        """The position of the first list of calls that passes. With `strict`, a grader's exception is raised."""
        engine = Engine(Budget(replays=len(splices)), cache=False, inline=Inline())
        with self._environment.borrowed(), engine:
            session = PatchSession(engine, of.run, self._environment, self._grader, "strict", PatchOptions({}))
            positions = {step.span_id: at for at, step in enumerate(session.steps)}
            planned = (
                [Planned(positions.get(was.step.span_id) if was else None, call) for call, was in calls]
                for calls in splices
            )
            found = next((at for at, calls in enumerate(planned) if session.replayer.afresh(calls).passed), None)
        if errors := session.replayer.grader_errors:
            if strict:
                raise errors[0]
            self.warnings.append(f"{len(errors)} of the edits of run {of.run.id[:8]} could not be graded. {errors[0]}")
        return found
