"""OTLP JSON. Protobuf's own encoder is no use here: OTLP wants hex ids and integer enums, and it writes neither."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from runtape_sdk.core.data import Json, compact
from runtape_sdk.store import names

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

STATUS_ERROR = 2


def encode_line(span: "ReadableSpan", resource: Mapping[str, Any]) -> bytes:
    assert span.context is not None
    encoded: Json = {"traceId": f"{span.context.trace_id:032x}", "spanId": f"{span.context.span_id:016x}"}
    if span.parent:
        encoded["parentSpanId"] = f"{span.parent.span_id:016x}"
    encoded |= {
        "name": span.name,
        "kind": span.kind.value + 1,  # OTLP keeps 0 for "unspecified"
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        "attributes": _encode_attributes(span.attributes or {}),
    }
    if not span.status.is_ok:
        encoded["status"] = {"code": STATUS_ERROR, "message": span.status.description or ""}
    batch: Json = {"resource": {"attributes": _encode_attributes(resource)}} if resource else {}
    batch["scopeSpans"] = [{"scope": {"name": names.SCOPE}, "spans": [encoded]}]
    # A lone surrogate has no UTF-8 form. Its backslash form is also its JSON escape.
    return compact({"resourceSpans": [batch]}).encode(errors="backslashreplace") + b"\n"


def _encode_attributes(attributes: Mapping[str, Any]) -> list[Json]:
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items()]


def _encode_value(value: Any) -> Json:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    return {"arrayValue": {"values": [_encode_value(item) for item in value]}}


def spans_in(document: Json) -> Iterator[Json]:
    """Each span of an OTLP object, with its `attributes` and `resource` as plain dictionaries."""
    for batch in document["resourceSpans"]:
        resource = _decode_attributes(batch.get("resource", {}).get("attributes", []))
        for scope in batch.get("scopeSpans", []):
            for span in scope.get("spans", []):
                yield span | {"attributes": _decode_attributes(span.get("attributes", [])), "resource": resource}


def _decode_attributes(attributes: list[Json]) -> Json:
    return {item["key"]: _decode_value(item.get("value", {})) for item in attributes}


def _decode_value(value: Json) -> Any:
    if "intValue" in value:
        return int(value["intValue"])
    if "arrayValue" in value:
        return [_decode_value(item) for item in value["arrayValue"].get("values", [])]
    if "kvlistValue" in value:
        return _decode_attributes(value["kvlistValue"].get("values", []))
    return next(iter(value.values()), None)
