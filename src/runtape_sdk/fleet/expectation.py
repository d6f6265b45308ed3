"""What other runs lead us to expect of a cause. It sets what a hearing costs, and is never evidence."""

import math
from typing import NamedTuple

from runtape_sdk.stats.blocks import Block

_TRUST = 8
"""How many samples of this run the other runs' rates are worth."""
_SMALLEST_DROP = 0.05
_ODDS_RATIOS = (4.0, 1000.0)


class Expectation(NamedTuple):
    with_cause: float
    without_cause: float
    chance: float
    """That a run which contains the text has it as its cause."""

    @property
    def drop(self) -> float:
        return max(_SMALLEST_DROP, self.with_cause - self.without_cause)

    @property
    def odds_ratio(self) -> float:
        ratio = self.with_cause * (1 - self.without_cause) / (self.without_cause * (1 - self.with_cause))
        return min(max(ratio, _ODDS_RATIOS[0]), _ODDS_RATIOS[1])

    def chance_after(self, seen: Block) -> float:
        guilty = _log_chance(seen.control_hits, seen.controls, self.with_cause, _TRUST)
        guilty += _log_chance(seen.treated_hits, seen.treated, self.without_cause, _TRUST)
        innocent = _log_chance(seen.control_hits + seen.treated_hits, seen.controls + seen.treated, 0.5, 1)
        return 0.5 + 0.5 * math.tanh((guilty - innocent + math.log(self.chance / (1 - self.chance))) / 2)


def _log_chance(hits: int, samples: int, rate: float, weight: float) -> float:
    """Of one sequence of replies, when their rate is drawn from a beta distribution around `rate`."""
    a, b = rate * weight + 0.1, (1 - rate) * weight + 0.1
    after = math.lgamma(a + hits) + math.lgamma(b + samples - hits) - math.lgamma(a + b + samples)
    return after - (math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b))
