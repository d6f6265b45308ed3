"""Messages as loggers write them, in one common form: that of Chat Completions.

Read here: OpenAI chat messages and Responses items, Anthropic blocks, GenAI parts, and LangChain's dumps.
"""

import json
from collections.abc import Iterable
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.json_strings import parsed
from runtape_sdk.wire.base import objects

CHAT, RESPONSES, ANTHROPIC = "openai.chat", "openai.responses", "anthropic.messages"

WANTED_BACK = (
    *("reasoning_content", "reasoning", "reasoning_text", "reasoning_opaque", "reasoning_details", "thinking_blocks"),
    *("thinking", "encrypted_content", "extra_content", "thought_signature", "thoughtSignature"),
)
"""The fields of a reply or of a call that some provider of Chat Completions wants to see again."""
NO_CALL = "the call that a tool's result answers"

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
_TEXT_PARTS = ("text", "input_text", "output_text")
THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")


def as_message(entry: Any) -> Json | None:
    """A message or a Responses item, out of its wrapper. None if the entry is neither."""
    if not isinstance(entry, dict):
        return None
    if isinstance(role := entry.get("role"), str):
        role = _ROLES.get(role.strip().lower(), role.strip().lower())
        return entry if role == entry["role"] else entry | {"role": role}
    kind = str(entry.get("type"))
    if kind == "reasoning" or (kind.endswith(("_call", "_call_output")) and ("call_id" in entry or "status" in entry)):
        return entry
    if kind in _LANGCHAIN_TYPES and "content" in entry:
        return entry | {"role": _ROLES.get(kind, kind)}
    return next(filter(None, (as_message(entry.get(key)) for key in ("message", "kwargs", "data"))), None)


def dialect_of(messages: Iterable[Json]) -> str | None:
    """The API that these messages could be sent to as they are. None if they do not tell, or suit none."""
    found = None
    for message in messages:
        if "parts" in message or message.get("type") in _LANGCHAIN_TYPES:
            return None
        if message.get("tool_calls") or message.get("role") in ("tool", "function"):
            return CHAT
        blocks = [block for _, block in objects(message.get("content"))]
        if "role" not in message or any(
            str(block.get("type")).startswith(("input_text", "output_")) for block in blocks
        ):
            found = RESPONSES
        elif any(_is_anthropics(block) for block in blocks):
            found = ANTHROPIC
    return found


def _is_anthropics(block: Json) -> bool:
    """Whether only Anthropic's API has such a block.

    Mistral's Chat Completions has thinking blocks too, which hold a list.
    """
    return "source" in block or (block.get("type") in _ANTHROPIC_BLOCKS and not isinstance(block.get("thinking"), list))


def as_chat(messages: Iterable[Json]) -> list[Json]:
    """Converts messages to the common form.

    Leaves out the fields that loggers add, which a provider would refuse, and Responses items other than calls.
    """
    chat: list[Json] = []
    for message in messages:
        if "role" in message:
            chat += _chat_messages(message)
        elif message["type"] in _CALL_ITEMS:
            if not chat or chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant"})
            chat[-1]["tool_calls"] = [*chat[-1].get("tool_calls", ()), _call(message)]
        elif message["type"] in _RESULT_ITEMS:
            chat.append(_result(message.get("call_id"), message.get("output")))
    return chat


def _chat_messages(message: Json) -> list[Json]:
    content = message.get("parts", message.get("content"))
    if message["role"] == "tool" and not any(_is_result(part) for _, part in objects(content)):
        named = {"name": message["name"]} if message.get("name") else {}
        return [_result(message.get("tool_call_id"), content) | named]
    calls = [_call(call) for _, call in objects(parsed(message.get("tool_calls")))]
    results, reasoning = [], _reasoning_in(content) | _wanted_back(message) if message["role"] == "assistant" else {}
    if isinstance(content, list):
        results = [_result_of_part(part) for _, part in objects(content) if _is_result(part)]
        calls = calls or [_call(part) for _, part in objects(content) if _is_call(part)]
        content = _content(
            [p for p in content if not (isinstance(p, dict) and (_is_result(p) or _is_call(p)))], message
        )
        if results and not content:
            return results
    elif content is not None:
        content = as_text(content)
    chat = {"role": message["role"]} | ({"content": content} if content or "content" in message else {})
    chat |= {key: message[key] for key in ("name", "function_call", "refusal") if message.get(key)}
    if not calls and not chat.get("content") and "function_call" not in chat:
        chat["content"] = ""
    return [*results, chat | reasoning | ({"tool_calls": calls} if calls else {})]


def _wanted_back(holder: Json) -> Json:
    kept = {key: holder[key] for key in WANTED_BACK if holder.get(key) is not None}
    gateways = holder.get("provider_specific_fields")  # LiteLLM's, which mostly repeat the response's other fields
    if isinstance(gateways, dict) and any("signature" in key and value for key, value in gateways.items()):
        kept["provider_specific_fields"] = gateways
    return kept


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in THOUGHTS and not isinstance(part.get("thinking"), list)


def _reasoning_in(content: Any) -> Json:
    """The fields in which Chat Completions carries the reasoning that is among these parts."""
    thoughts = [part for _, part in objects(content) if _is_thought(part)]
    if signed := [part for part in thoughts if part["type"] == "redacted_thinking" or part.get("signature")]:
        return {"thinking_blocks": signed}
    texts = [part.get(key) for part in thoughts for key in ("thinking", "reasoning", "content", "text")]
    text = "\n\n".join(each for each in texts if each and isinstance(each, str))
    return {"reasoning_content": text} if text else {}


def _is_call(part: Json) -> bool:
    return part.get("type") in ("tool_use", "tool_call", "function_call")


def _is_result(part: Json) -> bool:
    return part.get("type") in ("tool_result", "tool_call_response")


def _call(call: Json) -> Json:
    if isinstance(call.get("custom"), dict):
        return call
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments: Any = next(
        (function[key] for key in ("arguments", "args", "input") if function.get(key) is not None), {}
    )
    name = call["function"] if isinstance(call.get("function"), str) else function.get("name")
    described = {"name": str(name or ""), "arguments": as_text(arguments)}
    described |= {} if function is call else _wanted_back(function)
    made = {"id": call.get("call_id") or call.get("id"), "type": "function", "function": described}
    return made | _wanted_back(call)


def _result_of_part(part: Json) -> Json:
    content = next((part[key] for key in ("response", "result", "content") if key in part), "")
    return _result(part.get("tool_use_id") or part.get("id"), content)


def _result(call_id: Any, content: Any) -> Json:
    """Makes a tool's message. A result may be a list of content parts, or any data that the tool returned."""
    kinds = [part.get("type") for _, part in objects(content)]
    if kinds and len(kinds) == len(content) and all(k in (*_TEXT_PARTS, "image", "image_url", "blob") for k in kinds):
        content = list(map(_part, content))
    else:
        content = "" if content is None else as_text(content)
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def _content(parts: list[Any], message: Json) -> Any:
    kept = [_part(part) for part in parts if not _is_thought(part)]
    if "parts" in message and len(kept) == 1 and kept[0].get("type") == "text":
        return kept[0]["text"]  # the GenAI conventions have no other way to write a plain string
    return kept or None


def _part(part: Any) -> Json:
    """Converts a part to the common form. A part of no known kind stays as it is."""
    if not isinstance(part, dict):
        return {"type": "text", "text": as_text(part)}
    kind = part.get("type", "text" if "text" in part else None)
    if kind in _TEXT_PARTS:
        marks = {"cache_control": part["cache_control"]} if part.get("cache_control") else {}
        return {"type": "text", "text": as_text(part.get("text", part.get("content")) or "")} | marks
    source = part["source"] if isinstance(part.get("source"), dict) else {}
    url = None
    if kind == "image" and source.get("type") in ("base64", "url"):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    elif kind == "input_image":
        url = part.get("image_url")
    elif kind in ("blob", "uri") and part.get("modality", "image") == "image":
        url = part.get("uri") or (part.get("content") and f"data:{part.get('mime_type')};base64,{part['content']}")
    return {"type": "image_url", "image_url": {"url": url}} if url else part


def pair_results(chat: list[Json], start: int = 0) -> str | None:
    """Give each call the id that its result has, as loggers lose or swap ids. Returns what is absent, if anything.

    An id that has to be made up holds the message's place, counted from `start`.
    """
    absent = None
    for i, message in enumerate(chat):
        if message["role"] == "tool":
            if i == 0 or not (chat[i - 1]["role"] == "tool" or chat[i - 1].get("tool_calls")):
                absent = absent or NO_CALL
            continue
        calls, stop = message.get("tool_calls", []), i + 1
        while calls and stop < len(chat) and chat[stop]["role"] == "tool":
            stop += 1
        results = chat[i + 1 : stop] if calls else []
        asked, answered = {str(call.get("id")) for call in calls}, {str(result["tool_call_id"]) for result in results}
        loose = [result for result in results if not result["tool_call_id"] or str(result["tool_call_id"]) not in asked]
        for j, call in enumerate(calls):
            if call.get("id") and str(call["id"]) in answered:
                continue
            name = call.get("function", call.get("custom")).get("name")
            if loose:
                result = loose.pop(next((k for k, each in enumerate(loose) if each.get("name") == name), 0))
                made_up = f"call{start + i:03}{j:02}"
                call["id"] = result["tool_call_id"] = result["tool_call_id"] or call.get("id") or made_up
            else:
                absent = absent or no_result(name)
    return absent


def no_result(tool: Any) -> str:
    return f"the result of {tool}"


def gemini_signature(signature: Any) -> Json:
    """The field of a call in which Chat Completions carries Gemini's thought signature, if there is one."""
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
