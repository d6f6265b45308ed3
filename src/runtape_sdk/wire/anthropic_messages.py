"""Anthropic's Messages format, which Bedrock and Vertex also speak."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from runtape_sdk.core.data import Json, JsonPath, compact, get_at, with_changes
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    EMPTY,
    MCP_SERVER,
    Exchange,
    Rebuilt,
    Role,
    Slot,
    Turn,
    field_of,
    is_sealed,
    new_id,
    objects,
    part_label,
    slots_of_parts,
    text_of,
    tokens_in,
    without,
    without_nulls,
)
from runtape_sdk.wire.bundled import BundledFormat
from runtape_sdk.wire.fragments import Fragment
from runtape_sdk.wire.framing import AWS_FRAMES, SSE, aws_body, aws_events, is_aws_framed, sse_body, sse_events
from runtape_sdk.wire.history import follow

_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}
_THINKING = ("thinking", "redacted_thinking")
# Any other type of tool is taken to run at the provider, so that a new one is refused until it is known.
_HARMLESS_TOOL = re.compile(r"custom$|(bash|text_editor|computer|browser|memory|wait|tool_search)_")
_WANTS_THINKING_BACK = re.compile(r"must start with a thinking block|Expected `thinking`")
_WANTS_A_SIGNATURE = re.compile(r"thinking\.signature|Invalid `signature`")
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
# These hold for one request only.
_ONE_OFF = ("stream", "thread", "fallback_credit_token", "diagnostics", "resumption")
_IN_FRAGMENTS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")
_BEDROCK_ROUTE = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
_VERTEX_ROUTE = re.compile(r"/publishers/anthropic/models/(?P<model>.+):(?:r|(?P<stream>streamR))awPredict$")
_FROM_THE_FIRST = ("system", "tools")
_MOST_CACHE_MARKS = 4


class AnthropicMessages(BundledFormat):
    name = "anthropic.messages"
    provider = "anthropic"
    path = "/v1/messages"
    routes = rf"/v1/messages$|{_BEDROCK_ROUTE.pattern}|/publishers/anthropic/models/.+:(?:r|streamR)awPredict$"
    schema_field = "input_schema"
    response_schema_paths = (("output_config", "format"), ("output_format",))

    def slots(self, request: Json) -> list[Slot]:
        slots = self.tool_slots(request)
        slots += _content_slots(request.get("system"), Slot(("system",), "system", "system prompt"))
        by_path = {path: e for e in self.exchanges(request) for path in (e.call_path, e.result_path)}
        for i, message in objects(request.get("messages")):
            role, content = _ROLES.get(str(message.get("role")), "user"), message.get("content")
            where = f"(message {i + 1})"
            whole = Slot(("messages", i, "content"), role, f"{'system prompt' if role == 'system' else role} {where}")
            slots += [whole] if isinstance(content, str) else []
            for j, block in objects(content):
                path, kind = (*whole.path, j), str(block.get("type"))
                exchange = by_path.get(path)
                if kind == "tool_use" and isinstance(block.get("input"), dict):
                    label = f"arguments of {block.get('name')} {where}"
                    slots.append(Slot((*path, "input"), "arguments", label, exchange, "json"))
                elif kind == "thinking" and isinstance(block.get(kind), str) and not is_sealed(block):
                    slots.append(Slot((*path, kind), "assistant", f"reasoning {where}", is_reasoning=True))
                elif kind.endswith("tool_result"):
                    label = f"result of {exchange.call if exchange else 'a tool'} {where}"
                    slots += _content_slots(block.get("content"), Slot((*path, "content"), "result", label, exchange))
                else:
                    label = part_label(whole.label, j, message["content"])
                    slots += _block_slots(block, whole._replace(path=path, label=label))
        return slots

    def exchanges(self, request: Json) -> list[Exchange]:
        found = []
        waiting: dict[str, tuple[ToolCall, JsonPath]] = {}
        for path, block in _blocks(request):
            if block.get("type") == "tool_use":
                waiting[str(block.get("id"))] = (_tool_call(block), path)
            elif block.get("type") == "tool_result" and str(block.get("tool_use_id")) in waiting:
                found.append(Exchange(*waiting.pop(str(block.get("tool_use_id"))), path))
        return found

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        messages = request["messages"]
        # A call that was still running gets a second result later, which must not be left alone.
        going = [e for e in exchanges if get_at(request, e.result_path).get("status") != "running"]
        gone = {path for exchange in going for path in (exchange.call_path, exchange.result_path)}

        def left(i: Any) -> list[Any]:
            return [
                block for j, block in enumerate(messages[i]["content"]) if ("messages", i, "content", j) not in gone
            ]

        # What is left of a turn that nothing answers would sit beside another assistant turn, so it stays whole.
        stranded = [e for e in going if left(e.call_path[1]) and not left(e.result_path[1])]
        gone -= {path for exchange in stranded for path in (exchange.call_path, exchange.result_path)}
        touched = {path[1] for path in gone}
        edited = [m | {"content": left(i)} if i in touched else m for i, m in enumerate(messages)]
        kept = [message for i, message in enumerate(edited) if i not in touched or message["content"]]
        if not kept or (kept[-1].get("role") == "assistant" and messages[-1].get("role") != "assistant"):
            return self.without_exchanges(request, exchanges[:-1]) if exchanges else request
        return request | {"messages": kept}

    def text_in_place_of(self, attachment: Json, text: str) -> Json:
        return {"type": "text", "text": text} | {
            key: attachment[key] for key in ("cache_control",) if key in attachment
        }

    def with_rule(self, request: Json, rule: str) -> Json:
        system = request.get("system")
        if isinstance(system, list):
            return request | {"system": [*system, {"type": "text", "text": rule}]}
        return request | {"system": f"{system}\n\n{rule}" if system else rule}

    def tidy(self, request: Json) -> Json:
        """Text may not be blank, and the start of an answer may not end in white space."""
        messages, changes = request.get("messages") or [{}], {}
        texts = [slot for slot in self.slots(request) if slot.form == "text" and slot.role != "description"]
        for slot in texts:
            text = get_at(request, slot.path)
            begins_answer = slot is texts[-1] and slot.role == "assistant" and slot.path[1] == len(messages) - 1
            is_plain_result = slot.role == "result" and slot.path[-1] == "content"
            may_be_blank = slot.path == ("system",) or (
                is_plain_result and not get_at(request, slot.path[:-1]).get("is_error")
            )
            if not text.strip() and not may_be_blank:
                changes[slot.path] = EMPTY
            elif begins_answer and text != text.rstrip():
                changes[slot.path] = text.rstrip()
        return with_changes(request, changes) if changes else request

    def held_ids(self, request: Json) -> list[str]:
        return [previous] if (previous := _previous_message(request)) else []

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        """In a server-side thread, a request holds only the newest messages."""
        links, lost = follow(request, earlier, _previous_message)
        if lost is not None:
            return Rebuilt(
                request, (f"the thread up to message {lost}, which the provider holds and no recorded call shows",)
            )
        if not links:
            return Rebuilt(request)
        messages: list[Json] = []
        for link in links:
            # Each cache mark was meant for the turn that sent it, and together they would be too many.
            messages += [_unmarked(message) for _, message in objects(link.request.get("messages"))]
            content = [without_nulls(b) for _, b in objects(link.response.get("content")) if b.get("text") != ""]
            if messages and messages[-1].get("role") == "assistant":  # the reply went on with a turn that had begun
                content = [*_as_blocks(messages.pop().get("content")), *content]
            messages += [{"role": "assistant", "content": content}] if content else []
        first = {key: links[0].request[key] for key in _FROM_THE_FIRST if key in links[0].request}
        newest = [message for _, message in objects(request.get("messages"))]
        marked = [request, first.get("system"), first.get("tools"), *(message.get("content") for message in newest)]
        if sum(map(_marks, marked)) > _MOST_CACHE_MARKS:
            newest = [_unmarked(message) for message in newest]
        return Rebuilt(first | without(request, "thread") | {"messages": messages + newest})

    def continued_once(self, request: Json) -> str | None:
        return _previous_message(request)

    def started_anew(self, rebuilt: Json) -> Json:
        return rebuilt | {"thread": {"type": "create"}}

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """Older models think in the middle of a tool turn only if they get that turn's signed thinking back."""
        if _WANTS_THINKING_BACK.search(complaint):
            return _without_thinking(request)
        if _WANTS_A_SIGNATURE.search(complaint):  # the thinking came from another server, or from a log
            return _without_blocks(request, lambda block: block.get("type") in _THINKING)
        return super().after_refusal(request, complaint)

    def for_resend(self, request: Json) -> Json:
        """Thinking is signed together with all that came before it, and citations point into it.

        An edit would break them in some arms and not in others, so no arm has them. Compatible servers give thinking
        without a signature, which is plain text and stays.
        """
        return _without_blocks(without(request, *_ONE_OFF), lambda b: b.get("type") in _THINKING and is_sealed(b))

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        """Those in `tools`, and those that are added along the way."""
        found: list[tuple[JsonPath, Json]] = [(("tools", i), tool) for i, tool in objects(request.get("tools"))]
        for path, block in _blocks(request):
            added = block.get("tool") if block.get("type") == "tool_addition" else None
            if isinstance(added, dict) and isinstance(added.get("definition"), dict):
                found.append(((*path, "tool", "definition"), added["definition"]))
        return found

    def hosted_tools(self, request: Json) -> list[str]:
        hosted = [f"{MCP_SERVER}{server.get('name')}" for _, server in objects(request.get("mcp_servers"))]
        for _, tool in self.tools(request):
            kind = str(tool.get("type") or "custom")
            if not _HARMLESS_TOOL.match(kind) and not (kind == "mcp_toolset" and request.get("mcp_servers")):
                hosted.append(str(tool.get("name") or kind))
        return hosted

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        message: Json = {}
        blocks: dict[int, _PartialBlock] = {}
        for event in events:
            kind, index = event.get("type"), field_of(event, "index", 0)
            if kind == "message_start":
                message = dict(field_of(event, "message", {}))
            elif kind == "content_block_start":
                blocks[index] = _PartialBlock(field_of(event, "content_block", {}))
            elif kind == "content_block_delta" and index in blocks:
                blocks[index].add(field_of(event, "delta", {}))
            elif kind == "content_block_stop" and event.get("incomplete"):
                blocks.pop(index, None)
            elif kind == "message_delta":
                # Its counts are totals, and leave out those that have not changed.
                usage = field_of(message, "usage", {}) | without_nulls(field_of(event, "usage", {}))
                message |= without_nulls(without(event, "type", "delta") | field_of(event, "delta", {})) | {
                    "usage": usage
                }
            elif kind == "error":
                message["error"] = event.get("error")
        if blocks:
            message["content"] = [*field_of(message, "content", []), *(block.done() for block in blocks.values())]
        return message, bool(message.get("stop_reason"))

    def events(self, response: Json) -> Iterator[Json]:
        usage = response.get("usage") or {"input_tokens": 0, "output_tokens": 0}
        end = {key: response[key] for key in _AT_THE_END if key in response}
        opening: Json = without(response, "error") | dict.fromkeys(end) | {"content": [], "usage": usage}
        yield {"type": "message_start", "message": opening}
        for index, block in objects(response.get("content")):
            start, deltas = _in_parts(block)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if response.get("error"):
            yield {"type": "error", "error": response["error"]}
        else:
            yield {"type": "message_delta", "delta": end, "usage": usage}
            yield {"type": "message_stop"}

    def claims(self, route: str, body: Json) -> bool:
        """Bedrock invokes every vendor's models at one route."""
        return super().claims(route, body) and (route.endswith(self.path) or "anthropic_version" in body)

    def from_http(self, route: str, body: Json) -> Json:
        """Bedrock and Vertex have the model and the choice of a stream in the URL, and a version in the body."""
        found = _BEDROCK_ROUTE.search(route) or _VERTEX_ROUTE.search(route)
        if found is None:
            return body
        moved = {"model": found["model"]} | ({"stream": True} if found["stream"] else {})
        return moved | without(body, "anthropic_version")

    def read_stream(self, body: bytes) -> Iterator[Json]:
        return aws_events(body) if is_aws_framed(body) else sse_events(body)

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        return (AWS_FRAMES, aws_body(events)) if _BEDROCK_ROUTE.search(route) else (SSE, sse_body(events, named=True))

    def fragment_in(self, event: Json) -> Fragment | None:
        delta = field_of(event, "delta", {})
        key = _IN_FRAGMENTS.get(str(delta.get("type")), "")
        return Fragment(f"{event.get('index')}", ("delta", key)) if isinstance(delta.get(key), str) else None

    def recognise(self, answer: Json) -> Json | None:
        """A whole response, or a message that asks for a tool."""
        if "stop_reason" in answer and "choices" not in answer:
            return answer
        asks = any(block.get("type") == "tool_use" for _, block in objects(answer.get("content")))
        return {"content": answer["content"]} if asks else None

    def with_usage(self, response: Json, usage: Usage) -> Json:
        return response | {"usage": {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}}

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        asked = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
        content = [*self._beside_calls(response, "content", "tool_use"), *asked]
        return response | {"content": content, "stop_reason": "tool_use"}

    def response_for(self, reply: Reply, model: str) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.calls:
            content.append(
                {"type": "tool_use", "id": call.id or new_id("toolu_"), "name": call.name, "input": call.arguments}
            )
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": self._odd_ending(reply) or ("tool_use" if reply.calls else "end_turn"),
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def replies(self, response: Json) -> list[Reply]:
        content = response.get("content")
        if not isinstance(content, list | str):
            return []
        calls = tuple(_tool_call(block) for _, block in objects(content) if block.get("type") == "tool_use")
        return [Reply(text=text_of(content), calls=calls, finish_reason=field_of(response, "stop_reason", "") or None)]

    def usage(self, response: Json) -> Usage | None:
        usage = response.get("usage")
        if not isinstance(usage, dict):
            return None
        # Compaction is billed, and the totals leave it out.
        parts = [usage, *(part for _, part in objects(usage.get("iterations")) if part.get("type") == "compaction")]
        fresh, read, written, output = (sum(tokens_in(part, key) for part in parts) for key in _COUNTS)
        return Usage(
            input_tokens=fresh + read + written, cached_tokens=read, cache_write_tokens=written, output_tokens=output
        )


def _without_blocks(request: Json, goes: Callable[[Json], bool]) -> Json:
    """The request without some of the assistant's blocks, and without the citations that may point into them."""
    messages = []
    for message in request.get("messages") or []:
        if isinstance(message, dict) and message.get("role") == "assistant" and objects(message.get("content")):
            blocks = [block for _, block in objects(message["content"]) if not goes(block)]
            blocks = [without(block, "citations") if block.get("type") == "text" else block for block in blocks]
            messages += [message | {"content": blocks}] if blocks else []
        else:
            messages.append(message)
    return request | {"messages": messages}


def _without_thinking(request: Json) -> Json:
    """The request with thinking off, and so without the edits of the context that need it on."""
    request, management = without(request, "thinking"), field_of(request, "context_management", Json())
    edits = [edit for _, edit in objects(management.get("edits"))]
    kept = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
    if kept == edits:
        return request
    return (
        request | {"context_management": management | {"edits": kept}}
        if kept
        else without(request, "context_management")
    )


def _blocks(request: Json) -> Iterator[tuple[JsonPath, Json]]:
    for i, message in objects(request.get("messages")):
        for j, block in objects(message.get("content")):
            yield ("messages", i, "content", j), block


def _tool_call(block: Json) -> ToolCall:
    call_id = None if block.get("id") is None else str(block["id"])
    return ToolCall.parse(str(block.get("name") or ""), block.get("input"), call_id)


def _content_slots(content: Any, slot: Slot) -> list[Slot]:
    if isinstance(content, str):
        return [slot]
    if isinstance(content, dict):  # a hosted tool's result, which must keep its shape
        return [inner for inner in _block_slots(content, slot) if inner.form == "text"]
    return slots_of_parts(content, slot, _block_slots)


def _block_slots(block: Json, slot: Slot) -> list[Slot]:
    """Blocks that are signed, encrypted or not known have no slot, and so are never edited."""

    def at(*keys: str) -> Slot:
        return slot._replace(path=(*slot.path, *keys))

    kind, source = block.get("type"), block.get("source")
    if kind == "text":
        return [at("text")] if isinstance(block.get("text"), str) else []
    if kind in ("search_result", "web_fetch_result"):
        return _content_slots(block.get("content"), at("content"))
    if kind == "document" and isinstance(source, dict) and source.get("type") in ("text", "content"):
        key = "data" if source["type"] == "text" else "content"
        about = [at(name) for name in ("title", "context") if isinstance(block.get(name), str)]
        return about + _content_slots(source.get(key), at("source", key))
    return [slot._replace(form="attachment")] if kind in ("image", "document") else []


class _PartialBlock:
    def __init__(self, start: Json) -> None:
        self.fields = dict(start)
        self._fragments: dict[str, list[str]] = {}

    def add(self, delta: Json) -> None:
        if key := _IN_FRAGMENTS.get(str(delta.get("type"))):
            self._fragments.setdefault(key, []).append(field_of(delta, key, ""))
        elif delta.get("type") == "citations_delta":
            self.fields["citations"] = [*field_of(self.fields, "citations", []), delta.get("citation")]
        else:
            self.fields |= without(delta, "type")

    def done(self) -> Json:
        for key, fragments in self._fragments.items():
            text = "".join(fragments)
            if key != "partial_json":
                self.fields[key] = field_of(self.fields, key, "") + text
            elif text:
                self.fields["input"] = text  # arguments that were cut short stay as they came
                with suppress(ValueError, RecursionError):
                    self.fields["input"] = json.loads(text)
        return self.fields


def _in_parts(block: Json) -> tuple[Json, list[Json]]:
    """How a block opens, and the deltas that fill it."""
    if "input" in block:
        text = block["input"] if isinstance(block["input"], str) else compact(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    keys = [key for key in ("text", "thinking", "signature") if key in block and block["type"] in ("text", "thinking")]
    return block | dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]


def _previous_message(request: Json) -> str | None:
    thread = request.get("thread")
    return str(thread["previous_message_id"]) if isinstance(thread, dict) and "previous_message_id" in thread else None


def _as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


def _marks(value: Any) -> int:
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + _marks(value.get("content"))
    return sum(_marks(block) for _, block in objects(value))


def _unmarked(holder: Json) -> Json:
    blocks = objects(holder.get("content"))
    return without(holder, "cache_control") | ({"content": [_unmarked(block) for _, block in blocks]} if blocks else {})


ANTHROPIC_MESSAGES = AnthropicMessages()
