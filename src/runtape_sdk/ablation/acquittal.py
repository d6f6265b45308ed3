"""Shows that nothing in the context is the cause: whatever can be removed, the bad reply stays."""

import math

import numpy as np

from runtape_sdk.ablation.lab import Lab
from runtape_sdk.ablation.search.observations import Mask, Outcome
from runtape_sdk.ablation.search.space import Space
from runtape_sdk.stats.sequential import NoEffectTest

_HALF = 0.5
_SMALL_DROP = 0.15
_LOWEST_RATIO = 0.25
_SLICE = 1 / 10


class Acquittal:
    def __init__(self, lab: Lab, space: Space, alpha: float, small_drop: float = _SMALL_DROP) -> None:
        """A removal that lowers the rate by less than `small_drop` need not be ruled out."""
        self._small_drop = small_drop
        self._lab, self._space, self._alpha = lab, space, alpha
        self._tests: dict[bytes, tuple[NoEffectTest, float]] = {}
        self.smallest_effect: float | None = None

    def hear(self, spared: Mask, safe_share: float, rate: float) -> None:
        """One round against the whole context. What is not `spared` goes at once, or in turns if that is too much."""
        # An effect worth having halves the rate. At a low rate that is too dear to rule out, so it must be larger.
        ratio = float(np.clip(1 - self._small_drop / rate, _LOWEST_RATIO, _HALF))
        masks = self._turns(spared, safe_share)
        tests = [self._tests.setdefault(mask.tobytes(), (NoEffectTest(), ratio)) for mask in masks]
        pending = [i for i, (test, ratio) in enumerate(tests) if test.e_value(ratio) < 1 / self._alpha]
        if pending:
            fresh = any(not tests[i][0].pairs for i in pending)
            count = min(24, math.ceil((4 if fresh else 1.7) / rate))
            blocks = self._lab.compare([self._lab.seen.whole, *(masks[i] for i in pending)], count, "acquit")
            for arm, i in enumerate(pending, 1):
                pairs = [(block[0].outcome, block[arm].outcome) for block in blocks]
                tests[i][0].pairs.extend((a == Outcome.BAD, b == Outcome.BAD) for a, b in pairs if b != Outcome.STALL)
                if not blocks and not self._lab.engine.stopped:
                    self._lab.seen.add(masks[i], Outcome.REFUSED)
        if all(test.e_value(ratio) >= 1 / self._alpha for test, ratio in tests):
            self.smallest_effect = 1 - min((test.ratio_ruled_out(self._alpha) for test, _ in tests), default=0.0)

    def slices(self, spared: Mask) -> list[Mask]:
        """Contexts that each keep one small slice of the text, and between them all of it."""
        return [spared | ~rest for rest in self._turns(spared, _SLICE)]

    def _turns(self, spared: Mask, safe_share: float) -> list[Mask]:
        sizes = self._space.sizes * ~spared
        if spared.all():
            return []
        turns = round(1 / safe_share)
        turn_of_leaf = np.minimum(((np.cumsum(sizes) - sizes / 2) / sizes.sum() * turns).astype(int), turns - 1)
        return [mask for turn in range(turns) if not (mask := spared | (turn_of_leaf != turn)).all()]
