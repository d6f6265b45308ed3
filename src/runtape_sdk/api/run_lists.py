"""Arguments that stand for one run or several."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from runtape_sdk.api.loading import load, runs
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.catalog import Source, is_path

Runs = Run | LiveRun | Source | Iterable[Run | LiveRun | Source]


def runs_in(given: Any, side: str) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    if isinstance(given, LiveRun):
        return [given.load()]
    if isinstance(given, str | PathLike):
        found = runs(given) if is_path(given) or (given and Path(given).is_dir()) else [load(given)]
    elif isinstance(given, Iterable) and not isinstance(given, Step | dict | bytes):
        found = [run for each in given for run in runs_in(each, side)]
    else:
        raise BadOption(f"{side} takes a run, a run's id, a path, or a list of those, not {given!r:.80}.")
    if not found:
        raise BadOption(f"There is no {side} run to compare: {given!s:.200} holds none.")
    return found
