"""The graded picture of a model: every leaf pulls a little, some towards the bad reply and some away from it.

The log-odds of the bad reply are a base, less the pull of each removed leaf, plus an interaction. Pulls have heavy
tails: most are slight and a few are large. The interaction is a Gaussian process that grows with the removed share, so
a large removal says little about a small one. The posterior is found by expectation propagation, which replaces each
mask's replies and each leaf's prior by a Gaussian *site*, and refines the sites until they agree.
"""

import math
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, logit, ndtr

from runtape_sdk.features.ablate.search.space import Array, Observations, Space, log_sum
from runtape_sdk.features.ablate.weights import Weights

MOST_IN_A_SET = 4
"""Unless no few leaves halve the rate."""
_SWEEPS = 9
_DAMPING = 0.7
_WIDEST_SITE = 30.0
_FAINTEST_SITE = 1e-4
_DRAWS = 320
_NODES = np.linspace(-4.5, 4.5, 37)
_LOG_NODE_WEIGHTS = -(_NODES**2) / 2 - log_sum(-(_NODES**2) / 2)
_NEVER_SURE = 0.002
_SUSPECTS = 8
_MOST_DRAWN = 48
_FEW = 3
"""`no_cause` says that no so many leaves halve the rate."""


class GradedPosterior:
    """The posterior over the pulls, and what follows from it for each small set of leaves."""

    def __init__(
        self, space: Space, seen: Observations, needed: Array, rng: np.random.Generator, *, exact: bool = False
    ) -> None:
        """With `exact`, a mask whose probability the server has shown is taken at that, and not as a few replies."""
        self._space, self._rng, self._testable = space, rng, needed[: space.leaf_count] < 0.5
        masks, self._bad, self._other, chances = seen.answered()
        self._removed = (~masks).astype(float)
        self._shown = np.where(exact, logit(np.clip(chances, 1e-4, 1 - 1e-4)), np.nan)
        self._shares = (space.sizes + 1 / space.leaf_count) / 2
        self._interaction = self._interaction_of(self._removed, self._removed) + 1e-3 * np.eye(len(masks))

        # A context has about as many strong pulls however long it is, and its slight ones get slighter.
        chances = np.minimum(space.prior * np.array(Weights.PULL_COUNTS)[:, None], np.array(Weights.PULL_MOST)[:, None])
        self._log_mixture = np.log(np.vstack([1 - chances.sum(axis=0), chances]))
        slight = Weights.SLIGHT_PULL * min(1.0, math.sqrt(Weights.USUAL_LEAVES / space.leaf_count))
        self._centres = np.array([0.0, *Weights.PULL_MEANS])[:, None]
        self._spreads = np.array([slight, *Weights.PULL_SPREADS])[:, None] ** 2
        self._fit()

    def _interaction_of(self, one: Array, other: Array, leaves: Array | slice = slice(None)) -> Array:
        return np.asarray(Weights.INTERACTION**2 * ((one * self._shares[leaves]) @ other.T) ** 3)

    def _fit(self) -> None:
        removed, count = self._removed, len(self._removed)
        nothing = np.zeros(self._space.leaf_count)
        self._mean, self._variance, _ = self._tilt_pulls(nothing, nothing)
        precision, shift = np.full(count, _FAINTEST_SITE), np.zeros(count)
        step = np.where(self._is_shown, 1, _DAMPING)
        for sweep in range(_SWEEPS + 1):
            gram = Weights.BASE[1] ** 2 + (removed * self._variance) @ removed.T + self._interaction
            self._inverse = np.linalg.inv(gram + np.diag(1 / precision))
            residual = shift / precision - (Weights.BASE[0] - removed @ self._mean)
            self._solved = self._inverse @ residual

            # What all else says of each mask, and what all the replies say of each pull.
            diagonal = np.diag(self._inverse)
            mask_variance = np.maximum(1 / diagonal - 1 / precision, 1e-6)
            mask_mean = shift / precision - self._solved / diagonal
            self._gain = gain = np.einsum("ml,ml->l", removed, self._inverse @ removed)
            kept = np.maximum(1 - self._variance * gain, 1e-6)
            pull_precision, pull_shift = gain / kept, (self._mean * gain - self._solved @ removed) / kept

            mean, variance, log_masks = self._tilt_masks(mask_mean, mask_variance)
            self.pulls, self.pull_variances, log_pulls = self._tilt_pulls(pull_precision, pull_shift)
            if sweep == _SWEEPS:
                break
            # Where a site would be wider than is allowed, it keeps the mean and gives up the variance.
            new = np.maximum(1 / variance - 1 / mask_variance, _FAINTEST_SITE)
            shift = shift + step * (mean * (new + 1 / mask_variance) - mask_mean / mask_variance - shift)
            precision = precision + step * (new - precision)
            new = np.maximum(1 / self.pull_variances - pull_precision, 1 / _WIDEST_SITE)
            wanted = (self.pulls * (new + pull_precision) - pull_shift) / new
            self._mean += _DAMPING * (wanted - self._mean)
            self._variance += _DAMPING * (1 / new - self._variance)

        whole = residual @ self._solved - np.linalg.slogdet(self._inverse)[1]
        each = (self._solved**2 / diagonal - np.log(diagonal)).sum()
        sites = _log_tilt(self._mean, self._variance, pull_precision, pull_shift).sum()
        self.log_evidence = float((each - whole) / 2 + log_masks.sum() + log_pulls.sum() - sites)

    @cached_property
    def _is_shown(self) -> Array:
        return ~np.isnan(self._shown)

    def _tilt_masks(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Gives each mask's mean, variance and log evidence once its own replies are taken in."""
        values = mean[:, None] + np.sqrt(variance)[:, None] * _NODES
        rates = _NEVER_SURE + (1 - 2 * _NEVER_SURE) * expit(values)
        logs = _LOG_NODE_WEIGHTS + self._bad[:, None] * np.log(rates) + self._other[:, None] * np.log1p(-rates)
        evidence = log_sum(logs)
        weights = np.exp(logs - evidence[:, None])
        after = (weights * values).sum(axis=1)
        # The grid cannot see a peak that is narrower than its step, and so many replies allow none narrower than this.
        spread = np.maximum(
            (weights * values**2).sum(axis=1) - after**2, 1 / (1 / variance + (self._bad + self._other) / 4)
        )
        exact = 1 / (1 / variance + 1 / Weights.SHOWN_ERROR**2)
        shown = exact * (mean / variance + self._shown / Weights.SHOWN_ERROR**2)
        return np.where(self._is_shown, shown, after), np.where(self._is_shown, exact, spread), evidence

    def _tilt_pulls(self, precision: Array, shift: Array) -> tuple[Array, Array, Array]:
        """Gives each pull's mean, variance and log evidence under its true prior, a mixture of three Gaussians."""
        logs = self._log_mixture + _log_tilt(self._centres, self._spreads, precision, shift)
        evidence = log_sum(logs.T)
        variances = 1 / (1 / self._spreads + precision)
        weights, means = np.exp(logs - evidence), variances * (self._centres / self._spreads + shift)
        self._mixture = weights, means, variances
        mean = (weights * means).sum(axis=0)
        return mean, (weights * (variances + means**2)).sum(axis=0) - mean**2, evidence

    def _predict(self, removed: Array, leaves: Array | slice = slice(None)) -> tuple[Array, Array, Array]:
        """Gives the mean and covariance of the log-odds at these removals, and their covariance with what was seen."""
        seen, scaled = self._removed[:, leaves], removed * self._variance[leaves]
        across = Weights.BASE[1] ** 2 + scaled @ seen.T + self._interaction_of(removed, seen, leaves)
        within = Weights.BASE[1] ** 2 + scaled @ removed.T + self._interaction_of(removed, removed, leaves)
        mean = Weights.BASE[0] - removed @ self._mean[leaves] + across @ self._solved
        return mean, within - across @ self._inverse @ across.T, across

    def rate_changes(self) -> dict[int, list[float]]:
        """Gives, for each leaf that was ever removed, how far that lowers the rate: a low, middle and high estimate."""
        leaves = np.flatnonzero(self._removed.any(axis=0) & self._testable)
        base = self._predict(np.zeros((1, len(self.pulls))))[0][0]
        pulls = self.pulls[leaves, None] + np.sqrt(self.pull_variances[leaves, None]) * [-1.28, 0, 1.28]
        return dict(zip(leaves.tolist(), (expit(base) - expit(base - pulls)).round(3).tolist(), strict=True))

    def chance_of_a_pull(self, least: float) -> Array:
        """Gives each leaf's chance of a pull above `least`."""
        weights, means, variances = self._mixture
        return np.asarray((weights * ndtr((means - least) / np.sqrt(variances))).sum(axis=0) * self._testable)

    @cached_property
    def suspects(self) -> Array:
        """The leaves that may pull hardest, likeliest first."""
        order = np.argsort(-(self.pulls + 0.7 * np.sqrt(self.pull_variances)), kind="stable")
        return order[self._testable[order]][:_SUSPECTS]

    def rates_without(self, sets: list[tuple[int, ...]]) -> Array:
        """Draws the bad reply's rate on the whole context (row 0), and without each set."""
        leaves = np.unique([leaf for each in sets for leaf in each]).astype(int)
        removed = np.zeros((len(sets) + 1, len(leaves)))
        for row, each in enumerate(sets, 1):
            removed[row, np.searchsorted(leaves, each)] = 1
        mean, covariance, _ = self._predict(removed, leaves)
        root = np.linalg.cholesky(covariance + 1e-4 * np.eye(len(mean)))
        return np.asarray(expit(mean[:, None] + root @ self._rng.standard_normal((len(mean), _DRAWS))))

    @cached_property
    def _sets(self) -> tuple[list[tuple[int, ...]], Array, Array]:
        """Sets of suspects, draws of the share of the rate that each leaves, and draws of the whole context's rate."""
        top = self.suspects.tolist()
        found = [each for size in range(1, _FEW + 1) for each in combinations(top, size)]
        found += [
            *combinations(top[:6], MOST_IN_A_SET),
            *(top[:size] for size in range(MOST_IN_A_SET + 1, len(top) + 1)),
        ]
        sets = [tuple(sorted(each)) for each in found]
        rates = self.rates_without(sets)
        return sets, rates[1:] / rates[0], rates[0]

    @cached_property
    def _halving(self) -> dict[tuple[int, ...], float]:
        sets, left, _ = self._sets
        return dict(zip(sets, (left <= Weights.ABOUT_HALF).mean(axis=1).tolist(), strict=True))

    def chance_of_halving(self, leaves: tuple[int, ...]) -> float:
        """Gives the chance that removing these leaves about halves the rate."""
        if leaves not in self._halving:
            whole, without = self.rates_without([leaves])
            self._halving[leaves] = float((without <= Weights.ABOUT_HALF * whole).mean())
        return self._halving[leaves]

    @cached_property
    def chance_of_a_cause(self) -> float:
        """The chance that some few leaves halve the rate."""
        sets, left, rate = self._sets
        among_suspects = (left[[len(each) <= _FEW for each in sets]] <= 0.5).any(axis=0).mean()
        # The Gaussian draws miss leaves that are probably slight and possibly strong, so those are drawn too.
        needed = logit(np.clip(rate, 1e-6, 1 - 1e-6)) - logit(np.clip(rate / 2, 1e-7, 1))
        leaves = np.argsort(-self.chance_of_a_pull(Weights.NOTABLE_PULL))[:_MOST_DRAWN]
        weights, means, variances = (values[:, leaves] for values in self._mixture)
        kinds = (self._rng.random((_DRAWS, 1, len(leaves))) > np.cumsum(weights, axis=0)[:-1]).sum(axis=1)
        pulls = np.choose(kinds, means) + np.choose(kinds, np.sqrt(variances)) * self._rng.standard_normal(kinds.shape)
        strongest = np.sort(np.maximum(pulls, 0) * self._testable[leaves], axis=1)[:, -_FEW:].sum(axis=1)
        return float(max(among_suspects, Weights.UNCORRELATED * (strongest > needed).mean()))

    def equals_of(self, leaves: tuple[int, ...]) -> tuple[tuple[int, ...], float]:
        """Gives the leaves that surely pull about as hard as the strong ones among these, and the chance of another."""
        is_strong = (self.chance_of_a_pull(Weights.NOTABLE_PULL) > Weights.SURE_PULL) & (
            self.pulls > Weights.RIVAL_PULL
        )
        if len(strong := [leaf for leaf in leaves if is_strong[leaf]]) < 2:
            return leaves, 0.0
        chances = self.chance_of_a_pull(max(Weights.AS_HARD * self.pulls[strong].min(), Weights.RIVAL_PULL))
        chances[strong] = 1
        sure = np.flatnonzero(chances > Weights.SURE_PULL)
        if len(sure) > MOST_IN_A_SET:
            return leaves, 0.0
        return tuple(sure.tolist()), float(1 - np.prod(1 - np.delete(chances, sure))) * (len(sure) < MOST_IN_A_SET)

    def answer(self) -> tuple[int, ...]:
        """Picks the set that is likeliest to about halve the rate, with a price on each further leaf."""
        most = MOST_IN_A_SET if self.chance_of_a_cause > Weights.NO_FEW_SUFFICE else _SUSPECTS
        sets = [each for each in self._sets[0] if len(each) <= most]
        return max(sets, key=lambda each: self._halving[each] - price_of(each), default=())

    def strongest_few(self) -> tuple[int, ...]:
        """Picks the few leaves whose removal could leave the least of the rate."""
        sets, left, _ = self._sets
        few = [i for i, each in enumerate(sets) if len(each) <= _FEW]
        return sets[few[np.quantile(left[few], 0.1, axis=1).argmin()]] if few else ()

    def likely_answers(self, count: int) -> list[tuple[int, ...]]:
        """Gives for each of some draws the smallest set that clearly halves the rate, or else the strongest one."""
        sets, left, _ = self._sets
        sizes = np.array([len(each) for each in sets])[:, None]
        scores = np.maximum(left[:, :count], 0.4) + 0.02 * sizes + (sizes > MOST_IN_A_SET)
        return [sets[i] for i in scores.argmin(axis=0)] if sets else []

    def choose(self, masks: Array, costs: Array, count: int, repeats: int) -> list[int]:
        """Picks the masks that tell most, for their cost, of the leaves that may be in the answer and of the base."""
        removed = np.vstack([np.zeros(masks.shape[1]), ~masks])
        mean, covariance, across = self._predict(removed)
        with_pulls = self._variance[:, None] * (self._removed.T @ (self._inverse @ across.T) - removed.T)
        variances = self._variance - self._variance**2 * self._gain
        chosen_in = np.bincount(
            [leaf for each in self.likely_answers(_DRAWS) for leaf in each], minlength=len(variances)
        )
        strong = self.chance_of_a_pull(Weights.NOTABLE_PULL)
        interest = chosen_in / _DRAWS * (1.2 - chosen_in / _DRAWS) + strong * (1 - strong)
        worth = np.append(interest / np.maximum(variances, 1e-3), Weights.WORTH_OF_THE_BASE / covariance[0, 0])
        targets = np.vstack([with_pulls, covariance[0]])
        rates = expit(mean[:, None] + np.sqrt(np.maximum(np.diag(covariance), 0))[:, None] * _NODES)
        noise = 1 / (repeats * (rates * (1 - rates)) @ np.exp(_LOG_NODE_WEIGHTS) + 1e-9)
        noise = np.minimum(noise, Weights.SHOWN_ERROR**2) if self._is_shown.any() else noise
        chosen = []
        for _ in range(count):
            total = np.diag(covariance) + noise
            best = 1 + int(np.argmax((worth @ targets**2 / total)[1:] / costs))
            chosen.append(best - 1)
            targets = targets - np.outer(targets[:, best], covariance[best]) / total[best]
            covariance = covariance - np.outer(covariance[best], covariance[best]) / total[best]
        return chosen


def price_of(leaves: tuple[int, ...]) -> float:
    """Gives how much surer a set must be for its size. Beyond a few, one more leaf is little more to read."""
    return Weights.LEAF_PRICE * min(len(leaves), _FEW + len(leaves) / 4)


def _log_tilt(mean: Array, variance: Array, precision: Array, shift: Array) -> Array:
    """Gives the log of the mean of exp(shift * x - precision * x² / 2), where x is Gaussian."""
    scale = 1 + variance * precision
    return np.asarray((variance * shift**2 + 2 * mean * shift - mean**2 * precision) / (2 * scale) - np.log(scale) / 2)
