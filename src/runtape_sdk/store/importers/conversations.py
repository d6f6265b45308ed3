"""Runs from logs of messages: a bare list, one to a line, a request, or records that each hold a list.

A log is read as Gemini, Converse or Ollama only if it shows something that no other format has, which that format's
`from_log` decides. Any other is read as Chat Completions, Responses or Anthropic messages.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic.alias_generators import to_camel

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    as_chat,
    as_message,
    as_text,
    dialect_of,
    pair_results,
)
from runtape_sdk.store.importers.history import History
from runtape_sdk.store.importers.json_strings import parsed
from runtape_sdk.store.importers.message_lists import MessageList, Roleless, Stray
from runtape_sdk.store.importers.steps import runs_of_file
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import field_of, objects, without, without_nulls
from runtape_sdk.wire.formats import all_formats
from runtape_sdk.wire.logged import LoggedFormat

_MESSAGE_LISTS = ("messages", "traj", "trajectory", "conversation", "history", "input")
_ITEM_FIELDS = ("role", "content", "type", "id", "status", "phase")
# Settings that few tracers keep. A record's own field may have one of these names, so the type must fit too.
_RARER_SETTINGS: dict[str, dict[str, type | tuple[type, ...]]] = {
    CHAT: {
        **dict.fromkeys(("logit_bias", "thinking", "reasoning", "chat_template_kwargs"), dict),
        **dict.fromkeys(("top_k", "min_p", "repetition_penalty"), (int, float)),
        "verbosity": str,
    },
    RESPONSES: {"include": list, "truncation": str, "max_tool_calls": int},
    ANTHROPIC: {},
}


def recognises(documents: list[Document]) -> bool:
    return any(_is_record(record) for _, record in _records(documents))


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    records = _records(documents)
    stem = Path(path.name.removesuffix(".gz")).stem
    runs: list[Run] = []
    roles: dict[str, None] = {}
    for number, (place, record) in enumerate(records, 1):
        try:
            name = stem if len(records) == 1 else f"{stem} #{number}"
            if claimed := _claimed(record):
                log = MessageList(name, claimed.request[claimed.wire.history_field])
                runs.append(_claimed_run(log, claimed, path, supplied))
            elif conversation := _conversation(record):
                log = MessageList(name, [*conversation.entries, *conversation.answer])
                runs.append(_dialect_run(log, conversation, path, supplied))
            else:
                problems += [] if isinstance(record, Damaged) else [f"{place} holds no list of messages"]
                continue
            roles |= log.unknown_roles
        except MALFORMED as error:
            problems.append(f"{place} holds damaged messages ({type(error).__name__}: {error})")
    if roles and not any(run.steps[1:] for run in runs):
        problems.append(_only_unknown_roles(list(roles)))
    return runs_of_file(runs, problems)


def _only_unknown_roles(roles: list[str]) -> str:
    return (
        f"no message has the role 'assistant'. Its roles, such as {', '.join(roles[:3])}, may be the names of agents, "
        "as in a dump of AutoGen or CrewAI, which does not show what each model was sent. Give one agent's messages "
        "the role 'assistant' and the others 'user', or record the agents with @runtape.trace"
    )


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


def _stray(line: int, value: Any) -> Damaged:
    if isinstance(value, Damaged):
        return value
    lost_its_role = isinstance(value, dict) and bool({"content", "tool_calls", "role"} & value.keys())
    return (Roleless if lost_its_role else Stray)(line, "is not a message")


def _is_record(value: Any) -> bool:
    try:
        return bool(_conversation(value) or _claimed(value))
    except MALFORMED:
        return True  # a format took it for its own, and what is wrong with it is reported when it is read


def _unwrapped(record: Any) -> Json:
    """The record, with the fields of a request that it holds among its own."""
    holder = record if isinstance(record, dict) else {"messages": record}
    if body := field_of(field_of(holder, "input", {}), "inputBodyJson", {}):  # Bedrock's log of invocations
        holder = without(holder, "input", "output") | body
        holder["response"] = field_of(record, "output", {}).get("outputBodyJson")
    for key in ("request", "body"):
        if isinstance(holder.get(key), dict) and not holder.keys() & _MESSAGE_LISTS:
            holder = without(holder, key) | holder[key]
    answer = parsed(field_of(holder, "response", {}).get("body", holder.get("response")))
    return holder | {"response": answer} if providers.format_of_response(answer) else holder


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


class _LoggedConversation(NamedTuple):
    key: str
    entries: list[Any]
    response: Json | None
    rest: Json
    """The record's other fields."""

    @property
    def answer(self) -> list[Json]:
        """The messages of the response, unless the logger has put them at the end of the list too."""
        said = providers.messages_of_response(self.response) if self.response else []
        last = list(filter(None, map(as_message, self.entries[-len(said) :]))) if said else []
        return [] if as_chat(last) == as_chat(filter(None, map(as_message, said))) else said


def _conversation(record: Any) -> _LoggedConversation | None:
    holder = _unwrapped(record)
    api = providers.format_of_response(holder.get("response"))
    for key in _MESSAGE_LISTS:
        entries = parsed(holder.get(key))
        if key == "input" and api == RESPONSES and isinstance(entries, str):
            entries = [{"role": "user", "content": entries}]
        if isinstance(entries, list) and any(as_message(entry) and not _conversation(entry) for entry in entries):
            rest = without(holder, key, *(["response"] if api else []))
            return _LoggedConversation(key, entries, holder["response"] if api else None, rest)
    return None


class _Placed(NamedTuple):
    place: int
    """That of the logged message which it comes from."""
    message: Json
    model: Any = None


def _feed(history: History, log: MessageList, placed: list[_Placed], role: str, wire: str, last: Json | None) -> None:
    """Feeds the messages, of which those with this role are replies. `last` is the response of the final reply."""

    def reply_of(pair: tuple[int, _Placed]) -> int | None:
        i, message = pair[0], pair[1].message
        said = message.get("role", "" if str(message.get("type")).endswith("_output") else "assistant")
        return None if said != role else i if wire == CHAT else -1  # only in chat is a reply one message

    marked = 0
    for reply, group in groupby(enumerate(placed), reply_of):
        turn = [each for _, each in group]
        for place in range(marked, (marked := max(marked, turn[0].place + 1))):
            log.mark(history, place)
        if reply is None:
            for each in turn:
                history.add(each.message)
        else:
            model = turn[0].model if isinstance(turn[0].model, str) else None
            said = [each.message for each in turn]
            history.reply(said, model=model, response=last if turn[-1] is placed[-1] else None)
    for place in range(marked, len(log.messages) + 1):
        log.mark(history, place)


def _dialect_run(log: MessageList, conversation: _LoggedConversation, path: Path, supplied: Supplied) -> Run:
    """Makes the run of messages of OpenAI, Anthropic or a framework, in whatever form a logger left them."""
    logged, rest, response = log.messages, conversation.rest, conversation.response
    tools = [tool for _, tool in objects(parsed(rest.get("tools")))]
    model = rest.get("model") or next((m["model"] for m in (*logged, response or {}) if m.get("model")), None)
    wire = _wire(logged, conversation, supplied.tools or tools, str(supplied.model or model))
    log.check(wire)
    history = History(log.run_id, log.name, wire, supplied)
    rarer = {key: rest[key] for key, kind in _RARER_SETTINGS[wire].items() if isinstance(rest.get(key), kind)}
    settings = providers.settings_for(wire, rest | {"model": model}) | rarer | field_of(rest, "extra_body", {})
    history.configure(settings | {"tools": providers.tools_for(wire, tools) or None})

    first, system = 0, rest.get("system") or rest.get("instructions" if wire == RESPONSES else "system_prompt")
    opens_with_system = logged[0].get("role") == "system"
    is_said_twice = bool(system) and wire == CHAT and opens_with_system
    if wire == ANTHROPIC and not system and opens_with_system:
        first, system = 1, logged[0].get("content")
    if system and wire != CHAT:
        history.configure({providers.SYSTEM[wire]: system})
    elif system and not opens_with_system:
        history.replace(as_chat([{"role": "system", "content": system}]))

    placed = _in_chat(logged) if wire == CHAT else [_Placed(i, _for_request(m, wire)) for i, m in enumerate(logged)]
    if not rest.get("model"):
        placed = [each._replace(model=logged[each.place].get("model")) for each in placed]
    last = response if providers.format_of_response(response) == wire else None
    _feed(history, log, placed[first:], "assistant", wire, last)
    used = {*providers.SETTINGS[wire], *settings, providers.SYSTEM.get(wire)}
    used |= {*(["tools"] if tools or not rest.get("tools") else []), *([] if is_said_twice else ["system"])}
    return history.run(path, log.problems, {key: value for key, value in rest.items() if key not in used})


def _in_chat(logged: list[Json]) -> list[_Placed]:
    placed: list[_Placed] = []
    for place, message in enumerate(logged):
        if "role" not in message and placed and placed[-1].message["role"] == "assistant":
            before = placed.pop()  # a Responses call belongs to the reply before it
            joined, *others = as_chat([before.message, message])
            placed += [before._replace(message=joined), *(_Placed(place, each) for each in others)]
        else:
            placed += [_Placed(place, each) for each in as_chat([message])]
    pair_results([each.message for each in placed])
    return placed


def _claimed_run(log: MessageList, claimed: _Claimed, path: Path, supplied: Supplied) -> Run:
    """Makes the run of messages that stay in their own format, which reads them."""
    wire, request, record = claimed
    messages = [m | {"role": wire.model_role} if m["role"] == "assistant" else m for m in log.messages]
    response = record.get("response")
    last = wire.recognise(response) if isinstance(response, dict) else None
    settings = without(request, wire.history_field)
    routed = wire.from_http(unquote(urlsplit(field_of(record, "url", "")).path), {})
    model = wire.model(settings) or wire.model(routed) or wire.identity(last or {})[1]
    history = History(log.run_id, log.name, wire.name, supplied)
    history.configure(wire.with_settings(settings, {"model": model}) if model else settings)
    _feed(history, log, [_Placed(*pair) for pair in enumerate(messages)], wire.model_role, wire.name, None)
    if last:
        history.reply([], response=last)
    taken = {*map(to_camel, request), "messages", "config", "url", "headers", *(["response"] if last else [])}
    return history.run(path, log.problems, {key: value for key, value in record.items() if to_camel(key) not in taken})


def _wire(messages: list[Json], conversation: _LoggedConversation, tools: list[Json], model: str) -> str:
    """The format that the messages show, or else the one that the rest of the record suggests."""
    rest = conversation.rest
    if dialect := dialect_of(messages):
        return dialect
    if any("parts" in message or message.get("type") not in (None, "message") for message in messages):
        return CHAT
    if answered_in := providers.format_of_response(conversation.response):
        return answered_in
    if conversation.key == "input" and rest.get("instructions"):
        return RESPONSES
    if any("input_schema" in tool for tool in tools):
        return ANTHROPIC
    like_chat = any("function" in tool for tool in tools) or any(m.get("role") == "system" for m in messages)
    if not like_chat and (model.startswith("claude") or ("system" in rest and not model.startswith("gpt"))):
        return ANTHROPIC
    return CHAT


def _for_request(message: Json, wire: str) -> Json:
    """Gives the message as a request holds it.

    Loggers add fields of their own, and SDKs null ones, which a provider would refuse.
    """
    kept = _ITEM_FIELDS[:2] if wire == ANTHROPIC else _ITEM_FIELDS if "role" in message else tuple(message)
    clean = {key: value for key, value in message.items() if key in kept and value is not None}
    if isinstance(clean.get("content"), list):
        text = "text" if wire == ANTHROPIC else "output_text" if message.get("role") == "assistant" else "input_text"
        parts = (p if isinstance(p, dict) else {"type": text, "text": as_text(p)} for p in clean["content"])
        clean["content"] = list(map(without_nulls, parts))
    return clean
