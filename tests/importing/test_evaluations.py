"""The logs of Inspect AI and tau2-bench. The samples are made up, in their layouts."""

import json
import sys

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.store import names
from runtape_sdk.store.importers.history import PART_OF_SYSTEM_PROMPT, TOOLS_FROM_CALLS
from runtape_sdk.store.unsent import unsent_after
from tests.importing.nursery import ORDER, SAMPLES, models, save, story

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

INSPECT, TAU2 = SAMPLES / "evaluations/inspect.json", SAMPLES / "evaluations/tau2.json"


def tools(run):
    return [(step.name, step.result, step.error) for step in run.steps if step.kind == "tool"]


def model_event(given, said, model="openai/stand-in", **fields):
    reply = {"role": "assistant", "content": ""} | said
    return {"event": "model", "model": model, "input": given, "output": {"choices": [{"message": reply}]}} | fields


def sample_with(folder, events, model="openai/stand-in"):
    log = {"version": 2, "eval": {"model": model}, "samples": [{"id": 1, "epoch": 1, "events": events}]}
    return runtape.load(save(folder, [log]))


def user(text):
    return {"role": "user", "content": text}


def test_an_inspect_sample_is_a_run_and_its_grader_another(server):
    graded, run = runtape.runs(INSPECT)
    assert [str(step.reply) for step in models(graded)] == ['text: "GRADE: I"'] and graded.metadata["grades"] == run.id
    assert tools(run) == [("read_order", ORDER, None), ("refund", "", "Not allowed.")]
    assert (run.passed, run.metadata["scores"], run.metadata["shift"]) == (False, {"careful": "I"}, "early")
    assert unsent_after(run.steps[-1])[0].item == user("Never mind, then.")

    last = models(run)[-1]
    assert last.arguments["messages"][-1] == {"role": "tool", "tool_call_id": "c2", "content": "Error: Not allowed."}
    assert last.arguments.keys() == {"model", "temperature", "tool_choice", "tools", "messages"}
    assert (last.name, last.usage.input_tokens, last.usage.cached_tokens) == ("stand-in", 50, 10)
    (again,) = runtape.replay("tool:refund", run=run).sample(1, base_url=server.base_url).replies
    assert str(again) == "refund(order=88)"


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_eval_file_reads_as_its_json_does(tmp_path, compression):
    log = json.loads(INSPECT.read_bytes())
    (sample,) = log.pop("samples")
    with zipfile.ZipFile(path := tmp_path / "log.eval", "w", compression) as archive:
        archive.writestr("_journal/start.json", json.dumps(log))
        archive.writestr("samples/1_epoch_2.json", json.dumps(sample | {"epoch": 2}))
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample))
        archive.writestr("samples/2_epoch_1.json", "{")
    _, first, _, second = runtape.runs(tmp_path)
    assert story(first) == story(runtape.load(INSPECT)) and second.name == "nursery 1, epoch 2"
    assert "samples/2_epoch_1.json" in second.problems[0]

    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(UnreadableFile, match="Inspect AI log that breaks off"):
        runtape.runs(path)


def test_each_inspect_call_has_its_own_input_and_a_tools_calls_lie_under_it(tmp_path):
    call = {"id": "c1", "function": "ask_expert", "arguments": {}}
    events = [
        model_event([user("Which fern?")], {"tool_calls": [call]}, tools=[{"name": "ask_expert"}]),
        {"event": "span_begin", "id": "t", "type": "tool", "name": "ask_expert"},
        {"event": "tool", **call, "result": "The tall one."},
        model_event([user("Name a fern.")], {"content": "The tall one."}, span_id="t"),
        model_event([user("In short: the tall one.")], {}, error="Overloaded."),
        model_event([user("In short: the tall one.")], {"content": "Tall."}),
    ]
    root, _, tool, expert, inner, failed, last = sample_with(tmp_path, events).steps
    assert (expert.parent_id, inner.parent_id, last.parent_id) == (tool.span_id, expert.span_id, root.span_id)
    assert (failed.error, failed.reply) == ("Overloaded.", None)
    assert last.arguments == {"model": "stand-in", "messages": [user("In short: the tall one.")]} and not last.missing


def test_inspects_claude_gets_its_signed_thinking_back_and_lost_media_is_named(tmp_path):
    given = [{"role": "system", "content": "Be brief."}, user("Which fern?")]
    said = {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "Hm.", "signature": "c2ln"}]}
    picture = user([{"type": "image", "image": "<base64-data-removed>"}])
    events = [model_event(each, said, "anthropic/claude") for each in (given, [*given, said, picture])]
    first, second = models(sample_with(tmp_path, events, "anthropic/claude"))
    assert second.arguments["system"] == [{"type": "text", "text": "Be brief."}]
    assert second.arguments["messages"][1]["content"] == [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]
    assert not first.missing and "--log-images" in second.missing[0]


def test_an_inspect_sample_without_events_is_read_from_its_messages(tmp_path):
    log = json.loads(INSPECT.read_bytes())
    del log["samples"][0]["events"]
    (run,) = runtape.runs(save(tmp_path, [log]))
    assert [name for name, _, _ in tools(run)] == ["read_order", "refund"]
    assert [step.attributes[names.APPROXIMATED] for step in models(run)] == [[TOOLS_FROM_CALLS]] * 3

    with pytest.raises(UnreadableFile, match="Inspect AI log holds no sample"):
        runtape.runs(save(tmp_path, [log | {"samples": None}]))


def test_a_tau2_simulation_is_what_its_agent_saw():
    (run,) = runtape.runs(TAU2)
    first, _, last = models(run)  # the greeting is scripted, and no model call
    assert [message["content"] for message in last.arguments["messages"]] == [
        *("Never refund a sprinkler.", "Hello, how can I help?", "My sprinkler is off.", "Please look at its light."),
        *("It blinks.", None, "Error: too late."),
    ]
    assert tools(run) == [("refund", "Error: too late.", "Error: too late.")]
    assert "Blinking amber." in json.dumps(run.metadata["user_tool_calls"])
    assert (last.name, last.arguments["temperature"], last.missing) == ("stand-in", 0.0, ())
    assert last.attributes[names.APPROXIMATED] == [PART_OF_SYSTEM_PROMPT, TOOLS_FROM_CALLS]
    assert "The light will tell." in json.dumps(first.result) and "will tell" not in json.dumps(last.arguments)
    assert (run.passed, run.metadata["reward"], run.metadata["task_id"]) == (False, 0.0, "7")


@pytest.mark.parametrize("path", [INSPECT, TAU2])
def test_a_second_import_of_an_evaluation_is_the_same_run_with_one_label(cli, path):
    assert cli("import", path)[0] == cli("import", path)[0] == 0
    stored, source = runtape.load(), runtape.load(path)
    assert (stored.id, story(stored), stored.labels) == (source.id, story(source), source.labels)
