"""Keeps run files small, by storing references in place of what repeats or is large.

A request refers to numbered items, so that a message that repeats is written once. Large base64 data, such as an
inline image, is a blob: a file beside the run, named by its hash.

In a packed request a list of `[first, stop]` ranges stands for a list of items, `{"item": n}` stands for
one item, and anything else stands for itself.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from runtape_sdk.core.data import Json, map_strings, ranges
from runtape_sdk.core.run import Deferred
from runtape_sdk.store.folder import blob_folder, make_private_folder, write_private

BLOB_PREFIX = "runtape-blob:"
BLOB_REFERENCE = re.compile(BLOB_PREFIX + "([0-9a-f]{64})")

_INLINE_LENGTH = 64
_HASH_ABOVE = 16_384  # hashing is slower than keeping the bytes, so only large items are hashed
_MARK = os.urandom(16).hex()


class Packed(NamedTuple):
    request: Json
    new_items: Json
    redacted: bool


Cleaner = Callable[[Any], tuple[Any, bool]]
"""Makes a value fit to store, and says whether it redacted anything."""


class GrowingRequest(Deferred):
    """A request whose history is the first `count` of a list of messages, which the requests after it share."""

    def __init__(self, settings: Json, field: str, messages: list[Json], count: int) -> None:
        super().__init__(self._copy, self._shared)
        self.settings, self.field, self.messages, self.count = settings, field, messages, count

    def _shared(self) -> Json:
        return self.settings | {self.field: self.messages[: self.count]}

    def _copy(self) -> Any:
        return map_strings(self._shared(), str)


@dataclass
class _Numbered:
    """The list of some growing requests. It is held, so that no other list gets its `id`."""

    messages: list[Json]
    start: list[list[int]]
    """The ranges of the messages that the first request has."""
    first: int
    """How many those are."""
    offset: int
    """Each later message's number, less its place in the list."""
    written: int


class _Known(NamedTuple):
    """A list that has been packed. `items` is kept only if nobody else holds them, and so could change them."""

    text: bytes
    """Its JSON, without the closing bracket."""
    numbers: list[int]
    items: list[Any] | None


class _Parsed(list[Any]):
    """A list that the packer parsed itself."""

    start: _Known | None = None


class Packer:
    def __init__(self, clean: Cleaner) -> None:
        self._clean = clean
        self._numbers: dict[bytes, int] = {}
        self._last_lists: dict[str, _Known] = {}
        self._growing: dict[int, _Numbered] = {}
        self._redacted: set[int] = set()
        self._count = 0

    def parse(self, body: bytes, parse_json: Callable[[bytes], Json]) -> Json:
        """Parses a request. A conversation usually only grows, so the part that the last one had is skipped."""
        for key, known in sorted(self._last_lists.copy().items(), key=lambda pair: -len(pair[1].text))[:1]:
            label = _serialised(key) + b":"
            at = body.find(label) + len(label)
            if known.items and body.startswith(known.text, at):
                with suppress(ValueError):
                    request = parse_json(b'%b["%b"%b' % (body[:at], _MARK.encode(), body[at + len(known.text) :]))
                    if isinstance(rest := request.get(key), list) and rest[:1] == [_MARK]:
                        request[key] = grown = _Parsed(known.items + rest[1:])
                        grown.start = known
                        return request
        return {key: _Parsed(value) if isinstance(value, list) else value for key, value in parse_json(body).items()}

    def pack(self, request: Json) -> Packed:
        new_items: Json = {}
        packed: Json = {}
        used: list[int] = []
        inline = {k: v for k, v in request.items() if not isinstance(v, list | dict) and len(str(v)) <= _INLINE_LENGTH}
        inline, redacted = self._clean(inline)
        for key, value in request.items():
            if key in inline:
                packed[key] = inline[key]
                continue
            numbers = self._list(key, value, new_items) if isinstance(value, list) else [self._number(value, new_items)]
            packed[key] = ranges(numbers) if isinstance(value, list) else {"item": numbers[0]}
            used += numbers
        return Packed(packed, new_items, redacted or not self._redacted.isdisjoint(used))

    def pack_growing(self, request: GrowingRequest) -> Packed:
        """Packs a request at the cost of its new messages alone. `redacted` covers only its settings.

        The rest of its list gets consecutive numbers in advance, so that no later request needs a further range.
        """
        packed, messages, count = self.pack(request.settings), request.messages, request.count
        if (known := self._growing.get(id(messages))) is None or count < known.first:
            start = ranges([self._number(message, packed.new_items) for message in messages[:count]])
            known = self._growing[id(messages)] = _Numbered(messages, start, count, self._count - count, count)
            self._count += len(messages) - count
        for place in range(known.written, count):
            packed.new_items[str(known.offset + place)] = self._clean(messages[place])[0]
        known.written = max(known.written, count)
        rest = [[known.offset + known.first, known.offset + count]] if count > known.first else []
        packed.request[request.field] = known.start + rest
        return packed

    def number_from(self, count: int) -> None:
        """For a file that holds items already."""
        self._count = count

    def forget(self) -> None:
        """Items that may not have reached the file are written again when they next occur."""
        self._numbers.clear()
        self._last_lists.clear()
        self._growing.clear()

    def _list(self, key: str, items: list[Any], new_items: Json) -> list[int]:
        last = self._last_lists.get(key)
        if last and isinstance(items, _Parsed) and items.start is last:
            text = b",".join([last.text, *map(_serialised, items[len(last.numbers) :])])
            numbers = last.numbers
        else:  # one comparison of the list's start is cheaper than one for each message
            text = _serialised(items)[:-1]
            numbers = last.numbers if last and (text + b",").startswith(last.text + b",") else []
        numbers = numbers + [self._number(item, new_items) for item in items[len(numbers) :]]
        self._last_lists[key] = _Known(text, numbers, list(items) if isinstance(items, _Parsed) else None)
        return numbers

    def _number(self, item: Any, new_items: Json) -> int:
        key = _serialised(item)
        if len(key) > _HASH_ABOVE:
            key = hashlib.sha256(key).digest()
        number = self._numbers.get(key)
        if number is None:
            number, self._count = self._count, self._count + 1
            new_items[str(number)], redacted = self._clean(item)
            self._numbers[key] = number
            if redacted:
                self._redacted.add(number)
        return number


def _serialised(value: Any) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # a lone surrogate
        return json.dumps(value).encode()


def item_ranges(packed: Json) -> Iterator[range]:
    for value in packed.values():
        if isinstance(value, list):
            yield from (range(first, stop) for first, stop in value)
        elif isinstance(value, dict):
            yield range(value["item"], value["item"] + 1)


def unpack(packed: Json, items: dict[int, Any]) -> Json:
    request: Json = {}
    for key, value in packed.items():
        if isinstance(value, list):
            request[key] = [items[number] for first, stop in value for number in range(first, stop)]
        else:
            request[key] = items[value["item"]] if isinstance(value, dict) else value
    return request


def store_blob(run_file: Path, text: str) -> str:
    data = text.encode()
    digest = hashlib.sha256(data).hexdigest()
    path = blob_folder(run_file) / digest
    if not path.exists():
        make_private_folder(run_file.parent)
        make_private_folder(path.parent)
        write_private(path, data, os.O_TRUNC)
    return BLOB_PREFIX + digest


def load_blob(run_file: Path, digest: str) -> str | None:
    """Reads a blob, or None if it is gone. The digest is checked, so a link planted in its place gives nothing away."""
    path = blob_folder(run_file) / digest
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError:
        return None
    return data.decode(errors="replace") if hashlib.sha256(data).hexdigest() == digest else None
