"""Converts LangChain's messages and streams to Chat Completions JSON and back, so that one format serves all models."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks
from langchain_core.utils.function_calling import convert_to_openai_tool

from runtape_integrations.values import Json
from runtape_sdk import ToolCall
from runtape_sdk._bundled import plain

_EXTRAS = "langchain"
"""The field of a reply that holds what Chat Completions has no place for."""
_KNOWN_ROLES = ("system", "developer", "user", "human", "tool", "function")


def to_request(model_name: str, messages: Sequence[BaseMessage], options: Json) -> Json:
    """`options` are the call's keywords. Those that are not plain data cannot be resent, and are left out."""
    request = {"model": model_name, "messages": [part for message in messages for part in _to_json(message)]}
    if options.get("tools"):
        request["tools"] = [_tool_definition(tool) for tool in options["tools"]]
    settings = {key: value for key, value in options.items() if key != "tools" and value is not None}
    return request | {key: value for key, value in settings.items() if key not in request and plain(value) == value}


def _to_json(message: BaseMessage) -> list[Json]:
    parts: list[Json] = plain(convert_to_openai_messages([message]))
    if isinstance(message, AIMessage) and message.invalid_tool_calls:
        parts[0]["tool_calls"] = _calls(message)
    return parts


def _tool_definition(tool: Any) -> Any:
    try:
        return plain(convert_to_openai_tool(tool))
    except ValueError:
        return plain(tool)  # in a form that only its own provider knows


def tool_names(tools: Sequence[Any]) -> set[str]:
    definitions = (_tool_definition(tool) for tool in tools)
    return {d["function"]["name"] for d in definitions if isinstance(d, dict) and "name" in d.get("function", ())}


def _calls(message: AIMessage) -> list[Json]:
    calls: list[tuple[Any, str]] = [(c, json.dumps(plain(c["args"]), ensure_ascii=False)) for c in message.tool_calls]
    calls += [(call, call["args"] or "") for call in message.invalid_tool_calls]
    return [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}
        for call, arguments in calls
    ]


def from_messages(messages: Sequence[Json]) -> list[BaseMessage]:
    names = {call.get("id"): call["function"]["name"] for m in messages for call in m.get("tool_calls") or ()}

    def convert(message: Json) -> BaseMessage:
        role, content = message["role"], message.get("content") or ""
        if role == "assistant":
            return _ai_message(message)
        if role not in _KNOWN_ROLES:
            return ChatMessage(role=role, content=content)
        # Some providers pair a result with its call by name.
        named = {"name": names.get(message.get("tool_call_id"))} if role == "tool" else {}
        return convert_to_messages([named | message | {"content": content}])[0]

    return [convert(message) for message in messages]


def _ai_message(message: Json, **fields: Any) -> AIMessage:
    valid, invalid = [], []
    for raw in message.get("tool_calls") or ():
        call = ToolCall.parse(raw["function"]["name"], raw["function"].get("arguments"), raw.get("id"))
        if call.malformed is None:
            valid.append({"name": call.name, "args": call.arguments, "id": call.id})
        else:
            invalid.append(make_invalid_tool_call(raw, None))
    content = message.get("content") or ""
    return AIMessage(content, name=message.get("name"), tool_calls=valid, invalid_tool_calls=invalid, **fields)


def to_response(model_name: str, result: ChatResult) -> Json:
    choices = [{"index": i} | _choice(generation) for i, generation in enumerate(result.generations)]
    response: Json = {"object": "chat.completion", "model": model_name, "choices": choices}
    if result.llm_output:
        response[_EXTRAS] = plain(result.llm_output)
    if result.generations and (usage := getattr(result.generations[0].message, "usage_metadata", None)):
        response["usage"] = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "prompt_tokens_details": {"cached_tokens": usage.get("input_token_details", {}).get("cache_read", 0)},
        }
    return response


def _choice(generation: ChatGeneration) -> Json:
    message, info = generation.message, generation.generation_info or {}
    content: Any = message.content
    if not isinstance(content, str):
        content = [{"type": "text", "text": part} if isinstance(part, str) else plain(part) for part in content]
    reply = {"role": "assistant", "content": content} | ({"name": message.name} if message.name else {})
    if isinstance(message, AIMessage) and (calls := _calls(message)):
        reply["tool_calls"] = calls
    extras = {
        "id": message.id,
        "additional_kwargs": message.additional_kwargs,
        "response_metadata": message.response_metadata,
        "usage_metadata": getattr(message, "usage_metadata", None),
        "generation_info": info,
    }
    reason = (info | message.response_metadata).get("finish_reason")
    return {
        "message": reply,
        "finish_reason": str(reason or ("tool_calls" if "tool_calls" in reply else "stop")),
        _EXTRAS: {key: plain(value) for key, value in extras.items() if value},
    }


def from_response(response: Json) -> ChatResult:
    generations = []
    for choice in response["choices"]:
        extras = dict(choice.get(_EXTRAS, {"generation_info": {"finish_reason": choice.get("finish_reason")}}))
        info = extras.pop("generation_info", None)
        generations.append(ChatGeneration(message=_ai_message(choice["message"], **extras), generation_info=info))
    return ChatResult(generations=generations, llm_output=response.get(_EXTRAS))


def _as_chunk(response: Json) -> ChatGenerationChunk:
    """A whole reply as a stream's only chunk."""
    generation = from_response(response).generations[0]
    fields = {
        key: value for key, value in generation.message if key not in ("type", "tool_calls", "invalid_tool_calls")
    }
    calls = response["choices"][0]["message"].get("tool_calls") or ()
    chunks: list[Any] = [
        {"name": call["function"]["name"], "args": call["function"]["arguments"], "id": call.get("id"), "index": i}
        for i, call in enumerate(calls)
    ]
    message = AIMessageChunk(**fields, tool_call_chunks=chunks, chunk_position="last")
    return ChatGenerationChunk(message=message, generation_info=generation.generation_info)


class Chunks:
    """A stream of message chunks."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def add(self, chunk: Any) -> None:
        self.items.append(chunk.model_copy(update={"message": chunk.message.model_copy()}))  # LangChain changes it

    def is_whole(self) -> bool:
        return False  # usage may yet follow what looks like the last chunk

    def result(self) -> ChatResult | None:
        if (whole := merge_chat_generation_chunks(self.items)) is None:
            return None
        message = message_chunk_to_message(whole.message)
        return ChatResult(generations=[ChatGeneration(message=message, generation_info=whole.generation_info)])

    def of(self, response: Json) -> list[Any]:
        return [_as_chunk(response)]


class Events(Chunks):
    """A stream of content-block events, which a model may offer in place of chunks."""

    def add(self, event: Any) -> None:
        self.items.append(event)

    def is_whole(self) -> bool:
        return bool(self.items[-1]["event"] == "message-finish")

    def result(self) -> ChatResult | None:
        from langchain_core.language_models.chat_model_stream import ChatModelStream

        stream = ChatModelStream()
        for event in self.items:
            stream.dispatch(event)
        message = stream.output_message
        return None if message is None else ChatResult(generations=[ChatGeneration(message=message)])

    def of(self, response: Json) -> list[Any]:
        from langchain_core.language_models._compat_bridge import message_to_events

        return list(message_to_events(from_response(response).generations[0].message))
