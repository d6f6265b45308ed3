"""The seam of aiohttp. It adds a middleware beneath the session's own, which sees each request as it is sent."""

import asyncio
import inspect
import sys
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from runtape_integrations.http.calls import HttpCall
from runtape_integrations.http.messages import Request, Response, is_named
from runtape_integrations.http.tee import Copy
from runtape_integrations.values import Arguments, Json
from runtape_sdk._bundled import OutgoingRequest, wait
from runtape_sdk.integrations import LogErrors, Seam

_READS = ("read", "readany", "readline", "readuntil", "readexactly", "readchunk")


def _request(wrapped: Any, session: Any, args: Arguments, kwargs: Json) -> Any:
    # Before 3.12 there are no middlewares. Such a request is still seen at its socket, as one that is not recorded.
    has_base = session._base_url is not None  # then the URL may be only the end of a route
    url = args[1] if args[1:] and not has_base else None
    if OutgoingRequest.begin(args[0] if args else kwargs["method"], url) and hasattr(session, "_middlewares"):
        own = session._middlewares if kwargs.get("middlewares") is None else kwargs["middlewares"]
        unpacks = session.auto_decompress if kwargs.get("auto_decompress") is None else kwargs["auto_decompress"]
        kwargs = kwargs | {"middlewares": (*(own or ()), partial(_middleware, unpacks))}
    return wrapped(*args, **kwargs)


async def _middleware(unpacks: bool, request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    outgoing, url, exchange = OutgoingRequest.begin(request.method), request.url, None
    if outgoing is None or "upgrade" in request.headers:
        return await send(request)
    outgoing.check_url(url)
    body = getattr(request.body, "_value", request.body)
    body = body if isinstance(body, bytes) else None
    if claim := outgoing.claim(url.raw_authority, url.raw_path, body):
        sent = Request(str(url), {name.lower(): value for name, value in request.headers.items()}, body or b"")
        connector = request.session.connector
        path = getattr(connector, "path", None)
        settings = {
            "ssl": getattr(connector, "_ssl", True) if request.ssl is True else request.ssl,
            "proxy": request.proxy,
            "proxy_headers": request.proxy_headers,
        }
        exchange = HttpCall.begin(claim, sent, partial(AiohttpChannel, settings, path), ("aiohttp", path))
    if exchange is None:
        with outgoing:
            return await send(request)
    exchange.ask()
    with exchange.going():
        return await _model_call(exchange, request, send, unpacks)


async def _model_call(exchange: HttpCall, request: Any, send: Callable[[Any], Awaitable[Any]], unpacks: bool) -> Any:
    if taped := exchange.taped:
        await asyncio.sleep(taped.delay)
        if (answer := exchange.from_tape()) is None:
            raise _failure(request, taped.error)
        return _response(request, answer)
    if exchange.edited:
        url, headers, body = exchange.request
        request.url, host = type(request.url)(url, encoded=True), request.headers["host"]
        request.headers.clear()
        request.headers.update({"Host": host} | headers)
        await request.update_body(body)
    await exchange.call.turn()
    with exchange.call.sending():
        response = await send(request)
        content = await response.read() if exchange.call.is_live else b""
    decode = _unpacked if not unpacks and "content-encoding" in response.headers else bytes
    if exchange.call.is_live:
        whole = Response.read(response.status, response.headers.items(), decode(content))
        return _response(request, exchange.accept(whole))
    with LogErrors("reading a model's response"):
        copied = Copy(exchange.call, decode, partial(exchange.answered, response.status, response.headers))
        response.content = _CopyingReader(response.content, copied)
        copied.end_with(response.content)
    return response


def _unpacked(body: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body)
    return b""


class _CopyingReader:
    """Stands in for a response's `StreamReader`, which takes no new attributes."""

    def __init__(self, reader: Any, copied: Copy) -> None:
        self._reader, self._copy = reader, copied

    def __getattr__(self, name: str) -> Any:
        if name == "__aiter__" or name.startswith("iter_"):  # the reader's own iterators, reading from this one
            return partial(getattr(type(self._reader), name), self)
        return partial(self._read, name) if name in _READS else getattr(self._reader, name)

    def __aiter__(self) -> Any:
        return self.__getattr__("__aiter__")()

    async def _read(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            data = await getattr(self._reader, method)(*args, **kwargs)
        except BaseException as error:
            self._copy.end(error)
            raise
        return self._copied(data)

    def read_nowait(self, n: int = -1) -> Any:
        return self._copied(self._reader.read_nowait(n))

    def _copied(self, data: Any) -> Any:
        self._copy.chunks.append(data[0] if isinstance(data, tuple) else data)
        if self._reader.at_eof():
            self._copy.end()
        return data

    def set_exception(self, *args: Any) -> None:
        """The response calls this as it is released. What has come and was not read may be an error's body."""
        self._copy.chunks += getattr(self._reader, "_buffer", ()) if not self._copy.chunks else ()
        self._copy.end()
        self._reader.set_exception(*args)


def _failure(request: Any, taped: BaseException | None) -> Exception:
    aiohttp = sys.modules["aiohttp"]
    error: Exception = aiohttp.ServerDisconnectedError(str(taped))
    if is_named(taped, "Timeout"):
        error = aiohttp.ServerTimeoutError(str(taped))
    elif is_named(taped, "ConnectorError", "ConnectError"):
        error = aiohttp.ClientConnectorError(request.connection_key, OSError(0, "As on the tape."))
    return error


class _NoConnection:
    """Stands in for the protocol and the writer that a response asks about its connection."""

    connected, output_size, _reading_paused = True, 0, False

    def pause_reading(self) -> None: ...

    def resume_reading(self, *_: Any, **__: Any) -> None: ...


def _response(request: Any, answer: Response) -> Any:
    aiohttp, multidict, loop = sys.modules["aiohttp"], sys.modules["multidict"], asyncio.get_running_loop()
    given = {"request_info": request.request_info, "traces": [], "loop": loop, "session": request.session}
    given["stream_writer"] = _NoConnection()
    # Its keywords differ between versions, and those that are not given here may be None.
    wanted = inspect.signature(aiohttp.ClientResponse).parameters.values()
    keywords = {each.name: given.get(each.name) for each in wanted if each.kind is each.KEYWORD_ONLY}
    response = request.response_class("POST", request.url, **keywords)
    response.version, response.status = aiohttp.HttpVersion11, answer.status
    response.reason = next((status.phrase for status in HTTPStatus if status == answer.status), "")
    response._headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(answer.headers))
    response._raw_headers = tuple((name.encode(), value.encode(errors="replace")) for name, value in answer.headers)
    response.content = reader = aiohttp.StreamReader(_NoConnection(), max(len(answer.body), 2**16), loop=loop)
    reader.feed_data(answer.body)
    if answer.broken_by is None:
        reader.feed_eof()
    else:  # a reader raises before it gives what it holds, so the error waits until that is read
        kind = aiohttp.ServerTimeoutError if is_named(answer.broken_by, "Timeout") else aiohttp.ClientPayloadError
        reader.__class__ = _breaking(type(reader), kind(str(answer.broken_by)))
    return response


def _breaking(base: type, error: Exception) -> type:
    async def _wait(*_: Any) -> None:
        raise error

    return type(base.__name__, (base,), {"__slots__": (), "_wait": _wait})


class AiohttpChannel:
    """Each request has a session of its own, since the recorded one belongs to its loop and may be closed."""

    def __init__(self, settings: Json, socket_path: str | None) -> None:
        self._aiohttp, self._settings, self._socket_path = sys.modules["aiohttp"], settings, socket_path
        self.errors: tuple[type[Exception], ...] = (self._aiohttp.ClientError, TimeoutError)

    def post(self, request: Request) -> Response:
        response: Response = wait(self._post(request))
        return response

    async def _post(self, request: Request) -> Response:
        aiohttp, url = self._aiohttp, sys.modules["yarl"].URL(request.url, encoded=True)
        connector = aiohttp.UnixConnector(self._socket_path) if self._socket_path else None
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=600)
        sent = {"data": request.body, "headers": request.headers, "allow_redirects": False, **self._settings}
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            response = await session.post(url, **sent)
            return Response.read(response.status, response.headers.items(), await response.read())

    def close(self) -> None:
        pass


SEAMS = [Seam("aiohttp.client", "ClientSession._request", _request, "model calls over aiohttp", plain=True)]
