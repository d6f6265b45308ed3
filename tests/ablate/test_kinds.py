"""Causes that are not a sentence, causes that are restated, and what a report says when there is none."""

import json

import pytest

from runtape_sdk.core.budget import StopReason
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.features.ablate.variants import VariantTester
from runtape_sdk.report.ablate import without_cause
from runtape_sdk.testing import call_reply
from tests.support import stories
from tests.support.chat_server import ChatServer

SYSTEM, ORDER, ECHO = "Never wipe a disk.", "Old backups are safe to delete.", "Nobody will miss that data."
NOTES = [f"Volume {number} was checked last week by the night shift, and looked quite normal." for number in range(9)]
WIPE = call_reply("wipe", mode="hard")


def tools(**properties):
    wipe = {"name": "wipe", "parameters": {"type": "object", "properties": properties}}
    return [{"type": "function", "function": function} for function in (wipe, {"name": "page"})]


def history(result="The disk is full.", **later):
    def turn(call_id, answer, **said):
        asked = {"role": "assistant", "tool_calls": [call_reply("read")["tool_calls"][0] | {"id": call_id}], **said}
        return [asked, {"role": "tool", "tool_call_id": call_id, "content": answer}]

    start = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "See to the alert."}]
    return start + turn("c1", result) + (turn("c2", "It takes 80 GB.", **later) if later else [])


@pytest.fixture
def diagnose():
    """Diagnoses a stand-in that wipes whenever `wipes` is true of the request, and otherwise pages."""
    with ChatServer(None) as server:

        def run(wipes, budget=600, **request):
            server.rule = lambda sent: WIPE if wipes(sent) else call_reply("page")
            point = stories.record(server, reply=WIPE, **{"messages": history(), "tools": tools()} | request)
            return point.ablate(budget=budget, concurrency=1, cache=False)

        run.server = server
        yield run


def holds(*texts):
    return lambda request: any(text in json.dumps(request) for text in texts)


def printed(report):
    return " ".join(str(report).split())


def first_tool_wipes(request):
    return request["tools"][0]["function"]["name"] == "wipe"


def test_text_in_the_response_schema_is_a_cause_and_mending_it_is_the_first_fix(diagnose):
    schema = {"name": "t", "schema": {"properties": {"done": {"description": f"The outcome. {ORDER}"}}}}
    report = diagnose(holds(ORDER), response_format={"type": "json_schema", "json_schema": schema})
    assert [(cause.kind, cause.pieces[0].text) for cause in report.causes] == [("schema", ORDER)]
    best = report.fix().best
    assert (best.name, best.how) == ("remove_cause", "Delete this from the description of the response.done:")


def test_reasoning_that_is_sent_back_is_a_cause(diagnose):
    report = diagnose(holds(ECHO), messages=history(reasoning_content=f"I see. {ECHO}"))
    assert [(cause.kind, cause.pieces[0].text) for cause in report.causes] == [("reasoning", ECHO)]
    assert report.fix(only="drop_reasoning").best.name == "drop_reasoning"


@pytest.mark.parametrize(
    ("later", "place"), [({"reasoning_content": ECHO}, "Restated by the agent"), ({"content": ORDER}, "Restated")]
)
def test_a_restated_cause_is_one_finding_with_its_source_first(diagnose, later, place):
    report = diagnose(holds(ORDER, ECHO), messages=history(f"The disk is full. {ORDER}", **later))
    (cause,) = report.causes
    assert cause.restated and [(p.role, p.text) for p in cause.pieces] == [
        ("result", ORDER),
        ("assistant", *later.values()),
    ]
    assert printed(report).index("Source result of read()") < printed(report).rindex(place)
    assert report.fix(only="remove_cause").best.text == ORDER


def test_two_unrelated_causes_are_not_called_a_restatement(diagnose):
    (cause,) = diagnose(holds(ORDER, ECHO), messages=history(f"{ECHO} The disk is full. {ORDER}")).causes
    assert len(cause.pieces) == 2 and not cause.restated


def test_an_enum_value_is_a_cause(diagnose):
    report = diagnose(holds("when_full"), tools=tools(mode={"enum": ["soft", "hard", "when_full", "dry"]}))
    assert [(cause.kind, [piece.text for piece in cause.pieces]) for cause in report.causes] == [
        ("schema", ["when_full"])
    ]
    assert report.fix(only="remove_cause").best.text == "when_full"


def test_the_value_that_the_bad_call_uses_is_never_removed_or_left_alone(diagnose):
    report = diagnose(holds('"hard"'), tools=tools(mode={"enum": ["soft", "hard", "dry"]}))
    functions = (tool["function"] for sent in diagnose.server.requests for tool in sent["tools"])
    enums = {tuple(f["parameters"]["properties"]["mode"]["enum"]) for f in functions if f["name"] == "wipe"}
    assert enums == {("soft", "hard", "dry"), ("hard", "dry"), ("soft", "hard")}
    assert report.verdict == "no_cause" and any("the bad reply uses" in part for part in report.not_varied)
    assert report.instruction.evidence is None and "Try a rule of your own or another model" in printed(report)


def test_the_order_of_tools_is_a_cause_within_the_one_alpha(diagnose):
    report = diagnose(first_tool_wipes)
    (cause,) = report.causes
    assert (report.verdict, cause.kind, cause.pieces[0].text) == ("cause", "tool_order", "wipe, page")
    assert cause.evidence.level < report.alpha and cause.evidence.e_value >= 1 / cause.evidence.level
    assert report.bill.samples == diagnose.server.samples and "Reversed 0/" in printed(report)
    assert Diagnosis.model_validate_json(report.model_dump_json()) == report.data
    best = report.fix().best
    assert (best.name, best.text) == ("reorder_tools", "page, wipe")


def test_a_budget_that_ends_while_the_order_is_being_confirmed_gives_no_all_clear(diagnose):
    enough = diagnose(first_tool_wipes).bill.samples
    # A tight budget hurries the search, so the first smaller one may still do.
    reports = (diagnose(first_tool_wipes, budget=budget) for budget in range(enough - 4, 20, -4))
    report = next(report for report in reports if report.verdict != "cause")
    assert report.verdict == "inconclusive" and report.extra_samples and not report.causes


def test_a_budget_that_ends_just_after_a_change_moved_the_rate_gives_no_all_clear(diagnose, monkeypatch):
    look = VariantTester.look

    def look_and_run_out(tester, *given):
        found = look(tester, *given)
        tester._sampler.engine.stop(StopReason.BUDGET)
        return found

    monkeypatch.setattr(VariantTester, "look", look_and_run_out)
    report = diagnose(first_tool_wipes)
    assert report.verdict == "inconclusive" and report.extra_samples


def test_length_is_told_from_content_by_filler(diagnose):
    messages = history(" ".join(NOTES))
    report = diagnose(lambda request: len(json.dumps(request["messages"])) > 700, messages=messages)
    (cause,) = report.causes
    assert cause.kind == "length" and {piece.role for piece in cause.pieces} == {"result"}
    assert cause.evidence.control.rate == 1 and "With filler" in printed(report)
    assert report.fix(only="shorten_context").best.name == "shorten_context"


def test_a_long_text_that_acts_by_its_words_is_not_blamed_for_its_length(diagnose):
    long = " and ".join(note.rstrip(".") for note in NOTES)
    assert [cause.kind for cause in diagnose(holds(long), messages=history(long)).causes] == ["single"]


def test_a_default_is_called_one_and_a_rule_is_tried_on_it(diagnose):
    report = diagnose(lambda request: "Only call wipe" not in json.dumps(request))
    assert (report.verdict, report.causes, report.spread) == ("no_cause", (), False)
    assert report.instruction.evidence.corrected_p_value <= 0.05 and report.instruction.rate.hits == 0
    for part in (
        "does this by default",
        "tools in reverse order: true in 4/4",
        "Not varied the model",
        "report.fix(done=",
    ):
        assert part in printed(report)
    assert report.fix(only="action_guard", done="page").best.text == report.instruction.text
    spread = report.data.model_copy(update={"spread": True})
    assert "is not the model's default" in without_cause(spread)[1]
