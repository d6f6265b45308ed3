"""How many samples it takes to show that a bug is gone, and to notice that it is back."""

import math
from typing import NamedTuple

MOST_RERUNS = 100_000


def clean_samples_needed(rate: float, level: float) -> int:
    """The fewest samples without a hit whose exact upper bound, at confidence 1 - `level`, is at most `rate`."""
    return math.ceil(math.log(level) / math.log1p(-rate) + 1e-9)


class Gate(NamedTuple):
    reruns: int
    most_hits: int


def size_gate(with_bug: float, without_bug: float, miss: float, false_alarm: float, fewest: int = 1) -> Gate | None:
    """The shortest test that tells two rates apart. It fails on more than `most_hits` hits in `reruns` samples."""
    from scipy.special import bdtr, bdtrc

    if with_bug <= without_bug:
        return None
    most_hits = 0
    for reruns in range(fewest, MOST_RERUNS + 1):
        while most_hits < reruns and bdtrc(most_hits, reruns, without_bug) > false_alarm:
            most_hits += 1
        if bdtr(most_hits, reruns, with_bug) <= miss:
            return Gate(reruns, most_hits)
    return None


def most_expected(samples: int, rate: float, chance: float) -> int:
    """The smallest count that `samples` draws at `rate` exceed with at most this chance."""
    from scipy.special import bdtrc

    return next((count for count in range(samples) if bdtrc(count, samples, rate) <= chance), samples)
