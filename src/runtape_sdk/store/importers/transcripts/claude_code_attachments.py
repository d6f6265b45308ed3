"""Reads what Claude Code attaches to a conversation: files, hooks' output, reminders and its own system prompt."""

from collections.abc import Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import field_of, objects, text_of, without

REWORDED = (
    "Attachments, such as files, reminders and hooks' output, are on record without the words that introduced them, "
    "so reruns get their bare content."
)
# These are for the screen or for resuming, and no model reads them.
_NOT_SENT = (
    *("command_permissions", "credential_org", "deferred_tools_record", "goal_status", "hook_cancelled"),
    *("hook_error_during_execution", "hook_non_blocking_error", "hook_permission_decision", "hook_system_message"),
    *("prompt_snapshot", "structured_output"),
)
_CACHE_MARK = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"


def attached(line: Json) -> tuple[list[Json], bool]:
    """The blocks that an attachment line gave the model, and whether their wording is on record."""
    attachment = field_of(line, "attachment", Json())
    kind = attachment.get("type")
    if kind in _NOT_SENT or (kind == "hook_success" and not attachment.get("content")):
        return [], True
    if isinstance(line.get("rendered"), list):
        return _texts(*(text_of(part.get("content")) for _, part in objects(line["rendered"]))), True
    if kind == "queued_command":  # what the user typed while the agent was at work
        prompt = attachment.get("prompt")
        return _texts(prompt) if isinstance(prompt, str) else [block for _, block in objects(prompt)], False
    fields = {"content": attachment["content"]} if kind == "hook_success" else without(attachment, "type")
    if "addedLines" in fields:
        fields = without(fields, "addedNames", "addedTypes")
    return _texts("\n".join(["<system-reminder>", str(kind), *_written(fields, ""), "</system-reminder>"])), False


def prompt_settings(line: Json) -> Json:
    """The system prompt and the tools, which newer versions keep in a snapshot."""
    snapshot = field_of(line, "attachment", Json())
    if snapshot.get("type") != "prompt_snapshot":
        return {}
    prompt = snapshot.get("systemPrompt")
    parts = [snapshot.get("cliPrefix"), *(prompt if isinstance(prompt, list) else [prompt])]
    tools = []
    for _, tool in objects(snapshot.get("tools")):
        schema = field_of(tool, "schema", Json())
        schema = schema.get("input_schema", schema)
        if isinstance(schema, dict) and schema.get("type") == "object":
            described = {key: tool[key] for key in ("name", "description") if key in tool}
            tools.append(described | {"input_schema": schema})
    settings = {"system": _texts(*(part for part in parts if part != _CACHE_MARK)), "tools": tools}
    return {key: value for key, value in settings.items() if value}


def _texts(*texts: Any) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts if isinstance(text, str) and text.strip()]


def _written(value: Any, name: str) -> Iterator[str]:
    """Data as lines of plain text, so that a file's sentences stay sentences that a search can remove."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _written(item, key)
    elif isinstance(value, list):
        yield from [f"{name}:"] if value else []
        for item in value:
            yield from _written(item, "")
    elif value is not None and value != "":
        shown = "(left out)" if name == "base64" else value
        yield f"{name}: {shown}" if name else str(shown)
