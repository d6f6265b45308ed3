"""The JSON values in a file, however it was saved."""

import gzip
import json
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.errors import UnreadableFile

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_NEXT_VALUE = re.compile(r"\n(?=[{\[])")


class Document(NamedTuple):
    line: int
    value: Any


def read_documents(path: Path) -> tuple[list[Document], list[str]]:
    """One value, one to a line, or several that are pretty-printed. What cannot be read is reported by line."""
    text = _read_text(path)
    documents, problems = [], []
    position, line = 0, 1
    while (start := _skip_space(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
            documents.append(Document(line, value))
        except (ValueError, RecursionError) as error:
            following = _NEXT_VALUE.search(text, start)
            position = following.start() if following else len(text)
            problems.append(_problem(error, line, line + text[start:position].rstrip().count("\n")))
        line += text.count("\n", start, position)
    return documents, problems


def _problem(error: Exception, first_line: int, last_line: int) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"line {first_line} is nested too deeply, or holds too long a number"
    return f"line {min(error.lineno, last_line)} is not valid JSON ({error.msg.removesuffix(' at')})"


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            if error.end < len(data):
                raise
            text = data[: error.start].decode(json.detect_encoding(data))  # cut off within its last character
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(f"{path} is not UTF-8 or UTF-16 text (line {line}). Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableFile(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    return text if "\n" in text else text.replace("\r", "\n")
