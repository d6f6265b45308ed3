"""Records the function tools of Google's ADK. Its MCP tools are recorded at the `mcp` client."""

from collections.abc import Iterator
from typing import Any

from runtape_integrations.conversations import naming_conversation
from runtape_integrations.frameworks.hooks import (
    Function,
    as_step,
    declaring,
    defined_in,
    hook,
    is_generator,
    with_swapped,
)
from runtape_integrations.values import Arguments, Json
from runtape_sdk.integrations import Integration, Seam

_FUNCTIONS, _AGENTS = "google.adk.tools.function_tool", "google.adk.tools.agent_tool"
_ONLY_CONTROL = {f"google.adk.tools.{name}_tool" for name in ("transfer_to_agent", "exit_loop", "get_user_choice")}


def _run(wrapped: Function, tool: Any, *, args: Json, tool_context: Any) -> Function:
    if is_generator(tool.func):
        return wrapped
    passes = getattr(tool.func, "__module__", None) in _ONLY_CONTROL
    call_id = tool_context.function_call_id
    step = as_step(tool._invoke_callable, tool.name, args, is_async=True, call_id=call_id, passes=passes)
    return with_swapped(wrapped, tool, "_invoke_callable", step)


def _offered(request: Any, _none: None) -> Iterator[str]:
    for name, tool in request.tools_dict.items():
        module = defined_in(tool, "run_async")
        if module == _AGENTS or (module == _FUNCTIONS and not is_generator(tool.func)):
            yield name


def _session_id(_runner: Any, _args: Arguments, kwargs: Json) -> object:
    return kwargs.get("session_id") or getattr(kwargs.get("session"), "id", None)


INTEGRATION = Integration(
    name="google_adk",
    seams=[
        Seam(_FUNCTIONS, "FunctionTool.run_async", hook(_run), "ADK tools"),
        Seam("google.adk.models.llm_request", "LlmRequest.append_tools", declaring(_offered), "ADK tools"),
        *(
            Seam("google.adk.runners", f"Runner.{method}", naming_conversation(_session_id), "ADK sessions")
            for method in ("run", "run_async", "run_live")
        ),
    ],
)
