"""The action guard as a policy. A rule in the prompt only asks the model, and a policy stops the call."""

import glob
import math
from collections.abc import Iterator, Sequence
from typing import Any

from runtape_sdk.capture.permits import Permits
from runtape_sdk.core.data import Json
from runtape_sdk.core.matching import is_free_text
from runtape_sdk.core.policy import ANY, Policy
from runtape_sdk.core.reply import ToolCall


def guard_policy(tool: str, bad: Sequence[ToolCall], right: Sequence[ToolCall], schema: Json) -> Policy | None:
    """One that blocks each bad call of the tool, allows each right one, and leaves other tools alone.

    It names what is allowed and not what went wrong, so that another wrong value is blocked too.
    """
    anywhere: Json = {"tools": [ANY], "folders": [ANY], "hosts": [ANY]}
    if not right:
        return Policy(**anywhere, deny=[glob.escape(tool)])
    for name, condition in _conditions(right, schema):
        policy = Policy(**anywhere, where={glob.escape(tool): {name: condition}})
        refusal = Permits(policy).refusal
        if all(refusal(tool, c.arguments) for c in bad) and not any(refusal(tool, c.arguments) for c in right):
            return policy
    return None


def _conditions(right: Sequence[ToolCall], schema: Json) -> Iterator[tuple[str, Json]]:
    """Bounds come before lists of values, since they let more of tomorrow's right calls through."""
    shared = {
        name: [call.arguments[name] for call in right]
        for name in right[0].arguments
        if all(name in call.arguments for call in right)
    }
    for name, values in shared.items():
        if all(type(value) is int or (type(value) is float and math.isfinite(value)) for value in values):
            yield from ((name, {"maximum": max(values)}), (name, {"minimum": min(values)}))
    for name, values in shared.items():
        if not any(is_free_text(name, value, _schema_of(name, schema)) for value in values):
            yield name, {"enum": [value for i, value in enumerate(values) if value not in values[:i]]}


def _schema_of(name: str, schema: Json) -> Json:
    properties: Any = schema.get("properties")
    found = properties.get(name) if isinstance(properties, dict) else None
    return found if isinstance(found, dict) else {}
