"""The clients that made recorded calls, so that a rerun in this process can go the same way."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

NO_ADDRESS = "object:"
"""The `base_url` of a call that a model object answered, by means that we did not see."""

# Clients are often local to the agent function, so they are held; only the latest, so that a worker stays small.
_KEPT = 32
_lock = threading.RLock()
_clients: OrderedDict[Hashable, tuple[str, Any]] = OrderedDict()


def remember_client(client: Any, identity: Hashable) -> str:
    """A random name for the client. Copies with the same `identity` share one."""
    with _lock:
        name = _clients.pop(identity)[0] if identity in _clients else os.urandom(6).hex()
        _clients[identity] = (name, client)
        if len(_clients) > _KEPT:
            _clients.popitem(last=False)
        return name


def recall_client(name: str | None) -> Any | None:
    with _lock:
        return next((client for known, client in _clients.values() if known == name), None)
