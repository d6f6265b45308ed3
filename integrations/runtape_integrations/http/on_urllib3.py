"""The seam of urllib3, which carries requests and boto3."""

import copy
import io
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from runtape_integrations.http.calls import HttpCall
from runtape_integrations.http.messages import Request, Response, is_named
from runtape_integrations.http.tee import Copy
from runtape_integrations.values import Arguments, Json
from runtape_sdk._bundled import OutgoingRequest
from runtape_sdk.integrations import LogErrors, Seam

_POSITIONAL = ("method", "url", "body", "headers", "retries", "redirect", "assert_same_host", "timeout")
_MOST_CONNECTIONS = 256


def _urlopen(wrapped: Any, pool: Any, args: Arguments, kwargs: Json) -> Any:
    outgoing = OutgoingRequest.begin(args[0] if args else kwargs["method"], args[1] if args[1:] else kwargs["url"])
    if outgoing is None or len(args) > len(_POSITIONAL):
        return wrapped(*args, **kwargs)
    given, exchange = dict(zip(_POSITIONAL, args, strict=False)) | kwargs if args else kwargs, None
    body = given.get("body") or b""
    body = body if isinstance(body, bytes) else body.encode(errors="replace") if isinstance(body, str) else None
    host, target = _address(pool, given["url"])
    if claim := outgoing.claim(host, target.partition("?")[0], body):
        headers = {_text(k).lower(): _text(v) for k, v in (given.get("headers") or pool.headers).items()}
        channel = partial(Urllib3Channel, _without_connections(pool), given["url"].startswith("/"))
        request = Request(f"{urlsplit(given['url']).scheme or pool.scheme}://{host}{target}", headers, body or b"")
        exchange = HttpCall.begin(claim, request, channel, ("urllib3", getattr(pool, "cert_file", None)))
    if exchange is None:
        with outgoing:
            return wrapped(*args, **kwargs)
    exchange.ask()
    with exchange.going():
        return _model_call(exchange, wrapped, pool, given)


def _address(pool: Any, url: str) -> tuple[str, str]:
    """The host with its port, and the path with its query. Through a proxy, the whole URL is given."""
    if not url.startswith("/"):
        parts = urlsplit(url)
        return parts.netloc.rpartition("@")[2], _target(url, relative=True)
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    is_usual = pool.port in (None, 443 if pool.scheme == "https" else 80)
    return host if is_usual else f"{host}:{pool.port}", url


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _target(url: str, *, relative: bool) -> str:
    return urlsplit(url)._replace(scheme="", netloc="").geturl() if relative else url


def _model_call(exchange: HttpCall, send: Any, pool: Any, given: Json) -> Any:
    if taped := exchange.taped:
        if taped.delay:
            time.sleep(taped.delay)
        if (answer := exchange.from_tape()) is None:
            _fail(pool, given, taped.error)
        assert answer is not None
        return _response(answer, given)
    if exchange.edited:
        url, headers, body = exchange.request
        given = given | {"url": _target(url, relative=given["url"].startswith("/")), "headers": headers, "body": body}
    if exchange.call.is_live:
        with exchange.call.sending():
            whole = _whole(send(**given | {"preload_content": False}))
        return _response(exchange.accept(whole), given)
    response = send(**given)
    with LogErrors("reading a model's response"):
        exchange.call.retried(len(response.retries.history) if response.retries else 0)
        decode = partial(_decoded, response.headers.get("content-encoding"))
        end = partial(exchange.answered, response.status, response.headers)
        if given.get("preload_content", True):
            end((response.data or b"") if response.decode_content else decode(response.data or b""))
        else:
            response._runtape_copy = copied = Copy(exchange.call, decode, end)
            response.__class__ = _copying(response.__class__)
            copied.end_with(response)
    return response


def _whole(response: Any) -> Response:
    try:
        return Response.read(response.status, response.headers.items(), response.read(decode_content=True))
    finally:
        response.release_conn()


def _fail(pool: Any, given: Json, taped: BaseException | None) -> None:
    """Raise what urllib3 does when its last attempt has failed in this way."""
    urllib3, url = sys.modules["urllib3"], given["url"]
    errors = urllib3.exceptions
    if is_named(taped, "ResponseError"):
        raise errors.MaxRetryError(pool, url, errors.ResponseError(str(taped)))
    if is_named(taped, "NewConnection", "ConnectError"):
        error = errors.NewConnectionError(pool, str(taped))
    elif is_named(taped, "ConnectTimeout"):
        error = errors.ConnectTimeoutError(str(taped))
    elif is_named(taped, "Timeout"):
        error = errors.ReadTimeoutError(pool, url, str(taped))
    else:
        error = (errors.SSLError if is_named(taped, "SSL") else errors.ProtocolError)(str(taped))
    retries = urllib3.Retry.from_int(given.get("retries"), default=pool.retries)
    (retries if retries.total is False else retries.new(total=0)).increment("POST", url, error=error, _pool=pool)


class _ClosingBody(io.BytesIO):
    """Like a socket's, it closes at its end, or fails there."""

    def __init__(self, response: Response) -> None:
        super().__init__(response.body)
        self._broken_by = response.broken_by

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self._broken_by and (not data or size is None or size < 0):
            raise (TimeoutError if is_named(self._broken_by, "Timeout") else ConnectionResetError)(str(self._broken_by))
        return data

    read1 = read


def _response(answer: Response, given: Json) -> Any:
    return sys.modules["urllib3"].HTTPResponse(
        _ClosingBody(answer),
        answer.headers,
        answer.status,
        version=11,
        reason=next((status.phrase for status in HTTPStatus if status == answer.status), ""),
        preload_content=given.get("preload_content", True),
        decode_content=False,
        request_url=given["url"],
    )


def _decoded(encoding: str | None, body: bytes) -> bytes:
    if not encoding:
        return body
    decoded: list[bytes] = []
    with suppress(sys.modules["urllib3"].exceptions.HTTPError):  # it was cut short, and what came before is kept
        response = sys.modules["urllib3"].HTTPResponse
        decoded += response(io.BytesIO(body), {"content-encoding": encoding}, preload_content=False).stream(256)
    return b"".join(decoded)


@cache
def _copying(base: Any) -> type:
    """A response's class, with a copy taken in the three methods by which all the others read."""

    class Copying(base):  # type: ignore[misc]
        _is_reading = False

        def read(self, amt: int | None = None, decode_content: bool | None = None, *more: Any, **named: Any) -> Any:
            return self._copied(partial(super().read, amt, decode_content, *more, **named), decode_content)

        def read1(self, amt: int | None = None, decode_content: bool | None = None) -> Any:
            return self._copied(partial(super().read1, amt, decode_content), decode_content)

        def read_chunked(self, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
            chunks = super().read_chunked(amt, decode_content)
            try:
                while chunk := self._copied(partial(next, chunks, b""), bool(decode_content)):
                    yield chunk
            finally:
                chunks.close()

        def close(self) -> None:
            if not self._is_reading:  # else an error follows, which is what ends the step
                self._runtape_copy.end()
            super().close()

        def _copied(self, read: Any, decoded: bool | None) -> Any:
            copied, self._is_reading = self._runtape_copy, True
            try:
                data = read()
            except BaseException as error:
                copied.end(error)
                raise
            finally:
                self._is_reading = False
            if self.decode_content if decoded is None else decoded:
                copied.decode = bytes
            copied.chunks.append(data or b"")
            waiting = len(getattr(self, "_decoded_buffer", ())) or getattr(self._decoder, "has_unconsumed_tail", False)
            if self.isclosed() and not waiting:
                copied.end()
            return data

    Copying.__name__, Copying.__qualname__ = base.__name__, base.__qualname__
    return Copying


def _without_connections(pool: Any) -> Any:
    """A copy of a pool's settings (proxy, certificates) that keeps no socket open."""
    twin = copy.copy(pool)
    twin.pool = None
    return twin


class Urllib3Channel:
    def __init__(self, pool: Any, relative: bool) -> None:
        urllib3 = sys.modules["urllib3"]
        self.errors: tuple[type[Exception], ...] = (urllib3.exceptions.HTTPError,)
        self._pool, self._relative, self._timeout = copy.copy(pool), relative, urllib3.Timeout(connect=10, read=600)
        self._pool.pool, self._pool.block = pool.QueueCls(_MOST_CONNECTIONS), False

    def post(self, request: Request) -> Response:
        once = {"retries": False, "redirect": False, "assert_same_host": False, "preload_content": False}
        url = _target(request.url, relative=self._relative)
        return _whole(self._pool.urlopen("POST", url, request.body, request.headers, timeout=self._timeout, **once))

    def close(self) -> None:
        self._pool.close()


SEAMS = [Seam("urllib3.connectionpool", "HTTPConnectionPool.urlopen", _urlopen, "model calls over urllib3", plain=True)]
