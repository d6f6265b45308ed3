"""The seams of DSPy's own HTTP client, which writes to sockets itself."""

import asyncio
import dataclasses
import sys
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from runtape_integrations.http.calls import HttpCall
from runtape_integrations.http.messages import Request, Response, is_named
from runtape_integrations.http.tee import Copy
from runtape_integrations.values import Arguments, Json
from runtape_sdk._bundled import OutgoingRequest, wait
from runtape_sdk.integrations import LogErrors, Seam

_TRANSPORTS = "dspy._vendor.lm15.transports"
_READ_TIMEOUT = 600.0


def _stream(wrapped: Any, transport: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    if (outgoing := OutgoingRequest.begin(request.method)) is None:
        return wrapped(request)
    if (exchange := _begin(outgoing, transport, request)) is None:
        with outgoing:
            return wrapped(request)
    with exchange.going():
        if exchange.taped:
            time.sleep(exchange.taped.delay)
            return _response(_from_tape(exchange))
        if not exchange.call.is_live:
            return _recorded(exchange, wrapped(request))
        with exchange.call.sending():
            whole = _whole(wrapped(_edited(request, exchange)))
        return _response(exchange.accept(whole))


async def _stream_async(wrapped: Any, transport: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    if (outgoing := OutgoingRequest.begin(request.method)) is None:
        return await wrapped(request)
    if (exchange := _begin(outgoing, transport, request)) is None:
        with outgoing:
            return await wrapped(request)
    with exchange.going():
        if exchange.taped:
            await asyncio.sleep(exchange.taped.delay)
            return _response_async(_from_tape(exchange))
        if not exchange.call.is_live:
            return _recorded(exchange, await wrapped(request))
        await exchange.call.turn()
        with exchange.call.sending():
            whole = await _whole_async(wrapped(_edited(request, exchange)))
        return _response_async(exchange.accept(whole))


def _begin(outgoing: OutgoingRequest, transport: Any, request: Any) -> HttpCall | None:
    outgoing.check_url(request.url)
    url = urlsplit(request.url)
    if (claim := outgoing.claim(url.netloc.rpartition("@")[2], url.path, request.body)) is None:
        return None
    sent = Request(request.url, {name.lower(): value for name, value in request.headers}, request.body)
    if exchange := HttpCall.begin(claim, sent, partial(DspyChannel, transport), id(transport)):
        exchange.ask()
    return exchange


def _edited(request: Any, exchange: HttpCall) -> Any:
    url, headers, body = exchange.request
    return dataclasses.replace(request, url=url, headers=[*headers.items()], body=body) if exchange.edited else request


def _recorded(exchange: HttpCall, response: Any) -> Any:
    with LogErrors("reading a model's response"):
        headers = {name.lower(): value for name, value in response.headers}
        copied = Copy(exchange.call, bytes, partial(exchange.answered, response.status, headers))
        chunks, release = response._chunks, response._release

        def end_and_release(body_consumed: bool) -> Any:
            copied.end()
            return release(body_consumed)

        response._chunks = (copied.along_async if isinstance(chunks, AsyncIterator) else copied.along)(chunks)
        response._release = end_and_release
        copied.end_with(response)
    return response


def _whole(response: Any) -> Response:
    return Response.read(response.status, response.headers, response.read())


async def _whole_async(pending: Any) -> Response:
    response = await pending
    return Response.read(response.status, response.headers, await response.read())


def _from_tape(exchange: HttpCall) -> Response:
    if response := exchange.from_tape():
        return response
    raise _failure(exchange.taped.error if exchange.taped else None, "ConnectError")


def _failure(taped: BaseException | None, otherwise: str) -> Exception:
    kinds = ("ConnectTimeout", "WriteTimeout", "ReadTimeout", "WriteError", "ReadError", "ProtocolError")
    kind = next((kind for kind in kinds if is_named(taped, kind)), otherwise)
    error: Exception = getattr(sys.modules[_TRANSPORTS], kind)(str(taped))
    return error


def _body(given: Response) -> Iterator[bytes]:
    yield given.body
    if given.broken_by:
        raise _failure(given.broken_by, "ReadError")


def _head(given: Response) -> Json:
    return {"status": given.status, "reason": "", "headers": given.headers, "http_version": "HTTP/1.1"}


def _response(given: Response) -> Any:
    return sys.modules[_TRANSPORTS].TransportResponse(**_head(given), chunks=_body(given), release=lambda _: None)


def _response_async(given: Response) -> Any:
    async def chunks() -> AsyncIterator[bytes]:
        for chunk in _body(given):
            yield chunk

    async def release(_body_consumed: bool) -> None:
        return None

    return sys.modules[_TRANSPORTS].AsyncTransportResponse(**_head(given), chunks=chunks(), release=release)


class DspyChannel:
    """Sends through a copy of a transport, which has its proxy and certificates and none of its connections."""

    def __init__(self, transport: Any) -> None:
        self._http, self._transport = sys.modules[_TRANSPORTS], transport.copy()
        self.errors: tuple[type[Exception], ...] = (self._http.TransportError,)
        self._is_async = isinstance(transport, self._http.StdlibAsyncTransport)

    def post(self, request: Request) -> Response:
        url, headers, body = request
        built = self._http.TransportRequest("POST", url, [*headers.items()], body, read_timeout=_READ_TIMEOUT)
        sent = self._transport.stream(built)
        response: Response = wait(_whole_async(sent)) if self._is_async else _whole(sent)
        return response

    def close(self) -> None:
        wait(self._transport.aclose() if self._is_async else self._transport.close())


SEAMS = [
    Seam(f"{_TRANSPORTS}.{module}", attribute, wrapper, "model calls over DSPy's own client", since="3.5")
    for module, attribute, wrapper in (
        ("_sync", "StdlibTransport.stream", _stream),
        ("_async", "StdlibAsyncTransport._do_stream", _stream_async),
    )
]
