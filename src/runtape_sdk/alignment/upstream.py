"""Follows a write that differs back to the read that made it differ."""

from collections.abc import Iterator

from runtape_sdk.alignment.actions import named_scalars, token
from runtape_sdk.alignment.aligning import Row
from runtape_sdk.alignment.moves import Move, Origin, Track
from runtape_sdk.alignment.observations import values_in
from runtape_sdk.alignment.persistence import codes_differ, declared_sources_differ, differs
from runtape_sdk.alignment.setting import texts


def own_values(move: Move, other: Move | None) -> set[str]:
    """The values in a call's arguments that its counterpart does not pass under the same name."""
    mine, theirs = ({(n, token(v)) for n, v in named_scalars(m.deciding)} if m else set() for m in (move, other))
    return {value for _, value in mine - theirs}


class Upstream:
    def __init__(self, rows: list[Row], good: Track, bad: Track) -> None:
        self._rows, self._good, self._bad = rows, good, bad
        self._position = {row: position for position, row in enumerate(rows)}
        self._row_of = {move: row for row in rows for move in row.moves}

    def feeders(self, row: Row) -> Iterator[tuple[str, str, Origin]]:
        """The side, text and origin of each value in a row's calls that only its own run had been shown."""
        for side, move, other, track in (
            ("good", row.good, row.bad, self._bad),
            ("bad", row.bad, row.good, self._good),
        ):
            if move is None or (other and move.does_the_same_as(other)):
                continue
            # If the other run saw the value too, the runs part in the choice, and not in the read.
            values = [v for v in sorted(own_values(move, other)) if v in move.flows and not _saw(track, v, other)]
            told = {token(v) for _, v in values_in(texts(move.asked_by, "user", "system"))} if values else set()
            yield from ((side, value, move.flows[value]) for value in values if value not in told)

    def feeding_reads(self, row: Row) -> set[Row]:
        """Reads that differ, and that do not heal because this row's calls used them."""
        moves = [origin.move for _, _, origin in self.feeders(row)]
        if row.good and row.bad and declared_sources_differ(row.good, row.bad):
            moves += [*row.good.sources, *row.bad.sources]
        rows = (self._row_of[move] for move in moves if move in self._row_of)
        return {found for found in rows if not found.writes and not found.twin and differs(found)}

    def chain(self, write: Row) -> list[Row]:
        """The reads that lead to a write, the earliest first, and then the write."""
        chain = [write]
        while causes := self._causes(chain[0]):
            chain.insert(0, min(causes, key=self._position.__getitem__))
        return chain

    def _causes(self, row: Row) -> list[Row]:
        earlier = self._rows[: self._position[row]]
        causes = []
        # A call that only one run makes was decided on, whatever was then read to fill in its arguments.
        if row.good and row.bad and differs(row):
            causes += [read for read in self.feeding_reads(row) if read.bad and read in earlier]
            causes += [read for read in earlier if not read.writes and _same_choice(read, row.good, row.bad)]
        same_action = row.good and row.bad and row.good.does_the_same_as(row.bad)
        if not same_action:
            causes += _other_answer(earlier)
        return causes


def _saw(track: Track, value: str, before: Move | None) -> bool:
    origin = track.origins.get(value)
    return origin is not None and (before is None or origin.move.number < before.number)


def _same_choice(read: Row, good: Move, bad: Move) -> bool:
    """Whether the runs already parted over the same two values when they read: one looked up A, the other B."""
    if read.good is None or read.bad is None or read.good.does_the_same_as(read.bad) or good.does_the_same_as(bad):
        return False
    return bool(
        own_values(read.good, read.bad) & own_values(good, bad)
        and own_values(read.bad, read.good) & own_values(bad, good)
    )


def _other_answer(earlier: list[Row]) -> list[Row]:
    """The last call that both runs made, if it is a read that gave them different codes."""
    for row in reversed(earlier):
        if row.good and row.bad:
            answered_apart = row.good.does_the_same_as(row.bad) and codes_differ(row.good, row.bad)
            return [row] if answered_apart and not row.writes else []
    return []
