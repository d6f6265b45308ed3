"""Records pydantic-ai's function tools and output functions, beneath its toolsets, approvals and time limits."""

from collections.abc import Iterator
from typing import Any

from runtape_integrations.frameworks.hooks import Function, as_step, declaring, hook
from runtape_integrations.values import Json
from runtape_sdk.integrations import Integration, Seam


def _call(wrapped: Function, schema: Any, args_dict: Json, ctx: Any) -> Function:
    if ctx.partial_output:  # how often an output function sees a part of a stream depends on timing
        return wrapped
    name = _name_for_the_model(ctx) or schema.function.__name__
    return as_step(wrapped, name, args_dict, is_async=True, call_id=ctx.tool_call_id)


def _name_for_the_model(ctx: Any) -> str | None:
    """A toolset that prefixes or renames its tools has put the inner name into the context."""
    calls = (part for message in reversed(ctx.messages) for part in message.parts if part.part_kind == "tool-call")
    name: str | None = next((call.tool_name for call in calls if call.tool_call_id == ctx.tool_call_id), ctx.tool_name)
    return name


def _offered(_manager: Any, manager: Any) -> Iterator[str]:
    from pydantic_ai.toolsets.function import FunctionToolsetTool

    for name, tool in (manager.tools or {}).items():
        source = tool
        while hasattr(source, "source_tool"):
            source = source.source_tool
        if tool.tool_def.kind == "output" or isinstance(source, FunctionToolsetTool):
            yield name


def _seam(module: str, attribute: str, wrapper: Any) -> Seam:
    return Seam(f"pydantic_ai.{module}", attribute, wrapper, "pydantic-ai tools", loaded_with="pydantic_ai.agent")


INTEGRATION = Integration(
    name="pydantic_ai",
    pauses=["pydantic_ai.exceptions:ApprovalRequired", "pydantic_ai.exceptions:CallDeferred"],
    seams=[
        _seam("_function_schema", "FunctionSchema.call", hook(_call)),
        _seam("tool_manager", "ToolManager.for_run_step", declaring(_offered)),
    ],
)
