"""Tests a cause that is known from other runs in one more run, on fresh samples.

A block holds about seven samples, with and without the cause, in one random order. Its e-value is a likelihood ratio
given its number of bad replies, and Fisher's test on all the samples must agree. A stall or an unusable reply counts
against the cause. Other runs set the stakes and when to give up, and are never evidence.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from runtape_sdk.features.ablate.confirm import Comparison, Parts, Removal, confirm_round, count, removals_for
from runtape_sdk.features.ablate.results import Cause, CauseKind
from runtape_sdk.features.ablate.sampler import MaskSampler, Sample
from runtape_sdk.features.ablate.search.space import ReplyOutcome
from runtape_sdk.features.triage.weights import TriageWeights
from runtape_sdk.stats.sequential import Block, BlockTest
from runtape_sdk.wire.context import Context


class EffectPrior(NamedTuple):
    """What other runs lead us to expect of a cause. It sets what a comparison costs, and is never evidence."""

    with_cause: float
    without_cause: float
    chance: float
    """That a run which contains the text has it as its cause."""

    @property
    def drop(self) -> float:
        return max(TriageWeights.SMALLEST_DROP, self.with_cause - self.without_cause)

    @property
    def odds_ratio(self) -> float:
        ratio = self.with_cause * (1 - self.without_cause) / (self.without_cause * (1 - self.with_cause))
        return min(max(ratio, TriageWeights.ODDS_RATIOS[0]), TriageWeights.ODDS_RATIOS[1])

    def chance_after(self, seen: Block) -> float:
        guilty = _log_chance(seen.control_hits, seen.controls, self.with_cause, TriageWeights.TRUST)
        guilty += _log_chance(seen.treated_hits, seen.treated, self.without_cause, TriageWeights.TRUST)
        innocent = _log_chance(seen.control_hits + seen.treated_hits, seen.controls + seen.treated, 0.5, 1)
        return 0.5 + 0.5 * math.tanh((guilty - innocent + math.log(self.chance / (1 - self.chance))) / 2)


def _log_chance(hits: int, samples: int, rate: float, weight: float) -> float:
    """Gives the log chance of one sequence of replies, when their rate is from a beta distribution around `rate`."""
    a, b = rate * weight + 0.1, (1 - rate) * weight + 0.1
    after = math.lgamma(a + hits) + math.lgamma(b + samples - hits) - math.lgamma(a + b + samples)
    return after - (math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b))


class BlockComparison(Comparison):
    """Compares several samples of each arm at a time, which shows an effect that is expected in fewer samples."""

    def __init__(self, level: float, expected: EffectPrior) -> None:
        super().__init__(level)
        self._expected, self._test = expected, BlockTest(expected.odds_ratio)
        self.add([])

    @classmethod
    def plan(cls, pending: Mapping[Removal, Self]) -> tuple[list[Parts], int]:
        size = max(comparison._next_size for comparison in pending.values())
        counts = {r.control: size // 2 for r in pending} | {r.treated: size - size // 2 for r in pending}
        return [arm for arm, times in counts.items() for _ in range(times)], 1

    def add(self, blocks: Sequence[tuple[list[Sample], list[Sample]]]) -> None:
        for control, treated in blocks:
            before = self.table
            self.control += control
            self.treated += treated
            self._test.blocks.append(Block(*(now - then for now, then in zip(self.table, before, strict=True))))
        no_outcome = count(self.treated, ReplyOutcome.STALL) + count(self.treated, ReplyOutcome.REFUSED)
        stalls = no_outcome > max(TriageWeights.FEWEST_STALLS, len(self.treated) / 2)
        unlikely = self._expected.chance_after(self.table) < TriageWeights.HOPELESS
        self.passed = self.is_significant
        self.failed = not self.passed and (stalls or unlikely or len(self._test.blocks) >= TriageWeights.MOST_BLOCKS)

    @property
    def e_value(self) -> float:
        return self._test.e_value()

    @property
    def _next_size(self) -> int:
        return self._test.next_size(self.level, self._expected.drop, TriageWeights.LARGEST_BLOCK)


def compare_parts(
    sampler: MaskSampler, leaves: Sequence[Collection[int]], expected: EffectPrior, level: float, *, joint: bool
) -> dict[Removal, BlockComparison] | None:
    """Gives the comparisons that convict these parts, or None if one is given up. Raises Stopped if the engine stops.

    Each part must pass its own comparison. One innocent part passes with a chance of at most `level`, so the whole
    does too, and the level need not be split.
    """
    whole, each = removals_for(tuple(range(len(leaves))), joint=joint)
    comparisons = {removal: BlockComparison(level, expected) for removal in filter(None, [whole, *each])}
    while confirm_round(sampler, comparisons, leaves.__getitem__, "known"):
        pass
    return comparisons if all(comparison.passed for comparison in comparisons.values()) else None


def confirm(
    sampler: MaskSampler,
    context: Context,
    places: Sequence[tuple[str, ...]],
    kind: CauseKind,
    expected: EffectPrior,
    level: float,
    alpha: float,
) -> Cause | None:
    """Gives the cause, or None if it is given up, which does not show it innocent."""
    leaves = [{leaf for name in ids for leaf in context.node(name).leaves} for ids in places]
    if not (comparisons := compare_parts(sampler, leaves, expected, level, joint=kind == "joint")):
        return None
    whole, each = removals_for(tuple(range(len(places))), joint=kind == "joint")
    schemas = context.wire.tool_schemas(context.request)
    own = [comparisons[removal].evidence(alpha, schemas) for removal in each]
    named = [(name, evidence) for ids, evidence in zip(places, own, strict=True) for name in ids]
    if len(places) == 1:
        kind = "redundant" if len(named) > 1 else "single" if len(leaves[0]) == 1 else "passage"
    return Cause(
        kind=kind,
        pieces=tuple(context.piece(context.node(name)) for name, _ in named),
        evidence=comparisons[whole].evidence(alpha, schemas) if whole else max(own, key=lambda e: e.p_value),
        piece_evidence=tuple(evidence for _, evidence in named) if len(places) > 1 else (),
    )
