"""Tools that the openai client runs itself: the Responses runner's functions, and the browser and computer toolsets.

The Decisions runner makes requests that are not model calls, so its runs cannot be resumed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from runtape_integrations.values import Arguments, Json, action_of, as_content
from runtape_sdk import ToolCall
from runtape_sdk.integrations import LogErrors, Seam, call_tool, call_tool_async, current_run, declare_tools

Caller = Callable[..., Any]


def _output(item: Any, result: Any) -> Json:
    return {"type": "function_call_output", "call_id": item.call_id, "output": as_content(result) or ""}


def _function(caller: Caller, wrapped: Any, _runner: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    item = kwargs.get("item") or args[1]
    return caller(
        item.name,
        ToolCall.parse(item.name, item.arguments).arguments,
        lambda: wrapped(*args, **kwargs),
        call_id=item.call_id,
        record=lambda output: output["output"],
        serve=partial(_output, item),
    )


def _browser(caller: Caller, wrapped: Any, _toolset: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    item = kwargs.get("call") or args[0]

    def serve(result: Any) -> tuple[Json, bool]:
        recorded = isinstance(result, dict) and result.keys() == {"output", "ok"}
        return (_output(item, result["output"]), result["ok"]) if recorded else (_output(item, result), True)

    return caller(
        item.name,
        ToolCall.parse(item.name, item.arguments).arguments,
        lambda: wrapped(*args, **kwargs),
        call_id=item.call_id,
        record=lambda outcome: {"output": outcome[0]["output"], "ok": outcome[1]},
        serve=serve,
    )


def _computer(caller: Caller, wrapped: Any, _toolset: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    item = kwargs.get("call") or args[0]
    return caller(
        "computer",
        action_of(item),
        lambda: wrapped(*args, **kwargs),
        call_id=item.call_id,
        serve=lambda output: {**output, "call_id": item.call_id},
    )


def _started(wrapped: Any, runner: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run():
        with LogErrors("reading a tool runner's tools"):
            declare_tools([*runner._functions, *runner._browser_names, *(["computer"] if runner.computer else [])])
    return wrapped(*args, **kwargs)


def _seams(prefix: str, caller: Caller) -> list[Seam]:
    runner = "openai.lib.responses_tool_runner"
    seam = partial(Seam, captures="tools in the openai tool runner", since="3")
    return [
        seam(runner, f"{prefix}ResponsesToolRunner._execute_function", partial(_function, caller)),
        seam(runner, f"{prefix}ResponsesToolRunner.iterate", _started),
        seam("openai.lib.browser", f"{prefix}BrowserToolset._execute", partial(_browser, caller)),
        seam("openai.lib.computer", f"{prefix}ComputerToolset._dispatch", partial(_computer, caller)),
    ]


SEAMS = [*_seams("", call_tool), *_seams("Async", call_tool_async)]
