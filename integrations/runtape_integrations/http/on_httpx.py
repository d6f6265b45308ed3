"""The seams of httpx and httpx2, where a client is about to send one request."""

import asyncio
import copy
import datetime
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from functools import cache, partial
from typing import Any, Protocol

from runtape_integrations.http.calls import HttpCall
from runtape_integrations.http.messages import Request, Response, is_named
from runtape_integrations.http.tee import Copy
from runtape_integrations.values import Arguments, Json
from runtape_sdk._bundled import OutgoingRequest, wait
from runtape_sdk.integrations import LogErrors, ModelCall, Seam, Taped

PLAN = "runtape_plan"
"""The extension of a request in which a vendor's seam leaves its `Plan`."""
_LAST_EVENT = b"\ndata: [DONE]"  # the client reads no further, so a server may never end what follows
_PATIENCE = {"connect": 10.0, "read": 600.0, "write": 600.0, "pool": None}


class Plan(Protocol):
    """What a replay has decided of a request: it is answered from the tape, or else sent and vetted."""

    @property
    def taped(self) -> Taped | None: ...

    @property
    def call(self) -> ModelCall | None: ...

    def from_tape(self) -> Response | None: ...

    def accept(self, response: Response) -> Response: ...


def _send(wrapped: Any, http: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    if plan := request.extensions.get(PLAN):
        return _planned(plan, wrapped, request)
    if (outgoing := OutgoingRequest.begin(request.method)) is None:
        return wrapped(request)
    if (exchange := _begin(outgoing, http, request)) is None:
        with outgoing:
            return wrapped(request)
    with exchange.going():
        if exchange.taped or exchange.call.is_live:
            return _planned(exchange, wrapped, _edited(request, exchange))
        return _recorded(exchange, wrapped(request))


async def _send_async(wrapped: Any, http: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    if plan := request.extensions.get(PLAN):
        return await _planned_async(plan, wrapped.__func__, http, request)
    if (outgoing := OutgoingRequest.begin(request.method)) is None:
        return await wrapped(request)
    if (exchange := _begin(outgoing, http, request)) is None:
        with outgoing:
            return await wrapped(request)
    with exchange.going():
        if exchange.taped or exchange.call.is_live:
            return await _planned_async(exchange, wrapped.__func__, http, _edited(request, exchange))
        return _recorded(exchange, await wrapped(request))


def _begin(outgoing: OutgoingRequest, http: Any, request: Any) -> HttpCall | None:
    url, body = request.url, getattr(request, "_content", None)
    outgoing.check_url(url)
    path = url.raw_path.partition(b"?")[0].decode()
    if (claim := outgoing.claim(url.netloc.decode(), path, body)) is None:
        return None
    sent = Request(f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}", dict(request.headers), body or b"")
    transport = http._transport_for_url(url)
    channel = getattr(transport._pool, "_uds", None) if hasattr(transport, "_pool") else id(transport)
    if exchange := HttpCall.begin(claim, sent, partial(HttpxChannel, http), channel):
        exchange.ask()
    return exchange


def _edited(request: Any, exchange: HttpCall) -> Any:
    if not exchange.edited:
        return request
    url, headers, body = exchange.request
    return type(request)("POST", url, headers=headers, content=body, extensions=request.extensions)


def _recorded(exchange: HttpCall, response: Any) -> Any:
    with LogErrors("reading a model's response"):
        end = partial(exchange.answered, response.status_code, response.headers)
        if hasattr(response, "_content"):
            end(response.content)
        else:
            tee(response, exchange.call, end)
    return response


def _planned(plan: Plan, send: Any, request: Any) -> Any:
    if plan.taped:
        if plan.taped.delay:  # even a sleep of 0 gives up the processor
            time.sleep(plan.taped.delay)
        return _from_tape(plan, request)
    assert plan.call is not None
    with plan.call.sending():
        response = _whole(send(request))
    return _response(request, plan.accept(response))


async def _planned_async(plan: Plan, send: Any, http: Any, request: Any) -> Any:
    if plan.taped:
        await asyncio.sleep(plan.taped.delay)
        return _from_tape(plan, request)
    assert plan.call is not None
    await plan.call.turn()
    # The client's connections belong to the loop in which the run was recorded, and ours would outlive this one.
    twin, pools = with_own_pools(http)
    try:
        with plan.call.sending():
            response = await _whole_async(await send(twin, request))
    finally:
        for pool in pools:
            await pool.aclose()
    return _response(request, plan.accept(response))


def _whole(response: Any) -> Response:
    content = bytearray()
    try:
        for chunk in response.iter_bytes():
            content += chunk
            if content[-32:].rstrip().endswith(_LAST_EVENT):
                break
    finally:
        response.close()
    return Response.read(response.status_code, response.headers.multi_items(), bytes(content))


async def _whole_async(response: Any) -> Response:
    content = bytearray()
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                content += chunk
                if content[-32:].rstrip().endswith(_LAST_EVENT):
                    break
    finally:
        await response.aclose()
    return Response.read(response.status_code, response.headers.multi_items(), bytes(content))


def _from_tape(plan: Plan, request: Any) -> Any:
    if response := plan.from_tape():
        return _response(request, response)
    raise _failure(_package_of(request), plan.taped.error if plan.taped else None, "ConnectError")


def _failure(http: Any, taped: BaseException | None, otherwise: str) -> Exception:
    own = getattr(http, type(taped).__name__, None)
    if not (isinstance(own, type) and issubclass(own, http.TransportError)):
        own = getattr(http, "ReadTimeout" if is_named(taped, "Timeout") else otherwise)
    error: Exception = own(str(taped))
    return error


def _response(request: Any, given: Response) -> Any:
    http = _package_of(request)
    body = _stream_class(_OneReadBody, http)(
        given.body, given.broken_by and _failure(http, given.broken_by, "ReadError")
    )
    response = http.Response(given.status, headers=given.headers, stream=body, request=request)
    response.elapsed = datetime.timedelta(0)
    return response


class _OneReadBody:
    """A body that can be read only once, like a real one. The openai client drains a stream again after its end."""

    def __init__(self, content: bytes, error: BaseException | None) -> None:
        self._chunks, self._error = iter([content]), error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def tee(response: Any, call: ModelCall, end: Callable[[bytes, BaseException | None], None] | None = None) -> None:
    """Copy a response's body into a step, as the agent reads it."""
    copied = Copy(call, partial(_decoded, type(response), response.headers.get("content-encoding")), end)
    response.stream = _stream_class(_Tee, _package_of(response))(response.stream, copied)
    copied.end_with(response.stream)


def _decoded(response_class: Any, encoding: str | None, body: bytes) -> bytes:
    if not encoding:
        return body
    decoded: list[bytes] = []
    cut_short = _package_of(response_class(200)).DecodingError
    with suppress(cut_short):  # what came before the cut is kept
        decoded += response_class(200, headers={"content-encoding": encoding}, content=iter([body])).iter_bytes()
    return b"".join(decoded)


class _Tee:
    def __init__(self, stream: Any, copied: Copy) -> None:
        self._stream, self._copy = stream, copied

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        return self._copy.along(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._copy.along_async(self._stream)

    def close(self) -> None:
        self._copy.end()
        self._stream.close()

    async def aclose(self) -> None:
        self._copy.end()
        await self._stream.aclose()


@cache
def _stream_class(base: type, http: Any) -> Any:
    """httpx and httpx2 each check for their own base classes."""
    return type(base.__name__, (base, http.SyncByteStream, http.AsyncByteStream), {})


def _package_of(value: Any) -> Any:
    names = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return sys.modules[next(name for name in names if name in ("httpx", "httpx2"))]


class HttpxChannel:
    """Sends through a copy of a client, whose `auth` and request hooks act again, as they may renew a token."""

    def __init__(self, client: Any) -> None:
        self._http = _package_of(client)
        self.errors: tuple[type[Exception], ...] = (self._http.RequestError,)
        self._client, self._pools = with_own_pools(client)
        self._client._event_hooks = {"request": client.event_hooks["request"], "response": []}
        self._is_async = isinstance(client, self._http.AsyncClient)

    def post(self, request: Request) -> Response:
        built = self._http.Request(
            "POST", request.url, headers=request.headers, content=request.body, extensions={"timeout": _PATIENCE}
        )
        sent = wait(self._client.send(built, stream=True, follow_redirects=False))
        response: Response = wait(_whole_async(sent)) if self._is_async else _whole(sent)
        return response

    def close(self) -> None:
        for pool in self._pools:
            wait(pool.aclose() if self._is_async else pool.close())


def with_own_pools(http: Any) -> tuple[Any, list[Any]]:
    """A copy of an HTTP client with its settings (proxies, certificates, hooks) and none of its connections.

    The original may have been closed, and an async one's connections belong to another event loop.
    """
    pools = []

    def fresh(transport: Any) -> Any:
        if not hasattr(getattr(transport, "_pool", None), "_connections"):
            return transport
        transport = copy.copy(transport)
        transport._pool = pool = copy.copy(transport._pool)
        pool._connections, pool._requests = [], []
        pools.append(pool)
        return transport

    # The SDK's own subclass closes its transports when it is collected, which could close one that we share.
    twin: Any = object.__new__(next(base for base in type(http).__mro__ if not hasattr(base, "__del__")))
    vars(twin).update(vars(http))
    twin._state = type(http._state).UNOPENED
    twin._transport = fresh(http._transport)
    twin._mounts = {pattern: fresh(transport) for pattern, transport in http._mounts.items()}
    return twin, pools


SEAMS = [
    Seam(f"{package}._client", f"{client}._send_single_request", wrapper, f"model calls over {package}", plain=True)
    for package in ("httpx2", "httpx")
    for client, wrapper in (("Client", _send), ("AsyncClient", _send_async))
]
