import json

import pytest

import runtape_sdk as runtape
from tests.importing.transcript_lines import ClaudeLog, differs, load, of_kind, text, use, write


@pytest.fixture
def log():
    log = ClaudeLog()
    log.user("Count the seeds.")
    return log


def seen(step):
    """The request's messages, with each block as its text or its id."""

    def brief(block):
        return block.get("text") or block.get("content") or block.get("id") or block["type"]

    contents = [message["content"] for message in step.arguments["messages"]]
    return [content if isinstance(content, str) else list(map(brief, content)) for content in contents]


def test_a_reply_over_many_lines_is_one_call_with_all_its_results(tmp_path, log):
    thought = {"type": "thinking", "thinking": "", "signature": "c2lnbmVk"}
    log.said("m1", thought, tokens=1)
    peas = log.said("m1", use("a", command="wc peas"), tokens=1)
    log.result("a", "10")
    log.user("A skill's text.", isMeta=True)
    beans = log.said("m1", use("b", command="wc beans"), tokens=1, after=peas)
    log.said("m1", use("c", command="wc leeks"), tokens=70)
    log.result("c", "No such file", is_error=True)
    log.result("b", "20", after=beans)
    log.said("m2", text("Thirty."))
    log.lines[6:8] = log.lines[7:5:-1]  # a result is written before its call

    run = load(tmp_path, log.lines)
    first, last = of_kind(run, "model")
    assert (first.usage.input_tokens, first.usage.output_tokens, first.result["content"][0]) == (100, 70, thought)
    assert seen(last) == [
        "Count the seeds.",
        ["thinking", "a", "b", "c"],
        ["10", "No such file", "20"],
        "A skill's text.",
    ]
    tools = {step.call_id: (step.result, step.error) for step in of_kind(run, "tool")}
    assert tools == {"a": ("10", None), "b": ("20", None), "c": ("No such file", "No such file")}
    assert (last.missing, run.problems, run.steps[0].result) == ((), (), "Thirty.")


def test_a_request_holds_only_the_branch_that_the_model_saw(tmp_path, log):
    fork = log.said("m1", text("Ten."))
    log.user("Sow them all.")
    sown = log.said("m2", text("Sown."))
    log.user("Sow half.", after=fork)
    log.said("m3", text("Five sown."), model="claude-large")
    log.user("Water them.", after=sown)
    log.said("m4", text("Watered."))
    log.user("Count the bulbs.", after=None)
    log.said("m5", text("Two."))

    steps = of_kind(load(tmp_path, [*log.lines, *log.lines[:3]]), "model")
    assert [step.name for step in steps] == [*["claude-small"] * 2, "claude-large", *["claude-small"] * 2]
    assert seen(steps[2]) == ["Count the seeds.", ["Ten."], "Sow half."]
    assert seen(steps[3]) == ["Count the seeds.", ["Ten."], "Sow them all.", ["Sown."], "Water them."]
    assert seen(steps[4]) == ["Count the bulbs."]


@pytest.mark.parametrize("goes_on_from", ["summary", "tail"])
def test_a_compaction_leaves_its_summary_and_the_messages_that_it_kept(tmp_path, log, goes_on_from):
    log.said("m1", text("Ten."))
    head = log.user("And the bulbs?")
    log.said("m2", use("a", command="wc bulbs"))
    tail = log.result("a", "2")
    kept = {"preservedSegment": {"headUuid": head, "tailUuid": tail, "anchorUuid": "u6"}}
    log.line("system", after=None, subtype="compact_boundary", logicalParentUuid=tail, compactMetadata=kept)
    summary = log.user("We counted seeds.", isCompactSummary=True)
    log.said("m3", text("Two."), after=summary if goes_on_from == "summary" else tail)

    run = load(tmp_path, log.lines)
    assert seen(run.steps[-1]) == ["We counted seeds.", "And the bulbs?", ["a"], ["2"]]
    assert [step.kind for step in run.steps] == ["agent", "model", "model", "tool", "model"]
    assert run.steps[-1].missing == ()


def test_results_that_were_cleared_or_previewed_are_whole_only_in_their_steps(tmp_path, log):
    log.said("m1", use("a", command="cat peas"))
    log.result("a", "pea pea pea")
    log.said("m2", use("b", command="cat beans"))
    log.result("b", "bean bean bean")
    log.line("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": ["a"]})
    log.said("m3", text("Six."))
    preview = {"type": "content-replacement", "replacements": [{"toolUseId": "b", "replacement": "bean ..."}]}

    run = load(tmp_path, [*log.lines, preview])
    _, second, third = of_kind(run, "model")
    assert seen(second)[2] == ["pea pea pea"]
    assert seen(third)[2::2] == [["[Old tool result content cleared]"], ["bean ..."]]
    assert [step.result for step in of_kind(run, "tool")] == ["pea pea pea", "bean bean bean"]


def test_errors_and_interruptions_are_no_model_calls(tmp_path, log):
    log.line("system", subtype="api_error", retryAttempt=1)
    log.said("e1", text("The server is busy."), model="<synthetic>", isApiErrorMessage=True)
    log.user("Again.")
    log.said("e2", text("There are t"), model="<synthetic>")
    log.user([text("Stop there.")])
    log.said("m1", use("a", command="rm peas"))
    log.result("a", "The user said no.", is_error=True)
    log.said("e3", text("The quota is used up."), model="<synthetic>", isApiErrorMessage=True)

    agent, asked, refused = load(tmp_path, log.lines).steps
    assert seen(asked) == ["Count the seeds.", "Again.", ["There are t"], ["Stop there."]]
    assert (refused.error, agent.error) == ("The user said no.", "The quota is used up.")


def test_a_reply_that_was_only_thinking_is_tried_again_with_the_same_request(tmp_path, log):
    log.said("m1", {"type": "thinking", "thinking": "", "signature": "c2lnbmVk"})
    log.said("m2", text("Ten."))
    first, second = of_kind(load(tmp_path, log.lines), "model")
    assert (second.arguments, second.missing) == (first.arguments, ())
    assert first.result["content"][0]["signature"] == "c2lnbmVk"


def test_a_call_without_a_result_is_unfinished_and_blocks_only_its_own_branch(tmp_path, log):
    log.said("m1", use("a", command="wc peas"))
    log.user("Well?")
    log.said("m2", text("Wait."))
    log.user("Count the bulbs.", after=None)
    log.said("m3", text("Two."))

    run = load(tmp_path, log.lines)
    assert [step.finished for step in of_kind(run, "tool")] == [False]
    assert [step.missing for step in of_kind(run, "model")] == [(), ("the result of Bash",), ()]


def test_attachments_reach_the_model_and_bookkeeping_does_not(tmp_path, log):
    log.attach("command_permissions", allowedTools=["Bash"])
    log.line("progress", data={"type": "hook_progress"})
    log.line("attachment", attachment={"type": "date"}, rendered=[{"content": "It is Monday."}])
    log.said("m1", text("Ten."))
    log.attach("file", filename="beds.txt", content={"file": {"content": "North bed.\nSouth bed."}})
    log.attach("queued_command", prompt="Bulbs too.")
    log.said("m2", text("Twelve."))
    notes = [{"type": "queue-operation", "content": "Bulbs too."}, {"type": "ai-title", "aiTitle": "Seeds"}]

    run = load(tmp_path, [*(note | {"sessionId": "s1"} for note in notes), *log.lines])
    first, second = of_kind(run, "model")
    assert seen(first) == ["Count the seeds.", ["It is Monday."]]
    assert "North bed.\nSouth bed." in seen(second)[-2][0] and seen(second)[-1] == ["Bulbs too."]
    assert ["Attachments" in differs(step) for step in (first, second)] == [False, True]
    assert (run.problems, run.metadata) == ((), {"session_id": "s1", "title": "Seeds"})
    assert run.steps[0].arguments == {"prompt": "Count the seeds."}


def test_a_snapshot_gives_the_system_prompt_and_tools_and_only_the_rest_are_inferred(tmp_path, log):
    log.said("m1", use("a", "ToolSearch", query="weather"))
    log.result("a", [{"type": "tool_reference", "tool_name": "Forecast"}])
    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    tool = {"name": "ToolSearch", "description": "Loads tools."}
    log.attach(
        "prompt_snapshot", systemPrompt=["Be brief."], tools=[tool | {"schema": tool | {"input_schema": schema}}]
    )
    log.said("m2", text("Ten."))

    for step in of_kind(load(tmp_path, log.lines), "model"):
        assert step.arguments["system"] == [text("Be brief.")]
        recorded, inferred = step.arguments["tools"]
        assert (recorded, inferred["name"]) == (tool | {"input_schema": schema}, "Forecast")
        assert "Forecast" in differs(step) and "system prompt" not in differs(step)


def test_what_is_not_known_is_kept_or_reported_and_marks_the_later_calls(tmp_path, log):
    search = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "peas"}}
    log.said("m1", search)
    log.said("m1", text("Ten."))
    log.line("weather-report")
    log.user([{"type": "scent", "of": "roses"}])
    log.said("m2", text("Lovely."))

    run = load(tmp_path, log.lines)
    _, first, second = run.steps
    assert run.problems == ("line 4 has the unknown type 'weather-report'",)
    assert seen(second)[1:] == [["srv", "Ten."], ["scent"]]
    assert "not known" not in differs(first)
    assert all(words in differs(second) for words in ("web search", "'scent'", "An earlier line"))


def test_lost_lines_block_the_calls_that_needed_them(tmp_path, log):
    log.said("m1", text("Ten."))
    log.user("And the bulbs?")
    log.said("m2", text("Two."))
    whole = list(map(json.dumps, log.lines))

    def lacks(lines):
        run = load(tmp_path, lines)
        return [" ".join(step.missing) for step in of_kind(run, "model")], len(run.problems)

    assert lacks([*whole[:3], whole[3][:70]]) == ([""], 1)
    assert lacks([*whole[:2], whole[2][:70], whole[3]]) == (["", "what line 3 held, which is damaged"], 1)
    assert lacks([*whole[:2], {"type": "user"}, whole[3]]) == (["", "what line 3 held, which is damaged"], 1)
    assert lacks(whole[2:]) == (["the start of the conversation, which the file does not hold"], 0)


def test_a_failed_result_whose_id_is_no_text_answers_no_call(tmp_path, log):
    log.result([], "No such file", is_error=True)
    log.said("m1", text("None."))
    assert load(tmp_path, log.lines).steps[1].missing == ("the call that a tool's result answers",)


def subagent(agent_id, prompt, **common):
    log = ClaudeLog(f"{prompt} ", isSidechain=True, **({"agentId": agent_id} if agent_id else {}), **common)
    log.user(prompt)
    log.said(f"{prompt} 1", use(f"{prompt} call", command="ls"), model="claude-tiny")
    log.result(f"{prompt} call", "peas")
    log.said(f"{prompt} 2", text(f"Done: {prompt}"), model="claude-tiny")
    return log.lines


@pytest.mark.parametrize("place", ["the same file", "session/subagents", "."])
def test_each_subagent_is_under_the_call_that_began_it(tmp_path, log, place):
    inline, folder = place == "the same file", tmp_path / "project"
    log.said("m1", use("a", "Agent", prompt="North", subagent_type="Explore"))
    log.said("m1", use("b", "Agent", prompt="South"))
    log.result("b", "5", toolUseResult={} if inline else {"agentId": "b2"})
    log.result("a", "5", toolUseResult={} if inline else {"agentId": "a1"})
    log.said("m2", text("Ten."))
    north, south = subagent(not inline and "a1", "North"), subagent(not inline and "b2", "South")
    if inline:
        log.lines[3:3] = [line for pair in zip(south, north, strict=True) for line in pair]
    else:
        write(folder / place / "agent-a1.jsonl", north)
        write(folder / place / "agent-b2.jsonl", south)
    write(folder / "session.jsonl", log.lines)

    (run,) = runtape.runs(folder)
    calls = {step.span_id: step.call_id for step in of_kind(run, "tool")}
    under = {calls[step.parent_id]: (step.name, step.result) for step in of_kind(run, "agent")[1:]}
    assert under == {"a": ("Explore", "Done: North"), "b": ("subagent", "Done: South")}
    own = [step for step in of_kind(run, "model") if step.parent_id == run.steps[0].span_id]
    assert (len(of_kind(run, "model")), seen(own[-1])) == (6, ["Count the seeds.", ["a", "b"], ["5", "5"]])


def test_a_subagents_file_loads_alone_and_its_absence_is_noted(tmp_path, log):
    (alone,) = runtape.runs(write(tmp_path / "elsewhere" / "agent-a1.jsonl", subagent("a1", "North")))
    assert (len(alone.steps), alone.metadata["agent_id"]) == (4, "a1")

    log.said("m1", use("a", "Agent", prompt="North"))
    log.result("a", "5", toolUseResult={"agentId": "x/../elsewhere/agent-a1"})
    (tmp_path / "agent-x").mkdir()
    run = load(tmp_path, log.lines)
    assert len(run.steps) == 3 and "was not found" in run.steps[-1].notes[0]


def test_sessions_that_were_joined_in_one_file_are_runs_of_their_own(tmp_path, log):
    log.said("m1", text("Ten."))
    other = ClaudeLog("v", sessionId="s2")
    other.user("Count the bulbs.")
    other.said("m1", text("Two."))
    runs = runtape.runs(write(tmp_path / "both.jsonl", [*log.lines, *other.lines]))
    assert {run.metadata["session_id"]: seen(run.steps[1]) for run in runs} == {
        "s1": ["Count the seeds."],
        "s2": ["Count the bulbs."],
    }
