"""Confirms a candidate cause, or that there is none, on fresh samples alone. docs/statistics.md has the guarantee.

`confirm_round` is the one confirmation loop, for `ablate` and for `triage`. The statistical test is its parameter: a
`Comparison` says which samples it wants next, and whether it has passed or failed.

What keeps the guarantee:

- A candidate that comes back keeps its level and its pairs. The cache holds only whole pairs of one experiment, so an
  old control is never set against a new treatment. A change that is not a removal is one more candidate.
- The pieces of a cause share its level. Each piece of a joint cause is removed alone. For a redundant cause the other
  pieces are absent from both arms. The whole set must then pass too. A `set` has only that last comparison, because
  pieces that each pull a little would take hundreds of pairs each.
- Where the bad reply is rare and the provider takes `n`, a request asks for up to three replies. They count as one
  sample, which is bad if any of them is.
- A pair whose treated arm stalls is set aside. It could never have spoken for the candidate's innocence.
- An unusable reply stands as whatever speaks against the verdict under test: for a conviction it is good with the
  candidate and bad without it, and for `no_cause` the reverse. The p-value counts it so, and the shown rates omit it.
  A request that is rejected with a 400 or 422 is such a reply. A rejected batch is first asked for in smaller ones.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np

from runtape_sdk.core.data import Json
from runtape_sdk.core.evidence import Evidence, Rate
from runtape_sdk.executors.sampling import behaviours
from runtape_sdk.features.ablate.sampler import MaskSampler, Sample
from runtape_sdk.features.ablate.search.model import Explanation, Explanations, Rule
from runtape_sdk.features.ablate.search.posterior import Veto
from runtape_sdk.features.ablate.search.space import Array, Mask, ReplyOutcome, Space
from runtape_sdk.features.ablate.weights import Weights
from runtape_sdk.stats.exact import fisher_p, rate_of
from runtape_sdk.stats.sequential import Block, NoEffectTest, PairedTest

Parts = tuple[int, ...]
C = TypeVar("C", bound="Comparison")

_FIRST_SHARE = 0.8
_HALF, _LOWEST_RATIO = 0.5, 0.25


class Removal(NamedTuple):
    """The parts that each arm of a comparison lacks."""

    control: Parts
    treated: Parts


def removals_of(candidate: Explanation) -> tuple[Removal | None, list[Removal]]:
    """Like `removals_for`, for a search's candidate. A set has one comparison, which proves nothing of its parts."""
    if candidate.rule == Rule.SET:
        return None, [Removal((), candidate.parts)]
    return removals_for(candidate.parts, joint=candidate.rule == Rule.ALL)


def removals_for(parts: Parts, *, joint: bool) -> tuple[Removal | None, list[Removal]]:
    """Gives the comparison of a cause as a whole, where that is a separate one, and the one that convicts each part."""
    if joint or len(parts) == 1:
        return None, [Removal((), (part,)) for part in parts]
    return Removal((), parts), [Removal(tuple(other for other in parts if other != part), parts) for part in parts]


class Comparison(ABC):
    """One removal against its control, under a test that stays valid whenever it is stopped."""

    def __init__(self, level: float) -> None:
        self.level = level
        self.control: list[Sample] = []
        self.treated: list[Sample] = []
        self.samples = 0
        self.batch = 1
        """How many replies to ask for in each request of the next round."""
        self.passed = self.failed = False

    @classmethod
    @abstractmethod
    def plan(cls, pending: Mapping[Removal, Self]) -> tuple[list[Parts], int]:
        """Gives the arms of the next block, which the comparisons share, and how many such blocks to draw."""

    @abstractmethod
    def add(self, blocks: Sequence[tuple[list[Sample], list[Sample]]]) -> None:
        """Takes each block's control and treated samples, and sets `passed` and `failed`."""

    @property
    @abstractmethod
    def e_value(self) -> float: ...

    @property
    def table(self) -> Block:
        """The counts for Fisher's test. A reply that is no outcome stands as whatever speaks against the cause."""
        against = len(self.treated) - count(self.treated, ReplyOutcome.OTHER)
        return Block(count(self.control, ReplyOutcome.BAD), len(self.control), against, len(self.treated))

    @property
    def is_significant(self) -> bool:
        return self.e_value >= 1 / self.level and fisher_p(*self.table) <= self.level

    def evidence(self, alpha: float, schemas: Mapping[str, Json]) -> Evidence:
        answered, p_value = [s for s in self.treated if s.outcome <= ReplyOutcome.OTHER], fisher_p(*self.table)
        return Evidence(
            control=_bad_rate([s for s in self.control if s.outcome != ReplyOutcome.REFUSED]),
            treated=_bad_rate(answered),
            p_value=p_value,
            corrected_p_value=min(1.0, p_value * alpha / self.level),
            e_value=self.e_value,
            level=self.level,
            instead=behaviours([s.reply for s in answered if s.outcome == ReplyOutcome.OTHER], schemas),
            samples=self.samples,
        )


def count(samples: Iterable[Sample], outcome: ReplyOutcome) -> int:
    return sum(sample.outcome == outcome for sample in samples)


def _against_no_effect(control: Sample, treated: Sample) -> tuple[bool, bool]:
    """Whether each arm was bad. An unusable reply stands as whatever makes the removal look effective."""
    return control.outcome in (ReplyOutcome.BAD, ReplyOutcome.REFUSED), treated.outcome == ReplyOutcome.BAD


def _bad_rate(samples: Sequence[Sample]) -> Rate:
    return rate_of(count(samples, ReplyOutcome.BAD), len(samples))


def confirm_round(
    sampler: MaskSampler, comparisons: Mapping[Removal, C], leaves_of: Callable[[int], Iterable[int]], series: str
) -> bool:
    """Draws one round for the comparisons that have not passed. False if all have passed, or one has failed."""
    pending = {removal: comparison for removal, comparison in comparisons.items() if not comparison.passed}
    if not pending or any(comparison.failed for comparison in pending.values()):
        return False
    first = next(iter(pending.values()))
    arms, wanted = first.plan(pending)
    masks = [sampler.seen.without([leaf for part in arm for leaf in leaves_of(part)]) for arm in arms]
    blocks = sampler.compare(masks, wanted, series, first.batch)

    def of_arm(block: list[Sample], arm: Parts) -> list[Sample]:
        return [sample for other, sample in zip(arms * first.batch, block, strict=True) if other == arm]

    for (control, treated), comparison in pending.items():
        sides = [(of_arm(block, control), of_arm(block, treated)) for block in blocks]
        comparison.samples += sum(len(side) for block in sides for side in block)
        comparison.add(sides)
        comparison.failed |= not blocks and not sampler.engine.stopped  # the check's own model refuses
    return True


class PairedComparison(Comparison):
    """Compares one request of each arm at a time. It suits a cause of whose effect little is known."""

    def __init__(self, level: float, *, bold: bool) -> None:
        super().__init__(level)
        self._expected_rate = 1.0
        self._test, self._futility, self._stalls = PairedTest(bold), NoEffectTest(), 0

    def expect(self, rate: float, batch_limit: int) -> None:
        """Sizes the next round for this rate with the cause. A rare reply is asked for in batches, to share input."""
        self._expected_rate = rate
        self.batch = max(1, min(int(Weights.HITS_A_BATCH / rate), Weights.LARGEST_BATCH, batch_limit))

    @classmethod
    def plan(cls, pending: Mapping[Removal, Self]) -> tuple[list[Parts], int]:
        first = next(iter(pending.values()))
        wins = min(Weights.FIRST_LOOK, *(max(1, comparison.wins_needed) for comparison in pending.values()))
        pairs = math.floor(wins * 0.9 / first._expected_rate + 0.5)
        arms = dict.fromkeys(arm for removal in pending for arm in removal)
        return list(arms), max(1, min(Weights.MOST_PAIRS_A_ROUND, pairs) // first.batch)

    def add(self, blocks: Sequence[tuple[list[Sample], list[Sample]]]) -> None:
        for block in blocks:
            # Only pairs that would have counted for the candidate are set aside, so the test stays valid.
            pairs = [pair for pair in zip(*block, strict=True) if pair[1].outcome != ReplyOutcome.STALL]
            self._stalls += len(block[1]) - len(pairs)
            if not pairs:
                continue
            control, treated = zip(*pairs, strict=True)
            # A request's replies share one state of the provider, so they count as one: whether any of them is bad.
            # A filter may hide just the bad replies, or just the good ones. So an unusable reply is not set aside.
            self._test.add(count(control, ReplyOutcome.BAD) > 0, count(treated, ReplyOutcome.OTHER) < len(treated))
            self._futility.pairs += [_against_no_effect(*pair) for pair in pairs]
            self.control += control
            self.treated += treated
        mostly_stalls = self._stalls > count(self.treated, ReplyOutcome.OTHER)
        self.passed = not mostly_stalls and self.is_significant
        hopeless = self._futility.e_value(Weights.WORTH_HAVING) >= 20 or (mostly_stalls and self._stalls >= 6)
        self.failed = hopeless and not self.passed

    @property
    def e_value(self) -> float:
        return self._test.e_value

    @property
    def wins_needed(self) -> int:
        return self._test.wins_needed(self.level)


def alpha_share(number: int) -> float:
    """Gives the share of alpha for the candidate with this number, from 1. The shares add up to 1."""
    return _FIRST_SHARE if number == 1 else (1 - _FIRST_SHARE) / (number * (number - 1))


class Confirmer:
    """Spends alpha on a search's candidates. One that comes back goes on with the level and the pairs that it had."""

    def __init__(self, sampler: MaskSampler, space: Space, alpha: float) -> None:
        self._sampler, self._space, self._alpha = sampler, space, alpha
        self.comparisons: dict[Removal, PairedComparison] = {}
        self.vetoes: list[Veto] = []
        self._candidates = 0

    @property
    def alpha_spent(self) -> float:
        return self._alpha * sum(alpha_share(number + 1) for number in range(self._candidates))

    def next_level(self) -> float:
        """Takes the share of alpha for one more candidate."""
        self._candidates += 1
        return self._alpha * alpha_share(self._candidates)

    def _needed_for(self, candidate: Explanation) -> list[Removal]:
        whole, each = removals_of(candidate)
        return [whole, *each] if whole else each

    def has_opened(self, candidate: Explanation) -> bool:
        return all(key in self.comparisons for key in self._needed_for(candidate))

    def has_convicted(self, candidate: Explanation) -> bool:
        return self.has_opened(candidate) and all(self.comparisons[key].passed for key in self._needed_for(candidate))

    def has_given_up(self, candidate: Explanation) -> bool:
        return any(self.comparisons[key].failed for key in self._needed_for(candidate) if key in self.comparisons)

    def wins_needed(self, candidate: Explanation) -> int:
        if not self.has_opened(candidate):
            return PairedTest().wins_needed(self._alpha * alpha_share(self._candidates + 1))
        return max(self.comparisons[key].wins_needed for key in self._needed_for(candidate))

    def confirm(self, candidate: Explanation, with_cause: float, without_cause: float) -> None:
        """Draws one round of pairs. The expected rates set its size and the test's stakes, and nothing else."""
        self._open(candidate, bold=without_cause * (1 - with_cause) < 0.03 * with_cause * (1 - without_cause))
        needed = {key: self.comparisons[key] for key in self._needed_for(candidate)}
        for comparison in needed.values():
            comparison.expect(with_cause, self._sampler.batch_limit)
        confirm_round(self._sampler, needed, self._space.leaves_of, "confirm")
        self.vetoes += [_veto(candidate, key) for key, comparison in needed.items() if comparison.failed]

    def _open(self, candidate: Explanation, bold: bool) -> None:
        if self.has_opened(candidate):
            return
        level, (whole, each) = self.next_level(), removals_of(candidate)
        new = [key for key in each if key not in self.comparisons]
        for key in new:
            self.comparisons[key] = PairedComparison(level / len(new), bold=bold)
        if whole:  # a further hurdle, which can name no piece by itself and so takes no alpha from the others
            self.comparisons.setdefault(whole, PairedComparison(level, bold=bold))


def _veto(candidate: Explanation, failed: Removal) -> Veto:
    """Marks every explanation that could not be convicted without this comparison."""
    control, treated = failed

    def refuted(explanations: Explanations) -> Array:
        sizes = (explanations.parts >= 0).sum(axis=1)
        holds = np.isin(explanations.parts, treated).sum(axis=1) == len(treated)
        each_is_needed = (explanations.rules == Rule.ALL) | (sizes == 1)
        if len(treated) == 1 and not control:
            return np.asarray(holds & each_is_needed)
        return np.asarray(holds & ~each_is_needed & (sizes == len(candidate.parts)))

    return refuted


class NoCauseTest:
    """Shows that nothing in the context is the cause: whatever can be removed, the bad reply stays."""

    def __init__(self, sampler: MaskSampler, space: Space, alpha: float, small_drop: float) -> None:
        """A removal that lowers the rate by less than `small_drop` need not be ruled out."""
        self._sampler, self._space, self._alpha, self._small_drop = sampler, space, alpha, small_drop
        self._tests: dict[bytes, tuple[NoEffectTest, float]] = {}
        self.smallest_effect: float | None = None

    def add_round(self, masks: Sequence[Mask], rate: float) -> None:
        """Draws one round of each removal that is not yet ruled out, against the whole context."""
        # An effect worth having halves the rate. At a low rate that is too dear to rule out, so it must be larger.
        ratio = float(np.clip(1 - self._small_drop / rate, _LOWEST_RATIO, _HALF))
        sampler = self._sampler
        tests = [self._tests.setdefault(mask.tobytes(), (NoEffectTest(), ratio)) for mask in masks]
        pending = [i for i, (test, ratio) in enumerate(tests) if test.e_value(ratio) < 1 / self._alpha]
        if pending:
            fresh = any(not tests[i][0].pairs for i in pending)
            wanted = min(Weights.MOST_PAIRS_A_ROUND, math.ceil((4 if fresh else 1.7) / rate))
            blocks = sampler.compare([sampler.seen.whole, *(masks[i] for i in pending)], wanted, "acquit")
            for arm, i in enumerate(pending, 1):
                answered = (block for block in blocks if block[arm].outcome != ReplyOutcome.STALL)
                tests[i][0].pairs.extend(_against_no_effect(block[0], block[arm]) for block in answered)
                if not blocks and not sampler.engine.stopped:
                    sampler.seen.add(masks[i], ReplyOutcome.REFUSED)
        if all(test.e_value(ratio) >= 1 / self._alpha for test, ratio in tests):
            self.smallest_effect = 1 - min((test.ratio_ruled_out(self._alpha) for test, _ in tests), default=0.0)

    def slices(self, spared: Mask) -> list[Mask]:
        """Gives contexts that each keep one small slice of the text, and between them all of it."""
        return [spared | ~rest for rest in self.turns(spared, Weights.SLICE)]

    def turns(self, spared: Mask, safe_share: float) -> list[Mask]:
        """Gives masks that remove all that is not `spared`: at once, or in turns of a safe share."""
        sizes = self._space.sizes * ~spared
        if spared.all():
            return []
        turns = round(1 / safe_share)
        turn_of_leaf = np.minimum(((np.cumsum(sizes) - sizes / 2) / sizes.sum() * turns).astype(int), turns - 1)
        return [mask for turn in range(turns) if not (mask := spared | (turn_of_leaf != turn)).all()]
