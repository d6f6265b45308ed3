"""Reads a suite: a Python file with a list named TASKS."""

import dataclasses
import hashlib
import sys
import traceback
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.harness.tasks import Recorded, Task
from runtape_sdk.store.catalog import bullets, find_run, nearest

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
    """Under a name of its own, since many suites are called tasks.py, and afresh, since it may have been edited."""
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
    """A missing tape is found before anything has been run or paid for."""
    if not isinstance(task.model, Recorded) or isinstance(task.model.run, Run):
        return task
    beside = folder / task.model.run
    run = find_run(beside if beside.exists() else task.model.run)
    return dataclasses.replace(task, model=dataclasses.replace(task.model, run=run))


def chosen(suite: Suite, only: Collection[str], also: Collection[str] = ()) -> list[Task]:
    """`also` are the baseline's names, which may be asked for though they have gone."""
    known = [task.name for task in suite.tasks]
    for name in only:
        if name not in known and name not in also:
            raise BadOption(f"{suite.name} has no task named {name!r}. The nearest:{bullets(nearest(name, known))}")
    return [task for task in suite.tasks if not only or task.name in only]
