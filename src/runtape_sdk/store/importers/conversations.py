"""Runs from logs of messages: a bare list, one to a line, a request, or records that each hold a list."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic.alias_generators import to_camel

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document, parsed
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.calls import Supplied, digest
from runtape_sdk.store.importers.dialects import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    as_chat,
    as_message,
    dialect_of,
    pair_results,
)
from runtape_sdk.store.importers.history import History
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import field_of, objects, without
from runtape_sdk.wire.formats import all_formats
from runtape_sdk.wire.logged import LoggedFormat

_MESSAGE_LISTS = ("messages", "traj", "trajectory", "conversation", "history", "input")
_KNOWN_ROLES = (None, "system", "developer", "user", "assistant", "tool", "function")
_ITEM_FIELDS = ("role", "content", "type", "id", "status", "phase")


def recognises(documents: list[Document]) -> bool:
    return any(_is_record(record) for _, record in _records(documents))


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    records = _records(documents)
    stem = Path(path.name.removesuffix(".gz")).stem
    runs = []
    for number, (place, record) in enumerate(records, 1):
        try:
            name = stem if len(records) == 1 else f"{stem} #{number}"
            if claimed := _claimed(record):
                runs.append(_claimed_run(name, claimed, path, supplied))
            elif conversation := _conversation(record):
                runs.append(_dialect_run(name, *conversation, path, supplied))
            elif not isinstance(record, Damaged):
                problems.append(f"{place} holds no list of messages")
        except MALFORMED as error:
            problems.append(f"{place} holds damaged messages ({type(error).__name__}: {error})")
    return [run.model_copy(update={"problems": (*problems, *run.problems)}) for run in runs]


def _records(documents: Sequence[Document]) -> list[tuple[str, Any]]:
    """Each record, with its place in the file."""
    if any(as_message(value) and not _is_record(value) for _, value in documents):
        return [("the file", [value if as_message(value) else _stray(line, value) for line, value in documents])]
    sound = [value for _, value in documents if not isinstance(value, Damaged)]
    if len(sound) == 1 and not _is_record(sound[0]):
        lists = sound[0].values() if isinstance(sound[0], dict) else sound
        if records := next((each for each in lists if isinstance(each, list) and any(map(_is_record, each))), None):
            return [(f"record {number}", record) for number, record in enumerate(records, 1)]
    return [(f"line {line}", value) for line, value in documents]


class _Stray(Damaged):
    """A line of sound JSON that is no message, such as a header. Nothing depends on it."""


class _Roleless(Damaged):
    """A line of sound JSON that was meant as a message."""


def _stray(line: int, value: Any) -> Damaged:
    if isinstance(value, Damaged):
        return value
    lost_its_role = isinstance(value, dict) and bool({"content", "tool_calls", "role"} & value.keys())
    return (_Roleless if lost_its_role else _Stray)(line, "is not a message")


def _is_record(value: Any) -> bool:
    return bool(_conversation(value) or _claimed(value))


def _unwrapped(record: Any) -> Json:
    """The record, with the fields of a request that it holds among its own."""
    holder = record if isinstance(record, dict) else {"messages": record}
    if body := field_of(field_of(holder, "input", {}), "inputBodyJson", {}):  # Bedrock's log of invocations
        holder = without(holder, "input", "output") | body
        holder["response"] = field_of(record, "output", {}).get("outputBodyJson")
    for key in ("request", "body"):
        if isinstance(holder.get(key), dict) and not holder.keys() & _MESSAGE_LISTS:
            holder = without(holder, key) | holder[key]
    return holder


class _Claimed(NamedTuple):
    wire: LoggedFormat
    request: Json
    record: Json


def _claimed(record: Any) -> _Claimed | None:
    """The record as a request, if a format knows it for its own."""
    holder = _unwrapped(record)
    lists = (parsed(holder[key]) for key in _MESSAGE_LISTS if key in holder)
    entries = next((each for each in lists if isinstance(each, list)), None)
    holder = holder if entries is None else {**without(holder, *_MESSAGE_LISTS), "messages": entries}
    for wire in all_formats():
        if isinstance(wire, LoggedFormat) and (request := wire.from_log(holder)):
            return _Claimed(wire, request, holder)
    return None


def _conversation(record: Any) -> tuple[list[Any], Json] | None:
    """The messages, and the record's other fields."""
    holder = _unwrapped(record)
    for key in _MESSAGE_LISTS:
        entries = parsed(holder.get(key))
        if isinstance(entries, list) and any(as_message(entry) and not _conversation(entry) for entry in entries):
            rest = {name: value for name, value in holder.items() if name != key}
            if providers.format_of_response(rest.get("response")):
                entries = [*entries, *providers.messages_of_response(rest.pop("response"))]
            return entries, rest
    return None


class _Entries:
    """A list's messages, with what is wrong with the list."""

    def __init__(self, name: str, entries: list[Any]) -> None:
        self.name, self.problems = name, list[str]()
        self.gap: tuple[int, str] | None = None
        """How many messages come before the first one that is lost, and what a step after it lacks."""
        self.messages = list(self._messages(entries))
        self.id = digest(json.dumps([name, self.messages], sort_keys=True), 32)

    def _messages(self, entries: list[Any]) -> Iterator[Json]:
        count = 0
        for number, entry in enumerate(entries, 1):
            if message := as_message(entry):
                count += 1
                if message.get("role") not in _KNOWN_ROLES:
                    role = f"{message['role']!r:.40}"
                    self.problems.append(f"entry {number} of {self.name} has the unknown role {role}, and is no step")
                yield message
                continue
            if type(entry) is not Damaged:
                listed = isinstance(entry, Damaged)
                self.problems.append(str(entry) if listed else f"entry {number} of {self.name} is not a message")
            if self.gap is None and not isinstance(entry, _Stray):
                place = f"on line {entry.line}" if isinstance(entry, Damaged) else f"in entry {number}"
                self.gap = count, f"the message {place}, which is damaged"


def _feed(history: History, messages: list[Json], gap: Any, role: str, joins: bool, last: Json | None = None) -> None:
    """Only in chat is a reply one message."""

    def turn(pair: tuple[int, Json]) -> int:
        i, message = pair
        said = message.get("role", "" if str(message.get("type")).endswith("_output") else "assistant")
        return -1 if said != role else -2 if joins else i

    for key, group in groupby(enumerate(messages), turn):
        places, said = zip(*group, strict=True)
        if gap and places[0] >= gap[0]:
            history.lack(gap[1])
        if key == -1:
            for message in said:
                history.add(message)
        else:
            history.reply(said, response=last if places[-1] == len(messages) - 1 else None)


def _dialect_run(name: str, entries: list[Any], rest: Json, path: Path, supplied: Supplied) -> Run:
    log = _Entries(name, entries)
    logged, gap = log.messages, log.gap
    tools = supplied.tools or [tool for _, tool in objects(parsed(rest.get("tools")))]
    model = supplied.model or rest.get("model") or next((m["model"] for m in logged if m.get("model")), None)
    wire = _wire(logged, rest, tools, str(model))
    history = History(log.id, name, wire, supplied)
    system = rest.get("system") or rest.get("instructions" if wire == RESPONSES else "system_prompt")
    history.configure(providers.settings_for(wire, rest | {"model": model}))
    history.configure({"tools": providers.tools_for(wire, tools) or None})
    used = (*providers.SETTINGS[wire], "tools", "system", providers.SYSTEM.get(wire))
    if wire == ANTHROPIC and not system and logged[0].get("role") == "system":
        system = logged.pop(0).get("content")
        gap = gap and (gap[0] - 1, gap[1])
    if system and wire != CHAT:
        history.configure({providers.SYSTEM[wire]: system})
    elif system and logged[0].get("role") != "system":
        history.replace(as_chat([{"role": "system", "content": system}]))
    if wire == CHAT:
        gap = gap and (len(as_chat(logged[: gap[0]])), gap[1])
        pair_results(messages := as_chat(logged))
    else:
        messages = [_for_request(message, wire) for message in logged]
    _feed(history, messages, gap, "assistant", wire != CHAT)
    return history.run(path, log.problems, {key: value for key, value in rest.items() if key not in used})


def _claimed_run(name: str, claimed: _Claimed, path: Path, supplied: Supplied) -> Run:
    wire, request, record = claimed
    log = _Entries(name, request[wire.history_field])
    messages = [m | {"role": wire.model_role} if m["role"] == "assistant" else m for m in log.messages]
    response = record.get("response")
    last = wire.recognise(response) if isinstance(response, dict) else None
    settings = without(request, wire.history_field)
    routed = wire.from_http(unquote(urlsplit(field_of(record, "url", "")).path), {})
    model = wire.model(settings) or wire.model(routed) or wire.identity(last or {})[1]
    history = History(log.id, name, wire.name, supplied)
    history.configure(wire.with_settings(settings, {"model": model}) if model else settings)
    _feed(history, messages, log.gap, wire.model_role, True)
    if last:
        history.reply([], response=last)
    taken = {*map(to_camel, request), "messages", "config", "response", "url", "headers"}
    return history.run(path, log.problems, {key: value for key, value in record.items() if to_camel(key) not in taken})


def _wire(messages: list[Json], rest: Json, tools: list[Json], model: str) -> str:
    if dialect := dialect_of(messages):
        return dialect
    if any("parts" in message or message.get("type") not in (None, "message") for message in messages):
        return CHAT
    if any("input_schema" in tool for tool in tools):
        return ANTHROPIC
    like_chat = any("function" in tool for tool in tools) or any(m.get("role") == "system" for m in messages)
    if not like_chat and (model.startswith("claude") or ("system" in rest and not model.startswith("gpt"))):
        return ANTHROPIC
    return CHAT


def _for_request(message: Json, wire: str) -> Json:
    """Loggers add fields of their own, and SDKs null ones, which a provider would refuse."""
    kept = _ITEM_FIELDS[:2] if wire == ANTHROPIC else _ITEM_FIELDS if "role" in message else tuple(message)
    clean = {key: value for key, value in message.items() if key in kept and value is not None}
    if isinstance(clean.get("content"), list):
        clean["content"] = [{k: v for k, v in part.items() if v is not None} for _, part in objects(clean["content"])]
    return clean
