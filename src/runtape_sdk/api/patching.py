"""`Replay.patch`, and the report that it returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from runtape_sdk.api.ablating import Ablating, Report
from runtape_sdk.api.handle import AtPoint, Result
from runtape_sdk.core.budget import Bill, Budget, as_budget
from runtape_sdk.core.checks import CheckLike, never_called
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress, Stopped
from runtape_sdk.engine.inline import InlineEngine
from runtape_sdk.engine.point import Point
from runtape_sdk.patches.asking import Asking
from runtape_sdk.patches.calls import tool_steps
from runtape_sdk.patches.environment import Environment, checked
from runtape_sdk.patches.families import Family
from runtape_sdk.patches.findings import CallEdit, Continuation, Findings, Patch, Verdict
from runtape_sdk.patches.graders import Grader, Judge
from runtape_sdk.patches.investigation import Investigation
from runtape_sdk.patches.options import (
    DEFAULT_REPLAYS,
    MOST_EDITS,
    Options,
    chosen_families,
    position_of,
    positions_of,
    truth_calls,
)
from runtape_sdk.patches.recorded import search_recorded
from runtape_sdk.report.patches import render_findings

if TYPE_CHECKING:
    from rich.console import RenderableType


class PatchReport(Result[Findings]):
    """What a search for a patch found. It has every field of its `data`."""

    def __init__(self, data: Findings, run: Run, patched_run: Run | None) -> None:
        super().__init__(data)
        self._run = run
        self.patched_run = patched_run
        """The run as it went with the patch."""

    @property
    def verdict(self) -> Verdict:
        return self.data.verdict

    @property
    def patch(self) -> Patch | None:
        return self.data.patch

    @property
    def step(self) -> Step | None:
        """Where the run went wrong: the first call that is edited, or the one made in a missing call's place.

        For a call that is missing at the end, it is the last model step.
        """
        return self._step_of(self.patch.edits[0]) if self.patch else None

    def ablate(self, check: CheckLike | None = None, *, edit: int = 0, **options: Any) -> Report:
        """Find what in the context made the model go wrong at the patched step. The options are `Replay.ablate`'s.

        By default a reply is bad if it repeats the recorded call or, where a call was missing, leaves it out again.
        """
        if self.patch is None:
            raise BadOption(f"There is no patched step to diagnose: the verdict is {self.verdict}.")
        if type(edit) is not int or not 0 <= edit < len(self.patch.edits):
            raise BadOption(f"edit counts the patch's {len(self.patch.edits)} edits from 0, and cannot be {edit!r}.")
        chosen = self.patch.edits[edit]
        if check is None and chosen.kind == "insert" and chosen.after:
            check = never_called(chosen.after.name)
        return Ablating(Point(self._run, self._step_of(chosen))).ablate(check, **options)

    ablate_async = awaitable(ablate)

    def _step_of(self, edit: CallEdit) -> Step:
        calls = tool_steps(self._run)
        at = edit.index if edit.to is None else min(edit.index, edit.to)
        if at < len(calls):
            return calls[at]
        return next((step for step in reversed(self._run.steps) if step.kind == "model"), self._run.steps[0])

    def __rich__(self) -> "RenderableType":
        return render_findings(self.data, self.step)


class Patching(AtPoint):
    def patch(
        self,
        environment: Environment,
        grader: Grader,
        *,
        budget: Budget | int = DEFAULT_REPLAYS,
        continuation: Continuation = "strict",
        snapshot: Any = None,
        good: Run | Sequence[Run] = (),
        truth: Any = None,
        families: Sequence[str | Family] | None = None,
        only: Sequence[Step | str] | None = None,
        max_edits: int = MOST_EDITS,
        exact: bool = True,
        ask_model: int = 0,
        model: str | None = None,
        base_url: str | None = None,
        cache: bool = True,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> PatchReport:
        """Find the smallest change to this run's tool calls that makes the grader pass it.

        The environment's tools really run. It must be in the state that the run began in, or `snapshot` must be of
        that state, and it is left as it was found. If this is the replay of one step, the search starts there.
        """
        run, step = self._point.run, self._point.step
        _check_continuation(continuation, truth)
        options = Options(
            families=chosen_families(families),
            max_edits=max_edits,
            good=_good_runs(good),
            truth=None if truth is None else truth_calls(truth),
            start=None if step.kind == "agent" else position_of(run, step),
            only=None if only is None else positions_of(run, only),
            exact=exact,
            dry_run=dry_run,
        )
        asking, limit = Asking(ask_model, model, base_url), _limit(budget)
        judge = Judge(grader, checked(environment))
        with _lent(environment, snapshot), InlineEngine(limit, cache=cache, progress=progress) as engine:
            inquiry = Investigation(engine, run, environment, judge, continuation, options)
            try:
                if dry_run:
                    inquiry.preview()
                    inquiry.propose(asking)
                    found = inquiry.findings("dry_run", bill=Bill(replays=limit.replays or 0, samples=ask_model))
                elif verdict := inquiry.reproduce():
                    found = inquiry.findings(verdict)
                else:
                    inquiry.propose(asking)
                    found = search_recorded(inquiry)
            except Stopped:
                found = inquiry.findings("inconclusive")
        return PatchReport(found, run, inquiry.patched_run)

    patch_async = awaitable(patch)


@contextmanager
def _lent(environment: Environment, snapshot: Any) -> Iterator[None]:
    found = environment.snapshot()
    try:
        if snapshot is not None:
            environment.restore(snapshot)
        yield
    finally:
        environment.restore(found)


def _limit(budget: Budget | int) -> Budget:
    limit = as_budget(budget, "replays")
    return limit if limit.replays is not None else limit.model_copy(update={"replays": DEFAULT_REPLAYS})


def _good_runs(good: Run | Sequence[Run]) -> list[Run]:
    runs = list(good) if isinstance(good, list | tuple) else [good]
    if not all(isinstance(run, Run) for run in runs):
        raise BadOption(f"good must be a Run or a list of them, as runtape.load gives, not {good!r:.80}.")
    return [run for run in runs if isinstance(run, Run)]


def _check_continuation(continuation: str, truth: Any) -> None:
    if continuation not in ("strict", "agent", "oracle"):
        raise BadOption(f'continuation must be "strict", "agent" or "oracle", not {continuation!r}.')
    if (continuation == "oracle") != (truth is not None):
        raise BadOption(
            'Only the oracle may see the ground truth, and it needs it: give both continuation="oracle" and truth=.'
        )
