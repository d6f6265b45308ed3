"""The `openai` client, and every server that it can talk to."""

from typing import Any

from runtape_integrations.stainless.connection import ClientConnection
from runtape_integrations.stainless.recorder import Recorder
from runtape_sdk.capture.integrations import Connection, Connector, Integration
from runtape_sdk.core.run import Endpoint
from runtape_sdk.wire.openai_chat import OPENAI_CHAT


def _through_client(client: Any, endpoint: Endpoint) -> Connection:
    import openai

    return ClientConnection(openai, client, endpoint)


def _with_key(key: str | None, endpoint: Endpoint) -> Connection:
    import openai

    # The client insists on some key, and would take the one in the environment if it were given none.
    with openai.OpenAI(api_key=key or "none", base_url=endpoint.base_url) as client:
        if key is None:
            client.organization = client.project = None
            client._custom_headers = {}
        return ClientConnection(openai, client, endpoint)


_CONNECTOR = Connector(
    default_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variable="OPENAI_API_KEY",
    through_client=_through_client,
    with_key=_with_key,
)
INTEGRATION = Integration(
    name="openai",
    seams=Recorder("openai", {OPENAI_CHAT.path: OPENAI_CHAT.name}).seams(),
    connectors={OPENAI_CHAT.name: _CONNECTOR},
)
