"""The user's agent, run again over an environment and graded."""

import contextvars
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.agent_call import Agent
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.live_calls import OutOfBudget
from runtape_sdk.engine.rerun import Rerun, most_samples
from runtape_sdk.engine.script import Script
from runtape_sdk.engine.trial import Attempt, Cost
from runtape_sdk.patches.environment import Environment, settled
from runtape_sdk.patches.graders import GraderFailed, Judge

_ERRORS_IN_A_ROW = 3


class Graded(NamedTuple):
    passed: bool | None
    """None when the replay is no outcome: the provider failed, the budget ran out, or the grader raised."""
    run: Run
    snapshot: Any = None
    """Of the final state, if it passed."""


class _Endless(Exception):
    """The agent has made far more model calls than it did in the recorded run."""


@dataclass
class LiveAgent:
    engine: Engine
    agent: Agent
    args: Mapping[str, Any]
    environment: Environment
    judge: Judge
    start: Any
    """The snapshot that every replay begins from."""
    allow_hosted_tools: bool = False
    tool_calls: int = 0
    grades: int = 0
    errors: list[BaseException] = field(default_factory=list)
    _errors_in_a_row: int = 0
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def trial(self, run: Run, start: Step | None, responses: Mapping[str, Json] | None = None) -> "LiveTrial":
        """Model calls before `start` come from the tape or `responses`. Every tool call goes to the environment."""
        return LiveTrial(self, run, start, responses or {})

    def serve(self, name: str, arguments: Json) -> Any:
        with self._lock:
            self.tool_calls += 1
            # Outside the replay, or the environment's own decorated tools would be intercepted in their turn.
            return contextvars.Context().run(lambda: settled(self.environment.call(name, arguments)))

    def play(self, rerun: Rerun) -> Graded:
        self.environment.restore(self.start)
        played = rerun.play()
        failure = played.failure
        if isinstance(failure, OutOfBudget | KeyboardInterrupt):
            self.engine.stop(StopReason.BUDGET if isinstance(failure, OutOfBudget) else StopReason.INTERRUPTED)
            return Graded(None, played.run)
        if isinstance(failure, ProviderError):
            self.errors.append(failure)
            self._errors_in_a_row += 1
            if self._errors_in_a_row >= _ERRORS_IN_A_ROW:
                self.engine.stop(StopReason.OUTAGE)
            return Graded(None, played.run)
        if failure and not isinstance(failure, _Endless):
            raise failure
        self._errors_in_a_row = 0
        if failure or played.exception:  # an agent that crashes or never stops has not passed
            return Graded(False, played.run)
        self.grades += 1
        try:
            passed = self.judge(lambda: played.run)
        except GraderFailed as error:
            self.errors.append(error)
            self.engine.ledger.count(errors=1)
            return Graded(None, played.run)
        return Graded(passed, played.run, self.environment.snapshot() if passed else None)


class LiveTrial:
    unit: Literal["replays"] = "replays"
    key = None
    most_at_once = 1

    def __init__(self, live: LiveAgent, run: Run, start: Step | None, responses: Mapping[str, Json]) -> None:
        self._live, self._most, self._sent = live, most_samples(run), 0
        script = Script(
            start=start,
            args=live.args,
            tools=live.serve,
            responses=responses,
            before_live=self._count,
            allow_hosted_tools=live.allow_hosted_tools,
        )
        self._rerun = Rerun(run, live.agent, script, live.engine.ledger)

    def _count(self, _format: str, _request: Json) -> None:
        self._sent += 1
        if self._sent > self._most:
            raise _Endless

    def estimate(self, count: int) -> Cost:
        return Cost()

    def attempt(self, count: int) -> Attempt[Graded]:
        self._sent = 0
        return Attempt([self._live.play(self._rerun)])

    def dump(self, result: Graded) -> object:
        raise TypeError("A replay of the agent is never cached.")

    def load(self, stored: object) -> Graded:
        raise TypeError("A replay of the agent is never cached.")
