"""The hand-set numbers of a comparison. They change its cost and what it misses, never its share of false changes."""


class CompareWeights:
    """All were set by hand on simulated batches like those of benchmarks/compare.py, none on a real model."""

    # The order of the work.
    FIRST_DECISIONS = 16  # few enough that a small budget still has room to confirm some
    MOST_TESTS = 3  # of one decision

    # What is expected before the batch has shown anything.
    RATES = (0.005, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.995)
    RATE_SHARES = (0.27, 0.11, 0.055, 0.03, 0.025, 0.02, 0.025, 0.03, 0.055, 0.11, 0.27)
    CHANGED_SHARE = 0.1
    PRIOR_WORTH = 8  # in decisions
    UNLIKE_THE_BATCH = 0.3  # the share of changes that end at any rate, and not at one that is usual in the batch

    # When the look at a decision ends. The first two are likelihood ratios, of a change against none.
    CLEAR = 0.1  # about half of this share of the changes is then missed
    REOPEN = 0.2
    SUSPECT = 0.6  # the chance of a change at which it is tested
    SUSPECT_RATIOS = (2.0, 25.0)
    ONE_AT_A_TIME = 6  # samples, after which a look takes pairs
    MOST_LOOKED = 24  # samples, for an effect of one half
    VARIED = 4  # values of one argument, from which one that came once is taken for noise

    # The size and the end of a test.
    LARGEST_BLOCK = 16
    MOST_TESTED = 96  # samples, for an effect of one half
    HOPELESS = 0.5  # a likelihood ratio

    # Forecasts and default budgets, in samples. Those of a decision are for an effect of one half.
    USUAL = 6
    BUDGET, BUDGET_A_DECISION = 200, 16
    USUAL_SEARCH, USUAL_TRY, MOST_A_SEARCH = 60, 12, 300


def scaled(samples: int, smallest_effect: float) -> int:
    """Scales a number of samples that suits an effect of one half. Half the effect takes four times as many."""
    return round(samples * max(1.0, (0.5 / smallest_effect) ** 2))
