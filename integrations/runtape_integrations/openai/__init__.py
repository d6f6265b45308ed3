"""The `openai` client, and every server that it can talk to."""

import os
from functools import partial
from typing import Any

from runtape_integrations.formats import OPENAI_CHAT, OPENAI_RESPONSES
from runtape_integrations.http import on_httpx
from runtape_integrations.http.messages import AZURE
from runtape_integrations.openai import tool_runner
from runtape_integrations.stainless.connection import ClientConnection, drive_client, through_client
from runtape_integrations.stainless.recorder import Recorder
from runtape_sdk.integrations import Connector, Endpoint, Integration, WireFormat

_FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (OPENAI_CHAT, OPENAI_RESPONSES)}
_OWN_KEYS = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
_through_client = partial(through_client, "openai", _FORMATS)


def _with_key(key: str | None, endpoint: Endpoint) -> ClientConnection:
    import openai

    # The client insists on some key, and would take the one in the environment if it were given none.
    return _connect(openai.OpenAI(api_key=key or "none", base_url=endpoint.base_url), key, endpoint)


def _with_azure_key(key: str | None, endpoint: Endpoint) -> ClientConnection:
    import openai

    url = str(endpoint.base_url)
    if endpoint.format == OPENAI_RESPONSES.name:
        url = url.partition("/deployments/")[0]  # Responses has one route for all deployments
    version = endpoint.query.get("api-version") or os.environ.get("OPENAI_API_VERSION", "")
    url += "/openai" if url.count("/") == 2 else ""  # a resource's endpoint, as Azure's portal shows it
    if key is not None and key == os.environ.get("AZURE_OPENAI_AD_TOKEN"):
        return _connect(openai.AzureOpenAI(azure_ad_token=key, base_url=url, api_version=version), key, endpoint)
    return _connect(openai.AzureOpenAI(api_key=key or "none", base_url=url, api_version=version), key, endpoint)


def _connect(client: Any, key: str | None, endpoint: Endpoint) -> ClientConnection:
    import openai

    with client:
        client._client.follow_redirects = False  # the engine has vouched for this address and no other
        # What the environment adds is meant for OpenAI or its gateway, and does not go along with another's key.
        if key is None or key not in map(os.environ.get, _OWN_KEYS):
            client.organization = client.project = None
            client._custom_headers = {}
        return ClientConnection(openai, client, _FORMATS[endpoint.format], endpoint)


_AZURE = Connector(
    default_url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variable="AZURE_OPENAI_API_KEY",
    other_key_variables=["AZURE_OPENAI_AD_TOKEN"],
    through_client=_through_client,
    with_key=_with_azure_key,
    hosts=r".+\.azure\.(com|us|cn)",
    hosts_are_shared=True,
)
_CONNECTOR = Connector(
    default_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variable="OPENAI_API_KEY",
    through_client=_through_client,
    with_key=_with_key,
    platforms={AZURE: _AZURE},
)
INTEGRATION = Integration(
    name="openai",
    seams=[*Recorder("openai", _FORMATS.values()).seams(), *on_httpx.SEAMS, *tool_runner.SEAMS],
    connectors=dict.fromkeys(_FORMATS, _CONNECTOR),
    drive=partial(drive_client, "openai", _FORMATS),
    formats=list(_FORMATS.values()),
)
