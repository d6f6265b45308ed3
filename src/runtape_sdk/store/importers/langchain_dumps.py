"""LangChain's messages and results, as its serialiser and its tracers write them, in the form of Chat Completions."""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.dialects import WANTED_BACK, gemini_signature
from runtape_sdk.wire.base import field_of, objects, without_nulls

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_SIGNATURES = "__gemini_function_call_thought_signatures__"


def one_prompt(history: Any) -> Any:
    """Takes the prompt out of its batch. A chat model is given a batch of prompts, of which each call has one."""
    return history[0] if isinstance(history, list) and len(history) == 1 and isinstance(history[0], list) else history


def plain_message(entry: Any) -> Any:
    """Converts one of LangChain's messages. An entry that is not one of LangChain's messages stays as it is."""
    if not isinstance(entry, dict):
        return entry
    if entry.get("type") == "constructor" and field_of(entry, "id", []):
        kind, fields = str(entry["id"][-1]), field_of(entry, "kwargs", {})
    elif "content" in (fields := field_of(entry, "data", entry)) and fields.keys() & {"additional_kwargs", "type"}:
        kind = str(entry.get("type") or entry.get("role"))
    else:
        return entry
    role = _ROLES.get(kind.lower().removesuffix("chunk").removesuffix("message")) or fields.get("role")
    if role is None or ("role" in entry and "additional_kwargs" not in entry):
        return entry
    extra = field_of(fields, "additional_kwargs", {})
    content = fields.get("content")
    message = {
        "role": extra.get("__openai_role__") or role,
        "content": list(map(_block, content)) if isinstance(content, list) else content,
        **{key: fields.get(key) for key in ("name", "tool_call_id")},
        **{key: extra.get(key) for key in ("function_call", *WANTED_BACK)},
        "tool_calls": _calls(fields, extra) or None,
    }
    if message["tool_calls"] and not content:
        del message["content"]  # as LangChain sends it
    if message["tool_calls"] and _SIGNATURES in extra:
        del message["function_call"]  # Gemini's integration writes its last call there too
    return without_nulls(message)


def with_tool_roles(messages: list[Json]) -> list[Json]:
    """Langfuse's handler writes a result with its tool's name as the role."""
    asked: set[str] = set()
    mended = []
    for message in messages:
        role = str(message.get("role"))
        if role == "assistant":
            calls = objects(message.get("tool_calls"))
            asked = {str(field_of(call, "function", call).get("name")) for _, call in calls} - {*_ROLES.values()}
        mended.append(message | {"role": "tool", "name": role} if role in asked else message)
    return mended


def _calls(fields: Json, extra: Json) -> list[Json]:
    listed = [*field_of(fields, "tool_calls", []), *field_of(fields, "invalid_tool_calls", [])]
    as_sent = {str(call.get("id")): call for _, call in objects(extra.get("tool_calls"))}
    signatures = field_of(extra, _SIGNATURES, {})
    calls = []
    for _, call in objects(listed or list(as_sent.values())):
        call_id = str(call.get("id"))
        sent = as_sent.get(call_id, {}).get("extra_content")
        calls.append(call | ({"extra_content": sent} if sent else {}) | gemini_signature(signatures.get(call_id)))
    return calls


def _block(block: Any) -> Any:
    if not isinstance(block, dict) or block.get("type") != "image" or "source" in block:
        return block
    data = block.get("base64") or block.get("data")
    url = block.get("url") or (data and f"data:{block.get('mime_type')};base64,{data}")
    return {"type": "image_url", "image_url": {"url": url}} if url else block


def generation_in(result: Any) -> tuple[Any, Any] | None:
    """The reply in an `LLMResult`, and why it ended. None for any other value."""
    listed = objects(one_prompt(result.get("generations"))) if isinstance(result, dict) else []
    if not listed:
        return None
    generation = listed[0][1]
    info = field_of(generation, "generation_info", {}) or field_of(generation, "generationInfo", {})
    return plain_message(generation.get("message")) or generation.get("text"), info.get("finish_reason")
