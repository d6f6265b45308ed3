import asyncio
import itertools
import sqlite3
import time
from contextlib import closing

import pytest

import runtape_sdk as runtape
from runtape_sdk import Budget
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.resend import Resender
from runtape_sdk.features.ablate.diagnose import Setup
from runtape_sdk.features.ablate.options import AblateOptions
from runtape_sdk.store.cache import ResultCache
from runtape_sdk.testing import text_reply
from tests.support import stories
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA


@pytest.fixture
def server():
    with ChatServer(stories.rule()) as running:
        yield running


def test_cached_samples_are_distinct_and_only_new_ones_are_paid_for(server):
    point, numbers = stories.record(server), itertools.count()
    server.rule = lambda _: text_reply(str(next(numbers)))
    first, more = point.sample(5), point.sample(8)
    assert list(more)[:5] == list(first) and len({reply.text for reply in more}) == 8
    assert (more.bill.samples, more.bill.reused, server.samples) == (3, 5, 8)
    assert point.sample(2, cache=False).bill.samples == point.sample(2, model="other").bill.samples == 2


@pytest.mark.parametrize("provider", ["accepts", "refuses", "caps", "ignores"])
def test_n_is_used_as_far_as_the_provider_takes_it(server, provider):
    def interfere(request):
        if provider == "ignores":
            request.pop("n", None)
        if request.get("n", 0) > {"refuses": 0, "caps": 4}.get(provider, 99):
            return 400, {"error": {"message": "n is not supported"}}
        return None

    point = stories.record(server)
    server.interfere = interfere
    samples = point.sample(12)
    assert samples.rate.hits == samples.bill.samples == server.samples == 12
    assert samples.bill.requests == {"accepts": 1, "caps": 4}.get(provider, 12)


@pytest.mark.parametrize("fault", [(500, {}), (429, {}, {"retry-after-ms": "1"}), (200, {"choices": []}), (200, [])])
def test_errors_are_retried_and_are_never_outcomes(server, fault):
    point, turn = stories.record(server), itertools.cycle([fault, None, None])
    server.interfere = lambda _: next(turn)
    report = point.ablate(concurrency=1)
    evidence = report.causes[0].evidence
    assert stories.named(report) == [stories.PLANTED] and report.bill.errors
    assert evidence.control.hits == evidence.control.samples and report.bill.samples == server.samples


def test_no_more_than_the_concurrency_is_in_flight(server):
    point, in_flight, seen = stories.record(server), [], []

    def interfere(request):
        in_flight.append(1)
        time.sleep(0.005)
        seen.append(len(in_flight))
        in_flight.pop()

    server.interfere = interfere
    point.ablate(concurrency=2)
    assert max(seen) <= 2


@pytest.mark.parametrize("budget", [Budget(samples=9), Budget(tokens=4000), Budget(money=0.01)])
def test_a_budget_holds_and_a_further_run_goes_on(server, budget):
    point = stories.record(server, model="gpt-4o")
    partial = point.ablate(budget=budget)
    assert (partial.verdict, partial.stopped) == ("inconclusive", "budget")
    assert all(0 < getattr(partial.bill, name) <= limit for name, limit in budget if limit)
    assert partial.suspects and partial.extra_samples > 0
    finished = point.ablate()
    assert stories.named(finished) == [stories.PLANTED]
    assert finished.bill.reused == partial.bill.samples == server.samples - finished.bill.samples


def test_money_needs_a_known_price(server):
    with pytest.raises(runtape.RuntapeError, match="price of this model is not known"):
        stories.record(server, model="gpt-99").ablate(budget=Budget(money=1))
    assert not server.requests


@pytest.mark.parametrize("stop", ["outage", "interrupted"])
def test_a_stop_gives_a_partial_report_and_the_same_call_goes_on(server, stop):
    point = stories.record(server)

    def progress(_stage, bill):
        if bill.samples >= 6 and stop == "interrupted" and not server.interfere:
            server.interfere = lambda _: None
            raise KeyboardInterrupt

    if stop == "outage":
        server.interfere = lambda _: (503, {}) if server.samples >= 6 else None
    partial = point.ablate(progress=progress, concurrency=1)
    assert (partial.verdict, partial.stopped) == ("inconclusive", stop) and "Run it again" in str(partial)
    server.interfere = None
    finished = point.ablate()
    assert stories.named(finished) == [stories.PLANTED] and finished.bill.reused >= 5  # half a pair is not kept
    assert point.ablate().bill.samples == 0


def test_cancelling_the_awaitable_twin_stops_the_spending(server):
    point = stories.record(server)
    server.interfere = lambda _: time.sleep(0.05)

    async def cancel_it():
        task = asyncio.create_task(point.ablate_async(concurrency=1))
        while not server.requests:
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_it())
    server.interfere, spent = None, server.samples
    finished = point.ablate()
    assert finished.bill.samples > 0 and finished.bill.reused >= spent - 1


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_wrong_key_or_model_is_an_error_and_not_a_verdict(server, status):
    point = stories.record(server)
    server.interfere = lambda _: (status, {"error": {"message": "Not for you."}})
    with pytest.raises(runtape.RuntapeError, match=f"HTTP {status}: Not for you"):
        point.ablate()


def test_a_dry_run_sends_nothing(server):
    report = stories.record(server, model="gpt-4o").ablate(budget=100, dry_run=True)
    assert report.bill.samples == 100 and report.bill.money > 0 and not server.requests


@pytest.mark.parametrize("options", [{"budget": -1}, {"budget": "9"}, {"alpha": 5}, {"concurrency": 0}, {"check": 3}])
def test_a_bad_option_is_named(server, options):
    with pytest.raises(runtape.RuntapeError, match=next(iter(options))):
        stories.record(server).ablate(**options)


def test_a_damaged_cache_costs_a_warning(server, store, caplog):
    point = stories.record(server)
    (store / "cache").mkdir()
    (store / "cache" / "results.sqlite").write_text("not a database, " * 99)
    assert point.sample(3).rate.hits == 3
    assert len(caplog.records) == 1


def test_the_sample_of_cache_format_1_opens(store):
    (store / "cache").mkdir(parents=True)
    with closing(sqlite3.connect(store / "cache" / "results.sqlite")) as database:
        database.executescript((DATA / "cache-format-1.sql").read_text())
    with closing(ResultCache(store)) as cache:
        assert runtape.Reply.model_validate_json(cache.get("a-key", 0)).calls[0].arguments == {"depot": 77}


def test_a_rejection_stays_in_its_own_block_also_where_a_batch_takes_several_requests_or_the_budget_ends(server):
    point, turn = stories.record(server), itertools.count(1)

    def one_at_a_time(request):
        request.pop("n", None)
        if stories.PLANTED not in str(request) and next(turn) % 3 == 0:
            return 400, {"error": {"message": "The reply was filtered."}}
        return None

    server.interfere = one_at_a_time
    with Resender(point._point) as resender, Engine(Budget(samples=21), concurrency=1, cache=False) as engine:
        setup = Setup(engine, resender, point._point, Labels(runtape.called("reroute"), engine), AblateOptions())
        planted = [i for i, leaf in enumerate(resender.context.leaves) if leaf.text == stories.PLANTED]
        seen = setup.sampler.seen
        blocks = setup.sampler.compare([seen.whole, seen.without(planted)], 5, "pairs", batch=3)
    treated = [[sample.outcome.name for sample in block[1::2]] for block in blocks]
    assert engine.stopped == "budget" and treated == [["OTHER", "OTHER", "REFUSED"]] * 4
