"""Starts, watches and stops background jobs.

Each is a process of its own and a folder in the store, so it outlives whoever started it.
The process holds a lock on a file for as long as it lives. So a death is seen at once, and not guessed from a
process id, which the system may since have given to another program.

The folder holds `job.json` (what to run), `process.json`, `progress.json` and `end.json` (the state and the result),
each with a `version`. `output` and `log` take what the job prints, and the lock is on `alive`.
"""

import itertools
import json
import os
import pkgutil
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import BaseModel

from runtape_sdk.background.processes import last_lines
from runtape_sdk.core.budget import Bill, Budget
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.values import plain
from runtape_sdk.executors.keys import gateways_for_child
from runtape_sdk.store.catalog import by_prefix
from runtape_sdk.store.folder import make_private_folder, replace_file, store_root, write_private
from runtape_sdk.store.locks import is_locked, try_lock
from runtape_sdk.store.text import read_record

JOB_VERSION = 1
# Longer than the engine waits for requests in flight, which have been paid for.
GRACE_SECONDS = 15.0
FORCED = "It did not stop when asked, and was ended."
LISTENERS: list[Callable[[str, Bill], None]] = []
"""In a job's own process, what writes its progress down."""
RESULTS: ContextVar[list[Any] | None] = ContextVar("runtape_results", default=None)
"""While this is set a command puts its result here, and not on standard output, where the user's code prints too."""


class JobStatus(Frozen):
    id: str
    operation: str
    state: Literal["running", "done", "failed", "cancelled", "died"]
    """Where the job stands.

    `cancelled` means that it was stopped as by Ctrl-C, or by force 15 seconds later. `died` means that its process is
    gone and left no result.
    """
    seconds: float
    pid: int | None = None
    stage: str | None = None
    bill: Bill | None = None
    committed: Budget | None = None
    """What it paid for, and the requests that were in flight. This holds even if the job died."""
    exit_code: int | None = None
    """What the operation would have ended with on the command line."""
    result: Any = None
    """The operation's result as JSON. A cancelled operation may leave a partial one."""
    text: str | None = None
    error: str | None = None
    log: Path


def report_progress(stage: str, bill: Bill) -> None:
    """Notes a job's progress. Outside a job it does nothing."""
    for listener in LISTENERS:
        listener(stage, bill)


def json_form(value: Any) -> Any:
    """The `default` with which a result is written as JSON."""
    return value.model_dump() if isinstance(value, BaseModel) else plain(value)


def run_command(arguments: list[str], results: list[Any]) -> int:
    """Runs a command line in this process, and gives its exit code. What `--json` would print joins `results`."""
    import typer

    app = pkgutil.resolve_name("runtape_sdk.cli:build_app")()  # by name, since the command line lies above this layer
    token = RESULTS.set(results)
    try:
        return int(app(arguments, prog_name="runtape-sdk", standalone_mode=False) or 0)
    except typer.TyperException as error:
        raise BadOption(error.format_message()) from error
    finally:
        RESULTS.reset(token)


def job_folders() -> dict[str, Path]:
    """Gives the jobs' folders by id, oldest first."""
    files = sorted((store_root() / "jobs").glob("*/job.json"))
    return {file.parent.name.rpartition("-")[2]: file.parent for file in files}


def find_job(reference: str) -> Path:
    return by_prefix(reference, job_folders(), "job")


def write_state(path: Path, fields: Json) -> None:
    replace_file(path, json.dumps({"version": JOB_VERSION} | fields).encode(), durable=False)


def _refuse_header_values(command: list[str]) -> None:
    for before, word in itertools.pairwise(["", *map(str, command)]):
        if (before == "--header" or word.startswith("--header=")) and "$" not in word:
            raise BadOption(
                "A job's command is stored, and a header may be a secret. Write the header's value as $VARIABLE, or "
                "call runtape.gateway() before you start the job."
            )


def launch(operation: str, work: Json, folder: Path | None) -> Path:
    """`work` holds a `command` line, or a `function` and its `arguments`, and a `budget`. It runs in `folder`."""
    try:
        work = json.loads(json.dumps(work, default=os.fspath))
    except TypeError as error:
        raise BadOption(f"A job's arguments must be JSON values or paths: {error}.") from error
    if folder and not folder.is_dir():
        raise BadOption(f"There is no folder named {folder}.")
    _refuse_header_values(work.get("command") or [])
    inherited = os.environ | gateways_for_child()
    job = store_root() / "jobs" / f"{time.time_ns():020d}-{secrets.token_hex(4)}"
    make_private_folder(job.parent)
    job.mkdir(0o700)
    for name in ("alive", "output", "log"):
        write_private(job / name, b"")
    with (job / "alive").open("rb") as alive, (job / "output").open("ab") as out, (job / "log").open("ab") as log:
        # The lock is taken here and inherited, so there is no moment at which a new job looks dead.
        try_lock(alive)
        write_state(job / "job.json", {"operation": operation, "started": time.time(), **work})
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runtape_sdk.background.worker", str(job)],
            stdin=alive,
            stdout=out,
            stderr=log,
            cwd=folder,
            env=inherited | {"RUNTAPE_DIR": str(store_root()), "PYTHONIOENCODING": "utf-8:backslashreplace"},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    write_state(job / "process.json", {"pid": process.pid})
    threading.Thread(target=process.wait, daemon=True).start()  # or a long-lived parent would collect zombies
    return job


def is_running(job: Path) -> bool:
    return not (job / "end.json").exists() and is_locked(job / "alive")


def ask_to_stop(job: Path) -> None:
    if is_running(job):
        write_private(job / "cancel", b"")


def end_if_stuck(job: Path) -> None:
    """A job ends itself when its grace is over, unless it is in code that no thread can interrupt, such as a regex."""
    with suppress(OSError, UnreadableFile, psutil.Error):
        if sys.platform != "win32" and time.time() - (job / "cancel").stat().st_mtime > GRACE_SECONDS + 2:
            pid = read_record(job / "process.json", JOB_VERSION, "job")["pid"]
            if job.name in " ".join(psutil.Process(pid).cmdline()):
                os.killpg(pid, signal.SIGKILL)


def read_status(job: Path) -> JobStatus:
    alive = is_locked(job / "alive")  # asked first: a job that ends in between has then written its end
    fields: Json = {}
    for name in ("job.json", "process.json", "progress.json", "end.json"):
        if (job / name).exists():
            fields |= read_record(job / name, JOB_VERSION, "job")
    try:
        if "state" not in fields and not alive and (job / "cancel").exists():
            fields |= {"state": "cancelled", "exit_code": 3, "error": FORCED}
        elif "state" not in fields and not alive:
            log = last_lines((job / "log").read_text("utf-8", "replace")) if (job / "log").exists() else ""
            error = "The job's process ended without a result: it was killed, or it crashed, or the machine restarted."
            fields |= {"state": "died", "error": error + (f" Its last words:\n{log}" if log else "")}
        until = fields.get("updated", fields["started"]) if "state" in fields else time.time()
        known = {name: value for name, value in fields.items() if name in JobStatus.model_fields}
        own = {"id": job.name.rpartition("-")[2], "seconds": round(until - fields["started"], 1), "log": job / "log"}
        return JobStatus.model_validate({"state": "running"} | known | own)
    except (KeyError, TypeError, ValueError) as problem:
        raise UnreadableFile(f"The job in {job} is damaged ({type(problem).__name__}).") from problem
