"""The search for a cause: reproduce the bad reply, search, and then confirm a candidate or rule every one out.

The model. A request is a row of leaves, and a mask says which are kept. Two pictures compete by how well they predict
the replies (search/belief.py). In one, a few leaves or a passage switch the bad reply between two unknown rates, by a
rule: all, any, or a sum of them. In the other, every leaf pulls a little, either way. Beside those stand "no cause" and
a provider that drifts. Stalls feed a separate belief about needed inputs.

The loop. Each step updates the belief and does one thing. It samples the whole context until the bad reply has come;
draws pairs for a likely candidate; removes everything, or the strongest few leaves, if no cause is likely; or else
sends the masks that tell the most for their price (search/design.py). So a dear context is searched in short slices,
until they mislead and the graded picture draws the search back towards the whole. It ends when what is convicted about
halves the rate, and no partner is likely.

The invariants.
- A belief never convicts or clears. Only samples drawn for a comparison, after it was chosen, count in it.
- The levels of all candidates add up to at most alpha, however the search behaves.
- A stall, an unusable reply and one without a label are never outcomes. The sampler stops at too many unusable ones.
- Every choice follows from the seed and the replies, so a second go asks for the same samples and finds them cached.
"""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from runtape_sdk.features.ablate.confirm import Confirmer, NoCauseTest, Removal
from runtape_sdk.features.ablate.results import Verdict
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.belief import Belief
from runtape_sdk.features.ablate.search.design import MaskArm
from runtape_sdk.features.ablate.search.model import NO_CAUSE, Explanation, Rule
from runtape_sdk.features.ablate.search.space import Mask, ReplyOutcome, Space
from runtape_sdk.features.ablate.weights import Weights
from runtape_sdk.stats.change import RateChange
from runtape_sdk.stats.exact import upper_bound

RAREST = 0.05
"""A reply that is shown to be rarer than this on the whole context is not reproduced."""
_ARMS_A_ROUND = 4
_DRIFT_FACTOR = math.log(50)
_MOST_PROBES = 8


class DiagnosisLoop:
    def __init__(
        self,
        sampler: MaskSampler,
        space: Space,
        confirmer: Confirmer,
        no_cause_test: NoCauseTest,
        alpha: float,
        sample_budget: int,
        rng: np.random.Generator,
    ) -> None:
        self._sampler, self._space, self._alpha, self._rng = sampler, space, alpha, rng
        self._seen = sampler.seen
        self._sample_budget = sample_budget
        self.confirmer, self.no_cause_test = confirmer, no_cause_test
        self.belief = Belief(space, self._seen, [], rng)
        self.convicted: list[Explanation] = []
        self.drift: RateChange | None = None
        self._bad_at_last_test = 0
        self._tried_slices = False
        self._tried: Explanation | None = None
        self._probed: Counter[int] = Counter()
        self._strongest: tuple[int, ...] = ()
        self.probes: dict[int, Mask] = {}
        """By need, the request in which it was removed by itself."""
        self.spread = False
        """Whether `no_cause` rests on the strongest few leaves, since removing everything does move the rate."""

    def run(self, other_cause: Callable[[], bool] | None = None) -> Verdict:
        """Steps until there is a verdict. Raises Stopped if the engine stops first. What was found stays.

        `other_cause` is called once if the search does not settle, and ends it by convicting what is not a piece.
        """
        self._stage("reproducing")
        self._sampler.explore([MaskArm(self._seen.whole, 1), *self.belief.plan(_ARMS_A_ROUND - 1)])
        while True:
            self.update()
            if verdict := self._step():
                return verdict
            if other_cause and self._is_unsettled():
                if other_cause():
                    return "cause"
                other_cause = None

    def _is_unsettled(self) -> bool:
        # In a short context each pull can be measured, and a few sentences are a better answer than all its length.
        samples, bad = Weights.UNSETTLED
        is_slow = len(self._seen.timeline) >= samples and self._bad_replies() >= bad
        return is_slow and self.belief.no_cause < 0.5 and self._space.leaf_count > Weights.SHORT

    def update(self) -> None:
        self.belief = belief = Belief(self._space, self._seen, self.confirmer.vetoes, self._rng)
        in_whole = belief.change_in_whole_context()
        change = in_whole if in_whole and in_whole.log_factor > _DRIFT_FACTOR else None
        if change := belief.change if belief.only_drift > Weights.SURELY_DRIFT else change:
            self.drift, self._seen.since = self.drift or change, change.moment
            self.belief = Belief(self._space, self._seen, self.confirmer.vetoes, self._rng)

    def _step(self) -> Verdict | None:
        hits, misses, _, _ = self._seen.counts_of(self._seen.whole)
        if not hits and upper_bound(0, misses, self._alpha) <= RAREST:
            return "not_reproduced"
        if not self._bad_replies(current=True):
            return self._reproduce(hits + misses)

        leader, chance = self._leader()
        if self.convicted and self._is_complete(leader, chance):
            return None if self._probe_needs() else "cause"
        if candidate := self._candidate(leader, chance):
            self._confirm(candidate)
        elif self._is_ruled_out():
            return None if self._cover() else "no_cause"
        elif self._is_worth_ruling_out() and hits:
            return self._rule_out()
        else:
            self._search()
        return None

    def _search(self) -> None:
        self._stage("searching")
        hits, misses, _, _ = self._seen.counts_of(self._seen.whole)
        baseline = [] if hits else [MaskArm(self._seen.whole, max(1, misses // 2))]
        self._sampler.explore([*baseline, *self.belief.plan(_ARMS_A_ROUND - bool(baseline))])

    def _reproduce(self, samples: int) -> Verdict | None:
        if self.drift:
            return "cause" if self.convicted else "inconclusive"
        enough = math.ceil(math.log(self._alpha) / math.log(1 - RAREST))
        self._sampler.explore([MaskArm(self._seen.whole, max(1, min(max(3, samples), 16, enough - samples)))])
        return None

    def _bad_replies(self, *, current: bool = False) -> int:
        return int(self._seen.counts(current=current)[:, ReplyOutcome.BAD].sum())

    def _leader(self) -> tuple[Explanation, float]:
        """Picks the likeliest answer. A set that has pairs keeps its place against one that is barely likelier."""
        if self.convicted and (better := self._better_set()):
            return better
        leading = [pair for pair in self.belief.leading(2) if not self.confirmer.has_given_up(pair[0])]
        leader, chance = leading[0] if leading else (self.belief.leading(1)[0][0], 0.0)
        if self._tried and self._tried.rule == leader.rule == Rule.SET and not self.confirmer.has_given_up(self._tried):
            still, is_proved = self.belief.probability(self._tried), self.confirmer.has_convicted(self._tried)
            if still >= chance - Weights.LOYALTY and not is_proved:
                return self._tried, still
        return leader, chance

    def _is_complete(self, leader: Explanation, chance: float) -> bool:
        """Whether to stop adding to what is convicted: it about halves the rate, and no partner is likely."""
        belief, waited = self.belief, self._bad_replies() - self._bad_at_last_test
        halved = max(belief.chance_of_halving(self.leaves_of(cause)) for cause in self.convicted)
        may_find_more = belief.graded_cause > Weights.NO_GRADED_CAUSE or (
            belief.no_cause < 0.5 and waited < 4 * Weights.PATIENCE
        )
        if halved < Weights.SURELY_HALVED - 0.2 * self._lateness() and may_find_more:
            return False
        if belief.graded_share > 0.8 or self.convicted[-1].rule == Rule.SET:
            return self._better_set() is None
        if self.confirmer.has_convicted(leader):
            chance -= Weights.PARTNER_WEIGHT * belief.chance_of_a_partner(leader)
            return chance >= Weights.COMPLETE - 0.5 * waited / Weights.PATIENCE
        return waited >= Weights.PATIENCE * (2 if self.confirmer.has_opened(leader) else 1) or belief.no_cause > 0.5

    def _better_set(self) -> tuple[Explanation, float] | None:
        """Gives what a convicted set should perhaps become, and the chance of that. None once it is settled.

        Among leaves that pull about as hard as each other, the choice of a smallest set would be luck. All are named.
        """
        last, waited = self.convicted[-1], self._bad_replies() - self._bad_at_last_test
        if last.rule != Rule.SET or waited > Weights.RIVAL_PATIENCE or self._lateness() == 1:
            return None
        leaves, doubt = self.belief.equals_of(last.parts)
        better = Explanation(Rule.SET, leaves)
        is_other = (
            better != last and not self.confirmer.has_given_up(better) and not self.confirmer.has_convicted(better)
        )
        is_enough = is_other and self.belief.chance_of_halving(leaves) >= Weights.SURELY_HALVED
        return (better, (1 - doubt) * is_enough) if is_enough or doubt > Weights.NO_RIVAL else None

    def rank(self, cause: Explanation) -> float:
        """Orders convictions, best first. Of those that are about as likely, the later one had a reason to be tried."""
        chance = self.belief.probability(cause)
        return -(
            chance + 1 if cause == self.convicted[-1] and cause.rule == Rule.SET and chance > 0.3 else round(chance, 2)
        )

    def leaves_of(self, explanation: Explanation) -> tuple[int, ...]:
        return tuple(sorted({leaf for part in explanation.parts for leaf in self._space.leaves_of(part)}))

    def _lateness(self) -> float:
        """Rises from 0 to 1 between a third and two thirds of the budget."""
        return float(np.clip(3 * len(self._seen.timeline) / self._sample_budget - 1, 0, 1))

    def _impatience(self) -> float:
        """How far the bars are lowered. Switches that do not settle soon never will, but pulls take long to measure."""
        of_switches, graded = min(0.4, max(0, self._bad_replies() / Weights.PATIENCE - 1) / 3), self.belief.graded_share
        return (1 - graded) * of_switches + graded * 0.3 * self._lateness()

    def _hides_no_pulls(self) -> bool:
        """Pulls that cancel in large removals take a while to show, so an early all-clear must be surer."""
        is_early = len(self._seen.timeline) < Weights.EARLY and not self._seen.has_chances
        if is_early and self.belief.graded_share > 0.5 and not self._lateness():
            return bool(self.belief.graded_cause <= Weights.NO_GRADED_CAUSE_EARLY)
        return bool(self.belief.graded_cause <= Weights.NO_GRADED_CAUSE + 0.15 * self._lateness())

    def _is_worth_ruling_out(self) -> bool:
        is_open = (self.no_cause_test.smallest_effect is None or self.drift is not None) and not self.convicted
        is_likely = self.belief.no_cause >= Weights.WORTH_RULING_OUT - self._impatience()
        return (
            is_open
            and is_likely
            and self.belief.graded_cause <= 0.1 + Weights.NO_GRADED_CAUSE + 0.15 * self._lateness()
        )

    def _is_ruled_out(self) -> bool:
        """Whether both the test and the search find no cause. Removing everything alone can hide one."""
        if self.no_cause_test.smallest_effect is None or self.convicted or self.drift or not self._hides_no_pulls():
            return False
        waited = self._bad_replies() - self._bad_at_last_test
        return self.belief.no_cause >= max(Weights.NOTHING_HIDDEN - waited / Weights.PATIENCE, Weights.LEAST_CLEAR)

    def _candidate(self, leader: Explanation, chance: float) -> Explanation | None:
        is_open = self.confirmer.has_opened(leader)
        bar = Weights.STILL_WORTH_CONFIRMING if is_open else Weights.WORTH_CONFIRMING - self._impatience()
        if chance >= bar and not self.confirmer.has_convicted(leader):
            return leader
        is_late = len(self._seen.timeline) >= 0.6 * self._sample_budget
        if self.convicted or not is_late or self.belief.no_cause > 0.3 or self.belief.graded_share > 0.5:
            return None
        # With the budget running out, a convicted passage is worth more than an unfinished search for its sentence.
        involved = self.belief.involvement()
        holding = np.flatnonzero(self._space.over_passages(involved) >= Weights.WORTH_CONFIRMING * involved.sum())
        if not len(holding):
            return None
        part = self._space.leaf_count + int(min(holding, key=lambda passage: len(self._space.passages[passage])))
        tried = self.confirmer.comparisons.get(Removal((), (part,)))
        return None if tried and tried.failed else Explanation(Rule.ANY, (part,))

    def _confirm(self, candidate: Explanation) -> None:
        self._stage("confirming")
        self._tried = candidate
        self.confirmer.confirm(candidate, *self.belief.rates_under(candidate))
        if self.confirmer.has_convicted(candidate):
            self.convicted.append(candidate)
            self._bad_at_last_test = self._bad_replies()

    def _rule_out(self) -> Verdict | None:
        if self._probe_needs() or self._remove_each():
            return None
        if self.drift:
            return "inconclusive"  # the provider that made the call is gone, so nothing can be ruled out about it
        self._stage("ruling out")
        belief, spared = self.belief, self._spared()
        rate, masks = belief.rates_under(NO_CAUSE)[0], self.no_cause_test.turns(spared, belief.safe_share())
        if belief.graded_share > 0.5:
            # Pulls of both signs cancel when everything goes, so the strongest few are removed by themselves.
            self._strongest = self._strongest or belief.graded.strongest_few()
            whole, bare = belief.graded.rates_without([tuple(np.flatnonzero(~spared).tolist())])
            self.spread = len(masks) > 1 or bool((bare < Weights.BARELY_MOVED * whole).mean() > 0.3)
            masks = [self._seen.without(self._strongest), *([] if self.spread else [spared])]
        elif len(masks) > 1 and not self._tried_slices:
            # Redundant causes also look like a model that cannot bear a large removal. Only they work in a small slice.
            self._tried_slices = True
            self._sampler.explore([MaskArm(mask, 2) for mask in self.no_cause_test.slices(spared)])
            return None
        else:
            self.spread = len(masks) > 1
        if any(stalls > max(2, bad + other) for bad, other, stalls, _ in map(self._seen.counts_of, masks)):
            # More of these would only stall again. The search has yet to find what the agent needs.
            self._strongest = ()
            self._search()
            return None
        self.no_cause_test.add_round(masks, rate)
        self._bad_at_last_test = self._bad_replies()
        return None

    def _remove_each(self) -> bool:
        """Removes each leaf of a short context alone, if the server shows probabilities. In company a pull can hide."""
        seen = self._seen
        if not seen.has_chances or self._space.leaf_count > Weights.SHORT:
            return False
        alone = [seen.without([leaf]) for leaf in np.flatnonzero(~self._spared()).tolist()]
        if arms := [MaskArm(mask, 1) for mask in alone if not any(seen.counts_of(mask))]:
            self._stage("ruling out")
            self._sampler.explore(arms)
        return bool(arms)

    def _cover(self) -> bool:
        """Removes the leaves without which the bad reply was seldom seen, so that no all-clear rests on priors."""
        seen, counts = self._seen, self._seen.counts(current=True)[:, ReplyOutcome.BAD]
        thin = np.flatnonzero(counts @ ~np.array(seen.masks) < Weights.LEAST_COVER)
        needed = [leaf for need in self.belief.likely_needs() for leaf in self._space.leaves_of_need(need)]
        if not self.spread or not len(thin := self._rng.permutation(np.setdiff1d(thin, needed))):
            return False
        self._stage("ruling out")
        groups = math.ceil(len(thin) / (Weights.COVER_SHARE * self._space.leaf_count))
        self._sampler.explore([MaskArm(seen.without(group.tolist()), 1) for group in np.array_split(thin, groups)])
        return True

    def _spared(self) -> Mask:
        spared = ~self._seen.whole
        for need in sorted(self.belief.likely_needs()):
            leaves = list(self._space.leaves_of_need(need))
            if not spared[leaves].any():
                spared[max(leaves, key=lambda leaf: self.belief.needs.probability[leaf])] = True
        return spared

    def _probe_needs(self) -> bool:
        """Removes each likely need by itself, so that a needed input is listed on its own evidence."""
        guilty = {leaf for cause in self.convicted for part in cause.parts for leaf in self._space.leaves_of(part)}
        likely = self.belief.likely_needs()
        arms = []
        for need in likely[:_MOST_PROBES]:
            leaves = self._space.leaves_of_need(need)
            if guilty.issuperset(leaves) or (len(leaves) > 1 and not set(leaves).isdisjoint(likely)):
                continue
            mask = self.probes.setdefault(need, self._probe_base() & self._seen.without(leaves))
            bad, other, stalls, _ = self._seen.counts_of(mask)
            if stalls < 2 and bad + other < 2 and self._probed[need] < 2:
                self._probed[need] += 1
                arms.append(MaskArm(mask, max(1, 2 - stalls - bad - other)))
        if arms:
            self._stage("checking needed inputs")
            self._sampler.explore(arms)
        return bool(arms)

    def _probe_base(self) -> Mask:
        """Gives the whole context or, if that is dear, the shortest one that was answered, with every likely need."""
        counts, space = self._seen.counts(), self._space
        rows = np.flatnonzero((counts[:, ReplyOutcome.BAD] > 0) & (counts[:, ReplyOutcome.STALL] == 0))
        if space.input_weight < Weights.DEAR or not len(rows):
            return self._seen.whole
        needs = [leaf for need in self.belief.likely_needs() for leaf in space.leaves_of_need(need)]
        shortest = min((self._seen.masks[row] for row in rows), key=lambda mask: mask @ space.sizes)
        return shortest | ~self._seen.without([*needs, *(leaf for group in space.need_groups for leaf in group)])

    def _stage(self, name: str) -> None:
        self._sampler.engine.stage = name
