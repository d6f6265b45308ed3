"""The world that a run's tools act on."""

import hashlib
import json
from typing import Any, Protocol, runtime_checkable

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption


@runtime_checkable
class Environment(Protocol):
    """Tools over a state that can be saved and put back. It is handed over in the state that the run began in.

    Two more methods are optional. `state()` gives the present state as plain data, for graders and reports; without
    it, the snapshot stands in. `fingerprint()` gives a hashable value that is equal only for equal states; without
    it, the snapshot is hashed if it is plain data.
    """

    def call(self, name: str, arguments: Json) -> Any:
        """Run a tool and return its result. An exception is the tool's error, and the replay goes on."""

    def snapshot(self) -> Any:
        """The present state, in any form that later calls leave untouched."""

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot. The same one may be restored many times."""


def checked(environment: Any) -> Environment:
    lacking = [name for name in ("call", "snapshot", "restore") if not callable(getattr(environment, name, None))]
    if lacking or isinstance(environment, type):
        what = f"lacks {' and '.join(lacking)}" if lacking else "is a class: pass an instance"
        raise BadOption(
            "An environment has the methods call(name, arguments), snapshot() and restore(snapshot). "
            f"{environment!r:.80} {what}. Ready ones are in runtape_sdk.patches."
        )
    found: Environment = environment
    return found


def state_of(environment: Environment) -> Any:
    """The present state, for reading only."""
    state = getattr(environment, "state", None)
    return state() if callable(state) else environment.snapshot() if state is None else state


def fingerprint_of(environment: Environment, snapshot: Any) -> Any:
    """Of the present state, whose snapshot is given. None when equal states cannot be told from unequal ones."""
    if callable(own := getattr(environment, "fingerprint", None)):
        return own()
    try:
        return hashlib.blake2b(json.dumps(snapshot, sort_keys=True).encode(), digest_size=16).hexdigest()
    except (TypeError, ValueError):
        return None
