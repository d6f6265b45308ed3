import json

import pytest

import runtape_sdk as runtape
from tests.importing.transcript_lines import (
    call,
    count,
    differs,
    event,
    header,
    item,
    load,
    message,
    of_kind,
    output,
    turn,
    wrapped,
    write,
)

OPENING = [header(), message("user", "<environment_context>shed</environment_context>"), turn()]
ASK = message("user", "Count the seeds.")
PEAS, BEANS, LEEKS = call("a", cmd="wc peas"), call("b", cmd="wc beans"), call("c", cmd="wc leeks")
A, B, C = output("a", "10"), output("b", "20"), output("c", "30")
SIXTY, STATE = message("assistant", "Sixty."), {"record_type": "state"}


def seen(step):
    items = step.arguments["input"]
    return [each.get("output") or each.get("call_id") or each.get("content", [{}])[0].get("text") for each in items]


@pytest.mark.parametrize(
    "lines",
    [
        [PEAS, BEANS, count(1, 100), A, B, count(1, 100), LEEKS, count(2, 200), C, SIXTY, count(3, 300)],
        [PEAS, BEANS, A, B, count(1, 100), LEEKS, C, count(2, 200), SIXTY, count(3, 300)],
        [count(1, 100), PEAS, A, BEANS, B, turn(), count(2, 200), LEEKS, C, turn(), count(3, 300), SIXTY],
    ],
    ids=["counted before the results", "counted after the results", "counted before the call"],
)
def test_each_model_call_has_its_own_items_and_tokens(tmp_path, lines):
    echoes = [event("user_message", message="Count the seeds."), event("token_count", info=None)]
    run = load(tmp_path, [*OPENING, ASK, *echoes, *lines, event("agent_message", message="Sixty.")])
    steps = of_kind(run, "model")
    assert [(len(step.reply.calls), step.usage.input_tokens) for step in steps] == [(2, 100), (1, 200), (0, 300)]
    assert seen(steps[-1])[1:] == ["Count the seeds.", "a", "b", "10", "20", "c", "30"]
    assert [step.result for step in of_kind(run, "tool")] == ["10", "20", "30"]
    assert steps[-1].arguments["instructions"] == "You keep a garden's files."
    assert (steps[-1].missing, run.problems) == ((), ())


def test_the_older_layout_has_no_model_and_no_system_prompt(tmp_path):
    start = {"id": "s1", "timestamp": "2025-08-02T10:00:00Z", "instructions": "Mind the frost."}
    lines = [ASK, STATE, PEAS, A, BEANS, B, STATE, LEEKS, C, STATE, SIXTY]
    bare = [start, *(line.get("payload", line) for line in lines)]
    assert "the model's name" in load(tmp_path, bare).steps[1].missing[0]
    steps = of_kind(load(tmp_path, bare, model="gpt-small"), "model")
    assert [(len(step.reply.calls), step.missing) for step in steps] == [(2, ()), (1, ()), (0, ())]
    assert "system prompt" in differs(steps[0]) and "instructions" not in steps[0].arguments


def test_every_kind_of_call_survives_with_a_tool_of_its_kind(tmp_path):
    thought = {"summary": [], "encrypted_content": "c2VhbGVk"}
    lines = [
        item("reasoning", id="rs_1", content=None, internal_note={"turn": 1}, **thought),
        item("web_search_call", status="completed", action={"type": "search", "query": "peas"}),
        item("custom_tool_call", call_id="p", name="apply_patch", input="*** Begin Patch"),
        item("local_shell_call", call_id="s", status="completed", action={"type": "exec", "command": ["ls"]}),
        item("function_call", call_id="n", name="rain", namespace="weather", arguments="{}"),
        event("patch_apply_end", call_id="p", success=False, stderr="No such file"),
        item("custom_tool_call_output", call_id="p", output="Failed."),
        output("s", {"content": "peas", "success": True}),
        output("n", "None today."),
    ]
    run = load(tmp_path, [*OPENING, ASK, *lines, turn("gpt-large", effort="high", summary="none"), SIXTY])
    assert [(step.name, step.result, step.error) for step in of_kind(run, "tool")] == [
        ("apply_patch", "Failed.", "No such file"),
        ("local_shell", "peas", None),
        ("rain", "None today.", None),
    ]
    first, last = of_kind(run, "model")
    request = last.arguments
    assert (first.name, last.name, request["reasoning"]) == ("gpt-small", "gpt-large", {"effort": "high"})
    assert request["input"][2] == {"type": "reasoning"} | thought
    assert [tool["type"] for tool in request["tools"]] == ["custom", "local_shell", "namespace"]
    assert "web search" in differs(last) and last.missing == ()


def test_a_rollback_drops_whole_turns_with_what_was_said_to_prepare_them(tmp_path):
    second = [message("developer", "Plan only."), message("user", "Sow them."), message("assistant", "Sown.")]
    third = [message("user", "Water them."), message("assistant", "Watered.")]
    again = [event("thread_rolled_back", num_turns=2), message("user", "Keep them."), message("assistant", "Kept.")]
    steps = of_kind(load(tmp_path, [*OPENING, ASK, SIXTY, *second, *third, *again]), "model")
    assert (len(steps), seen(steps[-1])[1:]) == (4, ["Count the seeds.", "Sixty.", "Keep them."])


def test_a_compaction_replaces_the_history(tmp_path):
    kept = [ASK["payload"], {"type": "compaction", "encrypted_content": "c2VhbGVk"}]
    then = [message("user", "Sow them."), message("assistant", "Sown.")]
    start = [*OPENING, ASK, PEAS, A, SIXTY, event("task_complete")]
    last = load(tmp_path, [*start, wrapped("compacted", message="", replacement_history=kept), *then]).steps[-1]
    assert last.arguments["input"] == [*kept, then[0]["payload"]] and "encrypted" in differs(last)

    summary = [message("assistant", "We have sixty."), wrapped("compacted", message="So far: We have sixty.")]
    *_, summing_up, last = load(tmp_path, [*start, *summary, *then]).steps
    assert "summary" in summing_up.missing[0]
    assert (seen(last)[1:], last.missing) == (["Count the seeds.", "So far: We have sixty.", "Sow them."], ())


def test_an_interrupted_call_is_unfinished_and_the_conversation_goes_on(tmp_path):
    run = load(tmp_path, [*OPENING, ASK, PEAS, event("turn_aborted"), message("user", "Go on."), BEANS])
    assert [step.finished for step in of_kind(run, "tool")] == [False, False]
    last = of_kind(run, "model")[-1]
    assert (seen(last)[2:], last.missing) == (["a", "aborted", "Go on."], ())


def test_a_fork_is_a_run_of_its_own_with_the_history_that_it_copied(tmp_path):
    parent = [*OPENING, ASK, SIXTY]
    fork = [header("s2", forked_from_id="s1"), *parent, message("user", "Sow them."), message("assistant", "Sown.")]
    runs = runtape.runs(write(tmp_path / "both.jsonl", [*parent, *fork]))
    assert {run.metadata["session_id"]: len(of_kind(run, "model")) for run in runs} == {"s1": 1, "s2": 2}
    continued = load(tmp_path, [header(history_base={"thread_id": "s0"}), turn(), ASK, SIXTY])
    assert "the start of the conversation" in continued.steps[1].missing[0]


def test_a_stray_line_above_the_header_is_reported_and_blocks_nothing(tmp_path):
    run = load(tmp_path, ["# my session", *OPENING, ASK, SIXTY])
    assert (len(run.problems), run.steps[1].missing) == (1, ())


def test_an_item_without_a_type_is_a_damaged_line(tmp_path):
    run = load(tmp_path, [*OPENING, ASK, item({}, role="assistant"), "cut off", SIXTY])
    assert "what line 5 held, which is damaged" in run.steps[1].missing


def test_what_cannot_be_read_marks_only_the_later_calls(tmp_path):
    limit = turn(truncation_policy={"mode": "bytes", "limit": 5})
    odd = [output("a", "a long list of peas"), wrapped("weather"), item("scent", of="roses")]
    run = load(tmp_path, [header(), limit, ASK, PEAS, *odd, BEANS, json.dumps(B)[:50], SIXTY])
    first, second, third = of_kind(run, "model")
    assert "line 6 has the unknown type 'weather'" in run.problems and len(run.problems) == 2
    assert "not known" not in differs(first)
    assert all(words in differs(second) for words in ("cut short", "An earlier line", "'scent'"))
    assert (second.missing, third.missing) == ((), ("what line 9 held, which is damaged",))
