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
    """Opens connections for one wire format. Which host may get the key is decided by the engine."""

    default_url: str
    url_variable: str
    key_variable: str
    through_client: Callable[[Any, Endpoint], Connection]
    """Gets the `client` that `ModelCall.begin` was given, if this process recorded the call."""
    with_key: Callable[[str | None, Endpoint], Connection]
    """Gets None where the address is not trusted with a key. It must not look for one, or follow a redirect."""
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
    """Empty for an object that asks whichever model the request names."""
    ask: Callable[[Json], Any]
    """Sync or async, and called from many threads. It may return whatever a function given as `model=` may."""
    identity: str | None = None
    """Equal for objects whose answers are interchangeable. Without it, answers are not cached."""
    close: Callable[[], None] = lambda: None
    secrets: Sequence[object] = field(default=(), repr=False)
    """Its keys, which are then redacted wherever they turn up."""
    _: KW_ONLY
    can_stream: bool = False
    """Internal. Whether `ask` takes a request that asks for a stream, and returns the whole response."""


@dataclass(frozen=True)
class Integration:
    """What an entry point in the group names. Loading it must not import the vendor's SDK."""

    name: str
    seams: Sequence[Seam]
    connectors: Mapping[str, Connector] = field(default_factory=dict)
    drive: Callable[[Any, str], DrivenModel | None] | None = None
    """Gets a model object and a wire format's name. It returns None for an object that it does not know."""
    formats: Sequence[WireFormat] = ()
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
