"""Puts a cause that is known from other runs to the test in one run, on fresh samples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runtape_sdk.ablation.lab import Lab, Seen
from runtape_sdk.ablation.results import Cause, CauseKind
from runtape_sdk.ablation.search.observations import Outcome
from runtape_sdk.core.data import Json
from runtape_sdk.core.evidence import Evidence
from runtape_sdk.engine.sampling import behaviours
from runtape_sdk.fleet.expectation import Expectation
from runtape_sdk.stats.blocks import Block, BlockTest
from runtape_sdk.stats.exact import fisher_p, rate_of
from runtape_sdk.wire.context import Context

_LARGEST_BLOCK = 16
_HOPELESS = 0.05
_MOST_BLOCKS = 12
_FEWEST_STALLS = 3


class _Removal(NamedTuple):
    """The leaves that each arm of a comparison lacks."""

    control: frozenset[int]
    treated: frozenset[int]


class _Comparison:
    def __init__(self, expected: Expectation, level: float) -> None:
        self._expected, self._level = expected, level
        self._test = BlockTest(expected.odds_ratio)
        self._control: list[Seen] = []
        self._treated: list[Seen] = []

    def add(self, control: list[Seen], treated: list[Seen]) -> None:
        self._control += control
        self._treated += treated
        # A stall never counts for the cause: without the cause it stands as a bad reply, and with it as a good one.
        against = len(treated) - _count(treated, Outcome.OTHER)
        self._test.blocks.append(Block(_count(control, Outcome.BAD), len(control), against, len(treated)))

    @property
    def _total(self) -> Block:
        return Block(*map(sum, zip(Block(0, 0, 0, 0), *self._test.blocks, strict=True)))

    @property
    def passed(self) -> bool:
        return self._test.e_value() >= 1 / self._level and fisher_p(*self._total) <= self._level

    @property
    def is_hopeless(self) -> bool:
        stalls = _count(self._treated, Outcome.STALL) > max(_FEWEST_STALLS, len(self._treated) / 2)
        return stalls or len(self._test.blocks) >= _MOST_BLOCKS or self._expected.chance_after(self._total) < _HOPELESS

    @property
    def next_size(self) -> int:
        """The smallest block that could settle it, or a larger one where most samples will show nothing."""
        sizes = range(2, _LARGEST_BLOCK)
        perfect = ((n, Block(n // 2, n // 2, 0, n - n // 2)) for n in sizes)
        size = next((n for n, block in perfect if self._test.e_value(block) >= 1 / self._level), _LARGEST_BLOCK)
        return size if self._expected.drop > 0.6 else min(_LARGEST_BLOCK, round(max(size, 4) / self._expected.drop))

    def evidence(self, alpha: float, schemas: Mapping[str, Json]) -> Evidence:
        answered = [seen for seen in self._treated if seen.outcome != Outcome.STALL]
        p_value = fisher_p(*self._total)
        return Evidence(
            control=rate_of(_count(self._control, Outcome.BAD), len(self._control)),
            treated=rate_of(_count(answered, Outcome.BAD), len(answered)),
            p_value=p_value,
            corrected_p_value=min(1.0, p_value * alpha / self._level),
            e_value=self._test.e_value(),
            level=self._level,
            instead=behaviours([seen.reply for seen in answered if seen.outcome == Outcome.OTHER], schemas),
            samples=len(self._control) + len(self._treated),
        )


def _count(replies: list[Seen], outcome: Outcome) -> int:
    return sum(seen.outcome == outcome for seen in replies)


def hear(
    lab: Lab,
    context: Context,
    places: Sequence[tuple[str, ...]],
    kind: CauseKind,
    expected: Expectation,
    level: float,
    alpha: float,
) -> Cause | None:
    """None if it is given up, which does not show that it is innocent. Raises Stopped if the engine stops first.

    Each of a cause's texts must pass its own comparison. One innocent text passes with a chance of at most `level`,
    so the whole does too, and the level need not be split.
    """
    parts = [frozenset(leaf for name in ids for leaf in context.node(name).leaves) for ids in places]
    nothing = frozenset[int]()
    everything = nothing.union(*parts)
    if kind == "joint" or len(parts) == 1:
        each, whole = [_Removal(nothing, part) for part in parts], None
    else:
        each, whole = [_Removal(everything - part, everything) for part in parts], _Removal(nothing, everything)
    comparisons = {removal: _Comparison(expected, level) for removal in filter(None, [whole, *each])}

    while pending := {removal: comparison for removal, comparison in comparisons.items() if not comparison.passed}:
        if any(comparison.is_hopeless for comparison in pending.values()) or not _add_block(lab, pending):
            return None

    schemas = context.wire.tool_schemas(context.request)
    own = [comparisons[removal].evidence(alpha, schemas) for removal in each]
    named = [(name, evidence) for ids, evidence in zip(places, own, strict=True) for name in ids]
    if len(parts) == 1:
        kind = "redundant" if len(named) > 1 else "single" if len(everything) == 1 else "passage"
    return Cause(
        kind=kind,
        pieces=tuple(context.piece(context.node(name)) for name, _ in named),
        evidence=comparisons[whole].evidence(alpha, schemas) if whole else max(own, key=lambda e: e.p_value),
        piece_evidence=tuple(evidence for _, evidence in named) if len(parts) > 1 else (),
    )


def _add_block(lab: Lab, pending: dict[_Removal, _Comparison]) -> bool:
    """One block for all the comparisons, which share the arms that they have in common. False if it is refused."""
    size = max(comparison.next_size for comparison in pending.values())
    controls = size // 2
    counts = {removal.control: controls for removal in pending} | {r.treated: size - controls for r in pending}
    arms = [arm for arm, count in counts.items() for _ in range(count)]
    blocks = lab.compare([lab.seen.without(sorted(arm)) for arm in arms], 1, "known")
    if not blocks:
        lab.engine.raise_if_stopped()
        return False
    replies = {arm: [seen for other, seen in zip(arms, blocks[0], strict=True) if other == arm] for arm in counts}
    for removal, comparison in pending.items():
        comparison.add(replies[removal.control], replies[removal.treated])
    return True
