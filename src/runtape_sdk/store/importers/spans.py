"""Reads other tracers' spans.

Files hold them as OTLP JSON, or as the dumps of OpenTelemetry's Python SDK. Their attributes follow the conventions
of GenAI, OpenInference, OpenLLMetry or Langfuse.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import StepKind
from runtape_sdk.store import names
from runtape_sdk.store.documents import Document, parsed
from runtape_sdk.store.importers.calls import digest
from runtape_sdk.store.importers.dialects import as_message
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.otlp import STATUS_ERROR, decode_attributes
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import objects

_HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans"),
)
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")
_HEX = re.compile("[0-9a-f]+")
_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_NS = 2**63
_KINDS: dict[str, dict[str, StepKind]] = {
    "openinference.span.kind": {"llm": "model", "tool": "tool", "agent": "agent"},
    "langfuse.observation.type": {"generation": "model", "tool": "tool", "agent": "agent"},
    "traceloop.span.kind": {"tool": "tool", "agent": "agent", "workflow": "agent"},
    names.OPERATION: {
        **dict.fromkeys(("chat", "call_llm", "text_completion", "generate_content", "responses"), "model"),
        **{"execute_tool": "tool", "invoke_agent": "agent", "invoke_workflow": "agent"},
    },
    "llm.request.type": {"chat": "model", "completion": "model"},
}
_SIGNS_OF_A_MODEL = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages.")
_NAMES = {"tool": (names.TOOL_NAME, "tool.name"), "agent": (names.AGENT_NAME, "agent.name")}
_INPUTS = (
    *(names.TOOL_ARGUMENTS, "gen_ai.tool.args", names.ARGUMENTS, "input.value"),
    *("traceloop.entity.input", "langfuse.observation.input", "langfuse.trace.input"),
)
_OUTPUTS = (
    *(names.TOOL_RESULT, "gen_ai.output", names.RESULT, "output.value"),
    *("traceloop.entity.output", "langfuse.observation.output", "langfuse.trace.output"),
)
_METADATA = ("langfuse.trace.metadata.", "traceloop.association.properties.")
_IDENTITY = ("session.id", "user.id", "gen_ai.conversation.id")
_DESCRIPTIVE = ("gen_ai.usage.", "gen_ai.response.", "gen_ai.provider.", "gen_ai.request.model", "llm.token_count.")


@dataclass(frozen=True)
class ForeignSpan:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    started_ns: int
    ended_ns: int | None
    attributes: Json
    events: list[tuple[str, Json]]
    error: str | None
    dropped: int
    """How many attributes the tracer left out."""
    line: int
    last_gap: int | None
    """The line of the last damage that comes before this span in the file."""
    beside: Json
    """The other fields of the object that lists this span."""


def holds_spans(value: Any) -> bool:
    return any(not isinstance(raw, Damaged) and _is_span(raw) for raw, _ in _entries(value, {}))


def read_spans(documents: Sequence[Document], problems: list[str]) -> list[ForeignSpan]:
    spans = []
    gap = None
    for line, value in documents:
        for raw, beside in _entries(value, {}):
            if isinstance(raw, Damaged):
                gap = raw.line
            elif _is_span(raw):
                try:
                    spans.append(_span(raw, line, gap, beside))
                except MALFORMED as error:
                    problems.append(f"line {line} holds a damaged span ({type(error).__name__}: {error})")
                    gap = line
            elif not (isinstance(raw, dict) and raw.keys() & _OTHER_SIGNALS):
                problems.append(f"line {line} holds something that is not a span")
    return spans


def _entries(value: Any, beside: Json) -> Iterator[tuple[Any, Json]]:
    if isinstance(value, list):
        for item in value:
            yield from _entries(parsed(item) if isinstance(item, str) and '"span_id"' in item else item, beside)
    elif isinstance(value, dict) and (key := next((k for k in _HOLDERS if isinstance(value.get(k), list)), None)):
        own = {name: item for name, item in value.items() if name != key and name not in ("scope", "resource")}
        yield from _entries(value[key], own if key == "spans" and not value.keys() & {"scope", "schemaUrl"} else {})
    else:
        yield value, beside


def _is_span(raw: Any) -> bool:
    if not isinstance(raw, dict) or "role" in raw or "messages" in raw:
        return False
    ids = raw["context"] if isinstance(raw.get("context"), dict) else raw
    return bool(ids.keys() & {"spanId", "span_id"}) and ("name" in raw or "attributes" in raw)


def _span(raw: Json, line: int, gap: int | None, beside: Json) -> ForeignSpan:
    ids = raw["context"] if isinstance(raw.get("context"), dict) else raw
    parent = _first(raw, "parentSpanId", "parent_span_id", "parent_id", "parent")
    parent = _first(parent, "span_id", "spanId") if isinstance(parent, dict) else parent
    ended = _first(raw, "endTimeUnixNano", "end_time_unix_nano", "end_time")
    events = [(str(event.get("name")), _attributes(event)) for _, event in objects(raw.get("events"))]
    return ForeignSpan(
        trace_id=_id(_first(ids, "traceId", "trace_id"), 32),
        id=_id(_first(ids, "spanId", "span_id"), 16),
        parent_id=_id(parent, 16) if parent else None,
        name=str(raw.get("name") or "span"),
        started_ns=_nanoseconds(_first(raw, "startTimeUnixNano", "start_time_unix_nano", "start_time") or 0),
        ended_ns=_nanoseconds(ended) if ended else None,
        attributes=_attributes(raw),
        events=events,
        error=_error(raw.get("status"), events),
        dropped=int(_first(raw, "droppedAttributesCount", "dropped_attributes_count", "dropped_attributes") or 0),
        line=line,
        last_gap=gap,
        beside=beside,
    )


def _first(holder: Json, *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _attributes(holder: Json) -> Json:
    attributes = holder.get("attributes") or {}
    return decode_attributes(attributes) if isinstance(attributes, list) else {str(k): v for k, v in attributes.items()}


def _id(value: Any, digits: int) -> str:
    """In hex, from hex with or without 0x, an integer, or the base64 that protobuf's encoder writes."""
    if value is None:
        raise ValueError("it has no id")
    text = f"{value:0{digits}x}" if isinstance(value, int) else str(value)
    bare = text.lower().removeprefix("0x").replace("-", "")
    if len(bare) <= digits and _HEX.fullmatch(bare):
        return bare.zfill(digits)
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        data = b""
    return data.hex() if len(data) * 2 == digits else digest(text, digits)


def _nanoseconds(value: Any) -> int:
    if isinstance(value, str) and not value.isdigit():
        moment = datetime.fromisoformat(value)
        value = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= int(value) < _LATEST_NS:
        raise ValueError(f"{value} is not a time")
    return int(value)


def _error(status: Any, events: list[tuple[str, Json]]) -> str | None:
    status = status if isinstance(status, dict) else {"code": status}
    code = _first(status, "code", "status_code")
    if code != STATUS_ERROR and not str(code).upper().endswith("ERROR"):
        return None
    raised = (f"{e.get('exception.type')}: {e.get('exception.message')}" for name, e in events if name == "exception")
    return str(_first(status, "message", "description") or next(raised, "error"))


def first(attributes: Json, *keys: str) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key) not in (None, "")), None)


def kind_of(span: ForeignSpan) -> StepKind | None:
    """None for a span that is none of the three, such as a chain, a retrieval or an HTTP request."""
    stated = [(kinds, str(span.attributes[key]).lower()) for key, kinds in _KINDS.items() if key in span.attributes]
    if stated:
        return next((kinds[value] for kinds, value in stated if value in kinds), None)
    if any(key.startswith(_SIGNS_OF_A_MODEL) for key in span.attributes) or names.REQUEST_MODEL in span.attributes:
        return "model"
    return "tool" if names.TOOL_NAME in span.attributes else None


def raw_result(span: ForeignSpan) -> Any:
    """What a tool returned, as the tracer wrote it."""
    return first(span.attributes, *_OUTPUTS)


def work_fields(span: ForeignSpan, kind: StepKind) -> Json:
    """The fields of an agent's or a tool's step."""
    attributes = span.attributes
    name = first(attributes, *_NAMES[kind], "traceloop.entity.name") or span.name.removeprefix("execute_tool ")
    call_id = first(attributes, names.TOOL_CALL_ID, "tool.id", "tool_call.id")
    result = parsed(said := raw_result(span))
    is_from_traceloop = said is attributes.get("traceloop.entity.output")
    if is_from_traceloop and isinstance(said, str):
        with suppress(ValueError):  # OpenLLMetry writes a plain string as JSON too
            result = json.loads(said) if said.startswith('"') else result
    if kind == "tool" and (message := as_message(result)) and message.get("tool_call_id"):  # LangChain's ToolMessage
        result, call_id = message.get("content"), call_id or message["tool_call_id"]
    mutates = attributes.get(names.MUTATES)
    return {
        "kind": kind,
        "name": str(name),
        "given": _arguments(parsed(first(attributes, *_INPUTS))),
        "result": result,
        "call_id": None if call_id is None else str(call_id),
        "mutates": mutates if isinstance(mutates, bool) else None,
    }


def _arguments(given: Any) -> Any:
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"} and isinstance(given["kwargs"], dict):
        return given["kwargs"] | ({"args": given["args"]} if given["args"] else {})  # as decorators write them
    if isinstance(given, dict) and "input_str" in given and isinstance(given.get("inputs"), dict):
        return given["inputs"]  # as OpenLLMetry writes a LangChain tool's
    return {} if given is None else given


def error_of(span: ForeignSpan) -> str | None:
    if span.attributes.get("langfuse.observation.level") == "ERROR":
        return span.error or str(span.attributes.get("langfuse.observation.status_message") or "error")
    return span.error


def metadata_of(span: ForeignSpan) -> Json:
    attributes = span.attributes
    metadata = span.beside | {key: attributes[key] for key in _IDENTITY if key in attributes}
    for key, value in attributes.items():
        if key in ("metadata", names.METADATA, "langfuse.trace.metadata") and isinstance(parsed(value), dict):
            metadata |= parsed(value)
        metadata |= {key.removeprefix(prefix): value for prefix in _METADATA if key.startswith(prefix)}
    return metadata


def descriptive(span: ForeignSpan) -> Json:
    """The attributes that are known to hold no header, and no content that the step has in another form."""
    return {
        key: value for key, value in span.attributes.items() if key.startswith(_DESCRIPTIVE) or key in names.EXPORTED
    }
