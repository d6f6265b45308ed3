"""Scores the step that a diff names, and holds the baseline that compares writes alone.

A step is confirmed when one splice there makes the failed run pass: the good run's call in its place or before it, or
the failed run's call dropped. The splices are made here, and not by the SDK, so that it does not mark its own work.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import runtape_sdk as runtape
from runtape_sdk.data import Divergence

Call = tuple[str, dict[str, Any]]
Passes = Callable[[int, int, list[Call]], bool]
"""Whether the failed run passes with so many calls dropped at a position, and these inserted."""


class Named(NamedTuple):
    """A step of the failed run."""

    position: int
    good: Call | None
    has_bad: bool


class Write(NamedTuple):
    """A write that worked."""

    position: int
    call: Call
    compared: Any
    """Its arguments without free text."""


def calls_of(run: runtape.Run) -> list[Call]:
    return [(step.name, step.arguments) for step in run.steps if step.kind == "tool"]


def named_by(found: Divergence | None, bad: runtape.Run) -> Named | None:
    if found is None:
        return None
    spans = [step.span_id for step in bad.steps if step.kind == "tool"]
    position = spans.index(found.span_id) if found.span_id in spans else len(spans)
    return Named(position, found.good and (found.good.action.name, found.good.action.arguments), bool(found.bad))


def confirms(named: Named | None, passes: Passes) -> bool:
    if named is None:
        return False
    taken = [named.good] if named.good else []
    splices = [(1, taken), (0, taken), (1, [])] if taken and named.has_bad else [(0, taken) if taken else (1, [])]
    return any(passes(named.position, dropped, inserted) for dropped, inserted in splices)


def any_splice_passes(good: Sequence[Call], bad_length: int, passes: Passes) -> bool:
    """The most that any diff could reach: every splice is tried, at every step."""
    splices = [(1, [])] + [(dropped, [call]) for call in good for dropped in (0, 1)]
    return any(passes(position, *splice) for position in range(bad_length + 1) for splice in splices)


def writes_alone(good: Sequence[Write], bad: Sequence[Write], end: int) -> Named | None:
    """The baseline. It is told which tools write, which calls failed and which arguments are free text.

    Writes that both runs make cancel out, in any order. It names the failed run's first write that is left, against
    the good run's first of that tool, or else its first of any. With none left, it names the good run's first as
    missing at `end`.
    """
    missing, extra = list(good), []
    for write in bad:
        same = [other for other in missing if (other.call[0], other.compared) == (write.call[0], write.compared)]
        if same:
            missing.remove(same[0])
        else:
            extra.append(write)
    if not extra:
        return Named(end, missing[0].call, False) if missing else None
    partners = [other for other in missing if other.call[0] == extra[0].call[0]] or missing
    return Named(extra[0].position, partners[0].call if partners else None, True)
