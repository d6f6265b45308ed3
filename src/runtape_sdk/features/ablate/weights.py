"""The hand-set numbers of the search for a cause. They change what a diagnosis costs, and never what is convicted."""

from typing import Final


class Weights:
    """All were set by hand on simulated cases: those of benchmarks/arena (run.py, harder.py, graded.py, bill.py).

    The priors of graded pulls were read off flan-t5-base, on the first 13 cases of natural.py's seed 0, and
    GRADED and EARLY were set after the first 11 of its seed `unseen`, and SHORT after a case of its seed `december`.
    """

    # Where a cause is expected, by piece.
    BY_ROLE: Final = {"result": 1.0, "user": 1.0, "system": 1.0, "assistant": 0.7, "description": 0.7, "arguments": 0.2}
    BARE_VALUE = 0.2  # an id or a number, beside a sentence
    NAMES_THE_TOOL = 3.0
    HOLDERS_SHARE = 0.4  # of the prior, for the pieces that hold the bad call's values
    INSTRUCTS: Final = {"system": 1.0, "description": 0.25}

    # Which inputs the agent is expected to need.
    TASK_IS_NEEDED = 0.6
    SOURCE_IS_NEEDED = 0.45
    OTHER_NEEDS = 0.25  # how many to expect that nothing points to
    COPES_ANYWAY = 0.04  # the chance of no stall although a needed input is gone
    LIKELY_NEEDED = 0.3

    # The prior of each kind of explanation. Passages and pairs are by rule: all, any, sum.
    NO_CAUSE = 0.2
    ONE_LEAF = 0.55
    PASSAGE = (0.0, 0.025, 0.025)
    PAIR = (0.08, 0.08)
    SUMS: Final = {2: 0.02, 3: 0.03}  # by the number of leaves
    EACH_FURTHER_LEAF = 0.2
    DRIFT = 0.04

    # Graded pulls, in log-odds. A pull is slight, middling or strong; the pairs are for the last two.
    GRADED = 0.85  # the prior of this picture
    GRADED_FALL = 1.3  # how fast it falls in longer contexts, where no budget could measure each pull
    GRADED_IF_SHOWN = 0.9  # when the server shows probabilities, by which pulls are cheap to measure
    BASE = (1.8, 2.8)  # the mean and the spread on the whole context
    USUAL_LEAVES = 20
    SLIGHT_PULL = 0.22
    PULL_COUNTS = (4.0, 1.3)
    PULL_MOST = (0.4, 0.2)
    PULL_MEANS = (0.05, 1.0)
    PULL_SPREADS = (0.75, 3.5)
    INTERACTION = 3.2  # its spread when everything is removed
    SHOWN_ERROR = 0.12  # of a probability from the server
    NOTABLE_PULL = 0.7
    WORTH_OF_THE_BASE = 0.2

    # Which set is the answer.
    ABOUT_HALF = 0.55
    LEAF_PRICE = 0.05  # how much surer a set must be for each further leaf
    NO_FEW_SUFFICE = 0.12  # below this chance that three leaves halve the rate, a larger set may be named
    SURELY_HALVED = 0.86
    BARELY_MOVED = 0.8  # the share of the rate that removing everything must leave for a reply to be the default
    UNCORRELATED = 0.6  # the trust in draws that ignore how pulls explain each other away
    AS_HARD = 0.55  # a rival's pull, as a share of that of the set's weakest member
    RIVAL_PULL = 1.0  # the least pull for which rivals are looked for
    SURE_PULL = 0.88
    NO_RIVAL = 0.12
    MAY_ADD_UP = 0.2  # from this chance that equal leaves add up, the answer is those leaves
    RIVAL_PATIENCE = 150  # in bad replies
    LEAST_COVER = 3  # the bad replies from which each leaf must have been absent, for an all-clear
    COVER_SHARE = 0.4
    NO_GRADED_CAUSE = 0.07  # the doubt that an all-clear may leave
    NO_GRADED_CAUSE_EARLY = 0.008
    EARLY = 76  # samples

    # The prior of the rate with the cause, and of the share of it that is left without.
    RATE: Final = {
        0.04: 0.02, 0.08: 0.04, 0.14: 0.05, 0.22: 0.06, 0.33: 0.07, 0.45: 0.08,
        0.6: 0.1, 0.75: 0.12, 0.88: 0.18, 0.95: 0.13, 0.995: 0.15,
    }  # fmt: skip
    LEFT_WITHOUT: Final = {0.003: 0.42, 0.06: 0.22, 0.15: 0.16, 0.33: 0.14, 0.5: 0.06}
    # How the model copes with large removals: whether that depends on all text (0) or on the instructions (1), the
    # removed share at which it is half lost, how gradually, its rate once lost, and the prior.
    COPING = (
        (0, float("inf"), 1.0, 0.0, 0.72),
        (0, 0.8, 0.06, 0.01, 0.05),
        (0, 0.55, 0.06, 0.01, 0.03),
        (0, 0.5, 0.2, 0.01, 0.05),
        (0, 0.3, 0.06, 0.01, 0.03),
        (0, 0.12, 0.03, 0.01, 0.02),
        (0, 0.65, 0.1, 0.5, 0.03),
        (0, 0.65, 0.1, 0.95, 0.01),
        (1, 0.3, 0.15, 0.9, 0.06),  # the cause overrides a rule, and without that rule the model misbehaves anyway
    )

    # What a request is worth.
    SAMPLE_TOKENS = 900  # the input that is as dear as the wait for one more sample
    MOST_INPUT_WEIGHT = 20.0
    DEAR = 0.6  # from this weight on, needed inputs are checked in a short context
    CHANCE_WORTH = 12  # the replies that a probability from the server is worth to the switches
    VERY_DEAR = 4.0  # from this weight on, smaller slices are tried
    WORTH_OF_NEEDS = 0.4  # a bit about needed inputs, beside a bit about the cause

    # The beliefs at which the loop takes each step.
    WORTH_CONFIRMING = 0.8
    STILL_WORTH_CONFIRMING = 0.25
    LOYALTY = 0.2  # how much likelier another set must be to displace one that has pairs
    COMPLETE = 0.9
    PARTNER_WEIGHT = 2  # a partner that is needed as well is cheap to rule out, so the doubt about one counts extra
    WORTH_RULING_OUT = 0.5
    NOTHING_HIDDEN = 0.92
    LEAST_CLEAR = 0.5  # however long the search has gone on
    SURELY_DRIFT = 0.85
    PATIENCE = 30  # bad replies after which a search that is not settling has met a model that it does not fit

    # The size and the end of a comparison.
    FIRST_LOOK = 3
    MOST_PAIRS_A_ROUND = 24
    HITS_A_BATCH = 0.5  # a second bad reply in one request proves nothing more, and at this many it seldom comes
    LARGEST_BATCH = 3
    WORTH_HAVING = 0.6  # a candidate is given up once its removal is shown to leave more than this share of the rate
    SMALL_DROP = 0.15
    SLICE = 1 / 10
    UNSETTLED = (90, 30)  # the samples, and the bad replies, after which a cause of another kind is looked for
    SHORT = 30  # leaves


class VariationWeights:
    """The numbers of the experiments that follow the search. They too were set by hand, on simulated cases."""

    # A quick look weighs the usual rate against a lowered one, both kept away from 0 and 1.
    USUAL_RATE = (0.05, 0.85)
    LEFT = (0.25, 0.6)  # the lowered rate's share of the usual one
    HITS_A_LOOK = 3  # the bad replies to expect in one round
    MOST_A_LOOK = 24
    ROUNDS_A_LOOK = 3
    ODDS = (1 / 4, 8.0)  # that the rate stays. A look ends outside these
    FILLER_ODDS = (1.0, 20.0)  # convicted text mostly acts by what it says

    LEAST_LENGTH = 500  # characters. Less text than this is not thought to act by its length
    MOST_SINGLE_VALUES = 8
    MOST_HITS = 120  # a comparison is given up once this many of its samples would have been bad at the usual rate
