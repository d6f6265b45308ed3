"""What the SDK needs to know about one provider API."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from runtape_sdk.core.data import Json, JsonPath
from runtape_sdk.core.reply import Reply, ToolCall, Usage

Role = Literal["system", "user", "assistant", "arguments", "result", "description"]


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

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json: ...

    def text_in_place_of(self, attachment: Json, text: str) -> Json: ...

    def with_rule(self, request: Json, rule: str) -> Json: ...

    def for_resend(self, request: Json) -> Json:
        """The request as every arm sends it: one sample, not streamed, and leaving nothing behind at the provider."""

    def tool_schemas(self, request: Json) -> dict[str, Json]: ...

    def hosted_tools(self, request: Json) -> list[str]:
        """Tools that the provider itself would really run."""

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        """The response that a stream's events add up to, and whether they reached its end."""

    def replies(self, response: Json) -> list[Reply]: ...

    def usage(self, response: Json) -> Usage | None: ...


def objects(value: Any) -> list[tuple[int, Json]]:
    """The objects in a list, with their positions. Anything else in it, or in its place, is passed over."""
    return [(i, item) for i, item in enumerate(value) if isinstance(item, dict)] if isinstance(value, list) else []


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
