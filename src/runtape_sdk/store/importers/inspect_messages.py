"""Turns Inspect AI's messages and settings into those of Chat Completions or of Anthropic's API."""

from typing import Any, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Usage
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import ANTHROPIC, CHAT, as_chat
from runtape_sdk.store.importers.steps import foreign_part
from runtape_sdk.wire.base import field_of, objects, text_of, tokens_in, without_nulls

_REMOVED = "<base64-data-removed>"
_NO_MEDIA = "media that Inspect did not log (run the evaluation with --log-images)"
_UNSENT_REASONING = "Reruns go without the model's earlier reasoning, which is in a form that only Inspect sends."
_FINISHES = {"max_tokens": "length", "tool_calls": "tool_call", "unknown": None}


class Converted(NamedTuple):
    chat: Json
    """As a chat message, which `providers` turns into the wire format's own."""
    lacks: list[str]
    approximated: list[str]


def converted(message: Json, wire: str, *, as_said: bool = False) -> Converted:
    """The message as a request holds it, or with `as_said` as a response does, which keeps all its reasoning."""
    content, lacks, approximated = message.get("content"), list[str](), list[str]()
    if message["role"] not in ("system", "user", "assistant", "tool"):
        lacks.append(f"a role that the API takes, in place of {message['role']!r:.40}")
    if isinstance(content, list):
        parts = [_part(part, wire, as_said, lacks, approximated) for _, part in objects(content)]
        content = list(filter(None, parts))
    error = field_of(message, "error", {}) if message["role"] == "tool" else {}
    if error:
        content = str(error.get("message")) if wire == ANTHROPIC else f"Error: {error.get('message')}"
    fields = {key: message.get(key) for key in ("role", "tool_calls", "tool_call_id")}
    chat = as_chat([fields | {"content": content}])[-1]
    if wire == CHAT and message["role"] != "user" and isinstance(kept := chat.get("content"), list):
        chat["content"] = text_of(kept) if all("text" in part for part in kept) else kept
    return Converted(chat | ({"is_error": True} if error and wire == ANTHROPIC else {}), lacks, approximated)


def _part(part: Json, wire: str, as_said: bool, lacks: list[str], approximated: list[str]) -> Json | None:
    kind = str(part.get("type"))
    if kind == "text":
        return {"type": "text", "text": part.get("text")} if part.get("text") else None
    if kind == "reasoning":
        if thought := _thought(part, wire, as_said):
            return thought
        approximated.append(_UNSENT_REASONING)
        return None
    data = field_of(part, kind, "")
    if kind in ("image", "audio", "document") and (_REMOVED in data or not data.startswith(("data:", "http"))):
        lacks.append(_NO_MEDIA)
    if kind == "image":
        detail = {"detail": part["detail"]} if wire == CHAT and part.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": data} | detail}
    if (inline := providers.inline_data(data)) and kind == "audio" and wire == CHAT:
        return {"type": "input_audio", "input_audio": {"data": inline[1], "format": part.get("format")}}
    if inline and kind == "document" and wire == CHAT:
        return {"type": "file", "file": {"filename": part.get("filename"), "file_data": data}}
    if inline and kind == "document":
        return {"type": "document", "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}}
    lacks.append(foreign_part(kind))
    return part


def _thought(part: Json, wire: str, as_said: bool) -> Json | None:
    """Converts a part that holds reasoning.

    Inspect has two ways to keep a signed block: the signature beside the text, or in place of it.
    """
    reasoning, summary, signature = (part.get(key) for key in ("reasoning", "summary", "signature"))
    if wire == ANTHROPIC and part.get("redacted") and isinstance(summary, str):
        return {"type": "thinking", "thinking": summary, "signature": reasoning}
    if wire == ANTHROPIC and part.get("redacted"):
        return {"type": "redacted_thinking", "data": signature or reasoning}
    if wire == ANTHROPIC and signature:
        return {"type": "thinking", "thinking": reasoning, "signature": signature}
    if wire == CHAT and (as_said or not (part.get("redacted") or signature)):
        return {"type": "reasoning", "reasoning": summary if part.get("redacted") else reasoning or summary}
    return None


def settings_of(event: Json, wire: str, model: str) -> Json:
    """A model event's settings and tools, as they follow from Inspect's own."""
    config, choice = field_of(event, "config", {}), event.get("tool_choice")
    logged = config | {"model": model, "stop": config.get("stop_seqs")}
    if schema := field_of(config, "response_schema", {}):
        described = {key: schema.get(key) for key in ("name", "description", "strict")}
        described["schema"] = schema.get("json_schema")
        logged["response_format"] = {"type": "json_schema", "json_schema": without_nulls(described)}
    if budget := config.get("reasoning_tokens"):
        logged["thinking"] = {"type": "enabled", "budget_tokens": budget}
    tools = [tool for _, tool in objects(event.get("tools"))]
    logged |= {"tool_choice": _tool_choice(choice, wire)} if tools else {"parallel_tool_calls": None}
    settings = providers.settings_for(wire, logged) | field_of(config, "extra_body", {})
    return settings | {"tools": providers.tools_for(wire, tools)}


def _tool_choice(choice: Any, wire: str) -> Any:
    if isinstance(choice, dict):
        named = {"name": choice.get("name")}
        return {"type": "tool"} | named if wire == ANTHROPIC else {"type": "function", "function": named}
    return choice and ({"type": choice} if wire == ANTHROPIC else "required" if choice == "any" else choice)


def finish_of(choice: Json) -> str | None:
    reason = field_of(choice, "stop_reason", "unknown")
    return _FINISHES.get(reason, reason)


def usage_of(output: Json) -> Usage | None:
    """Reads a reply's usage.

    Older logs count cached tokens among the input, and newer ones apart. The total has them either way.
    """
    if not (counts := field_of(output, "usage", {})):
        return None
    said = tokens_in(counts, "output_tokens")
    return Usage(
        input_tokens=max(tokens_in(counts, "input_tokens"), tokens_in(counts, "total_tokens") - said),
        cached_tokens=tokens_in(counts, "input_tokens_cache_read"),
        cache_write_tokens=tokens_in(counts, "input_tokens_cache_write"),
        output_tokens=said,
    )
