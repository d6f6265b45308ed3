"""Runs a task's agent within its time limit, and says how that ended before any grader has looked.

Each run is a replay: of the task's tape, or of a run that has no steps yet.
"""

import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from runtape_sdk.capture.guarding import guarded
from runtape_sdk.capture.playback import Halt, Taped
from runtape_sdk.capture.playback import LiveRequest as Sent
from runtape_sdk.capture.recording import Span
from runtape_sdk.core.budget import Budget, StopReason
from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption, CannotReplay, RuntapeError, problem_of
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import Fault
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import call_agent
from runtape_sdk.executors.faults import Injector, KillHandler, Tally
from runtape_sdk.executors.live import ask_own
from runtape_sdk.executors.options import Ending, Played, ReplayOptions
from runtape_sdk.executors.recovery import Recovery
from runtape_sdk.executors.rerun import Rerun
from runtape_sdk.features.suite.sweep import first_struck
from runtape_sdk.features.suite.tasks import Live, Recorded, Rule, Task, TaskHalted, live_of
from runtape_sdk.store import names
from runtape_sdk.wire.claiming import Purpose
from runtape_sdk.wire.costs import usage_of
from runtape_sdk.wire.formats import wire_format

RAISE_THE_BUDGET = "Raise it with --budget, --max-tokens or --max-money."
_MOST_SCRIPTED_REPLIES = 200
_AGAIN_SECONDS = 0.2
"""An agent that is unwinding may wait for the tool that hangs, as a thread pool does."""


class ScriptedModel:
    """Answers model calls from a script. It speaks the format that the agent asks in, and reports a usage."""

    def __init__(self, script: Sequence[Any] | Rule, given: int = 0) -> None:
        """`given` replies were used before a kill."""
        self._script, self._given = script, given
        self._lock, self._asked = threading.Lock(), threading.local()

    def note_format(self, format_name: str, _request: Json) -> None:
        self._asked.format = format_name

    def __call__(self, request: Json) -> Json:
        wire = wire_format(self._asked.format)
        response = ask_own(self._next(), wire.name, request)
        usage, estimated = usage_of(wire, request, response)
        return wire.with_usage(wire.with_model(response, wire.model(request)), usage) if estimated else response

    def _next(self) -> object:
        if callable(self._script):
            return self._script
        with self._lock:
            if self._given >= len(self._script):
                raise TaskHalted(
                    "off_script", f"The agent asked for reply {self._given + 1}, and there are {len(self._script)}."
                )
            reply = self._script[self._given]
            self._given += 1
        return reply if callable(reply) else lambda _: reply


@dataclass(frozen=True)
class TaskEnding:
    tally: Tally
    path: Path | None = None
    value: Any = None
    exception: BaseException | None = None
    failure_class: str | None = None
    """Set when the run has failed, whatever a grader would say."""
    unknown: bool = False
    detail: str = ""
    stopped: StopReason | None = None


@contextmanager
def time_limit(seconds: float | None, stop: Callable[[BaseException], None]) -> Iterator[None]:
    """Stops an agent that has had its time. It stays on the caller's thread, to which its world may be tied.

    `stop` refuses the agent's next call and cancels an async one. On the main thread, a wait is broken off too.
    """
    if seconds is None:
        yield
        return
    reason = TaskHalted("too_slow", f"It had not ended after {seconds:g} s.")
    ended, overdue, here = threading.Event(), threading.Event(), threading.current_thread()
    can_signal = here is threading.main_thread() and hasattr(signal, "pthread_kill")

    def break_off(_number: int, frame: FrameType | None) -> None:
        if overdue.is_set() and any(each.f_code is call_agent.__code__ for each, _ in traceback.walk_stack(frame)):
            stop(reason)
            raise Halt(str(reason))

    def watch() -> None:
        while not ended.wait(_AGAIN_SECONDS if overdue.is_set() else min(seconds, threading.TIMEOUT_MAX)):
            overdue.set()
            if can_signal and here.ident:
                signal.pthread_kill(here.ident, signal.SIGURG)
            stop(reason)

    # Test runners use SIGALRM. Hardly anything uses SIGURG, and one that comes late is ignored.
    before = signal.signal(signal.SIGURG, break_off) if can_signal else None
    threading.Thread(target=watch, name="runtape-time-limit", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if can_signal:
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)


class _EveryTool(Collection[str]):
    def __contains__(self, name: object) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 1


class _TaskInjector(Injector):
    offline = False

    def stop(self, reason: BaseException) -> None:
        if player := vars(self).get("_player"):  # there is none before the agent starts
            player.stop(reason)

    def model(self, span: Span, request: Json) -> Taped | Sent | None:
        answer = super().model(span, request)
        if self.offline and span.attributes.get(names.SOURCE) == "live":
            span.attributes[names.SOURCE] = "script"  # the step bears a real model's name, and is not its work
        return answer

    def other_request(self, what: str, *, harmless: bool) -> None:
        """Refuses, in an offline task, a client's request that is no model call, such as for embeddings."""
        if self.offline:
            self._player.halt(
                CannotReplay(f"The agent was about to send {what}, in an offline task. Make that request in a tool.")
            )
        self._player.other_request(what, harmless=harmless or self._tools_are_real)

    @property
    def is_offline(self) -> bool:
        return self.offline

    def unrecorded_request(self, span: Span, what: str, purpose: Purpose) -> None:
        if self.offline and purpose != "other":
            self.other_request(what, harmless=False)
        self._player.unrecorded_request(span, what, purpose)


class TaskReplay:
    """Plays a task in one world, or recovers it there after a kill."""

    def __init__(self, task: Task, world: Any, ledger: Ledger, repeat: int) -> None:
        self._task, self._repeat = task, repeat
        self._args = _arguments(task, task.input(world) if callable(task.input) else task.input)
        self._policy = task.policy(world) if callable(task.policy) else task.policy
        if task.policy is not None and not isinstance(self._policy, Policy):  # or nothing would be blocked
            raise BadOption(f"Task {task.name}: its policy function must return a Policy, not {self._policy!r:.80}.")
        own = (task.budget.steps or 0, task.budget.samples or 0) if task.budget else ()
        most = max([_MOST_SCRIPTED_REPLIES, *(n + 1 for n in own)])  # an agent may never stop asking its script
        self.ledger = ledger if live_of(task) else Ledger(Budget(samples=most), free=True)

    def play(self, on_kill: KillHandler | None = None) -> TaskEnding:
        task, model = self._task, self._task.model
        script, injector = self._options(on_kill, None)
        if isinstance(model, Recorded):
            run = _with_tools_unplayed(_tape(model), script.live_tools)
            start = first_struck(run, task.faults) if model.then else None
            script = replace(script, start=start, live=start is not None, strict=model.strict, stubs=model.stubs)
        else:
            name = str(getattr(task.agent, "__name__", task.name))
            run = Run(id="", name=name, steps=(Step(span_id="", kind="agent", name=name),))
        seconds = None if on_kill else task.max_seconds  # a child's time is kept by its parent
        with guarded(self._policy, task.budget), time_limit(seconds, injector.stop):
            played = Rerun(run, task.agent, script, self.ledger).play()
        return _ending_of(task, played, injector.tally)

    def recover(self, killed: Run, earlier: Tally, on_kill: KillHandler) -> TaskEnding:
        script, injector = self._options(on_kill, earlier, given=len(_replies(killed)))
        with guarded(self._policy, self._task.budget):
            return _ending_of(
                self._task, Recovery(killed, self._task.agent, script, self.ledger).play(), injector.tally
            )

    def _options(
        self, on_kill: KillHandler | None, earlier: Tally | None, given: int = 0
    ) -> tuple[ReplayOptions, Injector]:
        task, model = self._task, self._task.model
        named = model.live_tools if isinstance(model, Recorded) else "*"
        every = "*" in named
        answers = (model.then or _replies(_tape(model))) if isinstance(model, Recorded) else model
        scripted = None if isinstance(answers, Live) else ScriptedModel(answers, given)
        faults = [_within(fault, task.max_seconds) for fault in task.faults]
        injector = _TaskInjector(faults, on_kill=on_kill, earlier=earlier, repeat=self._repeat, tools_are_real=every)
        injector.offline = scripted is not None
        script = ReplayOptions(
            args=self._args,
            interventions=task.faults,
            live_tools=_EveryTool() if every else named,
            allow_hosted_tools=every or scripted is not None,
            model=scripted,
            before_live=scripted.note_format if scripted else None,
            around=injector.around,
            real_memory=not isinstance(model, Recorded) or on_kill is not None,
        )
        return script, injector


def _within(fault: Fault, seconds: float | None) -> Fault:
    """Cuts a hang to the time that it takes to fail the task."""
    return fault.model_copy(update={"seconds": seconds}) if seconds and (fault.seconds or 0) > seconds else fault


def _arguments(task: Task, given: Any) -> Mapping[str, Any]:
    if given is None or isinstance(given, Mapping):
        return given or {}
    if (first := next(iter(inspect.signature(task.agent).parameters), None)) is None:
        raise BadOption(f"Task {task.name} has an input, and its agent takes no arguments.")
    return {first: given}


def _tape(model: Recorded) -> Run:
    assert isinstance(model.run, Run)  # since the suite was loaded
    return model.run


def _replies(run: Run) -> list[Any]:
    answered = (step for step in run.steps if step.kind == "model" and step.finished and step.result)
    return [step.result for step in answered if step.attributes.get(names.SOURCE) != "intervention"]


def _with_tools_unplayed(run: Run, real: Collection[str]) -> Run:
    """Takes the results of the live tools off the tape, so that the player runs them."""
    steps = (
        step.model_copy(update={"finished": False} if step.kind == "tool" and step.name in real else {})
        for step in run.steps
    )
    return run.model_copy(update={"steps": tuple(steps)})


def _ending_of(task: Task, played: Played, tally: Tally) -> TaskEnding:
    failure, live, ended = played.failure, live_of(task) is not None, partial(TaskEnding, tally, played.run.path)
    match played.ending:
        case Ending.IN_DOUBT if not isinstance(failure, task.raises):
            cut = " and ".join(step.name for step in played.run.steps if step.kind == "tool" and not step.finished)
            detail = f"It was killed inside {cut}, which may or may not have taken effect."
            return ended(failure_class=Failure.IN_DOUBT.value, detail=detail)
        case Ending.FINISHED | Ending.IN_DOUBT:
            return ended(played.value, failure or played.exception)
        case Ending.OUT_OF_BUDGET if live:
            return ended(unknown=True, detail=f"{failure} {RAISE_THE_BUDGET}", stopped=StopReason.BUDGET)
        case Ending.OUT_OF_BUDGET:
            detail = "The agent did not stop asking its model. If it needs so many turns, give it a Budget(steps=...)."
            return ended(failure_class=Failure.BUDGET_EXCEEDED.value, detail=detail)
        case Ending.INTERRUPTED:
            return interrupted(tally, played.run.path)
    assert failure is not None
    if played.ending is Ending.MISSED:
        return ended(failure_class="off_tape", detail=problem_of(failure)[0])
    if played.ending is Ending.HALTED:
        return ended(failure_class=getattr(failure, "failure_class", "halted"), detail=str(failure))
    # Offline, the provider is the user's script, so its error is shown with its place.
    ours = live if played.ending is Ending.PROVIDER_FAILED else isinstance(failure, RuntapeError)
    return ended(unknown=True, detail=str(failure) if ours else f"The script raised {located(failure)}")


def interrupted(tally: Tally, path: Path | None = None) -> TaskEnding:
    return TaskEnding(tally, path, unknown=True, detail="The suite was interrupted.", stopped=StopReason.INTERRUPTED)


def error_text(error: BaseException) -> str:
    return shorten(redact_text(f"{type(error).__name__}: {error}".removesuffix(": ")), 2000)


def located(error: BaseException) -> str:
    """The error as text, with the last place in the user's own code."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    others = (str(Path(__file__).parents[2]), str(Path(traceback.__file__).parent), "<")
    own = [frame for frame in frames if not frame.filename.startswith(others) and "site-packages" not in frame.filename]
    return error_text(error) + (f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else "")
