"""Jaeger's JSON, as its UI downloads it and its query API answers."""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.services.fields import status
from runtape_sdk.wire.base import objects


def is_row(row: Json) -> bool:
    return "spanID" in row and "operationName" in row


def as_span(row: Json) -> Json:
    tags = _pairs(row.get("tags"))
    references = [each for _, each in objects(row.get("references")) if each.get("traceID") in (None, row["traceID"])]
    parent = min(references, key=lambda each: each.get("refType") != "CHILD_OF", default={})
    logs = [_pairs(log.get("fields")) for _, log in objects(row.get("logs"))]
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    started = int(row.get("startTime") or 0)  # in microseconds, as is the duration
    return {
        "trace_id": row["traceID"],
        "span_id": row["spanID"],
        "parent_id": parent.get("spanID") or row.get("parentSpanID"),
        "name": row["operationName"],
        "scope": tags.get("otel.scope.name") or tags.get("otel.library.name"),
        "start_time": started * 1000,
        "end_time": (started + int(row.get("duration") or 0)) * 1000,
        "status": status(tags.get("otel.status_description")) or {"code": "ERROR"} if failed else {},
        "events": [{"name": log.get("event") or log.get("message"), "attributes": log} for log in logs],
        "dropped_attributes": tags.get("otel.dropped_attributes_count"),
        "attributes": tags,
    }


def _pairs(listed: Any) -> Json:
    return {str(pair["key"]): pair.get("value") for _, pair in objects(listed)}
