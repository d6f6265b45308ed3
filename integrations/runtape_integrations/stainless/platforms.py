"""Cloud platforms, whose clients reshape a request on its way out."""

import re
from collections.abc import Callable
from typing import Any

from runtape_sdk.capture.model_calls import parse_json
from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import without

AZURE, BEDROCK, VERTEX = "azure.ai.openai", "aws.bedrock", "gcp.vertex_ai"

_BY_BASE_CLASS = {"BaseAzureClient": AZURE, "BaseBedrockClient": BEDROCK, "BaseVertexClient": VERTEX}
_BEDROCK_ROUTE = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
_VERTEX_ROUTE = re.compile(r"/publishers/anthropic/models/(?P<model>.+):(?:r|(?P<stream>streamR))awPredict$")
VERTEX_PLACE = re.compile(r"/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)")


def platform_of(client: Any) -> str | None:
    return next((_BY_BASE_CLASS[c.__name__] for c in type(client).__mro__ if c.__name__ in _BY_BASE_CLASS), None)


def logical_request(request: Any, parse: Callable[[bytes], Json] = parse_json) -> Json:
    """The body of an HTTP request as the provider's own API would have had it."""
    body = parse(request.content)
    route = _BEDROCK_ROUTE.search(request.url.path) or _VERTEX_ROUTE.search(request.url.path)
    if route is None:
        return body
    moved = {"model": route["model"]} | ({"stream": True} if route["stream"] else {})
    return moved | without(body, "anthropic_version")


def place_of(request: Any) -> str:
    """What a Vertex client puts between its base URL and the model: the project and the region."""
    place = VERTEX_PLACE.search(request.url.path)
    return place[0] if place else ""
