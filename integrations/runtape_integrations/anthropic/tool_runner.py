"""Tools that the anthropic client runs itself: in `tool_runner`, in a toolset, or in a session.

A managed session makes requests that are not model calls, so its runs cannot be resumed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from runtape_integrations.values import Arguments, Json, as_content
from runtape_sdk.integrations import LogErrors, Seam, call_tool, call_tool_async, current_run, declare_tools

Caller = Callable[..., Any]


class _Hooked:
    """Stands in for a tool beneath the runner's error handling, so the step has the tool's own value or exception."""

    def __init__(self, caller: Caller, tool: Any, tool_use: Any) -> None:
        self._caller, self._tool, self._use = caller, tool, tool_use

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def call(self, arguments: Any) -> Any:
        body = partial(self._tool.call, arguments)
        return self._caller(self._use.name, arguments, body, call_id=self._use.id, serve=as_content)


def _run_tool(caller: Caller, wrapped: Any, _runner: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    tool, tool_use = (*args, *(kwargs[name] for name in ("tool", "tool_use") if name in kwargs))
    return wrapped(_Hooked(caller, tool, tool_use), tool_use)


def _toolset_member(caller: Caller, wrapped: Any, _toolset: Any, args: Arguments, kwargs: Json) -> Any:
    use = args[0] if args else kwargs["tool_use"]

    def serve(result: Any) -> Json:
        is_block = isinstance(result, dict) and result.get("type") == "tool_result"
        block = result if is_block else {"type": "tool_result", "content": as_content(result)}
        return {**block, "tool_use_id": use.id, "toolset_name": use.toolset_name}

    return caller(use.name, use.input, lambda: wrapped(*args, **kwargs), call_id=use.id, serve=serve)


def _session_tool(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    return call_tool_async(args[0].name, args[1], lambda: wrapped(*args, **kwargs), serve=as_content)


def _next_turn(wrapped: Any, runner: Any, args: Arguments, kwargs: Json) -> Any:
    """Tools can be added while the runner is going, so they are declared before each request."""
    if current_run():
        with LogErrors("reading a tool runner's tools"):
            declare_tools(runner._runnable_tools())
    return wrapped(*args, **kwargs)


def _seam(module: str, attribute: str, wrapper: Any) -> Seam:
    captures = "tools in the anthropic tool runner"
    return Seam(f"anthropic.lib.tools.{module}", attribute, wrapper, captures, loaded_with="anthropic.lib.tools")


SEAMS = [
    _seam("_beta_runner", "BaseSyncToolRunner._run_tool", partial(_run_tool, call_tool)),
    _seam("_beta_runner", "BaseAsyncToolRunner._run_tool", partial(_run_tool, call_tool_async)),
    _seam("_beta_runner", "BaseToolRunner._should_stop", _next_turn),
    _seam("_toolsets._runnable", "BetaRunnableToolset.tool_result", partial(_toolset_member, call_tool)),
    _seam("_toolsets._runnable", "BetaAsyncRunnableToolset.tool_result", partial(_toolset_member, call_tool_async)),
    Seam("anthropic.lib.tools._beta_session_runner", "run_runnable_tool", _session_tool, "tools in anthropic sessions"),
]
