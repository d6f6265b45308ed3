"""What an integration declares, and the applying of the installed integrations' seams."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Any, Protocol, runtime_checkable

from runtape_sdk.capture import processes, sockets, threads, workers
from runtape_sdk.capture.own_errors import LogErrors
from runtape_sdk.capture.recording import NODE_SOURCES
from runtape_sdk.capture.seams import Seam
from runtape_sdk.core.data import Json
from runtape_sdk.core.failures import PAUSES
from runtape_sdk.core.run import Endpoint
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.formats import load_integrations


class Connection(Protocol):
    def send(self, request: Json) -> Json:
        """Send once, without retrying, from any thread. A failure is raised as a ProviderError.

        A request that asks for a stream is answered with the response that its events add up to.
        """

    def close(self) -> None: ...


@runtime_checkable
class Reader(Protocol):
    """A connection that can also look at what the provider holds."""

    def read(self, path: str, query: Json) -> Json: ...


@runtime_checkable
class Reconnecting(Protocol):
    """A recorded `client` that opens its own connections, whatever the format."""

    def reconnect(self, endpoint: Endpoint) -> Connection: ...


@dataclass(frozen=True)
class Connector:
    """Opens the connections by which one wire format's requests are sent again.

    Both functions return an object with `send(request)` and `close()`. `send` may be called from any thread. It tries
    once, returns the whole response as JSON, and raises `provider_error(...)` if it fails. runtape-sdk decides which
    host may get the key.
    """

    default_url: str
    """The provider's own address, which is trusted with the key."""
    url_variable: str
    """The environment variable in which a user names another trusted address."""
    key_variable: str
    """The environment variable that holds the key."""
    through_client: Callable[[Any, Endpoint], Connection]
    """Connects in the process that recorded the call. It gets the `client` of `ModelCall.begin`, and the `Endpoint`."""
    with_key: Callable[[str | None, Endpoint], Connection]
    """Connects in any other process. It gets the key and the `Endpoint`.

    The key is None if the address is not trusted. The function must not look for another, or follow a redirect.
    """
    _: KW_ONLY
    # The rest is internal, and serves the bundled providers.
    other_key_variables: Sequence[str] = ()
    hosts: str | None = None
    """A pattern for the hosts of a cloud platform."""
    hosts_are_shared: bool = False
    """Whether any customer can have such a host, which is then not trusted for its name alone."""
    platforms: Mapping[str, "Connector"] = field(default_factory=dict)
    """Cloud platforms that serve the format in their own way, by their `gen_ai.provider.name`."""
    sign_in: Callable[[Endpoint], Connection] | None = None
    """For a trusted address without a key: it connects with a cloud's own credentials, or raises CannotReplay."""


@dataclass(frozen=True)
class DrivenModel:
    """An object that the user passed as `model=`, made ready to answer requests in one wire format."""

    name: str
    """The model's name. It is empty for an object that asks whichever model the request names."""
    ask: Callable[[Json], Any]
    """Answers a request, and may return whatever a function given as `model=` may. It is called from many threads."""
    identity: str | None = None
    """Equal for objects whose answers are interchangeable. Without it, answers are not cached."""
    close: Callable[[], None] = lambda: None
    """Called when the operation has ended."""
    secrets: Sequence[object] = field(default=(), repr=False)
    """Its keys, which are then redacted wherever they turn up."""
    _: KW_ONLY
    can_stream: bool = False
    """Internal. Whether `ask` takes a request that asks for a stream, and returns the whole response."""


@dataclass(frozen=True)
class Integration:
    """The hooks for one library, which an entry point in the group `runtape_sdk.integrations` names.

    Loading it must not import the library. A framework's tools need only `seams`. A new provider needs one of
    `formats`, one of `connectors` and, unless its client uses an HTTP library that is recorded already, a seam that
    uses `ModelCall`.
    """

    name: str
    seams: Sequence[Seam]
    """The library's functions to wrap."""
    connectors: Mapping[str, Connector] = field(default_factory=dict)
    """How recorded requests are sent again, by the name of their wire format."""
    drive: Callable[[Any, str], DrivenModel | None] | None = None
    """Lets users pass the library's objects as `model=`.

    It gets an object and a wire format's name, and returns a `DrivenModel`, or None for an object that it does not
    know.
    """
    formats: Sequence[WireFormat] = ()
    """The provider APIs that it adds. They cannot replace a bundled format."""
    _: KW_ONLY
    pauses: Sequence[str] = ()
    """Internal. The exceptions, each as `module:name`, by which the framework stops a step to wait for a person."""
    node: Callable[[], str | None] | None = None
    """Internal. Names the node of the framework's graph that the calling code is in, as each step begins."""


_lock = threading.RLock()
_installed = False


@cache
def integrations() -> tuple[Integration, ...]:
    found = []
    for name, loaded in load_integrations().items():
        with LogErrors(f"loading the integration {name}"):
            if isinstance(loaded, Exception):
                raise loaded
            found.append(loaded)
            PAUSES.update(loaded.pauses)
    return tuple(found)


def _seams() -> list[Seam]:
    own = [*threads.SEAMS, *workers.SEAMS, *sockets.SEAMS, *processes.SEAMS]
    return [*own, *(seam for integration in integrations() for seam in integration.seams)]


def missing_seam() -> Seam | None:
    """One whose library has been imported, and could not be patched."""
    return next((seam for integration in integrations() for seam in integration.seams if seam.missing), None)


def install() -> None:
    """Applies the seams. They patch classes, not objects, so that clients that were built earlier are recorded too."""
    global _installed
    if _installed:
        return
    with _lock:
        for seam in () if _installed else _seams():
            seam.apply()
        NODE_SOURCES[:] = [integration.node for integration in integrations() if integration.node]
        _installed = True


def uninstall() -> None:
    global _installed
    with _lock:
        for seam in _seams():
            seam.undo()
        NODE_SOURCES.clear()
        _installed = False
