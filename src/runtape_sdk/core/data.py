"""The base of all results, and helpers for plain JSON values."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]
JsonPath = tuple[str | int, ...]

_BASE64 = re.compile(r"(?:data:[\w.+/;=-]{0,200};base64,)?(?:[A-Za-z0-9+/]++|[A-Za-z0-9_-]++)=*")
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))  # json.dumps would build one for each call
_SMALLEST_BLOB = 16_384


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def compact(value: Any) -> str:
    return _COMPACT.encode(value)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def is_blob(text: str) -> bool:
    """Whether a string is large base64 data, such as an inline image. Google's clients write the URL-safe kind."""
    return len(text) >= _SMALLEST_BLOB and _BASE64.fullmatch(text) is not None


def scalars(value: Any) -> Iterator[Any]:
    """Every string, number, boolean and null inside a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    else:
        yield value


def get_at(value: Any, path: JsonPath) -> Any:
    for key in path:
        value = value[key]
    return value


def with_changes(value: Any, changes: dict[JsonPath, Any]) -> Any:
    """A JSON value with some paths set. Only containers along those paths are copied."""
    root = value.copy()
    copied = {id(root)}
    for path, new in changes.items():
        holder = root
        for key in path[:-1]:
            if id(holder[key]) not in copied:
                holder[key] = holder[key].copy()
                copied.add(id(holder[key]))
            holder = holder[key]
        holder[path[-1]] = new
    return root


def path_text(path: JsonPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def ranges(numbers: list[int]) -> list[list[int]]:
    """Each stretch of consecutive numbers, as its first and the one after its last."""
    found: list[list[int]] = []
    stop = None
    for number in numbers:
        if number != stop:
            found.append([number, number])
        found[-1][1] = stop = number + 1
    return found


def one_line(text: str) -> str:
    """Gives the text with one space for each run of white space, and none at its ends."""
    return " ".join(text.split())


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
