"""Reads a user's file as text or as JSON, however it was saved. Damaged JSON is refused, with its line."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import RuntapeError, UnreadableFile

MAX_FILE_BYTES = 2**30
MAX_DEPTH = 200
TOO_DEEP = f"is nested too deeply (the limit is {MAX_DEPTH} levels)"
NO_VALUE = "is not valid JSON (expected an object or a list)"
DECODER = json.JSONDecoder(strict=False)

_CHUNK = 2**20
OTHER_ENCODING = "is not UTF-8 or UTF-16 text (save the file as UTF-8)"
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"BZh9": "bzip2"}
# The mark is a lone surrogate, which no valid text holds. It may well hold the U+FFFD of `errors="replace"`.
_NOT_TEXT = "\udfff"
codecs.register_error("runtape_sdk.mark", lambda error: (_NOT_TEXT, error.end))
_BETWEEN_VALUES = re.compile(rf"[\s\ufeff\x00\x1a\x1e,]*(?:{_NOT_TEXT}\Z)?")
# A string, which is kept, or a comma with no item after it, as is left when someone deletes the last item by hand.
_SPARE_COMMA = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*"?)|,(?=\s*[\]},])')


class Damaged(NamedTuple):
    """Stands where a value could not be read, so that a reader knows what came after the gap."""

    line: int
    why: str

    def __str__(self) -> str:
        return f"line {self.line} {self.why}"


def decode(file: BinaryIO, errors: str = "runtape_sdk.mark") -> io.TextIOWrapper:
    """A file's bytes as text: UTF-8, -16 or -32, with any line ends. By default, what is not text is marked."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors)


def is_all_text(text: str) -> bool:
    """Whether all the bytes that `decode` made this of were text."""
    return _NOT_TEXT not in text


def read_text(path: Path) -> str:
    """A file's text. One in another encoding is refused, with its line, since its letters cannot be told."""
    text = read_marked(path)
    if (stray := text.find(_NOT_TEXT)) >= 0:
        damage = Damaged(1 + text.count("\n", 0, stray), OTHER_ENCODING)
        raise UnreadableFile(f"Cannot read {path}: {damage}.")
    return text


def read_marked(path: Path) -> str:
    """A file's text, with a mark for each byte that is not text, for a reader that finds the damage itself."""
    text, whole = read_available(path)
    if not whole:
        raise UnreadableFile(f"Cannot read {path}: its gzip data breaks off.")
    return text


def read_available(path: Path) -> tuple[str, bool]:
    """The text, and whether it is all there. It is not, in a gzip file that breaks off."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _too_large(path, "is")
        with path.open("rb") as file:
            data = b"".join(_limited(iter(lambda: file.read(_CHUNK), b""), path, "is"))
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror or error}.") from error
    data, whole = _decompressed(data, path) if data.startswith(b"\x1f\x8b") else (data, True)
    if archive := _ARCHIVES.get(data[:4]):
        raise UnreadableFile(f"{path} is a {archive} archive. Unpack it first; only gzip is read as it is.")
    return decode(io.BytesIO(data)).read(), whole


def read_json(path: Path, refusal: Callable[[Damaged], RuntapeError]) -> list[Any]:
    """The objects and lists in a file: one, or several in a row. `refusal` makes the error for a damaged line."""
    text, end = _SPARE_COMMA.sub(r"\1", read_marked(path)), 0
    values = []
    while (start := next_value(text, end)) < len(text):
        value, end = value_at(text, start) if text[start] in "{[" else (Damaged(1, NO_VALUE), start)
        if isinstance(value, Damaged):
            raise refusal(value._replace(line=value.line + text.count("\n", 0, start)))
        values.append(value)
    return values


def read_record(path: Path, version: int, noun: str) -> Json:
    """The one object in a file of ours, such as a baseline or a job's state, unless its `version` is newer."""
    values = read_json(path, lambda why: UnreadableFile(f"{path} is not a stored {noun}: {why}."))
    record = values[0] if len(values) == 1 else None
    if not isinstance(record, dict) or type(record.get("version")) is not int:
        why = "it is not one object with a whole number as its version" if values else "it is empty"
        raise UnreadableFile(f"{path} is not a stored {noun}: {why}.")
    if record["version"] > version:
        raise UnreadableFile(f"{path} is in {noun} format {record['version']}, from a newer runtape-sdk. Upgrade it.")
    return record


def next_value(text: str, position: int) -> int:
    """Where the next JSON value starts, past what tools put between values and after the last."""
    match = _BETWEEN_VALUES.match(text, position)
    return match.end() if match else position


def value_at(text: str, start: int, line: int = 1) -> tuple[Any, int]:
    """The JSON value that starts on `line`, or `Damaged`, and its end. If that is not known, it is its start."""
    try:
        value, end = DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        return Damaged(line, f"is not valid JSON ({error.msg.removesuffix(' at')})"), start
    except RecursionError:
        return Damaged(line, TOO_DEEP), start
    except ValueError:
        return Damaged(line, "holds too long a number"), start
    if (stray := text.find(_NOT_TEXT, start, end)) >= 0:
        line += text.count("\n", start, stray)
        return Damaged(line, OTHER_ENCODING), end
    if text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH and too_deep(value):
        return Damaged(line, TOO_DEEP), end
    return value, end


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


def _decompressed(data: bytes, path: Path) -> tuple[bytes, bool]:
    whole = True

    def chunks() -> Iterator[bytes]:
        nonlocal whole
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            try:
                yield from iter(lambda: file.read1(_CHUNK), b"")
            except EOFError:
                whole = False
            except (OSError, zlib.error) as error:
                # Unlike a cut, this can leave wrong text anywhere in what came out.
                raise UnreadableFile(f"Cannot read {path}: its gzip data is damaged ({error}).") from error

    for _ in _limited(chunks(), path, "unpacks to"):  # measured first, so that a refusal takes no memory
        pass
    return b"".join(chunks()), whole


def _limited(chunks: Iterator[bytes], path: Path, verb: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_FILE_BYTES:
            raise _too_large(path, verb)
        yield chunk


def _too_large(path: Path, verb: str) -> UnreadableFile:
    return UnreadableFile(f"{path} {verb} more than {MAX_FILE_BYTES >> 20:,} MiB, which is the limit. Split it.")
