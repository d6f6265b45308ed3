"""Statistics of a task that is run several times."""

import math
from collections.abc import Sequence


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
