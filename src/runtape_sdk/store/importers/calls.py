"""A model call as someone else logged it, made into a step that can be resent, or that says why it cannot."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from runtape_sdk.core.data import Json, is_blob, scalars
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.redaction import placeholder_in, redact_text, redact_value
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Deferred, Endpoint
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    as_chat,
    as_message,
    dialect_of,
    pair_results,
)
from runtape_sdk.store.text import read_json
from runtape_sdk.wire.base import Turn, objects
from runtape_sdk.wire.formats import wire_format

Tools = Sequence[Json] | str | PathLike[str]

NO_MODEL = "the model's name (pass model=, or --model)"
_TOOLS_WANTED = "The tools must be a list of tool definitions, each with a `name` and its schema in `parameters`"
NO_TOOLS = "the tools' definitions (pass tools=, or --tools)"
NO_MESSAGES = "its messages (turn on content capture in the tracer)"
NO_MAX_TOKENS = f"The record has no max_tokens, which this API needs, so reruns ask for {providers.USUAL_MAX_TOKENS}."

# What tracers put in place of content.
_STAND_INS = {
    "__REDACTED__": "content that the tracer was set to hide",
    "redacted-by-litellm": "content that the tracer was set to hide",
    "<fully masked due to failed mask function>": "content that the tracer was set to hide",
    "[Scrubbed due to '": "content that Logfire scrubbed",
    "<truncated due to size exceeding limit>": "content that Langfuse cut for its size",
    "<not serializable>": "a value that the tracer could not write",
    "@@@langfuseMedia:": "media that Langfuse keeps apart from the trace",
    "mlflow-attachment://": "media that MLflow keeps apart from the trace",
    "braintrust_attachment": "media that Braintrust keeps apart from the trace",
}
_STAND_IN = re.compile("|".join(map(re.escape, _STAND_INS)))
# How a tracer that logs a function's arguments writes one that was left out, and one that is a class.
_NOT_GIVEN = re.compile(r"NOT_GIVEN|<(?:openai|anthropic)\.[\w.]*(?:Omit|NotGiven) object at \w+>")
_A_CLASS = "<class '"
_NO_REASONING = "The reasoning in its history is on record in a form that the API does not take, and is left out."
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_THOUGHT_FIELDS = ("content", "text", "thinking", "reasoning", "encrypted_content", "data")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_CLIENT_OPTIONS = ("extra_headers", "extra_query", "extra_body", "timeout", "betas", "api_key")
_PARTS = {
    CHAT: ("text", "refusal", "image_url", "input_audio", "file", "thinking"),
    RESPONSES: ("text", "refusal", "image_url", "input_image", "input_audio", "input_file"),
    ANTHROPIC: ("text", "image_url", "document", "search_result", "container_upload", "tool_reference"),
}


@dataclass(frozen=True)
class Supplied:
    """What a user supplies for a log that lacks it."""

    model: str | None = None
    tools: list[Json] | None = None

    @classmethod
    def of(cls, model: str | None, tools: Tools | None) -> Self:
        """`tools` is a list of tool definitions, or the path of a JSON file that holds one."""
        found: Any = tools
        if isinstance(tools, str | PathLike):
            values = read_json(Path(tools), lambda why: BadOption(f"Cannot read the tools in {tools}: {why}."))
            if not values:
                raise BadOption(f"Cannot read the tools in {tools}: it is empty. If there are none, write [] in it.")
            found = values[0] if len(values) == 1 else values
            found = found.get("tools", [found]) if isinstance(found, dict) else found
        if found is None:
            return cls(model)
        if not isinstance(found, list | tuple):
            raise BadOption(f"{_TOOLS_WANTED}, not {found!r:.80}.")
        for number, tool in enumerate(found, 1):
            if not _is_tool(tool):
                raise BadOption(f"{_TOOLS_WANTED}. Item {number} is {tool!r:.120}.")
        return cls(model, list(found))


def _is_tool(value: Any) -> bool:
    """False also for a function whose schema lies under a key that is not read, since it would be sent without one."""
    if not isinstance(value, dict) or not {"type", "name"} & value.keys():
        return False
    if (function := providers.function_of(value)) is None:
        return value.get("type") not in ("function", "object")  # any other type is the provider's own tool
    given = value["function"] if isinstance(value.get("function"), dict) else value
    return "parameters" in function or not any(isinstance(it, dict) and "properties" in it for it in given.values())


def digest(text: str, length: int) -> str:
    """Makes an id from content, so that it is the same each time a file is read."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


class Redactor:
    """Redacts as the recorder does. Each text is searched once, though every later request repeats it."""

    def __init__(self) -> None:
        self._text = cache(lambda text: text if is_blob(text) else redact_text(text))

    def __call__(self, value: Any) -> Any:
        return redact_value(value, self._text)


@dataclass
class LoggedCall:
    messages: list[Json] | None = None
    system: Any = None
    tools: list[Json] = field(default_factory=list)
    settings: Json = field(default_factory=dict)
    verbatim: bool = False
    """The messages, tools and settings are the request's own, and not a tracer's account of them."""
    response: Json | None = None
    output: list[Json] = field(default_factory=list)
    """The reply's messages, where the provider's own response is not on record."""
    response_id: str | None = None
    finish: str | None = None
    usage: Usage | None = None
    api: str | None = None
    provider: str = ""
    base_url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    follows: "LoggedCall | None" = None
    """The call whose history this one goes on with. `messages` then holds only what came after that call's own."""
    as_sent: Json | None = None
    """The request as it went out, where that points at history which the provider held."""
    seen: tuple[bool, tuple[str, ...]] = (False, ())
    """Whether its whole history holds a secret, and what that lacks. `model_fields` sets it for those that follow."""

    def take_request(self, request: Json) -> None:
        """Take what an object in the shape of a request holds."""
        history = request.get("messages", request.get("input"))
        self.take_messages([{"role": "user", "content": history}] if isinstance(history, str) else history)
        self.tools = [tool for _, tool in objects(request.get("tools"))] or self.tools
        taken = ("messages", "input", "system", "instructions", "tools", *_CLIENT_OPTIONS)
        given = {key: v for key, v in request.items() if not (isinstance(v, str) and _NOT_GIVEN.fullmatch(v))}
        self.system = given.get("system") or given.get("instructions") or self.system
        self.settings |= {key: value for key, value in given.items() if key not in taken}
        self.settings |= request["extra_body"] if isinstance(request.get("extra_body"), dict) else {}
        if isinstance(request.get("betas"), list):
            self.headers["anthropic-beta"] = ",".join(map(str, request["betas"]))
        if "input" in request and "messages" not in request:
            self.api = self.api or RESPONSES

    def take_messages(self, entries: Any) -> None:
        if isinstance(entries, list) and (messages := list(filter(None, map(as_message, entries)))):
            self.messages = messages
            if len(messages) < len(entries):
                self.missing.append("a message in a form that is not known")

    def take_output(self, output: Any) -> None:
        if providers.format_of_response(output):
            self.response = output
        elif messages := list(filter(None, map(as_message, output if isinstance(output, list) else [output]))):
            self.output = messages
        elif output is not None:
            self.output = [{"role": "assistant", "content": output if isinstance(output, str) else [output]}]

    @property
    def wire(self) -> str:
        known = providers.format_of_response(self.response) or self.api
        if known or (dialect := dialect_of(self.messages or ())) in (ANTHROPIC, RESPONSES):
            return known or str(dialect)
        is_anthropic = self.provider.startswith("anthropic") or any("input_schema" in tool for tool in self.tools)
        return ANTHROPIC if is_anthropic else CHAT

    @property
    def reply(self) -> Json | None:
        """As a chat message."""
        return next(
            iter(as_chat(providers.messages_of_response(self.response) if self.response else self.output)), None
        )

    @property
    def has_request(self) -> bool:
        """One message and no model's name may be only the argument of a function that someone traced as a call."""
        return len(self.messages or ()) > (0 if self.settings.get("model") else 1)

    def filled_from(self, other: "LoggedCall", with_outcome: bool) -> "LoggedCall":
        """The call, with what it lacks taken from another span of the same call."""
        if not self.messages and other.has_request:
            request = replace(
                other, missing=list(other.missing), notes=list(other.notes), settings=dict(other.settings)
            )
            return request if with_outcome else replace(request, response=None, output=[], usage=None)
        self.settings["model"] = self.settings.get("model") or other.settings.get("model")
        if not (self.tools or self.verbatim):
            self.tools = other.tools
        if with_outcome:
            self.usage = self.usage or other.usage
            if not self.reply and (reply := other.reply):
                self.output, self.finish = [reply], other.finish
        return self

    def checked(self) -> Self:
        """Raises now for a malformed record, while it is known which line is at fault."""
        _ = self.request(), self.chat(), self.reply, response_fields(self.wire, self.whole_response())
        return self

    def whole_response(self) -> Json | None:
        if self.response:
            if self.response.get("usage") or not self.usage:
                return self.response
            counted = providers.response_for(self.wire, {"role": "assistant"}, usage=self.usage)
            return self.response | {"usage": counted["usage"]}
        if not (reply := self.reply):
            return None
        named = {"id": self.response_id} if self.response_id else {}
        if (wire := self.wire) == RESPONSES and _has_reasoning_items(self.output):
            return named | providers.response_of(wire, self.output, self.finish, self.usage)
        return named | providers.response_for(wire, reply, self.finish, self.usage)

    def chat(self) -> list[Json]:
        """Everything that the model read, in the common form."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        if isinstance(self.system, list) and any("content" in part for _, part in objects(self.system)):
            system = [{"role": "system", "parts": self.system}]
        opening, chat = as_chat(system), as_chat(self.messages or ())
        return chat if opening == chat[:1] else opening + chat  # some tracers write it in both places

    def request(self) -> tuple[Json, list[str]]:
        """The request with the call's own messages, and what those lack."""
        wire, messages, lacks = self.wire, self.messages or [], []
        fits = wire != CHAT and dialect_of(messages) == wire
        if self.verbatim or (fits and (messages[0].get("role") != "system" or _has_reasoning_items(messages))):
            history = {providers.HISTORY[wire]: messages}
            history |= {providers.SYSTEM.get(wire, "system"): self.system} if self.system else {}
        else:
            chat = self.chat()
            lacks = [*filter(None, [pair_results(chat)]), *foreign_parts(chat, wire)]
            history = providers.history_for(wire, chat)
        roles = [] if self.verbatim else [m["role"] for m in messages if m.get("role", "user") not in _ROLES]
        lacks += [f"a message with the role {role!r:.40} in a form that the API takes" for role in dict.fromkeys(roles)]
        settings = self.settings if self.verbatim else providers.settings_for(wire, self.settings)
        classes = [key for key, value in settings.items() if isinstance(value, str) and value.startswith(_A_CLASS)]
        lacks += [f"its {key}, of which the tracer kept only a class's name" for key in classes]
        usual = {"max_tokens": providers.USUAL_MAX_TOKENS} if wire == ANTHROPIC else {}
        as_sent = self.verbatim and wire == RESPONSES and all("function" not in tool for tool in self.tools)
        tools = {"tools": self.tools if as_sent else providers.tools_for(wire, self.tools)} if self.tools else {}
        return usual | settings | history | tools, lacks

    def whole_request(self) -> Json:
        """The request with the history of the calls that it follows. Holding each whole would take quadratic time."""
        chain = [self]
        while before := chain[-1].follows:
            chain.append(before)
        if len(chain) == 1:
            return self.request()[0]
        if self.as_sent is None:
            messages = [message for call in reversed(chain) for message in call.messages or ()]
            return replace(self, messages=messages).request()[0]
        turns = [Turn(call.as_sent or call.request()[0], call.whole_response() or {}) for call in reversed(chain[1:])]
        key = providers.HISTORY[self.wire]
        return self.request()[0] | {key: wire_format(self.wire).rebuild(self.as_sent, turns, None).request[key]}


def _has_reasoning_items(messages: list[Json]) -> bool:
    return any(message.get("type") == "reasoning" for message in messages)


def foreign_parts(chat: list[Json], wire: str) -> list[str]:
    parts = [part for message in chat for _, part in objects(message.get("content"))]
    # Of a document, some tracers keep only the type.
    kinds = {str(part.get("type")) for part in parts if part.get("type") not in _PARTS[wire] or len(part) == 1}
    return [f"a part of type {kind!r} in a form that the API takes" for kind in sorted(kinds)]


def hidden_in(value: Any) -> list[str]:
    """What a tracer took out of this content and left a mark for."""
    marks = (mark for text in scalars(value) if isinstance(text, str) for mark in _STAND_IN.findall(text))
    return list(dict.fromkeys(_STAND_INS[mark] for mark in marks))


def complete(calls: list[LoggedCall], supplied: Supplied) -> None:
    """Fill in what the user supplied for one run's calls, and name what is still absent."""
    # Where some calls have tools on record, a call without them was sent without them.
    recorded = any(call.tools or call.settings.get("functions") for call in calls)
    asks = [bool(call.reply and call.reply.get("tool_calls")) for call in calls]
    used = any(asks) or (not recorded and any(m.get("tool_calls") for call in calls for m in call.chat()))
    for call, asked in zip(calls, asks, strict=True):
        if not call.settings.get("model"):
            call.settings["model"] = supplied.model
            call.missing += [] if supplied.model else [NO_MODEL]
        if not call.tools and (asked or not recorded):
            call.tools = supplied.tools or []
            call.missing += [NO_TOOLS] if used and not call.tools else []


def follow_responses(calls: list[LoggedCall]) -> None:
    """Put back the history that the provider held, from earlier calls in the same file. Oldest first."""
    answered: dict[str, LoggedCall] = {}
    items: dict[str, Json] = {}
    for call in calls:
        if not call.messages or call.wire == CHAT:
            continue
        wire, request = wire_format(call.wire), call.request()[0]
        if held := wire.held_ids(request):
            before = answered.get(held[0])
            # Its history is left out here, so that the result is only what this call adds to it.
            turns = (
                [Turn(before.request()[0] | {wire.history_field: []}, before.whole_response() or {})] if before else []
            )
            known = [items[name] for name in held if name in items]
            rebuilt = wire.rebuild(request, [Turn({"input": known}, {}), *turns], None)
            if rebuilt.request is not request:
                history = [items.get(str(m.get("id")), m) if m.get("id") in held else m for m in call.messages]
                call.follows, call.as_sent = before, request | {wire.history_field: history} if before else None
                call.settings, call.verbatim = {}, True
                call.take_request(rebuilt.request)
            call.missing += rebuilt.missing
            if rebuilt.unseen_start:
                call.missing.append(f"the start of conversation {rebuilt.unseen_start}, which the provider holds")
        if not call.missing and (response := call.whole_response()):
            answered[str(response.get("id"))] = call
            listed = [*call.messages, *(item for _, item in objects(response.get("output")))]
            items |= {str(item["id"]): item for item in listed if "id" in item}


def model_fields(call: LoggedCall, redact: Redactor) -> Json:
    """The fields of the call's step."""
    wire, missing, notes = call.wire, list(call.missing), list(call.notes)
    response = redact(call.whole_response())
    fields: Json = {"redacted": bool(placeholder_in(response))}
    notes += [f"The reply on record lacks {lack}." for lack in hidden_in(response)]
    if call.messages:
        request, lacks = call.request()
        texts = [text for text in scalars(redact(request)) if isinstance(text, str)]
        had_secret, lacked = call.follows.seen if call.follows else (False, ())
        call.seen = (
            had_secret or bool(placeholder_in(texts)),
            tuple(dict.fromkeys([*lacked, *lacks, *hidden_in(texts)])),
        )
        missing += call.seen[1]
        fields["redacted"] |= call.seen[0]
        fields["given"] = Deferred(partial(_request, call, redact))
        notes += [NO_MAX_TOKENS] if wire == ANTHROPIC and "max_tokens" not in call.settings else []
        lost = set() if call.verbatim else _thoughts_in(call.messages).difference(texts)
        notes += (
            [_NO_REASONING]
            if lost and not any("reasoning_content" in m for _, m in objects(request.get("messages")))
            else []
        )
    elif not set(missing) - {NO_MODEL, NO_TOOLS}:
        missing.insert(0, NO_MESSAGES)
    if call.provider and not call.base_url and not call.provider.startswith(("openai", "anthropic")):
        notes.append(f"The call went to {call.provider}, at an address that is not on record. Pass base_url=.")
    return fields | {
        "kind": "model",
        "name": redact(str(call.settings.get("model") or "model")),
        "endpoint": Endpoint(format=wire, base_url=_bare(call.base_url), headers=call.headers),
        "missing": tuple(dict.fromkeys(missing)),
        "notes": tuple(notes),
        **response_fields(wire, response),
    }


def _thoughts_in(messages: list[Json]) -> set[str]:
    """The text of the reasoning parts, or their sealed form."""
    parts = [part for m in messages for _, part in objects(m.get("parts", m.get("content")))]
    found = (p.get(key) for p in parts if p.get("type") in _THOUGHTS for key in _THOUGHT_FIELDS)
    return {text for text in found if text and isinstance(text, str)}


def response_fields(wire: str, response: Json | None) -> Json:
    if not response:
        return {}
    reader = wire_format(wire)
    return {"result": response, "reply": next(iter(reader.replies(response)), None), "usage": reader.usage(response)}


def _request(call: LoggedCall, redact: Redactor) -> Any:
    return redact({key: value for key, value in call.whole_request().items() if value is not None})


def _bare(url: str | None) -> str | None:
    """Without a user, a password or a query, which may be credentials."""
    if not url:
        return None
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
