"""Runs from logs of OpenAI chat messages: a bare list, a request, or records that each hold a list."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.run import Deferred, Endpoint, Run, Step
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.wire.openai_chat import OPENAI_CHAT, text_of

_MESSAGE_LISTS = ("messages", "traj", "trajectory", "conversation")
_REQUEST_FIELDS = (
    *("model", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "seed", "stop"),
    *("max_tokens", "max_completion_tokens", "response_format", "reasoning_effort"),
)
# Loggers add fields of their own, which a provider would refuse.
_MESSAGE_FIELDS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call")
NO_MODEL = "the model's name (pass model=, or --model)"
NO_TOOLS = "the tools' definitions (pass tools=, or --tools)"


def read_conversations(documents: Sequence[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    values = [document.value for document in documents]
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if any(map(_is_message, records)):
        records = [records]
    runs = []
    for number, record in enumerate(records, 1):
        if conversation := _conversation(record):
            name = path.stem if len(records) == 1 else f"{path.stem} #{number}"
            runs.append(_run(name, *conversation, supplied, path, problems))
        else:
            problems.append(f"record {number} holds no list of messages")
    return runs


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def _conversation(record: Any) -> tuple[list[Any], Json] | None:
    holder = record if isinstance(record, dict) else {"messages": record}
    for key in _MESSAGE_LISTS:
        if isinstance(holder.get(key), list) and any(map(_is_message, holder[key])):
            return holder[key], {name: value for name, value in holder.items() if name != key}
    return None


def _run(name: str, logged: list[Any], rest: Json, supplied: Supplied, path: Path, problems: list[str]) -> Run:
    # Ids follow from the content, so that they are the same each time the log is read.
    run_id = _digest(json.dumps([name, logged], sort_keys=True))[:32]
    strays = [f"entry {i} of {name} is not a message" for i, entry in enumerate(logged, 1) if not _is_message(entry)]
    original = [_for_request(message) for message in logged if _is_message(message)]
    messages = redact_value(original)
    settings = {key: rest[key] for key in _REQUEST_FIELDS if key in rest}
    settings |= {key: value for key, value in (("model", supplied.model), ("tools", supplied.tools)) if value}
    missing = [] if settings.get("model") else [NO_MODEL]
    if not settings.get("tools") and any(message.get("tool_calls") for message in messages):
        missing.append(NO_TOOLS)

    root = Step(span_id=_digest(run_id)[:16], kind="agent", name=name, given={})
    results = {exchange.result_path[1]: exchange.call for exchange in OPENAI_CHAT.exchanges({"messages": messages})}
    steps, redacted = [root], False
    for i, message in enumerate(messages):
        place: Json = {"span_id": _digest(f"{run_id}/{i}")[:16], "parent_id": root.span_id}
        if message["role"] == "assistant":
            steps.append(
                Step(
                    **place,
                    kind="model",
                    name=str(settings.get("model", "model")),
                    given=Deferred(partial(_request, settings, messages, i)),
                    result={"choices": [{"index": 0, "message": message}]},
                    reply=OPENAI_CHAT.reply(message),
                    endpoint=Endpoint(format=OPENAI_CHAT.name),
                    redacted=redacted,
                    missing=tuple(missing) if i else ("the messages that came before it",),
                )
            )
        elif call := results.get(i):
            result = text_of(message.get("content"))
            steps.append(
                Step(**place, kind="tool", name=call.name, given=call.arguments, result=result, call_id=call.id)
            )
        redacted = redacted or message != original[i]
    metadata = {key: value for key, value in rest.items() if key not in _REQUEST_FIELDS}
    return Run(id=run_id, name=name, steps=tuple(steps), metadata=metadata, path=path, problems=(*problems, *strays))


def _for_request(message: Json) -> Json:
    return {key: value for key, value in message.items() if key == "content" or (key in _MESSAGE_FIELDS and value)}


def _request(settings: Json, messages: list[Json], before: int) -> Any:
    return json.loads(json.dumps(settings | {"messages": messages[:before]}))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
