import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from runtape_sdk.core.reply import Reply
from runtape_sdk.features.ablate.confirm import PairedComparison, alpha_share
from runtape_sdk.features.ablate.sampler import Sample
from runtape_sdk.features.ablate.search.space import ReplyOutcome
from runtape_sdk.stats.change import find_change
from runtape_sdk.stats.exact import fisher_p, rate_of, upper_bound
from runtape_sdk.stats.sequential import NoEffectTest, PairedTest


@pytest.mark.parametrize(("counts", "p"), [((10, 10, 0, 10), 5.4e-6), ((9, 40, 0, 40), 0.0012), ((4, 5, 2, 5), 0.26)])
def test_known_fisher_values(counts, p):
    assert fisher_p(*counts) == pytest.approx(p, rel=0.02)


@given(*[st.integers(0, 60)] * 4)
def test_fisher_values_agree_with_scipy(bad, good, treated_bad, treated_good):
    expected = fisher_exact([[bad, good], [treated_bad, treated_good]], alternative="greater").pvalue
    assert fisher_p(bad, bad + good, treated_bad, treated_bad + treated_good) == pytest.approx(expected)


def test_known_bounds():
    assert upper_bound(0, 59) == pytest.approx(1 - 0.05 ** (1 / 59))
    assert (rate_of(9, 40).low, rate_of(9, 40).high) == pytest.approx((0.1084, 0.3845), abs=1e-4)


def test_the_candidates_share_no_more_than_alpha():
    assert 0.999 < sum(map(alpha_share, range(1, 2000))) <= 1


@settings(max_examples=25)
@given(st.floats(0.002, 0.2), st.booleans())
def test_the_exact_chance_of_ever_convicting_a_fair_coin_is_within_the_level(level, bold):
    alive, convicted = {0: 1.0}, 0.0
    for pairs in range(1, 120):
        alive = {wins: (alive.get(wins, 0) + alive.get(wins - 1, 0)) / 2 for wins in range(pairs + 1)}
        for wins in [w for w in alive if PairedTest(bold, wins=w, losses=pairs - w).e_value >= 1 / level]:
            convicted += alive.pop(wins)
    assert level / 4 < convicted <= level


@settings(max_examples=12)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=6), st.integers(1, 15))
def test_a_provider_that_drifts_in_any_way_convicts_within_the_level(rates, period):
    chance, convicted = random.Random(0), 0
    for _ in range(600):
        test = PairedTest(bold=True)
        for pair in range(30):
            replies = [chance.random() < rates[(2 * pair + turn) // period % len(rates)] for turn in (0, 1)]
            chance.shuffle(replies)
            test.add(*replies)
            if test.e_value >= 20:
                convicted += 1
                break
    assert convicted <= 45  # 30 are allowed on average, and 45 is three deviations more


@pytest.mark.parametrize("rate", [0.3, 0.9])
def test_an_effect_that_halves_the_rate_is_rarely_ruled_out_and_no_effect_mostly_is(rate):
    chance = random.Random(0)

    def is_ruled_out(ratio):
        test = NoEffectTest()
        for _ in range(20):
            test.pairs += [(chance.random() < rate, chance.random() < rate * ratio) for _ in range(12)]
            if test.e_value(0.5) >= 20:
                return True
        return False

    assert sum(is_ruled_out(0.5) for _ in range(300)) <= 15
    assert sum(is_ruled_out(1) for _ in range(100)) >= 90


def test_a_change_is_placed_and_a_steady_rate_has_none():
    change = find_change([(i, i < 12) for i in range(40)])
    assert (change.moment, change.before, change.after) == (12, (12, 12), (0, 28)) and change.log_factor > 10
    assert find_change([(i, i % 2 == 0) for i in range(40)]).log_factor < 0


def test_replies_that_share_a_request_count_once_so_a_changing_provider_convicts_within_the_level():
    chance, convicted = random.Random(0), 0

    def request():
        return [Sample(ReplyOutcome.BAD if chance.random() < 0.15 else ReplyOutcome.OTHER, Reply())] * 3

    for _ in range(150):
        comparison = PairedComparison(0.05, bold=True)
        for _ in range(25):
            comparison.add([(request(), request())])
            if comparison.passed:
                convicted += 1
                break
    assert convicted <= 15  # counted reply by reply, two such requests would convict
