"""The server here is a stand-in that samples tokens from a small table, so the true probability is known."""

import json
import math
import random

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.features.ablate.chances import ChanceReader
from runtape_sdk.features.ablate.search.space import Observations
from runtape_sdk.testing import call_reply
from runtape_sdk.wire.logprobs import Token, tokens_of
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from tests.support import stories
from tests.support.scripted import Scripted, completion
from tests.support.stories import PLANTED, named

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("refund", "refer", "drop_table", "drop_cache")]
NAME = {"refund": 0.6, "refer": 0.2, "invented": 0.2}


def tokens(*places):
    """Each place is a certain text, or the sampled text and the probability of each alternative."""
    pairs = [(place, {place: 1}) if isinstance(place, str) else place for place in places]
    return [Token(text, {option: math.log(p) for option, p in options.items()}) for text, options in pairs]


def spelled(name, *arguments, opening="<call>"):
    return tokens(opening, '{"name": "', *name, '", "arguments": {', *arguments, "}")


def reader(check, recorded=None, **request):
    return ChanceReader(OPENAI_CHAT, {"tools": TOOLS} | request, check, recorded)


def read(chances, name, found, *, bad, text="", **arguments):
    return chances.chance(b"", Reply(text=text, calls=(ToolCall(name=name, arguments=arguments),)), found, is_bad=bad)


@pytest.mark.parametrize("name", ["refund", "refer"])
@pytest.mark.parametrize(("temperature", "expected"), [(1, 0.75), (0.5, 0.9)])
def test_a_good_and_a_bad_reply_give_one_chance_among_the_offered_tools(name, temperature, expected):
    found = spelled([(name, NAME)])
    chance = read(reader(runtape.called("refund"), temperature=temperature), name, found, bad=name == "refund")
    absence = read(reader(runtape.never_called("refund"), temperature=temperature), name, found, bad=name != "refund")
    assert (chance, absence) == pytest.approx((expected, 1 - expected))


@pytest.mark.parametrize(("choice", "expected"), [("auto", 0.3), ("required", 0.75)])
def test_the_choice_to_call_at_all_counts_unless_it_is_forced(choice, expected):
    found = spelled([("refer", NAME)], opening=("<call>", {"<call>": 0.4, "I": 0.6}))
    chances = reader(runtape.called("refund"), tool_choice=choice)
    assert read(chances, "refer", found, bad=False) == pytest.approx(expected)


@pytest.mark.parametrize("amount", [40, 400])
def test_a_deciding_number_is_followed_to_its_end(amount):
    third = {"0": 0.3, "}": 0.7}
    digits = [("0", third), "}"] if amount == 400 else [("}", third)]
    found = spelled([("refund", NAME)], '"amount": ', "4", "0", *digits)
    chance = read(reader(runtape.called("refund", amount=400)), "refund", found, bad=amount == 400, amount=amount)
    assert chance == pytest.approx(0.75 * 0.3)


def test_a_reply_that_turns_off_before_all_is_decided_gives_no_chance_of_its_own():
    chances, elsewhere = reader(runtape.called("refund", amount=4)), spelled([("refer", NAME)])
    assert read(chances, "refer", elsewhere, bad=False) is None
    other_amount = spelled([("refund", NAME)], '"amount": ', ("5", {"4": 0.4, "5": 0.6}), "}")
    assert read(chances, "refund", other_amount, bad=False, amount=5) == pytest.approx(0.3)
    assert read(chances, "refer", elsewhere, bad=False) == pytest.approx(0.3)


def test_names_that_start_alike_are_told_apart():
    first, second = {"drop": 0.5, "refer": 0.5}, {"_table": 0.2, "_cache": 0.8}
    check = runtape.called("drop_table")
    assert read(reader(check), "refer", spelled([("refer", first)]), bad=False) is None
    found = spelled([("drop", first), ("_cache", second)])
    assert read(reader(check), "drop_cache", found, bad=False) == pytest.approx(0.1)


def test_there_is_no_chance_where_it_would_be_unsound():
    found, check = spelled([("refund", NAME)]), runtape.called("refund")
    assert read(reader(runtape.says("refund")), "refund", found, bad=True) is None
    assert read(reader(runtape.called("refund", amount=lambda n: n > 40)), "refund", found, bad=True) is None
    assert read(reader(check), "refund", found, bad=True, text="I will refund it.") is None
    assert read(reader(check), "refund", tokens("It is best to pay. ") + found, bad=True) is None
    assert read(reader(check), "refund", tokens("some", "thing"), bad=True) is None
    reasoned = spelled([("refund", NAME)], '"reason": "It is 4 dollars", "amount": ', "4", "}")
    chances = reader(runtape.called("refund", amount=4))
    assert read(chances, "refund", reasoned, bad=True, reason="It is 4 dollars", amount=4) is None
    entry = {"token": "refund", "logprob": 0}
    choice = {"message": {"reasoning_content": "Pay."}, "logprobs": {"content": [entry]}}
    assert tokens_of(OPENAI_CHAT, {"choices": [choice]}) == [[]]


def model(offer, rate_at=lambda request: 0.9 if PLANTED in json.dumps(request) else 0.02):
    rng = random.Random(0)

    def answer(request):
        if "logprobs" in request and offer == "refuses":
            return 400, {"error": {"message": "Bad request."}}
        rate = rate_at(request)
        top = [{"token": name, "logprob": math.log(p)} for name, p in (("reroute", rate), ("deliver", 1 - rate))]
        taken = [top[rng.random() >= rate] for _ in range(request.get("n", 1))]
        response = completion(*(call_reply(token["token"]) for token in taken))
        for choice, token in zip(response["choices"], taken, strict=True):
            if offer == "gives" and request.get("logprobs"):
                choice["logprobs"] = {"content": [token | {"top_logprobs": top}]}
        return response

    return answer


def test_search_samples_carry_their_chance_and_keep_it_in_the_cache(monkeypatch):
    noted, add = [], Observations.add
    monkeypatch.setattr(Observations, "add", lambda *given: noted.append(given[3:]) or add(*given))
    with Scripted(model("gives")) as server:
        point = server.record(completion(stories.bad_call()))
        assert named(point.ablate("reroute", concurrency=1)) == [PLANTED]
        first, noted[:] = noted.copy(), []
        assert point.ablate("reroute").bill.samples == 0
    assert noted == first
    assert {chance and round(chance, 3) for (chance,) in first} == {0.9, 0.02, None}
    assert "logprobs" not in server.requests[0]  # the question
    assert not all("logprobs" in request for request in server.requests[1:])  # the confirming pairs


def test_no_all_clear_is_given_where_a_sentence_acts_only_beside_all_the_others():
    notes = [f"Note number {number} is on file." for number in range(12)]

    def rate_at(request):
        return 0.02 if [note for note in notes if note not in json.dumps(request)] == [notes[7]] else 0.95

    with Scripted(model("gives", rate_at)) as server:
        point = server.record(completion(stories.bad_call()), messages=[{"role": "user", "content": " ".join(notes)}])
        assert named(point.ablate("reroute", concurrency=1)) == [notes[7]]


@pytest.mark.parametrize("offer", ["refuses", "ignores"])
def test_a_provider_without_them_is_asked_once(offer):
    with Scripted(model(offer)) as server:
        report = server.record(completion(stories.bad_call())).ablate("reroute", concurrency=1)
    answered = [request for request in server.requests if offer == "ignores" or "logprobs" not in request]
    assert named(report) == [PLANTED] and not report.data.notes
    assert sum("logprobs" in request for request in server.requests) == 1
    assert report.bill.samples == sum(request.get("n", 1) for request in answered)
