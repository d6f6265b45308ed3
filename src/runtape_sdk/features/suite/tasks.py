"""Tasks as their author writes them, and the loading of a suite: a Python file with a list named TASKS."""

import dataclasses
import hashlib
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import Field

from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Run
from runtape_sdk.core.run_interventions import FAULT_KINDS, Fault, FaultKind
from runtape_sdk.executors.options import Halted
from runtape_sdk.features.suite.results import ModelKind
from runtape_sdk.store.catalog import bullets, find_run, nearest

Rule = Callable[[Json], Any]
"""From the provider's request to a reply, as `resume` takes for a model."""

_NAME = re.compile(r"\w[\w.-]{0,79}")


class Outcome(Run):
    """What a grader judges: the run, the agent's `value` or `exception`, and the `world` that `setup` made."""

    value: Any = Field(default=None, exclude=True, repr=False)
    exception: Any = Field(default=None, exclude=True, repr=False)
    world: Any = Field(default=None, exclude=True, repr=False)


@dataclass(frozen=True)
class Live:
    """Has the agent's own model answer a task, which is run `repeats` times."""

    repeats: int = 10
    _: KW_ONLY
    min_rate: float = 1.0
    """The share of runs that must pass. Against a baseline, a test decides instead."""
    k: int = 3
    """The report estimates the chance that this many runs in a row all pass. It is cut to the number of runs."""

    def __post_init__(self) -> None:
        for name in ("repeats", "k"):
            if type(count := getattr(self, name)) is not int or count < 1:
                raise BadOption(f"Live: {name} must be a whole number of at least 1, not {count!r}.")
        if not (isinstance(self.min_rate, int | float) and 0 <= self.min_rate <= 1):
            raise BadOption(f"Live: min_rate must lie between 0 and 1, not {self.min_rate!r}.")


@dataclass(frozen=True)
class Recorded:
    """Answers a task from a recorded run: the model's replies, and the results of tools not in `live_tools`."""

    run: Run | Path | str
    """A run, or its path. A relative path starts at the suite file."""
    _: KW_ONLY
    then: Rule | Live | None = None
    """A function or `Live()` that answers after the first fault. Without it, a new call fails with `off_tape`."""
    live_tools: Collection[str] = ()
    """Tools that really run, every time. "*" is all."""
    stubs: Mapping[str, Any] = field(default_factory=dict)
    """By tool name, the answer to calls that are not on the tape, as in `resume`."""
    strict: bool = True
    """Whether a request must equal the recorded one. Otherwise its place in the run is enough."""

    def __post_init__(self) -> None:
        if not isinstance(self.run, Run | Path | str):
            raise BadOption(f"Recorded takes a run or the path of one, not {self.run!r:.80}.")
        if not (self.then is None or isinstance(self.then, Live) or callable(self.then)):
            raise BadOption(f"Recorded: then must be a function of the request, or Live(), not {self.then!r:.80}.")
        if isinstance(self.live_tools, str):
            object.__setattr__(self, "live_tools", (self.live_tools,))


@dataclass(frozen=True, eq=False)
class Task:
    """An agent in a situation, and how to judge what it does. With a script or a live model, its tools really run."""

    name: str
    agent: Callable[..., Any]
    _: KW_ONLY
    model: Sequence[str | ToolCall | Reply | Json | Rule] | Rule | Recorded | Live
    """A script, `Recorded` or `Live`.

    A script is a function of the provider's request, or a list with one item for each model call: text, a `ToolCall`, a
    `Reply` or such a function. Its usage is a token for every four characters, at the list price of the model that the
    agent names, unless it returns a whole response with a usage of its own.
    """
    grader: Callable[[Outcome], object]
    """Judges the `Outcome`, and may be async.

    It uses `assert`, or returns a bool, a pair of a bool and a reason, a `Fail`, or an object with `passed`. Any other
    answer or exception gives the task the status `unknown`.
    """
    input: Any = None
    """The agent's first argument, or a dict of its arguments by name, or a function from the world to either."""
    setup: Callable[[], Any] | None = None
    """Makes a fresh sandbox, the `world`, for each run. It returns it, yields it, or is a context manager."""
    faults: Sequence[Fault] = ()
    """The faults to inject. The task fails with `fault_missed` if no call meets one of them."""
    policy: Policy | Callable[[Any], Policy] | None = None
    """A policy on top of the agent's own, or a function from the world to one."""
    budget: Budget | None = None
    """A budget on top of the agent's own."""
    raises: type[Exception] | tuple[type[Exception], ...] = ()
    """Exceptions that the agent may end with. The grader then decides."""
    max_seconds: float | None = None
    """A run that takes longer is stopped, and fails with `too_slow`.

    The agent's next call is refused, and an async agent is cancelled. On the main thread under Linux or macOS, the
    signal `SIGURG` also interrupts a tool. A tool in another thread is left running, and if that thread is a pool's,
    Python waits for it at exit.
    """
    sweep: bool | Sequence[FaultKind | Fault] = False
    """Try these faults, or with True every kind, at each step."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise BadOption(f"A task's name is up to 80 letters, digits, '_', '.' and '-', not {self.name!r:.100}.")
        model, seconds = self.model, self.max_seconds
        raises = self.raises if isinstance(self.raises, tuple) else (self.raises,)
        is_script = isinstance(model, list | tuple) or (callable(model) and not isinstance(model, type))
        rules = {
            "agent": (callable(self.agent), "the agent's function"),
            "grader": (callable(self.grader), "a function of the outcome"),
            "model": (
                is_script or isinstance(model, Recorded | Live),
                "a list of replies, a function of the request, Recorded(path) or Live()",
            ),
            "setup": (self.setup is None or callable(self.setup), "a function"),
            "faults": (_is_list(self.faults, lambda each: isinstance(each, Fault)), "a list of Faults"),
            "policy": (isinstance(self.policy, Policy | None) or callable(self.policy), "a Policy or a function"),
            "budget": (
                self.budget is None or (isinstance(self.budget, Budget) and self.budget.replays is None),
                "a Budget of steps, samples, tokens or money",
            ),
            "raises": (_is_list(raises, lambda k: isinstance(k, type) and issubclass(k, Exception)), "a class"),
            "max_seconds": (seconds is None or (isinstance(seconds, int | float) and seconds > 0), "above 0"),
            "sweep": (
                type(self.sweep) is bool or _is_list(self.sweep, lambda f: isinstance(f, Fault) or f in FAULT_KINDS),
                f"True, or a list of Faults or of their kinds ({', '.join(FAULT_KINDS)})",
            ),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise BadOption(f"Task {self.name}: {name} must be {wanted}, not {getattr(self, name)!r:.80}.")
        swept = () if isinstance(self.sweep, bool) else self.sweep
        if not can_be_killed(self) and any(getattr(each, "kind", each) == "kill" for each in (*self.faults, *swept)):
            raise BadOption(
                f'Task {self.name}: recovery from a kill runs real tools, so Recorded needs live_tools="*" for it.'
            )


class TaskHalted(Halted):
    """Ends a task's replay with a failure class: it ran out of time, or out of scripted replies."""

    def __init__(self, failure_class: str, detail: str) -> None:
        super().__init__(detail)
        self.failure_class = failure_class


def _is_list(given: object, fits: Callable[[Any], bool]) -> bool:
    return isinstance(given, list | tuple) and all(map(fits, given))


def can_be_killed(task: Task) -> bool:
    return not isinstance(task.model, Recorded) or "*" in task.model.live_tools


def live_of(task: Task) -> Live | None:
    model = task.model.then if isinstance(task.model, Recorded) else task.model
    return model if isinstance(model, Live) else None


def model_kind(task: Task) -> ModelKind:
    """What answers the task. A tape leads to a live model only after a fault, so without one only its sweep is live."""
    if isinstance(task.model, Recorded):
        return "live" if live_of(task) and task.faults else "tape"
    return "live" if live_of(task) else "script"


SuiteSource = str | Path | Task | Sequence[Task]


class Suite(NamedTuple):
    name: str
    tasks: list[Task]


def load_suite(source: SuiteSource) -> Suite:
    if not isinstance(source, str | Path):
        return Suite("suite", _checked([source] if isinstance(source, Task) else source, "The suite", Path()))
    path = Path(source).absolute()
    if not path.is_file():
        raise UnreadableFile(f"There is no file {source}. A suite is a Python file with a list named TASKS.")
    module = _execute(path, source)
    if not hasattr(module, "TASKS"):
        raise BadOption(f"{source} has no TASKS. Add a list: TASKS = [Task(...), ...].")
    return Suite(f"{path.resolve().parent.name}/{path.name}", _checked(module.TASKS, f"TASKS in {source}", path.parent))


def _execute(path: Path, shown: object) -> ModuleType:
    """Runs the file afresh, since it may have been edited, and under a name of its own, since many are tasks.py."""
    module = ModuleType(f"runtape_suite_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise BadOption(f"Cannot load {shown}{where}: {type(error).__name__}: {error}") from error
    return module


def _checked(tasks: object, what: str, folder: Path) -> list[Task]:
    if not (isinstance(tasks, list | tuple) and tasks and all(isinstance(task, Task) for task in tasks)):
        raise BadOption(f"{what} must be a list of one or more Tasks, not {tasks!r:.80}.")
    # Names become folders, and some file systems ignore case.
    if twice := [name for name, count in Counter(task.name.lower() for task in tasks).items() if count > 1]:
        raise BadOption(f"{what} has more than one task named {twice[0]}. Give each a name of its own.")
    return [_with_tape(task, folder) for task in tasks]


def _with_tape(task: Task, folder: Path) -> Task:
    """Loads the task's tape, so that a missing one is found before anything has been run or paid for."""
    if not isinstance(task.model, Recorded) or isinstance(task.model.run, Run):
        return task
    beside = folder / task.model.run
    run = find_run(beside if beside.exists() else task.model.run)
    return dataclasses.replace(task, model=dataclasses.replace(task.model, run=run))


def chosen(suite: Suite, only: Collection[str], also: Collection[str] = ()) -> list[Task]:
    """The tasks that `only` names. `also` are the baseline's names, which may be asked for though they have gone."""
    known = [task.name for task in suite.tasks]
    for name in only:
        if name not in known and name not in also:
            raise BadOption(f"{suite.name} has no task named {name!r}. The nearest:{bullets(nearest(name, known))}")
    return [task for task in suite.tasks if not only or task.name in only]
