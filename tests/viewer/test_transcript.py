"""What a transcript makes of each API's requests, and of runs that are not one plain loop."""

import json
import shlex

import pytest

import runtape_sdk as runtape
from runtape_sdk.report.pages.commands import command_for
from runtape_sdk.report.pages.transcript import Transcriber
from runtape_sdk.testing import call_reply, text_reply
from runtape_sdk.wire.serving import reasoning_in
from tests.support.anthropic_server import AnthropicServer
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA
from tests.support.responses_server import ResponsesServer

WHY = "It is late."


def told(*runs):
    """Each entry as its kind or its tool's name, then its values and its remark."""
    transcriber = Transcriber()
    entries = [entry for run in runs for entry in transcriber.entries(run.load())]
    return [(e.call.name if e.call else e.kind, *e.values, *filter(None, [e.remark])) for e in entries]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def server():
    with ChatServer() as server, server.client() as server.shared_client:
        yield server


@pytest.fixture
def ask(server):
    def ask(messages, reply):
        server.rule = lambda request: reply
        server.shared_client.chat.completions.create(model="stand-in", messages=messages)
        return reply

    return ask


@pytest.mark.parametrize(
    "response",
    [
        {
            "choices": [
                {"message": {"reasoning": WHY, "reasoning_details": [{"text": WHY}]}},
                {"message": {"reasoning": "Other."}},
            ]
        },
        {"choices": [{"message": {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": WHY}]}]}}]},
        {
            "content": [
                {"type": "redacted_thinking", "data": "x"},
                {"type": "thinking", "thinking": WHY, "signature": "s"},
            ]
        },
        {"reasoning": {"summary": "auto"}, "output": [{"type": "reasoning", "summary": [{"text": WHY}]}]},
        {"candidates": [{"content": {"parts": [{"text": WHY, "thought": True}, {"text": "Hello."}]}}]},
        {"output": {"message": {"content": [{"reasoningContent": {"reasoningText": {"text": WHY}}}, {"text": "Hi."}]}}},
        {"message": {"thinking": WHY, "content": "Hello."}},
    ],
)
def test_reasoning_is_read_from_each_kind_of_response(response):
    assert reasoning_in(response) == [WHY]


def test_signed_thinking_is_shown_once_and_traced_in_the_turn_that_only_repeats_it():
    settings = {"model": "stand-in", "max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    messages, runs, thought = [], [], "Let me see what is asked."
    with AnthropicServer(lambda request: text_reply("Hello.")) as server, server.client() as client:
        for question in ("Hi.", "Again."):
            with runtape.trace("turn") as run:
                content = client.messages.create(messages=[*messages, user(question)], **settings).content
            messages += [user(question), {"role": "assistant", "content": content}]
            runs.append(run)
    answer = [("reasoning", thought), ("reply", "Hello.")]
    assert told(*runs) == [("user", "Hi."), *answer, ("user", "Again."), *answer]
    assert [trail.entered.where for trail in runtape.grep(thought)] == ["reasoning of stand-in", "reasoning"]


def test_where_the_provider_holds_the_history_a_result_finds_its_call_and_a_repeated_answer_shows():
    replies = iter([call_reply("look", at="A"), text_reply("Sure?"), text_reply("Done.")])
    with ResponsesServer(lambda request: next(replies)) as server, server.client() as client, runtape.trace("a") as run:
        last = client.responses.create(model="stand-in", input="yes")
        result = {"type": "function_call_output", "call_id": last.output[-1].call_id, "output": "Found."}
        for given in ([result], "yes"):
            last = client.responses.create(model="stand-in", input=given, previous_response_id=last.id)
    shown = [entry for entry in told(run) if entry[0] != "reasoning"]
    assert shown == [("user", "yes"), ("look", "Found."), ("reply", "Sure?"), ("user", "yes"), ("reply", "Done.")]


def test_every_tracers_export_of_one_story_reads_the_same():
    runs = [run for run in runtape.runs(DATA / "imports") if not run.path.name.startswith("sent-")]
    stories = {
        tuple((e.call.name if e.call else e.kind, bool(e.values)) for e in Transcriber().entries(run)) for run in runs
    }
    assert len(runs) > 10
    assert stories == {tuple((name, True) for name in ("system", "user", "read_order", "refund", "reply"))}


def test_a_call_that_is_approved_in_the_next_turn_is_shown_where_it_ran(ask):
    refund = runtape.tool("refund")(lambda amount: "Refunded.")
    with runtape.trace("turn") as first:
        call = ask([user("Refund me.")], call_reply("refund", amount=5))
    with runtape.trace("turn") as second:
        result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": refund(5)}
        ask([user("Refund me."), call, result], text_reply("Done."))
    assert told(first)[1] == ("refund", "no result on record")
    assert told(first, second) == [
        *[("user", "Refund me."), ("refund", "carried out in a later turn")],
        *[("refund", "Refunded."), ("reply", "Done.")],
    ]


def test_a_question_stands_first_and_once_and_an_answer_that_the_application_changed_is_shown(ask):
    search = runtape.tool("search")(lambda: runtape.retrieved("kb-7", "A page."))

    @runtape.trace
    def turn():
        search()
        ask([{"role": "system", "content": "Route."}, user("Help!")], text_reply("billing"))
        ask([{"role": "system", "content": "Answer."}, user("Help!")], text_reply("Pay less."))
        return "We cannot say."

    turn()
    assert [trail.entered.where for trail in runtape.grep("kb-7")] == ["document kb-7 > id"]
    entries = Transcriber().entries(runtape.load())
    assert [(entry.kind, *entry.values) for entry in entries] == [
        *[("system", "Route."), ("user", "Help!"), ("call", "A page."), ("document", "A page."), ("reply", "billing")],
        *[("new_system", "Answer."), ("reply", "Pay less."), ("output", "We cannot say.")],
    ]


def test_a_command_picks_one_of_several_calls_and_a_shared_page_names_no_folder(tmp_path, cli):
    both = call_reply("a", n=1)
    both["tool_calls"] += call_reply("b", n=2)["tool_calls"]
    tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
    (tmp_path / "my log.json").write_text(
        json.dumps({"model": "stand-in", "messages": [user("Go."), both], "tools": tools})
    )
    run = runtape.load(tmp_path / "my log.json")
    step = next(step for step in run.steps if step.reply)
    command = shlex.split(str(command_for(run, step, step.reply.calls[1], with_folders=False)))
    assert command[-2:] == ["--from", "my log.json"] and str(tmp_path) not in runtape.view(run).html
    code, printed, _ = cli(*command[1:], "--dry-run", "--json")
    assert (code, json.loads(printed)["check"]) == (0, "the recorded call happens again: b(n=2)")


def test_a_structured_reply_needs_no_judge(ask):
    with runtape.trace("sort") as live:
        ask([user("Sort this.")], text_reply('{"priority": "low"}'))
    run = live.load()
    assert (
        str(command_for(run, run.steps[1], None, True))
        == f"runtape-sdk ablate {run.steps[1].span_id} --run {run.id[:12]}"
    )
