"""Recorded content, laid out for reading: JSON as fields with its escapes undone, and pieces marked in place."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runtape_sdk.core.data import is_blob, map_strings

MARKS = ("", "untested", "suspect", "needed", "cause")
"""Where two overlap, the later one shows."""
_DECODER = json.JSONDecoder(strict=False)
_PUNCTUATION = re.compile(r"[\s,:]*")
_STRETCH = re.compile(rb"|".join(re.escape(bytes([n])) + b"+" for n in range(len(MARKS))))
_DEEPEST, _MOST_FIELDS = 8, 2000


class Mark(NamedTuple):
    start: int
    end: int
    kind: str


@dataclass
class Content:
    form: str
    """text, literal, object or list."""
    spans: list[tuple[str, str]] = field(default_factory=list)
    """Each stretch of text, with its mark."""
    entries: list[tuple["Content | None", "Content"]] = field(default_factory=list)


def laid_out(value: Any, marks: Sequence[Mark] = ()) -> Content:
    """Lay a value out for reading, with its marks.

    The offsets of the marks are those of a piece: in the string as it was sent, or in the value as JSON.
    """
    source = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    reader = _ContentReader(source, marks)
    is_json = not isinstance(value, str) or source.lstrip()[:1] in ("{", "[")
    if is_json and source.count(",") < _MOST_FIELDS:
        with suppress(ValueError, RecursionError):
            _DECODER.decode(source)
            return reader.value(len(source) - len(source.lstrip()), 0)[0]
    return Content("text", reader.spans(0, len(source)))


def as_json(value: Any) -> str:
    return json.dumps(without_blobs(value), ensure_ascii=False, indent=2)


def without_blobs(value: Any) -> Any:
    return map_strings(value, lambda text: f"[{len(text):,} characters of base64]" if is_blob(text) else text)


class _ContentReader:
    def __init__(self, source: str, marks: Sequence[Mark]) -> None:
        self.source = source
        self.paint = bytearray(len(source))
        for start, end, kind in sorted(marks, key=lambda mark: MARKS.index(mark.kind)):
            self.paint[start:end] = bytes([MARKS.index(kind)]) * len(self.paint[start:end])

    def spans(self, start: int, end: int) -> list[tuple[str, str]]:
        stretches = _STRETCH.finditer(self.paint, start, end)
        return [(self.source[each.start() : each.end()], MARKS[each[0][0]]) for each in stretches]

    def value(self, start: int, depth: int) -> tuple[Content, int]:
        opening = self.source[start]
        if opening in "{[" and depth < _DEEPEST and self.source[self._skip(start + 1)] not in "}]":
            return self._container(start, depth)
        value, end = _DECODER.raw_decode(self.source, start)
        if value and isinstance(value, str):
            spans = self.spans(start + 1, end - 1)
            return Content("text", [(_DECODER.decode(f'"{text}"'), mark) for text, mark in spans]), end
        return Content("literal", self.spans(start, end)), end

    def _container(self, start: int, depth: int) -> tuple[Content, int]:
        content = Content("object" if self.source[start] == "{" else "list")
        position = self._skip(start + 1)
        while self.source[position] not in "}]":
            key, position = self.value(position, depth) if content.form == "object" else (None, position)
            item, position = self.value(self._skip(position), depth + 1)
            content.entries.append((key, item))
            position = self._skip(position)
        return content, position + 1

    def _skip(self, position: int) -> int:
        match = _PUNCTUATION.match(self.source, position)
        return match.end() if match else position
