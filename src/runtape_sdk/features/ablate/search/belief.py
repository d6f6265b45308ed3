"""What the search believes now, and what it would like to see next. The loop talks to this alone.

Three pictures of the model compete by how well they predict the replies: switches (posterior.py), graded pulls
(graded.py), and a provider that drifts whatever is removed.
"""

import math
from functools import cached_property

import numpy as np

from runtape_sdk.features.ablate.search.design import Design, MaskArm
from runtape_sdk.features.ablate.search.graded import GradedPosterior, price_of
from runtape_sdk.features.ablate.search.model import (
    MOST_PARTS,
    NO_CAUSE,
    WITH_CAUSE,
    WITHOUT_CAUSE,
    Explanation,
    Needs,
    Rule,
    lostness,
)
from runtape_sdk.features.ablate.search.posterior import Posterior, Veto
from runtape_sdk.features.ablate.search.space import Array, Observations, ReplyOutcome, Space, log_sum
from runtape_sdk.features.ablate.weights import Weights
from runtape_sdk.stats.change import RateChange, find_change

_NEGLIGIBLE = 0.02


class Belief:
    def __init__(self, space: Space, seen: Observations, vetoes: list[Veto], rng: np.random.Generator) -> None:
        self._space, self._seen, self._rng = space, seen, rng
        self.needs = Needs(space, seen)
        self._on_replies = GradedPosterior(space, seen, self.needs.probability, rng)
        pulling = self._on_replies.chance_of_a_pull(Weights.RIVAL_PULL)
        self._switches = Posterior(space, seen, self.needs.probability, pulling, vetoes, rng)
        self.change = self._change_in(whole_only=False)
        prior = Weights.GRADED * min(1.0, Weights.USUAL_LEAVES / space.leaf_count) ** Weights.GRADED_FALL
        prior = Weights.GRADED_IF_SHOWN if seen.has_chances else prior
        scores = np.array(
            [
                self._switches.log_evidence + math.log(1 - prior),
                self._on_replies.log_evidence + math.log(prior),
                # The series holds plain replies, so it cannot be set against fits that also read probabilities.
                self.change.log_evidence + math.log(Weights.DRIFT) if self.change and not seen.has_chances else -np.inf,
            ]
        )
        self._switched, graded, self.only_drift = np.exp(scores - log_sum(scores)).tolist()
        self.graded_share: float = graded if graded > _NEGLIGIBLE else 0.0
        self._is_graded = self.graded_share > self._switched
        self.graded_cause = self.graded_share and self.graded_share * self.graded.chance_of_a_cause
        """The chance that pulls are graded, and that some few leaves halve the rate."""
        self.no_cause: float = self.probability(NO_CAUSE) + self.graded_share - self.graded_cause + self.only_drift

    @cached_property
    def graded(self) -> GradedPosterior:
        if not self._seen.has_chances:
            return self._on_replies
        return GradedPosterior(self._space, self._seen, self.needs.probability, self._rng, exact=True)

    def probability(self, explanation: Explanation) -> float:
        """Gives the chance that this is a right answer: the switch, or leaves whose pulls about halve the rate."""
        parts, chance = explanation.parts, self._switches.probability(explanation) * self._switched
        if self.graded_share and parts and max(parts) < self._space.leaf_count:
            if explanation.rule == Rule.ALL:
                chance += self.graded_share * min(self.graded.chance_of_halving((part,)) for part in parts)
            elif (explanation.rule == Rule.SET) == self._is_graded:
                chance += self.graded_share * self.graded.chance_of_halving(parts)
        return float(chance)

    def chance_of_halving(self, leaves: tuple[int, ...]) -> float:
        """Gives the chance that removing these leaves about halves the rate."""
        graded = self.graded_share and self.graded_share * self.graded.chance_of_halving(leaves)
        switched = self._switched * self._switches.chance_of_halving(self._seen.without(leaves))
        return float((graded + switched) / max(self.graded_share + self._switched, 1e-9))

    def leading(self, most: int) -> list[tuple[Explanation, float]]:
        # Leaves that add up are each too weak to prove within a budget, so they are confirmed as a set.
        found = [
            Explanation(Rule.SET, e.parts) if e.rule == Rule.SUM and len(e.parts) > 1 else e
            for e, _ in self._switches.ranked(most)
        ]
        if self._is_graded and (answer := self.graded.answer()):
            found.append(Explanation(Rule.SET if len(answer) > 1 else Rule.ALL, answer))
        scored = [(explanation, self.probability(explanation)) for explanation in dict.fromkeys(found)]
        return sorted(scored, key=lambda pair: price_of(pair[0].parts) * self.graded_share - pair[1])[:most]

    def equals_of(self, leaves: tuple[int, ...]) -> tuple[tuple[int, ...], float]:
        """Gives the leaves that pull about as hard as the strong ones among these, and the doubt about that list."""
        summed, chance, of_any = self._switches.likeliest_sum()
        if self._switched * of_any > Weights.MAY_ADD_UP:
            return summed, 1 - chance / of_any
        return self.graded.equals_of(leaves)

    def chance_of_a_partner(self, explanation: Explanation) -> float:
        return float(self._switched * self._switches.chance_of_more_than(len(explanation.parts)))

    def involvement(self) -> Array:
        return self._switches.involvement()

    def rates_under(self, explanation: Explanation) -> tuple[float, float]:
        """Gives the bad reply's expected rate with the cause and without it."""
        if self._is_graded or len(explanation.parts) > MOST_PARTS:
            leaves = tuple(leaf for part in explanation.parts for leaf in self._space.leaves_of(part))
            whole, without = self.graded.rates_without([leaves]).mean(axis=1)
            return float(whole), float(min(without, Weights.ABOUT_HALF * whole))
        settings = self._switches.settings_of(explanation)
        return float(settings @ WITH_CAUSE), float(settings @ WITHOUT_CAUSE)

    def safe_share(self) -> float:
        """Gives how much of the text can go before the model stops behaving as it does, if nothing is the cause."""
        shares = np.array([1, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 10])
        lost = lostness(np.column_stack([shares, shares])) @ self._switches.settings_of(NO_CAUSE)
        return float(next(iter(shares[lost + self.needs.leak(shares) < 0.3]), shares[-1]))

    def likely_needs(self) -> list[int]:
        chances = self.needs.probability
        return [int(need) for need in np.argsort(-chances, kind="stable") if chances[need] > Weights.LIKELY_NEEDED]

    def change_in_whole_context(self) -> RateChange | None:
        return self._change_in(whole_only=True)

    def plan(self, arms: int) -> list[MaskArm]:
        """Shares a round between the two pictures, by how much doubt about the answer lies in each."""
        doubt = self._switched * (1.05 - max(self._switches.probability(NO_CAUSE), self._switches.ranked(1)[0][1]))
        share = self.graded_cause / (self.graded_cause + doubt + 1e-9)
        graded = min(arms, int(arms * share + self._rng.random()))
        design = Design(self._space, self._seen, self._switches, self.needs, self._rng)
        return design.plan(arms - graded, self.graded if graded else None, graded)

    def _change_in(self, whole_only: bool) -> RateChange | None:
        seen = self._seen
        return find_change(
            [
                (round_number, outcome == ReplyOutcome.BAD)
                for row, outcome, round_number, _ in seen.timeline
                if outcome <= ReplyOutcome.OTHER and round_number >= seen.since and not (whole_only and row)
            ]
        )
