"""What the SDK needs to know about one provider API."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from runtape_sdk.core.data import Json, JsonPath
from runtape_sdk.core.reply import Reply, ToolCall, Usage

T = TypeVar("T", str, int, Json, list[Any])

Role = Literal["system", "user", "assistant", "arguments", "result", "description"]

# All that is recorded beside a request's body, since the rest may be credentials, and all that a rerun takes.
KEPT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
KEPT_QUERY = ("api-version",)

EMPTY = "(empty)"
"""Stands in for a whole message: providers refuse blank ones, and dropping one can break the order of turns."""


class Exchange(NamedTuple):
    """A tool call in a request's history, with its result."""

    call: ToolCall
    call_path: JsonPath
    result_path: JsonPath


class Slot(NamedTuple):
    """A place in a request that holds content."""

    path: JsonPath
    role: Role
    label: str
    exchange: Exchange | None = None
    form: Literal["text", "json", "attachment"] = "text"
    """`json` is a value that is not a string, such as arguments as an object. `attachment` is an image or file."""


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


class WireFormat(Protocol):
    """No method changes the request that it is given."""

    name: str
    provider: str
    path: str
    """The route, relative to a client's base URL."""
    batch_field: str | None
    """The request field that asks for several samples at once, if there is one."""

    def slots(self, request: Json) -> list[Slot]:
        """Every place that holds content, in the order in which the model reads them."""

    def exchanges(self, request: Json) -> list[Exchange]: ...

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json: ...

    def text_in_place_of(self, attachment: Json, text: str) -> Json: ...

    def with_rule(self, request: Json, rule: str) -> Json: ...

    def tidy(self, request: Json) -> Json:
        """An edited request, with whatever the provider would refuse put right."""

    def held_ids(self, request: Json) -> list[str]:
        """The ids by which the request points at history that the provider holds."""

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        """The request with that history written out. `earlier` is oldest first, and `added` is as in a Turn."""

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """The request without what the provider complained of, where that is no part of the experiment."""

    def for_resend(self, request: Json) -> Json:
        """The request as every arm sends it: one sample, not streamed, and leaving nothing behind at the provider."""

    def tool_schemas(self, request: Json) -> dict[str, Json]: ...

    def hosted_tools(self, request: Json) -> list[str]:
        """Tools that the provider itself would really run."""

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        """The response that a stream's events add up to, and whether they reached its end."""

    def events(self, response: Json) -> Iterator[Json]:
        """A stream that adds up to the response."""

    def response_for(self, reply: Reply, model: str) -> Json:
        """A response that says what the reply says."""

    def replies(self, response: Json) -> list[Reply]: ...

    def usage(self, response: Json) -> Usage | None: ...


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


def part_label(label: str, position: int, parts: Sequence[Any]) -> str:
    return label if len(parts) == 1 else f"{label}, part {position + 1}"


def description_slots(schema: Any, path: JsonPath, label: str) -> list[Slot]:
    """The descriptions in a tool's definition, those of its parameters included."""
    slots = []
    children = schema.items() if isinstance(schema, dict) else enumerate(schema) if isinstance(schema, list) else ()
    for key, value in children:
        if key == "description" and isinstance(value, str):
            slots.append(Slot((*path, key), "description", f"description of {label}"))
        elif key not in ("enum", "const", "default", "examples") or path[-1] == "properties":
            inner = f"{label}.{key}" if path[-1] in ("properties", "$defs") else label
            slots += description_slots(value, (*path, key), inner)
    return slots
