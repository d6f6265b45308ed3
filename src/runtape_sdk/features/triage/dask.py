"""Sends a batch's requests from the workers of a Dask cluster.

The plan, the budget, the rate limit and the cache stay with the one engine, in this process. Each request is tied to
one worker, because Dask would otherwise send it again, unbilled, when that worker dies.
"""

import importlib.metadata
import pickle
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, Lost, ProviderError, RuntapeError
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.version import __version__
from runtape_sdk.engine.retries import Abandoned
from runtape_sdk.executors.transport import Destination, ModelLike, Relay
from runtape_sdk.wire.rate_limits import pass_on, rate_limits_heard

_relays: dict[str, Relay] = {}


def start_relay(token: str, model: bytes) -> None:
    _relays[token] = Relay(pickle.loads(model))


def close_relays(tokens: list[str]) -> None:
    for token in tokens:
        if relay := _relays.pop(token, None):
            relay.close()


def send_from_worker(token: str, request: bytes) -> Any:
    """Sends one request on a worker, with the key in that worker's environment, and keeps nothing on its disk.

    It gives the answer, and the rate limits that came with it.
    An error is returned and not raised, since Dask would log the task's arguments, which are recorded text.
    """
    from distributed import secede

    relay = _relays.get(token)
    if relay is None:  # a new process at a dead one's address, which may already have sent this
        return Lost("A Dask worker was restarted."), []
    # Waiting for a model should not keep a thread from the cluster's other work.
    secede()  # type: ignore[no-untyped-call]
    method, arguments = pickle.loads(request)
    with rate_limits_heard() as limits:
        try:
            return redact_value(getattr(relay, method)(*arguments)), limits
        except RuntapeError as error:
            return error, limits


_CONNECT_SECONDS = 10
_HANDOVER_SECONDS = 3
_LISTING_SECONDS = 0.5
_WAIT_FOR_WORKERS_SECONDS = 60


class Cluster(Relay):
    def __init__(self, scheduler: object, model: ModelLike | None, abandoned: threading.Event) -> None:
        """`scheduler` is an address, or a `distributed.Client`, which is then left open."""
        super().__init__(model)
        self._abandoned, self._packed_model = abandoned, _packed(model)
        self._client, self._owns_client = _client_of(scheduler)
        self._tokens: dict[str, str] = {}
        self._busy: Counter[str] = Counter()
        self._listed_at, self._had_workers_at = 0.0, time.monotonic()
        try:
            self._workers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):
                self._client.run(close_relays, list(self._tokens.values()), on_error="ignore")
        if self._owns_client:
            self._client.close()

    def send(self, destination: Destination, request: Json) -> Json:
        return self._on_a_worker("send", destination, request)

    def read(self, destination: Destination, path: str, query: Json) -> Json:
        return self._on_a_worker("read", destination, path, query)

    def _on_a_worker(self, method: str, *arguments: object) -> Json:
        address, token = self._least_busy()
        try:
            answer = self._answer(address, token, pickle.dumps((method, arguments)))
        finally:
            with self._lock:
                self._busy[address] -= 1
        if isinstance(answer, Lost):
            with self._lock:
                if self._tokens.get(address) == token:
                    del self._tokens[address]
                self._listed_at = 0.0
        if isinstance(answer, BaseException):
            raise answer
        response: Json = answer
        return response

    def _answer(self, address: str, token: str, request: bytes) -> Any:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        lost = Lost(f"The Dask worker at {address} was lost.")
        if self._client.status != "running":
            return ProviderError("The Dask scheduler is gone.")
        future = self._client.submit(send_from_worker, token, request, workers=[address], pure=False, retries=0)
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        try:
            while True:
                if done.wait(_LISTING_SECONDS):
                    with suppress(TimeoutError):  # the worker died between answering and handing the answer over
                        answer, limits = future.result(timeout=_HANDOVER_SECONDS)
                        pass_on(limits)
                        return answer
                if self._workers().get(address) != token:
                    return lost
        except (KilledWorker, FutureCancelledError, OSError):
            return lost
        finally:
            future.release()

    def _least_busy(self) -> tuple[str, str]:
        while not (workers := self._workers()):
            if self._client.status in ("closing", "closed"):
                raise ProviderError("The Dask scheduler is gone.")
            if time.monotonic() - self._had_workers_at > _WAIT_FOR_WORKERS_SECONDS:
                raise ProviderError("The Dask cluster has no worker.")
            if self._abandoned.wait(_LISTING_SECONDS):
                raise Abandoned
        with self._lock:
            address = min(workers, key=lambda worker: self._busy[worker])
            self._busy[address] += 1
        return address, workers[address]

    def _workers(self) -> dict[str, str]:
        """The token of each worker that is there now. One that has joined is made ready."""
        with self._lock:
            if time.monotonic() - self._listed_at > _LISTING_SECONDS:
                present: list[str] = []
                with suppress(OSError, RuntimeError):  # the scheduler is gone
                    present = list(self._client.nthreads()) if self._client.status == "running" else []
                tokens = {address: self._tokens.get(address) or self._prepare(address) for address in present}
                self._tokens = {address: token for address, token in tokens.items() if token}
                self._listed_at = time.monotonic()
                self._had_workers_at = self._listed_at if self._tokens else self._had_workers_at
            return dict(self._tokens)

    def _prepare(self, address: str) -> str | None:
        token, version = uuid.uuid4().hex, None
        try:
            with suppress(importlib.metadata.PackageNotFoundError):
                version = self._client.run(importlib.metadata.version, "runtape-sdk", workers=[address])[address]
            if version == __version__:
                self._client.run(start_relay, token, self._packed_model, workers=[address])
                return token
        except (OSError, KeyError):
            return None  # it is on its way out
        except Exception as error:
            raise BadOption(
                f"The Dask worker at {address} cannot load the model: {type(error).__name__}: {error}. "
                "Install its code on the workers."
            ) from error
        raise BadOption(
            f"The Dask worker at {address} has {f'runtape-sdk {version}' if version else 'no runtape-sdk'}. "
            f"Install version {__version__} with the dask extra on the scheduler and each worker, from the same "
            "wheel or git URL as here."
        )


def _packed(model: ModelLike | None) -> bytes:
    try:
        import cloudpickle  # type: ignore[import-untyped]
        import distributed  # noqa: F401
    except ImportError:
        raise RuntapeError("Work on a cluster needs an extra: pip install 'runtape-sdk[dask]'.") from None
    try:
        return bytes(cloudpickle.dumps(model))
    except Exception as error:
        raise BadOption(
            f"This model cannot be sent to the workers ({error}). Pass a model's name, or a function that builds its "
            "client when it is called."
        ) from error


def _client_of(scheduler: object) -> tuple[Any, bool]:
    from distributed import Client

    if isinstance(scheduler, Client) and not scheduler.asynchronous:
        return scheduler, False
    if not (isinstance(scheduler, str) and scheduler.strip()):
        raise BadOption(f"scheduler must be an address, such as tcp://localhost:8786, or a Client, not {scheduler!r}.")
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False), True  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise BadOption(f"No Dask scheduler answers at {scheduler}: {error}") from error
