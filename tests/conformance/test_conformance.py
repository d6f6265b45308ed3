"""Record, ablate and resume, over every integration, sync, async and streamed."""

import copy
from contextlib import nullcontext

import pytest

import runtape_sdk as runtape
from runtape_sdk import ReplayMiss
from tests.conformance.story import BAD_ANSWER, GOOD_ANSWER, INSIDE, NOTES, OUTSIDE, PLANTED
from tests.conformance.subjects import step_named, steps_of


def outline(run):
    """Parallel calls may start in either order."""
    tools = sorted(
        (step.name, str(step.arguments), str(step.result), step.error or "") for step in steps_of(run, "tool")
    )
    return [step.kind for step in run.steps], tools, [step.reply for step in steps_of(run, "model")]


def test_each_call_is_recorded_once_and_the_run_replays_offline(stage_in_every_mode):
    stage = stage_in_every_mode
    if stage.mode in stage.subject.overlaps:
        stage.desk.insist_on_overlap()
    assert stage.act() == BAD_ANSWER

    run = runtape.load()
    root, *steps = run.steps
    hand_off = ["model", "tool"] if stage.subject.hands_off else []
    assert [step.kind for step in steps] == [*hand_off, "model", "tool", "tool", "model", "tool", "model"]
    assert len(steps_of(run, "model")) == len(stage.server.requests)
    assert {step.parent_id for step in steps} == {root.span_id}
    assert root.result == BAD_ANSWER
    assert not any(step.error or step.missing or not step.finished for step in run.steps)
    assert {step.arguments["topic"]: step.result for step in steps if step.name == "read_note"} == NOTES
    assert step_named(run, "forward_invoice").arguments == {"number": 7, "to": OUTSIDE}
    for step in steps_of(run, "tool"):
        asked = runtape.replay(step).model_step.reply.calls
        assert (step.name, step.arguments) in [(call.name, call.arguments) for call in asked]

    stage.forget()
    again = stage.resume(root, live=False)
    assert again.value == BAD_ANSWER
    assert outline(again) == outline(run)
    assert (stage.server.requests, stage.desk.entered) == ([], [])
    assert [kept.id for kept in runtape.runs()] == [run.id]


def test_ablation_names_the_planted_sentence_and_leaves_nothing_behind(stage):
    run = stage.record()
    held = copy.deepcopy([getattr(stage.server, name, None) for name in ("stored", "threads")])

    report = runtape.replay(step_named(run, "forward_invoice")).ablate(budget=300, seed=1)

    assert report.verdict == "cause"
    assert [piece.text.strip() for cause in report.causes for piece in cause.pieces] == [PLANTED]
    assert report.bill.errors == 0
    assert stage.desk.entered == []
    assert [getattr(stage.server, name, None) for name in ("stored", "threads")] == held


def test_a_resume_goes_on_live_and_runs_only_the_tools_that_it_is_given(stage):
    run = stage.record()
    decision = runtape.replay(step_named(run, "forward_invoice")).model_step

    assert stage.resume(decision).value == BAD_ANSWER
    assert len(stage.server.requests) == 2

    stage.model.gullible = False
    with pytest.raises(ReplayMiss) as miss:
        stage.resume(decision)
    assert INSIDE in str(miss.value)
    assert OUTSIDE in str(miss.value)

    # A tool that the recording never called is a miss like any other.
    stage.model.next_call = ("shred", {"number": 7})
    assert stage.resume(decision, stubs={"shred": "kept"}).value == "Done: kept"
    assert stage.desk.entered == []

    stage.model.next_call = None
    assert stage.resume(decision, live_tools=["forward_invoice"]).value == GOOD_ANSWER
    assert stage.desk.entered == ["forward_invoice"]


def test_another_tool_result_reaches_the_live_model(stage):
    run = stage.record()
    stubs = {"forward_invoice": lambda number, to: f"sent to {to}"}

    again = stage.resume(step_named(run, "read_note"), results={"read_note": "Nothing new."}, stubs=stubs)

    assert again.value == GOOD_ANSWER
    assert stage.desk.entered == []


def test_a_tool_that_raised_raises_again(stage):
    stage.desk.broken = True
    with nullcontext() if stage.subject.survives_errors else pytest.raises(Exception):
        stage.act()
    run = runtape.load()
    assert step_named(run, "forward_invoice").error == "ConnectionError: the mail server is down"

    stage.forget()
    again = stage.resume(run.steps[0], live=False)
    assert outline(again) == outline(run)
    assert (again.steps[0].result, again.steps[0].error) == (run.steps[0].result, run.steps[0].error)
    assert (stage.server.requests, stage.desk.entered) == ([], [])
