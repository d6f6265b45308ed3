"""Where a model's price comes from, and what happens to a limit on money when there is none."""

import json
import re

import httpx
import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk import Budget
from runtape_sdk.core.reply import Usage
from runtape_sdk.testing import text_reply
from runtape_sdk.wire.costs import price_of
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from tests.support import stories
from tests.support.chat_server import KEY, ChatServer

HERE, GATEWAY = "http://localhost:4000/v1", "https://gateway.example/v1"
USAGE = Usage(input_tokens=1000, output_tokens=100)
GPT_4O = 0.0035


@pytest.fixture
def server():
    with ChatServer(stories.rule()) as running:
        yield running


def answer_as(model):
    choice = {"index": 0, "message": text_reply("Done."), "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return {"id": "r", "object": "chat.completion", "created": 0, "model": model, "choices": [choice], "usage": usage}


@pytest.mark.parametrize(
    ("model", "url", "price"),
    [
        ("llama3.2", HERE, 0),
        ("deepseek-r1", "http://[::1]:11434/v1", 0),
        ("gpt-oss-20b", "http://127.0.0.1:8080", 0),
        ("my-own", HERE, 0),
        ("gpt-4o", HERE, GPT_4O),
        ("openai/gpt-4o", HERE, GPT_4O),
        ("gpt-4o", GATEWAY, GPT_4O),
        ("claude-opus-99", HERE, None),
        ("my-own", GATEWAY, None),
        ("my-own", "https://localhost.example/v1", None),
    ],
)
def test_a_server_on_this_machine_is_free_unless_it_fronts_a_hosted_model(model, url, price):
    assert price_of(OPENAI_CHAT, model, url, USAGE) == (price and pytest.approx(price))


def test_a_minor_version_newer_than_the_table_is_priced_as_the_one_before_and_says_so(caplog):
    assert price_of(OPENAI_CHAT, "gpt-4.89", GATEWAY, USAGE) > 0
    assert re.search(r"gpt-4.89 is not in the price list, so it is priced as gpt-4\.\d", caplog.text)


@pytest.mark.parametrize(
    ("setting", "price"),
    [("ours=2/10", 0.003), (" other=1/1, ours = gpt-4o ", GPT_4O), ("ours=0/0", 0), ("ours=2/10/0.2/2.5", 0.003)],
)
def test_a_price_can_be_given(server, monkeypatch, setting, price):
    point = stories.record(server, model="ours")
    server.interfere = lambda _: (200, answer_as("ours"))
    monkeypatch.setenv("RUNTAPE_PRICES", setting)
    assert point.sample(1, budget=Budget(money=1)).bill.money == pytest.approx(price)


@pytest.mark.parametrize(
    "setting", ["other=1/1; ours=2/10", "other=1/1\r\nours=2/10\r\n", '"ours=2/10, other=gpt-4o"', "Ours=2/10"]
)
def test_prices_are_read_as_people_type_them(monkeypatch, setting):
    monkeypatch.setenv("RUNTAPE_PRICES", setting)
    assert price_of(OPENAI_CHAT, "ours", GATEWAY, USAGE) == pytest.approx(0.003)


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("other=1/1 ours=2/10", "has the entry 'other=1/1 ours=2/10'"),
        ("ours=input=2/10", "has the entry 'ours=input=2/10'"),
        ("ours=2/10/cached=1/1", "has the entry"),
        ("ours=2/10, ours=1/1", "more than one entry for ours"),
    ],
)
def test_an_entry_that_would_go_unused_is_refused(monkeypatch, setting, problem):
    monkeypatch.setenv("RUNTAPE_PRICES", setting)
    with pytest.raises(runtape.BadOption, match=problem):
        price_of(OPENAI_CHAT, "ours", GATEWAY, USAGE)


@pytest.mark.parametrize(
    ("entry", "model", "is_named"),
    [
        ("gpt4o", "gpt-4o", True),
        ("acme-lrge", "acme-large", True),
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("acme", "vendor/acme", True),
        ("gpt-4o", "gpt-4o-mini", False),
        ("acme-large", "gpt-4o", False),
    ],
)
def test_an_entry_that_nearly_names_the_model_gets_a_warning(monkeypatch, caplog, entry, model, is_named):
    usual = price_of(OPENAI_CHAT, model, GATEWAY, USAGE)
    monkeypatch.setenv("RUNTAPE_PRICES", f"{entry}=7/7")
    assert price_of(OPENAI_CHAT, model, GATEWAY, USAGE) == usual
    assert (f"no entry for {model}, so the one for {entry} is not used" in caplog.text) == is_named


def test_a_given_price_overrides_the_table_and_can_price_cached_tokens(monkeypatch):
    monkeypatch.setenv("RUNTAPE_PRICES", "gpt-4o=1/2/0.5")
    usage = Usage(input_tokens=3_000_000, cached_tokens=2_000_000, output_tokens=1_000_000)
    assert price_of(OPENAI_CHAT, "gpt-4o", GATEWAY, usage) == 4


@pytest.mark.parametrize("setting", ["ours", "ours=2", "ours=2/-1", "ours=nan/1", "=1/2", "ours=$2/$10", "ours=nobody"])
def test_a_price_that_cannot_be_read_is_refused_before_anything_is_sent(server, monkeypatch, setting):
    point = stories.record(server, model="ours")
    monkeypatch.setenv("RUNTAPE_PRICES", setting)
    with pytest.raises(runtape.BadOption, match=r"RUNTAPE_PRICES.*INPUT/OUTPUT"):
        point.sample(1)
    assert not server.requests


def test_an_alias_is_priced_as_the_model_that_answered_in_the_recording(server):
    server.interfere = lambda _: (200, answer_as("gpt-4o-2024-08-06"))

    @runtape.trace
    def agent():
        server.client().chat.completions.create(model="smart", messages=[{"role": "user", "content": "Plan."}])

    agent()
    run = runtape.load()
    assert runtape.replay(run.steps[-1]).sample(1, dry_run=True).bill.money == pytest.approx(GPT_4O)
    assert runtape.replay(run).resume(agent, budget=Budget(money=1)).bill.money == pytest.approx(GPT_4O)


@pytest.mark.parametrize(("deployment", "answering"), [("prod-a", "gpt-4o"), ("prod-b", "unheard-of")])
def test_an_azure_deployment_gets_one_request_to_say_which_model_it_is(deployment, answering):
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, json=answer_as(answering))

    client = openai.AzureOpenAI(
        azure_endpoint="https://ours.openai.azure.com",
        api_key=KEY,
        api_version="2024-10-21",
        http_client=httpx.Client(transport=httpx.MockTransport(answer)),
    )

    @runtape.trace(budget=Budget(money=0.005))
    def agent():
        while True:
            client.chat.completions.create(model=deployment, messages=[{"role": "user", "content": "Plan."}])

    with pytest.raises(runtape.RuntapeError, match=r"of its \$0.005" if answering == "gpt-4o" else "is not known"):
        agent()
    assert len(sent) == (2 if answering == "gpt-4o" else 1)


def test_a_limit_on_money_says_that_it_cannot_stop_a_free_model(server, caplog):
    samples = stories.record(server, model="a-local-alias").sample(3, budget=Budget(money=0))
    assert (samples.bill.samples, samples.bill.money) == (3, 0)
    assert "a-local-alias counts as free" in caplog.text and "RUNTAPE_PRICES" in caplog.text
