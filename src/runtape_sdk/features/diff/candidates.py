"""Turns the writes that persist into candidates for the step that broke a run, and chooses among them.

Model. A candidate is a write of the bad run, a write of the good run, or one of each. Its splice gives the bad run the
good run's write in place of its own.
Choice. Writes that are seldom the fault go last. Among the rest, what the bad run did goes before what it left undone,
and then the earliest goes first. Where a splice can be tested, the first candidate whose splice passes is chosen.
Otherwise the first in rank is, and that is a guess.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import NamedTuple

from runtape_sdk.analysis.calls import is_id, last_name, name_words, parsed, writes_by_name
from runtape_sdk.analysis.flows import shown_in, token
from runtape_sdk.features.diff.align import Row, seemingly_undone
from runtape_sdk.features.diff.calls import Action, Trajectory, named_scalars
from runtape_sdk.features.diff.grading import SpliceGrader
from runtape_sdk.features.diff.results import Splice
from runtape_sdk.features.diff.states import SplicedCall, end_of, unspliced
from runtape_sdk.features.patch.calls import ReplayCall, followed
from runtape_sdk.features.patch.environments import EnvironmentDriver

_MOST_SPLICES = 100
"""For one pair. Each replays the bad run, and the candidates can grow with the product of the runs' lengths."""
_JUSTIFIES = re.compile(r"reason|reasoning|rationale|justification|explanation|thought")


class WritePair(NamedTuple):
    """The rows that hold the good run's call and the bad run's. They may be one row, and either may be missing."""

    good_row: Row | None
    bad_row: Row | None

    @classmethod
    def of(cls, row: Row) -> "WritePair":
        other = row.twin or row
        return cls(row if row.good else other if other.good else None, row if row.bad else other if other.bad else None)

    @property
    def calls(self) -> Row:
        return Row(self.good_row.good if self.good_row else None, self.bad_row.bad if self.bad_row else None)

    @property
    def row(self) -> Row:
        """Where it lies in the bad run."""
        found = self.bad_row or self.good_row
        assert found is not None
        return found

    @property
    def moved(self) -> bool:
        return self.good_row is not None and self.bad_row is not None and self.good_row.twin is self.bad_row


def ranked(lasting: list[Row], rows: list[Row]) -> list[WritePair]:
    """One candidate for each difference that persists, the likeliest first."""
    good, bad = [row.good for row in rows if row.good], [row.bad for row in rows if row.bad]
    unlikely = {action for action in (*good, *bad) if _only_carries_words(action) or _seems_to_list(action)}
    unlikely |= seemingly_undone(good, bad)
    position = {row: number for number, row in enumerate(rows)}

    def rank(candidate: WritePair) -> tuple[bool, int]:
        done = candidate.calls.bad
        return done is None or not done.writes, position[candidate.row]

    likely = [row for row in lasting if not unlikely.issuperset(row.actions)]
    others = [row for row in lasting if unlikely.issuperset(row.actions)]
    return [candidate for group in (likely, others) for candidate in sorted(_joined(group, rows), key=rank)]


def _seems_to_list(action: Action) -> bool:
    """Whether a call counts as a write only because nothing says otherwise, and gives a list, as reads do."""
    return action.guessed and writes_by_name(action.tool) is None and isinstance(parsed(action.result), list)


def _only_carries_words(action: Action) -> bool:
    """Whether a call files or sends a text, such as a note, and decides nothing but whom or what it is about."""
    is_content = any(not any(map(_JUSTIFIES.fullmatch, name_words(name))) for name in action.free_text)
    return is_content and all(is_id(value, name) for name, value in named_scalars(action.deciding))


def _joined(lasting: list[Row], rows: list[Row]) -> list[WritePair]:
    """Joins a missing write and an extra one into one event, "this in place of that".

    They are joined if they call one tool, or else if they pass the same id, or else if they lie between the same two
    paired writes.
    """
    stretch, stretches = 0, {}
    for row in rows:
        stretch += row.paired and row.writes
        stretches[row] = stretch
    found = [WritePair.of(row) for row in lasting if row.paired or row.twin]
    missing = [row for row in lasting if not row.twin and not row.bad]
    extra = [row for row in lasting if not row.twin and not row.good]
    belong: tuple[Callable[[Row, Row], object], ...] = (
        _one_tool,
        lambda one, other: one.actions[0].ids & other.actions[0].ids,
        lambda one, other: stretches[one] == stretches[other],
    )
    for together in belong:
        for row in list(extra):
            if partner := next((other for other in missing if together(other, row)), None):
                found.append(WritePair(partner, row))
                missing.remove(partner)
                extra.remove(row)
    return found + [WritePair.of(row) for row in (*missing, *extra)]


def _one_tool(good: Row, bad: Row) -> bool:
    return good.actions[0].tool == bad.actions[-1].tool


def choose(
    candidates: list[WritePair],
    rows: list[Row],
    good: Trajectory,
    bad: Trajectory,
    environment: EnvironmentDriver | None,
    grader: SpliceGrader | None,
) -> tuple[WritePair, Splice | None]:
    """Chooses one by testing splices against the grader or, without one, against the good run's final state."""
    if environment is None or (grader is None and (len(candidates) == 1 or good.end == bad.end)):
        return candidates[0], None
    tested, spliced = _to_test(candidates, rows), _Splicer(rows, good, bad)
    if grader:
        at = grader.first_to_pass(bad, [spliced(candidate) for candidate in tested])
        return (candidates[0], "still_fails") if at is None else (tested[at], "passes")
    writers = {action.tool for action in (*good.actions, *bad.actions) if action.before != action.after}
    for candidate in tested:
        if end_of((each for each in spliced(candidate) if each.call.name in writers), environment) == good.end:
            return candidate, "same_state"
    return candidates[0], None


def _to_test(candidates: list[WritePair], rows: list[Row]) -> list[WritePair]:
    """The candidates, with the other readings of the same writes, since the alignment may be wrong."""

    def readings() -> Iterator[WritePair]:
        for candidate in candidates:
            # If half of "this in place of that" is enough, the other half is harmless and must not be named.
            if candidate.good_row and candidate.bad_row and not _one_tool(candidate.good_row, candidate.bad_row):
                yield from (WritePair(None, candidate.bad_row), WritePair(candidate.good_row, None))
            yield candidate
        goods = [candidate.good_row for candidate in candidates if candidate.good_row]
        bads = [candidate.bad_row for candidate in candidates if candidate.bad_row]
        yield from (WritePair(None, row) for row in bads)
        yield from (WritePair(row, None) for row in goods)
        yield from (WritePair.of(row) for row in rows if row.twin and row.bad and row.writes)
        # Where the bad run calls a tool several times, the call at fault may be one that seemed harmless.
        tools = {row.actions[0].tool for row in (*goods, *bads)}
        alike = [row for row in rows if row.bad and row.bad.tool in tools]
        yield from (WritePair(good, bad) for bad, good in product(alike, goods) if _one_tool(good, bad))
        yield from (WritePair(None, row) for row in alike if row.bad and row.bad.writes)
        yield from (WritePair(good, bad) for bad, good in product(bads, goods))

    return list(dict.fromkeys(islice(readings(), 2 * _MOST_SPLICES)))[:_MOST_SPLICES]


def remaining(chosen: WritePair, candidates: list[WritePair]) -> list[WritePair]:
    """What is left of the candidates when the chosen one's calls are taken from them."""
    left = (WritePair(*(None if a is b else a for a, b in zip(each, chosen, strict=True))) for each in candidates)
    return [candidate for candidate in left if any(candidate)]


class _Splicer:
    """Gives the bad run's calls with one candidate's splice made."""

    def __init__(self, rows: list[Row], good: Trajectory, bad: Trajectory) -> None:
        self._rows, self._calls = rows, unspliced(bad)
        self._ids = dict(pair for row in rows if row.writes for pair in _created_ids(WritePair.of(row).calls, good))

    def __call__(self, candidate: WritePair) -> list[SplicedCall]:
        good, bad = candidate.calls.good, candidate.calls.bad
        kept = [each for each in self._calls if each.recorded is not bad]
        if good is None or candidate.good_row is None:
            return kept
        call = followed(ReplayCall(good.tool, good.call.arguments), self._ids)
        if bad and not candidate.moved:
            after, taken = bad.number, SplicedCall(call, bad)
        else:
            earlier = self._rows[: self._rows.index(candidate.good_row)]
            after, taken = max((row.bad.number for row in earlier if row.bad), default=0), SplicedCall(call, None)
        at = sum(1 for each in kept if each.recorded and each.recorded.number <= after)
        return [*kept[:at], taken, *kept[at:]]


def _created_ids(calls: Row, good: Trajectory) -> Iterator[tuple[object, object]]:
    """For a write that both runs make, each id that it gave the good run, with the one that it gave the bad run."""
    if calls.good and calls.bad and calls.good.does_the_same_as(calls.bad):
        theirs = {(each.path, each.part): each.value for each in shown_in(parsed(calls.bad.result))}
        for value, path, part in shown_in(parsed(calls.good.result)):
            origin = good.origins.get(token(value))
            if origin and origin.action is calls.good and is_id(value, last_name(path)) and (path, part) in theirs:
                yield value, theirs[path, part]
