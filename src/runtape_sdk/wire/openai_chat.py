"""OpenAI's Chat Completions format, which Ollama, llama.cpp, vLLM and many gateways also speak."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runtape_sdk.core.data import Json, JsonPath, compact
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    Exchange,
    Rebuilt,
    Role,
    Slot,
    Turn,
    description_slots,
    field_of,
    new_id,
    objects,
    part_label,
    text_of,
    tokens_in,
    without,
)
from runtape_sdk.wire.openai_chat_stream import assemble, chunks
from runtape_sdk.wire.refusals import without_refused_settings

__all__ = ["OPENAI_CHAT", "OpenAIChat", "text_of"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "result",
    "function": "result",
}
_WANTS_NEWER_LIMIT = re.compile(r"use .?max_completion_tokens", re.IGNORECASE)
# OpenAI's search, Azure's retrieval and OpenRouter's plugins.
_HOSTED_FIELDS = {"web_search_options": "web_search", "data_sources": "data_sources", "plugins": "plugins"}


class OpenAIChat:
    name = "openai.chat"
    provider = "openai"
    path = "/chat/completions"
    batch_field: str | None = "n"

    def slots(self, request: Json) -> list[Slot]:
        slots = []
        for path, function in _functions(request):
            slots += description_slots(function, path, str(function.get("name")))
        exchanges = self.exchanges(request)
        by_path = {path: exchange for exchange in exchanges for path in (exchange.call_path, exchange.result_path)}
        for i, message in objects(request.get("messages")):
            role = _ROLES.get(str(message.get("role")), "user")
            exchange = by_path.get(("messages", i))
            name = f"result of {exchange.call}" if exchange else "system prompt" if role == "system" else role
            label = f"{name} (message {i + 1})"
            slots += _content_slots(message.get("content"), Slot(("messages", i, "content"), role, label, exchange))
            for j, call in objects(message.get("tool_calls")):
                path = ("messages", i, "tool_calls", j)
                slots += _argument_slots(call, path, by_path.get(path), i)
        return slots

    def exchanges(self, request: Json) -> list[Exchange]:
        """Results are paired within each turn, because some providers use one call id more than once."""
        found = []
        waiting: list[tuple[ToolCall, JsonPath]] = []
        for i, message in objects(request.get("messages")):
            if message.get("role") != "tool":
                calls = objects(message.get("tool_calls"))
                waiting = [(_tool_call(call), ("messages", i, "tool_calls", j)) for j, call in calls]
            elif waiting:
                match = next((k for k, (call, _) in enumerate(waiting) if call.id == message.get("tool_call_id")), 0)
                found.append(Exchange(*waiting.pop(match), ("messages", i)))
        return found

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        gone = {path for exchange in exchanges for path in (exchange.call_path, exchange.result_path)}
        touched = {exchange.call_path[1] for exchange in exchanges}
        messages = []
        for i, message in enumerate(request["messages"]):
            if i in touched:
                calls = [c for j, c in enumerate(message["tool_calls"]) if ("messages", i, "tool_calls", j) not in gone]
                # What is left of a turn without its calls would sit beside another assistant turn, so it stays whole.
                if not calls and message.get("content"):
                    gone -= {exchange.result_path for exchange in exchanges if exchange.call_path[1] == i}
                    messages.append(message)
                elif calls:
                    messages.append(message | {"tool_calls": calls})
            elif ("messages", i) not in gone:
                messages.append(message)
        # A request that ended on a result must not end on the assistant's turn, or on nothing.
        if not messages or (messages[-1].get("role") == "assistant" and messages[-1] is not request["messages"][-1]):
            return self.without_exchanges(request, exchanges[:-1]) if exchanges else request
        return request | {"messages": messages}

    def text_in_place_of(self, attachment: Json, text: str) -> Json:
        return {"type": "text", "text": text}

    def with_rule(self, request: Json, rule: str) -> Json:
        first, *rest = request["messages"]
        if _ROLES.get(first.get("role")) != "system":
            return request | {"messages": [{"role": "system", "content": rule}, first, *rest]}
        content = first.get("content") or ""
        content = [*content, {"type": "text", "text": rule}] if isinstance(content, list) else f"{content}\n\n{rule}"
        return request | {"messages": [first | {"content": content}, *rest]}

    def tidy(self, request: Json) -> Json:
        return request

    def held_ids(self, request: Json) -> list[str]:
        return []

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        return Rebuilt(request)

    def after_refusal(self, request: Json, complaint: str) -> Json:
        if "max_tokens" in request and _WANTS_NEWER_LIMIT.search(complaint):
            return {"max_completion_tokens": request["max_tokens"]} | without(request, "max_tokens")
        return without_refused_settings(request, complaint)

    def for_resend(self, request: Json) -> Json:
        resend = {key: value for key, value in request.items() if key not in ("stream", "stream_options", "n")}
        # Only where the field was used: compatible servers may refuse one that they do not know.
        if resend.get("store"):
            resend["store"] = False
            resend.pop("metadata", None)
        return resend

    def tool_schemas(self, request: Json) -> dict[str, Json]:
        return {str(function.get("name")): function.get("parameters") or {} for _, function in _functions(request)}

    def hosted_tools(self, request: Json) -> list[str]:
        """Compatible servers add types of tool, which they run themselves."""
        kinds = (str(tool.get("type") or "function") for _, tool in objects(request.get("tools")))
        fields = (name for key, name in _HOSTED_FIELDS.items() if request.get(key) not in (None, []))
        return [*fields, *(kind for kind in kinds if kind not in ("function", "custom"))]

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        return assemble(events)

    def events(self, response: Json) -> Iterator[Json]:
        return chunks(response)

    def response_for(self, reply: Reply, model: str) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.malformed or compact(call.arguments)}
            made = {"id": call.id or new_id("call_"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [choice],
        }

    def replies(self, response: Json) -> list[Reply]:
        choices = [choice for _, choice in objects(response.get("choices")) if isinstance(choice.get("message"), dict)]
        return [self.reply(choice["message"], field_of(choice, "finish_reason", "") or None) for choice in choices]

    def reply(self, message: Json, finish_reason: str | None = None) -> Reply:
        calls = [call for _, call in objects(message.get("tool_calls"))]
        if isinstance(message.get("function_call"), dict):
            calls.append({"function": message["function_call"]})
        text = text_of(message.get("content")) or text_of(message.get("refusal"))
        return Reply(text=text, calls=tuple(map(_tool_call, calls)), finish_reason=finish_reason)

    def usage(self, response: Json) -> Usage | None:
        usage = response.get("usage")
        if not isinstance(usage, dict):
            return None
        details = field_of(usage, "prompt_tokens_details", {})
        prompt = tokens_in(usage, "prompt_tokens")
        return Usage(
            input_tokens=prompt,
            cached_tokens=tokens_in(details, "cached_tokens"),
            cache_write_tokens=tokens_in(details, "cache_write_tokens"),
            # Some compatible servers count reasoning in the total alone.
            output_tokens=max(tokens_in(usage, "completion_tokens"), tokens_in(usage, "total_tokens") - prompt),
        )


def _functions(request: Json) -> list[tuple[JsonPath, Json]]:
    found: list[tuple[JsonPath, Json]] = [(("functions", i), f) for i, f in objects(request.get("functions"))]
    for i, tool in objects(request.get("tools")):
        found += [(("tools", i, key), tool[key]) for key in ("function", "custom") if isinstance(tool.get(key), dict)]
    return found


def _tool_call(call: Json) -> ToolCall:
    call_id = None if call.get("id") is None else str(call["id"])
    if isinstance(custom := call.get("custom"), dict):
        return ToolCall(name=str(custom.get("name")), arguments={"input": custom.get("input")}, id=call_id)
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    return ToolCall.parse(str(function.get("name") or ""), function.get("arguments"), call_id)


def _content_slots(content: Any, slot: Slot) -> list[Slot]:
    if isinstance(content, str):
        return [slot]
    slots = []
    for i, part in objects(content):
        label = part_label(slot.label, i, content)
        key = next((key for key in ("text", "refusal") if isinstance(part.get(key), str)), None)
        path = (*slot.path, i, key) if key else (*slot.path, i)
        slots.append(slot._replace(path=path, label=label, form="text" if key else "attachment"))
    return slots


def _argument_slots(call: Json, path: JsonPath, exchange: Exchange | None, message: int) -> list[Slot]:
    holder, key = ("custom", "input") if "custom" in call else ("function", "arguments")
    arguments = call[holder].get(key) if isinstance(call.get(holder), dict) else None
    if not isinstance(arguments, str | dict):
        return []
    label = f"arguments of {call[holder].get('name')} (message {message + 1})"
    return [Slot((*path, holder, key), "arguments", label, exchange, "text" if isinstance(arguments, str) else "json")]


OPENAI_CHAT = OpenAIChat()
