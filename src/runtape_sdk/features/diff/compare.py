"""Compares one good run with one bad run, and describes the write that it names."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from runtape_sdk.analysis.calls import parsed
from runtape_sdk.analysis.flows import shown_in, token
from runtape_sdk.core.data import path_text, shorten
from runtape_sdk.core.matching import as_number
from runtape_sdk.core.run import Step
from runtape_sdk.features.diff.align import (
    Persistence,
    Row,
    align,
    codes_differ,
    declared_sources_differ,
    differs,
    unmatched_writes,
)
from runtape_sdk.features.diff.calls import Action, FirstResult, Trajectory, canonical, texts
from runtape_sdk.features.diff.candidates import WritePair, choose, ranked, remaining
from runtape_sdk.features.diff.grading import SpliceGrader
from runtape_sdk.features.diff.results import Difference, Divergence, Healed, Key, Kind, PairComparison
from runtape_sdk.features.diff.undoing import undone_writes
from runtape_sdk.features.patch.environments import EnvironmentDriver

USUAL_COVERAGE = 0.5
_SHORT_RUN = 3


def own_values(action: Action, other: Action | None) -> set[str]:
    """The values in a call's arguments that its counterpart does not pass under the same name."""
    return {value for _, value in action.values - (other.values if other else set())}


class Upstream:
    """Follows a write that differs back to the read that made it differ."""

    def __init__(self, rows: list[Row], good: Trajectory, bad: Trajectory) -> None:
        self._rows, self._good, self._bad = rows, good, bad
        self._position = {row: position for position, row in enumerate(rows)}
        self._row_of = {action: row for row in rows for action in row.actions}

    def feeders(self, row: Row) -> Iterator[tuple[str, str, FirstResult]]:
        """The side, text and origin of each value in a row's calls that only its own run had been shown."""
        sides = ("good", row.good, row.bad, self._bad), ("bad", row.bad, row.good, self._good)
        for side, action, other, theirs in sides:
            if action is None or (other and action.does_the_same_as(other)):
                continue
            # If the other run saw the value too, the runs part in the choice, and not in the read.
            values = [v for v in sorted(own_values(action, other)) if v in action.flows and not _saw(theirs, v, other)]
            told = {token(s.value) for s in shown_in(texts(action.asked_by, "user", "system"))} if values else set()
            yield from ((side, value, action.flows[value]) for value in values if value not in told)

    def feeding_reads(self, row: Row) -> set[Row]:
        """Reads that differ, and that do not heal because this row's calls used them."""
        actions = [origin.action for _, _, origin in self.feeders(row)]
        if row.good and row.bad and declared_sources_differ(row.good, row.bad):
            actions += [*row.good.sources, *row.bad.sources]
        rows = (self._row_of[action] for action in actions if action in self._row_of)
        return {found for found in rows if not found.writes and not found.twin and differs(found)}

    def source(self, write: WritePair) -> Row | None:
        """The earliest of the reads that lead to a write."""
        found: Row | None = None
        causes = self._causes(write.calls, write.row)
        while causes:
            found = min(causes, key=self._position.__getitem__)
            causes = self._causes(found, found)
        return found

    def _causes(self, row: Row, place: Row) -> list[Row]:
        earlier = self._rows[: self._position[place]]
        causes = []
        # A call that only one run makes was decided on, whatever was then read to fill in its arguments.
        if row.good and row.bad and row.good.tool == row.bad.tool and differs(row):
            causes += [read for read in self.feeding_reads(row) if read.bad and read in earlier]
            causes += [read for read in earlier if not read.writes and _same_choice(read, row.good, row.bad)]
        same_action = row.good and row.bad and row.good.does_the_same_as(row.bad)
        if not same_action:
            causes += _other_answer(earlier)
        return causes


def _saw(trajectory: Trajectory, value: str, before: Action | None) -> bool:
    origin = trajectory.origins.get(value)
    return origin is not None and (before is None or origin.action.number < before.number)


def _same_choice(read: Row, good: Action, bad: Action) -> bool:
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


class Describer:
    """Puts a candidate into words and verbatim values."""

    def __init__(self, rows: list[Row], bad: Trajectory, upstream: Upstream, comparable: bool) -> None:
        self._rows, self._bad, self._upstream, self._comparable = rows, bad, upstream, comparable

    def __call__(self, candidate: WritePair) -> Divergence:
        row = candidate.calls
        good, bad = row.good, row.bad
        kind: Kind = "missing" if bad is None else "extra" if good is None else "changed"
        if good and bad and candidate.good_row is not candidate.bad_row:
            kind = "moved" if candidate.moved else "changed" if good.tool == bad.tool else "replaced"
        earlier = self._rows[: self._rows.index(candidate.good_row or candidate.row)]
        landmark = good or row.actions[0]
        alike = sum(1 for r in earlier if r.good and r.good.tool == landmark.tool and (r.good.writes or r.paired))
        address, asked_by = (bad, bad.asked_by) if bad else self._place_after(earlier)
        differences = self._differences(good, bad)
        if kind == "changed" and not differences:  # the same call, which has its effect only in another place
            kind = "moved"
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
                f"{shorten(value, 60)} in {side} came from its call {origin.action.number}, {origin.action.call}"
                + (f", at {path_text(origin.path)}" if origin.path else "")
                for side, value, origin in self._upstream.feeders(row)
            ),
        )

    def _place_after(self, earlier: list[Row]) -> tuple[Action | None, Step | None]:
        """Where a missing call belongs: the bad run's next call, and the model call that could have made it."""
        last = next((row.bad for row in reversed(earlier) if row.bad), None)
        following = self._bad.actions[last.number if last else 0 :]
        if action := next((action for action in following if action.cosmetic != "thoughts"), None):
            return action, action.asked_by
        return None, next((step for step in reversed(self._bad.run.steps) if step.kind == "model"), None)

    def _differences(self, good: Action | None, bad: Action | None) -> tuple[Difference, ...]:
        if good is None or bad is None or good.tool != bad.tool:
            found = [Difference(field="action", good=_whole(good), bad=_whole(bad))]
        else:
            found = [] if good.does_the_same_as(bad) else _arguments(good, bad)
        if good is None or bad is None:
            return tuple(found)
        if codes_differ(good, bad):
            found.append(Difference(field="code", good=good.code.text, bad=bad.code.text))
        used = [{source.key for source in action.sources} for action in (good, bad)]
        if declared_sources_differ(good, bad) or (good.tool == bad.tool and found and used[0] != used[1]):
            found.append(Difference(field="consumed", good=good.shown().consumed, bad=bad.shown().consumed))
        if self._comparable and good.after != bad.after:
            found.append(Difference(field="state", good=good.after, bad=bad.after))
        if found and found[0].field == "state":  # wording or order is then all there is to show for it
            found += _arguments(good, bad, verbatim=True)
        return tuple(found)


def _whole(action: Action | None) -> Any:
    return action and {"name": action.tool, "arguments": action.call.malformed or action.call.arguments}


def _arguments(good: Action, bad: Action, verbatim: bool = False) -> list[Difference]:
    one, other = (action.deciding | action.call.arguments for action in (good, bad))
    return [
        Difference(field="action", argument=name, good=one.get(name), bad=other.get(name))
        for name in one | other
        if canonical(good.deciding.get(name)) != canonical(bad.deciding.get(name))
        or (verbatim and one.get(name) != other.get(name))
    ]


def _direction(kind: Kind, landmark: Action, differences: tuple[Difference, ...]) -> str:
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


def compare(
    good: Trajectory,
    bad: Trajectory,
    key: Key,
    threshold: float,
    environment: EnvironmentDriver | None,
    grader: SpliceGrader | None,
) -> PairComparison:
    undone = undone_writes(unmatched_writes(good.counted, bad.counted), good, environment)
    undone |= undone_writes(unmatched_writes(bad.counted, good.counted), bad, environment)
    rows = align(good.counted, bad.counted, key, undone)
    persistence = Persistence(rows, good, bad, undone)
    upstream = Upstream(rows, good, bad)
    lasting = persistence.lasting
    blamed = {*lasting, *(read for row in lasting for read in upstream.feeding_reads(row))}
    coverage = _coverage(rows, blamed)
    pair = PairComparison(
        good_run=good.run.id,
        bad_run=bad.run.id,
        coverage=coverage,
        # A caller who asks for more than the usual share is held to the number.
        aligned=coverage >= threshold or (threshold <= USUAL_COVERAGE and _may_share_a_task(good, bad)),
        same_final_state=good.end == bad.end if persistence.comparable else None,
    )
    if not pair.aligned:
        return pair

    found: dict[str, Any] = {"ignored": _ignored(rows, good, bad)}
    grader = grader if grader and grader.tells_apart(good, bad) else None
    if candidates := ranked(lasting, rows):
        describe = Describer(rows, bad, upstream, persistence.comparable)
        chosen, splice = choose(candidates, rows, good, bad, environment, grader)
        source = upstream.source(chosen)
        blamed |= {row for row in (*chosen, source) if row}
        found |= {
            "divergence": describe(chosen),
            "source": describe(WritePair.of(source)) if source else None,
            "splice": splice,
            "later": tuple(map(describe, remaining(chosen, candidates))),
        }
    healed = (
        _healed(row, why) for row, why in persistence.healed.items() if row not in blamed and (row.bad or not row.twin)
    )
    return pair.model_copy(update=found | {"healed": tuple(healed)})


def _may_share_a_task(good: Trajectory, bad: Trajectory) -> bool:
    """Whether runs with few calls in common are worth comparing all the same.

    They are if they were given one task, if one passes an id that the other was shown or passes too, or if one is too
    short to show what it was about.
    """
    if good.setting.task and good.setting.task == bad.setting.task:
        return True
    for one, other in ((good, bad), (bad, good)):
        if len(one.counted) <= _SHORT_RUN and not any(action.writes and action.ids for action in one.counted):
            return True
        met: list[Any] = [other.setting.task, *([action.deciding, parsed(action.result)] for action in other.actions)]
        if {token(each.value) for each in shown_in(met)} & {id_ for action in one.counted for id_ in action.ids}:
            return True
    return False


def _coverage(rows: list[Row], blamed: set[Row]) -> float:
    """The share of the calls that have a counterpart, among those that should have one.

    A call that heals needs none. Nor does what one run goes on to do after the other has stopped acting: a run that
    stops early is a clear divergence, and no sign that the two are unrelated.
    """
    paired = sum(len(row.actions) for row in rows if row.paired or row.twin)
    if not paired and any(row.good for row in rows) and any(row.bad for row in rows):
        return 0.0
    last = max((position for position, row in enumerate(rows) if row.paired or row.twin), default=-1)
    inner = [row for row in rows[: last + 1] if row in blamed and not row.paired and not row.twin]
    tail = [row for row in rows[last + 1 :] if row in blamed]
    both_go_on = any(row.good for row in tail) and any(row.bad for row in tail)
    unpaired = len({row.actions[0].key for row in inner + tail * both_go_on})  # a loop counts once
    return paired / (paired + unpaired) if unpaired else 1.0


def _healed(row: Row, why: str) -> Healed:
    good = row.twin.good if row.twin else row.good
    return Healed(why=why, good=good.shown() if good else None, bad=row.bad.shown() if row.bad else None)


def _ignored(rows: list[Row], good: Trajectory, bad: Trajectory) -> dict[str, int]:
    counts: Counter[str] = Counter(action.cosmetic for action in (*good.actions, *bad.actions) if action.cosmetic)
    for row in rows:
        if row.good and row.bad:
            counts["call ids"] += row.good.call.id != row.bad.call.id
            if not differs(row):
                counts["reworded arguments"] += row.good.call.arguments != row.bad.call.arguments
                counts["results with the same code"] += row.good.result != row.bad.result
    said = ([step.reply.text for step in each.run.steps if step.reply and step.reply.text] for each in (good, bad))
    counts["replies in other words"] = sum(one != other for one, other in zip_longest(*said))
    return dict((+counts).most_common())
