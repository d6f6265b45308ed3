"""Phoenix's spans: those of its API and its UI's download, and the rows of its dataframe."""

import math
from collections.abc import Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.json_strings import parsed_repr
from runtape_sdk.store.importers.services.fields import KIND
from runtape_sdk.store.importers.times import moment
from runtape_sdk.store.native import MISSING
from runtape_sdk.wire.base import field_of

_SPAN_ID, _COLUMN = "context.span_id", "attributes."
_LISTS = ("llm.input_messages", "llm.tools")
# Phoenix nests attributes by the dots in their names. What is under one of these names is a value, and no more names.
_VALUES = (
    *("metadata", "value", "invocation_parameters", "json_schema", "parameters", "arguments", "result", "content"),
    *("messages", "definitions", "system_instructions", "llm_request", "llm_response"),
    *("tool_call_args", "tool_response", "request_data", "response_data"),
)


def is_row(row: Json) -> bool:
    return _SPAN_ID in row or ("span_kind" in row and "span_id" in field_of(row, "context", {}))


def unpacked(value: Json) -> list[Any] | None:
    """A dataframe that was written column by column, as `to_json` does unless it is told otherwise."""
    if not isinstance(value.get(_SPAN_ID), dict):
        return None
    rows: dict[str, Json] = {}
    for name in value:
        for index, cell in field_of(value, name, {}).items():
            rows.setdefault(index, {})[name] = cell
    return list(rows.values())


def as_span(row: Json) -> Json:
    row = {key: value for key, value in row.items() if not (isinstance(value, float) and math.isnan(value))}
    nested = {key.removeprefix(_COLUMN): value for key, value in row.items() if key.startswith(_COLUMN)}
    # In a CSV file, a list or an object is written as Python prints it.
    nested = {key: value if key.endswith(".value") else parsed_repr(value) for key, value in nested.items()}
    attributes = dict(_flattened(nested | field_of(row, "attributes", {}), ""))
    if unread := [key for key in _LISTS if isinstance(nested.get(key), str)]:
        attributes[MISSING] = [f"what the column {_COLUMN}{key} held, which is damaged" for key in unread]
    if row.get("span_kind") not in (None, "UNKNOWN"):
        attributes.setdefault(KIND, row["span_kind"])
    return row | {
        "context": row.get("context") or {"trace_id": row.get("context.trace_id"), "span_id": row.get(_SPAN_ID)},
        "start_time": moment(row.get("start_time")),
        "end_time": moment(row.get("end_time")),
        "attributes": attributes,
    }


def _flattened(holder: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in holder.items():
        if key.rpartition(".")[2] in _VALUES or not isinstance(value, dict | list):
            yield prefix + key, int(value) if isinstance(value, float) and value.is_integer() else value
        elif isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif any(isinstance(item, dict) for item in value):
            yield from _flattened({str(number): item for number, item in enumerate(value)}, f"{prefix}{key}.")
        else:
            yield prefix + key, value
