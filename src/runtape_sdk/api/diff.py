"""`diff`, which compares passing runs with failed ones, and the handle that it returns."""

from collections.abc import Iterable
from typing import Any

from rich.console import RenderableType

from runtape_sdk.api import fields
from runtape_sdk.api.ablate import Report
from runtape_sdk.api.base import Result, keep
from runtape_sdk.api.patch import PatchReport
from runtape_sdk.api.replay import Replay
from runtape_sdk.api.store import Runs, runs_in
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.checks import never_called
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.executors.point import Point
from runtape_sdk.features.diff.compare import USUAL_COVERAGE
from runtape_sdk.features.diff.results import DiffData, Key, PairComparison
from runtape_sdk.features.diff.run import diff_runs
from runtape_sdk.features.patch.environments import Environment, EnvironmentDriver, Grader
from runtape_sdk.report.diff import render_diff

_NO_STEP = {
    "unaligned": "the runs have too little in common",
    "drift": "the pairs part at different places. Diff one pair, and test its step",
    "no_divergence": "no difference persists. Search the whole run with runtape.replay(bad).patch(...)",
}


class Diff(Result[DiffData], fields.DiffData):
    """Where the bad runs part from the good ones. `patch` and `ablate` test whether that step is the cause."""

    def __init__(self, data: DiffData, compared: Iterable[Run]) -> None:
        super().__init__(data)
        self._runs = {run.id: run for run in compared}

    @property
    def step(self) -> Step | None:
        """The bad run's step that is named. For a missing call, the step that it should have come before, if any."""
        found = self.data.divergence
        return self._step(found.span_id) if found and found.span_id else None

    def replay(self) -> Replay:
        """A Replay of the first decision that the bad run made differently."""
        found = self._pair.decision
        assert found is not None
        if found.bad is None and found.model_span_id is None:
            raise CannotReplay(f"The bad run has no recorded model call that could have asked for {found.tool}.")
        step = self._step(found.bad.span_id if found.bad else found.model_span_id)
        # A tool that is not decorated has no step, and its reply may hold other calls.
        calls = step.reply.calls if step.reply else ()
        named = next((call for call in calls if found.bad and call == found.bad.action), None)
        return Replay(Point(self._runs[self._pair.bad_run], step, named))

    def patch(self, environment: Environment, grader: Grader, **options: Any) -> PatchReport:
        """Search for a patch at the named step and its source, with the good run at hand, as `Replay.patch` does."""
        pair = self._pair
        bad = self._runs[pair.bad_run]
        places = [found.span_id or "end" for found in (pair.source, pair.divergence, pair.leads_to) if found]
        confined: dict[str, Any] = {"good": [self._runs[pair.good_run]], "only": places}
        return Replay(Point(bad, self.step or bad.steps[0])).patch(environment, grader, **confined | options)

    def ablate(self, **options: Any) -> Report:
        """Find the sentence behind the decision at the named step. Options are `Replay.ablate`'s."""
        found = self._pair.decision
        check: dict[str, Any] = {"check": never_called(found.tool)} if found and found.bad is None else {}
        return self.replay().ablate(**check | options)

    patch_async = awaitable(patch)
    ablate_async = awaitable(ablate)

    @property
    def _pair(self) -> PairComparison:
        if self.data.named_pair is None:
            raise BadOption(f"This diff names no step to test: {_NO_STEP[self.data.verdict]}.")
        return self.data.named_pair

    def _step(self, span_id: str | None) -> Step:
        return next(step for step in self._runs[self._pair.bad_run].steps if step.span_id == span_id)

    def __rich__(self) -> RenderableType:
        return render_diff(self.data, (".patch(environment, grader)", ".ablate()"))


def diff(
    good: Runs,
    bad: Runs,
    *,
    key: Key = "landmark",
    coverage: float = USUAL_COVERAGE,
    predicted: str | Step | None = None,
    environment: Environment | None = None,
    grader: Grader | None = None,
) -> Diff:
    """Find the write at which failed runs differ from passing ones. No model is called.

    The result warns when the task, the model, the prompt, the tools or the first state differ within a pair. Time and
    memory grow with the product of the two runs' lengths.

    Args:
        good: The runs that passed: a run, a run's id, a file, a folder, or a list of those.
        bad: The runs that failed. Each run of the longer list gets one partner from the other list: a run with the
            same task if there is one, and otherwise the next in order.
        key: What pairs two calls. `"landmark"` pairs calls of the same tool, equal arguments first. `"state"` pairs
            calls that start from or lead to the same state, whatever their tools. It needs an environment, or runs
            that were recorded with `state=`.
        coverage: The share of calls that two runs must have in common to be compared. At 0.5 or less, runs are also
            compared if they have the same task, work on the same ids, or are too short to tell.
        predicted: The step that you expect, as a tool's name, a span id or a Step. The result says whether it is the
            named write or that write's source.
        environment: Tools over a state, as for `Replay.patch`, in the state that the runs began in. The recorded calls
            really run in it, many times, and it is put back afterwards.
        grader: A function that is true when a run passed, as for `Replay.patch`. It needs an environment. The bad run
            is replayed with one write changed at a time, up to 100 times a pair, and the first change that passes is
            named.
    """
    if not isinstance(predicted, str | Step | None):
        raise BadOption(f"predicted is a tool's name, a span id or a Step, not {predicted!r:.80}.")
    goods, bads = runs_in(good, "good"), runs_in(bad, "bad")
    expected = predicted.span_id if isinstance(predicted, Step) else predicted
    world = None if environment is None else EnvironmentDriver(environment)
    return keep(Diff(diff_runs(goods, bads, key, coverage, expected, world, grader), [*goods, *bads]), *goods, *bads)
