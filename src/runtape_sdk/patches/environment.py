"""The world that a run's tools act on."""

import asyncio
import hashlib
import inspect
import json
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, runtime_checkable

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption


@runtime_checkable
class Environment(Protocol):
    """Tools over a state that can be saved and put back. It is handed over in the state that the run began in.

    Two more methods are optional. `state()` gives the present state as plain data, for graders and reports; without
    it, the snapshot stands in. `fingerprint()` gives a hashable value that is equal only for equal states; without
    it, the snapshot is hashed.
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
            f"{environment!r:.80} {what}. Ready ones are in runtape_sdk.patching."
        )
    found: Environment = environment
    return found


def state_of(environment: Environment) -> Any:
    """The present state, for reading only."""
    state = getattr(environment, "state", None)
    return state() if callable(state) else environment.snapshot() if state is None else state


def fingerprint_of(environment: Environment, snapshot: Any = None) -> Any:
    """Of the present state, whose snapshot may be given. None when equal states cannot be told from unequal ones."""
    if callable(own := getattr(environment, "fingerprint", None)):
        return own()
    return digest(environment.snapshot() if snapshot is None else snapshot)


def digest(value: Any) -> str | None:
    try:
        data = _canonical(value).encode()
    except Exception:  # such as a cycle, or keys that JSON does not have
        try:
            data = pickle.dumps(value)
        except Exception:
            return None
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=_parts)


def _parts(value: Any) -> Any:
    """What pickle would store. Its own bytes depend on a set's order, and on which equal objects are the same one."""
    if type(value) in (set, frozenset):
        return {"a set": sorted(map(_canonical, value))}
    if isinstance(value, bytes | type) or inspect.isroutine(value):
        return {"pickled": pickle.dumps(value).hex()}
    return {"reduced": [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)]}


def settled(value: Any) -> Any:
    """What an async tool or grader comes to. Any other value is returned as it is."""
    if not inspect.isawaitable(value):
        return value

    async def wait() -> Any:
        return await value

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, wait()).result()
    return asyncio.run(wait())
