"""The attributes and message parts of Vercel's AI SDK, as those of the GenAI conventions."""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store import names
from runtape_sdk.store.importers.dialects import gemini_signature
from runtape_sdk.store.importers.json_strings import decoded, parsed, parsed_object
from runtape_sdk.wire.base import field_of, objects, without_nulls

_PARTS = ("tool-call", "tool-result")


def wrote(attributes: Json) -> bool:
    return "ai.operationId" in attributes


def standard_attributes(attributes: Json) -> Json:
    operation = str(attributes["ai.operationId"])
    if operation == "ai.toolCall":
        standard = {
            names.OPERATION: "execute_tool",
            names.TOOL_NAME: attributes.get("ai.toolCall.name"),
            names.TOOL_CALL_ID: attributes.get("ai.toolCall.id"),
            names.TOOL_ARGUMENTS: attributes.get("ai.toolCall.args"),
            names.TOOL_RESULT: decoded(attributes.get("ai.toolCall.result")),
        }
    elif operation.endswith((".doGenerate", ".doStream")):
        tools = parsed(attributes.get("ai.prompt.tools"))
        text = attributes.get("ai.response.text") or attributes.get("ai.response.object")
        standard = {
            names.OPERATION: "chat",
            names.REQUEST_MODEL: attributes.get("ai.model.id"),
            "gen_ai.input.messages": attributes.get("ai.prompt.messages"),
            "gen_ai.tool.definitions": list(map(_tool, tools)) if isinstance(tools, list) else tools,
            "gen_ai.output.messages": _reply(text, attributes.get("ai.response.toolCalls")),
        }
    else:
        standard = {"input.value": attributes.get("ai.prompt"), "output.value": attributes.get("ai.response.text")}
    return without_nulls(standard) | attributes


def _tool(written: Any) -> Json:
    return {"parameters" if key == "inputSchema" else key: value for key, value in parsed_object(written).items()}


def _reply(text: Any, calls: Any) -> list[Json] | None:
    asked = [_part(call | {"type": "tool-call"}) for _, call in objects(parsed(calls))]
    parts = [*([{"type": "text", "content": text}] if text else []), *asked]
    return [{"role": "assistant", "parts": parts}] if parts else None


def reply_in(output: Any) -> list[Json] | None:
    """The reply in an output that holds the SDK's calls, alone or beside the text, as Langfuse keeps them."""
    text, calls = (output.get("content"), output.get("tool_calls")) if isinstance(output, dict) else (None, output)
    is_ours = any({"toolCallId", "toolName"} <= call.keys() for _, call in objects(parsed(calls)))
    return _reply(text, calls) if is_ours else None


def plain_message(entry: Any) -> Any:
    """Converts one of the SDK's messages. An entry without the SDK's own parts stays as it is."""
    parts = objects(entry.get("content")) if isinstance(entry, dict) else []
    if not any(part.get("type") in _PARTS for _, part in parts):
        return entry
    converted = [_part(part) for _, part in parts]
    calls = [part for part in converted if part.get("type") == "tool_call"]
    content = [part for part in converted if part.get("type") != "tool_call"]
    return without_nulls({"role": entry.get("role"), "content": content or None, "tool_calls": calls or None})


def _part(part: Json) -> Json:
    if part.get("type") == "tool-call":
        options = field_of(part, "providerOptions", {}) or field_of(part, "providerMetadata", {})
        signature = field_of(options, "google", {}).get("thoughtSignature")
        call = {"type": "tool_call", "id": part.get("toolCallId"), "name": part.get("toolName")}
        call["arguments"] = part.get("input", part.get("args"))
        return call | gemini_signature(signature)
    if part.get("type") == "tool-result":
        result = part.get("output", part.get("result"))
        if "output" in part and isinstance(result, dict) and {"type", "value"} <= result.keys():
            result = result["value"]
        return {"type": "tool_call_response", "id": part.get("toolCallId"), "response": result}
    return part
