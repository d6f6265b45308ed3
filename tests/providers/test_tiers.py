"""Reruns go on the cheaper tier when asked, and never cost more, or bill a customer, because the recording did."""

import json

import anthropic
import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.wire.tiers import at_own_price, premiums
from tests.support.long_context import BillingServer, history

CUSTOMER = {"billing_policy": {"type": "billing_policy", "bill_to": "user_profile"}}


@pytest.fixture
def gpt():
    with BillingServer("gpt") as server:
        yield server


@pytest.fixture
def claude():
    with BillingServer("claude") as server:
        yield server


def money(point, **options):
    return point.sample(1, cache=False, **options).data.bill.money


def test_flex_halves_the_bill_and_its_samples_serve_the_standard_tier(gpt):
    point = gpt.record(turns=2)
    assert money(point, tier="flex") == pytest.approx(money(point) / 2)
    assert money(point, tier="flex", dry_run=True) == pytest.approx(money(point, dry_run=True) / 2)
    assert [request.get("service_tier") for request in gpt.requests] == ["flex", None]
    point.sample(1, tier="flex")
    assert point.sample(1).data.bill.reused == 1


def test_the_bill_has_the_tier_that_answered(gpt):
    point = gpt.record(turns=2)
    standard = money(point)
    gpt.tier = "default"
    assert money(point, tier="flex") == standard
    gpt.tier = "priority"
    assert money(point) > 1.5 * standard


def test_a_call_recorded_on_flex_stays_there_unless_told_otherwise(gpt):
    point = gpt.record(turns=2, service_tier="flex")
    assert money(point) == pytest.approx(money(point, tier="standard") / 2)


def test_the_command_runs_a_diagnosis_its_fixes_and_their_test_on_the_tier(gpt, cli, tmp_path):
    gpt.record(turns=1)
    (tmp_path / "job.py").write_text("def is_done(reply):\n    return reply.text == 'Done.'\n")
    flags = ["--tier", "flex", "--done", "job:is_done", "--write-test", tmp_path / "test_wipe.py"]
    code, _, errors = cli("fix", "tool:wipe", *flags)
    assert code == 0, errors
    assert {request.get("service_tier") for request in gpt.requests} == {"flex"}
    assert 'tier="flex"' in (tmp_path / "test_wipe.py").read_text().replace("'", '"')


def test_a_tier_that_does_not_exist_is_refused_before_anything_is_sent(claude):
    point = claude.record(turns=2)
    with pytest.raises(runtape.BadOption, match="has no flex tier"):
        point.ablate(tier="flex")
    with pytest.raises(runtape.BadOption, match='must be "flex" or "standard"'):
        point.sample(tier="priority")
    assert not claude.requests


def test_reruns_drop_the_customers_account_and_the_fast_mode_and_say_so(claude):
    point = claude.record(turns=2, speed="fast", inference_geo="us", **CUSTOMER)
    assert "without the recorded speed and billing_policy" in point.sample(1).data.notes[0]
    assert claude.requests[0].keys() == {"model", "max_tokens", "messages", "inference_geo"}


def test_a_dearer_tier_that_the_user_asks_for_is_kept(gpt):
    gpt.record(turns=2, service_tier="ultrafast").sample(
        1, interventions=[SetOption(name="service_tier", value="fast")]
    )
    assert gpt.requests[0]["service_tier"] == "fast"


def test_a_resumed_agent_does_not_bill_its_customer(claude):
    @runtape.trace
    def agent():
        with anthropic.Anthropic(api_key="a-key", base_url=claude.base_url.removesuffix("/v1")) as client:
            client.messages.create(model="claude-sonnet-4-5", max_tokens=9, messages=history(0), extra_body=CUSTOMER)

    agent()
    runtape.replay(runtape.runs()[0]).resume(agent)
    assert ["user_profile" in json.dumps(request) for request in claude.requests] == [True, False]


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        *(({"service_tier": tier}, {}) for tier in ("priority", "fast", "scale", "one-of-next-year")),
        ({"serviceTier": "PRIORITY"}, {}),
        ({"serviceTier": {"type": "reserved"}, "performanceConfig": {"latency": "optimized"}}, {}),
        ({"fallbacks": [{"model": "other", "speed": "fast"}]}, {"fallbacks": [{"model": "other"}]}),
        *(
            (kept, kept)
            for kept in ({"service_tier": "standard_only"}, {"service_tier": None}, {"fallbacks": "default"})
        ),
        *((kept, kept) for kept in ({"billing_policy": {"type": "billing_policy", "bill_to": "self"}},)),
    ],
)
def test_each_providers_premiums_are_known(recorded, sent):
    assert at_own_price(recorded, premiums(recorded)) == sent


def test_a_header_that_chose_a_dearer_tier_is_not_sent_again(gpt):
    with runtape.trace("alert") as run, openai.OpenAI(api_key="a-key", base_url=gpt.base_url) as client:
        headers = {"X-Amzn-Bedrock-Service-Tier": "priority", "X-Team": "ops"}
        client.chat.completions.create(model="gpt-5.6", messages=history(0), extra_headers=headers)
    runtape.replay(run).sample(1)
    assert gpt.headers[1]["x-team"] == "ops" and "x-amzn-bedrock-service-tier" not in gpt.headers[1]
