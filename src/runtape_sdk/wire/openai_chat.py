"""OpenAI's Chat Completions format, which Ollama, llama.cpp, vLLM and many gateways also speak."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from runtape_sdk.core.data import Json, JsonPath, compact, get_at
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    Exchange,
    Role,
    Slot,
    field_of,
    is_sealed,
    new_id,
    objects,
    text_of,
    tokens_in,
    without,
)
from runtape_sdk.wire.bundled import BundledFormat, content_slots
from runtape_sdk.wire.chat_layout import chunks_of, runs_of
from runtape_sdk.wire.framing import SSE, sse_body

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
# These arrive whole, and some servers repeat them in every chunk.
_NAMES = ("role", "id", "type", "name")
_CALL_SEALS = ("extra_content", "provider_specific_fields", "thought_signature")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


class OpenAIChat(BundledFormat):
    name = "openai.chat"
    provider = "openai"
    path = "/chat/completions"
    usage_in_stream: ClassVar[Mapping[str, Any]] = {"stream_options": {"include_usage": True}}
    response_schema_paths = (("response_format",),)
    setting_paths: ClassVar[Mapping[str, JsonPath]] = {"n": ("n",)}  # listed, so that samples are batched

    def slots(self, request: Json) -> list[Slot]:
        slots = self.tool_slots(request)
        exchanges = self.exchanges(request)
        by_path = {path: exchange for exchange in exchanges for path in (exchange.call_path, exchange.result_path)}
        for i, message in objects(request.get("messages")):
            role = _ROLES.get(str(message.get("role")), "user")
            exchange = by_path.get(("messages", i))
            name = f"result of {exchange.call}" if exchange else "system prompt" if role == "system" else role
            label = f"{name} (message {i + 1})"
            slots += _reasoning_slots(message, i) if role == "assistant" else []
            slots += content_slots(message.get("content"), Slot(("messages", i, "content"), role, label, exchange))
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
                    # Gemini signs a turn on its first call only, and refuses a turn whose first call is unsigned.
                    if signature := _signature_on(message["tool_calls"][0]):
                        calls[0] = calls[0] | signature
                    messages.append(message | {"tool_calls": calls})
            elif ("messages", i) not in gone:
                messages.append(message)
        # A request that ended on a result must not end on the assistant's turn, or on nothing.
        if not messages or (messages[-1].get("role") == "assistant" and messages[-1] is not request["messages"][-1]):
            return self.without_exchanges(request, exchanges[:-1]) if exchanges else request
        return request | {"messages": messages}

    def with_rule(self, request: Json, rule: str) -> Json:
        first, *rest = request["messages"]
        if _ROLES.get(first.get("role")) != "system":
            return request | {"messages": [{"role": "system", "content": rule}, first, *rest]}
        content = first.get("content") or ""
        content = [*content, {"type": "text", "text": rule}] if isinstance(content, list) else f"{content}\n\n{rule}"
        return request | {"messages": [first | {"content": content}, *rest]}

    def after_refusal(self, request: Json, complaint: str) -> Json:
        if "max_tokens" in request and _WANTS_NEWER_LIMIT.search(complaint):
            return {"max_completion_tokens": request["max_tokens"]} | without(request, "max_tokens")
        return super().after_refusal(request, complaint)

    def error(self, response: Json) -> Any:
        """OpenRouter puts an error that came while the model wrote into the choice."""
        errors = [choice.get("error") for _, choice in objects(response.get("choices"))]
        return super().error(response) or (errors[0] if errors and all(errors) else None)

    def for_resend(self, request: Json) -> Json:
        resend = dict(super().for_resend(request))
        # Only where the field was used: compatible servers may refuse one that they do not know.
        if resend.get("store"):
            resend["store"] = False
            resend.pop("metadata", None)
        return resend

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        found: list[tuple[JsonPath, Json]] = [(("functions", i), f) for i, f in objects(request.get("functions"))]
        for i, tool in objects(request.get("tools")):
            found += [
                (("tools", i, key), tool[key]) for key in ("function", "custom") if isinstance(tool.get(key), dict)
            ]
        return found

    def hosted_tools(self, request: Json) -> list[str]:
        """Compatible servers add types of tool, which they run themselves."""
        kinds = (str(tool.get("type") or "function") for _, tool in objects(request.get("tools")))
        fields = (name for key, name in _HOSTED_FIELDS.items() if request.get(key) not in (None, []))
        return [*fields, *(kind for kind in kinds if kind not in ("function", "custom"))]

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        response: Json = {}
        choices: dict[int, _Choice] = {}
        for event in events:
            response |= {key: value for key, value in event.items() if value and key not in ("choices", "obfuscation")}
            for _, chunk in objects(event.get("choices")):
                index = chunk["index"] if isinstance(chunk.get("index"), int) else 0
                choices.setdefault(index, _Choice()).add(chunk)
        response |= {"object": "chat.completion", "choices": [choices[index].done(index) for index in sorted(choices)]}
        return response, bool(choices) and all(choice["finish_reason"] for choice in response["choices"])

    def events(self, response: Json) -> Iterator[Json]:
        head = without(response, "choices", "usage") | {"object": "chat.completion.chunk"}
        for position, choice in objects(response.get("choices")):
            message = choice.get("message") or {}
            deltas = [without(message, "tool_calls")]
            deltas += [{"tool_calls": [call | {"index": i}]} for i, call in objects(message.get("tool_calls"))]
            going_on = {"index": choice.get("index", position), "finish_reason": None}
            for delta in deltas:
                yield head | {"choices": [going_on | {"delta": delta}]}
            yield head | {"choices": [going_on | without(choice, "message") | {"delta": {}}]}
        if response.get("usage"):
            yield head | {"choices": [], "usage": response["usage"]}

    def write_stream(self, response: Json, request: Json, route: str) -> tuple[str, bytes]:
        # A chunk without choices breaks an agent that did not ask for one.
        with_usage = field_of(request, "stream_options", {}).get("include_usage")
        chunks = [chunk for chunk in self.events(response) if with_usage or chunk["choices"]]
        if chunks and response.get("usage"):  # a server that sends it unasked has it on its last ordinary chunk
            chunks[-1] |= {"usage": response["usage"]}
        return self.framed(chunks, route)

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        return SSE, sse_body(events) + b"data: [DONE]\n\n"

    def layout_of(self, events: Sequence[Json]) -> Json:
        return {"runs": runs} if (runs := runs_of(events)) else {}

    def laid_out(self, response: Json, layout: Json) -> list[Json]:
        chunks = chunks_of(response, layout["runs"])
        return chunks if self.assemble(chunks)[0] == response else []

    def recognise(self, answer: Json) -> Json | None:
        """A whole response, or an assistant message."""
        if "choices" in answer:
            return answer
        calls = answer.get("tool_calls") or []
        # Calls in some other shape would be read as nameless, and silently never match.
        readable = all("function" in call or "custom" in call for _, call in objects(calls))
        if readable and answer.keys() & {"content", "tool_calls", "function_call"}:
            return {"choices": [{"message": answer}]}
        return None

    def with_usage(self, response: Json, usage: Usage) -> Json:
        counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
        return response | {"usage": counts | {"total_tokens": usage.tokens}}

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        choice = response["choices"][0]
        recorded = {made.get("id"): made for made in choice["message"].get("tool_calls") or ()}
        asked = [
            recorded.get(call.id, {})
            | {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in calls
        ]
        if asked and recorded:
            asked[0] |= _signature_on(choice["message"]["tool_calls"][0])
        message = choice["message"] if self._reply(choice["message"]).calls else {"role": "assistant", "content": None}
        return response | {
            "choices": [choice | {"message": message | {"tool_calls": asked}, "finish_reason": "tool_calls"}]
        }

    def response_for(self, reply: Reply, model: str) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.malformed or compact(call.arguments)}
            made = {"id": call.id or new_id("call_"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        reason = self._odd_ending(reply) or ("tool_calls" if reply.calls else "stop")
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [choice],
        }

    def replies(self, response: Json) -> list[Reply]:
        choices = [choice for _, choice in objects(response.get("choices")) if isinstance(choice.get("message"), dict)]
        return [self._reply(choice["message"], field_of(choice, "finish_reason", "") or None) for choice in choices]

    def _reply(self, message: Json, finish_reason: str | None = None) -> Reply:
        calls = [call for _, call in objects(message.get("tool_calls"))]
        if isinstance(message.get("function_call"), dict):
            calls.append({"function": message["function_call"]})
        text = text_of(message.get("content")) or text_of(message.get("refusal"))
        finish_reason = "refusal" if message.get("refusal") and not calls else finish_reason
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


def _signature_on(call: Any) -> Json:
    return {key: call[key] for key in _CALL_SEALS if isinstance(call, dict) and is_sealed({key: call.get(key)})}


def _tool_call(call: Json) -> ToolCall:
    call_id = None if call.get("id") is None else str(call["id"])
    if isinstance(custom := call.get("custom"), dict):
        return ToolCall(name=str(custom.get("name")), arguments={"input": custom.get("input")}, id=call_id)
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    return ToolCall.parse(str(function.get("name") or ""), function.get("arguments"), call_id)


def _reasoning_slots(message: Json, position: int) -> list[Slot]:
    """Beside signed or encrypted reasoning, a gateway's plain text is only a copy, which the model does not read."""
    paths: list[JsonPath] = [(key,) for key in _REASONING_FIELDS]
    for field in ("reasoning_details", "thinking_blocks"):
        paths += [(field, i, key) for i, _ in objects(message.get(field)) for key in ("text", "summary", "thinking")]
    texts = [path for path in paths if isinstance(get_at(message, path[:-1]).get(path[-1]), str)]
    slot = Slot(("messages", position), "assistant", f"reasoning (message {position + 1})", is_reasoning=True)
    return [] if texts and is_sealed(message) else [slot._replace(path=(*slot.path, *path)) for path in texts]


def _argument_slots(call: Json, path: JsonPath, exchange: Exchange | None, message: int) -> list[Slot]:
    holder, key = ("custom", "input") if "custom" in call else ("function", "arguments")
    arguments = call[holder].get(key) if isinstance(call.get(holder), dict) else None
    if not isinstance(arguments, str | dict):
        return []
    label = f"arguments of {call[holder].get('name')} (message {message + 1})"
    return [Slot((*path, holder, key), "arguments", label, exchange, "text" if isinstance(arguments, str) else "json")]


class _Fragments(list[str]):
    """A string in fragments. Joining once at the end keeps a long stream linear."""


class _Choice:
    def __init__(self) -> None:
        self.fields: Json = {"message": {"role": "assistant", "content": None}, "finish_reason": None}
        self.calls: list[Json] = []
        self._open: dict[str, Json] = {}

    def add(self, chunk: Json) -> None:
        delta = dict(chunk["delta"]) if isinstance(chunk.get("delta"), dict) else {}
        for _, part in objects(delta.pop("tool_calls", None)):
            _merge(self._call_for(part), {key: value for key, value in part.items() if key != "index"})
        _merge(self.fields, {"message": delta, "logprobs": chunk.get("logprobs")})
        if isinstance(chunk.get("finish_reason"), str):
            self.fields["finish_reason"] = chunk["finish_reason"]

    def _call_for(self, part: Json) -> Json:
        """Some servers leave `index` out or always send 0, so a new id also starts a new call.

        Without ids, so does a name that comes once the open call's arguments are whole.
        """
        index, call_id = str(part.get("index")), part.get("id")
        call = self._open.get(index)
        if call_id and (call is None or call.get("id", call_id) != call_id):
            call = next((c for c in self.calls if c.get("id") == call_id), None) if call else None
        elif call and not call_id and _starts_another(field_of(call, "function", {}), field_of(part, "function", {})):
            call = None
        if call is None:
            call = {}
            self.calls.append(call)
        self._open[index] = call
        return call

    def done(self, index: int) -> Json:
        if self.calls:
            self.fields["message"]["tool_calls"] = self.calls
        return {"index": index, **_joined(self.fields)}


def _starts_another(held: Json, part: Json) -> bool:
    """Other servers repeat the name with each fragment, or send the name itself in fragments."""
    if not (held.get("name") and part.get("name") and "arguments" in held):
        return False
    so_far = _joined(held["arguments"])
    is_whole = so_far != "" and ToolCall.parse("", so_far).malformed is None
    return is_whole and (held["name"] != part["name"] or bool(part.get("arguments")))


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        held = whole.get(key)
        if value is None:
            continue
        if key in _NAMES and isinstance(value, str):
            if value:
                whole[key] = held + value if key == "name" and isinstance(held, str) and held != value else value
        elif isinstance(value, dict):
            _merge(held if isinstance(held, dict) else _set(whole, key, {}), value)
        elif isinstance(value, str):
            (held if isinstance(held, _Fragments) else _set(whole, key, _Fragments())).append(value)
        elif isinstance(value, list):
            (held if type(held) is list else _set(whole, key, [])).extend(value)
        else:
            whole[key] = value


def _set(whole: Json, key: str, value: Any) -> Any:
    whole[key] = value
    return value


def _joined(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value


OPENAI_CHAT = OpenAIChat()
