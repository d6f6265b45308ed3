"""Records LlamaIndex's function tools, and the other tools that its agents call, such as query engines."""

import inspect
from functools import partial
from typing import Any

from runtape_integrations import retrievers
from runtape_integrations.frameworks.hooks import Function, as_step, by_name, declaring, defined_in, hook, with_swapped
from runtape_integrations.values import Json, Swapped, as_text
from runtape_sdk.integrations import Integration, Seam

_FUNCTIONS = "llama_index.core.tools.function_tool"
_ONE_AGENT = "llama_index.core.agent.workflow.base_agent"
_MANY_AGENTS = "llama_index.core.agent.workflow.multi_agent_workflow"


def _call(body: str, wrapped: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Function:
    given = by_name(inspect.signature(tool.real_fn).parameters if args else (), *args, **kwargs)
    fixed = tool.partial_params
    arguments = {
        name: value
        for name, value in given.items()
        if name != tool.ctx_param_name and not (name in fixed and fixed[name] is value)
    }
    hands_off = getattr(tool.real_fn, "__module__", None) == _MANY_AGENTS
    step = as_step(getattr(tool, body), tool.metadata.name, arguments, is_async=body == "_async_fn", passes=hands_off)
    return with_swapped(wrapped, tool, body, step)


def _call_other(wrapped: Function, _agent: Any, ctx: Any, tool: Any, tool_input: Json) -> Function:
    """Such a tool has no function to wrap, so its step holds the text that the model is given."""
    if defined_in(tool, "acall") == _FUNCTIONS:
        return wrapped
    from llama_index.core.tools import ToolOutput

    name = tool.metadata.name

    def serve(value: Any) -> Any:
        return ToolOutput(tool_name=name, content=as_text(value), raw_input=tool_input, raw_output=value)

    step = as_step(tool.acall, name, tool_input, is_async=True, record=str, serve=serve)
    return lambda *_, **__: wrapped(ctx, Swapped(tool, "acall", step), tool_input)


def _seam(module: str, attribute: str, wrapper: Any) -> Seam:
    return Seam(module, attribute, wrapper, "LlamaIndex tools")


_offered = declaring(lambda _agent, tools: (tool.metadata.name for tool in tools))
INTEGRATION = Integration(
    name="llama_index",
    seams=[
        *retrievers.LLAMA_INDEX_SEAMS,
        _seam(_FUNCTIONS, "FunctionTool.call", hook(partial(_call, "_fn"))),
        _seam(_FUNCTIONS, "FunctionTool.acall", hook(partial(_call, "_async_fn"))),
        _seam(_ONE_AGENT, "BaseWorkflowAgent._call_tool", hook(_call_other)),
        _seam(_ONE_AGENT, "BaseWorkflowAgent.get_tools", _offered),
        _seam(_MANY_AGENTS, "AgentWorkflow._call_tool", hook(_call_other)),
        _seam(_MANY_AGENTS, "AgentWorkflow.get_tools", _offered),
    ],
)
