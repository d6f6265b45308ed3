"""Converts messages in the common form into each provider's own requests, tools and responses."""

import re
from collections.abc import Sequence
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import ToolCall, Usage
from runtape_sdk.store.importers.dialects import ANTHROPIC, CHAT, RESPONSES, as_text
from runtape_sdk.store.importers.json_strings import parsed
from runtape_sdk.wire.base import WireFormat, objects, text_of, without
from runtape_sdk.wire.logged import LoggedFormat

SYSTEM = {ANTHROPIC: "system", RESPONSES: "instructions"}
USUAL_MAX_TOKENS = 4096

_SHARED = ("model", "temperature", "top_p", "tool_choice")
SETTINGS = {
    CHAT: (
        *(*_SHARED, "parallel_tool_calls", "seed", "stop", "max_tokens", "max_completion_tokens", "response_format"),
        *("reasoning_effort", "frequency_penalty", "presence_penalty", "functions", "web_search_options"),
    ),
    ANTHROPIC: (
        *_SHARED,
        "max_tokens",
        "top_k",
        "stop_sequences",
        "thinking",
        "output_config",
        "mcp_servers",
        "thread",
    ),
    RESPONSES: (
        *(*_SHARED, "parallel_tool_calls", "max_output_tokens", "reasoning", "text"),
        *("previous_response_id", "conversation", "prompt"),
    ),
}
_RENAMED = {
    CHAT: {"stop_sequences": "stop"},
    ANTHROPIC: {"stop": "stop_sequences"},
    RESPONSES: {"max_tokens": "max_output_tokens"},
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}
_USUAL_ENDS = (None, "stop", "completed", "tool_call", "tool_calls")
_DATA_URL = re.compile(r"data:([^;,]*);base64,(.*)", re.DOTALL)


def settings_for(wire: str, logged: Json) -> Json:
    renamed = {_RENAMED[wire].get(key, key): value for key, value in logged.items() if value is not None}
    return {key: value for key, value in renamed.items() if key in SETTINGS[wire]}


def route_of(model: str) -> tuple[str, str, list[str]]:
    """For a name such as `openai/gpt-4o`: the wire format to resend in, the model's own name, and a step's notes."""
    provider, _, name = model.partition("/") if "/" in model else ("", "", model)
    wire = ANTHROPIC if provider == "anthropic" or (not provider and name.startswith("claude")) else CHAT
    return wire, name, [] if provider in ("", "openai", "anthropic") else [sent_elsewhere(provider)]


def sent_elsewhere(provider: str) -> str:
    """A step's note, for a provider whose address the wire format does not imply."""
    return f"The call went to {provider}, at an address that is not on record. Pass base_url=."


def function_of(tool: Json) -> Json | None:
    """A tool's name, description and parameters. None for one that is not a plain function, such as a hosted tool."""
    function = tool["function"] if isinstance(tool.get("function"), dict) else tool
    if "name" not in function or ((tool.get("type") or "function") != "function" and "input_schema" not in tool):
        return None
    schema = parsed(function.get("parameters") or function.get("input_schema") or function.get("inputSchema"))
    described = {key: function.get(key) for key in ("name", "description", "strict")} | {"parameters": schema}
    return {key: value for key, value in described.items() if value is not None}


def tools_for(wire: str, tools: list[Json]) -> list[Json]:
    converted = []
    for tool in tools:
        function = function_of(tool)
        if function is None or {CHAT: "function", ANTHROPIC: "input_schema"}.get(wire) in tool:
            converted.append({"type": "function"} | tool if wire == CHAT else tool)
        elif wire == ANTHROPIC:
            schema = function.pop("parameters", {"type": "object"})
            converted.append(function | {"input_schema": schema})
        else:
            converted.append({"type": "function"} | ({"function": function} if wire == CHAT else function))
    return converted


def with_tools(wire: WireFormat, request: Json, tools: list[Json]) -> Json:
    """The request with these tools, which may be in the form of any provider."""
    if isinstance(wire, LoggedFormat):
        functions = filter(None, map(function_of, tools))
        return wire.with_functions(request, [without(function, "strict") for function in functions])
    return request | {"tools": tools_for(wire.name, tools)}


def tools_implied_by(calls: Sequence[ToolCall]) -> list[Json]:
    """Bare definitions of the tools that were called: their names, and the names and types of their arguments."""
    seen: dict[str, dict[str, Json]] = {}
    for call in calls:
        properties = seen.setdefault(call.name, {})
        for name, value in call.arguments.items():
            schema = _schema_of(value)
            properties[name] = schema if properties.get(name, schema) == schema else {}
    return [{"name": name, "parameters": {"type": "object", "properties": each}} for name, each in seen.items()]


def _schema_of(value: Any) -> Json:
    if isinstance(value, list):
        return {"type": "array", "items": {}}
    return {"type": _JSON_TYPES[type(value)]} if type(value) in _JSON_TYPES else {}


def history_for(wire: str, chat: list[Json]) -> Json:
    """The fields of a request that hold these messages."""
    if wire == CHAT:
        return {"messages": chat}
    leading = next((i for i, message in enumerate(chat) if message["role"] != "system"), len(chat))
    if wire == RESPONSES:
        leading = min(leading, 1) if chat and isinstance(chat[0].get("content"), str) else 0
    system = [block for message in chat[:leading] for block in _blocks(message.get("content"))]
    plain = leading == 1 and isinstance(chat[0].get("content"), str)
    fields: Json = {SYSTEM[wire]: chat[0]["content"] if plain else system} if system else {}
    if wire == RESPONSES:
        return fields | {"input": [item for message in chat[leading:] for item in _items(message)]}
    messages: list[Json] = []
    for before, message in zip([None, *chat[leading:]], chat[leading:], strict=False):
        turn = _anthropic_message(message)
        if before and before["role"] == "tool" and message["role"] == "tool":
            messages[-1]["content"] += turn["content"]
        else:
            messages.append(turn)
    return fields | {"messages": messages}


def message_for(wire: str, message: Json) -> Json:
    """One chat message in the form of Chat Completions or of Anthropic's API."""
    return _anthropic_message(message) if wire == ANTHROPIC else message


def _anthropic_message(message: Json) -> Json:
    content: Any = message.get("content")
    calls = message.get("tool_calls", [])
    thoughts = [block for _, block in objects(message.get("thinking_blocks")) if block.get("type") != "reasoning"]
    if not isinstance(content, str) or calls or thoughts:
        content = [*thoughts, *_blocks(content)]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result | ({"is_error": True} if message.get("is_error") else {})]}
    for call in calls:
        function = call.get("function", {})
        asked = ToolCall.parse(str(function.get("name")), function.get("arguments"))
        content.append({"type": "tool_use", "id": call.get("id"), "name": asked.name, "input": asked.arguments})
    return {"role": message["role"], "content": content}


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    blocks = []
    for _, part in objects(content):
        if (url := image_url(part)) is None:
            blocks.append(part)
        elif inline := inline_data(url):
            blocks.append({"type": "image", "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}})
        else:
            blocks.append({"type": "image", "source": {"type": "url", "url": url}})
    return blocks


def image_url(part: Json) -> str | None:
    image = part.get("image_url") if part.get("type") == "image_url" else None
    return None if image is None else str(image.get("url") if isinstance(image, dict) else image)


def inline_data(url: str) -> tuple[str, str] | None:
    """The media type and the base64 data of a data URL."""
    match = _DATA_URL.fullmatch(url)
    return (match[1], match[2]) if match else None


def _items(message: Json) -> list[Json]:
    content = message.get("content")
    if message["role"] == "assistant":
        content = text_of(content)
    elif isinstance(content, list):
        content = list(map(_input_part, content))
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    calls = [
        {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}
        for call in message.get("tool_calls", [])
    ]
    return [*([{"role": message["role"], "content": content}] if content or not calls else []), *calls]


def _input_part(part: Json) -> Json:
    if url := image_url(part):
        return {"type": "input_image", "image_url": url}
    return {"type": "input_text", "text": part["text"]} if part.get("type") == "text" else part


def format_of_response(value: Any) -> str | None:
    """The API that this is a whole response of."""
    if not isinstance(value, dict):
        return None
    if any(isinstance(choice.get("message"), dict) for _, choice in objects(value.get("choices"))):
        return CHAT
    if isinstance(value.get("output"), list) and (value.get("object") == "response" or "id" in value):
        return RESPONSES
    return ANTHROPIC if "stop_reason" in value and isinstance(value.get("content"), list) else None


def messages_of_response(response: Json) -> list[Json]:
    wire = format_of_response(response)
    if wire == CHAT:
        first = next(c["message"] for _, c in objects(response["choices"]) if isinstance(c.get("message"), dict))
        return [first | {"role": "assistant"}]
    if wire == RESPONSES:
        return [item for _, item in objects(response["output"]) if "type" in item]
    return [{"role": "assistant", "content": response.get("content")}]


def response_for(wire: str, message: Json, finish: str | None = None, usage: Usage | None = None) -> Json:
    """The response that would have carried this reply."""
    counts: Json
    used = usage or Usage()
    written = used.cache_write_tokens
    if wire == CHAT:
        reason = {"tool_call": "tool_calls"}.get(finish or "", finish)
        response: Json = {"choices": [{"index": 0, "message": message} | ({"finish_reason": reason} if reason else {})]}
        counts = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
        counts["prompt_tokens_details"] = {"cached_tokens": used.cached_tokens}
        counts["prompt_tokens_details"] |= {"cache_write_tokens": written} if written else {}
    elif wire == ANTHROPIC:
        reason = {"tool_call": "tool_use", "stop": "end_turn", "length": "max_tokens"}.get(finish or "", finish)
        content = _blocks(_anthropic_message(message)["content"])
        response = {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}
        fresh = max(used.input_tokens - used.cached_tokens - written, 0)
        counts = {"input_tokens": fresh, "output_tokens": used.output_tokens}
        counts |= {"cache_creation_input_tokens": written} if written else {}
        counts["cache_read_input_tokens"] = used.cached_tokens
    else:
        response = {"object": "response", "status": "completed", "output": list(map(_output_item, _items(message)))}
        counts = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
        counts["input_tokens_details"] = {"cached_tokens": used.cached_tokens}
    return response | ({"usage": counts} if usage else {})


def response_of(wire: str, said: Sequence[Json], finish: str | None = None, usage: Usage | None = None) -> Json:
    """The response in which the model said these messages, which are in the wire format's own form."""
    if wire == CHAT:
        return response_for(wire, said[0], finish, usage)
    response = response_for(wire, {"role": "assistant"}, finish, usage)
    if wire == ANTHROPIC:
        return response | {"content": _blocks_said(said)}
    cut_off = {"status": "incomplete", "incomplete_details": {"reason": finish}}
    return response | {"output": list(map(_output_item, said))} | (cut_off if finish not in _USUAL_ENDS else {})


def _blocks_said(messages: Sequence[Json]) -> list[Any]:
    """The blocks of Anthropic messages, in a row."""
    contents = [message.get("content") or [] for message in messages]
    return [block for c in contents for block in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


def _output_item(item: Json) -> Json:
    """An assistant's input item as it stood in a response."""
    if "role" not in item or isinstance(item.get("content"), list):
        return {"type": "message"} | item
    text = {"type": "output_text", "text": as_text(item.get("content") or "")}
    return {"type": "message", "role": "assistant", "content": [text]}
