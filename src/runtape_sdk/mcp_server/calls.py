"""Carries out one call of a tool: checks it, runs its command, and waits.

The server never imports the user's code: a job does. If the client cancels the call that started a job, or leaves
during it, the job is cancelled too. One that has been reported as running outlives the server.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from anyio import get_cancelled_exc_class
from anyio.to_thread import run_sync

from runtape_sdk.background.jobs import JobStatus, run_command
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.jobs import Job, list_jobs, load_job, start_command
from runtape_sdk.mcp_server.permissions import Permissions, offered
from runtape_sdk.mcp_server.responses import ToolResponse, job_summary, of_job, of_reading
from runtape_sdk.mcp_server.spending import NOTHING, SpendingCap
from runtape_sdk.mcp_server.tools import CANCEL, COMMAND_TOOLS, STATUS, Tool, command_line, options_of, validated
from runtape_sdk.report.terminal import bill_text, visible

Commands = Mapping[str, Callable[..., Any]]
"""The functions of the command line, by name."""
Notify = Callable[[float, None, str], Awaitable[None]]
"""Sends a progress notification: a number that grows, no total, and a message."""

LONGEST_WAIT = 600
USUAL_WAIT = 45  # many clients give up on a call after 60 seconds
_POLL_SECONDS, _QUIET_SECONDS = 0.25, 5.0
_WAIT: Json = {
    "wait": {
        "type": "number",
        "minimum": 0,
        "maximum": LONGEST_WAIT,
        "default": USUAL_WAIT,
        "description": "The most seconds to wait for the job. It goes on after that.",
    }
}
_PAGING: Json = {
    "part": {"type": "string", "description": "Only this part of the result, as a JSON Pointer such as /steps/3."},
    "offset": {"type": "integer", "minimum": 0, "description": "Begin at this item or character of the part."},
}
_JOB: Json = {"job": {"type": "string", "description": "A job's id, or a prefix of it."}}


class Calls:
    """Lists the tools' schemas, and answers calls of them."""

    def __init__(self, commands: Commands, permissions: Permissions, cap: Budget) -> None:
        self._permissions, self._cap = permissions, SpendingCap(cap)
        self.tools = {tool.name: tool for tool in (*COMMAND_TOOLS, STATUS, CANCEL)}
        self._options = {tool.name: offered(options_of(commands[tool.name])) for tool in COMMAND_TOOLS}

    def schema(self, tool: Tool) -> Json:
        if tool is STATUS:
            properties, required = _JOB | _WAIT | _PAGING, []
        elif tool is CANCEL:
            properties, required = _JOB, ["job"]
        else:
            options = self._options[tool.name]
            properties = {name: option.schema for name, option in options.items()} | (_WAIT if tool.is_job else _PAGING)
            required = [name for name, option in options.items() if option.required]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    async def answer(self, tool: Tool, given: Json, notify: Notify) -> ToolResponse:
        arguments = validated(tool.name, self.schema(tool), given)
        wait, part, offset = arguments.pop("wait", USUAL_WAIT), arguments.pop("part", ""), arguments.pop("offset", 0)
        if tool is STATUS and "job" not in arguments:
            return await run_sync(self._list_jobs, part, offset)
        if tool in (STATUS, CANCEL):
            job, note = await run_sync(load_job, arguments["job"]), ""
            status = (await run_sync(job.cancel)).data if tool is CANCEL else await _follow(job, wait, notify)
        elif not tool.is_job:
            return await run_sync(self._read, tool, arguments, part, offset)
        else:
            job, note = await run_sync(self._start, tool, arguments)
            try:
                status = await _follow(job, wait, notify)
            except get_cancelled_exc_class():
                job.cancel(wait=0)  # the client has given up, and was never told the job's id
                raise
        return await run_sync(lambda: of_job(status, self._cap.left(), note, part, offset))

    def _read(self, tool: Tool, arguments: Json, part: str, offset: int) -> ToolResponse:
        """Run a command in this process: it is quick, and runs none of the user's code."""
        options, results = self._options[tool.name], list[Any]()
        self._permissions.check(tool.name, options, arguments)
        run_command(command_line(tool.name, options, arguments), results)
        return of_reading(tool.name, results[-1], part, offset)

    def _start(self, tool: Tool, arguments: Json) -> tuple[Job, str]:
        options = self._options[tool.name]
        self._permissions.check(tool.name, options, arguments)
        defaults = {name: option.schema["default"] for name, option in options.items() if "default" in option.schema}
        samples = tool.samples(defaults | arguments)
        wanted = Budget(samples=samples, tokens=arguments.get("max_tokens"), money=arguments.get("max_money"))

        def is_cut(share: Budget) -> bool:
            return share is not NOTHING and samples is not None and share.samples != samples

        def launch(share: Budget) -> Job:
            # The job's budget enforces the share. The command is told too, since it plans its search by it.
            lowered = {tool.samples_option: share.samples} if tool.samples_option and is_cut(share) else {}
            return start_command(command_line(tool.name, options, arguments | lowered), budget=share)

        job, share = self._cap.start(NOTHING if arguments.get("dry_run") else wanted, launch)
        return job, f"The server's cap left {share} for this job, not {samples:,} samples." if is_cut(share) else ""

    def _list_jobs(self, part: str, offset: int) -> ToolResponse:
        jobs = [{"state": job.data.state} | job_summary(job.data) for job in list_jobs()]
        answer = of_reading(STATUS.name, jobs, part, offset)
        return answer.model_copy(update={"allowance": self._cap.left()})


async def _follow(job: Job, wait: float, notify: Notify) -> JobStatus:
    """Wait for a job and send its progress, as the time waited: the protocol wants a number that always grows."""
    started, told, told_at = time.monotonic(), "", 0.0
    while (status := (await run_sync(job.wait, min(wait, _POLL_SECONDS))).data).state == "running":
        waited = time.monotonic() - started
        if not waited < wait:
            break
        bill = bill_text(status.bill.model_copy(update={"seconds": 0})) if status.bill else None
        news = visible(": ".join(filter(None, (f"job {status.id}", status.stage, bill))))
        if news != told or waited - told_at > _QUIET_SECONDS:
            told, told_at = news, waited
            await notify(round(waited, 3), None, news)
    return status
