"""Connectors for the formats that are resent over plain HTTP, with the credentials that the environment holds."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from runtape_integrations.formats import CONVERSE, GEMINI, OLLAMA_CHAT
from runtape_integrations.http.connection import HttpConnection, Sender
from runtape_integrations.http.messages import BEDROCK, VERTEX, Request
from runtape_integrations.http.on_httpx import HttpxChannel
from runtape_integrations.http.signing import Signer
from runtape_sdk import CannotReplay
from runtape_sdk.integrations import Connector, Endpoint, WireFormat

BEDROCK_HOSTS = r"bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com"
VERTEX_HOSTS = r"([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com"
_CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def _channel() -> HttpxChannel:
    import openai  # it is always installed, and brings httpx or httpx2

    with openai.DefaultHttpxClient() as client:
        return HttpxChannel(client)


def _connect(
    wire: WireFormat,
    endpoint: Endpoint,
    headers: dict[str, str],
    platform: str | None = None,
    sign: Callable[[Request], Request] | None = None,
) -> HttpConnection:
    return Sender(wire, str(endpoint.base_url), _channel, platform, headers, sign=sign).reconnect(endpoint)


def _with_bearer(wire: WireFormat, key: str | None, endpoint: Endpoint) -> HttpConnection:
    return _connect(wire, endpoint, {"authorization": f"Bearer {key}"} if key else {})


def _with_gemini_key(key: str | None, endpoint: Endpoint) -> HttpConnection:
    if not re.search(r"/v\d\w*(/|$)", str(endpoint.base_url)):  # Google's clients take a base URL without the version
        endpoint = endpoint.model_copy(update={"base_url": f"{endpoint.base_url}/v1beta"})
    return _connect(GEMINI, endpoint, {"x-goog-api-key": key} if key else {})


def signed_for_aws(wire: WireFormat, endpoint: Endpoint) -> HttpConnection:
    return _connect(wire, endpoint, {}, BEDROCK, Signer.from_environment(str(endpoint.base_url)).sign)


def signed_in_to_google(wire: WireFormat, endpoint: Endpoint) -> HttpConnection:
    """With Application Default Credentials, whose token is renewed when it expires."""
    advice = "Set CLOUDSDK_AUTH_ACCESS_TOKEN or GOOGLE_APPLICATION_CREDENTIALS"
    try:
        import google.auth
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport import requests
    except ImportError:
        raise CannotReplay("Signing in to Vertex AI needs: pip install 'google-auth[requests]'.") from None
    try:
        credentials: Any = google.auth.default(scopes=[_CLOUD_SCOPE])[0]
    except GoogleAuthError as error:
        raise CannotReplay(f"A rerun on Vertex AI needs credentials. {advice}. ({error})") from None
    lock, transport = threading.Lock(), requests.Request()

    def sign(request: Request) -> Request:
        headers = dict(request.headers)
        try:
            with lock:
                credentials.before_request(transport, "POST", request.url, headers)
        except GoogleAuthError as error:
            raise CannotReplay(f"Google refused the environment's credentials. {advice}. ({error})") from None
        return request._replace(headers=headers)

    return _connect(wire, endpoint, {}, VERTEX, sign)


_GEMINI = Connector(
    default_url="https://generativelanguage.googleapis.com/v1beta",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    key_variable="GOOGLE_API_KEY",
    other_key_variables=["GEMINI_API_KEY"],
    through_client=Sender.reconnect,
    with_key=_with_gemini_key,
    hosts=r"aiplatform\.googleapis\.com",  # which takes a key where no project is named
)
_VERTEX = Connector(
    default_url="",
    url_variable="GOOGLE_VERTEX_BASE_URL",
    key_variable="CLOUDSDK_AUTH_ACCESS_TOKEN",
    through_client=Sender.reconnect,
    with_key=partial(_with_bearer, GEMINI),
    sign_in=partial(signed_in_to_google, GEMINI),
    hosts=VERTEX_HOSTS,
)
CONNECTORS = {
    GEMINI.name: replace(_GEMINI, platforms={VERTEX: _VERTEX}),
    CONVERSE.name: Connector(
        default_url="",
        url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        key_variable="AWS_BEARER_TOKEN_BEDROCK",
        through_client=Sender.reconnect,
        with_key=partial(_with_bearer, CONVERSE),
        sign_in=partial(signed_for_aws, CONVERSE),
        hosts=BEDROCK_HOSTS,
    ),
    OLLAMA_CHAT.name: Connector(
        default_url="http://127.0.0.1:11434",
        url_variable="OLLAMA_HOST",
        key_variable="OLLAMA_API_KEY",
        through_client=Sender.reconnect,
        with_key=partial(_with_bearer, OLLAMA_CHAT),
        hosts=r"ollama\.com",
    ),
}
