"""What the stand-ins for Messages and Responses share. They use none of the product's wire formats."""

import itertools
import json

from runtape_sdk.testing import StandIn, text_reply

KEY = "a-key-of-no-known-shape-1234"


class Refusal(Exception):
    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.status, self.code = status, code


def require(condition, message, status=400, code=None):
    if not condition:
        raise Refusal(message, status, code)


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def in_pieces(text, size=6):
    return [text[i : i + size] for i in range(0, len(text), size)]


def server_sent(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


class ProviderServer(StandIn):
    """`rule` sees each whole conversation in chat form, and answers with an assistant message in chat form.

    `interfere` gets each request first, and may answer it with (status, body) or (status, body, headers).
    """

    def __init__(self, rule=lambda request: text_reply("All is in order, and nothing is left to do."), interfere=None):
        super().__init__(rule)
        self.interfere = interfere
        self.requests, self.headers, self.paths = [], [], []
        self.refusals = []
        self.samples = 0
        self.after_chunk = lambda number: True  # false cuts the stream
        self._numbers = itertools.count(1)
        self._server.handle_error = lambda *_: None  # clients hang up on purpose

    def _id(self, prefix):
        return f"{prefix}_{self._server.server_port}{next(self._numbers):06d}"

    def _respond(self, handler, request):
        with self._lock:
            self.requests.append(request)
            self.paths.append(handler.path)
            self.headers.append({name.lower(): value for name, value in handler.headers.items()})
        if answer := self.interfere and self.interfere(request):
            return handler.send_json(*answer)
        try:
            return self._answer(handler, request)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal), "code": refusal.code}
            return handler.send_json(refusal.status, {"type": "error", "error": error})
        except (KeyError, TypeError) as error:
            self.refusals.append(repr(error))
            return handler.send_json(400, {"error": {"message": f"A field is missing or of the wrong type: {error!r}"}})

    def _ask(self, chat):
        with self._lock:
            self.samples += 1
            return self.rule(chat)

    def _stream(self, handler, chunks, content_type="text/event-stream"):
        handler.send_response(200)
        handler.send_header("Content-Type", content_type)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for number, data in enumerate(chunks):
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if not self.after_chunk(number):
                handler.close_connection = True
                return
        handler.wfile.write(b"0\r\n\r\n")
