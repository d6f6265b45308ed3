"""Lists each message of a run's requests once. Every request repeats the one before, so all together are quadratic."""

import re
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json, compact, get_at, ranges
from runtape_sdk.core.run import Deferred, Step
from runtape_sdk.wire.base import Slot, WireFormat
from runtape_sdk.wire.formats import all_formats
from runtape_sdk.wire.serving import reasoning_in

_POSITION = re.compile(r" \((message|item) \d+\)")
_LOOK_BACK = 16  # a result is named after its call, which stands a little before it
_SHORT = 64


class Part(NamedTuple):
    slot: Slot
    value: Any

    @property
    def label(self) -> str:
        """Without its position, since one message can stand at several."""
        return _POSITION.sub("", self.slot.label)


class Message(NamedTuple):
    """One item of a list in a request, such as a message or a tool, or a whole field, such as the system prompt."""

    item: Any
    parts: list[Part]

    @property
    def sealed_reasoning(self) -> list[str]:
        """The reasoning that can be read and is in no part, since it is signed and so cannot be edited."""
        if any(part.slot.role in ("system", "user", "result", "description") for part in self.parts):
            return []
        return [text for text in reasoning_in(self.item) if all(part.value != text for part in self.parts)]


class Layout(NamedTuple):
    """A request, as numbers of messages."""

    settings: Json
    fields: dict[str, list[int]]


def is_history(field: str) -> bool:
    """Whether some format keeps a request's conversation in this field."""
    return any(wire.history_field == field for wire in all_formats())


def shared_request(step: Step) -> Json | None:
    """The step's request, with parts that other steps share. It must not be changed."""
    request = step.given.peek() if isinstance(step.given, Deferred) else step.given
    return request if isinstance(request, dict) else None


def messages_in(
    wire: WireFormat | None, field: str, value: Any, start: int = 0, stop: int | None = None
) -> list[Message]:
    """The messages of one field of a request, or of a stretch of it."""
    is_list = isinstance(value, list)
    first = max(0, start - _LOOK_BACK)
    window = {field: value[first:stop] if is_list else value}
    messages = [Message(item, []) for item in (window[field] if is_list else [value])]
    for slot in wire.slots(window) if wire else ():
        at = int(slot.path[1]) if is_list else 0
        path = (field, first + at, *slot.path[2:]) if is_list else slot.path
        messages[at].parts.append(Part(slot._replace(path=path), get_at(window, slot.path)))
    return messages[start - first :]


def is_setting(wire: WireFormat | None, field: str, value: Any) -> bool:
    """A short value that is not content, such as the model's name."""
    if isinstance(value, list | dict) or len(str(value)) > _SHORT:
        return False
    return not (wire and wire.slots({field: value}))


class MessagePool:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._numbers: dict[tuple[str, str, str], int] = {}
        self._last: dict[str, tuple[list[Any], list[int]]] = {}

    def add(self, wire: WireFormat | None, request: Json) -> Layout:
        settings = {field: value for field, value in request.items() if is_setting(wire, field, value)}
        fields = {field: self._number(wire, field, value) for field, value in request.items() if field not in settings}
        return Layout(settings, fields)

    def _number(self, wire: WireFormat | None, field: str, value: Any) -> list[int]:
        items = value if isinstance(value, list) else [value]
        last_items, last_numbers = self._last.get(field, ([], []))
        numbers: list[int] = []
        fresh: list[int] = []
        for i, item in enumerate(items):
            if i < len(last_items) and (item is last_items[i] or item == last_items[i]):
                numbers.append(last_numbers[i])
                continue
            # Two tools can give the same result, so what comes just before a message is part of what it is.
            key = (field, compact(items[i - 1]) if i else "", compact(item))
            if key not in self._numbers:
                self._numbers[key] = len(self._numbers)
                fresh.append(i)
            numbers.append(self._numbers[key])
        for start, stop in ranges(fresh):
            self.messages += messages_in(wire, field, value, start, stop)
        self._last[field] = (items, numbers)
        return numbers
