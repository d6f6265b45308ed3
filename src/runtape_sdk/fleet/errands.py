"""What a Dask worker does: it sends one request, with the key in its own environment, and keeps nothing on disk."""

import pickle
from typing import Any

from runtape_sdk.core.errors import RuntapeError
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.engine.relay import Relay
from runtape_sdk.engine.trial import Lost

_relays: dict[str, Relay] = {}


def enlist(token: str, model: bytes) -> None:
    _relays[token] = Relay(pickle.loads(model))


def discharge(tokens: list[str]) -> None:
    for token in tokens:
        if relay := _relays.pop(token, None):
            relay.close()


def run_errand(token: str, parcel: bytes) -> Any:
    """An error is returned and not raised, since Dask would log the task's arguments, which are recorded text."""
    from distributed import secede

    relay = _relays.get(token)
    if relay is None:  # a new process at a dead one's address, which may already have sent this
        return Lost("A Dask worker was restarted.")
    # Waiting for a model should not keep a thread from the cluster's other work.
    secede()  # type: ignore[no-untyped-call]
    method, arguments = pickle.loads(parcel)
    try:
        return redact_value(getattr(relay, method)(*arguments))
    except RuntapeError as error:
        return error
