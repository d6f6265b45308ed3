"""The `anthropic` client, also on Bedrock and Vertex."""

import os
from functools import partial
from types import ModuleType
from typing import Any

from runtape_integrations.anthropic import tool_runner
from runtape_integrations.formats import ANTHROPIC_MESSAGES
from runtape_integrations.http import on_httpx
from runtape_integrations.http.connectors import BEDROCK_HOSTS, VERTEX_HOSTS, signed_for_aws, signed_in_to_google
from runtape_integrations.http.messages import BEDROCK, VERTEX, VERTEX_PLACE
from runtape_integrations.stainless.connection import (
    ClientConnection,
    drive_client,
    through_client,
)
from runtape_integrations.stainless.recorder import Recorder
from runtape_sdk import CannotReplay
from runtape_sdk.integrations import Connector, Endpoint, Integration, WireFormat

_FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (ANTHROPIC_MESSAGES,)}
_OWN_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "CLOUDSDK_AUTH_ACCESS_TOKEN")
_through_client = partial(through_client, "anthropic", _FORMATS)


def _sdk() -> ModuleType:
    try:
        import anthropic
    except ImportError:
        raise CannotReplay("Resending this call needs an extra: pip install 'runtape-sdk[anthropic]'.") from None
    return anthropic


# Each client is given some key, since it would look for the user's own credentials if it were given none.
def _with_key(key: str | None, endpoint: Endpoint) -> ClientConnection:
    # The route has the version in it, and people are used to writing that in the base URL.
    url = str(endpoint.base_url).removesuffix("/v1")
    return _connect(_sdk().Anthropic(api_key=key or "none", base_url=url), key, endpoint)


def _with_bedrock_key(key: str | None, endpoint: Endpoint) -> ClientConnection:
    # The region is needed only to sign requests, and a key signs nothing.
    client = _sdk().AnthropicBedrock(api_key=key or "none", aws_region="unused", base_url=endpoint.base_url)
    return _connect(client, key, endpoint)


def _with_vertex_key(key: str | None, endpoint: Endpoint) -> ClientConnection:
    url = str(endpoint.base_url)
    place = VERTEX_PLACE.search(url)
    if place is None:
        raise CannotReplay(f"A Vertex base_url must end in /projects/PROJECT/locations/REGION, and {url} does not.")
    client = _sdk().AnthropicVertex(
        access_token=key or "none", project_id=place["project"], region=place["region"], base_url=url[: place.start()]
    )
    return _connect(client, key, endpoint)


def _connect(client: Any, key: str | None, endpoint: Endpoint) -> ClientConnection:
    with client:
        client._client.follow_redirects = False  # the engine has vouched for this address and no other
        # What the environment adds is meant for Anthropic or its gateway, and does not go along with another's key.
        if key is None or key not in map(os.environ.get, _OWN_KEYS):
            client._custom_headers = {}
        return ClientConnection(_sdk(), client, _FORMATS[endpoint.format], endpoint)


_BEDROCK = Connector(
    default_url="",
    url_variable="ANTHROPIC_BEDROCK_BASE_URL",
    key_variable="AWS_BEARER_TOKEN_BEDROCK",
    through_client=_through_client,
    with_key=_with_bedrock_key,
    sign_in=partial(signed_for_aws, ANTHROPIC_MESSAGES),
    hosts=BEDROCK_HOSTS,
)
_VERTEX = Connector(
    default_url="",
    url_variable="ANTHROPIC_VERTEX_BASE_URL",
    key_variable="CLOUDSDK_AUTH_ACCESS_TOKEN",
    through_client=_through_client,
    with_key=_with_vertex_key,
    sign_in=partial(signed_in_to_google, ANTHROPIC_MESSAGES),
    hosts=VERTEX_HOSTS,
)
_CONNECTOR = Connector(
    default_url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variable="ANTHROPIC_API_KEY",
    other_key_variables=["ANTHROPIC_AUTH_TOKEN"],
    through_client=_through_client,
    with_key=_with_key,
    platforms={BEDROCK: _BEDROCK, VERTEX: _VERTEX},
)
INTEGRATION = Integration(
    name="anthropic",
    seams=[
        *Recorder("anthropic", _FORMATS.values(), has_middleware=True).seams(),
        *on_httpx.SEAMS,
        *tool_runner.SEAMS,
    ],
    connectors={ANTHROPIC_MESSAGES.name: _CONNECTOR},
    drive=partial(drive_client, "anthropic", _FORMATS),
    formats=list(_FORMATS.values()),
)
