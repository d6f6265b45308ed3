"""What a span's attributes say of it: its kind, and an agent's or a tool's name, arguments and result.

Attributes follow the conventions of GenAI, OpenInference, OpenLLMetry, Langfuse, Logfire or Google ADK.
"""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import StepKind
from runtape_sdk.store import names
from runtape_sdk.store.importers.call_steps import hidden_in
from runtape_sdk.store.importers.dialects import as_message, as_text
from runtape_sdk.store.importers.json_strings import decoded, is_cut_json, parsed, parsed_object, parsed_repr
from runtape_sdk.store.importers.langchain_dumps import plain_message
from runtape_sdk.store.importers.spans import ForeignSpan
from runtape_sdk.wire.base import objects, text_of

TRUNCATED = "anthropic.content.truncated"
_ADK_ARGUMENTS, _ADK_RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"
_ANTHROPIC_RESULT = "anthropic.tool_result.content"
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
    *(_ADK_ARGUMENTS, "tool_arguments"),
)
_OUTPUTS = (
    *(names.TOOL_RESULT, "gen_ai.output", names.RESULT, "output.value"),
    *("traceloop.entity.output", "langfuse.observation.output", "langfuse.trace.output"),
    *(_ADK_RESULT, _ANTHROPIC_RESULT, "tool_response"),
)
_METADATA = ("langfuse.trace.metadata.", "traceloop.association.properties.")
_IDENTITY = ("session.id", "user.id", "gen_ai.conversation.id")
_DESCRIPTIVE = ("gen_ai.usage.", "gen_ai.response.", "gen_ai.provider.", "gen_ai.request.model", "llm.token_count.")


def first(attributes: Json, *keys: str) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key) not in (None, "")), None)


def kind_of(span: ForeignSpan) -> StepKind | None:
    """Whether the span is a model call, a tool call or an agent.

    None for a span that is none of the three, such as a chain, a retrieval or an HTTP request.
    """
    attributes = span.attributes
    if "(merged tools)" in (attributes.get(names.TOOL_NAME), attributes.get("tool.name")):
        return None  # Google ADK adds it after parallel calls, each of which has a span of its own
    if stated := [(kinds, str(attributes[key]).lower()) for key, kinds in _KINDS.items() if key in attributes]:
        return next((kinds[value] for kinds, value in stated if value in kinds), None)
    if any(key.startswith(_SIGNS_OF_A_MODEL) for key in attributes) or names.REQUEST_MODEL in attributes:
        return "model"
    if "messages" in parsed_object(attributes.get("request_data")):
        return "model"
    return "tool" if names.TOOL_NAME in attributes or _ADK_ARGUMENTS in attributes else None


def raw_result(span: ForeignSpan) -> Any:
    """What a tool returned, as the tracer wrote it."""
    return first(span.attributes, *_OUTPUTS)


def work_fields(span: ForeignSpan, kind: StepKind) -> Json:
    """The fields of an agent's or a tool's step."""
    attributes = span.attributes
    name = first(attributes, *_NAMES[kind], "traceloop.entity.name") or span.name.removeprefix("execute_tool ")
    call_id = first(attributes, names.TOOL_CALL_ID, "tool.id", "tool_call.id")
    given, result, error = first(attributes, *_INPUTS), _result(span), error_of(span)
    if kind == "tool" and (message := as_message(plain_message(result))) and message.get("tool_call_id"):
        failed = (as_message(result) or {}).get("status") == "error"  # it is LangChain's ToolMessage
        result, call_id = message.get("content"), call_id or message["tool_call_id"]
        error = error or (as_text(result) if failed else None)
    mutates = attributes.get(names.MUTATES)
    return {
        "kind": kind,
        "name": str(name),
        "given": _arguments(parsed_repr(given) if kind == "tool" else parsed(given)),
        "result": result,
        "error": error,
        "call_id": None if call_id in (None, "<not specified>") else str(call_id),
        "mutates": mutates if isinstance(mutates, bool) else None,
        "notes": _not_whole(span, given) if kind == "tool" else (),
    }


def _result(span: ForeignSpan) -> Any:
    result = parsed(said := raw_result(span))
    if said is span.attributes.get("traceloop.entity.output") and isinstance(said, str) and said.startswith('"'):
        return decoded(said)  # OpenLLMetry writes a plain string as JSON too
    if said is span.attributes.get(_ANTHROPIC_RESULT) and [b.get("type") for _, b in objects(result)] == ["text"]:
        return text_of(result)
    return result


def _not_whole(span: ForeignSpan, given: Any) -> tuple[str, ...]:
    """Says what the tracer did not keep of a tool call."""
    attributes, result = span.attributes, raw_result(span)
    # With content capture off, Google ADK writes an empty object for both.
    if (given is None and result is None) or (parsed(given) == parsed(attributes.get(_ADK_RESULT)) == {}):
        return ("The tracer kept neither this call's arguments nor its result.",)
    if decoded(attributes.get(TRUNCATED)) or is_cut_json(given) or is_cut_json(result):
        return ("This call's arguments or result are not whole: the tracer may have cut them.",)
    return tuple(f"This call's record lacks {lack}." for lack in hidden_in([given, result]))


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
