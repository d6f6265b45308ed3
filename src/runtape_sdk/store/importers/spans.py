"""Finds other tracers' spans in a file, and puts them into one form.

Files hold them as OTLP JSON, as the dumps of OpenTelemetry's SDKs, or as a tracing service's own rows.
"""

import base64
import binascii
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers import ai_sdk
from runtape_sdk.store.importers.json_strings import parsed, parsed_repr
from runtape_sdk.store.importers.services import TracingService, langsmith, mlflow, rows_in, service_of
from runtape_sdk.store.importers.steps import digest
from runtape_sdk.store.importers.times import nanoseconds
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.otlp import STATUS_ERROR, decode_attributes
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import field_of, objects, without, without_nulls

_HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans"),
)
# What an API's answer or a download puts around spans. Other logs use these words too.
_WRAPPERS = ("data", "result", "trace", "traces", "observations", "runs", "events", "rows", "items")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")
_HEX = re.compile("[0-9a-f]+")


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
    scope: str
    """The name of the instrumentation that wrote it, if that is on record."""


class _FileEntry(NamedTuple):
    raw: Any
    beside: Json
    scope: str
    service: TracingService | None = None

    @property
    def is_span(self) -> bool:
        return self.service is not None or _is_span(self.raw)


def holds_spans(value: Any) -> bool:
    return any(entry.is_span for entry in _entries(value, {}, ""))


def download_advice(documents: Sequence[Document]) -> str:
    """What to download instead, if these are a service's rows that come without their calls."""
    services = (entry.service for _, value in documents for entry in _entries(value, {}, ""))
    return next((service.advice for service in services if service and service.advice), "")


def read_spans(documents: Sequence[Document], problems: list[str]) -> list[ForeignSpan]:
    spans = []
    gap = None
    for line, value in langsmith.with_endings(list(documents)):
        for entry in _entries(value, {}, ""):
            if isinstance(entry.raw, Damaged):
                gap = entry.raw.line
            elif entry.is_span:
                try:
                    spans.append(_span(entry, line, gap))
                except MALFORMED as error:
                    problems.append(damaged_span(line, error))
                    gap = line
            elif not (isinstance(entry.raw, dict) and entry.raw.keys() & _OTHER_SIGNALS):
                problems.append(f"line {line} holds something that is not a span")
    return spans


def damaged_span(line: int, error: Exception) -> str:
    return f"line {line} holds a damaged span ({type(error).__name__}: {error})"


def _entries(value: Any, beside: Json, scope: str) -> Iterator[_FileEntry]:
    if isinstance(value, list):
        for item in value:
            yield from _entries(parsed(item) if isinstance(item, str) and '"span_id"' in item else item, beside, scope)
    elif not isinstance(value, dict):
        yield _FileEntry(value, beside, scope)
    elif (rows := rows_in(value)) is not None:
        yield from _entries(rows, {}, scope)
    elif service := service_of(value):
        yield _FileEntry(value, {}, scope, service)
    elif key := next((key for key in _HOLDERS if isinstance(value.get(key), list)), None):
        named = field_of(value, "scope", {}) or field_of(value, "instrumentationLibrary", {})
        is_otlp = key != "spans" or value.keys() & {"scope", "schemaUrl", "instrumentationLibrary"}
        yield from _entries(value[key], {} if is_otlp else without(value, key, "resource"), field_of(named, "name", ""))
    else:
        yield from _wrapped(value) or [_FileEntry(value, beside, scope)]


def _wrapped(value: Json) -> list[_FileEntry]:
    """What the object holds, if there is a span among it that names its trace."""
    if _is_span(value) or value.keys() & {"role", "messages", "type"}:
        return []
    for key in _WRAPPERS:
        entries = list(_entries(value[key], {}, "")) if isinstance(value.get(key), dict | list) else []
        if any(each.service or (each.is_span and _ids(each.raw).keys() & {"traceId", "trace_id"}) for each in entries):
            return entries
    return []


def _ids(raw: Json) -> Json:
    return field_of(raw, "context", field_of(raw, "spanContext", raw))


def _is_span(raw: Any) -> bool:
    if not isinstance(raw, dict) or "role" in raw or "messages" in raw:
        return False
    return bool(_ids(raw).keys() & {"spanId", "span_id"}) and ("name" in raw or "attributes" in raw)


def _span(entry: _FileEntry, line: int, gap: int | None) -> ForeignSpan:
    raw = entry.service.as_span(entry.raw) if entry.service else entry.raw
    parent = _first(raw, "parentSpanId", "parent_span_id", "parent_id", "parent", "parentSpanContext")
    parent = _first(parent, "span_id", "spanId") if isinstance(parent, dict) else parent
    ended = _first(raw, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
    events = [(str(event.get("name")), _attributes(event)) for _, event in objects(parsed_repr(raw.get("events")))]
    status = raw.get("status") or {"code": raw.get("status_code"), "message": raw.get("status_message")}
    attributes = _attributes(raw)
    for library in (mlflow, ai_sdk):  # their spans may come in any layout
        attributes = library.standard_attributes(attributes) if library.wrote(attributes) else attributes
    return ForeignSpan(
        trace_id=_id(_first(_ids(raw), "traceId", "trace_id"), 32),
        id=_id(_first(_ids(raw), "spanId", "span_id"), 16),
        parent_id=_id(parent, 16) if parent else None,
        name=str(raw.get("name") or "span"),
        started_ns=nanoseconds(
            _first(raw, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime") or 0
        ),
        ended_ns=nanoseconds(ended) if ended else None,
        attributes=without_nulls(attributes),
        events=events,
        error=_error(status, events),
        dropped=int(_first(raw, "droppedAttributesCount", "dropped_attributes_count", "dropped_attributes") or 0),
        line=line,
        last_gap=gap,
        beside=entry.beside,
        scope=entry.scope
        or field_of(raw, "scope", "")
        or field_of(field_of(raw, "instrumentationScope", {}), "name", ""),
    )


def _first(holder: Json, *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _attributes(holder: Json) -> Json:
    attributes = holder.get("attributes") or {}
    return decode_attributes(attributes) if isinstance(attributes, list) else {str(k): v for k, v in attributes.items()}


def _id(value: Any, digits: int) -> str:
    """The id in hex, from hex with or without 0x, an integer, or the base64 that protobuf's encoder writes."""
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


def _error(status: Any, events: list[tuple[str, Json]]) -> str | None:
    status = status if isinstance(status, dict) else {"code": status}
    code = _first(status, "code", "status_code")
    if code != STATUS_ERROR and not str(code).upper().endswith("ERROR"):
        return None
    raised = (f"{e.get('exception.type')}: {e.get('exception.message')}" for name, e in events if name == "exception")
    return str(status.get("message") or status.get("description") or next(raised, "error"))
