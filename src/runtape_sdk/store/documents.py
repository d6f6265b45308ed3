"""Finds the JSON values in a log or a run file, and goes on past those that are damaged."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.store.text import NO_VALUE, TOO_DEEP, Damaged, next_value, read_available, value_at

MAX_LINE_LENGTH = 2**28

_NEXT_VALUE = re.compile(r"\n\ufeff?(?=[{\[])")
_NEXT_LINE = re.compile(r'\n(?=[^\s\]}]|[ \t]+\{".*\}\r?$)', re.MULTILINE)
_OPENS_A_BLOCK = re.compile(r"[^\n]{0,40}[{\[][ \t\r]*\n")
_KEY = re.compile(r'"([^"\\]*)"\s*:\s*')


class Document(NamedTuple):
    line: int
    value: Any


def scan(path: Path) -> tuple[list[Document], list[Damaged]]:
    """The values, with each gap in its place among them, and the damage by line."""
    text, whole = read_available(path)
    scanner = _Scanner(text)
    documents = scanner.documents()
    if not whole:
        scanner.damage.append(Damaged(text.count("\n") + 1, "is where the gzip data breaks off"))
    return documents, scanner.damage


def lines_of(documents: list[Document]) -> list[Document]:
    """The values of a file of lines, which may have been saved again as one list of them."""
    if len(documents) == 1 and isinstance(documents[0].value, list):
        return [Document(documents[0].line, value) for value in documents[0].value]
    return documents


def _too_long() -> str:
    return f"is longer than {MAX_LINE_LENGTH:,} characters, which is the limit"


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.damage: list[Damaged] = []
        self._counted, self._line = 0, 1

    def documents(self) -> list[Document]:
        text, position = self.text, 0
        documents: list[Document] = []
        while (start := next_value(text, position)) < len(text):
            line = self._line_at(start)
            value, position = self._value(start)
            if isinstance(value, Damaged):
                rescued = None if documents else self._rescue(start, value)
                if rescued is None:
                    self.damage.append(value)
                else:
                    value, position = rescued, len(text)
            documents.append(Document(line, value))
        return documents

    def _value(self, start: int) -> tuple[Any, int]:
        text, line = self.text, self._line_at(start)
        line_end = text.find("\n", start) % (len(text) + 1)
        if line_end - start > MAX_LINE_LENGTH:
            return Damaged(line, _too_long()), line_end
        if text[start] not in "{[":
            return Damaged(line, NO_VALUE), self._end(start, _NEXT_LINE)
        # An error costs time in proportion to the text before it, so after the first we decode slices.
        value, end = self._decode(start, self._end(start, _NEXT_VALUE) if self.damage else None)
        if isinstance(value, Damaged) and end == start:
            end = self._end(start, _NEXT_VALUE if _OPENS_A_BLOCK.match(text, start) else _NEXT_LINE)
            value = value._replace(line=min(value.line, line + text[start:end].rstrip().count("\n")))
        return value, end

    def _decode(self, start: int, stop: int | None) -> tuple[Any, int]:
        """The value and its end. A value whose end is not known ends where it starts."""
        source, offset = (self.text, 0) if stop is None else (self.text[start:stop], start)
        value, end = value_at(source, start - offset, self._line_at(start))
        return value, end + offset

    def _rescue(self, start: int, damaged: Damaged) -> Any:
        """Where the whole file is one value, the sound items of its lists still load. None if there are none."""
        text = self.text
        item_to_a_line = text[start] == "[" and _OPENS_A_BLOCK.match(text, start)
        if (
            damaged.why in (TOO_DEEP, _too_long())
            or text[start] not in "{["
            or (_NEXT_VALUE.search(text, start) and not item_to_a_line)
        ):
            return None
        value = self._items(start)[0] if text[start] == "[" else self._fields(start)
        lists = [value] if isinstance(value, list) else [v for v in value.values() if isinstance(v, list)]
        if any(isinstance(item, dict | list) for items in lists for item in items):
            return value
        self.damage.clear()
        return None

    def _fields(self, start: int) -> dict[str, Any]:
        text, fields = self.text, {}
        position = next_value(text, start + 1)
        while key := _KEY.match(self.text, position):
            if self.text.startswith("[", key.end()):
                fields[key[1]], end = self._items(key.end())
            else:
                value, end = self._decode(key.end(), None)
                if isinstance(value, Damaged):
                    self.damage.append(value)
                    return fields
                fields[key[1]] = value
            position = next_value(text, end)
        closed = self.text.startswith("}", position) and next_value(text, position + 1) == len(self.text)
        if not closed and not (self.damage and position == len(self.text)):
            self.damage.append(Damaged(self._line_at(position), "is not valid JSON, and nothing after it was read"))
        return fields

    def _items(self, start: int) -> tuple[list[Any], int]:
        text, position = self.text, next_value(self.text, start + 1)
        items: list[Any] = []
        margin = text[text.rfind("\n", 0, position) + 1 : position]
        # In a pretty-printed list, the next item and the closing bracket are known by their indentation.
        boundary = (
            None if margin.strip() else re.compile(rf"\n(?={margin}[{{\[]|[ \t]{{0,{max(len(margin) - 1, 0)}}}\])")
        )
        while not text.startswith("]", position):
            stop = self._end(position, boundary) if boundary else len(text)
            item, end = self._decode(position, stop if boundary else None)
            if (
                boundary
                and not isinstance(item, Damaged)
                and next_value(text, end) < stop
                and text[next_value(text, end)] not in "{[]"
            ):
                item = Damaged(self._line_at(end), "is not valid JSON (an item ends too soon)")
            items.append(item)
            if isinstance(item, Damaged):
                self.damage.append(item)
                end = stop
            if (position := next_value(text, end)) == len(text):
                if not isinstance(item, Damaged):
                    self.damage.append(Damaged(self._line_at(end), "ends the file within a list"))
                return items, position
        return items, position + 1

    def _end(self, start: int, pattern: re.Pattern[str]) -> int:
        match = pattern.search(self.text, start)
        return match.start() if match else len(self.text)

    def _line_at(self, position: int) -> int:
        self._line += self.text.count("\n", self._counted, position) - self.text.count("\n", position, self._counted)
        self._counted = position
        return self._line
