"""Starts and finds background jobs, and the handle that follows one."""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result
from runtape_sdk.background.jobs import (
    JobStatus,
    ask_to_stop,
    end_if_stuck,
    find_job,
    is_running,
    job_folders,
    launch,
    read_status,
)
from runtape_sdk.core.awaiting import CANCEL, awaitable
from runtape_sdk.core.budget import Budget, as_budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.engine.budget import money_cap
from runtape_sdk.report.store import render_job
from runtape_sdk.store.catalog import Source

_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 20.0


class Job(Result[JobStatus], fields.JobStatus):
    """A job as it stood when it was last looked at. `wait` and `cancel` look again."""

    def __init__(self, folder: Path) -> None:
        super().__init__(read_status(folder))
        self._folder = folder

    def wait(self, seconds: float | None = None) -> "Job":
        """Wait until the job ends, or for so many seconds at most. The job goes on when the waiting ends."""
        if seconds is not None and not seconds >= 0:
            raise BadOption(f"The time to wait must be 0 seconds or more, not {seconds!r}.")
        deadline, cancel = time.monotonic() + (float("inf") if seconds is None else seconds), CANCEL.get()
        while is_running(self._folder) and time.monotonic() < deadline and not (cancel and cancel.is_set()):
            end_if_stuck(self._folder)
            time.sleep(_POLL_SECONDS)
        self.data = read_status(self._folder)
        return self

    def cancel(self, wait: float = _CANCEL_SECONDS) -> "Job":
        """Stop it as Ctrl-C would, so that what was paid for is kept. A job that has ended stays as it is."""
        ask_to_stop(self._folder)
        return self.wait(wait)

    wait_async = awaitable(wait)
    cancel_async = awaitable(cancel)

    def __rich__(self) -> RenderableType:
        return render_job(self.data)


def start_command(
    arguments: Sequence[Source], *, folder: Source | None = None, budget: Budget | int | None = None
) -> Job:
    """Run a `runtape-sdk` command, such as ["ablate", "tool:refund"], in the background. Its result is its JSON.

    `budget` limits all the operations of the job together, beside their own budgets. An integer counts samples.
    """
    if isinstance(arguments, str) or not arguments:
        raise BadOption(f'A command is a list of its words, such as ["audit", "--grader", "g:f"], not {arguments!r}.')
    words = [str(word) for word in arguments]
    at = words.index("--") if "--" in words else len(words)
    command = words if "--json" in words[:at] else [*words[:at], "--json", *words[at:]]
    return _start(shlex.join(["runtape-sdk", *words]), {"command": command}, folder, budget)


def start_call(
    function: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    folder: Source | None = None,
    budget: Budget | int | None = None,
) -> Job:
    """Call `module:function` in the background, with keyword arguments that are JSON values or paths.

    If the function takes `progress`, it is given a callback whose reports the job shows.
    """
    if not isinstance(function, str) or ":" not in function:
        raise BadOption(f"Expected MODULE:FUNCTION, not {function!r}.")
    return _start(name or function, {"function": function, "arguments": dict(arguments or {})}, folder, budget)


def _start(operation: str, work: Json, folder: Source | None, budget: Budget | int | None) -> Job:
    money_cap()  # one that cannot be read is refused here, where the caller sees it
    limits = {} if budget is None else {"budget": as_budget(budget, "samples").model_dump()}
    return Job(launch(operation, work | limits, Path(folder) if folder else None))


def load_job(reference: str) -> Job:
    """Load the job with this id, or prefix of an id."""
    return Job(find_job(reference))


def list_jobs() -> list[Job]:
    """List every job in the store, oldest first."""
    return [Job(folder) for folder in job_folders().values()]
