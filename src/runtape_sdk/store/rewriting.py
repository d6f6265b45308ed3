"""Edits what a project's file says, spells the edit as that file must, and gives it as a unified diff.

No file is written. An edit that cannot be spelt with certainty is given up.
"""

import ast
import difflib
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from runtape_sdk.core.data import one_line
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.store.literals import BREAK, FileText, StringLiteral
from runtape_sdk.store.project import PLACEHOLDER, ProjectFile

_PARSERS: dict[str, Callable[[str], Any]] = {".py": ast.parse, ".json": json.loads, ".toml": tomllib.loads}
_SPECIAL = {".csv": '",', ".xml": '"<&', ".html": '"<&', ".toml": "\"'\\", ".yaml": "\"'\\:#", ".yml": "\"'\\:#"}
"""In these files, the characters whose spelling depends on what stands around them."""
_YAML_BLOCK = re.compile(r"(?:^|[:-]\s)\s*[|>][-+\d]{0,2}\s*$")


class TextEdit(NamedTuple):
    """Puts `text` in the place of these offsets of a file's content."""

    start: int
    end: int
    text: str = ""


class _Unspellable(Exception):
    pass


def rewritten(file: ProjectFile, edits: Sequence[TextEdit]) -> str | None:
    """The file's raw text after the edits, or None if they cannot be made."""
    if not file.is_utf8:  # git takes such a file as binary
        return None
    content, raw = file.content, list(file.raw)
    try:
        for edit in _merged(content, edits):
            start, end = _with_space(content, edit) if not edit.text else edit[:2]
            for position in _raw_positions(content, start, end):
                raw[position] = ""
            if edit.text and start < end:
                raw[content.starts[start]] = _spelt(content, start, edit.text)
            elif edit.text and start and content.text[start - 1] not in f" \n{BREAK}":
                raw[content.ends[start - 1] - 1] += _spelt(content, start - 1, edit.text)
            elif edit.text:
                raw[content.starts[start]] = _spelt(content, start, edit.text) + raw[content.starts[start]]
        _drop_emptied_lines(content, raw)
        with warnings.catch_warnings(action="ignore"):  # about the user's own escapes
            _PARSERS.get(content.suffix, str)("".join(raw).removeprefix("\ufeff"))
    except (_Unspellable, SyntaxError, ValueError):
        return None
    return "".join(raw)


def _merged(content: FileText, edits: Sequence[TextEdit]) -> list[TextEdit]:
    """A deletion is joined to the edit before it, so that the space between them goes once."""
    merged: list[TextEdit] = []
    for edit in sorted(set(edits)):
        if merged and edit.start < merged[-1].end:
            raise _Unspellable
        if merged and not edit.text and not content.text[merged[-1].end : edit.start].strip():
            merged[-1] = merged[-1]._replace(end=edit.end)
        else:
            merged.append(edit)
    return merged


def _with_space(content: FileText, edit: TextEdit) -> tuple[int, int]:
    """Widens a deletion by the white space on one side: the side that parts the text less."""

    def breaks(offset: int) -> int | None:
        if not 0 <= offset < len(content.text) or not content.text[offset].isspace():
            return None
        return len(re.findall(r"\n|\\n", content.raw[content.starts[offset] : content.ends[offset]]))

    left, right = breaks(edit.start - 1), breaks(edit.end)
    is_last = content.text[edit.end + 1 : edit.end + 2] in ("", BREAK)
    is_first = content.text[max(0, edit.start - 2) : max(0, edit.start - 1)] in ("", BREAK)
    if left is not None and (right is None or (not is_first and (is_last or left < right))):
        return edit.start - 1, edit.end
    return edit.start, edit.end + (right is not None)


def _raw_positions(content: FileText, start: int, end: int) -> Iterator[int]:
    """The characters that spell a stretch of the content. The quotes between joined literals are not among them."""
    if start == end:
        return
    if any(field[0].startswith("%") for field in PLACEHOLDER.finditer(content.text, start, end)):
        raise _Unspellable  # `%` counts its fields
    first, stop = content.starts[start], content.ends[end - 1]
    for low, high in [each[:2] for each in content.literals] or [(first, stop)]:
        yield from range(max(first, low), min(stop, high))


def _spelt(content: FileText, offset: int, text: str) -> str:
    literal, at = content.literal_at(offset), content.starts[offset]
    lines = content.raw[: at + 1].split("\n")
    indent = lines[-1][: len(lines[-1]) - len(lines[-1].lstrip(" \t"))]
    newline = "\r\n" if "\r\n" in content.raw else "\n"
    around = next(each for start, each in reversed(list(content.texts())) if start <= offset)
    if literal and "f" in literal.prefix:
        text = text.replace("{", "{{").replace("}", "}}")
    elif any(set(text) & set(field[0]) & set("{}%$") for field in PLACEHOLDER.finditer(around)):
        raise _Unspellable  # it is not known what fills this template in
    if content.suffix == ".json":
        return json.dumps(text, ensure_ascii=False)[1:-1]
    if literal and len(literal.quote) == 1:
        return _escaped(text, literal).replace("\n", "\\n")
    if content.suffix in _SPECIAL and not (content.suffix in (".yaml", ".yml") and _in_yaml_block(lines, indent)):
        if set(text) & set(_SPECIAL[content.suffix]):
            raise _Unspellable
        return " " * text[0].isspace() + one_line(text) + " " * text[-1].isspace()
    indent = indent if literal or content.suffix in _SPECIAL else ""
    return re.sub(r"\n+", lambda found: newline * len(found[0]) + indent, _escaped(text, literal) if literal else text)


def _escaped(text: str, literal: StringLiteral) -> str:
    mark = literal.quote[0]
    needs_escape = literal.quote in text or text.endswith(mark)
    if "r" in literal.prefix:
        if needs_escape or text.endswith("\\") or ("\n" in text and literal.quote == mark):
            raise _Unspellable
        return text
    text = text.replace("\\", "\\\\").replace("\r", "\\r")
    return text.replace(mark, f"\\{mark}") if needs_escape else text


def _in_yaml_block(lines: list[str], indent: str) -> bool:
    above = (line for line in reversed(lines[:-1]) if line.strip() and not line.startswith(indent))
    return _YAML_BLOCK.search(next(above, "")) is not None


def _drop_emptied_lines(content: FileText, raw: list[str]) -> None:
    """Takes out a line that holds only an emptied literal, unless nothing else of its text is left."""
    left = {literal.text for literal in content.literals if any(raw[literal.start : literal.end])}
    for literal in content.literals:
        if literal.start < literal.end and literal.text in left and not any(raw[literal.start : literal.end]):
            first, stop = content.raw.rfind("\n", 0, literal.start) + 1, content.raw.find("\n", literal.end) + 1
            if stop and "".join(raw[first:stop]).strip().lower() == literal.prefix + 2 * literal.quote:
                raw[first:stop] = [""] * (stop - first)


def unified_diff(name: str, old: str, new: str) -> str | None:
    """Gives the diff with as much context as shows nothing that redaction hides. None if even one line of it would.

    Only a line feed ends a line, as for git. A carriage return is a part of its line.
    """
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    ending = "\t" * (" " in name)
    for context in (3, 2, 1):  # git refuses a hunk without any
        lines = difflib.unified_diff(before, after, f"a/{name}{ending}", f"b/{name}{ending}", n=context)
        diff = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
        if redact_text(diff) == diff:
            return diff
    return None
