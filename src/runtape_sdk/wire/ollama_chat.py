"""Ollama's own chat format. Its messages and tools are nearly those of Chat Completions, and the rest is not."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    SAMPLING,
    Exchange,
    FinishKind,
    Role,
    Slot,
    field_of,
    objects,
    without,
    without_nulls,
)
from runtape_sdk.wire.fragments import Fragment
from runtape_sdk.wire.framing import JSON_LINES, json_objects
from runtape_sdk.wire.logged import LoggedFormat
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.parts import call_answered, named_call

_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant", "tool": "result"}
_OPTIONS = (*SAMPLING, "stop", "frequency_penalty", "presence_penalty", "min_p", "repeat_penalty", "num_ctx")
_IN_A_MESSAGE = ("role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id")
_TEXTS = ("thinking", "content")
_OWN_FIELDS = ("think", "keep_alive")
_IN_A_REQUEST = ("model", "tools", "format", "options", *_OWN_FIELDS)


class OllamaChat(LoggedFormat):
    name = "ollama.chat"
    provider = "ollama"
    path = "/api/chat"
    setting_paths: ClassVar[Mapping[str, JsonPath]] = {
        **{name: ("options", name) for name in _OPTIONS},
        "max_tokens": ("options", "num_predict"),
    }
    usage_paths: ClassVar[Mapping[str, JsonPath]] = {
        "input_tokens": ("prompt_eval_count",),
        "output_tokens": ("eval_count",),
    }
    finish_reasons: ClassVar[Mapping[str, FinishKind]] = {"stop": "stop", "length": "length"}
    text_fields = ("content",)
    response_schema_paths = (("format",),)

    def slots(self, request: Json) -> list[Slot]:
        slots = self.tool_slots(request)
        by_path = {path: e for e in self.exchanges(request) for path in (e.call_path, e.result_path)}
        for i, message in objects(request.get("messages")):
            role, exchange = _ROLES.get(_role(message), "user"), by_path.get(("messages", i))
            name = f"result of {exchange.call}" if exchange else "system prompt" if role == "system" else role
            where = f"(message {i + 1})"
            if isinstance(message.get("thinking"), str):
                slots.append(Slot(("messages", i, "thinking"), role, f"reasoning {where}", is_reasoning=True))
            if isinstance(message.get("content"), str):
                slots.append(Slot(("messages", i, "content"), role, f"{name} {where}", exchange))
            for j, image in enumerate(field_of(message, "images", [])):
                slot = Slot(("messages", i, "images", j), role, f"{name} {where}, image {j + 1}", exchange)
                slots += [slot._replace(form="attachment")] if isinstance(image, str) else []
            for j, call in objects(message.get("tool_calls")):
                path, function = ("messages", i, "tool_calls", j), field_of(call, "function", {})
                if isinstance(function.get("arguments"), dict):
                    label = f"arguments of {function.get('name')} {where}"
                    slots.append(Slot((*path, "function", "arguments"), "arguments", label, by_path.get(path), "json"))
        return slots

    def exchanges(self, request: Json) -> list[Exchange]:
        """Ids are optional, and the `ollama` package drops them, so most results go by `tool_name` and by order."""
        found = []
        waiting: list[tuple[ToolCall, JsonPath]] = []
        for i, message in objects(request.get("messages")):
            if _role(message) != "tool":
                calls = objects(message.get("tool_calls"))
                waiting = [(_tool_call(call), ("messages", i, "tool_calls", j)) for j, call in calls]
                continue
            answer = named_call(message.get("tool_name") or message.get("name"), None, message.get("tool_call_id"))
            if (match := call_answered([call for call, _ in waiting], answer)) is not None:
                found.append(Exchange(*waiting.pop(match), ("messages", i)))
        return found

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        return OPENAI_CHAT.without_exchanges(request, exchanges)

    def with_rule(self, request: Json, rule: str) -> Json:
        """A request without a system message gets one, which Ollama uses in place of the Modelfile's."""
        return OPENAI_CHAT.with_rule(request, rule)

    def tidy(self, request: Json) -> Json:
        """Images are a list of their own, so the text that stands in for one moves to the message's content."""
        changes: dict[JsonPath, Any] = {}
        for i, message in objects(request.get("messages")):
            if texts := [field_of(each, "text", "") for _, each in objects(message.get("images"))]:
                content = "\n".join(filter(None, [field_of(message, "content", ""), *texts]))
                images = [image for image in message["images"] if isinstance(image, str)]
                changes["messages", i] = message | {"content": content, "images": images}
        return with_changes(request, changes) if changes else request

    def for_resend(self, request: Json) -> Json:
        return request | {"stream": False}

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """A rerun may ask a model that cannot think."""
        if "does not support thinking" in complaint:
            return without(request, "think")
        return super().after_refusal(request, complaint)

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        return OPENAI_CHAT.tools(request)

    def hosted_tools(self, request: Json) -> list[str]:
        """None: Ollama only ever shows a tool to the model."""
        return []

    def replies(self, response: Json) -> list[Reply]:
        if not (message := field_of(response, "message", {})):
            return []
        calls = tuple(_tool_call(call) for _, call in objects(message.get("tool_calls")))
        reason = field_of(response, "done_reason", "") or None
        return [Reply(text=field_of(message, "content", ""), calls=calls, finish_reason=reason)]

    def response_for(self, reply: Reply, model: str) -> Json:
        asked = {"tool_calls": _asked(reply.calls)} if reply.calls else {}
        message = {"role": "assistant", "content": reply.text} | asked
        return {"model": model, "message": message, "done": True, "done_reason": "stop"}

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        message = field_of(response, "message", {})
        message = without(message, "tool_calls") if message.get("tool_calls") else message | {"content": ""}
        return response | {"message": message | ({"tool_calls": _asked(calls)} if calls else {}), "done_reason": "stop"}

    def recognise(self, answer: Json) -> Json | None:
        """A whole response. A bare message reads as one of Chat Completions."""
        return answer if "done" in answer and self.replies(answer) else None

    def usage(self, response: Json) -> Usage | None:
        return super().usage(response) if response.keys() & {"prompt_eval_count", "eval_count"} else None

    def claims(self, route: str, body: Json) -> bool:
        """Many applications have an `/api/chat` of their own. Without messages, Ollama only loads the model."""
        messages = field_of(body, "messages", [])
        fits = all(
            isinstance(m, dict) and _role(m) and isinstance(m.get("content") or "", str) and "parts" not in m
            for m in messages
        )
        return bool(messages and fits and field_of(body, "model", ""))

    def from_http(self, route: str, body: Json) -> Json:
        """Ollama streams unless it is told not to, which the recorded request spells out."""
        return body if body.get("stream") is not None else body | {"stream": True}

    def to_http(self, request: Json) -> tuple[str, Json]:
        return self.path, request | {"stream": self.streams(request)}

    def from_log(self, record: Json) -> Json | None:
        """A request, or a list of messages with a field that Chat Completions does not have."""
        messages = [message for _, message in objects(record.get("messages"))]
        own = (
            any(record.get(key) is not None for key in _OWN_FIELDS)
            or field_of(record, "options", {}).keys() & {*_OPTIONS, "num_predict"}
            or self.recognise(field_of(record, "response", {}))
            or any(m.get("images") or (m.get("tool_name") and not m.get("tool_call_id")) for m in messages)
        )
        calls = (field_of(call, "function", {}) for m in messages for _, call in objects(m.get("tool_calls")))
        if not own or any(not isinstance(function.get("arguments"), dict) for function in calls):
            return None
        if not self.claims(self.path, {"model": "any", "messages": messages}):
            return None
        logged = [
            without_nulls({key: m.get(key) for key in _IN_A_MESSAGE}) if isinstance(m, dict) else m
            for m in record["messages"]
        ]
        return without_nulls({key: record.get(key) for key in _IN_A_REQUEST}) | {"messages": logged}

    def with_functions(self, request: Json, functions: Sequence[Json]) -> Json:
        return request | {"tools": [{"type": "function", "function": function} for function in functions]}

    def response_of(self, turn: Sequence[Json]) -> Json:
        return self.assemble({"message": message, "done": True} for message in turn)[0]

    def result_of(self, request: Json, exchange: Exchange) -> tuple[Any, bool]:
        return get_at(request, exchange.result_path).get("content", ""), False

    def image_url(self, attachment: Any) -> str | None:
        """Ollama is not told an image's type."""
        return f"data:application/octet-stream;base64,{attachment}"

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        response: Json = {}
        texts: dict[str, list[str]] = {"content": [], "thinking": []}
        lists: dict[str, list[Any]] = {"tool_calls": [], "images": []}
        logprobs: list[Any] = []
        for event in events:
            response |= event
            logprobs += field_of(event, "logprobs", [])
            message = field_of(event, "message", {})
            for key, fragments in texts.items():
                fragments.append(field_of(message, key, ""))
            for key, items in lists.items():
                items += field_of(message, key, [])
        if "message" in response:
            fields = {key: "".join(fragments) for key, fragments in texts.items()} | lists
            response["message"] = {"role": "assistant", "content": ""} | {k: v for k, v in fields.items() if v}
        return response | ({"logprobs": logprobs} if logprobs else {}), response.get("done") is True

    def events(self, response: Json) -> Iterator[Json]:
        """The last chunk has the counts and an empty message, so an agent may stop reading when it sees `done`."""
        if "message" in response:
            head = {key: response[key] for key in ("model", "created_at") if key in response} | {"done": False}
            *first, last = _in_parts(field_of(response, "message", {}))
            yield from (head | {"message": part} for part in first)
            yield head | {"message": last} | ({"logprobs": response["logprobs"]} if "logprobs" in response else {})
        if response.get("error"):
            yield {"error": response["error"]}
        elif response.get("done"):
            yield without(response, "logprobs") | {"message": {"role": "assistant", "content": ""}}

    def read_stream(self, body: bytes) -> Iterator[Json]:
        return json_objects(body.splitlines())

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        return JSON_LINES, "".join(f"{json.dumps(event)}\n" for event in events).encode()

    def fragment_in(self, event: Json) -> Fragment | None:
        """A chunk with log-probabilities is not cut, since each fragment would repeat them."""
        message = {} if "logprobs" in event else field_of(event, "message", {})
        return next((Fragment(key, ("message", key)) for key in _TEXTS if field_of(message, key, "")), None)


def _in_parts(message: Json) -> list[Json]:
    """A message as Ollama streams it: the thinking, then the text, and then the calls."""
    blank = {"role": message.get("role", "assistant"), "content": ""}
    parts = [*({key: message[key]} for key in _TEXTS if message.get(key)), without(message, "role", *_TEXTS)]
    return [blank | part for part in parts if part] or [blank]


def _role(message: Json) -> str:
    return field_of(message, "role", "").lower()


def _tool_call(call: Json) -> ToolCall:
    function = field_of(call, "function", {})
    return named_call(function.get("name"), function.get("arguments"), call.get("id"))


def _asked(calls: Sequence[ToolCall]) -> list[Json]:
    return [
        ({"id": call.id} if call.id else {})
        | {"function": {"index": i, "name": call.name, "arguments": call.arguments}}
        for i, call in enumerate(calls)
    ]


OLLAMA_CHAT = OllamaChat()
