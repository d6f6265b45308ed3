"""Arguments that stand for one run or several."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

from runtape_sdk.api.loading import load, runs
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.catalog import Source, is_path_or_folder

OneRun = Run | LiveRun | Source
Runs = OneRun | Iterable[OneRun]


def one_run(given: OneRun) -> Run:
    return given if isinstance(given, Run) else given.load() if isinstance(given, LiveRun) else load(given)


def runs_in(given: Any, option: str, **supplied: Any) -> list[Run]:
    """A file or a folder stands for every run in it. `supplied` is what `runs` takes for a plain log."""
    if isinstance(given, str | PathLike) and is_path_or_folder(given):
        found = runs(given, **supplied)
    elif isinstance(given, Run | LiveRun | str):
        found = [one_run(given)]
    elif isinstance(given, Iterable) and not isinstance(given, Step | dict | bytes):
        found = [run for each in given for run in runs_in(each, option, **supplied)]
    else:
        raise BadOption(f"{option} takes a run, a run's id, a path, or a list of those, not {given!r:.80}.")
    if not found:
        raise BadOption(f"There is no {'' if option == 'runs' else f'{option} '}run in {given!s:.200}.")
    return found
