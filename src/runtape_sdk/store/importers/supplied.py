"""Takes the model and the tools that a user supplies for a log that lacks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.store.importers import providers
from runtape_sdk.store.text import read_json

Tools = Sequence[Json] | str | PathLike[str]

NO_MODEL = "the model's name (pass model=, or --model)"
_TOOLS_WANTED = "The tools must be a list of tool definitions, each with a `name` and its schema in `parameters`"
NO_TOOLS = "the tools' definitions (pass tools=, or --tools)"


@dataclass(frozen=True)
class Supplied:
    """What a user supplies for a log that lacks it."""

    model: str | None = None
    tools: list[Json] | None = None

    @classmethod
    def of(cls, model: str | None, tools: Tools | None) -> Self:
        """Checks what the user gave.

        `tools` is a list of tool definitions, or the path of a JSON file that holds one.
        """
        found: Any = tools
        if isinstance(tools, str | PathLike):
            values = read_json(Path(tools), lambda why: BadOption(f"Cannot read the tools in {tools}: {why}."))
            if not values:
                raise BadOption(f"Cannot read the tools in {tools}: it is empty. If there are none, write [] in it.")
            found = values[0] if len(values) == 1 else values
            found = found.get("tools", [found]) if isinstance(found, dict) else found
        if found is None:
            return cls(model)
        if not isinstance(found, list | tuple):
            raise BadOption(f"{_TOOLS_WANTED}, not {found!r:.80}.")
        for number, tool in enumerate(found, 1):
            if not _is_tool(tool):
                raise BadOption(f"{_TOOLS_WANTED}. Item {number} is {tool!r:.120}.")
        return cls(model, list(found))


def _is_tool(value: Any) -> bool:
    """Whether it is a tool's definition.

    False also for a function whose schema lies under a key that is not read, since it would be sent without one.
    """
    if not isinstance(value, dict) or not {"type", "name"} & value.keys():
        return False
    if (function := providers.function_of(value)) is None:
        return value.get("type") not in ("function", "object")  # any other type is the provider's own tool
    given = value["function"] if isinstance(value.get("function"), dict) else value
    return "parameters" in function or not any(isinstance(it, dict) and "properties" in it for it in given.values())
