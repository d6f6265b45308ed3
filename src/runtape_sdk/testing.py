"""A stand-in for a model: your rule, served on loopback as Chat Completions. It is not a language model."""

import json
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption

__all__ = ["StandIn", "call_reply", "text_reply"]


def call_reply(tool: str, /, **arguments: Any) -> Json:
    """Make an assistant message that calls a tool."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def text_reply(text: str) -> Json:
    """Make an assistant message that holds only text."""
    return {"role": "assistant", "content": text}


class StandIn:
    """A local server that answers Chat Completions requests with your function. It is not a language model.

    It serves at `base_url` within a `with` block, or while `serve` runs. It does not stream.

    Args:
        rule: Gets the body of each request, and returns an assistant message from `call_reply` or `text_reply`.
        port: The port on 127.0.0.1. By default a free one is chosen.
    """

    model = "stand-in"

    def __init__(self, rule: Callable[[Json], Json], *, port: int = 0) -> None:
        self.rule = rule
        self._lock = threading.Lock()
        try:
            self._server = _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BadOption(
                f"The stand-in cannot listen on port {port}: {error.strerror}. "
                "Stop any other stand-in that is running there, or give another port."
            ) from None
        self._server.stand_in = self
        self.base_url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def serve(self) -> None:
        """Serve until Ctrl-C, so that agents and commands in other processes can call it."""
        print(f"A stand-in, not a language model, is at {self.base_url}. Ctrl-C stops it.", flush=True)
        with self._server, suppress(KeyboardInterrupt):
            self._server.serve_forever()

    def _complete(self, request: Json) -> Json:
        with self._lock:
            messages = [self.rule(request) for _ in range(request.get("n") or 1)]
        choices = [
            {"index": i, "message": message, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
            for i, message in enumerate(messages)
        ]
        envelope = {"id": "chatcmpl-stand-in", "object": "chat.completion", "created": 0}
        return envelope | {"model": request.get("model"), "choices": choices}

    def _respond(self, handler: "_Handler", request: Json) -> None:
        if request.get("stream"):
            handler.send_json(400, {"error": {"message": "The stand-in does not stream."}})
        else:
            handler.send_json(200, self._complete(request))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    stand_in: StandIn


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        self.server.stand_in._respond(self, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def send_json(self, status: int, payload: Json, headers: dict[str, str] | None = None) -> None:
        data = json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass
