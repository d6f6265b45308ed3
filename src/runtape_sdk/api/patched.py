"""The report that `Replay.patch` returns, and the next steps that it offers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from runtape_sdk.api.ablating import Ablating, Report
from runtape_sdk.api.handle import Result
from runtape_sdk.core.budget import Budget, StopReason, as_budget
from runtape_sdk.core.checks import CheckLike, never_called
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.agent_call import Agent
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Engine, Progress
from runtape_sdk.engine.inline import InlineEngine
from runtape_sdk.engine.point import Point
from runtape_sdk.patches.calls import tool_steps
from runtape_sdk.patches.environment import Environment
from runtape_sdk.patches.findings import CallEdit, Findings, Patch, Retries, Retry, Verdict
from runtape_sdk.patches.graders import Judge
from runtape_sdk.patches.live import LiveAgent
from runtape_sdk.patches.retrying import retry
from runtape_sdk.report.patches import render_findings, render_retries

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True)
class Setting:
    """What a search was given, which its baselines use too."""

    run: Run
    environment: Environment
    judge: Judge
    snapshot: Any
    agent: Agent | None
    args: Mapping[str, Any]
    allow_hosted_tools: bool

    def live(self, engine: Engine, start: Any) -> LiveAgent:
        assert self.agent is not None
        return LiveAgent(engine, self.agent, self.args, self.environment, self.judge, start, self.allow_hosted_tools)

    @contextmanager
    def started(self) -> Iterator[None]:
        """The environment is in the run's first state, and afterwards as it was found."""
        found = self.environment.snapshot()
        try:
            if self.snapshot is not None:
                self.environment.restore(self.snapshot)
            yield
        finally:
            self.environment.restore(found)


class Baselines(Result[Retries]):
    """How often the agent passes when it is only run again: `from_scratch`, and `from_snapshot`."""

    def __rich__(self) -> "RenderableType":
        return render_retries(self.data)


class PatchReport(Result[Findings]):
    """What a search for a patch found. It has every field of its `data`."""

    def __init__(self, data: Findings, setting: Setting, patched_run: Run | None) -> None:
        super().__init__(data)
        self._setting, self._run = setting, setting.run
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

    def baselines(
        self,
        agent: Agent | None = None,
        *,
        args: Mapping[str, Any] | None = None,
        budget: Budget | int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Baselines:
        """Run the live agent again with no patch: from scratch, and from the patched or most suspected step.

        Each gets what the search spent: as many replays, and no more model samples if it paid for any.
        """
        setting, spent = self._setting, self.data.bill
        agent = agent or setting.agent
        if not callable(agent):
            raise BadOption(f"The baselines run your agent, so give its function, not {agent!r:.80}.")
        setting = replace(setting, agent=agent, args=args or setting.args)
        suspects = self.data.suspects
        suspect = self.step or (tool_steps(self._run)[suspects[0].index] if suspects else None)
        if suspect is None:
            raise BadOption(
                f"No step is suspected, so there is no snapshot to retry from: the verdict is {self.verdict}."
            )
        limit = (
            Budget(replays=spent.replays, samples=spent.samples or None)
            if budget is None
            else as_budget(budget, "replays")
        )
        if limit.replays is None:
            limit = limit.model_copy(update={"replays": spent.replays})
        retries: list[Retry] = []
        with setting.started():
            first = setting.environment.snapshot()
            for start in (None, Point(self._run, suspect).model_step):
                with InlineEngine(limit, progress=progress) as engine:
                    if retries and retries[0].stopped is StopReason.INTERRUPTED:
                        engine.stop(StopReason.INTERRUPTED)
                    retries.append(retry(setting.live(engine, first), self._run, start, dry_run))
        return Baselines(
            Retries(
                run_id=self._run.id,
                from_scratch=retries[0],
                from_snapshot=retries[1],
                search_bill=spent,
                dry_run=dry_run,
            )
        )

    baselines_async = awaitable(baselines)

    def _step_of(self, edit: CallEdit) -> Step:
        calls = tool_steps(self._run)
        at = edit.index if edit.to is None else min(edit.index, edit.to)
        if at < len(calls):
            return calls[at]
        return next((step for step in reversed(self._run.steps) if step.kind == "model"), self._run.steps[0])

    def __rich__(self) -> "RenderableType":
        return render_findings(self.data, self.step)
