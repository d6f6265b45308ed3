"""Reads from a response who served it and whether it thought, and words the requests to be served otherwise.

Gateways add these fields to whichever format they carry, so they belong to no one format.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import WireFormat, field_of, new_id, objects, without

_THOUGHT_TYPES = ("thinking", "redacted_thinking", "reasoning")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoningContent")
_THOUGHT_FIELDS = (*_REASONING_FIELDS, "thought", "reasoning_tokens", "thoughtsTokenCount")
_GATEWAY_FIELDS = ("reasoning_text", "reasoning_details", "thinking_blocks")
_WORDING_FIELDS = ("thinking", "summary", "content", "reasoningText", "text")
_ANSWER_FIELDS = ("choices", "message", "content", "output", "candidates", "parts")
_USAGE_FIELDS = ("usage", "usageMetadata", "completion_tokens_details", "output_tokens_details")


def host_of(response: Json) -> str:
    """The host to which a router such as OpenRouter passed the request, or the empty string."""
    return field_of(response, "provider", "")


def on_host(request: Json, host: str) -> Json:
    return request | {"provider": field_of(request, "provider", {}) | {"order": [host], "allow_fallbacks": False}}


def build_of(response: Json) -> str:
    """What the provider calls the configuration of its servers, or the empty string."""
    return field_of(response, "system_fingerprint", "")


def has_thought(response: Json) -> bool:
    """Whether the model thought before it answered, as the answer or its usage shows."""

    def holds(part: Any) -> bool:
        if isinstance(part, list):
            return any(map(holds, part))
        return isinstance(part, dict) and (
            part.get("type") in _THOUGHT_TYPES
            or any(part.get(key) for key in _THOUGHT_FIELDS)
            or any(holds(part.get(key)) for key in (*_ANSWER_FIELDS, *_USAGE_FIELDS))
        )

    # At the top of a response, `reasoning` only repeats what was asked for.
    return any(holds(response.get(key)) for key in (*_ANSWER_FIELDS, *_USAGE_FIELDS))


def reasoning_in(answer: Any) -> list[str]:
    """The reasoning that can be read in a response's first reply, or in one message of a history, signed or not."""

    def texts(part: Any, is_thought: bool) -> Iterator[str]:
        if isinstance(part, str) and is_thought and part.strip():
            yield part
        elif isinstance(part, list):
            yield from (text for each in part for text in texts(each, is_thought))
        elif isinstance(part, dict):
            if is_thought or part.get("type") in _THOUGHT_TYPES or part.get("thought"):
                yield from texts([part.get(key) for key in _WORDING_FIELDS], True)
                return
            yield from texts([part.get(key) for key in (*_REASONING_FIELDS, *_GATEWAY_FIELDS)], True)
            for key in _ANSWER_FIELDS:
                yield from texts(
                    field_of(part, key, [])[:1] if key in ("choices", "candidates") else part.get(key), False
                )

    if isinstance(answer, dict) and "output" in answer:  # its `reasoning` only repeats what was asked for
        answer = without(answer, "reasoning")
    return list(dict.fromkeys(texts(answer, False)))  # a gateway gives one text under several names


def thinking_settings(wire: WireFormat, request: Json) -> Json:
    return wire.settings(request, "thinking", "think", "reasoning", "reasoning_effort")


def must_think(wire: WireFormat, request: Json) -> bool:
    """Whether the request leaves the model no choice, so that one answer without thinking shows it to be off."""
    return bool(field_of(wire.settings(request, "thinking"), "thinking", {}).get("type") == "enabled")


def with_recorded_thinking(request: Json, recorded: Json) -> Json:
    """A Messages request in which each turn that calls a tool begins with its recorded thinking again."""
    thinking: dict[str, list[Json]] = {}
    for _, message in objects(recorded.get("messages")):
        blocks = [block for _, block in objects(message.get("content"))]
        thinking |= {call: [b for b in blocks if b.get("type") in _THOUGHT_TYPES] for call in _call_ids(message)}
    messages = list(request.get("messages") or ())
    for i, message in objects(messages):
        thought = next((thinking[call] for call in _call_ids(message) if call in thinking), None)
        if thought and not has_thought(message):
            messages[i] = message | {"content": [*thought, *message["content"]]}
    return request | {"messages": messages} if messages else request


def _call_ids(message: Json) -> Iterator[str]:
    return (str(block.get("id")) for _, block in objects(message.get("content")) if block.get("type") == "tool_use")


def ways_past_a_cache(wire: WireFormat) -> list[Callable[[Json], Json]]:
    """Changes that the model does not read, and after which a gateway may not answer from its cache. Best first."""

    def seeded(request: Json) -> Json:
        return wire.with_settings(
            request, {"seed": random.SystemRandom().getrandbits(31)} | wire.settings(request, "seed")
        )

    def declined(request: Json) -> Json:
        return request | {"cache": {"no-cache": True}}  # LiteLLM's

    def tagged(request: Json) -> Json:
        # It comes last, since providers route and keep accounts by it.
        if wire.name == "anthropic.messages":
            return request | {"metadata": field_of(request, "metadata", {}) | {"user_id": new_id("rerun-")}}
        return request | {"user": new_id("rerun-")}

    takes_a_seed = wire.name == "openai.chat" or "seed" in wire.setting_paths
    is_proxied = wire.name in ("openai.chat", "openai.responses", "anthropic.messages")
    return [seeded] * takes_a_seed + [declined, tagged] * is_proxied
