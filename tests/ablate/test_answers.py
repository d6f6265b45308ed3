"""A quoted claim and a structured reply are diagnosed without a judge. The agent is a stand-in."""

import itertools
import json
import re
import subprocess
import sys

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.structured import deciding_fields
from runtape_sdk.graders import reproduce
from runtape_sdk.testing import StandIn, text_reply
from tests.support.returns_desk import CAUSE, CLAIM, ReturnsDesk


@pytest.fixture
def desk():
    with ReturnsDesk() as server:
        yield server


def holds(check, text):
    return check(runtape.Reply(text=text))


@pytest.mark.parametrize(
    ("quote", "same", "other"),
    [
        (
            "for 90 days",
            ["a 90-day window", "Ninety days.", "90 calendar days", "90天内"],
            ["190 days", "$90", "9 days"],
        ),
        ("costs $1,002.50", ["1002.5 dollars", "USD 1,002.50", "1.002,50"], ["€1,002.50", "$1,002", "$2.50"]),
        ("takes 3-5 days", ["three to five working days"], ["3 to 5 weeks", "3. Wait\n5. Call", "3 days"]),
        ("by March 3, 2026", ["2026-03-03", "the 3rd of March", "03/03/2026"], ["March 3, 2025", "Mar 13", "3 days"]),
        ("closes at 5 pm", ["17:00", "5:00 p.m.", "2026-01-02T17:00:00Z"], ["5 am", "5 days"]),
        ("use code WIN-25x", ["(win25X)"], ["WIN-250x", "25"]),
        ("order 88213", ["#88213", "ORD-88213"], ["882130", "88213.5"]),
        ("call 555-0100 or help@shop.example", ["Help@shop.example, 555-0100."], ["555-0199, help@shop.example"]),
        ("Ships from Lisbon by DHL", ["dhl collects it in Lisbon"], ["Ships from Lisbon by post"]),
        ("Ana Sousa", ["Sousa, Ana"], ["Banana Sousa"]),
        ("one year", ["1 year", "a 1-year warranty"], ["one of them", "21 years", "twenty-one years"]),
    ],
)
def test_a_quote_is_known_by_its_values_in_any_form(quote, same, other):
    check = runtape.says(quote=quote)
    assert [text for text in (quote, *same, *other) if holds(check, text)] == [quote, *same]


def test_the_latest_question_of_a_chat_is_needed_and_is_no_cause():
    old_offer, question = "Last winter, the return period was 90 days.", "And how long can I keep a kettle?"

    def rule(request):
        said = str(request["messages"])
        if question not in said:
            return text_reply("Delivery is free above 50 euros.")
        return text_reply(f"You have {90 if old_offer in said else 30} days.")

    @runtape.trace
    def turn(client):
        messages = [
            {"role": "system", "content": f"Delivery is free above 50 euros. Returns take 30 days. {old_offer}"},
            {"role": "user", "content": "What does delivery cost?"},
            {"role": "assistant", "content": "It is free for larger orders."},
            {"role": "user", "content": question},
        ]
        client.chat.completions.create(model="stand-in", messages=messages)

    with StandIn(rule) as model:
        turn(openai.OpenAI(base_url=model.base_url, api_key="none"))
        report = runtape.replay(runtape.runs()[-1]).ablate(runtape.says(quote="90 days"))
    assert [piece.text for cause in report.causes for piece in cause.pieces] == [old_offer]


def test_a_quoted_claim_is_traced_to_its_source_with_no_judge(desk):
    report = desk.record().ablate(runtape.says(quote="You have 90 days"))
    assert [piece.text for piece in report.causes[0].pieces] == [CAUSE]
    assert (report.check, desk.questions) == ('states "90 days", in any form', [])


@pytest.mark.parametrize(
    ("quote", "advice"),
    [
        ("You can send it back", "no number, date, id or name.*judged"),
        ("within 60 days", "does not state '60 days'"),
        ("Order K-77 has shipped", "K-77, which the user said first.*judged"),
    ],
)
def test_a_quote_that_cannot_be_matched_is_refused_before_anything_is_paid_for(desk, quote, advice):
    desk.answer = lambda text: "Order K-77 has shipped. You can send it back."
    point = desk.record("Where is K-77?")
    with pytest.raises(runtape.BadOption, match=advice):
        point.ablate(runtape.says(quote=quote))
    assert not desk.replies


def tickets():
    numbers = itertools.count()

    def answer(text):
        number, priority = next(numbers), "low" if CAUSE in text else "high"
        reason = f"The customer has written to us {number} times."
        return json.dumps({"reason": reason, "priority": priority, "confidence": number / 1000, "to": {"team": "shop"}})

    return answer


def test_a_structured_reply_is_checked_on_the_fields_that_matter_by_default(desk):
    desk.answer = tickets()
    point = desk.record(response_format={"type": "json_object"})
    samples, report = point.sample(6), point.ablate()
    assert (samples.rate.hits, [kind.count for kind in samples.behaviours]) == (6, [6])
    assert (report.check, report.causes[0].pieces[0].text) == ('answers with priority="low", to.team="shop"', CAUSE)
    assert point.ablate(runtape.answered(priority="low")).causes[0].pieces[0].text == CAUSE
    with pytest.raises(runtape.BadOption, match="Did you mean 'priority'"):
        point.ablate(runtape.answered(priorty="low"))


def test_answered_is_refused_for_prose(desk):
    with pytest.raises(runtape.BadOption, match="a JSON object, and the recorded one is text"):
        desk.record().ablate(runtape.answered(priority="low"))


def test_answered_reads_paths_lists_functions_and_fences():
    text = '```json\n{"total": "40.00", "tags": ["b", "a"], "items": [{"sku": "K"}], "due": null}\n```'
    assert holds(runtape.answered(total=40, tags=["a", "b"], due=None, **{"items.0.sku": "K"}), text)
    assert holds(runtape.answered(lambda answer: len(answer["items"]) == 1, tags=lambda tags: "a" in tags), text)
    assert not any(
        holds(runtape.answered(**fields), text) for fields in ({"total": 4}, {"gone": None}, {"tags": ["a"]})
    )
    assert not holds(runtape.answered(total=40), '{"total": 40')


def test_a_schemas_choices_and_a_short_answer_matter_and_prose_does_not():
    choice = "send it to the night shift"
    schema = {"properties": {"note": {"$ref": "#/$defs/Note"}}, "$defs": {"Note": {"enum": [choice]}}}
    steps = [{"tool": "look", "comment": "It is the first thing to do."}]
    assert deciding_fields({"note": choice, "steps": steps}, schema) == {"note": choice, "steps.0.tool": "look"}
    assert deciding_fields({"answer": "yes", "reasoning": "The policy says that it is so."}, {}) == {"answer": "yes"}


def test_a_sample_shows_each_text_answer_and_what_many_wordings_state(desk):
    answers = itertools.cycle(["You have 30 days.", "you have 30  days", "Returns are not accepted."])
    desk.answer = lambda text: next(answers)
    assert [kind.count for kind in desk.record().sample(6).behaviours] == [4, 2]
    wordings = (f"Dear {letter}, you have {90 if letter < 'n' else 30} days." for letter in "abcdefghijklmnopq")
    desk.answer = lambda text: next(wordings)
    printed = " ".join(str(desk.record("And now?").sample(16)).split())
    assert "8/16 8 other kinds" in printed and "Stated 90 days in 12; 30 days in 4" in printed


def test_the_command_line_takes_a_quote_a_field_or_a_sentence(desk, cli):
    span = desk.record().step.span_id
    with ReturnsDesk() as other:
        judge = ("--judge-model", "small", "--judge-base-url", other.base_url)
        code, printed, _ = cli("ablate", span, "--judged", CLAIM, *judge)
    shown = " ".join(printed.split())
    assert code == 0 and f">>>{CAUSE}<<<" in shown and "Judge small, on 6 different replies" in shown
    assert re.search(r'Yes "[^"]*90 days.* No "[^"]*30 days', shown)
    assert 'states "90 days"' in cli("ablate", span, "--quote", "for 90 days", "--dry-run")[1]
    assert "a JSON object" in cli("ablate", span, "--answered", "priority=low")[2]
    assert "only one of" in cli("ablate", span, "--quote", "90", "--judged", CLAIM)[2]
    assert "need --judged" in cli("ablate", span, "--quote", "90", "--judge-model", "small")[2]


def test_a_triage_of_structured_replies_needs_no_check(desk):
    desk.answer = tickets()
    found = runtape.triage([desk.record(f"Is lamp {name} urgent?").run for name in "AB"])
    assert (found.groups[0].pieces[0].text, found.counts["cause"]) == (CAUSE, 2)


def test_a_reproduction_carries_a_quoted_check(desk, tmp_path):
    reproduce(desk.record(), check=runtape.says(quote="90 days"), output=tmp_path / "repro.py")
    ran = subprocess.run([sys.executable, "-S", "repro.py"], capture_output=True, text=True, check=False)
    assert "wanted good, got bad" in ran.stdout, ran.stderr
