"""A request that points at history held by the provider, written out whole."""

import json
from collections.abc import Iterable

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.run import Deferred, Step
from runtape_sdk.wire.base import Turn, WireFormat

ADDED = "runtape.conversation"
"""The attribute of a model step that holds its Turn's `added`, as JSON text."""


def stateless(wire: WireFormat, request: Json, earlier: Iterable[Step | Turn], added: Json | None = None) -> Json:
    """`earlier` is oldest first. A request that points at nothing is returned as it is."""
    if not wire.held_ids(request):
        return request
    rebuilt = wire.rebuild(request, turns(earlier), added)
    if rebuilt.missing:
        raise CannotReplay(f"This request cannot be sent again: it lacks {' and '.join(rebuilt.missing)}.")
    return rebuilt.request


def turns(earlier: Iterable[Step | Turn]) -> list[Turn]:
    """The model calls that the provider answered."""
    found = []
    for one in earlier:
        if isinstance(one, Turn):
            found.append(one)
        elif one.kind == "model" and (isinstance(one.result, dict) or ADDED in one.attributes):
            request = one.given.build if isinstance(one.given, Deferred) else one.given
            found.append(Turn(request, one.result if isinstance(one.result, dict) else {}, added_before(one)))
    return found


def added_before(step: Step) -> Json | None:
    try:
        added = json.loads(step.attributes.get(ADDED, "null"))
    except (ValueError, TypeError):
        return None
    return added if isinstance(added, dict) else None
