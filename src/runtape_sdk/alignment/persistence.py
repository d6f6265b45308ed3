"""Which differences between two aligned runs last, and which heal."""

from runtape_sdk.alignment.aligning import Row
from runtape_sdk.alignment.flows import differ_only_in_stamps
from runtape_sdk.alignment.moves import UNKNOWN, Move, Track
from runtape_sdk.alignment.states import leaves_no_trace
from runtape_sdk.patches.environment import Environment


def codes_differ(good: Move, bad: Move) -> bool:
    if good.code is UNKNOWN or bad.code is UNKNOWN:
        return bad.step.finished != good.step.finished
    return good.code != bad.code


def declared_sources_differ(good: Move, bad: Move) -> bool:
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


class Judgement:
    """`lasting` holds the rows of the writes that differ for good, in order. `healed` says why the others do not."""

    def __init__(self, rows: list[Row], good: Track, bad: Track, environment: Environment | None) -> None:
        self.lasting: list[Row] = []
        self.healed: dict[Row, str] = {}
        self.comparable = good.start is not None and good.start == bad.start
        self._good, self._bad, self._environment = good, bad, environment
        met = self._states_meet(rows)
        last_met = max((position for position, same in enumerate(met) if same), default=0)
        doubtful: list[Row] = []
        for position, row in enumerate(rows):
            parts = met[position] and not met[position + 1]
            if not differs(row) and not parts:
                continue
            if not row.writes:
                self.healed[row] = _why_harmless(row)
            elif position < last_met and all(move.before != move.after for move in row.moves if move.writes):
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
        sides = [(move, track) for move, track in ((row.good, self._good), (row.bad, self._bad)) if move]
        # A replay is paid for only up to the first write that lasts.
        environment = None if self.lasting else self._environment
        if all(leaves_no_trace(move, track, environment) for move, track in sides if move.writes):
            return "a later call undoes or overwrites it"
        return None


def _reworded(row: Row) -> bool:
    return row.good is not None and row.bad is not None and row.good.call.arguments != row.bad.call.arguments


def _why_harmless(row: Row) -> str:
    if row.twin:
        return "the same call, in another order"
    if all(move.code.failed for move in row.moves):
        return "it failed, and had no effect"
    return "no effect, and no later action changes"
