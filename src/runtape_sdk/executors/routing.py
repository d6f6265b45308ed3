"""Where a rerun goes, and whether the user's key goes with it."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from runtape_sdk.capture.integrations import Connection, Connector, Reconnecting, integrations
from runtape_sdk.capture.model_calls import recall_client
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.redaction import add_credential
from runtape_sdk.core.run import Endpoint
from runtape_sdk.executors.keys import Gateway, gateways, origin_of, vendor_at
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.prices import is_loopback


class Route(NamedTuple):
    url: str
    connect: Callable[[], Connection]
    sign_in_advice: str
    """What to tell the user if the address refuses the key."""
    gateway: Gateway | None


_VERSION = re.compile(r"/v1(alpha|beta)?$")
_HOW_TO_NAME = (
    "To name the key's variable, or extra headers for a gateway, use --key-variable and --header with --base-url, "
    "or runtape.gateway() in Python."
)


def route(
    endpoint: Endpoint,
    base_url: str | None = None,
    platform: str | None = None,
    named: Mapping[str, Gateway] | None = None,
) -> Route:
    """Chooses a rerun's address, key and headers. `named` holds the user's gateways, by default this process's.

    A run file can come from a stranger, so a key in the environment goes only to the vendor whose key it is, or where
    the user has said it may.
    """
    if base_url is not None and origin_of(base_url) is None:
        raise BadOption(f"base_url must be an http or https address, such as http://localhost:11434/v1: {base_url!r}.")
    connector, endpoint = _connector(endpoint.format), _without_extras(endpoint)
    if cloud := connector.platforms.get(str(platform)):
        if base_url is None or _serves(cloud, base_url, endpoint):
            connector = cloud
        else:
            endpoint = endpoint.model_copy(update={"query": {}})
    configured = os.environ.get(connector.url_variable) or connector.default_url
    url = (base_url or endpoint.base_url or configured).rstrip("/")
    named = gateways() if named is None else named
    gateway = _gateway_at(url, named, or_below=connector is cloud)
    headers, key_variable = (gateway.headers, gateway.key_variable) if gateway else ({}, None)

    def addressed() -> Endpoint:
        extra = gateway.headers_to_send() if gateway else {}
        return endpoint.model_copy(update={"base_url": url, "headers": endpoint.headers | extra})

    if url == endpoint.base_url and not key_variable and (client := recall_client(endpoint.client)):
        advice = _sign_in_advice("the key of the client that made the call", headers)
        through = client.reconnect if isinstance(client, Reconnecting) else partial(connector.through_client, client)
        return Route(url, lambda: through(addressed()), advice, gateway)

    origin = origin_of(url)
    if origin is None or (url not in _bare(base_url, configured) and not _has_plain_path(url)):
        raise CannotReplay(f"The run's endpoint {url!r} is not a plain http or https address. Pass base_url=.")
    on_platform, is_default = _is_on_platform(connector, url), origin == origin_of(connector.default_url)
    vendor = None if on_platform or is_default else vendor_at(origin[1])
    known = _bare(connector.default_url, configured, base_url)
    known += [f"https://{origin[1]}{path}" for path in vendor.paths] if vendor else []
    allowed = gateway is not None or any(_is_address(url, each, or_below=connector is cloud) for each in known)
    allowed = allowed or (on_platform and not connector.hosts_are_shared)
    if not allowed and not is_loopback(origin[1]):
        raise CannotReplay(
            f"This call went to {url}, which you have not configured, so your key will not be sent there. "
            f"If you trust it, pass base_url={url!r} (--base-url on the command line) or set {connector.url_variable}."
        )
    usual = vendor.key_variables if vendor else (connector.key_variable, *connector.other_key_variables)
    variables = (key_variable,) if key_variable else usual
    source = next((name for name in variables if os.environ.get(name)), None) if allowed else None
    key = os.environ[source] if source else None
    add_credential(key)

    def connect() -> Connection:
        if key is None and key_variable:
            raise CannotReplay(f"The variable that you named for the key of {url} is not set. Set it, and export it.")
        if key is None and allowed and connector.sign_in and (on_platform or not headers):
            return connector.sign_in(addressed())
        # A gateway's headers may be all that signs a request in.
        if key is None and (on_platform or vendor or (is_default and not is_loopback(origin[1]))) and not headers:
            advice = ", or pass a client that can sign in as model=" if on_platform else ""
            raise CannotReplay(f"A rerun on {origin[1]} needs a key. Set {variables[0]}{advice}. {_HOW_TO_NAME}")
        return connector.with_key(key, addressed())

    why_not = f"{variables[0]} is not set" if allowed else "you have not named this address with base_url="
    advice = _sign_in_advice(f"the key in {source}" if source else f"no key, as {why_not}", headers)
    return Route(url, connect, advice, gateway)


def format_at(base_url: str, recorded: Endpoint) -> str:
    """Names the format to speak at an address that the user gave for a question of ours.

    That is a vendor's own at its address, Chat Completions under /v1, and else the recorded one.
    """
    url = base_url.rstrip("/")
    if url == (recorded.base_url or "").rstrip("/"):
        return recorded.format
    owners = [name for each in integrations() for name, to in each.connectors.items() if url and to.default_url == url]
    if url.endswith(("/v1", "/openai")) and recorded.format not in owners:
        return OPENAI_CHAT.name
    return owners[0] if owners and recorded.format not in owners else recorded.format


def _gateway_at(url: str, named: Mapping[str, Gateway], *, or_below: bool) -> Gateway | None:
    matches = [address for address in named if _is_address(url, address, or_below=or_below)]
    return named[max(matches, key=len)] if matches and (url in named or _has_plain_path(url)) else None


def _sign_in_advice(key: str, headers: Mapping[str, str]) -> str:
    extra = f"the extra headers {', '.join(headers)}" if headers else "no extra header was named"
    return f"Check the key: the request had {key}, and {extra}. {_HOW_TO_NAME}"


def _without_extras(endpoint: Endpoint) -> Endpoint:
    """Drops unknown headers and queries. One such as Host would take the key past a trusted address."""
    wire = wire_format(endpoint.format)
    headers = {name: value for name, value in endpoint.headers.items() if name.lower() in wire.kept_headers}
    query = {name: value for name, value in endpoint.query.items() if name in wire.kept_query}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise CannotReplay("The run's endpoint has a header that cannot be sent. Its file is damaged.")
    return endpoint.model_copy(update={"headers": headers, "query": query})


def _bare(*urls: str | None) -> list[str]:
    return [url.rstrip("/") for url in urls if url]


def _has_plain_path(url: str) -> bool:
    """Whether the API's route would be the end of the path. If not, the request could go to any other."""
    return not set(url) & set("?#;") and not {".", ".."} & set(unquote(urlsplit(url).path).split("/"))


def _is_address(url: str, known: str, *, or_below: bool) -> bool:
    """Whether two URLs are one address. The path counts, since gateways share a host among customers."""
    if origin_of(url) != origin_of(known):
        return False
    path, known_path = urlsplit(url).path, urlsplit(known).path
    return _VERSION.sub("", path) == _VERSION.sub("", known_path) or (or_below and path.startswith(f"{known_path}/"))


def _serves(cloud: Connector, url: str, recorded: Endpoint) -> bool:
    """Whether an address that the user gave is the platform's, and not that of a plain server."""
    known = (recorded.base_url, os.environ.get(cloud.url_variable))
    return _is_on_platform(cloud, url) or origin_of(url) in {origin_of(address) for address in known if address}


def _is_on_platform(connector: Connector, url: str) -> bool:
    scheme, host, port = origin_of(url) or ("", "", 0)
    return bool(connector.hosts and (scheme, port) == ("https", 443) and re.fullmatch(connector.hosts, host))


def _connector(format_name: str) -> Connector:
    for integration in integrations():
        if format_name in integration.connectors:
            return integration.connectors[format_name]
    raise CannotReplay(f"No installed integration can send requests in the format {format_name!r}.")
