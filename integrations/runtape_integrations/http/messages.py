"""HTTP requests and responses apart from any library, and how a recorded request or a taped reply becomes one."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from runtape_integrations.formats import ANTHROPIC_MESSAGES
from runtape_integrations.values import Json
from runtape_sdk import ProviderError
from runtape_sdk.integrations import Taped, WireFormat

AZURE, BEDROCK, VERTEX = "azure.ai.openai", "aws.bedrock", "gcp.vertex_ai"
VERTEX_PLACE = re.compile(r"/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)")
ONE_CALL = re.compile(
    r"x-stainless-|.*idempotency|.*request-id|content-|accept|trace(parent|state)|anthropic-beta"
    r"|x-amzn-bedrock-(service-tier|performanceconfig)|x-vertex-ai-llm-shared-request-type",
    re.I,
)
"""Headers that belong to one call. An idempotency key would make every rerun a copy, and a tier may make it dearer."""
_JSON = {"content-type": "application/json"}
_ERROR_HEADERS = ("content-type", "x-amzn-errortype", "x-should-retry", "location")
_OF_THE_TRANSFER = ("content-encoding", "content-length", "transfer-encoding")
_LONGEST_ERROR = 10_000


class Request(NamedTuple):
    """A POST."""

    url: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes
    """Not compressed."""
    broken_by: BaseException | None = None
    """What ended the body early, when it was recorded."""

    @classmethod
    def read(cls, status: int, headers: Any, body: bytes) -> "Response":
        """One that has been read whole, without the headers that described its transfer."""
        return cls(status, [(k.lower(), v) for k, v in headers if k.lower() not in _OF_THE_TRANSFER], body)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def platform_at(path: str, wire: WireFormat) -> str | None:
    """The cloud platform whose route this is, where that is not the format's own provider."""
    if VERTEX_PLACE.search(path):
        return VERTEX
    if "/openai/deployments/" in path:
        return AZURE
    return BEDROCK if wire is ANTHROPIC_MESSAGES and not path.endswith(wire.path) else None


def on_the_wire(wire: WireFormat, request: Json, platform: str | None) -> tuple[str, bytes]:
    """The route and the body of a request. The cloud platforms have routes of their own for Anthropic's models."""
    route, body = wire.to_http(request)
    if wire is ANTHROPIC_MESSAGES and platform in (BEDROCK, VERTEX):
        model, streams, body = quote(wire.model(request), safe=":@"), wire.streams(request), dict(request)
        del body["model"]
        if platform == BEDROCK:
            body.pop("stream", None)
            route = f"/model/{model}/invoke{'-with-response-stream' if streams else ''}"
        else:
            route = f"/publishers/anthropic/models/{model}:{'streamRawPredict' if streams else 'rawPredict'}"
        body["anthropic_version"] = "bedrock-2023-05-31" if platform == BEDROCK else "vertex-2023-10-16"
    return route, json.dumps(body).encode()


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """A response that is no success, as the error of a step. It holds what `from_tape` needs to give it again."""
    text = body[:_LONGEST_ERROR].decode(errors="replace")
    error = ProviderError(f"HTTP {status}: {text[:400]}", status)
    kept = {name: headers[name].partition("?")[0] for name in _ERROR_HEADERS if name in headers}
    vars(error).update(status_code=status, response_text=text, response_headers=kept)
    return error


def from_tape(taped: Taped, wire: WireFormat, request: Json, target: str) -> Response | None:
    """The response that a taped call stands for. None if no response came."""
    if taped.response:
        broken_by = None if isinstance(taped.error, ProviderError) else taped.error
        recorded = [*(taped.headers or {}).items()]
        if not wire.streams(request):
            return Response(200, [*_JSON.items(), *recorded], json.dumps(taped.response).encode(), broken_by)
        if taped.events:
            content_type, body = wire.framed(taped.events, target)
        else:
            content_type, body = wire.write_stream(taped.response, request, target)
        return Response(200, [("content-type", content_type), *recorded], body, broken_by)
    held = vars(taped.error) if taped.error else {}
    if not isinstance(status := held.get("status_code"), int):
        return None
    if "response_text" in held:
        headers = {"retry-after": "0", "retry-after-ms": "1", **held["response_headers"]}
        return Response(status, [*headers.items()], held["response_text"].encode())
    error = held.get("body")
    if wire.provider == "openai" and isinstance(error, dict):
        error = {"error": error}  # which that client takes off
    headers = _JSON | held.get("injected_headers", {"x-should-retry": "false"})
    return Response(status, [*headers.items()], json.dumps(error).encode())


def is_named(error: BaseException | None, *words: str) -> bool:
    """Whether a taped error is of a kind that the HTTP libraries name with one of these words."""
    return any(word in kind.__name__ for kind in type(error).__mro__ for word in words)
