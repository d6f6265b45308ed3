"""What was said in a run, and the tools that were on offer. The run's metadata is never read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json, get_at, scalars
from runtape_sdk.core.errors import RuntapeError
from runtape_sdk.core.run import Run, Step
from runtape_sdk.patches.calls import call_of
from runtape_sdk.wire.formats import wire_format

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class Utterance(NamedTuple):
    role: str
    position: int
    """How many calls came before it."""
    text: str


def read_transcript(run: Run, calls: Sequence[Step]) -> tuple[list[Utterance], dict[str, Json]]:
    """The utterances, and each tool's schema. A conversation's last request holds all of it, so only that is read."""
    made = {step.span_id for step in calls}
    said: dict[tuple[str, str], int] = {}
    last: dict[str | None, tuple[Step, int]] = {}
    position = 0
    for step in run.steps:
        position += step.span_id in made
        if step.kind == "agent":
            for text in scalars(step.arguments):
                if text is not None:
                    said.setdefault(("user", str(text)), position)
        elif step.kind == "model":
            last[step.parent_id] = step, position
            if step.reply and step.reply.text:
                said.setdefault(("assistant", step.reply.text), position)
    schemas: dict[str, Json] = {}
    for step, position in last.values():
        request = step.arguments
        if step.endpoint is None or not isinstance(request, dict):
            continue
        try:
            wire = wire_format(step.endpoint.format)
        except RuntapeError:
            continue
        schemas |= wire.tool_schemas(request)
        later = set()
        for slot in reversed(wire.slots(request)):
            if slot.exchange:
                later.add(slot.exchange.result_path)
            elif slot.role in ("system", "user") and isinstance(text := get_at(request, slot.path), str):
                said.setdefault((slot.role, text), max(0, position - len(later)))
    for step in calls:
        if not schemas.get(step.name):
            schemas[step.name] = schema_like(call_of(step).arguments)
    return sorted((Utterance(role, at, text) for (role, text), at in said.items()), key=lambda u: u.position), schemas


def schema_like(value: Any) -> Json:
    """A schema for a tool that has none, from one of its calls."""
    schema: Json = {"type": _TYPES.get(type(value), "string")}
    if isinstance(value, dict):
        schema |= {"properties": {key: schema_like(item) for key, item in value.items()}, "required": list(value)}
    elif isinstance(value, list) and value:
        schema["items"] = schema_like(value[0])
    return schema
