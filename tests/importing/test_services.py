"""What users download from tracing services. `test_tracers.py` reads the files that LangSmith and MLflow wrote."""

import csv
import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import UnreadableFile
from tests.importing.nursery import ORDER, REPLIES, SAMPLES, lines_in, models, save, sent, story

SERVICES = SAMPLES / "services"
TOOL_CALLS = [("read_order", {"order": 88}, ORDER), ("refund", {"order": 88}, "Refunded.")]
OF_CHAT = sorted(path.name for path in SERVICES.iterdir() if path.suffix in (".json", ".jsonl", ".csv"))
OF_CHAT.remove("jaeger-adk.json")


def sample(name):
    return json.loads((SERVICES / name).read_text())


def tools(run):
    return [step for step in run.steps if step.kind == "tool"]


def loaded(folder, *documents):
    return runtape.load(save(folder, documents))


@pytest.mark.parametrize("name", OF_CHAT)
def test_a_download_gives_the_requests_that_were_sent(name):
    (run,) = runtape.runs(SERVICES / name)

    assert not run.problems and [step.kind for step in run.steps] == ["agent", *["model", "tool"] * 2, "model"]
    assert [step.arguments for step in models(run)] == sent("chat")
    assert [(str(step.reply), step.missing, step.usage.tokens) for step in models(run)] == [
        (r, (), 59) for r in REPLIES
    ]
    assert [(step.name, step.arguments, step.result) for step in tools(run)] == TOOL_CALLS
    assert {step.parent_id for step in run.steps[1:]} == {run.steps[0].span_id}
    assert 1_790_000_001 <= run.steps[1].started_ns / 10**9 < 1_790_000_002


def test_langfuses_other_answers_load_as_its_download_does(tmp_path):
    download = sample("langfuse-download.json")
    trace, observations = download["trace"], download["observations"]
    bare = [row | {"input": None, "output": None} for row in observations]
    whole = loaded(tmp_path, download)
    assert whole.conversation == runtape.load(SERVICES / "langfuse-export.jsonl").conversation == "chat-7"

    for layout in (
        [trace | {"observations": observations}],
        [{"trace": trace | {"observations": observations}, "observations": bare}],
        [{"data": observations[:2], "meta": {"cursor": "x"}}, {"data": observations[2:], "meta": {}}],
        [{"id": "chat-7", "traces": [trace | {"observations": observations}], "comments": []}],
        [observations[::-1]],
    ):
        assert story(loaded(tmp_path, *layout)) == story(whole)


def test_a_langfuse_trace_is_the_root_of_observations_that_have_no_parent(tmp_path):
    download = sample("langfuse-download.json")
    download["observations"] = [row | {"parentObservationId": None} for row in download["observations"][1:]]
    download["trace"] |= {"input": '"Sort out order 88."', "metadata": '{"shop": "ferns"}'}
    run = loaded(tmp_path, download)
    assert (run.name, run.steps[0].arguments, run.metadata["shop"]) == ("nursery", "Sort out order 88.", "ferns")
    assert len(run.steps) == 6


@pytest.mark.parametrize(
    ("change", "lack"),
    [
        ({"input": None}, "its messages"),
        ({"input": '"<truncated due to size exceeding limit>"'}, "Langfuse cut"),
        ({"input": '[{"role": "user", "content": "Sort o'}, "the tracer cut"),
        ({"inputTruncated": True}, "left out of the download"),
        ({"input": {"question": "Why?"}}, "a form that is not known"),
        ({"input": [{"role": "critic", "content": "Too long."}]}, "the role 'critic'"),
    ],
)
def test_what_a_download_lacks_is_named(tmp_path, change, lack):
    observation = sample("langfuse-download.json")["observations"][1] | change
    assert lack in " ".join(models(loaded(tmp_path, observation))[0].missing)


def test_a_download_without_calls_says_what_to_download(tmp_path):
    session = {"id": "chat-7", "traces": [sample("langfuse-download.json")["trace"]], "comments": []}
    with pytest.raises(UnreadableFile, match=r"Langfuse traces without their model calls.*Observations table"):
        loaded(tmp_path, session)
    with pytest.raises(UnreadableFile, match=r"LangSmith runs without the runs beneath them.*load_child_runs"):
        loaded(tmp_path, lines_in("langsmith-chat.jsonl")[0])


def test_a_file_that_holds_only_the_root_joins_its_trace(tmp_path, caplog):
    root, *rest = lines_in("services/langfuse-export.jsonl")
    save(tmp_path, [root], "1.jsonl"), save(tmp_path, rest, "2.jsonl")
    assert [story(run) for run in runtape.runs(tmp_path)] == [story(runtape.load(SERVICES / "langfuse-export.jsonl"))]
    assert not caplog.records


def test_langsmiths_runs_load_the_same_in_its_apis_answer_and_its_bulk_export(tmp_path):
    runs = list(map(json.loads, lines_in("langsmith-claude.jsonl")))
    as_text = [run | {key: json.dumps(run[key]) for key in ("inputs", "outputs", "extra")} for run in runs]
    by_order = [{key: value for key, value in run.items() if key != "trace_id"} for run in runs]
    for layout in ([{"runs": runs, "cursors": {"next": None}}], as_text, by_order):
        assert loaded(tmp_path, *layout).steps == runtape.load(SAMPLES / "langsmith-claude.jsonl").steps


def langchain_run(messages, provider):
    def dumped(kind, fields):
        return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", kind], "kwargs": fields}

    said = [dumped("HumanMessage", {"content": "Hi."}), *(dumped(*each) for each in messages)]
    extra = {"metadata": {"ls_provider": provider, "ls_model_name": "m", "thread_id": "t-1"}}
    return {"id": "1", "name": "Chat", "run_type": "llm", "inputs": {"messages": [said]}, "extra": extra}


def test_reasoning_and_signatures_in_langchains_messages_survive(tmp_path):
    calls, answer = (
        [{"name": "stock", "args": {}, "id": "c1"}],
        ("ToolMessage", {"content": "12", "tool_call_id": "c1"}),
    )
    extra = {"reasoning_content": "Count them.", "__gemini_function_call_thought_signatures__": {"c1": "c2ln"}}
    asked = ("AIMessageChunk", {"content": "", "tool_calls": calls, "additional_kwargs": extra})
    run = loaded(tmp_path, langchain_run([asked, answer], "openai"))
    message = models(run)[0].arguments["messages"][1]
    assert message["reasoning_content"] == "Count them." and run.conversation == "t-1"
    assert message["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "c2ln"}}

    thought = {"type": "thinking", "thinking": "Count them.", "signature": "c2ln"}
    asked = ("AIMessage", {"content": [thought], "tool_calls": calls})
    (step,) = models(loaded(tmp_path, langchain_run([asked, answer], "anthropic")))
    assert step.arguments["messages"][1]["content"] == [
        thought,
        {"type": "tool_use", "id": "c1", "name": "stock", "input": {}},
    ]


def test_a_phoenix_dataframe_loads_when_it_was_written_by_columns(tmp_path):
    rows = sample("phoenix-dataframe.json")
    names = {name for row in rows for name in row}
    columns = {name: {row["context.span_id"]: row.get(name) for row in rows} for name in names}
    assert loaded(tmp_path, columns).steps == runtape.load(SERVICES / "phoenix-dataframe.json").steps


def test_mlflows_second_schema_loads_as_its_third_does(tmp_path):
    whole = runtape.load(SAMPLES / "mlflow-chat.json")
    spans = [
        {"name": span["name"], "context": {key: span[key] for key in ("trace_id", "span_id")}}
        | {"parent_id": span["parent_span_id"], "start_time": span["start_time_unix_nano"], "status_code": "OK"}
        | {"attributes": span["attributes"]}
        for span in json.loads(lines_in("mlflow-chat.json")[0])["data"]["spans"]
    ]
    spans[2] |= {"status_code": "ERROR", "status_message": "No such order."}
    info = {"request_id": "1", "request_metadata": {"mlflow.trace.session": "chat-7"}, "tags": {"shop": "ferns"}}
    run = loaded(tmp_path, {"info": info, "data": {"spans": spans, "request": "{}"}})
    assert story(run) == story(whole) and run.steps[2].error == "No such order."
    assert run.conversation == "chat-7" and run.metadata["shop"] == "ferns"


def test_google_adks_requests_stay_in_geminis_format_with_their_signatures():
    (run,) = runtape.runs(SERVICES / "jaeger-adk.json")
    assert [(str(step.reply), step.missing, step.usage.tokens) for step in models(run)] == [
        (r, (), 59) for r in REPLIES
    ]
    assert [(s.name, s.arguments, s.result["result"]) for s in tools(run)] == TOOL_CALLS
    assert {step.parent_id for step in run.steps[1:]} == {run.steps[0].span_id} and not run.metadata
    request = models(run)[1].arguments
    assert request["contents"][1]["parts"][0]["thought_signature"] == "c2lnbmVk"
    assert request["generationConfig"] == {"temperature": 0.5}
    assert any(ORDER in piece.text or piece.text in ORDER for piece in runtape.replay("tool:refund", run=run).pieces)


def test_an_adk_request_for_another_vendors_model_becomes_chat_completions(tmp_path):
    run = loaded(tmp_path, lines_in("services/jaeger-adk.json")[0].replace("gemini-stand-in", "stand-in"))
    assert [(step.endpoint.format, str(step.reply)) for step in models(run)] == [("openai.chat", r) for r in REPLIES]
    assert models(run)[0].arguments == sent("chat")[0]


def test_a_row_of_a_table_that_breaks_off_is_named_and_the_rest_load(tmp_path):
    lines = lines_in("services/langfuse-export.csv")
    run = runtape.load(save(tmp_path, [*lines[:3], lines[3][:60], *lines[4:]], "export.csv"))
    assert len(run.steps) == 5 and run.problems[0].startswith("line 4 has 4 cells")


def test_a_table_loads_below_a_title_and_with_semicolons_and_numbers_as_text(tmp_path):
    table = csv.reader(line.replace(": 0.5", ': ""0.5""') for line in lines_in("services/langfuse-export.csv"))
    with (tmp_path / "export.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["Observations"], [], *table])
    assert runtape.load(tmp_path / "export.csv").steps == runtape.load(SERVICES / "langfuse-export.csv").steps


def test_a_list_in_a_table_that_cannot_be_read_is_named(tmp_path):
    lines = [line.replace("'tool.json_schema': ", "") for line in lines_in("services/phoenix-dataframe.csv")]
    assert "the column attributes.llm.tools" in models(runtape.load(save(tmp_path, lines, "spans.csv")))[0].missing[0]


def test_another_logs_events_are_not_taken_for_spans(tmp_path):
    log = {"history": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]}
    run = loaded(tmp_path, log | {"events": [{"span_id": "1", "name": "solver"}]})
    assert models(run)[0].reply.text == "Hello."


def test_a_row_past_the_limit_is_reported_and_the_rest_loads(tmp_path, monkeypatch):
    lines = lines_in("services/langfuse-export.csv")
    monkeypatch.setattr("runtape_sdk.store.importers.services.tables.MAX_LINE_LENGTH", 10_000)
    run = runtape.load(save(tmp_path, [*lines[:3], "x" * 10_001, *lines[3:]], "export.csv"))
    assert len(run.steps) == len(runtape.load(SERVICES / "langfuse-export.csv").steps)
    assert ["line 4" in problem for problem in run.problems] == [True]
