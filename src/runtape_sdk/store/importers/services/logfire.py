"""The rows of Logfire's `records` table, as its query API answers and its UI exports them."""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.json_strings import parsed, parsed_object
from runtape_sdk.store.importers.services.fields import status
from runtape_sdk.store.importers.times import moment
from runtape_sdk.wire.base import field_of, objects


def is_record(row: Json) -> bool:
    return "span_id" in row and "span_name" in row and "start_timestamp" in row


def unpacked(value: Json) -> list[Any] | None:
    """An answer that is written column by column."""
    listed = objects(value.get("columns"))
    columns = {str(each.get("name")): field_of(each, "values", []) for _, each in listed if "values" in each}
    if not is_record(columns):
        return None
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=False)]


def as_span(row: Json) -> Json:
    events = objects(parsed(row.get("otel_events")))
    raised = row.get("exception_type") and f"{row['exception_type']}: {row.get('exception_message')}"
    failed = row.get("otel_status_code") == "ERROR"
    return {
        "trace_id": row["trace_id"],
        "span_id": row["span_id"],
        "parent_id": row.get("parent_span_id"),
        "name": row["span_name"],
        "scope": row.get("otel_scope_name"),
        "start_time": moment(row["start_timestamp"]),
        "end_time": moment(row.get("end_timestamp")),
        "status": status(failed and (row.get("otel_status_message") or raised or "error")),
        "events": [event | {"name": event.get("event_name") or event.get("name")} for _, event in events],
        "attributes": parsed_object(row.get("attributes")),
    }
