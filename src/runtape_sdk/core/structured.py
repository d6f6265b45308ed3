"""Reads a reply that is a JSON object, and says which of its fields decide what it means."""

import json
import re
from collections.abc import Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.matching import is_free_text

ABSENT = object()
_WRAPPED = re.compile(r"(?:<think>.*?</think>\s*)?(?:```\w*)?\s*(\{.*\})\s*(?:```)?", re.DOTALL)
# These differ from one sample to the next while the decision stays.
_INCIDENTAL = re.compile(r"(?i)(confidence|probability|certainty|likelihood)(_?(score|level))?$|title$|headline$")
_SHORT_ANSWER = 3  # words


def object_in(text: str) -> Json | None:
    """Gives the object that is all of a reply's text, bare or in a code fence."""
    if (found := _WRAPPED.fullmatch(text.strip())) is None:
        return None
    try:
        parsed: Json = json.loads(found[1])
    except (ValueError, RecursionError):
        return None
    return parsed


def field_at(value: Any, name: str) -> Any:
    """Gives a field by its name or its path, such as `customer.tier` or `items.0.sku`, or else ABSENT."""
    children = _children(value)
    if name in children:
        return children[name]
    inner = (field_at(child, name[len(key) + 1 :]) for key, child in children.items() if name.startswith(f"{key}."))
    return next((found for found in inner if found is not ABSENT), ABSENT)


def field_names(value: Any) -> Iterator[str]:
    """Gives the path of every field, at any depth."""
    for key, child in _children(value).items():
        yield from (key, *(f"{key}.{name}" for name in field_names(child)))


def deciding_fields(answer: Json, schema: Json) -> Json:
    """Gives the fields that matter, by path: all but free text, a title and a confidence.

    Where that leaves none, a few words count as a choice, as in `{"answer": "yes"}`.
    """
    leaves = list(_leaves(answer, schema, schema, ""))
    plain = {path: value for path, value, is_free in leaves if not is_free}
    return {path: value for path, value in plain.items() if not _INCIDENTAL.search(path)} or (
        {path: v for path, v, _ in leaves if isinstance(v, str) and 0 < len(v.split()) <= _SHORT_ANSWER} or plain
    )


def _children(value: Any) -> Json:
    if isinstance(value, list):
        return {str(position): item for position, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _leaves(value: Any, schema: Any, root: Json, path: str) -> Iterator[tuple[str, Any, bool]]:
    """Gives each value with its path, and whether it is free text. A list without any is one value."""
    schema = _children(schema)
    if isinstance(reference := schema.get("$ref"), str):
        schema = _children(field_at(root, reference.removeprefix("#/").replace("/", ".")))
    if not isinstance(value, dict | list):
        name = next((part for part in reversed(path.split(".")) if not part.isdecimal()), "")
        yield path, value, is_free_text(name, value, schema)
        return
    inner: list[tuple[str, Any, bool]] = []
    for key, child in _children(value).items():
        part = schema.get("items") if isinstance(value, list) else _children(schema.get("properties")).get(key)
        inner += _leaves(child, part, root, f"{path}.{key}" if path else key)
    is_whole = isinstance(value, list) and not any(free or _INCIDENTAL.search(name) for name, _, free in inner)
    yield from [(path, value, False)] if is_whole else inner
