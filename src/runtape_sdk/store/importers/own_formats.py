"""A traced call to Gemini, Bedrock Converse or Ollama, whose request stays in its own format."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.calls import LoggedCall
from runtape_sdk.store.importers.steps import UNKNOWN_MESSAGE
from runtape_sdk.wire.base import field_of, objects, text_of, without
from runtape_sdk.wire.converting import as_chat
from runtape_sdk.wire.formats import all_formats
from runtape_sdk.wire.gemini import GEMINI
from runtape_sdk.wire.logged import LoggedFormat

_SERVED_BY_GEMINI = re.compile(r"(?:^|[mM]odels/)(?:gemini|gemma)|^projects/|^tunedModels/")
_NO_MEDIA = "the media of a message, which the tracer left out"


@dataclass(kw_only=True)
class _OwnFormatCall(LoggedCall):
    reader: LoggedFormat
    body: Json = field(default_factory=dict)

    @property
    def wire(self) -> str:
        return self.reader.name

    @property
    def reply(self) -> Json | None:
        replies = self.reader.replies(self.response) if self.response else []
        if not replies:
            return None
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": compact(call.arguments)}}
            for call in replies[0].calls
        ]
        return {"role": "assistant", "content": replies[0].text or None} | ({"tool_calls": calls} if calls else {})

    def take_reply(self, reply: Json, finish: str | None) -> None:
        functions = [(call.get("id"), field_of(call, "function", {})) for call in reply.get("tool_calls", ())]
        calls = tuple(ToolCall.parse(str(f.get("name")), f.get("arguments"), call_id) for call_id, f in functions)
        said = Reply(text=text_of(reply.get("content")), calls=calls)
        self.response = self.reader.response_for(said, self.reader.model(self.body))

    def whole_response(self) -> Json | None:
        if self.response and self.usage and not self.reader.usage(self.response):
            return self.reader.with_usage(self.response, self.usage)
        return self.response

    def chat(self) -> list[Json]:
        return list(as_chat(self.reader, self.body)["messages"])

    def request(self) -> tuple[Json, list[str]]:
        model, body = self.settings.get("model"), self.body
        if self.tools and not self.reader.tools(body):
            body = providers.with_tools(self.reader, body, self.tools)
        lacks = [_NO_MEDIA] if any(message.get("parts") == [] for message in self.messages or ()) else []
        return self.reader.with_settings(body, {"model": model}) if model else body, lacks


def call_in_own_format(read: LoggedCall, given: Any, answer: Any, model: Any) -> LoggedCall | None:
    """The call, if one of these formats knows the input for its own. `read` holds what else the span says of it."""
    if not isinstance(given, dict | list) or _is_plain_text(given):
        return None
    record = given if isinstance(given, dict) else {"messages": given}
    record = ({"model": model} if model else {}) | record
    logged = ((wire, wire.from_log(record)) for wire in all_formats() if isinstance(wire, LoggedFormat))
    wire, body = next(((wire, body) for wire, body in logged if body), (None, None))
    if wire is None or body is None:
        return None
    if isinstance(answer, dict) and wire is GEMINI and "content" in answer:
        answer = _from_adk(answer)
    response = wire.recognise(answer) if isinstance(answer, dict) else None
    call = _OwnFormatCall(reader=wire, body=body, response=response, verbatim=True, usage=read.usage)
    if response is None and (said := read.reply):
        call.take_reply(said, read.finish)
    call.messages = [message for _, message in objects(body[wire.history_field])]
    if len(call.messages) < len(body[wire.history_field]):
        call.missing.append(UNKNOWN_MESSAGE)
    call.tools = [tool for _, tool in wire.tools(body)] or read.tools
    call.settings, call.response_id = {"model": wire.model(body) or None}, read.response_id
    if wire is GEMINI and (name := wire.model(body)) and not _SERVED_BY_GEMINI.search(name):
        return _as_chat_call(call, read)
    return call


def _is_plain_text(given: Json | list[Any]) -> bool:
    """Whether the input is a list of texts alone.

    A bare list of texts says too little to be told from other formats, and any of them serves.
    """
    parts = [part for _, m in objects(given) for _, part in objects(m.get("parts", m.get("content")))]
    return isinstance(given, list) and all(part.keys() == {"text"} for part in parts)


def _from_adk(answer: Json) -> Json:
    """Gives Gemini's response for Google ADK's.

    Google ADK's response is one candidate, with the counts of tokens among its fields.
    """
    shared: Json = {key: answer[key] for key in ("usage_metadata", "model_version") if key in answer}
    return {"candidates": [without(answer, *shared)], **shared}


def _as_chat_call(call: _OwnFormatCall, read: LoggedCall) -> LoggedCall:
    """Converts the call to Chat Completions.

    Google ADK writes a request in Gemini's format whichever model it is for.
    """
    request = as_chat(call.reader, call.body)
    usage = call.response and call.reader.usage(call.response)
    chat = replace(read, response=None, usage=usage or read.usage, output=list(filter(None, [call.reply])))
    chat.provider, chat.finish = "", None
    chat.missing = [*call.missing, *call.request()[1]]
    chat.take_request(request)
    return chat
