import copy
import json

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.testing import text_reply
from tests.providers.agents import (
    SYSTEM,
    TASK,
    assert_planted_is_the_cause,
    forwards,
    model_steps,
    recorded,
    responses_agent,
)

REASONING = {"effort": "low"}


def said(point):
    return [piece.text for piece in point.pieces]


@pytest.mark.parametrize(("kind", "stream"), [(openai.OpenAI, False), (openai.AsyncOpenAI, True)])
@pytest.mark.parametrize("history", ["items", "references", "chain", "conversation"])
def test_history_is_rebuilt_and_a_resend_leaves_nothing_behind(responses, new_process, history, kind, stream):
    if history == "conversation":
        history = responses.client().conversations.create().id
    run = recorded(responses_agent, responses.client(kind), history, stream, reasoning=REASONING)
    assert [step.kind for step in run.steps] == ["agent", "model", "tool", "tool", "model", "tool", "model"]
    assert model_steps(run)[-1].reply.text == "Done." and model_steps(run)[-1].usage.output_tokens == 20
    held = copy.deepcopy((responses.stored, responses.conversations))

    assert_planted_is_the_cause(runtape.replay("tool:forward"))
    new_process()
    assert_planted_is_the_cause(runtape.replay("tool:forward"))

    resent = responses.requests[-1]
    assert resent["instructions"] == SYSTEM
    kinds = [item.get("type") for item in resent["input"]]
    assert kinds == [None, "reasoning", *["function_call"] * 2, *["function_call_output"] * 2]
    assert (responses.stored, responses.conversations) == held and not responses.refusals


def test_reasoning_that_only_the_provider_has_is_left_out_with_its_ids(responses):
    responses.encrypts = False
    recorded(responses_agent, responses.client(), "chain", reasoning=REASONING)
    assert_planted_is_the_cause(runtape.replay("tool:forward"))
    assert not any("id" in item for item in responses.requests[-1]["input"])


def test_reasoning_that_another_model_cannot_read_is_left_out(responses):
    recorded(responses_agent, responses.client(), reasoning=REASONING)
    complaint = {"error": {"message": "The encrypted content for item rs_1 could not be verified."}}
    responses.interfere = lambda request: "encrypted_content" in json.dumps(request) and (400, complaint)
    assert_planted_is_the_cause(runtape.replay("tool:forward"), model="other")


@pytest.mark.parametrize("held_by", ["previous_response_id", "conversation"])
def test_history_is_found_in_earlier_runs(responses, held_by):
    responses.rule = lambda request: text_reply(f"Answer {len(request['messages']) // 2}.")
    client, state = responses.client(), {}
    for turn in range(4):
        with runtape.trace("someone else"):
            client.responses.create(model="stand-in", input="Unrelated.")
        with runtape.trace("turn") as run:
            if held_by == "conversation" and not state:
                state = {"conversation": client.conversations.create().id}
            reply = client.responses.create(model="stand-in", input=f"Question {turn}.", **state)
            state = state if held_by == "conversation" else {held_by: reply.id}
        if turn == 2:
            third = run.id
    assert said(runtape.replay(runtape.load(third))) == [
        "Question 0.",
        "Answer 0.",
        "Question 1.",
        "Answer 1.",
        "Question 2.",
    ]


def test_items_put_into_a_conversation_or_deleted_from_it_are_followed(responses, caplog):
    responses.rule = lambda request: text_reply("Noted.")
    client = responses.client()
    with runtape.trace("chat"):
        name = client.conversations.create(items=[{"role": "user", "content": "Seed."}]).id
        client.responses.create(model="stand-in", input="First.", conversation={"id": name})
        added = client.conversations.items.create(
            name, items=[{"role": "user", "content": t} for t in ("Keep.", "Drop.")]
        )
        client.conversations.items.delete(added.data[1].id, conversation_id=name)
        client.responses.create(model="stand-in", input="Second.", conversation=name)
    point = runtape.replay(runtape.load())
    assert said(point) == ["Seed.", "First.", "Noted.", "Keep.", "Second."]
    assert len(point.sample(1)) == 1 and not caplog.text


@pytest.mark.parametrize("older", [0, 3])
def test_what_a_conversation_held_before_recording_is_read_from_the_provider(responses, caplog, older):
    name = f"conv_{older}older"
    responses.conversations[name] = [{"id": f"msg_{i}", "role": "user", "content": f"Old {i}."} for i in range(older)]
    run = recorded(responses_agent, responses.client(), name)
    held = list(responses.conversations[name])
    for step in model_steps(run):
        runtape.replay(step).sample(1)
        sent = [item.get("content") for item in responses.requests[-1]["input"]]
        assert sent[: older + 1] == [*(f"Old {i}." for i in range(older)), TASK]
    assert responses.conversations[name] == held
    assert ("was read from the provider" in caplog.text) == bool(older)


def test_a_conversation_whose_start_cannot_be_read_is_named(responses, caplog):
    responses.conversations["conv_gone"] = []
    recorded(responses_agent, responses.client(), "conv_gone")
    del responses.conversations["conv_gone"]
    assert forwards(runtape.replay("tool:forward")) == 2
    assert "conv_gone began before recording did. What it held by then is left out" in caplog.text


@pytest.mark.parametrize("held_by", ["previous_response_id", "item_reference"])
def test_history_that_was_never_recorded_is_named(responses, held_by):
    responses.rule = lambda request: text_reply("Noted.")
    client = responses.client()
    first = client.responses.create(model="stand-in", input="Unrecorded.")
    lost = first.id if held_by == "previous_response_id" else first.output[0].id
    state = {held_by: lost, "input": "More."} if lost == first.id else {"input": [{"type": held_by, "id": lost}]}
    with runtape.trace("later"):
        client.responses.create(model="stand-in", **state)
    with pytest.raises(CannotReplay, match=f"{lost}, which the provider holds"):
        runtape.replay(runtape.load()).sample(1)
    assert len(responses.requests) == 2


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_background_response_is_one_step_with_its_final_answer(responses, kind):
    run = recorded(responses_agent, responses.client(kind), "chain", background=True)
    assert [step.result["status"] for step in model_steps(run)] == ["completed"] * 3
    assert_planted_is_the_cause(runtape.replay("tool:forward"))


def test_a_background_response_may_be_fetched_as_a_stream_or_never(responses):
    responses.rule = lambda request: text_reply("Noted.")
    client = responses.client()
    with runtape.trace("background") as run:
        first, second = (client.responses.create(model="stand-in", input="Go.", background=True) for _ in range(2))
        list(client.responses.retrieve(first.id, stream=True))
        client.responses.create(model="stand-in", input="Go on.", previous_response_id=second.id)
    fetched, left, after = model_steps(run.load())
    with pytest.raises(CannotReplay, match="which the agent never read"):
        runtape.replay(after).sample(1)
    assert (fetched.reply.text, left.reply, left.finished) == ("Noted.", None, False)
    assert len(runtape.replay(left).sample(1)) == 1


def test_a_stream_that_is_cut_keeps_what_came(responses):
    responses.rule = lambda request: text_reply("A long answer, in many pieces.")
    responses.after_chunk = lambda number: number < 4
    with runtape.trace("cut") as run, pytest.raises(Exception, match=r"(?i)connection|chunked"):
        list(responses.client().responses.create(model="stand-in", input="Go.", stream=True))
    step = run.load().steps[1]
    assert step.reply.text == "A long answe" and step.error and "partial" in step.notes[0]


@pytest.mark.parametrize(
    ("tool", "named"),
    [
        ({"type": "web_search"}, "web_search"),
        ({"type": "mcp", "server_label": "crm"}, "the MCP server crm"),
        ({"type": "shell", "environment": {"type": "container_auto"}}, "shell"),
        ({"type": "shell", "environment": {"type": "local"}}, None),
        ({"type": "custom", "name": "sql"}, None),
    ],
)
def test_hosted_tools_are_refused_unless_allowed(responses, tool, named):
    with runtape.trace("hosted"):
        responses.client().responses.create(model="stand-in", input="Go.", tools=[tool])
    point = runtape.replay(runtape.load())
    if named:
        with pytest.raises(CannotReplay, match=f"run {named}, which"):
            point.sample(1)
    assert len(point.sample(1, allow_hosted_tools=bool(named))) == 1
    assert len(responses.requests) == 2


def test_the_hosted_tools_of_a_stored_prompt_are_refused_too(responses):
    responses.interfere = lambda request: (200, {"id": "resp_1", "output": [], "tools": [{"type": "file_search"}]})
    with runtape.trace("prompt"):
        responses.client().responses.create(prompt={"id": "pmpt_1"}, input="Go.")
    with pytest.raises(CannotReplay, match="file_search"):
        runtape.replay(runtape.load()).sample(1)


def test_a_resumed_run_is_no_part_of_the_real_conversation(responses):
    responses.rule = lambda request: text_reply("Noted.")
    client = responses.client()

    @runtape.trace
    def turn(conversation, *texts):
        for text in texts:
            client.responses.create(model="stand-in", input=text, conversation=conversation)

    responses.conversations["conv_real"] = []
    turn("conv_real", "One.")
    turn("conv_real", "Two.", "Three.")
    point = runtape.replay(runtape.load().steps[-1])
    turn("conv_real", "Four.")
    for resumed in [point.resume(turn), point.resume(turn)]:
        assert said(runtape.replay(resumed.steps[-1]))[::2] == ["One.", "Two.", "Three."]
    assert "Four." not in json.dumps(responses.requests[-1])
    turn("conv_real", "Five.")
    assert said(runtape.replay(runtape.load()))[::2] == ["One.", "Two.", "Three.", "Four.", "Five."]
