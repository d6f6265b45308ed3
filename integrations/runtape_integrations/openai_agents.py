"""Records the tools and hand-offs of the OpenAI Agents SDK. Its model calls are recorded at the `openai` client.

`Agent.as_tool` is a tool step that holds the inner agent's steps. The inner agent is replayed too, so a run can be
resumed within it.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

from runtape_integrations import agent_sessions
from runtape_integrations.conversations import naming_conversation
from runtape_integrations.values import Arguments, Json, Swapped, action_of
from runtape_sdk import ToolCall
from runtape_sdk.integrations import Integration, LogErrors, Seam, call_tool_async, current_run, declare_tools

_EDITS = ("create_file", "update_file", "delete_file")


class _FunctionCall:
    """The SDK turns a tool's exception into text for the model. The step keeps the exception, and the SDK its text."""

    def __init__(self, tool: Any, context: Any) -> None:
        self.tool, self.context = tool, context
        self.error: Exception | None = None
        self.entered = False
        self.result: Any = None


_CALL: ContextVar[_FunctionCall | None] = ContextVar("runtape_agents_call", default=None)


def _arguments_of(text: Any) -> Any:
    call = ToolCall.parse("", text)
    return call.arguments if call.malformed is None else call.malformed


async def _invoke(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    outer = _CALL.get()
    # One name may be a wrapper of the other, depending on when the SDK was imported.
    if current_run() is None or (outer and outer.context is kwargs["context"]):
        return await wrapped(*args, **kwargs)
    from agents.tool import _FunctionToolInvocationResult

    call = _FunctionCall(kwargs["function_tool"], kwargs["context"])

    async def body() -> Any:
        call.entered = True
        call.result = await wrapped(*args, **kwargs)
        if call.error:
            raise call.error
        return call.result

    _CALL.set(call)
    try:
        return await call_tool_async(
            call.tool.name,
            _arguments_of(kwargs["arguments"]),
            body,
            call_id=getattr(call.context, "tool_call_id", None),
            record=lambda result: result.output,
            serve=_FunctionToolInvocationResult,
            # An agent that serves as a tool is replayed like any other, so a replay can start within it.
            passes=getattr(call.tool, "_is_agent_tool", False),
        )
    except Exception as error:
        reported = call.entered and (call.result is None or error is call.error)  # not a fault injected after the body
        if result := call.result if reported else await _as_the_sdk_would_report(call, error):
            return result
        raise
    finally:
        _CALL.set(outer)


async def _as_the_sdk_would_report(call: _FunctionCall, error: Exception) -> Any:
    """For an exception from the tape. None if the SDK would let it through."""
    from agents import tool as sdk

    if not isinstance(call.tool.on_invoke_tool, sdk._FailureHandlingFunctionToolInvoker):
        return None
    text = await sdk.maybe_invoke_function_tool_failure_error_function(
        function_tool=call.tool, context=call.context, error=error
    )
    by_default = sdk._consume_function_tool_default_failure(call.context)
    return None if text is None else sdk._FunctionToolInvocationResult(text, is_sdk_generated_error=by_default)


def _failed(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    call, error = _CALL.get(), kwargs.get("error")
    if call and call.context is kwargs.get("context") and isinstance(error, Exception):
        call.error = error
    return wrapped(*args, **kwargs)


async def _listed(name: str, wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    """Declares an agent's tools or its hand-offs. `name` is the attribute that holds what the model calls each."""
    listed = await wrapped(*args, **kwargs)
    with LogErrors("reading an agent's tools"):
        declare_tools(getattr(each, name) for each in listed)
    return listed


async def _hand_off(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    """A hand-off really happens in a replay too, since it only says which agent goes on."""
    call = None
    with LogErrors("reading a hand-off"):
        call = kwargs["run_handoffs"][0].tool_call  # the SDK turns down any others
    if call is None:
        return await wrapped(*args, **kwargs)
    return await call_tool_async(
        call.name,
        _arguments_of(call.arguments),
        lambda: wrapped(*args, **kwargs),
        call_id=call.call_id,
        record=_next_agent,
        passes=True,
    )


def _next_agent(turn: Any) -> Json:
    agent = getattr(turn.next_step, "new_agent", None)
    return {"assistant": agent and agent.name}


_tools_listed, _handoffs_listed = partial(_listed, "name"), partial(_listed, "tool_name")
_CAPTURES, _HANDOFFS = "Agents SDK function tools", "Agents SDK hand-offs"
_INVOKE = "_invoke_function_tool_with_metadata"
_FUNCTION_SEAMS = [
    # The run loop holds its own reference to the function. Realtime sessions use the one in agents.tool.
    Seam("agents.run_internal.tool_execution", _INVOKE, _invoke, _CAPTURES, loaded_with="agents"),
    Seam("agents.tool", _INVOKE, _invoke, _CAPTURES),
    Seam("agents.tool", "maybe_invoke_function_tool_failure_error_function", _failed, _CAPTURES),
    Seam("agents.run_internal.run_loop", "get_all_tools", _tools_listed, _CAPTURES, loaded_with="agents"),
    Seam("agents.run_internal.turn_resolution", "execute_handoffs", _hand_off, _HANDOFFS, loaded_with="agents"),
    Seam("agents.run_internal.run_loop", "get_handoffs", _handoffs_listed, _HANDOFFS, loaded_with="agents"),
]


# Custom, shell, patch and computer tools do not pass through the function seam. The SDK gets the user's tool with
# only its handler swapped, so approvals, hooks and error handling go on as before.


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


async def _as_step(name: str, arguments: Json, item: Any, handler: Callable[..., Any], *given: Any) -> Any:
    async def body() -> Any:
        result = handler(*given)
        return await result if inspect.isawaitable(result) else result

    return await call_tool_async(name, arguments, body, call_id=_field(item, "call_id"))


def _custom(tool: Any, item: Any) -> Any:
    arguments = {"input": _field(item, "input")}
    return Swapped(tool, "on_invoke_tool", partial(_as_step, tool.name, arguments, item, tool.on_invoke_tool))


def _shell(name: str, tool: Any, item: Any) -> Any:
    return Swapped(tool, "executor", tool.executor and partial(_as_step, name, action_of(item), item, tool.executor))


def _patch(tool: Any, item: Any) -> Any:
    async def edit(method: str, operation: Any) -> Any:
        fields = {name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")}
        arguments = {name: value for name, value in fields.items() if value is not None}
        return await _as_step("apply_patch", arguments, item, getattr(tool.editor, method), operation)

    return Swapped(tool, "editor", SimpleNamespace(**{method: partial(edit, method) for method in _EDITS}))


def _execute(held_as: str, hook: Any, wrapped: Any, _action: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    call = kwargs["call"]
    return wrapped(*args, **kwargs | {"call": Swapped(call, held_as, hook(getattr(call, held_as), call.tool_call))})


def _computer(wrapped: Any, _action: Any, args: Arguments, kwargs: Json) -> Any:
    if current_run() is None:
        return wrapped(*args, **kwargs)
    item = kwargs.get("tool_call") or args[1]
    return _as_step("computer", action_of(item), item, lambda: wrapped(*args, **kwargs))


def _seam(attribute: str, wrapper: Any) -> Seam:
    captures = "Agents SDK custom, shell, patch and computer tools"
    return Seam("agents.run_internal.tool_actions", attribute, wrapper, captures, loaded_with="agents")


_NATIVE_SEAMS = [
    _seam("CustomToolAction.execute", partial(_execute, "custom_tool", _custom)),
    _seam("ShellAction.execute", partial(_execute, "shell_tool", partial(_shell, "shell"))),
    _seam("LocalShellAction.execute", partial(_execute, "local_shell_tool", partial(_shell, "local_shell"))),
    _seam("ApplyPatchAction.execute", partial(_execute, "apply_patch_tool", _patch)),
    _seam("ComputerAction._execute_action_and_capture", _computer),
]


def _conversation_id(_runner: Any, _args: Arguments, kwargs: Json) -> object:
    """In the SDK's own order: the conversation that the provider holds, the session, the group of traces."""
    from agents.tracing import get_current_trace

    session_id = None
    with suppress(ValueError):  # a session that the provider holds has no id until it is first used
        session_id = getattr(kwargs.get("session"), "session_id", None)
    group_id = _field(kwargs.get("run_config"), "group_id") or _field(get_current_trace(), "group_id")
    return kwargs.get("conversation_id") or session_id or group_id


async def _session_made(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    session_id = await wrapped(*args, **kwargs)
    if run := current_run():
        with LogErrors("reading a conversation's id"):
            run.set_conversation(session_id)
    return session_id


_SESSIONS = "Agents SDK conversation ids"
_RUNNER_SEAMS = [
    Seam("agents.run", "AgentRunner.run", naming_conversation(_conversation_id), _SESSIONS),
    Seam("agents.run", "AgentRunner.run_streamed", naming_conversation(_conversation_id), _SESSIONS),
    Seam("agents.memory.openai_conversations_session", "start_openai_conversations_session", _session_made, _SESSIONS),
]
INTEGRATION = Integration(
    name="openai_agents", seams=[*_FUNCTION_SEAMS, *_NATIVE_SEAMS, *_RUNNER_SEAMS, agent_sessions.SEAM]
)
