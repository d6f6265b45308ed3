"""Executes a task once: sets up its world, plays it, keeps its run, grades it and measures it."""

import inspect
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runtape_sdk.core.awaiting import CANCEL
from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.failures import Failure, failure_of
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Run
from runtape_sdk.core.scoring import score
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.engine.trial import Attempt, Trial
from runtape_sdk.executors.faults import Tally
from runtape_sdk.executors.live import cost_of
from runtape_sdk.features.suite.kill import play_with_kills
from runtape_sdk.features.suite.play import TaskEnding, TaskReplay, error_text, interrupted, located
from runtape_sdk.features.suite.results import Execution
from runtape_sdk.features.suite.tasks import Live, Outcome, Task, live_of
from runtape_sdk.store.folder import blob_folder, make_private_folder, store_root, suites_folder
from runtape_sdk.store.importers import read_file


class TaskFolder:
    """Keeps a task's runs at the same paths each time, apart from the user's own runs."""

    def __init__(self, suite: str, task: str) -> None:
        self._root = store_root()
        self._path = suites_folder(self._root) / re.sub(r"\W+", "-", suite.removesuffix(".py")) / task

    def clear(self) -> None:
        for old in self._path.glob("*.jsonl"):
            old.unlink(missing_ok=True)
            shutil.rmtree(blob_folder(old), ignore_errors=True)

    def keep(self, written: Path, label: str) -> Path:
        make_private_folder(suites_folder(self._root))
        make_private_folder(self._path)
        kept = self._path / f"{label}.jsonl"
        if blob_folder(written).exists():
            shutil.move(blob_folder(written), blob_folder(kept))
        return Path(shutil.move(written, kept))

    def shown(self, kept: Path) -> str:
        return kept.relative_to(self._root).as_posix()


@dataclass(frozen=True)
class Executed:
    execution: Execution
    run: Run | None = None
    stopped: StopReason | None = None
    notes: tuple[str, ...] = ()


class TaskTrial(Trial[Executed]):
    def __init__(self, task: Task, ledger: Ledger, folder: TaskFolder, label: str, repeat: int) -> None:
        self._task, self._ledger, self._folder, self._label, self._repeat = task, ledger, folder, label, repeat
        self._cancel = CANCEL.get() or threading.Event()

    def attempt(self, count: int) -> Attempt[Executed]:
        CANCEL.set(self._cancel)
        nothing = Tally([])
        try:
            with _world(self._task) as world:
                return Attempt([self._execute(world)])
        except KeyboardInterrupt:
            ending = interrupted(nothing)
        except RuntapeError as error:
            ending = TaskEnding(nothing, unknown=True, detail=str(error))
        except Exception as error:
            ending = TaskEnding(nothing, unknown=True, detail=f"The task's set-up raised {located(error)}")
        return Attempt([Executed(Execution(status="unknown", detail=ending.detail), stopped=ending.stopped)])

    def _execute(self, world: Any) -> Executed:
        task, replay = self._task, TaskReplay(self._task, world, self._ledger, self._repeat)
        started = time.monotonic()
        if any(fault.kind == "kill" for fault in task.faults):
            ending = play_with_kills(task, replay, self._cancel)
        else:
            ending = replay.play()
        seconds = time.monotonic() - started
        kept = ending.path and self._folder.keep(ending.path, self._label)
        run = read_file(kept)[0] if kept else None
        missed = [str(f) for f, n in zip(task.faults, ending.tally.struck, strict=True) if not n and f.chance == 1]
        notes = [f"The fault ({fault}) did not strike in every run." for fault in missed if live_of(task)]
        if run and not (ending.unknown or ending.failure_class):
            ending = _graded(task, run, ending, world, seconds, [] if isinstance(task.model, Live) else missed)
        tokens, money = _cost(run) if run else (0, None)
        execution = Execution(
            status="unknown" if ending.unknown else "failed" if ending.failure_class else "passed",
            failure_class=ending.failure_class,
            detail=redact_text(ending.detail),
            tokens=tokens,
            money=money,
            round_trips=ending.tally.round_trips,
            faults_struck=sum(ending.tally.struck),
            seconds=seconds,
            tape=self._folder.shown(kept) if kept else None,
        )
        return Executed(execution, run, ending.stopped, tuple(notes))


@contextmanager
def _world(task: Task) -> Iterator[Any]:
    made = task.setup() if task.setup else None
    if inspect.iscoroutine(made) or inspect.isasyncgen(made):
        getattr(made, "close", lambda: None)()
        raise BadOption(f"Task {task.name}: setup must be a plain function, even for an async agent.")
    if inspect.isgenerator(made):
        try:
            yield next(made)
        finally:
            next(made, None)  # as a pytest fixture does, it cleans up whatever has happened
    elif isinstance(made, AbstractContextManager):
        with made as world:
            yield world
    else:
        yield made


def _graded(task: Task, run: Run, ending: TaskEnding, world: Any, seconds: float, missed: list[str]) -> TaskEnding:
    def failed(failure_class: str, detail: str) -> TaskEnding:
        return replace(ending, failure_class=str(failure_class), detail=detail)

    if (error := ending.exception) is not None and not isinstance(error, task.raises):
        return failed(run.failure or failure_of(error, "agent"), error_text(error))
    if error is None and run.failure is Failure.BUDGET_EXCEEDED:
        return failed(run.failure, "The run spent more than its budget.")
    found = score(task.grader, Outcome(**dict(run), value=ending.value, exception=error, world=world))
    if isinstance(found.error, AssertionError):
        return failed("wrong_result", located(found.error))
    if found.value is None:
        why = f"raised {located(found.error)}" if found.error else f"gave no verdict: {found.reason}."
        return replace(ending, unknown=True, detail=f"The grader {why}")
    if not found.value:
        refusal = (
            "" if found.failure_class else f"The grader refused the outcome. The agent gave {ending.value!r:.200}."
        )
        return failed(found.failure_class or "wrong_result", found.reason or refusal)
    if task.max_seconds and seconds > task.max_seconds:
        return failed("too_slow", f"It took more than {task.max_seconds:g} s.")
    if missed:
        detail = f"No call met the fault ({missed[0]}). Check the tool's name, and that it has @runtape.tool."
        return failed("fault_missed", detail)
    return ending


def _cost(run: Run) -> tuple[int, float | None]:
    costs = []
    for step in run.steps:
        if step.kind == "model" and step.endpoint and step.result and isinstance(request := step.arguments, dict):
            costs.append(cost_of(step.endpoint, request, step.result))
    prices = [cost.money for cost in costs if cost.money is not None]
    return sum(cost.usage.tokens for cost in costs), round(sum(prices), 10) if len(prices) == len(costs) else None
