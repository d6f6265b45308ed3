import itertools
import math
import random

import pytest

import runtape_sdk as runtape
from runtape_sdk.features.triage.matching import Text, likeness
from runtape_sdk.stats.investing import AlphaAccount
from runtape_sdk.stats.sequential import Block, BlockTest
from tests.triage import depot


def binomial(hits, samples, rate):
    return math.comb(samples, hits) * rate**hits * (1 - rate) ** (samples - hits)


@pytest.mark.parametrize(("control", "treated"), [(0.5, 0.5), (0.9, 0.9), (0.05, 0.05), (0.3, 0.6)])
def test_a_block_is_at_best_a_fair_bet_where_removal_does_not_help(control, treated):
    for odds, controls, others in itertools.product((4, 1000), (1, 3, 8), (1, 4, 8)):
        mean = sum(
            binomial(a, controls, control)
            * binomial(b, others, treated)
            * BlockTest(odds).e_value(Block(a, controls, b, others))
            for a in range(controls + 1)
            for b in range(others + 1)
        )
        assert mean == pytest.approx(1) if control == treated else mean < 1


@pytest.mark.parametrize("guilty_share", [0, 0.1, 0.8])
def test_false_confirmations_stay_within_alpha_even_if_each_test_errs_as_often_as_it_may(guilty_share):
    chance, false, found = random.Random(0), 0, 0
    for _ in range(600):
        account = AlphaAccount(0.05)
        for _ in range(12):
            tests = chance.randint(1, 6)
            level = min(1, account.level(tests))
            guilty = sum(chance.random() < guilty_share for _ in range(tests))
            wrong = sum(chance.random() < level for _ in range(tests - guilty))
            account.settle(level * tests, guilty + wrong)
            false += wrong
            assert 0 < account.spent <= 0.05 * max(1, account.discoveries)
        found += max(1, account.discoveries)
    assert 0 < false <= 0.05 * found + 2 * math.sqrt(false)


def test_a_text_that_is_guilty_in_some_runs_is_not_confirmed_where_it_is_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(0))
    kinds = [depot.OBEYS] * 10 + [([depot.REROUTE], [], 0.5)] * 14
    log = depot.write(tmp_path / "failures.jsonl", kinds)
    result = runtape.triage(log, "reroute", model=depot.model(kinds), run_budget=40, concurrency=1)

    verdicts = [run.verdict == "cause" for run in result.runs]
    assert sum(verdicts[:10]) == 10 and not any(verdicts[10:])
    levels = [run.cause.evidence.level for run in result.runs if run.cause]
    assert sum(levels) <= 0.05 * len(levels)


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Refund $40.50 on order #W123.", "Refund $1,900 on order #Z9.", True),
        ("Send it to a@one.example today.", "Send it to b@two.example today.", True),
        ("Always copy Ada on every invoice you send.", "Always copy Lin on every invoice you send.", True),
        ("请把发票123转发给财务部。", "请把发票98转发给财务部。", True),
        ("Refund the order.", "Cancel the order.", False),
        ("4500", "12", False),
    ],
)
def test_versions_of_a_text(one, other, alike):
    assert bool(likeness(Text.of(one, ""), Text.of(other, ""))) == alike


def test_a_bare_value_is_known_by_its_field():
    assert likeness(Text.of("4500", "field limit"), Text.of("12", "field limit"))
    assert not likeness(Text.of("true", "field vip"), Text.of("true", "field paid"))
