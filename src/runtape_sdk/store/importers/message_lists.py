"""Takes the messages out of a logged list, and marks each place where the list holds what is not understood."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers import ai_sdk, langchain_dumps
from runtape_sdk.store.importers.dialects import ANTHROPIC, CHAT, RESPONSES, WANTED_BACK, as_chat, as_message
from runtape_sdk.store.importers.history import History
from runtape_sdk.store.importers.json_strings import parsed
from runtape_sdk.store.importers.steps import digest
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import objects, without

_ROLES = (None, "system", "developer", "user", "assistant", "tool", "function", "ipython")
_CONTENT_FIELDS = {"content", "parts", "tool_calls", "function_call", "refusal"}
_READ_FIELDS = {*_CONTENT_FIELDS, "role", "name", "tool_call_id"}
# What a response or a logger says about a message. No model ever read these.
_ABOUT_A_MESSAGE = re.compile(
    r"_.*|id|type|status|phase|model|usage|cost|index|annotations|provider_specific_fields|(response_|usage_)?metadata"
    r"|.*(_id|_at|_reason|_tokens|_ms|time|timestamp)|ts|created|stop_sequence|weight"
)
_LIKE_REASONING = re.compile("reason|think|thought|signature|encrypted", re.IGNORECASE)
_PARTS = {
    CHAT: re.compile("text|refusal|file|thinking|(image|audio|video|document)_url|input_audio"),
    RESPONSES: re.compile("refusal|text|(input|output)_(text|image|file|audio)"),
    ANTHROPIC: re.compile(
        "text|image|document|search_result|container_upload|compaction|(redacted_)?thinking|.*tool_(use|result)"
    ),
}


class Stray(Damaged):
    """A line of sound JSON that is no message, such as a header."""


class Roleless(Damaged):
    """A line of sound JSON that was meant as a message."""


class MessageList:
    """A list's `messages`. `problems` and the marks say what could not be understood."""

    def __init__(self, name: str, entries: list[Any]) -> None:
        self.name = name
        self.messages: list[Json] = []
        self.unknown_roles: dict[str, None] = {}
        self._problems: dict[str, str] = {}
        self._numbers: list[int] = []
        self._marks: dict[int, list[tuple[Callable[[History, str], None], str]]] = defaultdict(list)
        for number, entry in enumerate(entries, 1):
            if message := as_message(entry):
                self._take(number, message)
            else:
                self._pass_over(number, entry)
        self.run_id = digest(json.dumps([name, self.messages], sort_keys=True), 32)
        self.messages = list(map(_without_framework, self.messages))

    @property
    def problems(self) -> list[str]:
        return list(self._problems.values())

    def mark(self, history: History, place: int) -> None:
        """Tells the history what stands between the message at this place and the one before."""
        for how, text in self._marks.pop(place, ()):
            how(history, text)

    def check(self, wire: str) -> None:
        """Looks for what this format would lose or refuse. Each kind of fault is named where it is first met."""
        for place, message in enumerate(self.messages):
            for fault, how, text in _faults(message, wire):
                where = f"entry {self._numbers[place]}"
                if fault not in self._problems:
                    self._problems[fault] = f"{where} of {self.name} has {fault}"
                    self._marks[place + 1].append((how, text.replace("{}", f"{where} has {fault}", 1)))
        self._note_other_fields(wire)

    def _note_other_fields(self, wire: str) -> None:
        seen = _READ_FIELDS | (set(WANTED_BACK) if wire == CHAT else set())
        for place, message in enumerate(self.messages):
            given = (key for key, value in message.items() if value and "role" in message and key not in seen)
            if fields := [key for key in given if not _ABOUT_A_MESSAGE.fullmatch(key)]:
                seen |= set(fields)
                how = History.approximate if any(map(_LIKE_REASONING.search, fields)) else History.note
                listed = ", ".join(f"{key!r:.40}" for key in fields[:5])
                self._marks[place + 1].append((how, f"Reruns leave out these fields of the log's messages: {listed}."))

    def _take(self, number: int, message: Json) -> None:
        self.messages.append(message)
        self._numbers.append(number)
        if message.get("role") not in _ROLES and (role := f"{message['role']!r:.40}") not in self.unknown_roles:
            self.unknown_roles[role] = None
            self._problems[role] = f"entry {number} of {self.name} has the unknown role {role}, and is no step"
            lack = f"a role that the API takes, in place of {role} in entry {number}"
            self._marks[len(self.messages)].append((History.lack, lack))

    def _pass_over(self, number: int, entry: Any) -> None:
        place = f"on line {entry.line}" if isinstance(entry, Damaged) else f"in entry {number}"
        if type(entry) is not Damaged:  # which was reported when the file was scanned
            problem = str(entry) if isinstance(entry, Damaged) else f"entry {number} of {self.name} is not a message"
            self._problems[f"{number}"] = problem
        marks = self._marks[len(self.messages)]
        if not isinstance(entry, Stray):
            marks.append((History.lack, f"the message {place}, which is damaged"))
        elif self.messages:
            marks.append(
                (History.approximate, "The log has lines that are no messages. They may have changed the history.")
            )


def _without_framework(message: Json) -> Json:
    """Takes calls, reasoning and signatures out of the places where LangChain and the Vercel AI SDK keep them."""
    if message.get("additional_kwargs"):
        plain: Json = langchain_dumps.plain_message(message)
        return message if plain is message else without(message, "additional_kwargs") | plain
    converted: Json = ai_sdk.plain_message(message)
    return converted


def _faults(message: Json, wire: str) -> Iterator[tuple[str, Callable[[History, str], None], str]]:
    """What is wrong with a message, and how the steps after it are marked. `{}` stands for the fault and its place."""
    if "role" not in message:
        if wire != RESPONSES and not as_chat([message]):
            item = f"a Responses item of type {message['type']!r:.40} among other messages"
            yield item, History.approximate, "Reruns leave a message out: {}."
        return
    lacks = "a message that can be read ({})"
    others = [key for key, value in message.items() if value and key != "role" and not _ABOUT_A_MESSAGE.fullmatch(key)]
    if others and not message.keys() & (_CONTENT_FIELDS | set(WANTED_BACK)):
        yield f"no content, but the unknown field {others[0]!r:.40}", History.lack, lacks
    calls = parsed(message.get("tool_calls"))
    if calls and (not isinstance(calls, list) or len(objects(calls)) < len(calls)):
        yield "tool calls in a form that is not known", History.lack, lacks
    for each in as_chat([message]) if wire == CHAT else [message]:
        if any(not call.get("function", call.get("custom")).get("name") for call in each.get("tool_calls") or ()):
            yield "a tool call without a name", History.lack, lacks
        for _, part in objects(each.get("content")):
            if not _PARTS[wire].fullmatch(kind := str(part.get("type"))):
                fault = f"a part of the unknown type {kind!r:.40}" if "type" in part else "a part without a type"
                # The other two formats are read as they are, so there it may be one that the provider has added since.
                if wire == CHAT:
                    yield fault, History.lack, lacks
                else:
                    yield fault, History.note, "Reruns send it as logged: {}."
