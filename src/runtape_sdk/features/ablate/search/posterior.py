"""The switch picture of a model: how well each explanation fits what has been seen.

Single leaves and passages are all weighed. There are too many sets for that, so sets are grown one leaf at a time
from the best smaller explanations, and the long tail of each size is sampled. Leaves that add up are each too weak to
grow a set from, so those sets are drawn by each leaf's chance of a pull.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from runtape_sdk.features.ablate.search.model import (
    LEVELS,
    MOST_PARTS,
    NO_CAUSE,
    PRIOR,
    Explanation,
    Explanations,
    Rule,
    bad_rate,
    lostness,
)
from runtape_sdk.features.ablate.search.space import Array, Mask, Observations, Space, log_sum
from runtape_sdk.features.ablate.weights import Weights

_ANCHORS = (10, 5, 3, 2)
_KEPT_SETS = 160
_DRAWN_SUMS = 100
_WORTH_GROWING = 0.003

Veto = Callable[[Explanations], Array]
"""Marks explanations that an experiment has refuted."""


class Posterior:
    def __init__(
        self,
        space: Space,
        seen: Observations,
        needed: Array,
        pulling: Array,
        vetoes: Sequence[Veto],
        rng: np.random.Generator,
    ) -> None:
        """`needed` and `pulling` give each leaf's chance of being needed, and of pulling towards the bad reply."""
        self._space, self._vetoes, self._rng = space, vetoes, rng
        masks, self._bad, self._other, _ = seen.answered()
        self._presence = space.presence(masks)
        self._lost = lostness(space.losses(masks))
        off, *levels = (self._log_likelihood(bad_rate(level, self._lost)) for level in (0, *LEVELS))
        self._base = (off.sum(axis=0) + np.log(PRIOR)).astype(np.float32)
        self._gains = [(level - off).astype(np.float32) for level in levels]

        self._batches: list[Explanations] = []
        self._scores: list[Array] = []
        # A leaf whose removal stalls the agent can never be tested, so it takes no belief from those that can.
        self._leaf_prior = np.log(space.prior * np.maximum(1 - needed[: space.leaf_count], 1e-6))
        self._weigh_all()
        self._weigh_sums(pulling)
        self.explanations = Explanations.joined(self._batches)
        scores = np.concatenate(self._scores)
        self.log_evidence = float(log_sum(scores))
        self.weights: Array = np.exp(scores - self.log_evidence)
        self.weights /= self.weights.sum()

    def _log_likelihood(self, rate: Array) -> Array:
        return np.asarray(self._bad[:, None] * np.log(rate) + self._other[:, None] * np.log1p(-rate))

    def by_setting(self, explanations: Explanations) -> Array:
        """By explanation and setting of the rates, the log of prior times likelihood."""
        return self._fit(explanations.activity(self._presence).T)

    def _fit(self, activity: Array) -> Array:
        scores = np.tile(self._base, (len(activity), 1))
        for level, gain in zip(LEVELS, self._gains, strict=True):
            if (is_at := activity == level).any():
                scores += is_at.astype(np.float32) @ gain
        return scores

    def _weigh(self, explanations: Explanations, log_prior: Array) -> Array:
        # Most explanations are at work in the same requests as some other, and so fit just as well.
        patterns, pattern_of = _distinct_rows(explanations.activity(self._presence).T)
        scores: Array = log_sum(self._fit(patterns)).astype(float)[pattern_of] + log_prior
        for veto in self._vetoes:
            scores[veto(explanations)] = -1e9
        self._batches.append(explanations)
        self._scores.append(scores)
        return scores

    def _weigh_all(self) -> None:
        space, count = self._space, self._space.leaf_count
        self._weigh(Explanations.of(Rule.ALL, np.empty((1, 0))), np.log([Weights.NO_CAUSE]))
        leaves = np.arange(count)[:, None]
        singles = self._weigh(Explanations.of(Rule.ALL, leaves), self._leaf_prior + math.log(Weights.ONE_LEAF))
        if space.passages:
            # By their mean and not their sum, so that a long result does not outweigh a paragraph.
            means = np.maximum(space.over_passages(space.prior), 1e-12) / np.diff(space.bounds, axis=0)[0]
            passages = count + np.arange(len(means))[:, None]
            for rule in (Rule.ANY, Rule.SUM):
                self._weigh(Explanations.of(rule, passages), np.log(Weights.PASSAGE[rule] * means / means.sum()))
        for rule in (Rule.ALL, Rule.ANY):
            sets, scores = leaves, singles
            for anchors in _ANCHORS[: min(MOST_PARTS, count) - 1]:
                sets, scores = self._grow(rule, sets[np.argsort(-scores, kind="stable")[:anchors]])
                if log_sum(scores) - log_sum(np.concatenate(self._scores)) < math.log(_WORTH_GROWING):
                    break

    def _grow(self, rule: Rule, anchors: Array) -> tuple[Array, Array]:
        """Weighs the sets that are an anchor and one more leaf."""
        count, size = self._space.leaf_count, anchors.shape[1] + 1
        log_prior = self._leaf_prior[anchors].sum(axis=1)[:, None] + self._leaf_prior
        log_prior += math.log(math.factorial(size) * Weights.EACH_FURTHER_LEAF ** (size - 2))
        rough = log_prior + self._rough_fit(rule, anchors)
        members = [set(anchor) for anchor in anchors.tolist()]
        for i, anchor in enumerate(members):
            reached = [leaf for earlier in members[:i] if len(new := earlier - anchor) == 1 for leaf in new]
            rough[i, [*anchor, *reached]] = -np.inf
        chosen, correction = _priority_sample(rough.ravel(), _KEPT_SETS, self._rng)
        sets = np.sort(np.column_stack([anchors[chosen // count], chosen % count]), axis=1)
        log_prior = log_prior.ravel()[chosen] + correction
        return sets, self._weigh(Explanations.of(rule, sets), log_prior + math.log(Weights.PAIR[rule]))

    def _weigh_sums(self, pulling: Array) -> None:
        """Weighs a sample of the sets whose leaves add up. Each also stands for those like it that were not drawn."""
        chances = (pulling + 1e-9) / (pulling + 1e-9).sum()
        for size, prior in Weights.SUMS.items():
            drawn = np.sort(self._rng.choice(len(chances), (_DRAWN_SUMS * (size - 1), size), p=chances), axis=1)
            sets = np.unique(drawn[(np.diff(drawn) > 0).all(axis=1)], axis=0)
            if len(sets):
                orders = math.factorial(size)
                was_drawn = -np.expm1(len(drawn) * np.log1p(-orders * chances[sets].prod(axis=1)))
                log_prior = self._leaf_prior[sets].sum(axis=1) + np.log(prior * orders / was_drawn)
                self._weigh(Explanations.of(Rule.SUM, sets), log_prior)

    def _rough_fit(self, rule: Rule, anchors: Array) -> Array:
        """By anchor and added leaf, a fit from counts alone. It is tempered, since it only picks what to weigh."""
        kept = self._presence[:, : self._space.leaf_count]
        # "Any is there" is the opposite of "all are gone", so one product serves both rules.
        inside = kept if rule == Rule.ALL else 1 - kept
        rows = inside[:, anchors].prod(axis=2).T
        bad, other = ((rows * counts.astype(np.float32)) @ inside for counts in (self._bad, self._other))
        sides = [(bad, other), (np.float32(self._bad.sum()) - bad, np.float32(self._other.sum()) - other)]
        (on_bad, on_other), (off_bad, off_other) = sides if rule == Rule.ALL else sides[::-1]
        on = (on_bad + 0.7) / (on_bad + on_other + 1)
        off = np.minimum((off_bad + 0.1) / (off_bad + off_other + 1), on / 2)
        fit = on_bad * np.log(on) + on_other * np.log1p(-on) + off_bad * np.log(off) + off_other * np.log1p(-off)
        return np.asarray(0.8 * fit)

    def probability(self, explanation: Explanation) -> float:
        """Gives the chance that these parts are the cause. ANY and SUM share an experiment, so they count together."""
        if len(explanation.parts) > MOST_PARTS:
            return 0.0
        padded = (*explanation.parts, *[-1] * (MOST_PARTS - len(explanation.parts)))
        same = (self.explanations.parts == padded).all(axis=1)
        return float(
            self.weights[same & ((self.explanations.rules == Rule.ALL) == (explanation.rule == Rule.ALL))].sum()
        )

    def chance_of_halving(self, mask: Mask) -> float:
        """Gives the chance that at most half of the cause is at work under this mask."""
        return float(self.weights[self.explanations.activity(self._space.presence(mask[None]))[0] <= 0.5].sum())

    def chance_of_more_than(self, size: int) -> float:
        """Gives the chance that the cause is more parts than this, all of which are needed."""
        is_larger = (self.explanations.parts >= 0).sum(axis=1) > size
        return float(self.weights[is_larger & (self.explanations.rules == Rule.ALL)].sum())

    def likeliest_sum(self) -> tuple[tuple[int, ...], float, float]:
        """Gives the likeliest leaves that add up, their chance, and the chance that any leaves do."""
        weights = self.weights * (self.explanations.rules == Rule.SUM) * (self.explanations.parts[:, 1] >= 0)
        return self.explanations.at(int(weights.argmax())).parts, float(weights.max()), float(weights.sum())

    def ranked(self, most: int) -> list[tuple[Explanation, float]]:
        """The likeliest explanations other than "no cause"."""
        found: dict[tuple[bool, tuple[int, ...]], Explanation] = {}
        for row in np.argsort(-self.weights, kind="stable")[: 2 * most + 2]:
            if (explanation := self.explanations.at(row)) != NO_CAUSE:
                found.setdefault((explanation.rule == Rule.ALL, explanation.parts), explanation)
        return sorted(((e, self.probability(e)) for e in found.values()), key=lambda entry: -entry[1])[:most]

    def involvement(self) -> Array:
        """For each leaf, the chance that it is part of the cause. A passage's is spread over its leaves."""
        space, parts = self._space, self.explanations.parts
        weights = np.broadcast_to(self.weights[:, None], parts.shape)
        totals = np.bincount(parts[parts >= 0], weights[parts >= 0], space.leaf_count + len(space.passages))
        starts, stops = space.bounds
        spread = totals[space.leaf_count :] / (stops - starts)
        steps = np.bincount(starts, spread, space.leaf_count + 1) - np.bincount(stops, spread, space.leaf_count + 1)
        return np.asarray(np.maximum(totals[: space.leaf_count] + np.cumsum(steps)[:-1], 0))

    def settings_of(self, explanation: Explanation) -> Array:
        """The posterior over the rates, if this explanation is the true one."""
        scores = self.by_setting(Explanations.of(explanation.rule, np.array([explanation.parts])))[0]
        return np.asarray(np.exp(scores - log_sum(scores)))

    def draw(self, count: int) -> tuple[Explanations, Array]:
        """Explanations with a setting each, in proportion to their weights."""
        marks = (np.arange(count) + self._rng.random()) / count
        drawn = self.explanations.take(
            np.minimum(np.searchsorted(np.cumsum(self.weights), marks), len(self.weights) - 1)
        )
        scores = self.by_setting(drawn)
        totals = np.cumsum(np.exp(scores - scores.max(axis=1, keepdims=True)), axis=1)
        return drawn, (totals < self._rng.random((count, 1)) * totals[:, -1:]).sum(axis=1)


def _distinct_rows(activity: Array) -> tuple[Array, Array]:
    """The distinct rows, and for each row which of them it is."""
    codes = np.zeros((len(activity), activity.shape[1] + 1), np.uint8)  # never of no width
    codes[:, 1:] = activity * 6 + 0.5
    _, first, inverse = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return activity[first], inverse


def _priority_sample(scores: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The heavy entries and a sample of the light ones, with the log weights that keep their sum unbiased."""
    valid = np.flatnonzero(np.isfinite(scores))
    if len(valid) <= most:
        return valid, np.zeros(len(valid))
    priority = scores[valid] + rng.standard_exponential(len(valid))
    order = np.argpartition(-priority, most)
    chosen = valid[order[:most]]
    return chosen, np.maximum(0, priority[order[most]] - scores[chosen])
