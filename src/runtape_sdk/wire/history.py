"""Recorded model calls as the turns from which history that the provider holds is rebuilt."""

import json
from collections.abc import Iterable

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import Deferred, Step
from runtape_sdk.wire.base import Turn

ADDED = "runtape.conversation"
"""The attribute of a model step that holds its Turn's `added`, as JSON text."""


def turns(earlier: Iterable[Step]) -> list[Turn]:
    """The model calls that the provider answered."""
    found = []
    for one in earlier:
        if one.kind == "model" and (isinstance(one.result, dict) or ADDED in one.attributes):
            request = one.given.build if isinstance(one.given, Deferred) else one.given
            found.append(Turn(request, one.result if isinstance(one.result, dict) else {}, added_before(one)))
    return found


def added_before(step: Step) -> Json | None:
    try:
        added = json.loads(step.attributes.get(ADDED, "null"))
    except (ValueError, TypeError):
        return None
    return added if isinstance(added, dict) else None
