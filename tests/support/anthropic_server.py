"""A stand-in Messages provider that enforces the request rules. It also serves Bedrock's and Vertex's routes."""

import base64
import hashlib
import json
import re
import struct
from urllib.parse import unquote
from zlib import crc32

import anthropic

from tests.support.provider_server import KEY, ProviderServer, chat_call, in_pieces, require, server_sent

_CLOUD_ROUTE = re.compile(r"/model/(.+)/(invoke.*)|.*/projects/.+/locations/.+/models/(.+):\w+Predict")
_REFUSED = {"type": "refusal", "fallback_credit_token": "credit", "fallback_has_prefill_claim": False}


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def signature(request, before):
    """Thinking is bound to the system prompt, the tools and the messages that came before it."""
    bound = [request.get("system"), request.get("tools"), as_chat({"messages": request["messages"][:before]})]
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


def check_request(request):
    """Raises Refusal where a provider would refuse."""
    messages = request.get("messages")
    require(messages, "messages: at least one message is required")
    require(request.get("model") and request.get("max_tokens"), "model and max_tokens are required")
    require(not request.keys() & {"n", "store", "stream_options"}, "Extra inputs are not permitted")
    require(json.dumps(request).count('"cache_control": {') <= 4, "A maximum of 4 blocks with cache_control")
    require(messages[-1]["role"] != "assistant", "This model does not support assistant message prefill")
    _check_text(request["system"] if isinstance(request.get("system"), list) else [])
    waiting = set()
    for i, message in enumerate(messages):
        blocks = blocks_of(message["content"])
        require(message["role"] in ("user", "assistant", "system"), f"messages.{i}: unexpected role")
        require(blocks, f"messages.{i}: all messages must have non-empty content")
        _check_text(blocks)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(set(results) <= waiting, f"messages.{i}: unexpected tool_use_id found in tool_result blocks")
        first = {block.get("tool_use_id") for block in blocks[: len(waiting)]}
        require(first == waiting, f"messages.{i}: tool_use ids were found without tool_result blocks immediately after")
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
        for block in blocks:
            require(block["type"] != "tool_use" or isinstance(block["input"], dict), "input should be a dictionary")
            if block["type"] == "thinking":
                require(block["signature"] == signature(request, i), "Invalid `signature` in `thinking` block")


def _check_text(blocks):
    for block in blocks:
        require(block["type"] != "text" or block["text"].strip(), "text content blocks must be non-empty")
        require(not block.get("is_error") or block.get("content"), "content cannot be empty if `is_error` is true")
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            _check_text(block["content"])


def _text(content):
    texts = (
        block.get("text") or block.get("source", {}).get("data")
        for block in blocks_of(content)
        if block["type"] != "image"
    )
    return "\n".join(filter(None, texts))


def as_chat(request):
    messages = [{"role": "system", "content": _text(request["system"])}] if request.get("system") else []
    for message in request["messages"]:
        blocks = blocks_of(message["content"])
        for block in blocks:
            if block["type"] == "tool_result":
                messages.append(
                    {"role": "tool", "tool_call_id": block["tool_use_id"], "content": _text(block.get("content"))}
                )
        calls = [chat_call(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
        if (text := _text(blocks)) or calls:
            messages.append(
                {"role": message["role"], "content": text or None} | ({"tool_calls": calls} if calls else {})
            )
    functions = [
        {"name": tool.get("name"), "description": tool.get("description", ""), "parameters": tool.get("input_schema")}
        for tool in request.get("tools") or []
    ]
    tools = {"tools": [{"type": "function", "function": function} for function in functions]} if functions else {}
    return {"model": request.get("model"), "messages": messages} | tools


def events_of(message):
    opening = {
        "content": [],
        "stop_reason": None,
        "stop_details": None,
        "usage": message["usage"] | {"output_tokens": 1},
    }
    yield {"type": "message_start", "message": message | opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in in_pieces(json.dumps(block["input"]))]
        else:
            start = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in in_pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _aws_frame(event):
    pairs = [(b":event-type", b"chunk"), (b":message-type", b"event")]
    headers = b"".join(struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k, 7, len(v), v) for k, v in pairs)
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))


class AnthropicServer(ProviderServer):
    """It thinks when the request asks for that. A reply in which the rule sets `stop_reason` keeps it."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.base_url = self.base_url.removesuffix("/v1")
        self.threads = {}
        self.continued = set()

    def client(self, kind=anthropic.Anthropic, **options):
        if "Bedrock" in kind.__name__:
            signs_in = {"aws_access_key": "dummy-access-key", "aws_secret_key": KEY, "aws_region": "us-east-1"}
        elif "Vertex" in kind.__name__:
            signs_in = {"access_token": KEY, "project_id": "a-project", "region": "us-east5"}
            signs_in["base_url"] = f"{self.base_url}/v1"
        else:
            signs_in = {"api_key": KEY}
        return kind(**{"base_url": self.base_url, "max_retries": 0} | signs_in | options)

    def _answer(self, handler, request):
        path = handler.path.partition("?")[0]
        cloud = _CLOUD_ROUTE.fullmatch(path)
        if cloud:
            require("model" not in request and "anthropic_version" in request, "The body is not the platform's")
            require(not (cloud[2] and "stream" in request), "stream: Extra inputs are not permitted")
            request = request | {"model": unquote(cloud[1] or cloud[3])}
        else:
            require(path == "/v1/messages", f"No route {path}", 404)
            require(handler.headers.get("anthropic-version"), "anthropic-version: header is required")
            require("anthropic_version" not in request, "anthropic_version: Extra inputs are not permitted")
        whole = self._with_thread(request, handler.headers.get("anthropic-beta", ""))
        check_request(whole)
        message = self._message(whole)
        if request.get("thread"):
            # Cache marks count for the turn that sent them.
            said = json.dumps([*whole["messages"], {"role": "assistant", "content": message["content"]}])
            said = json.loads(said, object_hook=lambda held: {k: v for k, v in held.items() if k != "cache_control"})
            self.threads[message["id"]] = whole | {"messages": said}
        if cloud and cloud[2] == "invoke-with-response-stream":
            return self._stream(handler, map(_aws_frame, events_of(message)), "application/vnd.amazon.eventstream")
        if request.get("stream"):
            return self._stream(handler, server_sent(events_of(message)))
        return handler.send_json(200, message)

    def _with_thread(self, request, betas):
        thread = request.get("thread")
        require(not thread or "message-threads" in betas, "thread: Extra inputs are not permitted")
        if not thread or thread["type"] == "create":
            return request
        previous = thread["previous_message_id"]
        require(previous in self.threads, "No such thread", 404, "thread_not_found")
        require(previous not in self.continued, "The thread has gone on", 400, "thread_already_continued")
        require(not request.keys() & {"system", "tools"}, "system and tools come from the thread")
        self.continued.add(previous)
        held = self.threads[previous]
        first = {key: held[key] for key in ("system", "tools") if key in held}
        return first | request | {"messages": held["messages"] + request["messages"]}

    def _message(self, request):
        reply, content = self._ask(as_chat(request)), []
        if request.get("thinking", {}).get("type") in ("enabled", "adaptive"):
            signed = signature(request, len(request["messages"]))
            content.append({"type": "thinking", "thinking": "Let me see what is asked.", "signature": signed})
        if reply.get("content"):
            content.append({"type": "text", "text": reply["content"]})
        for call in reply.get("tool_calls") or []:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        tokens = len(json.dumps(request)) // 4
        cached = tokens // 2 if "cache_control" in json.dumps(request) else 0
        return {
            "id": self._id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": reply.get("stop_reason") or ("tool_use" if reply.get("tool_calls") else "end_turn"),
            "stop_sequence": None,
            "stop_details": _REFUSED if reply.get("stop_reason") == "refusal" else None,
            "usage": {"input_tokens": tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 20},
        }
