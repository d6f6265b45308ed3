"""Exact tests, intervals and estimates for counts, and the numbers of samples that those tests need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.evidence import Rate

MOST_RERUNS = 100_000


def check_alpha(alpha: object) -> None:
    if not (isinstance(alpha, float) and 0 < alpha < 1):
        raise BadOption(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}.")


def fisher_p(control_hits: int, control_samples: int, treated_hits: int, treated_samples: int) -> float:
    """The one-sided Fisher exact test that the control's rate is the higher."""
    # Summed here because scipy.stats takes longer to import than the rest of a diagnosis takes to start.
    hits, tail = control_hits + treated_hits, 0
    ways = math.comb(control_samples, control_hits) * math.comb(treated_samples, treated_hits)
    for count in range(control_hits, min(hits, control_samples) + 1):
        tail += ways
        ways = ways * (control_samples - count) * (hits - count) // ((count + 1) * (treated_samples - hits + count + 1))
    return tail / math.comb(control_samples + treated_samples, hits)


def upper_bound(hits: int, samples: int, alpha: float = 0.05) -> float:
    """The one-sided Clopper-Pearson bound: a higher rate gives so few hits with a chance below `alpha`."""
    from scipy.special import betaincinv

    return 1.0 if hits >= samples else float(betaincinv(hits + 1, samples - hits, 1 - alpha))


def lower_bound(hits: int, samples: int, alpha: float = 0.05) -> float:
    return 1 - upper_bound(samples - hits, samples, alpha)


def rate_of(hits: int, samples: int) -> Rate:
    return Rate(
        hits=hits, samples=samples, low=lower_bound(hits, samples, 0.025), high=upper_bound(hits, samples, 0.025)
    )


def pass_k(passes: int, runs: int, k: int) -> float:
    """The unbiased estimate of the chance that `k` fresh runs all pass."""
    return math.comb(passes, k) / math.comb(runs, k)


def higher_p(now: Sequence[float], before: Sequence[float]) -> float:
    """The one-sided Mann-Whitney test that values now tend to be higher than before."""
    from scipy.stats import mannwhitneyu

    if min(now) > max(before):  # exact even with ties, for which scipy would approximate
        return 1 / math.comb(len(now) + len(before), len(now))
    if max(now) <= min(before):
        return 1.0
    return float(mannwhitneyu(now, before, alternative="greater").pvalue)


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
