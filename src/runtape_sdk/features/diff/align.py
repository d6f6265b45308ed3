"""Aligns the calls of two runs, and finds which of their differences persist.

Model. An alignment pairs calls in order. A gap is free, and a pair earns a score, or may not pair at all.
Loop. Needleman and Wunsch's table is filled from the ends of the runs, and read from their starts. Then each call
that is left over is matched with its twin, if the other run makes it elsewhere.
Invariants. Every call is in exactly one row, in its run's order. Calls of different tools pair only by state. Of
equally good alignments, the one that pairs earliest is taken.
"""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

from runtape_sdk.features.diff.calls import UNKNOWN, Action, Trajectory
from runtape_sdk.features.diff.flows import differ_only_in_stamps
from runtape_sdk.features.diff.results import Key
from runtape_sdk.features.diff.undoing import taken_back


class _Weight:
    """The score of a pair, in whole numbers so that ties are exact.

    They were set by hand, to give this order of preference, with 31 tau-bench airline pairs and seed 0 of
    benchmarks/clinic.py in view. Nothing was fitted.
    """

    WRITE = 1000  # a factor: a pair of writes outweighs any likely number of reads
    SAME_ACTION = 100
    SAME_TOOL = 20
    SHARED_VALUES = 20  # times the share of their arguments' values that are equal
    SAME_STATE = 8  # this and the next two only break ties
    SAME_CODE = 4
    BOTH_PERSIST = 2


@dataclass(eq=False)
class Row:
    good: Action | None
    bad: Action | None
    twin: "Row | None" = None
    """For a call that both runs make, but in different places: the row of the other run's."""

    @property
    def actions(self) -> list[Action]:
        return [action for action in (self.good, self.bad) if action]

    @property
    def paired(self) -> bool:
        return self.good is not None and self.bad is not None

    @property
    def writes(self) -> bool:
        return any(action.writes for action in self.actions)


def align(good: list[Action], bad: list[Action], key: Key, undone: Set[Action] = frozenset()) -> list[Row]:
    """The rows of the best alignment. Of two equal refunds, the second is the extra one.

    `undone` holds the writes that are known to leave no trace. Such a write pairs only with its like.
    """
    score = _PairScorer(good, bad, key, undone)
    best = [[0] * (len(bad) + 1) for _ in range(len(good) + 1)]
    for i in reversed(range(len(good))):
        here, below = best[i], best[i + 1]
        for j in reversed(range(len(bad))):
            here[j] = max(below[j], here[j + 1], below[j + 1] + score(good[i], bad[j]))

    pairs, i, j = [], 0, 0
    while i < len(good) and j < len(bad):
        gain = score(good[i], bad[j])
        if gain and best[i][j] == best[i + 1][j + 1] + gain:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif best[i][j] == best[i][j + 1]:
            j += 1
        else:
            i += 1

    rows, i, j = [], 0, 0
    for next_i, next_j in [*pairs, (len(good), len(bad))]:
        rows += [Row(action, None) for action in good[i:next_i]] + [Row(None, action) for action in bad[j:next_j]]
        if next_i < len(good):
            rows.append(Row(good[next_i], bad[next_j]))
        i, j = next_i + 1, next_j + 1
    _find_twins(rows)
    return rows


class _PairScorer:
    def __init__(self, good: list[Action], bad: list[Action], key: Key, undone: Set[Action]) -> None:
        self._by_state = key == "state"
        self._undone = {*undone, *seemingly_undone(good, bad)}
        self._spoken_for = _with_a_match(good, bad) | _with_a_match(bad, good)

    def __call__(self, good: Action, bad: Action) -> int:
        """0 when the two may not pair."""
        if good.call.name != bad.call.name and not self._by_state:
            return 0
        same_effect = good.writes and bad.writes and good.after == bad.after and good.before != good.after
        if good.does_the_same_as(bad) or (self._by_state and same_effect):
            score = _Weight.SAME_ACTION
        elif good.tool != bad.tool or (self._by_state and good.before != bad.before):
            return 0
        elif good in self._spoken_for or bad in self._spoken_for:
            return 0  # it has moved, and pairing it here would pass off a change of order as a change of arguments
        elif good in self._undone or bad in self._undone or (good.code.failed and bad.writes):
            return 0  # a false start would take the place of the write that counts
        else:
            one, other = good.values, bad.values
            score = _Weight.SAME_TOOL + _Weight.SHARED_VALUES * len(one & other) // max(1, len(one | other))
        score += _Weight.SAME_STATE * same_effect + _Weight.SAME_CODE * (good.code == bad.code)
        score += _Weight.BOTH_PERSIST * (good not in self._undone and bad not in self._undone)
        if score < _Weight.SAME_ACTION and good.writes and bad.code.failed:
            return score * _Weight.WRITE // 2  # a failed try stands for the write only if no other call does
        return score * (_Weight.WRITE if good.writes or bad.writes else 1)


def unmatched_writes(actions: list[Action], others: list[Action]) -> list[Action]:
    """The writes that a run makes more often than the other run does."""
    writes = [action for action in actions if action.writes]
    matched = _with_a_match(writes, [action for action in others if action.writes])
    return [action for action in writes if action not in matched]


def seemingly_undone(good: list[Action], bad: list[Action]) -> set[Action]:
    """The writes that only one run makes, and that it then takes back, to go by the tools' names."""
    return taken_back(unmatched_writes(good, bad)) | taken_back(unmatched_writes(bad, good))


def _with_a_match(actions: list[Action], others: list[Action]) -> set[Action]:
    """The calls that the other run makes too, at least as often."""
    keys, shapes = Counter(m.key for m in others), Counter(m.shape for m in others)
    keys.subtract(action.key for action in actions)
    shapes.subtract(action.shape for action in actions)
    return {action for action in actions if keys[action.key] >= 0 or shapes[action.shape] >= 0}


def _find_twins(rows: list[Row]) -> None:
    spare = [(row, row.bad) for row in rows if row.bad and not row.good]
    for row in rows:
        if row.good and not row.bad:
            for other, action in spare:
                if not other.twin and action.does_the_same_as(row.good) and action.code.failed == row.good.code.failed:
                    row.twin, other.twin = other, row
                    break


def codes_differ(good: Action, bad: Action) -> bool:
    if good.code is UNKNOWN or bad.code is UNKNOWN:
        return bad.step.finished != good.step.finished
    return good.code != bad.code


def declared_sources_differ(good: Action, bad: Action) -> bool:
    """Values that flow show in the arguments. A declaration stands for values that do not."""
    if good.declared is None or bad.declared is None:
        return False
    return len(good.declared) != len(bad.declared) or any(
        not one.does_the_same_as(other) or codes_differ(one, other)
        for one, other in zip(good.declared, bad.declared, strict=True)
    )


def differs(row: Row) -> bool:
    """In the action, the code or what was consumed. The state is judged apart, since it carries over."""
    good, bad = row.good, row.bad
    if good is None or bad is None:
        return True
    return not good.does_the_same_as(bad) or codes_differ(good, bad) or declared_sources_differ(good, bad)


class Persistence:
    """Sorts the rows that differ. `lasting` holds the writes that persist, in order; `healed` says why others heal."""

    def __init__(self, rows: list[Row], good: Trajectory, bad: Trajectory, undone: Set[Action]) -> None:
        self.lasting: list[Row] = []
        self.healed: dict[Row, str] = {}
        self.comparable = good.start is not None and good.start == bad.start
        self._good, self._bad, self._undone = good, bad, undone
        met = self._states_meet(rows)
        last_met = max((position for position, same in enumerate(met) if same), default=0)
        doubtful: list[Row] = []
        for position, row in enumerate(rows):
            parts = met[position] and not met[position + 1]
            if not differs(row) and not parts:
                continue
            if not row.writes:
                self.healed[row] = _why_harmless(row)
            elif position < last_met and all(action.before != action.after for action in row.actions if action.writes):
                self.healed[row] = "the states meet again"
            elif excuse := self._excuse(row):
                self.healed[row] = excuse
                doubtful.append(row)
            else:
                self.lasting.append(row)
        # Each excuse is a presumption. When the final states differ and nothing else accounts for it, it falls.
        if not self.lasting and doubtful and self.comparable and good.end != bad.end:
            self.lasting = doubtful[:1]
            del self.healed[doubtful[0]]
            self.healed.pop(doubtful[0].twin or doubtful[0], None)
        if not self.lasting and not self.comparable:
            reworded = (row for row in rows if row.writes and not differs(row) and _reworded(row))
            self.healed |= dict.fromkeys(reworded, "only wording or order differs, and no state shows if that matters")

    def _states_meet(self, rows: list[Row]) -> list[bool]:
        """Before each row, and after the last."""
        good, bad = self._good.start, self._bad.start
        met = [self.comparable]
        for row in rows:
            good, bad = row.good.after if row.good else good, row.bad.after if row.bad else bad
            met.append(self.comparable and good == bad)
        return met

    def _excuse(self, row: Row) -> str | None:
        if row.twin:
            return "the same call, in another order"
        if row.good and row.bad and not differs(row):
            if _reworded(row):
                return "the states differ, but the arguments only in wording, order or fresh ids"
            if differ_only_in_stamps(row.good, row.bad):
                return "the states differ, but the results only in fresh ids or times"
            return None
        if all(action in self._undone for action in row.actions if action.writes):
            return "a later call undoes or overwrites it"
        return None


def _reworded(row: Row) -> bool:
    return row.good is not None and row.bad is not None and row.good.call.arguments != row.bad.call.arguments


def _why_harmless(row: Row) -> str:
    if row.twin:
        return "the same call, in another order"
    if all(action.code.failed for action in row.actions):
        return "it failed, and had no effect"
    return "no effect, and no later action changes"
