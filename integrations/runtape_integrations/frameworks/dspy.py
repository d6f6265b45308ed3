"""Records DSPy's tools and model calls, and keeps its response cache out of replays."""

import inspect
from functools import partial
from typing import Any

from runtape_integrations.frameworks.hooks import Function, as_step, defined_in, hook, with_swapped
from runtape_integrations.http import on_dspy
from runtape_integrations.values import Arguments, Json
from runtape_sdk.integrations import Integration, Seam, current_run, declare_tools

_TOOLS, _REACT, _CALLS = "dspy.adapters.types.tool", "dspy.predict.react", "dspy.clients.execution"


def _call(wrapped: Function, tool: Any, /, **arguments: Any) -> Function:
    if getattr(tool.func, "__module__", None) == _REACT:  # `submit`, which only hands over the answer
        return wrapped
    step = as_step(tool.func, tool.name, arguments, is_async=inspect.iscoroutinefunction(tool.func))
    return with_swapped(wrapped, tool, "func", step)


def _loop(wrapped: Function, react: Any, /, *_: Any, **__: Any) -> Function:
    """A subclass's own loop may call the tools' functions directly, so only DSPy's vouches for them."""
    if defined_in(react, wrapped.__name__) == _REACT:
        declare_tools(name for name, tool in react.tools.items() if _is_hooked(tool))
    return wrapped


def _is_hooked(tool: Any) -> bool:
    return defined_in(tool, "__call__") == defined_in(tool, "acall") == _TOOLS


def _cached(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    """A hit would go past the tape, and past a replay's edits."""
    if (run := current_run()) and run.is_replay:
        return None
    if (result := wrapped(*args, **kwargs)) and run:
        run.note("DSPy answered a model call from its cache, so that call is no step. Use dspy.LM(cache=False).")
    return result


def _store(wrapped: Any, _none: None, args: Arguments, kwargs: Json) -> Any:
    """The reply to an edited request would be kept as the reply to the agent's own."""
    return None if (run := current_run()) and run.is_replay else wrapped(*args, **kwargs)


_seam = partial(Seam, since="3.5")
INTEGRATION = Integration(
    name="dspy",
    seams=[
        _seam(_TOOLS, "Tool.__call__", hook(_call), "DSPy tools"),
        _seam(_TOOLS, "Tool.acall", hook(_call), "DSPy tools"),
        _seam(_REACT, "ReAct", hook(_loop), "DSPy tools", methods=("forward", "aforward")),
        _seam(_CALLS, "_cached", _cached, "answers from DSPy's cache"),
        _seam(_CALLS, "_store", _store, "answers from DSPy's cache"),
        *on_dspy.SEAMS,
    ],
)
