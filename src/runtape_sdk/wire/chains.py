"""Follows requests that each name the response before them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import Turn


class Link(NamedTuple):
    request: Json
    response: Json
    position: int
    """Among the earlier turns."""


def follow(
    request: Json, earlier: Sequence[Turn], previous: Callable[[Json], str | None]
) -> tuple[list[Link], str | None]:
    """The calls that lead up to a request, oldest first, and the id at which the record runs out, if it does."""
    links: list[Link] = []
    wanted = previous(request)
    # Only backwards, since some servers give every response the same id.
    for position in reversed(range(len(earlier))):
        turn = earlier[position]
        if wanted is not None and turn.response.get("id") == wanted and (sent := turn.sent()) is not None:
            links.append(Link(sent, turn.response, position))
            wanted = previous(sent)
    return links[::-1], wanted
