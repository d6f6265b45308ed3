"""Amazon Bedrock's Converse format, with its stream, ConverseStream."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import quote

from runtape_sdk.core.data import Json, JsonPath, compact, get_at, with_changes
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    EMPTY,
    Exchange,
    FinishKind,
    Role,
    Slot,
    field_of,
    new_id,
    objects,
    part_label,
    slots_of_parts,
    text_of,
    tokens_in,
    without,
)
from runtape_sdk.wire.fragments import Fragment
from runtape_sdk.wire.framing import AWS_FRAMES, aws_frame, aws_frames
from runtape_sdk.wire.parts import PartsFormat, named_call

_ROUTE = r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$"
_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}
_MEDIA = {"image", "document", "video", "audio"}
_OWN_BLOCKS = {"toolUse", "toolResult", "reasoningContent", "cachePoint", "guardContent", "citationsContent", *_MEDIA}
_OWN_FIELDS = ("inferenceConfig", "toolConfig", "additionalModelRequestFields", "guardrailConfig", "promptVariables")
_WANTS_THINKING_BACK = re.compile(r"must start with a thinking block|Expected `thinking`")
_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
_REASONING = ("text", "signature", "redactedContent")
_IN_FRAGMENTS = (("text",), ("toolUse", "input"), ("reasoningContent", "text"))
_AT_THE_STOP = ("stopReason", "additionalModelResponseFields")


class BedrockConverse(PartsFormat):
    name = "bedrock.converse"
    provider = "aws.bedrock"
    path = "/converse"
    routes = _ROUTE
    parts_field = "content"
    setting_paths: ClassVar[Mapping[str, JsonPath]] = {
        "temperature": ("inferenceConfig", "temperature"),
        "top_p": ("inferenceConfig", "topP"),
        "max_tokens": ("inferenceConfig", "maxTokens"),
        "stop": ("inferenceConfig", "stopSequences"),
        "tool_choice": ("toolConfig", "toolChoice"),
        "top_k": ("additionalModelRequestFields", "top_k"),
        "thinking": ("additionalModelRequestFields", "thinking"),
        "reasoning_config": ("additionalModelRequestFields", "reasoning_config"),
        "guardrail_stream": ("guardrailConfig", "streamProcessingMode"),
    }
    stream_settings = ("stream", "guardrail_stream")
    response_schema_paths = (("outputConfig", "textFormat", "structure", "jsonSchema"),)
    finish_reasons: ClassVar[Mapping[str, FinishKind]] = {
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
        **dict.fromkeys(("guardrail_intervened", "content_filtered"), "content_filter"),
        **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "error"),
    }

    def call_in(self, part: Json) -> ToolCall | None:
        use = field_of(part, "toolUse", {})
        if not use or use.get("type") == "server_tool_use":
            return None
        return named_call(use.get("name"), use.get("input"), use.get("toolUseId"))

    def answer_in(self, part: Json) -> ToolCall | None:
        result = field_of(part, "toolResult", {})
        return named_call("", None, result.get("toolUseId")) if result else None

    def says_something(self, part: Any) -> bool:
        return not (isinstance(part, dict) and part.keys() & {"cachePoint", "reasoningContent"})

    def slots(self, request: Json) -> list[Slot]:
        slots = self.tool_slots(request)
        slots += slots_of_parts(request.get("system"), Slot(("system",), "system", "system prompt"), _block_slots)
        for name, value in field_of(request, "promptVariables", {}).items():
            slot = Slot(("promptVariables", name), "user", f"prompt variable {name}")
            slots += _block_slots(value, slot) if isinstance(value, dict) else []
        by_path = {path: e for e in self.exchanges(request) for path in (e.call_path, e.result_path)}
        for path, block in self.parts(request):
            message, exchange, where = get_at(request, path[:2]), by_path.get(path), f"(message {int(path[1]) + 1})"
            if use := field_of(block, "toolUse", {}):
                label = f"arguments of {use.get('name')} {where}"
                slot = Slot((*path, "toolUse", "input"), "arguments", label, exchange, "json")
                slots += [slot] if isinstance(use.get("input"), dict) else []
            elif result := field_of(block, "toolResult", {}):
                label = f"result of {exchange.call if exchange else 'a tool'} {where}"
                slot = Slot((*path, "toolResult", "content"), "result", label, exchange)
                slots += slots_of_parts(result.get("content"), slot, _block_slots)
            elif "reasoningContent" in block:
                inside = (*path, "reasoningContent", "reasoningText", "text")
                slot = Slot(inside, "assistant", f"reasoning {where}", is_reasoning=True)
                slots += [slot] if _is_plain_reasoning(block) else []
            else:
                role = _ROLES.get(str(message.get("role")), "user")
                label = f"{'system prompt' if role == 'system' else role} {where}"
                slots += _block_slots(block, Slot(path, role, part_label(label, int(path[3]), message["content"])))
        return slots

    def tidy(self, request: Json) -> Json:
        """A tool's description may be absent but not blank, and an answer's start may not end in white space."""
        request = super().tidy(request)
        changes: dict[JsonPath, Any] = {
            path: without(tool, "description")
            for path, tool in self.tools(request)
            if not field_of(tool, "description", "none").strip()
        }
        for i, last in objects(request.get("messages"))[-1:]:
            for j, block in objects(last.get("content"))[-1:] if last.get("role") == "assistant" else ():
                if (text := field_of(block, "text", "")) != text.rstrip():
                    changes["messages", i, "content", j, "text"] = text.rstrip()
        return with_changes(request, changes) if changes else request

    def with_rule(self, request: Json, rule: str) -> Json:
        if ":prompt/" in self.model(request):
            raise CannotReplay(
                "This request names a prompt that Bedrock stores, which takes no system text beside it. "
                "Add the rule to the stored prompt, and record the agent again."
            )
        return request | {"system": [*field_of(request, "system", []), {"text": rule}]}

    def with_question(self, request: Json, question: str) -> Json:
        """Converse cannot forbid calls, only stop forcing them. Some models refuse text in a turn of results."""
        messages, asked = field_of(request, "messages", []), [{"role": "user", "content": [{"text": question}]}]
        if messages and messages[-1].get("role") == "user":
            asked.insert(0, {"role": "assistant", "content": [{"text": EMPTY}]})
        return without(self.without_settings(request, "tool_choice"), "outputConfig") | {"messages": messages + asked}

    def for_resend(self, request: Json) -> Json:
        """A signature covers all that came before its reasoning, and citations point into that.

        An edit would break them in some arms and not in others, so no arm has signed reasoning or citations.
        """
        plain = {}
        for i, message in objects(request.get("messages")):
            blocks = [block for _, block in objects(message.get("content"))]
            if any(block.keys() & {"reasoningContent", "citationsContent"} for block in blocks):
                said = [{"text": _text(block)} if "citationsContent" in block else block for block in blocks]
                kept = (block for block in said if "reasoningContent" not in block or _is_plain_reasoning(block))
                plain[i] = [block for block in kept if block != {"text": ""}]
        return super().for_resend(self.with_parts_kept(request, plain))

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """Older Claude models think in the middle of a tool turn only if they get its signed reasoning back."""
        if _WANTS_THINKING_BACK.search(complaint):
            return self.without_settings(request, "thinking", "reasoning_config")
        return super().after_refusal(request, complaint)

    def has_sealed_reasoning(self, request: Json) -> bool:
        return any("reasoningContent" in block and not _is_plain_reasoning(block) for _, block in self.parts(request))

    def writes_cache(self, request: Json) -> bool:
        return '"cachePoint":' in json.dumps(request)

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        tools = objects(field_of(request, "toolConfig", {}).get("tools"))
        return [(("toolConfig", "tools", i, "toolSpec"), s) for i, t in tools if (s := field_of(t, "toolSpec", {}))]

    def tool_schemas(self, request: Json) -> dict[str, Json]:
        named = (tool for _, tool in self.tools(request) if "name" in tool)
        return {str(tool["name"]): field_of(field_of(tool, "inputSchema", {}), "json", {}) for tool in named}

    def hosted_tools(self, request: Json) -> list[str]:
        tools = objects(field_of(request, "toolConfig", {}).get("tools"))
        kinds = ((tool, kind) for _, tool in tools for kind in tool if kind not in ("toolSpec", "cachePoint"))
        return [str(field_of(tool, kind, {}).get("name") or kind) for tool, kind in kinds]

    def replies(self, response: Json) -> list[Reply]:
        if not (message := _message(response)):
            return []
        blocks = [block for _, block in objects(message.get("content"))]
        calls, reason = tuple(filter(None, map(self.call_in, blocks))), field_of(response, "stopReason", "")
        return [Reply(text="".join(map(_text, blocks)), calls=calls, finish_reason=reason or None)]

    def response_for(self, reply: Reply, model: str) -> Json:
        content = [*([{"text": reply.text}] if reply.text or not reply.calls else []), *map(_use, reply.calls)]
        response = {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.calls else "end_turn",
            "metrics": {"latencyMs": 0},
        }
        return self.with_usage(response, Usage())

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        blocks = [block for _, block in objects(_message(response).get("content"))]
        asked = any(map(self.call_in, blocks))
        kept = [block for block in blocks if not self.call_in(block) and (asked or "reasoningContent" in block)]
        message = {"role": "assistant", "content": [*kept, *map(_use, calls)]}
        return response | {"output": {"message": message}, "stopReason": "tool_use" if calls else "end_turn"}

    def recognise(self, answer: Json) -> Json | None:
        """A whole response, as boto3 returns it, or a message."""
        if _message(answer):
            return without(answer, "ResponseMetadata")
        return {"output": {"message": answer}} if _is_message(answer) else None

    def identity(self, response: Json) -> tuple[str, str]:
        """The body has no id, and names a model only if a router chose one."""
        return "", field_of(field_of(field_of(response, "trace", {}), "promptRouter", {}), "invokedModelId", "")

    def usage(self, response: Json) -> Usage | None:
        if not (usage := field_of(response, "usage", {})):
            return None
        fresh, read, written, output = (tokens_in(usage, key) for key in _COUNTS)
        return Usage(
            input_tokens=fresh + read + written, cached_tokens=read, cache_write_tokens=written, output_tokens=output
        )

    def with_usage(self, response: Json, usage: Usage) -> Json:
        counts = {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens, "totalTokens": usage.tokens}
        return response | {"usage": counts}

    def claims(self, route: str, body: Json) -> bool:
        return "messages" in body or ":prompt/" in route

    def from_http(self, route: str, body: Json) -> Json:
        """The URL has the model and the choice of a stream."""
        if (found := re.search(_ROUTE, route)) is None:
            return body
        return {"model": found["model"]} | ({"stream": True} if found["stream"] else {}) | without(body, "model")

    def to_http(self, request: Json) -> tuple[str, Json]:
        method = "converse-stream" if self.streams(request) else "converse"
        return f"/model/{quote(self.model(request), safe='')}/{method}", without(request, "model", "stream")

    def from_log(self, record: Json) -> Json | None:
        """The arguments of boto3's `converse`, a request's body, or a list of messages."""
        messages = field_of(record, "messages", [])
        own = record.keys() & {"modelId", *_OWN_FIELDS} or any(_is_message(each, plainly=True) for each in messages)
        if not own or not any(map(_is_message, messages)):
            return None
        model = record.get("modelId") or record.get("model")
        fields = {key: record[key] for key in ("system", *_OWN_FIELDS, "outputConfig") if record.get(key)}
        fields |= {"system": [{"text": fields["system"]}]} if isinstance(fields.get("system"), str) else {}
        logged = [{"role": m["role"], "content": m["content"]} if _is_message(m) else m for m in messages]
        return ({"model": model} if model else {}) | fields | {"messages": logged}

    def with_functions(self, request: Json, functions: Sequence[Json]) -> Json:
        tools = [
            {"toolSpec": without(each, "parameters") | {"inputSchema": {"json": each.get("parameters", {})}}}
            for each in functions
        ]
        return self.tidy(self._changed(request, ("toolConfig", "tools"), tools))

    def response_of(self, turn: Sequence[Json]) -> Json:
        return {"output": {"message": self.message_of(turn)}}

    def result_of(self, request: Json, exchange: Exchange) -> tuple[Any, bool]:
        result = get_at(request, exchange.result_path)["toolResult"]
        values = [block.get("json", block.get("text", block)) for _, block in objects(result.get("content"))]
        return values[0] if len(values) == 1 else values, result.get("status") == "error"

    def image_url(self, attachment: Any) -> str | None:
        source = field_of(image := field_of(attachment, "image", {}), "source", {})
        if "bytes" in source:
            return f"data:image/{image.get('format')};base64,{source['bytes']}"
        return field_of(field_of(source, "s3Location", {}), "uri", "") or None

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        """Each event is an object with one key, its kind, as boto3 gives them."""
        response: Json = {}
        blocks: dict[int, _StreamedBlock] = {}
        for event in events:
            for kind in event:
                fields = without(field_of(event, kind, {}), "p")  # padding, which hides a chunk's length
                if kind in ("contentBlockStart", "contentBlockDelta"):
                    block = blocks.setdefault(field_of(fields, "contentBlockIndex", 0), _StreamedBlock())
                    block.add(field_of(fields, "start", {}), field_of(fields, "delta", {}))
                elif kind in ("messageStop", "metadata"):
                    response |= fields
                elif kind.endswith("Exception"):
                    response["error"] = fields | {"type": kind}
        if blocks or "stopReason" in response:
            content = [blocks[index].done() for index in sorted(blocks)]
            response["output"] = {"message": {"role": "assistant", "content": content}}
        return response, bool(response.get("stopReason"))

    def events(self, response: Json) -> Iterator[Json]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in objects(_message(response).get("content")):
            at = {"contentBlockIndex": index}
            start, deltas = _in_parts(block)
            if start:
                yield {"contentBlockStart": at | {"start": start}}
            for delta in deltas:
                yield {"contentBlockDelta": at | {"delta": delta}}
            yield {"contentBlockStop": at}
        if error := field_of(response, "error", {}):
            yield {str(error.get("type") or "modelStreamErrorException"): without(error, "type")}
            return
        yield {"messageStop": {key: response[key] for key in _AT_THE_STOP if key in response}}
        if metadata := without(response, "output", *_AT_THE_STOP):
            yield {"metadata": metadata}

    def read_stream(self, body: bytes) -> Iterator[Json]:
        return ({kind: payload} for kind, payload in aws_frames(body))

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        named = (each for event in events for each in event.items())
        frames = (aws_frame(kind, data, "exception" if kind.endswith("Exception") else "event") for kind, data in named)
        return AWS_FRAMES, b"".join(frames)

    def fragment_in(self, event: Json) -> Fragment | None:
        fields = field_of(event, "contentBlockDelta", {})
        for path in _IN_FRAGMENTS if fields else ():
            with suppress(LookupError, TypeError):
                if isinstance(get_at(fields["delta"], path), str):
                    return Fragment(f"{fields.get('contentBlockIndex')}", ("contentBlockDelta", "delta", *path))
        return None


def _message(response: Json) -> Json:
    return field_of(field_of(response, "output", {}), "message", {})


def _is_message(message: Any, *, plainly: bool = False) -> bool:
    """Whether its blocks are known by their one key, and not by a type. Plainly so if one is more than text."""
    blocks = [block for _, block in objects(message.get("content"))] if isinstance(message, dict) else []
    untyped = bool(blocks) and "role" in message and not any("type" in block for block in blocks)
    return untyped and any(block.keys() & (_OWN_BLOCKS if plainly else {"text", *_OWN_BLOCKS}) for block in blocks)


def _text(block: Json) -> str:
    return field_of(block, "text", "") or text_of(field_of(block, "citationsContent", {}).get("content"))


def _is_plain_reasoning(block: Json) -> bool:
    reasoning = field_of(field_of(block, "reasoningContent", {}), "reasoningText", {})
    return isinstance(reasoning.get("text"), str) and not reasoning.get("signature")


def _use(call: ToolCall) -> Json:
    return {"toolUse": {"toolUseId": call.id or new_id("tooluse_"), "name": call.name, "input": call.arguments}}


def _block_slots(block: Json, slot: Slot) -> list[Slot]:
    """Blocks that are signed or not known have no slot, and so are never edited."""

    def at(*keys: str) -> Slot:
        return slot._replace(path=(*slot.path, *keys))

    if isinstance(block.get("text"), str):
        return [at("text")]
    if isinstance(data := block.get("json"), str | dict | list):
        return [at("json")._replace(form="text" if isinstance(data, str) else "json")]
    if guarded := field_of(field_of(block, "guardContent", {}), "text", {}):
        return _block_slots(guarded, at("guardContent", "text"))
    for kind in block.keys() & {"searchResult", "citationsContent"}:
        return slots_of_parts(field_of(block, kind, {}).get("content"), at(kind, "content"), _block_slots)
    source = field_of(field_of(block, "document", {}), "source", {})
    if source.keys() & {"text", "content"}:
        inside = slots_of_parts(source.get("content"), at("document", "source", "content"), _block_slots)
        return inside or _block_slots(source, at("document", "source"))
    return [slot._replace(form="attachment")] if block.keys() & _MEDIA else []


class _StreamedBlock:
    def __init__(self) -> None:
        self._start: Json = {}
        self._deltas: dict[str, list[Any]] = {}

    def add(self, start: Json, delta: Json) -> None:
        self._start |= start
        for kind, value in delta.items():
            self._deltas.setdefault(kind, []).append(value)

    def _joined(self, kind: str, key: str) -> str:
        return "".join(field_of(delta, key, "") for _, delta in objects(self._deltas.get(kind)))

    def done(self) -> Json:
        kinds = self._start.keys() | self._deltas.keys()
        if "toolUse" in kinds:
            arguments: Any = self._joined("toolUse", "input") or {}  # arguments that were cut short stay as they came
            with suppress(ValueError, TypeError, RecursionError):
                arguments = json.loads(arguments)
            return {"toolUse": field_of(self._start, "toolUse", {}) | {"input": arguments}}
        if "toolResult" in kinds:
            content = [block for delta in self._deltas.get("toolResult", ()) for _, block in objects(delta)]
            return {"toolResult": field_of(self._start, "toolResult", {}) | {"content": content}}
        if "image" in kinds:
            fields = {key: value for _, delta in objects(self._deltas.get("image")) for key, value in delta.items()}
            return {"image": field_of(self._start, "image", {}) | fields}
        if "reasoningContent" in kinds:
            text, signature, hidden = (self._joined("reasoningContent", key) for key in _REASONING)
            reasoning = {"text": text} | ({"signature": signature} if signature else {})
            return {"reasoningContent": {"redactedContent": hidden} if hidden else {"reasoningText": reasoning}}
        said = {"text": "".join(text for text in self._deltas.get("text", ()) if isinstance(text, str))}
        citations = self._deltas.get("citation")
        return {"citationsContent": {"content": [said], "citations": citations}} if citations else said


def _in_parts(block: Json) -> tuple[Json, list[Json]]:
    """How a block opens, if it has an opening, and the deltas that fill it."""
    if use := field_of(block, "toolUse", {}):
        text = field_of(use, "input", "") or compact(use.get("input") or {})
        return {"toolUse": without(use, "input")}, [{"toolUse": {"input": text}}]
    if result := field_of(block, "toolResult", {}):
        return {"toolResult": without(result, "content")}, [{"toolResult": result.get("content") or []}]
    if image := field_of(block, "image", {}):
        return {"image": without(image, "source", "error")}, [{"image": without(image, "format")}]
    if reasoning := field_of(block, "reasoningContent", {}):
        fields = field_of(reasoning, "reasoningText", {}) or reasoning
        return {}, [{"reasoningContent": {key: fields[key]}} for key in _REASONING if key in fields]
    citations = objects(field_of(block, "citationsContent", {}).get("citations"))
    return {}, [{"text": _text(block)}, *({"citation": citation} for _, citation in citations)]


CONVERSE = BedrockConverse()
