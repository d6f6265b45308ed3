"""Which inputs the agent cannot do without, judged from its stalls.

A stall is put down to a needed input that was removed, or else to the model losing the thread, at a rate that is
learnt for small and large removals apart. That is a noisy OR, solved here by belief propagation.
"""

import numpy as np

from runtape_sdk.ablation.search.observations import Observations, Outcome
from runtape_sdk.ablation.search.space import Array, Space

COPES_ANYWAY = 0.04
"""The chance of no stall although a needed input is gone."""
_SHARE_BANDS = np.array([0.15, 0.4, 0.7])
_PRIOR_STALLS, _PRIOR_SAMPLES = np.array([0.04, 0.06, 0.1, 0.15]), 4.0
_SWEEPS = 12


class Needs:
    def __init__(self, space: Space, seen: Observations) -> None:
        counts, masks = seen.counts()[1:], np.array(seen.masks)[1:]
        lacks = space.lacks(masks)
        stalls = counts[:, Outcome.STALL] + counts[:, Outcome.REFUSED]
        answers = counts[:, Outcome.BAD] + counts[:, Outcome.OTHER]
        bands = np.searchsorted(_SHARE_BANDS, space.share_removed(masks))
        log_odds = np.log(space.need_prior / (1 - space.need_prior))
        log_odds += np.log(COPES_ANYWAY) * (answers[stalls == 0] @ lacks[stalls == 0])
        self._unprompted = _chance(log_odds)

        rows = stalls > 0
        self._lacks = lacks[rows]
        calm = np.bincount(bands[~rows], answers[~rows], len(_PRIOR_STALLS))
        stalls, answers, bands = stalls[rows], answers[rows], bands[rows]
        self._leaks = _PRIOR_STALLS / (_PRIOR_SAMPLES + calm)
        self._unexplained = np.zeros(len(stalls))
        messages = np.zeros(self._lacks.shape)
        for _ in range(_SWEEPS if rows.any() else 0):
            leak = self._leaks[bands]
            # How much likelier a row is if it lacks a needed input than if it does not.
            ratio = np.exp(np.clip(stalls * -np.log(leak) + answers * np.log(COPES_ANYWAY / (1 - leak)), -30, 30))
            spared = -np.logaddexp(0, log_odds + messages.sum(axis=0) - messages) * self._lacks
            none_needed = spared.sum(axis=1)
            no_other = np.exp(none_needed[:, None] - spared)
            update = np.log(ratio[:, None] / (no_other + (1 - no_other) * ratio[:, None] + 1e-300))
            messages += 0.6 * (update * self._lacks - messages)
            clear = np.exp(none_needed)
            self._unexplained = clear / (clear + (1 - clear) * ratio)
            leaked, exposed = (np.bincount(bands, self._unexplained * n, len(calm)) for n in (stalls, stalls + answers))
            self._leaks = (_PRIOR_STALLS + leaked) / (_PRIOR_SAMPLES + calm + exposed)
        self.probability = _chance(log_odds + messages.sum(axis=0))

    def leak(self, shares: Array) -> Array:
        """The chance of a stall when nothing that is needed is gone."""
        return np.asarray(self._leaks[np.searchsorted(_SHARE_BANDS, shares)] * (shares > 1e-9))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Some needs, and for each of `count` draws which of them are real. Each draw accounts for the stalls."""
        pool = np.minimum(self._unprompted, self.probability)
        likely = np.flatnonzero(self.probability > 0.8)
        pool[likely] = self.probability[likely]
        real = rng.random((count, len(pool)), np.float32) < pool.astype(np.float32)
        for lacks, unexplained in zip(self._lacks, self._unexplained, strict=True):
            gone = np.flatnonzero(lacks)
            open_draws = np.flatnonzero(~real[:, gone].any(axis=1) & (rng.random(count) > unexplained))
            blame = self.probability[gone] + 1e-12
            real[open_draws, rng.choice(gone, len(open_draws), p=blame / blame.sum())] = True
        needs = np.flatnonzero(real.any(axis=0))
        return needs, real[:, needs]


def _chance(log_odds: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))
