"""Resends requests through a vendor's client, sync or async, from any thread."""

import asyncio
import copy
import inspect
import json
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from types import ModuleType
from typing import Any

from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Endpoint
from runtape_sdk.wire.formats import wire_format


class ClientConnection:
    def __init__(self, sdk: ModuleType, client: Any, endpoint: Endpoint, headers: Json | None = None) -> None:
        self._sdk, self._path = sdk, wire_format(endpoint.format).path
        self._client = copy.copy(client)
        self._client._client, self._pools = _with_own_pools(client._client)
        # The engine does the retrying, and the two would multiply.
        self._options = {"headers": endpoint.headers | (headers or {}), "params": endpoint.query, "max_retries": 0}
        self._loop: asyncio.AbstractEventLoop | None = None
        if inspect.iscoroutinefunction(type(client).post):
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, name="runtape-async-client", daemon=True)
            self._thread.start()

    def send(self, request: Json) -> Json:
        try:
            response = self._wait(self._client.post(self._path, cast_to=object, body=request, options=self._options))
        except self._sdk.APIStatusError as error:
            message = f"HTTP {error.status_code}: {_message(error.body) or error.message}"
            raise ProviderError(_safe(message), error.status_code, _retry_after(error.response.headers)) from None
        except self._sdk.APIError as error:
            raise ProviderError(_safe(f"{error.message} {error.__cause__ or ''}".strip())) from None
        except json.JSONDecodeError:
            response = None
        if not isinstance(response, dict):
            raise ProviderError("The response was not a JSON object.")
        return response

    def close(self) -> None:
        for pool in self._pools:
            self._wait(pool.aclose() if self._loop else pool.close())
        if self._loop:
            self._wait(_wind_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait(self, result: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(result, self._loop).result() if self._loop else result


async def _wind_down() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


def _with_own_pools(http: Any) -> tuple[Any, list[Any]]:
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


def _message(body: Any) -> str:
    while isinstance(body, dict) and ("error" in body or "message" in body):
        body = body.get("error") or body.get("message")
    return str(body or "")


def _safe(message: str) -> str:
    return shorten(redact_text(message), 400)


def _retry_after(headers: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(headers.get("retry-after-ms")) / 1000
    with suppress(TypeError, ValueError):
        return float(headers.get("retry-after"))
    with suppress(TypeError, ValueError):
        return float(parsedate_to_datetime(headers.get("retry-after")).timestamp() - time.time())
    return None
