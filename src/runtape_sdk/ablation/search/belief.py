"""The search's seam: what it believes now, and what it would like to see next."""

import math

import numpy as np

from runtape_sdk.ablation.search import rates
from runtape_sdk.ablation.search.design import Arm, Design
from runtape_sdk.ablation.search.explanations import NO_CAUSE, Explanation
from runtape_sdk.ablation.search.needs import Needs
from runtape_sdk.ablation.search.observations import Observations, Outcome
from runtape_sdk.ablation.search.posterior import Posterior, Veto
from runtape_sdk.ablation.search.space import Array, Space
from runtape_sdk.stats.change import Change, find_change

_DRIFT_PRIOR = 0.04
_LIKELY_NEEDED = 0.3


class Belief:
    def __init__(self, space: Space, seen: Observations, vetoes: list[Veto], rng: np.random.Generator) -> None:
        self._space, self._seen, self._rng = space, seen, rng
        self.needs = Needs(space, seen)
        self._posterior = posterior = Posterior(space, seen, self.needs.probability, vetoes, rng)
        # A provider that changes, whatever is removed, competes with the explanations.
        self.change = self._change_in(whole_only=False)
        log_odds = self.change.log_evidence + math.log(_DRIFT_PRIOR) - posterior.log_evidence if self.change else -99
        self.only_drift = 0.5 + 0.5 * math.tanh(log_odds / 2)
        self.no_cause = self.probability(NO_CAUSE) + self.only_drift

    def probability(self, explanation: Explanation) -> float:
        return self._posterior.probability(explanation) * (1 - self.only_drift)

    def leading(self, most: int) -> list[tuple[Explanation, float]]:
        return [(explanation, chance * (1 - self.only_drift)) for explanation, chance in self._posterior.ranked(most)]

    def chance_of_a_partner(self, explanation: Explanation) -> float:
        return self._posterior.chance_of_more_than(len(explanation.parts))

    def involvement(self) -> Array:
        return self._posterior.involvement()

    def rates_under(self, explanation: Explanation) -> tuple[float, float]:
        """The bad call's expected rate with the cause and without it."""
        settings = self._posterior.settings_of(explanation)
        return float(settings @ rates.WITH_CAUSE), float(settings @ rates.WITHOUT_CAUSE)

    def safe_share(self) -> float:
        """If nothing is the cause: how much of the text can go before the model stops behaving as it does."""
        shares = np.array([1, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 10])
        lost = rates.lostness(np.column_stack([shares, shares])) @ self._posterior.settings_of(NO_CAUSE)
        return float(
            next(
                (s for s, lostness in zip(shares, lost + self.needs.leak(shares), strict=True) if lostness < 0.3),
                shares[-1],
            )
        )

    def likely_needs(self) -> list[int]:
        chances = self.needs.probability
        return [int(need) for need in np.argsort(-chances, kind="stable") if chances[need] > _LIKELY_NEEDED]

    def change_in_whole_context(self) -> Change | None:
        return self._change_in(whole_only=True)

    def plan(self, arms: int) -> list[Arm]:
        return Design(self._space, self._seen, self._posterior, self.needs, self._rng).plan(arms)

    def _change_in(self, whole_only: bool) -> Change | None:
        seen = self._seen
        return find_change(
            [
                (round_number, outcome == Outcome.BAD)
                for row, outcome, round_number in seen.timeline
                if outcome <= Outcome.OTHER and round_number >= seen.since and not (whole_only and row)
            ]
        )
