"""MLflow's traces, of schema 2 and 3. Its spans are OpenTelemetry's, with each attribute written as JSON text."""

from typing import Any

from runtape_sdk.core.conversation import SESSION_ID
from runtape_sdk.core.data import Json
from runtape_sdk.store import names
from runtape_sdk.store.importers.json_strings import decoded, parsed
from runtape_sdk.store.importers.services import fields
from runtape_sdk.wire.base import field_of, objects, without_nulls

_KINDS = {"CHAT_MODEL": "LLM", "LLM": "LLM", "TOOL": "TOOL", "AGENT": "AGENT"}
_IDENTITY = {"mlflow.trace.session": SESSION_ID, "mlflow.trace.user": "user.id"}
_HISTORIES = {"messages", "input", "contents"}


def unpacked(value: Json) -> list[Any] | None:
    """What `Trace.to_json` writes, or a row of `search_traces`. The user's tags go beside the spans."""
    if isinstance(value.get("info"), dict):
        info, spans = value["info"], field_of(value, "data", {}).get("spans")
    elif value.keys() & {"trace_metadata", "request_metadata"}:
        info, spans = value, parsed(value.get("spans"))
    else:
        return None
    if not isinstance(spans, list):
        return None
    stated = field_of(info, "request_metadata", {}) | field_of(info, "trace_metadata", {}) | field_of(info, "tags", {})
    about = {_IDENTITY.get(key, key): item for key, item in stated.items()}
    own = {key: item for key, item in about.items() if not key.startswith("mlflow.")}
    return [own | {"spans": spans}]


def wrote(attributes: Json) -> bool:
    return "mlflow.spanType" in attributes or "mlflow.traceRequestId" in attributes


def standard_attributes(encoded: Json) -> Json:
    attributes = {key: decoded(value) for key, value in encoded.items()}
    given, result = attributes.get("mlflow.spanInputs"), attributes.get("mlflow.spanOutputs")
    kind = _KINDS.get(str(attributes.get("mlflow.spanType")))
    if kind == "LLM":
        given, result = _exchange(attributes, given, result)
    usage = field_of(attributes, "mlflow.chat.tokenUsage", {})
    standard = {
        fields.KIND: kind,
        fields.INPUT: given,
        fields.OUTPUT: result,
        fields.MODEL: attributes.get("mlflow.llm.model") or attributes.get("model"),
        fields.PROVIDER: attributes.get("mlflow.llm.provider")
        or field_of(attributes, "metadata", {}).get("ls_provider"),
        fields.SETTINGS: attributes.get("invocation_params"),
        "gen_ai.tool.definitions": attributes.get("mlflow.chat.tools"),
        names.TOOL_CALL_ID: attributes.get("tool_call_id"),
        **fields.token_counts(*map(usage.get, ("input_tokens", "output_tokens", "cache_read_input_tokens"))),
    }
    return without_nulls(standard) | attributes


def _exchange(attributes: Json, given: Any, result: Any) -> tuple[Any, Any]:
    choices = objects(result.get("choices")) if isinstance(result, dict) else []
    if choices and attributes.get("mlflow.message.format") == "langchain":
        return given, choices[0][1].get("message")  # it has OpenAI's shape, whoever answered
    # Schema 2 also lists the messages, with the reply last. They serve where the inputs are a function's own.
    said = field_of(attributes, "mlflow.chat.messages", [])
    if len(said) > 1 and result is not None and isinstance(given, dict) and not given.keys() & _HISTORIES:
        return said[:-1], said[-1]
    return given, result
