"""Resends requests over plain HTTP: as the recorded client sent them, or with the environment's credentials.

AWS credentials and an httpx client's `auth` renew themselves. Any other token lasts until it expires.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import parse_qsl, urlencode

from runtape_integrations.http.messages import Request, Response, is_named, on_the_wire
from runtape_integrations.values import Json
from runtape_sdk import ProviderError
from runtape_sdk._bundled import note_rate_limits
from runtape_sdk.integrations import Endpoint, WireFormat, provider_error


class Channel(Protocol):
    """Sends a request once, from any thread, and follows no redirect."""

    errors: tuple[type[Exception], ...]
    """What it raises when no whole response comes."""

    def post(self, request: Request) -> Response: ...

    def close(self) -> None: ...


@dataclass
class Sender:
    """How a client reaches its provider and proves who it is. It stays in memory."""

    wire: WireFormat
    base_url: str
    open_channel: Callable[[], Channel]
    platform: str | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    sign: Callable[[Request], Request] | None = None

    def reconnect(self, endpoint: Endpoint) -> "HttpConnection":
        return HttpConnection(self, endpoint)

    def request_for(self, request: Json, headers: Mapping[str, str], query: Mapping[str, str]) -> Request:
        target, body = on_the_wire(self.wire, request, self.platform)
        route, _, own_query = target.partition("?")
        query = self.query | dict(query) | dict(parse_qsl(own_query))
        headers = self.headers | {"content-type": "application/json"} | {k.lower(): v for k, v in headers.items()}
        built = Request(self.base_url + route + (f"?{urlencode(query)}" if query else ""), headers, body)
        return self.sign(built) if self.sign else built


class HttpConnection:
    def __init__(self, sender: Sender, endpoint: Endpoint) -> None:
        self._sender, self._endpoint, self._channel = sender, endpoint, sender.open_channel()

    def send(self, request: Json) -> Json:
        wire = self._sender.wire
        try:
            response = self._channel.post(
                self._sender.request_for(request, self._endpoint.headers, self._endpoint.query)
            )
        except self._channel.errors as error:
            # A request that was being answered costs money though the answer never came.
            billed = is_named(error, "ReadTimeout", "SocketTimeout", "Payload") or bool(_CUT_SHORT.search(str(error)))
            raise provider_error(f"{type(error).__name__}: {error}", billed=billed) from None
        headers = dict(response.headers)
        if not response.ok:
            raise _refused(response, headers)
        note_rate_limits(headers)
        if wire.streams(request) or "text/event-stream" in headers.get("content-type", ""):
            answer, complete = wire.assemble(wire.read_stream(response.body))
            if not (complete or wire.error(answer)):
                raise provider_error("The response was cut short.", billed=True)
            return answer
        if not isinstance(parsed := _json_in(response.body), dict):
            raise ProviderError("The response was not a JSON object.")
        return parsed

    def close(self) -> None:
        self._channel.close()


_CUT_SHORT = re.compile("complete message body|IncompleteRead")


def _refused(response: Response, headers: dict[str, str]) -> ProviderError:
    body = _json_in(response.body)
    message = complaint_in(body) or response.body[:400].decode(errors="replace")
    if place := response.status < 400 and headers.get("location"):
        message = f"a redirect to {place} was not followed. If you trust it, pass its base_url."
    return provider_error(f"HTTP {response.status}: {message}", response.status, headers, body)


def complaint_in(body: object) -> str:
    """The message in an error's body."""
    while isinstance(body, dict) and ("error" in body or "message" in body):
        body = body.get("error") or body.get("message")
    return str(body or "")


def _json_in(body: bytes) -> object:
    try:
        return json.loads(body)
    except ValueError:
        return None
