"""Keeps the lengths of the fragments in which a stream's texts came, so that a replay can cut them alike.

The fragments themselves are never kept, since redaction would not see a secret that is in pieces.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes


class Fragment(NamedTuple):
    """Where an event carries a part of a text."""

    text: str
    """Tells the text from the response's others."""
    path: JsonPath


FindFragment = Callable[[Json], Fragment | None]


def lengths_in(events: Iterable[Json], find: FindFragment) -> dict[str, list[int]]:
    lengths: dict[str, list[int]] = {}
    for event in events:
        if found := find(event):
            lengths.setdefault(found.text, []).append(len(get_at(event, found.path)))
    return lengths


def cut_up(events: Iterable[Json], lengths: Json, find: FindFragment) -> Iterator[Json]:
    """Repeats each event that holds a whole text, once for each fragment.

    Redaction may have changed a text's length, so the last fragment takes whatever is left.
    """
    for event in events:
        if (found := find(event)) is None or found.text not in lengths:
            yield event
            continue
        text, ends = get_at(event, found.path), accumulate(map(abs, lengths[found.text][:-1]))
        yield from (with_changes(event, {found.path: text[start:end]}) for start, end in pairwise([0, *ends, None]))
