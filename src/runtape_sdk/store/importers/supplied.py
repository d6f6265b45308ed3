"""What a user supplies for a log that lacks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.store.documents import read_documents

Tools = Sequence[Json] | str | PathLike[str]


@dataclass(frozen=True)
class Supplied:
    model: str | None = None
    tools: list[Json] | None = None

    @classmethod
    def of(cls, model: str | None, tools: Tools | None) -> Self:
        """`tools` is a list of tool definitions, or the path of a JSON file that holds one."""
        found: Any = tools
        if isinstance(tools, str | PathLike):
            documents, problems = read_documents(Path(tools))
            if problems:
                raise BadOption(f"Cannot read the tools in {tools}: {problems[0]}.")
            found = documents[0].value if len(documents) == 1 else [document.value for document in documents]
            found = found.get("tools", [found]) if isinstance(found, dict) else found
        if found is None:
            return cls(model)
        if not isinstance(found, list | tuple) or not all(map(_is_tool, found)):
            raise BadOption("The tools must be a list of tool definitions, as they are sent to the model.")
        return cls(model, list(found))


def _is_tool(value: Any) -> bool:
    return isinstance(value, dict) and bool({"type", "name"} & value.keys())
