"""What a message log holds is kept, or else reported on the steps that depend on it."""

import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.report.pages.transcript import Transcriber
from runtape_sdk.store import names
from runtape_sdk.store.unsent import unsent_after
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from tests.importing.nursery import models, save, sent, story

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def said(role, content, **more):
    return {"role": role, "content": content} | more


def call(number, **more):
    return {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}} | more


def load(folder, messages, **fields):
    return runtape.load(
        save(folder, [{"model": "m", "tools": sent("chat")[0]["tools"], "messages": messages} | fields])
    )


@pytest.mark.parametrize("as_content", [lambda text: {"content": text}, lambda text: {"parts": [{"text": text}]}])
def test_the_users_last_message_outlives_its_file(cli, tmp_path, as_content):
    turns = [("user", "Hello."), ("assistant", "Yes?"), ("user", "My cactus wilted.")]
    path = save(tmp_path, [{"role": role} | as_content(text) for role, text in turns])
    cli("import", path)
    path.unlink()
    run = runtape.load()

    assert "My cactus wilted." in cli("show", run.id)[1] and "My cactus wilted." in cli("show", run.steps[1].span_id)[1]
    assert "cactus" in cli("grep", "cactus wilted")[1]
    assert [(entry.kind, entry.values) for entry in Transcriber().entries(run)][-1] == ("user", ["My cactus wilted."])
    cli("export", "--output", tmp_path / "spans.jsonl")
    assert unsent_after(runtape.load(tmp_path / "spans.jsonl").steps[-1])[0].parts[0].value == "My cactus wilted."


def test_signatures_and_reasoning_go_back_and_survive_an_edit(tmp_path):
    asked = said("assistant", None, reasoning_content="Read both.", tool_calls=[call(1, **SIGNATURE), call(2)])
    results = [said("tool", "Ferns.", tool_call_id=f"c{number}") for number in (1, 2)]
    request = models(load(tmp_path, [said("user", "Go."), asked, *results, said("assistant", "Done.")]))[1].arguments
    assert request["messages"][1] == asked

    edited = OPENAI_CHAT.without_exchanges(request, OPENAI_CHAT.exchanges(request)[:1])
    assert edited["messages"][1] == asked | {"tool_calls": [call(2, **SIGNATURE)]}


def test_a_frameworks_messages_keep_their_calls_and_reasoning(tmp_path):
    asked = said("assistant", [{"type": "tool-call", "toolCallId": "c1", "toolName": "read", "input": {}}])
    result = said("tool", [{"type": "tool-result", "toolCallId": "c1", "output": {"type": "text", "value": "Ferns."}}])
    thought = {
        "type": "ai",
        "data": {"type": "ai", "content": "Two.", "additional_kwargs": {"reasoning_content": "Hm."}},
    }
    run = load(
        tmp_path, [said("user", "Go."), asked, result, thought, said("user", "Sure?"), said("assistant", "Yes.")]
    )
    assert (run.steps[2].name, run.steps[2].result, run.problems) == ("read", "Ferns.", ())
    assert models(run)[-1].arguments["messages"][3] == said("assistant", "Two.", reasoning_content="Hm.")


def test_the_warning_names_the_problems_of_every_record(tmp_path, caplog):
    log = [said("user", "Hello."), said("assistant", "Yes?")]
    runtape.runs(save(tmp_path, [[*log, said(role, "Search.")] for role in ("planner", "critic")]))
    assert "'planner'" in caplog.text and "'critic'" in caplog.text


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        (said("Planner", "Search."), "'planner'"),
        (said("user", [{"type": "hologram"}]), "'hologram'"),
        ({"role": "user", "blocks": ["Well?"]}, "'blocks'"),
        (said("assistant", "", tool_calls=[{"id": "c1", "tool": "read"}]), "without a name"),
    ],
)
def test_what_is_not_understood_is_reported_and_marks_the_steps_after_it(tmp_path, odd, named):
    run = load(tmp_path, [said("user", "Hello."), said("assistant", "Yes?"), odd, said("assistant", "No.")])
    assert named in run.problems[0] and "entry 3" in run.problems[0]
    assert not models(run)[0].missing and named in models(run)[-1].missing[0]


def test_a_field_that_is_left_out_is_named_and_one_like_a_signature_is_a_warning(tmp_path):
    log = [said("user", "Hello.", mood="calm", created_at=1), said("assistant", "Yes?", seal_signature="c2ln")]
    first, second = models(load(tmp_path, [*log, said("user", "Well?"), said("assistant", "No.")]))
    assert first.notes == ("Reruns leave out these fields of the log's messages: 'mood'.",)
    assert not first.attributes and "'seal_signature'" in second.attributes[names.APPROXIMATED][0]


def test_a_model_that_changes_and_a_result_that_comes_late(tmp_path):
    log = [said("user", "Go."), said("assistant", None, tool_calls=[call(1)], model="small"), said("user", "Well?")]
    log += [said("assistant", "Wait.", model="large"), said("tool", "Ferns.", tool_call_id="c1")]
    run = load(tmp_path, log, model=None)
    assert [(step.name, step.missing) for step in run.steps[1:]] == [
        ("small", ()),
        ("read", ()),
        ("large", ("the result of read",)),
    ]


def test_a_logged_response_keeps_its_usage_and_is_one_step(tmp_path):
    reply = said("assistant", "Yes?")
    response = {"id": "r1", "choices": [{"message": reply, "finish_reason": "length"}], "usage": {"prompt_tokens": 7}}
    for messages in ([said("user", "Hello.")], [said("user", "Hello."), reply]):
        (step,) = models(load(tmp_path, messages, response={"status_code": 200, "body": response}, top_k=3))
        assert (step.result, step.usage.input_tokens, step.arguments["top_k"]) == (response, 7, 3)


def test_a_stored_conversation_grows_with_its_length_and_not_its_square(cli, tmp_path):
    sizes = []
    for turns in (20, 80):
        log = [each for n in range(turns) for each in (said("user", "Go on."), said("assistant", f"Page {n:03}."))]
        cli("import", path := save(tmp_path, log))
        sizes.append(runtape.load().path.stat().st_size)
        assert story(runtape.load()) == story(runtape.load(path))
    assert sizes[1] < 4.1 * sizes[0]


def test_a_file_without_a_reply_is_an_error(cli, tmp_path):
    team = {"history": [said("human", "Find nails."), said("Planner", "Search."), said("Searcher", "Aisle 4.")]}
    code, _, complaint = cli("import", save(tmp_path, [team]))
    assert code == 2 and "AutoGen" in complaint and "'planner'" in complaint.lower()
    with pytest.raises(UnreadableFile, match="no message in it is a reply"):
        runtape.runs(save(tmp_path, sent("chat")[:1]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ChatGPT", [{"title": "Ferns", "mapping": {"a": {"message": {"author": {"role": "user"}}}}}]),
        ("Claude data export", [{"uuid": "a", "chat_messages": [{"sender": "human", "text": "Hello."}]}]),
        ("ShareGPT", [{"conversations": [{"from": "human", "value": "Hello."}]}]),
        ("Cursor", {"role": "assistant", "message": {"content": [{"type": "text", "text": "Yes?"}]}}),
        ("OpenHands", {"history": [{"id": 1, "source": "agent", "action": "run", "message": "Running."}]}),
        ("SWE-agent", {"trajectory": [], "info": {}, "history": [said("user", "Go."), said("assistant", "ls")]}),
        ("AutoGen", {"messages": [{"source": "planner", "models_usage": None, "content": "Search."}]}),
        ("HAR", {"log": {"entries": []}}),
        ("Zipkin", [[{"traceId": "a", "id": "b", "localEndpoint": {}}]]),
        ("Aider", b'\n# aider chat started at 2026-03-01\n\n{"role": "assistant", "content": "Quoted."}\n'),
        ("binary OTLP", b"\n\x90\x01\n\x1c\n\x1a\n\x0cservice.name\x12\n"),
        ("Parquet", b"PAR1\x15\x04"),
        ("CSV", b"role,content\nuser,Hello.\n"),
        ("json.dump", b"[{'role': 'user', 'content': 'Hello.'}]"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_name(tmp_path, name, content):
    (path := tmp_path / "log").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(UnreadableFile, match=f"looks like .*{name}"):
        runtape.runs(path)
