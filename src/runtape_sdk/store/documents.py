"""The JSON values in a file: one, one to a line, or several that are pretty-printed."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.store.text import read_text

MAX_LINE_LENGTH = 2**28
MAX_DEPTH = 200

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff\x00\x1a\x1e,]*")
_NEXT_VALUE = re.compile(r"\n\ufeff?(?=[{\[])")
_NEXT_LINE = re.compile(r'\n(?=[^\s\]}]|[ \t]+\{".*\}\r?$)', re.MULTILINE)
_OPENS_A_BLOCK = re.compile(r"[^\n]{0,40}[{\[][ \t\r]*\n")
_KEY = re.compile(r'"([^"\\]*)"\s*:\s*')
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"is nested too deeply (the limit is {MAX_DEPTH} levels)"


class Document(NamedTuple):
    line: int
    value: Any


class Damaged(NamedTuple):
    """Stands where a value could not be read, so that a reader knows what came after the gap."""

    line: int
    why: str

    def __str__(self) -> str:
        return f"line {self.line} {self.why}"


def read_documents(path: Path) -> tuple[list[Document], list[str]]:
    """What can be read, and by line what cannot."""
    documents, damage = scan(path)
    return [each for each in documents if not isinstance(each.value, Damaged)], list(map(str, damage))


def scan(path: Path) -> tuple[list[Document], list[Damaged]]:
    """Like `read_documents`, but each gap keeps its place among the values."""
    text, whole = read_text(path)
    scanner = _Scanner(text)
    documents = scanner.documents()
    if not whole:
        scanner.damage.append(Damaged(text.count("\n") + 1, "is where the gzip data breaks off"))
    return documents, scanner.damage


def too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            return False
        level = [
            item
            for holder in level
            for item in (holder.values() if type(holder) is dict else holder)
            if type(item) is dict or type(item) is list
        ]
    return bool(level)


def parsed(value: Any) -> Any:
    """The object or list that a string holds. Anything else stays as it is."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "["):
        return value
    try:
        inner = _DECODER.decode(value)
    except (ValueError, RecursionError):
        return value
    return value if too_deep(inner) else inner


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
        while (start := self._skip(position)) < len(text):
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
            return Damaged(line, "is not valid JSON (expected an object or a list)"), self._end(start, _NEXT_LINE)
        # An error costs time in proportion to the text before it, so after the first we decode slices.
        value, end = self._decode(start, self._end(start, _NEXT_VALUE) if self.damage else None)
        if isinstance(value, Damaged) and end == start:
            end = self._end(start, _NEXT_VALUE if _OPENS_A_BLOCK.match(text, start) else _NEXT_LINE)
            value = value._replace(line=min(value.line, line + text[start:end].rstrip().count("\n")))
        return value, end

    def _decode(self, start: int, stop: int | None) -> tuple[Any, int]:
        """The value and its end. A value whose end is not known ends where it starts."""
        line = self._line_at(start)
        source, offset = (self.text, 0) if stop is None else (self.text[start:stop], start)
        try:
            value, end = _DECODER.raw_decode(source, start - offset)
        except json.JSONDecodeError as error:
            line += source.count("\n", start - offset, error.pos)
            return Damaged(line, f"is not valid JSON ({error.msg.removesuffix(' at')})"), start
        except RecursionError:
            return Damaged(line, _TOO_DEEP), start
        except ValueError:
            return Damaged(line, "holds too long a number"), start
        end += offset
        if not self.text.isascii() and (stray := _NOT_TEXT.search(self.text, start, end)):
            line += self.text.count("\n", start, stray.start())
            return Damaged(line, "is not UTF-8 or UTF-16 text (save the file as UTF-8)"), end
        if self.text.count("{", start, end) + self.text.count("[", start, end) > MAX_DEPTH and too_deep(value):
            return Damaged(line, _TOO_DEEP), end
        return value, end

    def _rescue(self, start: int, damaged: Damaged) -> Any:
        """Where the whole file is one value, the sound items of its lists still load. None if there are none."""
        text = self.text
        item_to_a_line = text[start] == "[" and _OPENS_A_BLOCK.match(text, start)
        if (
            damaged.why in (_TOO_DEEP, _too_long())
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
        fields, position = {}, self._skip(start + 1)
        while key := _KEY.match(self.text, position):
            if self.text.startswith("[", key.end()):
                fields[key[1]], end = self._items(key.end())
            else:
                value, end = self._decode(key.end(), None)
                if isinstance(value, Damaged):
                    self.damage.append(value)
                    return fields
                fields[key[1]] = value
            position = self._skip(end)
        closed = self.text.startswith("}", position) and self._skip(position + 1) == len(self.text)
        if not closed and not (self.damage and position == len(self.text)):
            self.damage.append(Damaged(self._line_at(position), "is not valid JSON, and nothing after it was read"))
        return fields

    def _items(self, start: int) -> tuple[list[Any], int]:
        text, position = self.text, self._skip(start + 1)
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
                and self._skip(end) < stop
                and text[self._skip(end)] not in "{[]"
            ):
                item = Damaged(self._line_at(end), "is not valid JSON (an item ends too soon)")
            items.append(item)
            if isinstance(item, Damaged):
                self.damage.append(item)
                end = stop
            if (position := self._skip(end)) == len(text):
                if not isinstance(item, Damaged):
                    self.damage.append(Damaged(self._line_at(end), "ends the file within a list"))
                return items, position
        return items, position + 1

    def _end(self, start: int, pattern: re.Pattern[str]) -> int:
        match = pattern.search(self.text, start)
        return match.start() if match else len(self.text)

    def _skip(self, position: int) -> int:
        match = _SPACE.match(self.text, position)
        return match.end() if match else position

    def _line_at(self, position: int) -> int:
        self._line += self.text.count("\n", self._counted, position) - self.text.count("\n", position, self._counted)
        self._counted = position
        return self._line
