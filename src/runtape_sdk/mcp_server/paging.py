"""Cuts any result to a page that fits in a model's context, and says how to read what was cut."""

import math
from dataclasses import dataclass, field
from typing import Any

from runtape_sdk.core.data import Frozen, Json, compact, shorten
from runtape_sdk.core.errors import BadOption
from runtape_sdk.report.terminal import visible

PAGE_CHARACTERS = 20_000
_FIELDS = 40
# Tried in turn until one fits: the most items of a list, characters of a text, and levels of nesting.
_LIMITS = ((100, 16_000, 16), (50, 4000, 16), (20, 2000, 16), (10, 1000, 16), (5, 1000, 12), (3, 400, 8), (1, 400, 8))
_LAST_RESORTS = ((1, 200, 3), (1, 100, 1))


class Cut(Frozen):
    """A list, text or object that goes on. Ask again with this `part` and `offset`."""

    part: str
    offset: int
    total: int


@dataclass
class _Cutter:
    items: int
    characters: int
    levels: int
    cuts: list[Json] = field(default_factory=list)

    def cut(self, value: Any, part: str, start: int = 0, level: int = 0) -> Any:
        if not isinstance(value, str | list | dict):
            return str(value) if isinstance(value, float) and not math.isfinite(value) else value
        room = self.items if isinstance(value, list) else max(self.items, _FIELDS)
        end = start + (self.characters if isinstance(value, str) else room if level < self.levels else 0)
        if end < len(value):
            self.cuts.append({"part": visible(part), "offset": end, "total": len(value)})
        if isinstance(value, str):
            return visible(value[start:end])
        if isinstance(value, list):
            return [self.cut(item, f"{part}/{i}", 0, level + 1) for i, item in enumerate(value[start:end], start)]
        fields = list(value.items())[start:end]
        return {_shown(key): self.cut(item, f"{part}/{_escaped(key)}", 0, level + 1) for key, item in fields}


def page(whole: Any, part: str = "", offset: int = 0) -> tuple[Any, list[Cut]]:
    """`part` is a JSON Pointer into the whole. `offset` counts that part's items, fields or characters."""
    part = f"/{part}" if part and not part.startswith("/") else part
    value = _find(whole, part)
    if offset and offset >= (length := len(value) if isinstance(value, str | list | dict) else 0):
        raise BadOption(f"offset {offset} is past the end of {part or 'the result'}, whose length is {length}.")
    for limits in (*_LIMITS, *_LAST_RESORTS):
        cutter = _Cutter(*limits)
        shown = cutter.cut(value, part, offset)
        if len(compact([shown, cutter.cuts])) <= PAGE_CHARACTERS:
            break
    return shown, [Cut(**cut) for cut in cutter.cuts]


def _find(value: Any, part: str) -> Any:
    for step in part.split("/")[1:]:
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        known = {_escaped(str(key)): key for key in keys}
        if step not in known:
            there = shorten(", ".join(known), 300) or "nothing"
            raise BadOption(f"The result has no part {shorten(part, 200)!r}. At {step[:60]!r} it holds: {there}.")
        value = value[known[step]]
    return value


def _shown(key: str) -> str:
    return visible(shorten(key, 200))


def _escaped(key: str) -> str:
    return _shown(key).replace("~", "~0").replace("/", "~1")
