"""Reads a vendor's client (its keys and its cloud platform), and resends requests through it from any thread."""

import copy
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from runtape_integrations.http.connection import complaint_in
from runtape_integrations.http.messages import AZURE, BEDROCK, ONE_CALL, VERTEX, VERTEX_PLACE
from runtape_integrations.http.on_httpx import with_own_pools
from runtape_integrations.values import Json
from runtape_sdk import BadOption, ProviderError
from runtape_sdk._bundled import assemble_stream, note_rate_limits, wait
from runtape_sdk.integrations import DrivenModel, Endpoint, WireFormat, provider_error

_BY_BASE_CLASS = {"BaseAzureClient": AZURE, "BaseBedrockClient": BEDROCK, "BaseVertexClient": VERTEX}
_KEY_ATTRIBUTES = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")
# Anthropic may drop a connection that stays silent for as long as a larger answer can take.
_LARGEST_UNSTREAMED = 21_000


class Caller:
    """A client, and the headers that its latest call or its middleware added. They stay in memory."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.headers: Json = {}

    def note_headers(self, headers: Any) -> None:
        if headers:
            self.headers = {name: value for name, value in headers.items() if not ONE_CALL.match(name)}


class ClientConnection:
    def __init__(
        self, sdk: ModuleType, client: Any, wire: WireFormat, endpoint: Endpoint, headers: Json | None = None
    ) -> None:
        self._sdk, self._wire, self._query = sdk, wire, endpoint.query
        self._client = copy.copy(client)
        self._client._client, self._pools = with_own_pools(client._client)
        # The recorded request is what came out of the middleware, so it must not go through again.
        self._client._middleware, self._client._middleware_chain = (), None
        # The engine does the retrying, and the two would multiply.
        self._options = {"headers": endpoint.headers | (headers or {}), "params": endpoint.query, "max_retries": 0}
        self._response_class = sys.modules[type(client._client._state).__module__.partition(".")[0]].Response
        self._is_async = inspect.iscoroutinefunction(type(client).post)

    def send(self, request: Json) -> Json:
        by_model = getattr(self._sdk._constants, "MODEL_NONSTREAMING_TOKENS", {})
        largest = by_model.get(self._wire.model(request), _LARGEST_UNSTREAMED)
        limit = request.get("max_tokens")
        is_long = self._wire.provider == "anthropic" and isinstance(limit, int) and limit > largest
        send = self._send_streamed if is_long or self._wire.streams(request) else self._send_whole
        return self._checked(lambda: send(request))

    def read(self, path: str, query: Json) -> Json:
        options = self._options | {"params": self._query | query}
        return self._checked(lambda: wait(self._client.get(path, cast_to=object, options=options)))

    def _checked(self, ask: Callable[[], Any]) -> Json:
        try:
            response = ask()
        except self._sdk.APIStatusError as error:
            message = f"HTTP {error.status_code}: {complaint_in(error.body) or error.message}"
            status = error.status_code if error.status_code >= 300 else None  # else it came in mid-stream
            if place := error.response.is_redirect and error.response.headers.get("location"):
                message = f"HTTP {status}: a redirect to {place} was not followed. If you trust it, pass its base_url."
            raise provider_error(message, status, error.response.headers, error.body) from None
        except self._sdk.APIError as error:
            if error.body:  # it came in mid-stream
                raise provider_error(error.message, body=error.body) from None
            raise _unanswered(f"{error.message} {error.__cause__ or ''}".strip(), error.__cause__) from None
        except _transport_errors() as error:  # while a stream is read, the client does not wrap these
            raise _unanswered(f"{type(error).__name__}: {error}", error) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            response = None
        if not isinstance(response, dict):
            raise ProviderError("The response was not a JSON object.")
        return response

    def _send_whole(self, request: Json) -> Any:
        answer = self._post(request, cast_to=self._response_class)
        note_rate_limits(answer.headers)
        if "text/event-stream" not in answer.headers.get("content-type", ""):
            return answer.json()
        return self._assembled(self._wire.read_stream(answer.content))  # some servers stream unless told not to

    def _send_streamed(self, request: Json) -> Json:
        kind = self._sdk.AsyncStream if self._is_async else self._sdk.Stream
        stream = self._post(request | {"stream": True}, cast_to=object, stream=True, stream_cls=kind[object])
        note_rate_limits(stream.response.headers)
        try:
            return self._assembled(iter(lambda: wait(_next_of(stream)), None) if self._is_async else stream)
        finally:
            wait(stream.close())  # where it was left early, this is what stops the model

    def _assembled(self, events: Iterable[Json]) -> Json:
        response, complete = assemble_stream(self._wire, events)
        if not (complete or self._wire.error(response)):
            raise provider_error("The response was cut short.", billed=True)
        return response

    def _post(self, request: Json, **reading: Any) -> Any:
        route, body = self._wire.to_http(request)
        sent = self._client.post(route, body=body, options=self._options, **reading)
        return wait(sent)

    def close(self) -> None:
        for pool in self._pools:
            wait(pool.aclose() if self._is_async else pool.close())


def through_client(
    package: str, formats: Mapping[str, WireFormat], caller: Caller, endpoint: Endpoint
) -> ClientConnection:
    return ClientConnection(sys.modules[package], caller.client, formats[endpoint.format], endpoint, caller.headers)


def drive_client(package: str, formats: Mapping[str, WireFormat], client: Any, format_name: str) -> DrivenModel | None:
    """A vendor's client, given as `model=`, sends the request with its own address and credentials."""
    base = sys.modules.get(f"{package}._base_client")
    if base is None or not isinstance(client, base.BaseClient):
        return None
    if format_name not in formats:
        raise BadOption(f"A client of the {package} package cannot send this request, whose format is {format_name}.")
    connection = ClientConnection(sys.modules[package], client, formats[format_name], Endpoint(format=format_name))
    identity = f"client of {client.base_url}"
    return DrivenModel("", connection.send, identity, connection.close, keys_of(client), can_stream=True)


def platform_of(client: Any) -> str | None:
    return next((_BY_BASE_CLASS[c.__name__] for c in type(client).__mro__ if c.__name__ in _BY_BASE_CLASS), None)


def place_of(request: Any) -> str:
    """What a Vertex client puts between its base URL and the model: the project and the region."""
    place = VERTEX_PLACE.search(request.url.path)
    return place[0] if place else ""


def keys_of(client: Any) -> list[object]:
    return [getattr(client, name, None) for name in _KEY_ATTRIBUTES]


async def _next_of(stream: Any) -> Json | None:
    return await anext(stream, None)


def _transport_errors() -> tuple[type[Exception], ...]:
    return tuple(sys.modules[name].TransportError for name in ("httpx2", "httpx") if name in sys.modules)


def _unanswered(message: str, cause: BaseException | None) -> ProviderError:
    """A request that was being answered costs money though the answer never came. One that did not get in is free."""
    was_under_way = type(cause).__name__ == "ReadTimeout" or "complete message body" in str(cause)
    return provider_error(message, billed=was_under_way)
