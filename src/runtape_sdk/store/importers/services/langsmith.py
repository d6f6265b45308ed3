"""LangSmith's runs, each of which is a span: flat, or nested under `child_runs`."""

from typing import Any

from runtape_sdk.core.conversation import SESSION_ID
from runtape_sdk.core.data import Json
from runtape_sdk.store import names
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers.json_strings import parsed, parsed_object
from runtape_sdk.store.importers.services import fields
from runtape_sdk.store.importers.times import moment
from runtape_sdk.wire.base import field_of, objects, without, without_nulls

ADVICE = (
    "It holds LangSmith runs without the runs beneath them. Export every run of the trace, as "
    "client.list_runs(trace_id=...) or client.read_run(..., load_child_runs=True) gives them."
)
_THREAD = ("thread_id", "session_id", "conversation_id")
_UUID_LENGTH = 36


def is_run(row: Json) -> bool:
    return isinstance(row.get("run_type"), str) and bool(row.keys() & {"id", "run_id"}) and "name" in row


def unpacked(run: Json) -> list[Any] | None:
    if not (is_run(run) and field_of(run, "child_runs", [])):
        return None
    place = {"trace_id": _trace_id(run), "parent_run_id": _run_id(run)}
    children = [child | place if isinstance(child, dict) else child for child in run["child_runs"]]
    return [without(run, "child_runs"), *children]


def with_endings(documents: list[Document]) -> list[Document]:
    """Joins each run's `post`, written when it starts, with the `patch` that holds its outputs."""
    lines = lines_of(documents)
    rows = [value for _, value in lines if isinstance(value, dict)]
    begun = {str(row.get("id")) for row in rows if row.get("operation") == "post" and is_run(row)}
    patches = [row for row in rows if row.get("operation") == "patch" and str(row.get("id")) in begun]
    if not patches:
        return documents
    endings: dict[str, Json] = {}
    for patch in patches:
        endings.setdefault(str(patch["id"]), {}).update(without_nulls(patch))
    taken = set(map(id, patches))
    return [
        Document(line, value | endings.get(str(value.get("id")), {}) if isinstance(value, dict) else value)
        for line, value in lines
        if id(value) not in taken
    ]


def _run_id(run: Json) -> Any:
    return run.get("id") or run.get("run_id")


def _trace_id(run: Json) -> Any:
    """The id of the run's root. `dotted_order` lists the runs from the root down, each as a time and an id."""
    root = field_of(run, "dotted_order", "").partition(".")[0][-_UUID_LENGTH:]
    return run.get("trace_id") or root or run.get("parent_run_id") or _run_id(run)


def as_span(run: Json) -> Json:
    extra = parsed_object(run.get("extra"))
    metadata = field_of(extra, "metadata", {}) or parsed_object(run.get("metadata") or run.get("custom_metadata"))
    given, result = parsed(run.get("inputs")), parsed(run.get("outputs"))
    if isinstance(result, dict) and result.keys() == {"output"}:  # how a value that is no object is stored
        result = result["output"]
    attributes = {
        fields.KIND: run["run_type"],
        fields.INPUT: given or None,
        fields.OUTPUT: None if result == {} else result,
        "metadata": metadata,
        SESSION_ID: next(filter(None, map(metadata.get, _THREAD)), None),
        names.TOOL_CALL_ID: extra.get("tool_call_id"),
    }
    if run["run_type"] == "llm":
        attributes |= _model_attributes(run, extra, metadata, parsed_object(result))
        if isinstance(given, dict) and "model" in given and metadata.get("ls_provider") == "anthropic":
            attributes[fields.INPUT] = _with_system_apart(given)
    return {
        "trace_id": _trace_id(run),
        "span_id": _run_id(run),
        "parent_id": run.get("parent_run_id"),
        "name": run["name"],
        "start_time": moment(run.get("start_time")),
        "end_time": moment(run.get("end_time")),
        "status": fields.status(run.get("error")),
        "attributes": attributes,
    }


def _model_attributes(run: Json, extra: Json, metadata: Json, result: Json) -> Json:
    stated = {name: metadata.get(f"ls_{name}") for name in ("temperature", "max_tokens", "stop")}
    usage = field_of(result, "usage_metadata", {}) or field_of(metadata, "usage_metadata", {})
    return {
        fields.MODEL: metadata.get("ls_model_name"),
        fields.PROVIDER: metadata.get("ls_provider"),
        fields.SETTINGS: stated | field_of(extra, "invocation_params", {}),
        **fields.token_counts(
            usage.get("input_tokens") or run.get("prompt_tokens"),
            usage.get("output_tokens") or run.get("completion_tokens"),
            field_of(usage, "input_token_details", {}).get("cache_read"),
        ),
    }


def _with_system_apart(request: Json) -> Json:
    """Puts the system prompt back in its field.

    `wrap_anthropic` moves the system prompt to the head of the messages.
    """
    messages = objects(request.get("messages"))
    if "system" in request or not messages or messages[0][1].get("role") != "system":
        return request
    return request | {"system": messages[0][1].get("content"), "messages": request["messages"][1:]}
