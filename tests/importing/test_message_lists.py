import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.store.importers.supplied import NO_MODEL, NO_TOOLS
from tests.importing.nursery import ORDER, REPLIES, models, save, sent
from tests.support.paths import outside_data


@pytest.mark.parametrize("api", ["chat", "claude", "responses"])
def test_a_logged_request_gives_back_the_requests_before_it(tmp_path, api):
    *earlier, last = sent(api)
    run = runtape.load(save(tmp_path, [last | {"ticket": 7}]))
    assert [step.arguments for step in models(run)] == earlier
    assert [str(step.reply) for step in models(run)] == REPLIES[:2]
    assert [(s.name, s.result) for s in run.steps if s.kind == "tool"] == [
        ("read_order", ORDER),
        ("refund", "Refunded."),
    ]
    assert run.metadata == {"ticket": 7}


@pytest.mark.parametrize("api", ["chat", "claude"])
@pytest.mark.parametrize("wrap", [lambda m: m | {"logged_at": 1}, lambda m: {"type": "entry", "message": m}])
def test_one_message_to_a_line(tmp_path, api, wrap):
    request = sent(api)[2]
    path = save(tmp_path, map(wrap, request["messages"]))
    assert models(runtape.load(path))[1].missing == (NO_MODEL, NO_TOOLS)

    # Tools in OpenAI's form are converted for a log in Anthropic's.
    step = models(runtape.load(path, model="m", tools=sent("chat")[0]["tools"]))[1]
    assert step.missing == ()
    assert (step.arguments["messages"], step.arguments["tools"]) == (sent(api)[1]["messages"], request["tools"])


def test_a_response_logged_beside_its_request_is_the_last_step(tmp_path):
    response = {"choices": [{"message": {"role": "assistant", "content": "The order was refunded."}}]}
    run = runtape.load(save(tmp_path, [{"request": sent("chat")[2], "response": response}]))
    assert [str(step.reply) for step in models(run)] == REPLIES


def test_parallel_anthropic_calls_and_their_errors(tmp_path):
    uses = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "ab"]
    results = [{"type": "tool_result", "tool_use_id": n, "content": n.upper(), "is_error": n == "b"} for n in "ba"]
    log = [("system", "Be brief."), ("user", "Go."), ("assistant", uses), ("user", results), ("assistant", "Done.")]
    run = runtape.load(save(tmp_path, [[{"role": role, "content": content} for role, content in log]]))
    assert [(s.name, s.result, s.error) for s in run.steps if s.kind == "tool"] == [("b", "B", "B"), ("a", "A", None)]
    assert models(run)[1].arguments["system"] == "Be brief." and "max_tokens" in models(run)[1].notes[0]
    assert len({step.span_id for step in run.steps}) == 5


@pytest.mark.parametrize("indent", [None, 2])
def test_steps_after_a_bad_message_are_not_replayable(tmp_path, indent):
    request = sent("chat")[2]
    lines = (
        json.dumps(request["messages"], indent=2).split("\n") if indent else list(map(json.dumps, request["messages"]))
    )
    bad = next(i for i, line in enumerate(lines) if "ferns" in line)
    lines[bad] = lines[bad].replace("ferns", 'fe"rns')
    run = runtape.load(save(tmp_path, lines), model="m", tools=request["tools"])

    assert len(run.problems) == 1 and run.problems[0].startswith(f"line {bad + 1} is not valid JSON")
    assert models(run)[0].missing == ()
    with pytest.raises(CannotReplay, match=f"the message on line {bad + 1}"):
        runtape.replay("tool:refund", run=run).sample(1)


def test_a_bad_record_leaves_the_others_and_their_ids_alone(tmp_path, caplog):
    lines = list(map(json.dumps, sent("chat")))
    ids = [run.id for run in runtape.runs(save(tmp_path, lines))]
    runs = runtape.runs(save(tmp_path, [lines[0], lines[1][:-40], lines[2], {"note": "no messages"}]))
    assert [run.id for run in runs] == [ids[0], ids[2]]
    assert [problem[:6] for problem in runs[0].problems] == ["line 2", "line 4"] and "line 2" in caplog.text
    assert not any(step.missing for step in models(runs[1]))


def test_real_benchmark_runs_keep_their_other_keys():
    path = outside_data("tau") / "airline" / "runs.json"
    runs = runtape.runs(path)
    assert [run.metadata for run in runs] == [
        {key: value for key, value in record.items() if key != "traj"} for record in json.loads(path.read_text())
    ]
    assert sum(step.kind == "tool" for run in runs for step in run.steps) == 577


def test_a_reply_under_an_unknown_role_is_not_lost_in_silence(tmp_path):
    said = [("user", "Hello."), (" Assistant ", "Yes?"), ("user", "Well?"), ("asistant", "No.")]
    run = runtape.load(save(tmp_path, [{"role": role, "content": text} for role, text in said]))

    assert [step.reply.text for step in models(run)] == ["Yes?"]
    assert "unknown role 'asistant'" in run.problems[0]
