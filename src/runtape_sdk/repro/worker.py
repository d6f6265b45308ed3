"""The process of one background job: `python -m runtape_sdk.repro.worker FOLDER`."""

import _thread
import inspect
import json
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from runtape_sdk.core.budget import Bill
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError, RuntapeError
from runtape_sdk.core.values import plain
from runtape_sdk.repro.jobs import JOB_VERSION, LISTENERS, report_progress
from runtape_sdk.repro.processes import last_lines
from runtape_sdk.repro.records import read_record, write_record

# Longer than the engine waits for requests in flight, which have been paid for.
GRACE_SECONDS = 15.0
_POLL_SECONDS = 0.1


class Worker:
    def __init__(self, job: Path) -> None:
        self._job = job
        self._ended = threading.Event()
        self._progress: Json = {}

    def work(self) -> None:
        LISTENERS.append(self._note)
        try:
            threading.Thread(target=self._watch, daemon=True).start()
            task = read_record(self._job / "job.json", JOB_VERSION, "job")
            end = self._command(task["command"]) if "command" in task else _call(task["function"], task["arguments"])
        except KeyboardInterrupt:
            end = {"state": "cancelled", "exit_code": 3}
        except RuntapeError as error:
            outage = isinstance(error, ProviderError) and error.transient
            end = {"state": "failed", "error": str(error), "exit_code": 3 if outage else 2}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            end = {"state": "failed", "error": f"{type(error).__name__}: {error}", "exit_code": 3}
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._end(end)

    def _end(self, end: Json) -> None:
        self._ended.set()
        cancelled = {"state": "cancelled", "exit_code": 3} if (self._job / "cancel").exists() else {}
        self._write("end.json", self._progress | end | cancelled)

    def _write(self, name: str, fields: Json) -> None:
        write_record(self._job / name, JOB_VERSION, fields | {"updated": time.time()})

    def _note(self, stage: str, bill: Bill) -> None:
        self._progress = {"stage": stage, "bill": bill.model_dump() if bill != Bill() else None}

    def _watch(self) -> None:
        """Writes progress down. A request to cancel is taken as Ctrl-C, and enforced if that is not enough."""
        written: Json = {}
        while not (self._job / "cancel").exists():
            if self._ended.wait(_POLL_SECONDS):
                return
            if self._progress != written:
                self._write("progress.json", written := self._progress)
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        if not self._ended.wait(GRACE_SECONDS):
            self._end({"error": "It did not stop when asked, and was ended."})
            if sys.platform != "win32" and os.getpgrp() == os.getpid():
                os.killpg(os.getpid(), signal.SIGKILL)
            os._exit(1)

    def _command(self, arguments: list[str]) -> Json:
        code = 0
        try:
            # By name, since the command line lies above this layer.
            pkgutil.resolve_name("runtape_sdk.cli:main")(arguments)
        except SystemExit as stop:
            code = int(stop.code or 0)
        sys.stdout.flush()
        sys.stderr.flush()
        output, log = ((self._job / name).read_text("utf-8", "replace") for name in ("output", "log"))
        if code and not output.strip():
            return {"state": "failed", "exit_code": code, "error": last_lines(log).removeprefix("runtape-sdk: ")}
        # The user's own code may have printed before the result.
        with suppress(ValueError):
            start = max(output.rfind("\n{"), output.rfind("\n["), 0)
            return {"state": "done", "exit_code": code, "result": json.loads(output[start:])}
        return {"state": "done", "exit_code": code, "text": output}


def _call(name: str, arguments: Json) -> Json:
    sys.path.append(str(Path.cwd()))
    function = pkgutil.resolve_name(name)
    if "progress" in inspect.signature(function).parameters:
        arguments = arguments | {"progress": report_progress}
    value: Any = function(**arguments)
    data = getattr(value, "data", value)
    return {
        "state": "done",
        "result": plain(data.model_dump() if isinstance(data, BaseModel) else data),
        "text": repr(value) if hasattr(value, "__rich__") else None,
        "exit_code": getattr(value, "exit_code", 0),
    }


def main() -> None:
    # The lock came as standard input. It moves to a descriptor that no child inherits, or a child could outlive us.
    os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has background programs ignore it
    Worker(Path(sys.argv[1])).work()


if __name__ == "__main__":
    main()
