"""Tools over plain Python state."""

import copy
import pickle
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.patches.environment import digest
from runtape_sdk.patches.environments.toolbox import Toolbox, Tools


class PythonEnvironment:
    """`state` is the dict, list, set or object that the tools change. It is restored in place.

    The tools may close over it, be its methods, or take it as a first parameter named `state`.
    """

    def __init__(self, state: Any, tools: Tools) -> None:
        if not isinstance(state, dict | list | set) and not isinstance(getattr(state, "__dict__", None), dict):
            raise BadOption(f"The state must be a dict, a list, a set or an object with attributes, not {state!r:.80}.")
        self._state = state
        self._tools = Toolbox(tools, state, ("state",))
        # A tool may hold one of the state's own containers, as in `state = {"orders": ORDERS}`, so those stay too.
        self._parts = {key: part for key, part in _fields(state).items() if type(part) in (dict, list, set)}
        try:
            self.snapshot()
        except Exception as error:
            raise BadOption(
                f"The state cannot be copied ({type(error).__name__}: {error}). Keep locks, files and connections "
                "out of it, or write an environment with its own snapshot() and restore()."
            ) from error

    def call(self, name: str, arguments: Json) -> Any:
        return self._tools.call(name, arguments)

    def snapshot(self) -> Any:
        contents = _contents(self._state)
        try:
            return pickle.dumps(contents)  # several times faster than deepcopy
        except (pickle.PicklingError, TypeError, AttributeError):
            return [copy.deepcopy(contents)]

    def restore(self, snapshot: Any) -> None:
        contents = pickle.loads(snapshot) if isinstance(snapshot, bytes) else copy.deepcopy(snapshot[0])
        for key, part in self._parts.items():
            if type(contents.get(key)) is type(part):
                _refill(part, contents[key])
                contents[key] = part
        _refill(self._state if isinstance(self._state, dict | list | set) else vars(self._state), contents)

    def state(self) -> Any:
        """The state itself."""
        return self._state

    def fingerprint(self) -> str | None:
        return digest(_contents(self._state))


def _contents(state: Any) -> Any:
    for kind in (dict, list, set):
        if isinstance(state, kind):
            return kind(state)
    return dict(vars(state))


def _fields(state: Any) -> dict[Any, Any]:
    return {} if isinstance(state, list | set) else _contents(state)


def _refill(holder: Any, contents: Any) -> None:
    holder.clear()
    if isinstance(holder, list):
        holder.extend(contents)
    elif isinstance(holder, dict):
        for key, value in contents.items():  # not update(), which adds in a Counter
            holder[key] = value
    else:
        holder.update(contents)
