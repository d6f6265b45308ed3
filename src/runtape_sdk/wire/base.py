"""`WireFormat`, the base class that holds all that is known of one provider API, and helpers for reading its JSON."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.fragments import Fragment, cut_up, lengths_in
from runtape_sdk.wire.framing import SSE, sse_body, sse_events

T = TypeVar("T", str, int, Json, list[Any])

Role = Literal["system", "user", "assistant", "arguments", "result", "description"]
FinishKind = Literal["stop", "length", "content_filter", "error", "unfinished"]
EditItems = Callable[[list[Json]], list[Json]]

SAMPLING = ("temperature", "top_p", "top_k", "seed", "random_seed")
MCP_SERVER = "the MCP server "
"""What stands before a server's name among the hosted tools."""
EMPTY = "(empty)"
"""Stands in for a whole message: providers refuse blank ones, and dropping one can break the order of turns."""

_UNSUPPORTED = re.compile(r"unsupported|n(o|')t support|deprecated|unknown|unrecognized|not (permitt|allow)ed", re.I)
_SEALS = ("signature", "thought_signature", "thoughtSignature", "encrypted_content", "reasoning_opaque")
_SEALED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_USERS_DATA = ("input", "args", "arguments", "response", "json")


class Exchange(NamedTuple):
    """A tool call in a request's history, with its result."""

    call: ToolCall
    call_path: JsonPath
    result_path: JsonPath


class Slot(NamedTuple):
    """A place in a request that holds content."""

    path: JsonPath
    """The keys and indexes that lead to it in the request."""
    role: Role
    """Whose text it is: `system`, `user`, `assistant`, `arguments`, `result` or `description`."""
    label: str
    """How a report names the place."""
    exchange: Exchange | None = None
    """The tool call that it belongs to, if any."""
    form: Literal["text", "json", "attachment", "enum"] = "text"
    """`json` is a value that is not a string, such as arguments as an object. `attachment` is an image or file.
    `enum` is a schema's list of allowed values."""
    is_reasoning: bool = False
    """Whether it is the model's earlier reasoning, in plain text. What is signed or encrypted is never a slot."""


class Turn(NamedTuple):
    """An earlier model call, from which history that the provider holds can be rebuilt."""

    request: Json | Callable[[], Any]
    """The request, or a function that builds it."""
    response: Json
    added: Json | None = None
    """What happened to its conversation since the call before: `created`, and `items` put in without a model call."""

    def sent(self) -> Json | None:
        request = self.request() if callable(self.request) else self.request
        return request if isinstance(request, dict) else None


class Rebuilt(NamedTuple):
    request: Json
    missing: tuple[str, ...] = ()
    """What the provider held and no earlier call shows."""
    unseen_start: str | None = None
    """A conversation that began before recording did, and so may hold more than the request now shows."""


class WireFormat(ABC):
    """The base class that describes one provider API: how to read and edit its requests and responses.

    A subclass sets `name`, which is stored with each call, and `provider`, as the price list spells it. It writes
    `slots`, `hosted_tools`, `replies` and `response_for`. All else has a default, to override only where the API
    differs. No method may change what it is given. A run whose format is not installed still opens, and its reruns are
    refused.
    """

    name: ClassVar[str]
    """Stored with each recorded call, and part of each cache key."""
    provider: ClassVar[str]
    """As `gen_ai.provider.name` and the price list have it."""
    path: ClassVar[str] = ""
    """The route, relative to a client's base URL."""
    routes: ClassVar[str] = ""
    """A pattern for the end of a model call's decoded path, where that is not `path`. The base URL stands before it."""
    setting_paths: ClassVar[Mapping[str, JsonPath]] = {}
    """Where each setting lies that is not a top-level field of the same name. `n` names the batch size."""
    stream_settings: ClassVar[Sequence[str]] = ("stream",)
    """The settings that choose how the response is delivered, and not what it says."""
    usage_in_stream: ClassVar[Mapping[str, Any]] = {}
    """The settings without which a stream would not report its usage."""
    usage_paths: ClassVar[Mapping[str, JsonPath]] = {}
    """Where a response has each field of `Usage`."""
    finish_reasons: ClassVar[Mapping[str, FinishKind]] = {}
    """What each of the provider's finish reasons means: `stop`, `length`, `content_filter`, `error` or `unfinished`."""
    text_fields: ClassVar[Sequence[str]] = ("text", "content")
    """The keys under which a response has the reply's text."""
    schema_field: ClassVar[str] = "parameters"
    """The key under which a tool's definition has its JSON Schema."""
    response_schema_paths: ClassVar[Sequence[JsonPath]] = ()
    """Where a request may have the schema of a structured reply."""
    history_field: ClassVar[str] = "messages"
    """The key under which a request has its messages."""
    kept_headers: ClassVar[Sequence[str]] = ()
    """The headers to record and resend. No others are kept, since they may be credentials."""
    kept_query: ClassVar[Sequence[str]] = ()
    """The same for query parameters."""
    upstream_fields: ClassVar[Sequence[str]] = ("api_base", "base_url", "user_config")
    """By these a request tells a gateway such as LiteLLM where to send it, and with it the gateway's own key."""

    # Content

    @abstractmethod
    def slots(self, request: Json) -> list[Slot]:
        """Return every place that holds content, in reading order.

        The request may lack any field, or earlier messages.
        """

    def exchanges(self, request: Json) -> list[Exchange]:
        """The tool calls in the request's history, with their results."""
        return list({slot.exchange.call_path: slot.exchange for slot in self.slots(request) if slot.exchange}.values())

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        """The request without calls of which an edit has left nothing. By default they stay, emptied."""
        return request

    def text_in_place_of(self, attachment: Json, text: str) -> Json:
        return {"type": "text", "text": text}

    def with_rule(self, request: Json, rule: str) -> Json:
        """Return the request with a rule at the end of its system prompt."""
        paths = [slot.path for slot in self.slots(request) if slot.role == "system" and slot.form == "text"]
        if not paths:
            raise CannotReplay(f"This request has no system prompt, and the format {self.name} cannot add one.")
        return self._changed(request, paths[-1], f"{get_at(request, paths[-1])}\n\n{rule}")

    def has_sealed_reasoning(self, request: Json) -> bool:
        """Whether the history holds reasoning that is signed or encrypted, and so cannot be edited."""
        return is_sealed(request.get(self.history_field))

    def tidy(self, request: Json) -> Json:
        """Return an edited request, with whatever the provider would refuse put right."""
        return request

    # Settings

    def setting_path(self, request: Json, name: str) -> JsonPath:
        """Where a request has a setting, or would have it."""
        return self.setting_paths.get(name, (name,))

    def settings(self, request: Json, *names: str) -> Json:
        """Those of the named settings that a request has."""
        found = {}
        for name in names:
            with suppress(LookupError, TypeError):
                found[name] = get_at(request, self.setting_path(request, name))
        return found

    def with_settings(self, request: Json, values: Mapping[str, Any]) -> Json:
        """Return the request with these settings, each at its place in `setting_paths`."""
        for name, value in values.items():
            request = self._changed(request, self.setting_path(request, name), value)
        return request

    def without_settings(self, request: Json, *names: str) -> Json:
        for name in self.settings(request, *names):
            *outer, key = self.setting_path(request, name)
            request = self._changed(request, tuple(outer), without(get_at(request, tuple(outer)), str(key)))
        return request

    def model(self, request: Json) -> str:
        """Return the model that a request names, or the empty string."""
        return str(self.settings(request, "model").get("model") or "")

    def for_resend(self, request: Json) -> Json:
        """Return the request as a rerun sends it: for one sample, not streamed, and storing nothing at the provider."""
        return self.without_settings(request, *self.stream_settings, "n")

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """The request without what the provider complained of, where that is no part of the experiment.

        Reasoning models take no sampling settings, which matters when a rerun asks another model than the recorded.
        """
        keys = {name: self.setting_path(request, name)[-1] for name in SAMPLING if _UNSUPPORTED.search(complaint)}
        named = (name for name, key in keys.items() if re.search(rf"\b({name}|{key})\b", complaint))
        return self.without_settings(request, *named)

    def writes_cache(self, request: Json) -> bool:
        """Whether the request asks the provider to cache its prompt, which costs more."""
        return False

    # Tools

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        """Return each tool's definition, which has its `name` and `description`, with its path."""
        return [(("tools", i), tool) for i, tool in objects(request.get("tools"))]

    @abstractmethod
    def hosted_tools(self, request: Json) -> list[str]:
        """Return the tools that the provider itself would really run.

        A kind of tool that is not known counts as one.
        """

    def tool_slots(self, request: Json) -> list[Slot]:
        """Return the slots in the tools' definitions and the response's schema, for `slots` to begin with."""
        return [slot for slot in self._schema_slots(request) if slot.form == "text"]

    def enum_slots(self, request: Json) -> list[Slot]:
        """The enums of the tools' and the response's schemas."""
        return [slot for slot in self._schema_slots(request) if slot.form == "enum"]

    def _schema_slots(self, request: Json) -> Iterator[Slot]:
        for path, tool in self.tools(request):
            own = without(tool, "tools", "input_examples")  # a namespace's tools are listed by themselves
            yield from _slots_of_schema(own, path, str(tool.get("name") or tool.get("type")))
        for path in self.response_schema_paths:
            with suppress(LookupError, TypeError):
                yield from _slots_of_schema(get_at(request, path), path, "the response")

    def with_tools_reversed(self, request: Json) -> Json:
        """The request with its tools in the opposite order. One that is added along the history stays there."""
        paths = [path for path, _ in self.tools(request) if path[0] != self.history_field]
        lists = {path[:i] for path in paths for i, step in enumerate(path) if isinstance(step, int)}
        for path in sorted(lists, key=len, reverse=True):
            request = self._changed(request, path, get_at(request, path)[::-1])
        return request

    def tool_schemas(self, request: Json) -> dict[str, Json]:
        return {
            str(tool["name"]): tool.get(self.schema_field) or {} for _, tool in self.tools(request) if "name" in tool
        }

    def description_of(self, request: Json, tool: str) -> str | None:
        """None if the request does not offer the tool, or only as one that the provider defines."""
        path = self._definition(request, tool)
        return None if path is None else str(get_at(request, path).get("description") or "")

    def with_description(self, request: Json, tool: str, description: str) -> Json:
        path = self._definition(request, tool)
        return request if path is None else self._changed(request, (*path, "description"), description)

    def _definition(self, request: Json, name: str) -> JsonPath | None:
        own = ((path, tool) for path, tool in self.tools(request) if tool.get("type") in (None, "function", "custom"))
        return next((path for path, tool in own if tool.get("name") == name), None)

    # Responses

    @abstractmethod
    def replies(self, response: Json) -> list[Reply]:
        """Return what the model said, as one `Reply` for each sample. Return none for a body of another format."""

    @abstractmethod
    def response_for(self, reply: Reply, model: str) -> Json:
        """Return a response that says what the reply says."""

    def recognise(self, answer: Json) -> Json | None:
        """What a user's function answered, as a response of this format. None if it is in another."""
        return answer if self.replies(answer) else None

    def error(self, response: Json) -> Any:
        """Return the error that a response holds though its status was good, as when a stream broke off."""
        return response.get("error")

    def identity(self, response: Json) -> tuple[str, str]:
        """The response's id, and the model that gave it. Either may be empty."""
        return str(response.get("id") or ""), str(response.get("model") or "")

    def with_model(self, response: Json, model: str) -> Json:
        """The response as that model's."""
        return response | {"model": model} if "model" in response else response

    def usage(self, response: Json) -> Usage | None:
        """Return the response's token counts, by default from `usage_paths`. With None, tokens are estimated."""
        counts = {}
        for name, (*outer, key) in self.usage_paths.items():
            with suppress(LookupError, TypeError, AttributeError):
                counts[name] = tokens_in(get_at(response, tuple(outer)), str(key))
        return Usage(**counts) if counts else None

    def with_usage(self, response: Json, usage: Usage) -> Json:
        for name, path in self.usage_paths.items():
            response = self._changed(response, path, getattr(usage, name))
        return response

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        """The response had the model asked for these calls. Its text stays, unless the reply was text alone."""
        reply = self.replies(response)[0]
        return self.response_for(
            Reply(text=reply.text if reply.calls else "", calls=tuple(calls)), self.identity(response)[1]
        )

    def with_text(self, response: Json, old: str, new: str) -> Any:
        """The response with other text. Where that came in several blocks, the first gets it all."""
        left = [new]

        def walk(part: Any, key: str) -> Any:
            if isinstance(part, dict):
                return {name: walk(item, name) for name, item in part.items()}
            if isinstance(part, list):
                return [walk(item, key) for item in part]
            if key in self.text_fields and isinstance(part, str) and part and part in old:
                return new if part == old else left.pop() if left else ""
            return part

        return walk(response, "")

    def with_call_edited(self, body: Json, call_id: str | None, skip: int, edit: EditItems) -> Json:
        """A request or a response in which `edit` has dropped or repeated a call, and its result.

        `skip` earlier calls have the same id, or like this one have none.
        """
        for reply in self.replies(body)[:1]:
            calls: list[Json] = [each.model_dump() for each in reply.calls]
            for at in [i for i, each in enumerate(reply.calls) if each.id == call_id][skip : skip + 1]:
                calls[at : at + 1] = edit([calls[at]])
            return self.with_calls(body, [ToolCall(**each) for each in calls])
        for exchange in [each for each in self.exchanges(body) if each.call.id == call_id][skip : skip + 1]:
            for *outer, position in (exchange.result_path, exchange.call_path):
                items = list(get_at(body, tuple(outer)))
                items[int(position) : int(position) + 1] = edit([items[int(position)]])
                body = self._changed(body, tuple(outer), items)
        return body

    # HTTP and streams

    def claims(self, route: str, body: Json) -> bool:
        """Return whether a POST to one of `routes` is a model call. An application's own API may have the same path."""
        return self.history_field in body and bool(self.model(self.from_http(route, body)))

    def streams(self, request: Json) -> bool:
        """Return whether the provider answers the request with a stream."""
        return bool(self.settings(request, "stream").get("stream"))

    def from_http(self, route: str, body: Json) -> Json:
        """Return the request that is recorded: the body, with any setting that the URL's path holds put into it."""
        return body

    def to_http(self, request: Json) -> tuple[str, Json]:
        """Return the route and the body by which a recorded request is sent again."""
        return self.path, request

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        """Return the response that a stream's events add up to, and whether they reached its end.

        By default the last event is the whole response.
        """
        response = [{}, *events][-1]
        return response, bool(response)

    def events(self, response: Json) -> Iterator[Json]:
        """Return a stream's events that add up to the response."""
        yield response

    def read_stream(self, body: bytes) -> Iterator[Json]:
        """Return the events in a streamed body, as far as it goes."""
        return sse_events(body)

    def write_stream(self, response: Json, request: Json, route: str) -> tuple[str, bytes]:
        """The content type and the body in which the provider would have streamed the response."""
        return self.framed(self.events(response), route)

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        """Return the content type and the body of a stream of these events."""
        return SSE, sse_body(events)

    def fragment_in(self, event: Json) -> Fragment | None:
        """Where an event carries a part of a text, if it does."""
        return None

    def layout_of(self, events: Sequence[Json]) -> Json:
        """What `laid_out` needs to cut a response as this stream was cut. It holds none of the stream's text."""
        return {"lengths": lengths} if (lengths := lengths_in(events, self.fragment_in)) else {}

    def laid_out(self, response: Json, layout: Json) -> list[Json]:
        """The response's events, cut as a layout says. One that does not fit gives none, or raises."""
        return list(cut_up(self.events(response), layout["lengths"], self.fragment_in))

    # History that the provider holds. By default it holds none.

    def held_ids(self, request: Json) -> list[str]:
        """The ids by which the request points at such history."""
        return []

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        """The request with that history written out. `earlier` is oldest first, and `added` is as in a Turn."""
        return Rebuilt(request)

    def read_start(
        self, read: Callable[[str, Json], Json], held: str, request: Json, response: Json
    ) -> list[Json] | None:
        """What a conversation held before recording began, or None if the provider does not say."""
        return None

    def with_start(self, request: Json, start: list[Json]) -> Json:
        """The request with those items before its own history."""
        items = self.for_resend({self.history_field: start})[self.history_field]
        return request | {self.history_field: [*items, *request[self.history_field]]}

    def continued_once(self, request: Json) -> str | None:
        """The id of the response that the request goes on from, if the provider lets only one request do so."""
        return None

    def started_anew(self, rebuilt: Json) -> Json:
        """Such a request, once rebuilt, as the first of a history that the provider holds."""
        return rebuilt

    @classmethod
    def _changed(cls, holder: Any, path: JsonPath, value: Any) -> Json:
        """A copy with one path set. Objects that are lacking along the path are made."""
        if path:
            inner = holder[int(path[0])] if isinstance(holder, list) else holder.get(path[0])
            value = with_changes(holder, {path[:1]: cls._changed(inner or {}, path[1:], value)})
        changed: Json = value
        return changed


def objects(value: Any) -> list[tuple[int, Json]]:
    """The objects in a list, with their positions. Anything else in it, or in its place, is passed over."""
    return [(i, item) for i, item in enumerate(value) if isinstance(item, dict)] if isinstance(value, list) else []


def field_of(holder: Json, key: str, otherwise: T) -> T:
    """A field, if it has the type of `otherwise`. Gateways and logs put all sorts of things where the API has one."""
    value: Any = holder.get(key)
    return value if isinstance(value, type(otherwise)) else otherwise


def tokens_in(usage: Json, key: str) -> int:
    """Some servers write a count as a fraction or as text."""
    whole = str(usage.get(key)).partition(".")[0]
    return int(whole) if whole.isdecimal() and len(whole) < 16 else 0


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for _, part in objects(content) if isinstance(part.get("text"), str))


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def without_nulls(value: Json) -> Json:
    """Output as input: a response spells out unset fields, which a request may not."""
    return {key: item for key, item in value.items() if item is not None}


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def attachment_text(attachment: Json | str) -> str:
    """What is shown for an attachment: its type, or the key that says so. Only images come as bare strings."""
    if isinstance(attachment, str):
        return "[image]"
    keys = (key for key, value in attachment.items() if isinstance(value, dict))
    return f"[{attachment.get('type') or next(keys, 'attachment')}]"


def part_label(label: str, position: int, parts: Sequence[Any]) -> str:
    return label if len(parts) == 1 else f"{label}, part {position + 1}"


def slots_of_parts(parts: Any, slot: Slot, slots_of: Callable[[Json, Slot], list[Slot]]) -> list[Slot]:
    """The slots of a list of parts that lies at `slot`. `slots_of` gets each part, with its own path and label."""
    slots = []
    for i, part in objects(parts):
        slots += slots_of(part, slot._replace(path=(*slot.path, i), label=part_label(slot.label, i, parts)))
    return slots


def is_sealed(part: Any) -> bool:
    """Whether a part of a history holds signed or encrypted reasoning."""
    if isinstance(part, list):
        return any(map(is_sealed, part))
    if not isinstance(part, dict):
        return False
    inner = (value for key, value in part.items() if key not in _USERS_DATA)
    return part.get("type") in _SEALED_TYPES or any(part.get(key) for key in _SEALS) or any(map(is_sealed, inner))


def _slots_of_schema(schema: Any, path: JsonPath, label: str) -> Iterator[Slot]:
    """The descriptions, titles, examples and enums in a definition, those of its fields included."""
    children = schema.items() if isinstance(schema, dict) else enumerate(schema) if isinstance(schema, list) else ()
    for key, value in children:
        here = (*path, key)
        if path[-1] in ("properties", "$defs", "definitions") and isinstance(value, dict):
            yield from _slots_of_schema(value, here, f"{label}.{key}")
        elif isinstance(value, str):
            if key == "description" or (key == "title" and _says_more_than_a_name(value, str(path[-1]))):
                yield Slot(here, "description", f"{key} of {label}")
        elif key == "enum" and isinstance(value, list) and len(value) > 1:
            yield Slot(here, "description", f"allowed values of {label}", form="enum")
        elif key == "examples" and isinstance(value, list):
            texts = (i for i, example in enumerate(value) if isinstance(example, str))
            yield from (Slot((*here, i), "description", f"example {i + 1} of {label}") for i in texts)
        elif key not in ("enum", "const", "default", "examples"):
            yield from _slots_of_schema(value, here, label)


def _says_more_than_a_name(title: str, field: str) -> bool:
    """Pydantic gives every field and class a title, which only spells its name."""
    return " " in title and title.replace(" ", "").lower() != re.sub(r"[ _]", "", field).lower()
