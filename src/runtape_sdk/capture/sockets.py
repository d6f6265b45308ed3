"""Watches what is written to sockets, for the requests of clients that pass no other seam.

It cannot see what native code sends without Python's sockets, as gRPC and libcurl do, and as uvloop does without TLS. A
body that is compressed, or in HTTP/2 frames that the client writes itself, is not recognised as a model request.
"""

import re
import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from runtape_sdk.capture.outgoing import JUDGED, READ_IN_A_REAL_RUN, report
from runtape_sdk.capture.recording import CURRENT, REPLAYS, Span
from runtape_sdk.capture.seams import PlainSeam
from runtape_sdk.capture.workers import JOB
from runtape_sdk.wire.claiming import MODEL_FIELD, is_bare_model_request, opens_live_session, purpose_of

_STARTS = (b"POST ", b"GET ", b"PUT ", b"PATCH ", b"DELETE ", b"HEAD ", b"OPTIONS ", b"CONNECT ")
_LINE = re.compile(rb"([A-Z]+) (?:\w+://[^/ ]*)?(\S*) HTTP/1")
_HOST = re.compile(rb"\r\nhost: *(\S+)", re.I)
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,15})", re.I)
_UPGRADE = re.compile(rb"\r\nupgrade: *websocket", re.I)
_CHUNK_SIZE = re.compile(rb"(?:^|\r\n)[0-9a-fA-F]+\r\n")
_TLS_RECORDS = tuple(bytes([kind, 3]) for kind in range(20, 24))
_GLANCED_AT = 128
_WAKE_UP = b"\0"  # what an event loop sends to itself


@dataclass
class _Begun:
    """An HTTP request, as far as it has been written."""

    data: bytearray = field(default_factory=bytearray)
    judged_at: int = 0
    over: bool = False


_begun: WeakKeyDictionary[Any, _Begun] = WeakKeyDictionary()


_HEAD: ContextVar[tuple[int, bytes] | None] = ContextVar("runtape_head", default=None)
"""In a real run, the socket and the head of a POST whose body comes next. It is read only if that gives cause."""


def _watched(write: Any) -> Any:
    def watched(socket: Any, data: Any, /, *args: Any, **kwargs: Any) -> Any:
        span = CURRENT.get()
        if span is not None and span.recording.playback is not None:
            _look(span, socket, data)
        elif (span.kind != "model" if span is not None else REPLAYS or JOB.get()) and JUDGED.get() is None:
            (_look if REPLAYS else _glance)(span, socket, data)
        return write(socket, data, *args, **kwargs)

    return watched


def _watched_in_parts(write: Any) -> Any:
    look = _watched(lambda *_: None)

    def watched(socket: Any, buffers: Any, /, *args: Any) -> Any:
        if CURRENT.get() or REPLAYS:
            for buffer in (buffers := list(buffers)):
                look(socket, buffer)
        return write(socket, buffers, *args)

    return watched


def _glance(span: Span | None, socket: Any, data: Any) -> None:
    """In a real run, passes over a request that is written in one or two parts and shows no sign of a model."""
    if type(data) is not bytes:
        if not isinstance(data, bytes | bytearray | memoryview):
            return
        data = bytes(data[: 2 * READ_IN_A_REAL_RUN])
    if data[:5] == b"POST ":
        if data[-4:] == b"\r\n\r\n":
            _HEAD.set((id(socket), data))
            return
        if (end := data.find(b"\r\n\r\n")) > 0 and _is_plain(data, end):
            return
    elif data[:4] == b"GET ":
        if data.find(b"ebsocket") < 0:
            return
    elif (head := _HEAD.get()) is not None and head[0] == id(socket):
        _HEAD.set(None)
        if _is_plain(data, 0) or not (data.lstrip()[:1] == b"{" or b"hunked" in head[1]):
            return
        _look(span, socket, head[1])
    _look(span, socket, data)


def _is_plain(data: bytes, start: int) -> bool:
    """Whether a body is all there, and has no model's field near either end. Long text stands between those fields."""
    size = len(data)
    if data[-1:] not in (b"}", b"]") and size < READ_IN_A_REAL_RUN:
        return False
    return not (MODEL_FIELD.search(data, start, start + _GLANCED_AT) or MODEL_FIELD.search(data, size - _GLANCED_AT))


def _look(span: Span | None, socket: Any, data: Any) -> None:
    in_replay = bool(span and span.recording.playback)
    if not isinstance(data, bytes):
        if not isinstance(data, bytearray | memoryview):
            return
        data = bytes(data if in_replay or REPLAYS else data[: 2 * READ_IN_A_REAL_RUN])
    if data.startswith(_STARTS):
        if not (in_replay or data.startswith(b"POST ") or b"ebsocket" in data):
            if _begun:
                _begun.pop(socket, None)
            return
        _begun[socket] = _Begun()
    if (begun := _begun.get(socket)) is not None:
        if not begun.over and not data.startswith(_TLS_RECORDS):
            begun.data += data if in_replay or REPLAYS else data[: 2 * READ_IN_A_REAL_RUN]
            _judge(span, begun, whole=in_replay or bool(REPLAYS))
    elif data.startswith(b"{") and b'"model"' in data and is_bare_model_request(data):
        report(span, f"JSON to {_peer(socket)}", "model")
    elif data.startswith(b"HTTP/1"):  # this end is a server
        _begun[socket] = _Begun(over=True)
    elif in_replay and not (JUDGED.get() or data == _WAKE_UP or data.startswith(_TLS_RECORDS)) and _peer(socket):
        report(span, f"data to {_peer(socket)}", "other")


def _judge(span: Span | None, begun: _Begun, *, whole: bool) -> None:
    """Called before each part of a request is written, so that one which is stopped never arrives whole."""
    end, line = begun.data.find(b"\r\n\r\n"), _LINE.match(begun.data)
    if end < 0 or line is None:
        begun.over = len(begun.data) > 32 * READ_IN_A_REAL_RUN
        return
    head, size = bytes(begun.data[:end]), len(begun.data) - end - 4
    method, target = line[1].decode(), line[2].decode("latin-1")
    path, length, host = target.partition("?")[0], _LENGTH.search(head), _HOST.search(head)
    is_chunked = length is None and b"chunked" in head.lower()
    complete = begun.data.endswith(b"0\r\n\r\n") and size > 0 if is_chunked else size >= int(length[1] if length else 0)
    complete = complete or method != "POST" or (not whole and size >= READ_IN_A_REAL_RUN)
    if size < 2 * begun.judged_at and not complete:  # so that a body in many parts is not parsed for each
        return
    begun.judged_at, body = size, bytes(begun.data[end + 4 :])
    purpose = purpose_of(path, _CHUNK_SIZE.sub(b"", body) if is_chunked else body) if method == "POST" else "other"
    if _UPGRADE.search(head) and opens_live_session(target):
        purpose = "model"
    is_judged = path == JUDGED.get() or method == "CONNECT"
    if complete or is_judged or purpose != "other":
        begun.over, begun.data = True, bytearray()
        if not is_judged and (purpose != "other" or (span and span.recording.playback)):
            report(span, f"{method} {host[1].decode('latin-1') if host else ''}{path}", purpose)


def _peer(socket: Any) -> str:
    if name := getattr(socket, "server_hostname", None):
        return str(name)
    with suppress(OSError, AttributeError):
        peer = socket.getpeername()
        return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else str(peer or "")
    return ""


_WHAT = "requests that a client writes to a socket itself"
SEAMS = [
    *(PlainSeam("socket", f"socket.{name}", _watched, _WHAT) for name in ("send", "sendall")),
    *([PlainSeam("socket", "socket.sendmsg", _watched_in_parts, _WHAT)] if sys.platform != "win32" else []),
    *(PlainSeam("ssl", name, _watched, _WHAT) for name in ("SSLSocket.send", "SSLSocket.write", "SSLObject.write")),
]
