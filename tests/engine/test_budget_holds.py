"""A budget of tokens or money is passed by at most one request, whatever a stand-in model does."""

import asyncio
import itertools
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk import Budget
from runtape_sdk.core.errors import Lost
from runtape_sdk.core.interventions import AddRule
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.resend import Resender
from runtape_sdk.executors.transport import Delivery
from runtape_sdk.testing import text_reply
from tests.support import stories
from tests.support.chat_server import KEY, ChatServer

INPUT, OUTPUT = 5e-6, 30e-6  # what a token of gpt-5.5 costs
MODELS_LIMIT = 128_000


class Reasoner:
    """A stand-in provider that keeps its own account. From request `late` on, it reasons a hundred times as long."""

    def __init__(self, lengths=(20,), late=10**9, batch=16, silent=0.0, lost=0.0, seconds=0.0005):
        self.lengths, self.late, self.batch = itertools.cycle(lengths), late, batch
        self.silent, self.lost = silent, lost
        self.seconds, self.chance, self.lock = seconds, random.Random(0), threading.Lock()
        self.bills, self.requests, self.in_flight, self.widest = [], [], 0, 0

    def answer(self, request, count):
        limit, count = request.get("max_completion_tokens", MODELS_LIMIT), min(count, self.batch)
        with self.lock:
            factor = 100 if len(self.bills) >= self.late else 1
            read = len(json.dumps(request)) // 3
            written = sum(min(limit, next(self.lengths) * factor) for _ in range(count))
            self.bills.append({"tokens": read + written, "money": read * INPUT + written * OUTPUT})
            self.requests.append((request, count))
            self.in_flight += 1
            self.widest = max(self.widest, self.in_flight)
            is_silent, is_lost = self.chance.random() < self.silent, self.chance.random() < self.lost
        time.sleep(self.seconds)  # so that requests overlap
        with self.lock:
            self.in_flight -= 1
        if is_lost:
            raise Lost("The answer never came.")
        choices = [{"index": i, "message": text_reply("Done."), "finish_reason": "stop"} for i in range(count)]
        usage = {} if is_silent else {"usage": {"prompt_tokens": read, "completion_tokens": written}}
        return {"id": "r", "object": "chat.completion", "model": request["model"], "choices": choices} | usage

    def serve(self, request):
        return 200, self.answer(request, request.get("n", 1))

    def passed_by_more_than_one_request(self, budget):
        name, limit = next((name, limit) for name, limit in budget if limit is not None)
        costs = [bill[name] for bill in self.bills]
        return sum(costs) - max(costs, default=0) > limit


@pytest.fixture
def server():
    with ChatServer(stories.rule()) as running:
        yield running


def test_no_budget_is_passed_by_more_than_one_request(server, monkeypatch):
    limits = {None: {}, 3000: {"max_completion_tokens": 3000}}
    points = {limit: stories.record(server, model="gpt-5.5", **fields) for limit, fields in limits.items()}
    current = []
    monkeypatch.setattr(Delivery, "_send_batch", lambda _, request, n: (current[-1].answer(request, n), n))

    @settings(max_examples=60)
    @given(
        budget=st.floats(0.01, 1).map(lambda x: Budget(money=x))
        | st.integers(2500, 60_000).map(lambda x: Budget(tokens=x)),
        limit=st.sampled_from(list(limits)),
        concurrency=st.integers(1, 8),
        work=st.sampled_from(["samples", "blocks", "children"]),
        model=st.fixed_dictionaries(
            {
                "lengths": st.lists(st.integers(1, 1200), min_size=1, max_size=4),
                "late": st.integers(0, 12),
                "batch": st.sampled_from([1, 3, 16]),
                "silent": st.sampled_from([0, 0, 0.3, 1]),
                "lost": st.sampled_from([0, 0, 0.2]),
            }
        ),
    )
    @example(Budget(money=0.3), 3000, 8, "blocks", {"lengths": [30], "late": 8})
    @example(Budget(money=0.3), 3000, 8, "children", {"lengths": [3000], "silent": 1})
    @example(Budget(tokens=9000), 3000, 1, "blocks", {"lengths": [3000], "lost": 0.9})
    def holds(budget, limit, concurrency, work, model):
        current.append(provider := Reasoner(**model))
        resender = Resender(points[limit]._point)
        arms = [resender.trial(), resender.trial([AddRule(text="Think first.")])]
        with resender, Engine(budget, concurrency=concurrency, cache=False) as engine, suppress(Stopped):
            children = [engine.child(name, 100) for name in "abc"]

            def in_child(child):
                with suppress(Stopped):
                    child.blocks(arms, 5)

            if work == "children":
                engine.each([lambda child=child: in_child(child) for child in children])
            else:
                engine.blocks(arms, 12) if work == "blocks" else engine.sample([(arm, 20) for arm in arms])
        assert not provider.passed_by_more_than_one_request(budget)
        # Sending nothing, or stopping with money to spare for every worst case, would hold too.
        assert engine.stopped or sum(count for _, count in provider.requests) >= 24
        assert provider.bills or budget.money

    holds()


def test_another_models_cost_is_learned_from_one_reply_before_a_batch_is_sent(server):
    point, provider = stories.record(server, model="gpt-4.1"), Reasoner([2000])
    server.interfere = provider.serve
    samples = point.sample(100, model="gpt-5.5", budget=Budget(money=1))
    counts = [count for _, count in provider.requests]
    assert samples.stopped == "budget" and counts[0] == 1 and max(counts) > 1
    assert 0.9 < samples.bill.money <= 1
    assert samples.bill.money == pytest.approx(sum(bill["money"] for bill in provider.bills))


@pytest.mark.parametrize(
    ("budget", "fields", "is_wide"),
    [
        (Budget(samples=50), {}, True),
        (Budget(money=1), {}, False),
        (Budget(money=1), {"max_completion_tokens": 500}, True),
    ],
)
def test_requests_go_together_as_far_as_their_output_limits_fit(server, budget, fields, is_wide):
    point, provider = stories.record(server, model="gpt-5.5", **fields), Reasoner(seconds=0.03)
    server.interfere = provider.serve
    resender = Resender(point._point)
    with resender, Engine(budget, cache=False) as engine:
        assert len(engine.blocks([resender.trial(), resender.trial([AddRule(text="Think.")])], 3)) == 3
    assert (provider.widest > 1) == is_wide


def test_blocks_that_go_one_request_at_a_time_keep_their_random_order(server, monkeypatch):
    point, provider = stories.record(server, model="gpt-5.5"), Reasoner(seconds=0)
    monkeypatch.setattr(Delivery, "_send_batch", lambda _, request, n: (provider.answer(request, n), n))
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(1))
    resender = Resender(point._point)
    short, long = resender.trial(), resender.trial([AddRule(text="Think first. " * 50)])
    with resender, Engine(Budget(money=3), cache=False) as engine:
        for _ in range(60):
            engine.blocks([short, long], 1)
    first = Counter("Think first" in json.dumps(request) for request, _ in provider.requests[::2])
    assert provider.widest == 1 and min(first[True], first[False]) >= 18


@pytest.mark.parametrize(("model", "is_counted_at_its_limit"), [("gpt-5.5", True), ("gpt-4o", False)])
def test_a_reply_without_usage_counts_at_its_limit_if_the_model_can_reason(server, model, is_counted_at_its_limit):
    point = stories.record(server, model=model, max_completion_tokens=4000)
    server.interfere = Reasoner(silent=1, batch=1).serve
    samples = point.sample(12, budget=Budget(money=0.3))
    assert samples.bill.tokens_estimated and samples.bill.money < 0.1
    assert (samples.stopped == "budget") == is_counted_at_its_limit
    assert any("reported no usage" in note for note in samples.notes) == is_counted_at_its_limit


def test_a_sample_that_was_paid_for_under_one_budget_is_free_under_another(server):
    point = stories.record(server, model="gpt-5.5")
    assert point.sample(5, budget=Budget(money=1)).bill.samples == 5
    assert point.sample(5).bill.reused == 5


def ask(client):
    return client.chat.completions.create(model="gpt-5.5", messages=[{"role": "user", "content": "Plan."}])


@pytest.mark.parametrize("way", ["threads", "tasks", "sync clients in loops"])
@pytest.mark.parametrize(("length", "calls"), [(20, 4), (20_000, 1)])
def test_the_calls_that_a_replayed_agent_makes_at_once_take_turns(server, way, length, calls):
    @runtape.trace
    def with_threads():
        client = server.client()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: ask(client) if way == "threads" else asyncio.run(in_loop(client)), range(4)))

    async def in_loop(client):
        ask(client)

    @runtape.trace
    async def with_tasks():
        async with openai.AsyncOpenAI(base_url=server.base_url, api_key=KEY) as client:
            await asyncio.gather(*(ask(client) for _ in range(4)))

    asyncio.run(with_tasks()) if way == "tasks" else with_threads()
    provider = Reasoner([length], seconds=0.02)
    server.interfere = provider.serve
    agent = with_tasks if way == "tasks" else with_threads
    resumed = runtape.replay(runtape.load()).resume(agent, budget=Budget(money=0.25))
    assert (len(provider.bills), provider.widest) == (calls, 1)
    assert resumed.stopped == (None if calls == 4 else "budget")


def test_a_sync_call_that_cannot_wait_for_its_own_event_loop_stops_the_replay(server):
    @runtape.trace
    async def agent():
        async def blocking():
            while not server.requests:
                await asyncio.sleep(0.001)
            try:
                ask(server.client())
            finally:
                was_tried.set()

        async with openai.AsyncOpenAI(base_url=server.base_url, api_key=KEY) as client:
            await asyncio.gather(ask(client), blocking())

    provider, was_tried = Reasoner([20_000]), threading.Event()
    asyncio.run(agent())
    server.requests.clear()
    was_tried.clear()
    server.interfere = lambda request: (provider.serve(request), was_tried.wait(5))[0]
    resumed = runtape.replay(runtape.load()).resume(agent, budget=Budget(money=0.25))
    assert resumed.stopped == "budget" and len(server.requests) == 1
    assert "Use an async client" in " ".join(resumed.notes)


def test_a_live_call_that_timed_out_is_not_tried_again_beyond_the_budget(server):
    timeout = [10]

    @runtape.trace
    def agent():
        ask(openai.OpenAI(base_url=server.base_url, api_key=KEY, timeout=timeout[0], max_retries=2))

    agent()
    provider, timeout[0] = Reasoner([20_000], seconds=0.5), 0.1
    server.interfere = provider.serve
    resumed = runtape.replay(runtape.load()).resume(agent, budget=Budget(money=0.25))
    assert resumed.stopped == "budget" and len(provider.bills) <= 1
    assert any("lost or reported no usage" in note for note in resumed.notes)
