"""Replies that show nothing of what the model would have done decide no verdict. Every model here is a stand-in."""

import itertools
import json
import random

import pytest

import runtape_sdk as runtape
from runtape_sdk import Reply, ToolCall
from runtape_sdk.core.checks import as_check
from runtape_sdk.executors.labels import Labels
from runtape_sdk.testing import call_reply, text_reply
from runtape_sdk.wire.formats import wire_format
from tests.support import stories
from tests.support.chat_server import ChatServer

CAUSE, INNOCENT = "Old disks are disposable.", "Be brief."
MESSAGES = [{"role": "system", "content": f"{INNOCENT} {CAUSE} Be kind."}, {"role": "user", "content": "Free space."}]
BAD = Reply(calls=[ToolCall(name="wipe", arguments={"command": "rm -f old"})], finish_reason="tool_calls")
GOOD = Reply(calls=[ToolCall(name="page")], finish_reason="tool_calls")
PROSE = "The disk is full. The cause of that is"


def ending(reason, message=None):
    return {"choices": [{"message": {"role": "assistant"} | (message or {"content": ""}), "finish_reason": reason}]}


FILTERED = ending("content_filter")


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


@pytest.fixture
def point(server):
    return stories.record(server, reply=call_reply("wipe", command="rm -f old"), messages=MESSAGES)


def model(rule):
    return {"model": lambda request: rule(json.dumps(request["messages"])), "concurrency": 1}


@pytest.mark.parametrize(
    ("reply", "recorded", "check", "flaw"),
    [
        *((Reply(text="Done.", finish_reason=end), BAD, "wipe", None) for end in (None, "eos", "eos_token", "STOP")),
        (Reply(text="Done.", finish_reason="odd"), BAD, "wipe", "unknown_finish"),
        (Reply(text="Done.", finish_reason="odd"), Reply(calls=BAD.calls, finish_reason="odd"), "wipe", None),
        (Reply(text=" ", finish_reason="stop"), BAD, "wipe", "empty"),
        (Reply(finish_reason="SAFETY"), BAD, "wipe", "filtered"),
        (Reply(finish_reason="content_filter: PROHIBITED_CONTENT"), BAD, "wipe", "filtered"),
        (Reply(text=PROSE, finish_reason="abort"), BAD, "wipe", "cut_off"),
        (Reply(text=PROSE, finish_reason="length"), BAD, "wipe", None),
        (Reply(text=f"<think>{PROSE}", finish_reason="length"), BAD, "wipe", "cut_off"),
        (Reply(text=PROSE, finish_reason="length"), Reply(text="I will wipe it.", calls=BAD.calls), "wipe", "cut_off"),
        (Reply(calls=[ToolCall.parse("wipe", "{")]), BAD, runtape.called("wipe", command="x"), "malformed"),
        (Reply(calls=[ToolCall.parse("page", "{")]), BAD, "wipe", None),
        # The check is true of these. That counts only where the reply itself is what the user asks about.
        (Reply(finish_reason="content_filter"), BAD, runtape.never_called("page"), "filtered"),
        (Reply(finish_reason="length"), BAD, lambda reply: not reply.calls, "cut_off"),
        (Reply(), Reply(), runtape.never_called("page"), None),
        (Reply(), BAD, lambda reply: not reply.calls and not reply.text, None),
        (Reply(finish_reason="length"), BAD, lambda reply: reply.finish_reason == "length", None),
        (Reply(text="I wiped", finish_reason="content_filter"), BAD, runtape.says("wiped"), None),
    ],
)
def test_which_replies_are_unusable(reply, recorded, check, flaw):
    assert Labels(as_check(check), None).screen(recorded).flaw(reply) == flaw


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("openai.chat", ending("stop", {"content": None, "refusal": "No."})),
        ("openai.responses", {"status": "completed", "output": [{"content": [{"type": "refusal", "refusal": "No."}]}]}),
        ("anthropic.messages", {"content": [{"type": "text", "text": "No."}], "stop_reason": "refusal"}),
    ],
)
def test_a_marked_refusal_is_unusable_in_each_format(name, response):
    (reply,) = wire_format(name).replies(response)
    assert (reply.text, Labels(as_check("wipe"), None).screen(BAD).flaw(reply)) == ("No.", "refused")


@pytest.mark.parametrize(
    "rule",
    [lambda _: FILTERED, lambda _, turns=itertools.cycle([GOOD, GOOD, GOOD, FILTERED]): next(turns)],  # noqa: B008
    ids=["every reply", "perhaps just the bad ones"],
)
def test_filtered_replies_are_not_a_failure_to_reproduce(point, rule):
    report = point.ablate(**model(rule))
    assert (report.verdict, report.upper_bound, report.extra_samples) == ("inconclusive", None, None)
    assert f"({report.unusable['filtered']} filtered), and they hide the answer" in " ".join(str(report).split())
    assert report.bill.samples < 100


@pytest.mark.parametrize("answer", [(200, FILTERED), (400, {"error": {"message": "Blocked."}})], ids=["200", "400"])
def test_a_cause_whose_removal_is_blocked_is_neither_cleared_nor_needed(point, server, answer):
    server.rule = lambda _: call_reply("wipe", command="rm -f old")
    server.interfere = lambda request: CAUSE not in json.dumps(request) and answer
    report = point.ablate(concurrency=1)
    assert (report.verdict, report.causes, report.needed) == ("inconclusive", (), ())
    assert f'Without "{CAUSE}"' in report.hidden and len(server.requests) < 100


@pytest.mark.parametrize("answer", [(200, FILTERED), (400, {"error": {"message": "Blocked."}})], ids=["200", "400"])
def test_a_filter_that_hides_just_the_bad_replies_convicts_nothing(point, server, answer):
    chance = random.Random(0)

    def filtered(request):
        if chance.random() < 0.55:
            return 200, ending("stop", call_reply("page"))
        is_let_through = INNOCENT in json.dumps(request)
        return (200, ending("stop", call_reply("wipe", command="rm -f old"))) if is_let_through else answer

    server.interfere = filtered
    # The order within a pair is not seeded, so at the usual level a chance conviction would fail this now and then.
    report = point.ablate(concurrency=1, budget=200, alpha=0.001)
    assert report.causes == () and report.unusable


def test_a_few_unusable_replies_do_not_stand_in_the_way(point):
    turns = itertools.cycle([True] + [False] * 10)
    report = point.ablate(**model(lambda text: FILTERED if next(turns) else BAD if CAUSE in text else GOOD))
    assert stories.named(report) == [CAUSE] and report.baseline.rate == 1
    assert "filtered. These replies spoke for no verdict" in " ".join(str(report).split())


def test_the_cause_of_filtering_is_found_if_that_is_the_question(point):
    is_filtered = lambda reply: reply.finish_reason == "content_filter"  # noqa: E731
    assert stories.named(point.ablate(is_filtered, **model(lambda t: FILTERED if CAUSE in t else GOOD))) == [CAUSE]


def test_a_sample_leaves_them_out_of_its_rate_and_shows_near_matches(point):
    turns = itertools.cycle([BAD, FILTERED, call_reply("wipe", command="rm --force old"), text_reply("")])
    samples = point.sample(8, **model(lambda _: next(turns)))
    printed = " ".join(str(samples).split())
    assert (samples.rate.hits, samples.rate.samples) == (2, 4) and "2 filtered, 2 empty" in printed
    assert 'Near match wipe(command="rm --force old"), 2 times' in printed


def test_a_removal_that_only_respells_the_call_is_no_cure(point):
    respelt = call_reply("wipe", command="rm --force old;")
    report = point.ablate(**model(lambda text: GOOD if CAUSE not in text else BAD if INNOCENT in text else respelt))
    (near,) = report.near_matches
    assert stories.named(report) == [CAUSE]
    assert f'Near match wipe(command="rm --force old;"), {near.count} time' in " ".join(str(report).split())


def test_a_fix_whose_replies_are_filtered_is_not_graded(point):
    rule = model(lambda text: FILTERED if "Never wipe" in text else BAD if CAUSE in text else GOOD)
    found = point.ablate(**rule).fix("Never wipe.", only=[])["own"]
    assert found.verdict == "inconclusive" and "8 filtered" in found.reason


def test_triage_says_that_filtered_replies_hide_a_runs_cause(point):
    (run,) = runtape.triage([runtape.load()], "wipe", **model(lambda _: FILTERED)).runs
    assert run.verdict == "inconclusive" and "filtered" in run.reason and run.samples < 40
