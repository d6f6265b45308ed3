"""A model call as someone else logged it, and the request and the response that follow from that."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Usage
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
from runtape_sdk.store.importers.steps import UNKNOWN_MESSAGE, foreign_part, response_fields
from runtape_sdk.store.importers.supplied import NO_MODEL, NO_TOOLS, Supplied
from runtape_sdk.wire.base import objects
from runtape_sdk.wire.formats import wire_format

# How a tracer that logs a function's arguments writes one that was left out, and one that is a class.
_NOT_GIVEN = re.compile(r"NOT_GIVEN|<(?:openai|anthropic)\.[\w.]*(?:Omit|NotGiven) object at \w+>")
_A_CLASS = "<class '"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CLIENT_OPTIONS = ("extra_headers", "extra_query", "extra_body", "timeout", "betas", "api_key")
_PARTS = {
    CHAT: ("text", "refusal", "image_url", "input_audio", "file", "thinking"),
    RESPONSES: ("text", "refusal", "image_url", "input_image", "input_audio", "input_file"),
    ANTHROPIC: ("text", "image_url", "document", "search_result", "container_upload", "tool_reference"),
}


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
                self.missing.append(UNKNOWN_MESSAGE)

    def take_output(self, output: Any) -> None:
        if providers.format_of_response(output):
            self.response = output
        elif messages := list(filter(None, map(as_message, output if isinstance(output, list) else [output]))):
            self.output = messages
        elif output is not None:
            self.output = [{"role": "assistant", "content": output if isinstance(output, str) else [output]}]

    @property
    def wire(self) -> str:
        return self.wire_given(dialect_of(self.messages or ()))

    def wire_given(self, dialect: str | None) -> str:
        """The wire format to resend in, if the history is in this dialect."""
        if known := providers.format_of_response(self.response) or self.api:
            return known
        if dialect in (ANTHROPIC, RESPONSES):
            return str(dialect)
        is_anthropic = self.provider.startswith("anthropic") or any("input_schema" in tool for tool in self.tools)
        return ANTHROPIC if is_anthropic else CHAT

    @property
    def reply(self) -> Json | None:
        """The reply, as a chat message."""
        return next(
            iter(as_chat(providers.messages_of_response(self.response) if self.response else self.output)), None
        )

    @property
    def has_request(self) -> bool:
        """Whether its request is on record.

        One message and no model's name may be only the argument of a function that someone traced as a call.
        """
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
                self.take_reply(reply, other.finish)
        return self

    def take_reply(self, reply: Json, finish: str | None) -> None:
        """Takes the reply from a chat message."""
        self.output, self.finish = [reply], finish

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
        if (wire := self.wire) == RESPONSES and has_reasoning_items(self.output):
            return named | providers.response_of(wire, self.output, self.finish, self.usage)
        return named | providers.response_for(wire, reply, self.finish, self.usage)

    def chat(self) -> list[Json]:
        """Everything that the model read, in the common form."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        if isinstance(self.system, list) and any("content" in part for _, part in objects(self.system)):
            system = [{"role": "system", "parts": self.system}]
        opening, chat = as_chat(system), as_chat(self.messages or ())
        return chat if opening == chat[:1] else opening + chat  # some tracers write it in both places

    def whole(self) -> Self:
        """The call with all of its history in `messages`. That takes time in step with the history's length."""
        chain: list[LoggedCall] = [self]
        while before := chain[-1].follows:
            chain.append(before)
        return replace(self, follows=None, messages=[each for call in reversed(chain) for each in call.messages or ()])

    @property
    def is_in_wire_form(self) -> bool:
        """Whether the messages can be sent as they are."""
        wire, messages = self.wire, self.messages or []
        fits = wire != CHAT and dialect_of(messages) == wire
        return self.verbatim or (fits and (messages[0].get("role") != "system" or has_reasoning_items(messages)))

    def request(self) -> tuple[Json, list[str]]:
        """The request with the call's own messages, and what it lacks."""
        if not self.is_in_wire_form:
            return self.request_with(*converted_history(self.chat(), self.wire))
        system = {providers.SYSTEM.get(self.wire, "system"): self.system} if self.system else {}
        return self.request_with({wire_format(self.wire).history_field: self.messages or []} | system, [])

    def request_with(self, history: Json, lacks: list[str]) -> tuple[Json, list[str]]:
        """The request with these fields for its messages, and what it lacks, beginning with `lacks`."""
        wire, messages = self.wire, self.messages or []
        roles = [] if self.verbatim else [m["role"] for m in messages if m.get("role", "user") not in _ROLES]
        lacks += [f"a message with the role {role!r:.40} in a form that the API takes" for role in dict.fromkeys(roles)]
        settings = self.settings if self.verbatim else providers.settings_for(wire, self.settings)
        classes = [key for key, value in settings.items() if isinstance(value, str) and value.startswith(_A_CLASS)]
        lacks += [f"its {key}, of which the tracer kept only a class's name" for key in classes]
        usual = {"max_tokens": providers.USUAL_MAX_TOKENS} if wire == ANTHROPIC else {}
        as_sent = self.verbatim and wire == RESPONSES and all("function" not in tool for tool in self.tools)
        tools = {"tools": self.tools if as_sent else providers.tools_for(wire, self.tools)} if self.tools else {}
        return usual | settings | history | tools, lacks


def has_reasoning_items(messages: list[Json]) -> bool:
    return any(message.get("type") == "reasoning" for message in messages)


def converted_history(chat: list[Json], wire: str, start: int = 0) -> tuple[Json, list[str]]:
    """The fields of a request that hold these messages, and what they lack. `start` messages come before them."""
    lacks = [*filter(None, [pair_results(chat, start)]), *_foreign_parts(chat, wire)]
    return providers.history_for(wire, chat), lacks


def _foreign_parts(chat: list[Json], wire: str) -> list[str]:
    parts = [part for message in chat for _, part in objects(message.get("content"))]
    # Of a document, some tracers keep only the type.
    kinds = {str(part.get("type")) for part in parts if part.get("type") not in _PARTS[wire] or len(part) == 1}
    return list(map(foreign_part, sorted(kinds)))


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
