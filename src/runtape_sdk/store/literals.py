"""Reads a file as the text that a program gets from it, and keeps each character's place in the file.

For Python and JSON that is the value of each string literal. Literals that Python joins are one text.
"""

import codecs
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

BREAK = "\0"
"""Stands between two texts of one file."""

_PYTHON = re.compile(
    r"""\#[^\r\n]*|(?P<prefix>(?<!\w)[rRbBuUfFtT]{1,2})?
    (?P<quote>\"\"\"|'''|"|')(?P<body>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)""",
    re.VERBOSE | re.DOTALL,
)
_JSON = re.compile(r'(?P<prefix>)(?P<quote>")(?P<body>(?:\\.|[^"\\])*+)"', re.DOTALL)
_JOINS = re.compile(r"(?:\s|\+|\\\r?\n|#[^\r\n]*)*+")
_PYTHON_ESCAPE = re.compile(
    r"""\\(?:\r?\n|[\\'"abfnrtv]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|N\{[ -z]+\})"""
)
_JSON_ESCAPE = re.compile(r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}|["\\/bfnrt])')
_WORDS_AND_SPACES = re.compile(r"(\s+)|\S+")


class StringLiteral(NamedTuple):
    start: int
    end: int
    """Of its body, within the quotes."""
    prefix: str
    quote: str
    text: int
    """Literals that are joined have the same number."""


class FileText:
    """What a file says. In `text`, each stretch of white space is one space, or one line feed if it held any."""

    def __init__(self, raw: str, suffix: str) -> None:
        self.raw, self.suffix = raw, suffix
        self.literals: list[StringLiteral] = []
        self.starts: list[int] = []
        self.ends: list[int] = []
        """For each character of `text`, what it stands for in `raw`."""
        self._characters: list[str] = []
        if suffix in (".py", ".json"):
            self._read_literals()
        else:
            self._add_verbatim(int(raw.startswith("\ufeff")), len(raw))
        self.text = "".join(self._characters)

    @cached_property
    def flat(self) -> str:
        """`text` as one line, with the same offsets."""
        return self.text.replace("\n", " ")

    def line_of(self, offset: int) -> int:
        return len(re.findall(r"\r\n?|\n", self.raw[: self.starts[offset]])) + 1

    def literal_at(self, offset: int) -> StringLiteral | None:
        return next((each for each in self.literals if each.start <= self.starts[offset] < each.end), None)

    def texts(self) -> Iterator[tuple[int, str]]:
        """Each text of the file, with its offset."""
        return ((found.start(), found[0]) for found in re.finditer(f"[^{BREAK}]+", self.text))

    def _read_literals(self) -> None:
        is_python, last, number = self.suffix == ".py", None, 0
        for found in (_PYTHON if is_python else _JSON).finditer(self.raw):
            if found["quote"] is None:
                continue
            if last is not None and not (is_python and _JOINS.fullmatch(self.raw, last, found.start())):
                self._add(BREAK, last, last)
                number += 1
            literal = StringLiteral(*found.span("body"), (found["prefix"] or "").lower(), found["quote"], number)
            self.literals.append(literal)
            at, last = literal.start, found.end()
            escapes = (_PYTHON_ESCAPE if is_python else _JSON_ESCAPE).finditer(self.raw, literal.start, literal.end)
            for escape in () if "r" in literal.prefix else escapes:
                self._add_verbatim(at, escape.start())
                for character in _unescaped(escape[0], is_python):
                    self._add(character, *escape.span())
                at = escape.end()
            self._add_verbatim(at, literal.end)

    def _add_verbatim(self, start: int, end: int) -> None:
        for found in _WORDS_AND_SPACES.finditer(self.raw, start, end):
            if found[1]:
                self._add("\n" if "\n" in found[1] or "\r" in found[1] else " ", *found.span())
            else:
                self._characters += found[0]
                self.starts += range(*found.span())
                self.ends += range(found.start() + 1, found.end() + 1)

    def _add(self, character: str, start: int, end: int) -> None:
        if character.isspace() and self._characters and self._characters[-1].isspace():
            self._characters[-1] = "\n" if "\n" in (character, self._characters[-1]) else " "
            self.ends[-1] = end
        else:
            self._characters.append(" " if character.isspace() and character != "\n" else character)
            self.starts.append(start)
            self.ends.append(end)


def _unescaped(escape: str, is_python: bool) -> str:
    if not is_python:
        return str(json.loads(f'"{escape}"'))
    return "" if escape[-1] == "\n" else codecs.decode(escape.encode(), "unicode_escape", "replace")
