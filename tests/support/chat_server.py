"""A stand-in Chat Completions provider that enforces the request rules, streams, and fails on demand."""

import json
import zlib

import openai

from runtape_sdk.testing import StandIn, text_reply

KEY = "a-key-of-no-known-shape-1234"


def request_fault(request):
    """Why a provider would refuse this request, or None."""
    if not request.get("messages"):
        return "messages is empty"
    if "stream_options" in request and not request.get("stream"):
        return "stream_options needs stream"
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "a tool message answers no call"
            waiting.remove(message["tool_call_id"])
            if message.get("content") is None:
                return "a tool message has no content"
            continue
        if waiting:
            return "a tool call has no result"
        if message.get("tool_calls") == [] or not (message.get("content") or message.get("tool_calls")):
            return "a message is empty"
        for call in message.get("tool_calls") or []:
            waiting.append(call["id"])
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                return "arguments are not an object"
    return "a tool call has no result" if waiting else None


def chunks_of(response):
    """The response as a stream: text in words, and parallel calls interleaved."""
    head = {"id": response["id"], "object": "chat.completion.chunk", "created": 0, "model": response["model"]}
    for choice in response["choices"]:
        message = choice["message"]
        text, calls = message.get("content") or "", message.get("tool_calls") or []
        deltas = [{"role": "assistant"}, *({"content": text[i : i + 6]} for i in range(0, len(text), 6))]
        for i, call in enumerate(calls):
            opening = {"name": call["function"]["name"], "arguments": ""}
            deltas.append({"tool_calls": [call | {"index": i, "function": opening}]})
        for part in (slice(5), slice(5, None)):
            for i, call in enumerate(calls):
                deltas.append(
                    {"tool_calls": [{"index": i, "function": {"arguments": call["function"]["arguments"][part]}}]}
                )
        for delta in deltas:
            yield head | {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": None}]}
        yield head | {"choices": [{"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield head | {"choices": [], "usage": response["usage"]}


class ChatServer(StandIn):
    """`interfere` gets each request first, and may answer it with (status, body) or (status, body, headers)."""

    def __init__(self, rule=lambda request: text_reply("All is in order, and nothing is left to do."), interfere=None):
        super().__init__(rule)
        self.interfere = interfere
        self.requests, self.headers = [], []
        self.samples = 0
        self.gzip = False
        self.after_chunk = lambda number: True  # false cuts the stream
        self._server.handle_error = lambda *_: None  # clients hang up on purpose

    def client(self, kind=openai.OpenAI, **options):
        return kind(**{"api_key": KEY, "base_url": self.base_url, "max_retries": 0} | options)

    def _respond(self, handler, request):
        self.requests.append(request)
        self.headers.append({name.lower(): value for name, value in handler.headers.items()})
        if answer := self.interfere and self.interfere(request):
            return handler.send_json(*answer)
        if fault := request_fault(request):
            return handler.send_json(400, {"error": {"message": fault}})
        response = self._complete(request)
        count, prompt = len(response["choices"]), len(json.dumps(request)) // 4
        with self._lock:
            self.samples += count
        response["usage"] = {
            "prompt_tokens": prompt,
            "completion_tokens": 20 * count,
            "total_tokens": prompt + 20 * count,
        }
        return self._stream(handler, response) if request.get("stream") else handler.send_json(200, response)

    def _stream(self, handler, response):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Transfer-Encoding", "chunked")
        handler.send_header("Content-Encoding", "gzip" if self.gzip else "identity")
        handler.end_headers()
        packer = zlib.compressobj(wbits=31)
        for number, event in enumerate([*map(json.dumps, chunks_of(response)), "[DONE]"]):
            data = f"data: {event}\n\n".encode()
            data = packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if self.gzip else data
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if not self.after_chunk(number):
                handler.close_connection = True
                return
        handler.wfile.write(b"0\r\n\r\n")
