"""Puts a row of an alignment into words and verbatim values."""

from typing import Any

from runtape_sdk.alignment.actions import as_number, canonical
from runtape_sdk.alignment.aligning import Row
from runtape_sdk.alignment.moves import Move, Track
from runtape_sdk.alignment.persistence import codes_differ, declared_sources_differ
from runtape_sdk.alignment.result import Difference, Divergence, Kind
from runtape_sdk.alignment.upstream import Upstream
from runtape_sdk.core.data import path_text, shorten
from runtape_sdk.core.run import Step


class Describer:
    def __init__(self, rows: list[Row], bad: Track, upstream: Upstream, comparable: bool) -> None:
        self._rows, self._bad, self._upstream, self._comparable = rows, bad, upstream, comparable

    def __call__(self, row: Row, instead: Row | None = None) -> Divergence:
        """`instead` is the other run's unpaired write at the same place, if it has one."""
        partner = instead or row.twin or row
        good, bad = row.good or partner.good, row.bad or partner.bad
        kind: Kind = "moved" if row.twin else "replaced" if instead else "changed"
        kind = "missing" if bad is None else "extra" if good is None else kind
        earlier = self._rows[: self._rows.index(row)]
        landmark = good or row.moves[0]
        alike = sum(1 for r in earlier if r.good and r.good.tool == landmark.tool and (r.good.writes or r.paired))
        address, asked_by = (bad, bad.asked_by) if bad else self._place_after(earlier)
        differences = self._differences(good, bad)
        return Divergence(
            kind=kind,
            tool=(bad or landmark).tool,
            direction=_direction(kind, landmark, differences),
            occurrence=alike + 1,
            good=good.shown() if good else None,
            bad=bad.shown() if bad else None,
            differences=differences,
            span_id=address.step.span_id if address else None,
            model_span_id=asked_by.span_id if asked_by else None,
            fed_by=tuple(
                f"{shorten(value, 60)} in {side} came from its call {origin.move.number}, {origin.move.call}"
                + (f", at {path_text(origin.path)}" if origin.path else "")
                for side, value, origin in self._upstream.feeders(Row(good, bad))
            ),
        )

    def _place_after(self, earlier: list[Row]) -> tuple[Move | None, Step | None]:
        """Where a missing call belongs: the bad run's next call, and the model call that could have made it."""
        last = next((row.bad for row in reversed(earlier) if row.bad), None)
        following = self._bad.moves[last.number if last else 0 :]
        if move := next((move for move in following if move.cosmetic != "thoughts"), None):
            return move, move.asked_by
        return None, next((step for step in reversed(self._bad.run.steps) if step.kind == "model"), None)

    def _differences(self, good: Move | None, bad: Move | None) -> tuple[Difference, ...]:
        if good is None or bad is None or good.tool != bad.tool:
            found = [Difference(field="action", good=_whole(good), bad=_whole(bad))]
        else:
            found = [] if good.does_the_same_as(bad) else _arguments(good, bad)
        if good is None or bad is None:
            return tuple(found)
        if codes_differ(good, bad):
            found.append(Difference(field="code", good=good.code.text, bad=bad.code.text))
        used = [{source.action for source in move.sources} for move in (good, bad)]
        if declared_sources_differ(good, bad) or (good.tool == bad.tool and found and used[0] != used[1]):
            found.append(Difference(field="consumed", good=good.shown().consumed, bad=bad.shown().consumed))
        if self._comparable and good.after != bad.after:
            found.append(Difference(field="state", good=good.after, bad=bad.after))
        if found and found[0].field == "state":  # wording or order is then all there is to show for it
            found += _arguments(good, bad, verbatim=True)
        return tuple(found)


def _whole(move: Move | None) -> Any:
    return None if move is None else {"name": move.tool, "arguments": move.call.malformed or move.call.arguments}


def _arguments(good: Move, bad: Move, verbatim: bool = False) -> list[Difference]:
    one, other = (move.deciding | move.call.arguments for move in (good, bad))
    return [
        Difference(field="action", argument=name, good=one.get(name), bad=other.get(name))
        for name in one | other
        if canonical(good.deciding.get(name)) != canonical(bad.deciding.get(name))
        or (verbatim and one.get(name) != other.get(name))
    ]


def _direction(kind: Kind, landmark: Move, differences: tuple[Difference, ...]) -> str:
    """The same words for pairs that diverge in the same way, whatever their particular values."""
    if kind == "replaced" or (kind == "changed" and differences[0].field == "action" and not differences[0].argument):
        return f"in place of {landmark.tool}"
    if kind != "changed":
        return "out of order" if kind == "moved" else kind
    first = differences[0]
    if first.field == "action":
        return ", ".join(sorted(f"{d.argument} {_way(d.good, d.bad)}" for d in differences if d.argument))
    if first.field == "code":
        return f"{first.bad} in place of {first.good}"
    return "other results consumed" if first.field == "consumed" else "another state after it"


def _way(good: Any, bad: Any) -> str:
    if good is None or bad is None:
        return "added" if good is None else "left out"
    if isinstance(good, list) and isinstance(bad, list) and len(good) != len(bad):
        return "longer" if len(bad) > len(good) else "shorter"
    one, other = as_number(good), as_number(bad)
    # Digits in a string are more often an id than an amount, and an id is neither higher nor lower.
    if one is None or other is None or (isinstance(good, str) and isinstance(bad, str) and "." not in good + bad):
        return "differs"
    return "higher" if other > one else "lower"
