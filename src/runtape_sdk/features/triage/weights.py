"""The hand-set numbers of a triage. They change what it costs, and never its share of false confirmations."""


class TriageWeights:
    """All were set by hand on the simulated batches of benchmarks/triage.py, none on a real model."""

    # The order of the work.
    FIRST_RUNS = 8
    MOST_TRIES = 5  # of known causes, in one run
    PATIENCE = 6  # searches in a row that explain nothing, after which the rest wait for the cheap tries
    MOST_SEARCHES_A_WAVE = 64

    # What other runs lead us to expect of a cause.
    TRUST = 8  # how many samples of this run the other runs' rates are worth
    SMALLEST_DROP = 0.05
    ODDS_RATIOS = (4.0, 1000.0)

    # The size and the end of a comparison.
    LARGEST_BLOCK = 16
    MOST_BLOCKS = 12
    HOPELESS = 0.05
    FEWEST_STALLS = 3
    SMALL_DROP = 0.3  # coarser than in one diagnosis: ruling out less would take about half of a batch's samples
