"""Weighs a decision's samples: how much likelier they are if the change moved it than if it did not.

The model. A reply shows a trait at some rate. Without a change, both sides share one rate. With one, the two rates lie
at least `smallest_effect` apart. How rates are spread, and what share of decisions change, is learned from the batch by
expectation maximisation. So a model that always repeats itself is cleared sooner than one that wavers.

This only steers the spending, and estimates what was missed. It never makes a decision count as changed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from runtape_sdk.features.ablate.search.space import Array
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.stats.sequential import Block

_RATES, _PRIOR = np.array(Tuning.RATES), np.array(Tuning.RATE_SHARES)
_ROUNDS = 12
_SLACK = 0.02  # so that the rates at the ends count as 0 and 1


class ChangeOdds:
    """What a batch has shown so far. In each Block, the control is the side without the change."""

    def __init__(self, smallest_effect: float, seen: Iterable[Block] = ()) -> None:
        self._is_apart = abs(_RATES[:, None] - _RATES) >= smallest_effect - _SLACK
        self.changed_share = Tuning.CHANGED_SHARE
        self._set(_PRIOR)
        self._ratios: dict[Block, float] = {}
        if counts := Counter(seen):
            self._fit(counts)

    def ratio(self, seen: Block) -> float:
        """The likelihood ratio of a change against none."""
        if seen not in self._ratios:
            old, new = _likelihoods([seen])
            self._ratios[seen] = float(old[0] @ self._moves @ new[0] / max(old[0] * new[0] @ self._shares, 1e-250))
        return self._ratios[seen]

    @property
    def suspect_ratio(self) -> float:
        """The ratio from which a decision is worth a test. It is lower where many decisions change."""
        wanted = Tuning.SUSPECT / (1 - Tuning.SUSPECT) * (1 - self.changed_share) / self.changed_share
        return float(np.clip(wanted, *Tuning.SUSPECT_RATIOS))

    def rates_if_changed(self, seen: Block) -> tuple[float, float]:
        old, new = _likelihoods([seen])
        joint = old[0][:, None] * self._moves * new[0]
        return float(joint.sum(axis=1) @ _RATES / joint.sum()), float(joint.sum(axis=0) @ _RATES / joint.sum())

    def missed_share(self, ratios_of_the_rest: Sequence[float], decisions: int) -> float:
        """Estimates the chance that a changed decision is not found, from the ratios of those that were not.

        It is the number of changes expected among those, over the number expected among all. The share that is assumed
        cancels where it is small, so the estimate means something even in a batch in which nothing changed.
        """
        share = max(self.changed_share, Tuning.CHANGED_SHARE)
        return min(1.0, sum(ratio / (share * ratio + 1 - share) for ratio in ratios_of_the_rest) / decisions)

    def _set(self, shares: Array) -> None:
        ends = self._is_apart * ((1 - Tuning.UNLIKE_THE_BATCH) * shares + Tuning.UNLIKE_THE_BATCH / len(shares))
        moves = shares[:, None] * ends
        self._shares, self._moves = shares, moves / moves.sum()

    def _fit(self, counts: Counter[Block]) -> None:
        (old, new), times = _likelihoods(list(counts)), np.array(list(counts.values()))
        for _ in range(_ROUNDS):
            stays = (1 - self.changed_share) * old * new * self._shares
            moves = self.changed_share * old * (new @ self._moves.T)
            weights = times / (stays + moves).sum(axis=1)
            found, total = weights @ (stays + moves), times.sum() + Tuning.PRIOR_WORTH
            changed = weights @ moves.sum(axis=1) + Tuning.PRIOR_WORTH * Tuning.CHANGED_SHARE
            self.changed_share = float(changed / total)
            # Which side of a trait is called a hit is arbitrary, so the spread is kept symmetric.
            self._set(((found + found[::-1]) / 2 + Tuning.PRIOR_WORTH * _PRIOR) / total)


def _likelihoods(blocks: Sequence[Block]) -> tuple[Array, Array]:
    """For each side, by block and rate. Each row is scaled so that its largest is 1."""
    counts = np.array(blocks, float)[:, :, None]

    def of_side(hits: Array, samples: Array) -> Array:
        logs = hits * np.log(_RATES) + (samples - hits) * np.log1p(-_RATES)
        return np.asarray(np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200)))

    return of_side(counts[:, 0], counts[:, 1]), of_side(counts[:, 2], counts[:, 3])
