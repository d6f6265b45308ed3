"""Connections that many steps share, in this process or in another."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

from runtape_sdk.capture.clients import recall_client
from runtape_sdk.capture.integrations import Connection, Reader
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.run import Endpoint
from runtape_sdk.engine.models import ModelLike, OwnModel, drive
from runtape_sdk.engine.routing import route
from runtape_sdk.wire.formats import wire_format


class Destination(NamedTuple):
    """It holds no credential. The process that sends decides whether its own key may go there."""

    endpoint: Endpoint
    base_url: str | None = None
    platform: str | None = None
    to_own_model: bool = False


class _Line(NamedTuple):
    send: Callable[[Json], Json]
    read: Callable[[str, Json], Json]

    def close(self) -> None:
        """The relay closes what lies behind it."""


class Relay:
    """Use it in a `with` block. A batch would otherwise build a client, and shake hands, for each of its runs."""

    def __init__(self, model: ModelLike | None) -> None:
        self._model = model
        self._connections: dict[str, Connection] = {}
        self._own: dict[str, OwnModel] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        for own in self._own.values():
            own.close()

    def connect(self, destination: Destination) -> Connection:
        return _Line(partial(self.send, destination), partial(self.read, destination))

    def send(self, destination: Destination, request: Json) -> Json:
        if not destination.to_own_model:
            return self._connection(destination).send(request)
        name = destination.endpoint.format
        with self._lock:
            if name not in self._own:
                self._own[name] = drive(self._model, wire_format(name))
        return self._own[name].respond(request)

    def read(self, destination: Destination, path: str, query: Json) -> Json:
        connection = self._connection(destination)
        if not isinstance(connection, Reader):
            raise ProviderError("This provider does not show what it holds.", 404)
        return connection.read(path, query)

    def _connection(self, destination: Destination) -> Connection:
        endpoint, base_url, platform, _ = destination
        if recall_client(endpoint.client) is None:  # each process that recorded gave its client another name
            endpoint = endpoint.model_copy(update={"client": None})
        key = repr((endpoint, base_url, platform))
        with self._lock:
            if key not in self._connections:
                self._connections[key] = route(endpoint, base_url, platform).connect()
            return self._connections[key]
