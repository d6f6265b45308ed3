"""A hash of a state that is the same in every process, and the span attributes that a diff reads."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.values import plain

STATE_BEFORE = "runtape.state.before"
STATE_AFTER = "runtape.state.after"
CONSUMES = "runtape.consumes"

_OPAQUE = re.compile(r"<[\w.<>]+\.[\w<>]+>")


def state_hash(state: Any) -> str:
    """The order of keys and of a set's members does not count, and 5.0 equals 5."""
    return hashlib.blake2b(_text(state).encode(), digest_size=8).hexdigest()


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{_text(key)}:{_text(item)}" for key, item in list(value.items()))) + "}"
    if isinstance(value, set | frozenset):
        return "[" + ",".join(sorted(map(_text, list(value)))) + "]"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_text, value)) + "]"
    simpler = plain(value)
    # Such an object would hash the same whatever it held, and so hide every change.
    if isinstance(simpler, str) and _OPAQUE.fullmatch(simpler):
        raise BadOption(f"A state must be plain data, dataclasses or pydantic models, and this one holds a {simpler}.")
    return _text(simpler)
