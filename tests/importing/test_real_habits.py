"""Made-up files with the habits that real logs have shown."""

import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import UnreadableFile
from tests.importing import transcript_lines as lines
from tests.importing.nursery import models, save

ASKED = {"role": "user", "content": "Sort out order 88."}
CALL = {"id": "c1", "type": "function", "function": {"name": "read_order", "arguments": '{"order": 88}'}}
TOOLS = [{"name": "read_order", "parameters": {"type": "object"}}]
TEN_O_CLOCK = 1_772_445_600


def generation(folder, given, output="Done.", settings=None, **attributes):
    """The step of one model call in a Langfuse download."""
    row = {"id": "g1", "traceId": "t1", "type": "GENERATION", "model": "gpt-small", "startTime": "2026-03-02T10:00:00Z"}
    row |= {"input": given, "output": output, "modelParameters": settings, "metadata": {"attributes": attributes}}
    (step,) = models(runtape.load(save(folder, [[row]])))
    return step


def session(name, day="02"):
    log = lines.ClaudeLog(name, sessionId=name)
    log.user(f"Water bed {name}.")
    log.said("m1", lines.use("c1", command="water"))
    log.result("c1", "Watered.")
    return [line | {"timestamp": line["timestamp"].replace("-02T", f"-{day}T")} for line in log.lines]


def rollout():
    return [lines.header(), lines.turn(), lines.message("user", "Weed."), lines.message("assistant", "Weeded.")]


def test_an_agents_own_folder_is_imported_with_its_latest_session_last(cli, tmp_path):
    logs = tmp_path / "projects"
    lines.write(logs / "-home-garden" / "a.jsonl", session("a", day="09"))
    lines.write(logs / "-home-garden" / "a" / "tool-results" / "large.json", [{"rows": []}])
    lines.write(logs / "-home-garden" / "empty.jsonl", [])
    lines.write(logs / "-home-shed" / "b.jsonl", session("b", day="05"))
    lines.write(logs / "2026" / "03" / "02" / "rollout-1.jsonl", rollout())
    lines.write(logs / ".trash" / "c.jsonl", session("c"))

    code, _, errors = cli("import", logs)

    assert code == 0 and errors == f"runtape-sdk: Skipped: {logs / '-home-garden' / 'empty.jsonl'} is empty.\n"
    assert [run.steps[0].arguments["prompt"] for run in runtape.runs()] == ["Weed.", "Water bed b.", "Water bed a."]


def test_a_command_warns_once_that_a_request_was_rebuilt(cli, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("runtape_sdk.capture.own_errors._warned", set())
    cli("import", lines.write(tmp_path / "a.jsonl", session("a")))

    _, printed, errors = cli("ablate", "tool:Bash", "--dry-run")

    assert " ".join(f"{printed} {errors} {caplog.text}".split()).count("not the very request") == 1


@pytest.mark.parametrize("time", [TEN_O_CLOCK, TEN_O_CLOCK + 0.0, TEN_O_CLOCK * 1000, str(TEN_O_CLOCK * 1000)])
def test_a_count_since_1970_is_a_time(tmp_path, time):
    run = lines.load(tmp_path, [line | {"timestamp": time} for line in session("a")])
    assert run.steps[0].started_ns == TEN_O_CLOCK * 10**9 and not run.problems


@pytest.mark.parametrize("log", [session("a"), rollout()])
def test_times_that_cannot_be_read_are_reported_once(tmp_path, log):
    run = lines.load(tmp_path, [line | {"timestamp": "2 March, 10:00"} for line in log])
    assert len(run.problems) == 1 and "ISO 8601" in run.problems[0] and not models(run)[0].missing


def test_no_call_is_replayable_in_a_transcript_that_begins_with_a_reply(tmp_path):
    log = lines.ClaudeLog()
    log.said("m1", lines.use("c1", command="water"))
    log.result("c1", "Watered.")
    log.said("m2", lines.text("Done."))
    items = [lines.header(), lines.turn(), lines.call("c1"), lines.output("c1", "ok"), rollout()[-1]]

    for each in (log.lines, items):
        assert "the start of the conversation" in models(lines.load(tmp_path, each))[1].missing[0]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Qwen Code", {"parentUuid": None, "sessionId": "s", "message": {"role": "model", "parts": [{"text": "Hi"}]}}),
        ("iFlow", {"type": "assistant", "sessionId": "session-1", "message": {"id": "response-1", "content": "Hi"}}),
        ("Kimi Code", {"type": "metadata", "protocol_version": "1.0"}),
        ("Grok", {"type": "user", "content": "Weed.", "prompt_index": 0}),
        ("Droid", {"type": "message", "session_id": "s", "role": "assistant", "text": "Weeded."}),
        ("Inspect AI", {"status": "success", "eval": {"task": "weeding"}, "plan": {}}),
    ],
)
def test_a_log_that_is_not_read_is_refused_by_name(tmp_path, name, line):
    with pytest.raises(UnreadableFile) as refusal:
        runtape.runs(save(tmp_path, [line]))
    assert name in str(refusal.value).partition("Known formats")[0]


def test_the_instructions_that_only_the_response_repeats_are_resent(tmp_path):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    response = {"id": "resp_1", "object": "response", "instructions": "You sell ferns.", "output": [said]}
    step = generation(tmp_path, [ASKED], response, {"parallel_tool_calls": "true"})
    assert (step.arguments["instructions"], step.arguments["parallel_tool_calls"]) == ("You sell ferns.", True)


def test_a_tracers_marks_for_no_value_are_not_resent(tmp_path):
    settings = {"seed": "", "max_tokens": -1, "stop_sequences": '{"arrayValue":{}}', "temperature": "0.5"}
    step = generation(tmp_path, [ASKED], settings=settings, **{"server.address": "Unknown"})
    assert step.arguments == {"model": "gpt-small", "temperature": 0.5, "messages": [ASKED]}
    assert step.endpoint.base_url is None


def test_a_servers_address_may_be_a_whole_url(tmp_path):
    step = generation(tmp_path, [ASKED], **{"server.address": "https://models.example/v2/"})
    assert step.endpoint.base_url == "https://models.example/v2"


def test_messages_that_were_joined_into_one_text_are_not_resent_as_the_users(tmp_path):
    step = generation(tmp_path, "system: You sell ferns.\nuser: Sort out order 88.")
    assert step.missing == ("its messages, which the tracer joined into one text",)


def test_a_history_that_begins_with_a_call_lacks_its_start(tmp_path):
    given = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "A fern."}]
    assert "the start of the conversation" in generation(tmp_path, given).missing[0]


def test_a_result_whose_role_is_its_tools_name_answers_that_call(tmp_path):
    given = [ASKED, {"role": "assistant", "tool_calls": [CALL]}, {"role": "read_order", "content": "A fern."}]
    step = generation(tmp_path, given, **{"gen_ai.tool.definitions": TOOLS})
    result = step.arguments["messages"][-1]
    assert (result["role"], result["tool_call_id"], result["content"], step.missing) == ("tool", "c1", "A fern.", ())


@pytest.mark.parametrize("words", ["", "One moment."])
def test_the_calls_of_vercels_sdk_in_langfuse_are_calls(tmp_path, words):
    calls = json.dumps([{"toolCallId": "c1", "toolName": "read_order", "input": '{"order": 88}'}])
    output = {"role": "assistant", "content": words, "tool_calls": calls} if words else calls
    reply = generation(tmp_path, [ASKED], output).reply
    assert [(call.name, call.arguments) for call in reply.calls] == [("read_order", {"order": 88})]
    assert (reply.text or "") == words


def test_pydantic_ais_tools_and_llamaindexs_prompt_are_found(tmp_path):
    tool = {"name": "read_order", "parameters_json_schema": {"type": "object"}, "kind": "function", "strict": None}
    step = generation(tmp_path, [ASKED], model_request_parameters={"function_tools": [tool], "output_tools": []})
    assert step.arguments["tools"] == [{"type": "function", "function": TOOLS[0]}]

    step = generation(tmp_path, {"args": ["Sort out order 88."]}, **{"llm.prompts": '["Sort out order 88."]'})
    assert step.arguments["messages"] == [ASKED]


def test_a_langsmith_run_gets_its_outputs_from_its_patch(tmp_path):
    ids = {"id": "r1", "trace_id": "r1", "name": "ChatOpenAI"}
    post = {"operation": "post", "run_type": "llm", "inputs": {"model": "gpt-small", "messages": [ASKED]}}
    patch = {"operation": "patch", "end_time": "2026-03-02T10:00:00", "outputs": {"role": "ai", "content": "Done."}}
    run = runtape.load(save(tmp_path, [ids | post | {"start_time": "2026-03-02T09:59:59"}, ids | patch]))
    (step,) = models(run)
    assert (step.reply.text, step.ended_ns, run.problems) == ("Done.", TEN_O_CLOCK * 10**9, ())


def test_the_spans_of_the_javascript_sdk_are_read(tmp_path):
    attributes = {"gen_ai.request.model": "gpt-small", "gen_ai.input.messages": json.dumps([ASKED])}
    root, call = ({"traceId": "ab" * 16, "spanId": digit * 16} for digit in "12")
    spans = [
        {"name": "nursery", "spanContext": root, "startTime": [TEN_O_CLOCK, 0], "attributes": {}},
        {"name": "chat", "spanContext": call, "parentSpanContext": root, "attributes": attributes},
    ]
    spans[1] |= {"startTime": [TEN_O_CLOCK, 5], "endTime": [TEN_O_CLOCK + 1, 0]}
    run = runtape.load(save(tmp_path, [spans]))
    (step,) = models(run)
    assert (run.name, step.arguments["messages"], step.started_ns) == ("nursery", [ASKED], TEN_O_CLOCK * 10**9 + 5)
