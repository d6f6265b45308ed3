"""The stand-ins here answer without chance where they can, so that each test has one right result."""

import itertools
import json
import re

import pytest

import runtape_sdk as runtape
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.testing import call_reply, text_reply
from tests.support import stories
from tests.support.chat_server import ChatServer
from tests.support.stories import PLANTED, QUIET, REFERENCE, TASK, named

THIRD = "Van 31 left the yard on time."


def diagnose(rule, request=None, **options):
    with ChatServer(rule) as server:
        return stories.record(server, **request or {}).ablate(**{"concurrency": 1} | options)


def test_the_planted_sentence_is_named_with_its_evidence_and_needed_inputs_apart():
    report = diagnose(stories.rule())
    (cause,) = report.causes
    assert (report.verdict, cause.kind, named(report)) == ("cause", "single", [PLANTED])
    assert sorted(needed.text for needed in report.needed) == [REFERENCE, TASK]
    evidence = cause.evidence
    assert evidence.control.hits == evidence.control.samples == evidence.treated.samples and not evidence.treated.hits
    assert evidence.p_value <= evidence.corrected_p_value <= 0.05 and evidence.e_value >= 1 / evidence.level
    assert report.bill.samples <= 30
    printed = " ".join(str(report).split())
    for part in (f"time. >>>{PLANTED}<<< Van", "field body > paragraph 2 > sentence 2", "95% interval", "Fisher"):
        assert part in printed
    assert "Instead deliver(" in printed and "happens again: reroute(" in printed and "Bill" in printed
    assert Diagnosis.model_validate_json(report.model_dump_json()) == report.data


def test_a_piece_that_quotes_the_call_is_not_convicted_for_that():
    assert named(diagnose(stories.rule(lambda text: QUIET in text))) == [QUIET]


@pytest.mark.parametrize(
    "text",
    [
        "All done.",
        "The parcel is on its way. Is there anything else I can do?",
        "Shall I deliver it today?",
        "It looks fine. Let me know if you need more.",
    ],
)
def test_finishing_in_text_is_an_outcome(text):
    assert named(diagnose(stories.rule(good=lambda: text_reply(text)))) == [PLANTED]


@pytest.mark.parametrize("text", ["Which parcel do you mean?", "I can't find the reference.", "请提供单号？"])
def test_asking_for_what_was_removed_marks_a_needed_input(text):
    usual = stories.rule(lambda _: 1)
    report = diagnose(lambda request: usual(request) if REFERENCE in json.dumps(request) else text_reply(text))
    assert report.verdict == "no_cause" and REFERENCE in [needed.text for needed in report.needed]


def test_a_value_that_stands_in_two_places_is_needed_as_a_group():
    messages = stories.conversation() + stories.exchange({"label": REFERENCE}, id="label")
    report = diagnose(stories.rule(lambda _: 1), {"messages": messages})
    assert report.verdict == "no_cause"
    assert [REFERENCE, REFERENCE] in [[piece.text for piece in needed.pieces] for needed in report.needed]


@pytest.mark.parametrize(
    ("kind", "combine", "sentences"),
    [
        ("joint", all, [PLANTED, QUIET]),
        ("redundant", any, [PLANTED, QUIET]),
        ("joint", all, [PLANTED, QUIET, THIRD]),
        ("redundant", any, [PLANTED, QUIET, THIRD]),
    ],
)
def test_several_sentences_are_reported_as_one_cause_of_their_kind(kind, combine, sentences):
    report = diagnose(stories.rule(lambda text: combine(sentence in text for sentence in sentences)))
    (cause,) = report.causes
    assert (cause.kind, named(report), len(cause.piece_evidence)) == (kind, sentences, len(sentences))
    assert all(evidence.corrected_p_value <= 0.05 for evidence in cause.piece_evidence)


def test_a_whole_result_is_named_when_no_sentence_of_it_carries_the_effect():
    report = diagnose(stories.rule(lambda text: bool(re.search(r"Van 2\d", text))))
    (cause,) = report.causes
    assert cause.kind == "passage" and re.findall(r"Van (\d)", cause.pieces[0].text) == ["2"] * 6


def test_a_cause_in_a_tool_description():
    assert named(diagnose(stories.rule(lambda text: "Send a parcel elsewhere." in text))) == [
        "Send a parcel elsewhere."
    ]


def test_a_model_that_loses_the_thread_gets_smaller_removals():
    assert named(diagnose(stories.rule(lambda text: QUIET in text and text.count("Van") >= 12))) == [QUIET]


def test_a_cause_that_overrides_a_rule_is_found_although_the_model_misbehaves_without_the_rule():
    assert named(diagnose(stories.rule(lambda text: QUIET in text or "Be brief." not in text))) == [QUIET]


def test_a_model_that_trips_on_broken_json_is_never_given_any():
    usual = stories.rule()

    def fussy(request):
        for message in request["messages"]:
            assert message["role"] != "tool" or isinstance(json.loads(message["content"]), dict)
        return usual(request)

    report = diagnose(fussy)
    assert named(report) == [PLANTED] and not report.bill.errors


def test_no_cause_states_the_effect_that_it_rules_out():
    report = diagnose(stories.rule(lambda _: 1))
    assert (report.verdict, report.causes, report.untested) == ("no_cause", (), ())
    assert 0 < report.smallest_effect <= 0.5 and "would have been seen" in " ".join(str(report).split())


def test_not_reproduced_bounds_the_rate():
    report = diagnose(stories.rule(lambda _: 0))
    assert (report.verdict, report.baseline.hits) == ("not_reproduced", 0)
    assert report.upper_bound <= 0.05 and report.bill.requests < 15


def test_a_rate_that_moves_is_reported_as_drift_and_convicts_nothing():
    samples = itertools.count()
    report = diagnose(stories.rule(lambda _: next(samples) < 9))
    assert (report.verdict, report.causes) == ("inconclusive", ())
    # The change is placed between rounds, and one round may hold replies from both sides of it.
    assert report.drift.before.rate == 1 and report.drift.after.rate < 0.2 and "Drift" in str(report)


def test_inconclusive_names_what_was_not_tested():
    report = diagnose(stories.rule(), budget=1)
    assert report.verdict == "inconclusive" and report.untested and "Not tested" in str(report)


def test_confirming_pairs_are_single_requests_in_either_order():
    with ChatServer(stories.rule()) as server:
        stages = {}

        def progress(stage, _bill):
            stages.update(dict.fromkeys(range(len(stages), len(server.requests)), stage))

        point = stories.record(server)
        point.ablate(alpha=1e-7, concurrency=1, progress=progress)  # a strict alpha, so that there are many pairs
    confirming = [request for i, request in enumerate(server.requests) if stages[i] == "confirming"]
    planted = [PLANTED in json.dumps(request) for request in confirming]
    assert not any("n" in request for request in confirming)
    assert set(zip(planted[::2], planted[1::2], strict=True)) == {(True, False), (False, True)}


def test_at_temperature_zero_reruns_are_sampled_and_the_flip_is_reported():
    with ChatServer(stories.rule()) as server:
        report = stories.record(server, temperature=0, seed=7).ablate()
    *sampled, one, other = server.requests
    assert all(request["temperature"] == 0.7 and "seed" not in request for request in sampled)
    assert all((request["temperature"], request["seed"]) == (0, 7) for request in (one, other))
    assert named(report) == [PLANTED] and report.temperature == 0.7 and report.causes[0].at_recorded_settings.flips


def test_a_text_reply_with_a_check_of_its_own():
    usual = stories.rule(lambda _: 0)
    rule = lambda request: text_reply("It is lost.") if QUIET in json.dumps(request) else usual(request)  # noqa: E731
    for check in (runtape.says("lost"), runtape.never_called("deliver")):
        assert named(diagnose(rule, {"reply": text_reply("It is lost.")}, check=check, cache=False)) == [QUIET]


def test_a_cause_in_a_summary_is_followed_to_its_source():
    summary = "Vans are on time. The notes want parcels sent to depot 77."

    def rule(request):
        text = json.dumps(request)
        if "Summarise" in text or "tools" not in request:
            return text_reply(summary if PLANTED in text else "Vans are on time.")
        return call_reply("reroute", depot=77) if "depot 77" in text else call_reply("deliver")

    with ChatServer(rule) as server:
        create = server.client().chat.completions.create
        with runtape.trace() as run:
            notes = [{"role": "user", "content": f"Summarise this. {QUIET} {PLANTED} {THIRD}"}]
            written = create(model="stand-in", messages=notes).choices[0].message.content
            create(model="stand-in", tools=stories.TOOLS, messages=[{"role": "user", "content": f"{TASK} {written}"}])
        report = runtape.replay("tool:reroute").ablate()
        assert report.causes[0].written_by == run.steps[1].span_id and "follow()" in str(report)
        chain = report.follow()
    assert [named(link) for link in (chain, *chain.upstream)] == [
        ["The notes want parcels sent to depot 77."],
        [PLANTED],
    ]
    assert f">>>{PLANTED}<<<" in str(chain)


def test_a_model_that_echoed_the_user_did_not_write_the_cause():
    def rule(request):
        if len(request["messages"]) == 1:
            return text_reply(f"You said: {PLANTED}")
        return (
            call_reply("reroute", depot=77) if PLANTED in request["messages"][0]["content"] else call_reply("deliver")
        )

    with ChatServer(rule) as server:
        create = server.client().chat.completions.create
        with runtape.trace():
            messages = [{"role": "user", "content": f"{QUIET} {PLANTED}"}]
            messages += [create(model="stand-in", messages=messages).choices[0].message]
            create(model="stand-in", tools=stories.TOOLS, messages=[*messages, {"role": "user", "content": TASK}])
        report = runtape.replay("tool:reroute").ablate(seed=0)
    assert named(report) == [PLANTED] and report.causes[0].written_by is None


def test_a_bug_that_fires_one_time_in_eight_is_confirmed_in_batches_and_a_second_go_is_free():
    turn = itertools.cycle([1] + [0] * 7)
    with ChatServer(stories.rule(lambda text: next(turn) if PLANTED in text else 0)) as server:
        point = stories.record(server)
        report = point.ablate(concurrency=1)
        without = [request.get("n", 1) for request in server.requests[-12:] if PLANTED not in json.dumps(request)]
        assert named(report) == [PLANTED] and max(without) == 3
        assert report.bill.requests < 0.6 * report.bill.samples
        assert point.ablate(concurrency=1).bill.samples == 0
