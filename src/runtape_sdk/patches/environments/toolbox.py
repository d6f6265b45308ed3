"""A user's tool functions, by the names that the run knows them by."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from runtape_sdk.capture.decorators import TOOL_MARK
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.patches.environment import settled

Tool = Callable[..., Any]
Tools = Mapping[str, Tool] | Iterable[Tool]


class Toolbox:
    """A tool whose first parameter has one of the names in `handles` is given `resource` there."""

    def __init__(self, tools: Tools, resource: Any, handles: tuple[str, ...]) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise BadOption(f"tools must be a list of functions, or a dict of them by name, not {tools!r:.80}.")
        self._tools = dict(tools) if isinstance(tools, Mapping) else {_name_of(tool): tool for tool in tools}
        for name, tool in self._tools.items():
            if not callable(tool):
                raise BadOption(
                    f"The tool {name} must be a function, not a {type(tool).__name__}. "
                    "For a framework's tool, give the function that it was made from."
                )
        self._resource = resource
        self._handles = {name: first for name, tool in self._tools.items() if (first := _first(tool)) in handles}

    def call(self, name: str, arguments: Json) -> Any:
        if name not in self._tools:
            raise LookupError(f"The environment has no tool {name}. It has: {', '.join(self._tools)}.")
        if name not in self._handles:
            return settled(self._tools[name](**arguments))
        # A traced tool's record holds the resource too, as it was then.
        rest = {key: value for key, value in arguments.items() if key != self._handles[name]}
        return settled(self._tools[name](self._resource, **rest))


def _name_of(tool: Any) -> str:
    function = getattr(tool, "func", tool)
    return str(getattr(function, TOOL_MARK, None) or getattr(function, "__name__", None) or _label(tool))


def _label(tool: Any) -> str:
    return str(getattr(tool, "name", None) or f"{tool!r:.80}")


def _first(tool: Tool) -> str | None:
    try:
        return next(iter(inspect.signature(tool).parameters), None)
    except (TypeError, ValueError):
        return None
