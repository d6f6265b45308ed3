"""Langfuse's traces and observations: the UI's downloads, the public API's answers and the batch exports.

The API and the UI spell fields in camelCase, and exports to blob storage and the Python client in snake_case.
"""

from functools import cache
from typing import Any

from pydantic.alias_generators import to_snake

from runtape_sdk.core.conversation import SESSION_ID
from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.json_strings import decoded, parsed_object
from runtape_sdk.store.importers.services.fields import PROVIDER, status, token_counts
from runtape_sdk.store.importers.times import moment
from runtape_sdk.store.native import MISSING
from runtape_sdk.wire.base import objects, tokens_in, without, without_nulls

ADVICE = (
    "It holds Langfuse traces without their model calls, as a session's download and an export of the Traces table "
    "do. Use Download JSON on a trace, or export the Observations table."
)
_LEFT_OUT = "{}, which Langfuse left out of the download (ask its observations API for the `io` fields)"
_HOLD_MESSAGES = ("ai.prompt.messages", "gen_ai.input.", "gen_ai.prompt", "llm.input_messages.")
_TYPES = (
    *("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL"),
    *("CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_ONLY_IN_A_TRACE = {"bookmarked", "htmlPath", "html_path"}
_FROM_OPENTELEMETRY = ("attributes", "resourceAttributes", "scope")
_TRACE = "langfuse-trace"
"""The id of the span that stands for the trace itself."""
_snake = cache(to_snake)


def _get(row: Json, camel: str) -> Any:
    return row.get(camel, row.get(_snake(camel)))


def is_observation(row: Json) -> bool:
    return row.get("type") in _TYPES and "id" in row and bool(_get(row, "traceId"))


def is_trace(row: Json) -> bool:
    if "id" not in row or row.keys() & {"type", "traceId", "trace_id", "traces", "role", "messages"}:
        return False
    listed = "timestamp" in row and (isinstance(row.get("observations"), list) or {"scores", "name"} <= row.keys())
    return listed or bool(row.keys() & _ONLY_IN_A_TRACE)


def unpacked(value: Json) -> list[Any] | None:
    """A trace with its observations. The download lists them twice, and either list may be the one with content."""
    trace = value["trace"] if isinstance(value.get("trace"), dict) else value
    lists = [each["observations"] for each in (value, trace) if isinstance(each.get("observations"), list)]
    found: dict[str, Json] = {}
    others = []
    for row in (row for rows in lists[: 1 if trace is value else 2] for row in rows):
        if isinstance(row, dict) and is_observation(row):
            found[str(row["id"])] = without_nulls(row) | found.get(str(row["id"]), {})
        else:
            others.append(row)
    if not found:
        return None
    rows, about = list(found.values()), without(trace, "observations", "type")
    tops = [row for row in rows if not _get(row, "parentObservationId")]
    if len(tops) == 1 and tops[0]["type"] not in ("GENERATION", "TOOL"):
        tops[0][_TRACE] = about  # the outermost observation is the trace
    elif "id" in about:
        started = about.get("timestamp") or min(str(_get(row, "startTime")) for row in rows)
        rows.insert(0, about | {"timestamp": started, "observations": []})
    return rows + others


def trace_span(trace: Json) -> Json:
    ids = {"trace_id": trace["id"], "span_id": _TRACE, "name": trace.get("name") or "trace"}
    attributes = {"langfuse.observation.type": "agent"} | _trace_attributes(trace)
    return ids | {"start_time": moment(trace.get("timestamp")), "attributes": attributes}


def _trace_attributes(trace: Json) -> Json:
    return _identity(trace) | {
        "langfuse.trace.input": _content(trace.get("input")),
        "langfuse.trace.output": _content(trace.get("output")),
        "langfuse.trace.metadata": without(parsed_object(trace.get("metadata")), *_FROM_OPENTELEMETRY),
    }


def _identity(row: Json) -> Json:
    return {SESSION_ID: _get(row, "sessionId") or None, "user.id": _get(row, "userId") or None}


def observation_span(row: Json) -> Json:
    metadata, settings = parsed_object(row.get("metadata")), parsed_object(_get(row, "modelParameters"))
    # An observation that came in through OpenTelemetry keeps the attributes that Langfuse has no field for.
    kept = parsed_object(metadata.get("attributes"))
    kept |= {key.removeprefix("attributes."): value for key, value in metadata.items() if key.startswith("attributes.")}
    own = {
        "langfuse.observation.type": row["type"],
        "langfuse.observation.input": _content(row.get("input")),
        "langfuse.observation.output": _content(row.get("output")),
        "langfuse.observation.model.name": row.get("model") or _get(row, "providedModelName"),
        "langfuse.observation.model.parameters": without_nulls(settings),
        "gen_ai.tool.definitions": [tool for _, tool in objects(metadata.get("tools"))] or None,
        PROVIDER: metadata.get("ls_provider") or settings.get("system"),
        MISSING: _lacks(row, kept),
    }
    trace = without_nulls(_trace_attributes(row[_TRACE])) if _TRACE in row else {}
    return {
        "trace_id": _get(row, "traceId"),
        "span_id": row["id"],
        "parent_id": _get(row, "parentObservationId") or _TRACE,
        "name": row.get("name") or row["type"].lower(),
        "start_time": moment(_get(row, "startTime")),
        "end_time": moment(_get(row, "endTime")),
        "status": status(row.get("level") == "ERROR" and (_get(row, "statusMessage") or "error")),
        "attributes": kept | without_nulls(own | _usage(row) | _identity(row)) | trace,
    }


def _lacks(row: Json, kept: Json) -> list[str] | None:
    if decoded(_get(row, "inputTruncated")) is True:
        return [_LEFT_OUT.format("the end of its input")]
    has_input = row.get("input") or any(key.startswith(_HOLD_MESSAGES) for key in kept)
    return None if has_input else [_LEFT_OUT.format("its messages")]


def _content(value: Any) -> Any:
    """Takes a string out of its quotes. Most downloads hold content as JSON text, and so a string within quotes."""
    return decoded(value) if isinstance(value, str) and value.startswith('"') else value


def _usage(row: Json) -> Json:
    """The counts of tokens.

    Langfuse counts cached and reasoning tokens apart from the rest, under names that begin alike.
    """
    details = parsed_object(_get(row, "usageDetails")) or parsed_object(row.get("usage"))

    def total(*words: str) -> int | None:
        return sum(tokens_in(details, key) for key in details if any(word in key for word in words)) or None

    return token_counts(
        total("input") or details.get("prompt_tokens") or _get(row, "promptTokens"),
        total("output") or details.get("completion_tokens") or _get(row, "completionTokens"),
        total("cached", "cache_read"),
    )
