"""Files that other tracers really wrote, compared with the requests that really went out."""

import base64
import json
import re

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.data import get_at
from runtape_sdk.core.errors import CannotReplay, UnreadableFile
from runtape_sdk.store.importers.call_steps import NO_MESSAGES
from runtape_sdk.store.importers.supplied import NO_TOOLS
from runtape_sdk.wire.formats import wire_format
from tests.importing.nursery import (
    ORDER,
    PLANTED,
    REPLIES,
    SAMPLES,
    dumped_span,
    gullible,
    lines_in,
    models,
    save,
    sent,
    story,
)
from tests.support.anthropic_server import AnthropicServer
from tests.support.chat_server import ChatServer
from tests.support.paths import outside_data
from tests.support.responses_server import ResponsesServer

FILES = sorted(path.name for path in SAMPLES.glob("*.json*") if not path.name.startswith("sent-"))
SERVERS = {"openai.chat": ChatServer, "openai.responses": ResponsesServer, "anthropic.messages": AnthropicServer}
# These tracers keep neither an item's own id nor the difference between an absent field and a null one.
INEXACT = ("langfuse-responses", "openllmetry-responses", "langfuse-langchain", "openinference-langchain")
INEXACT += ("langsmith-langchain", "mlflow-langchain")


def api_of(name):
    return re.split(r"[-.]", name)[1]


def attributes_changed(folder, name, change):
    documents = [json.loads(line) for line in lines_in(name)]
    for document in documents:
        for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            change(span)
    return save(folder, documents)


def without(prefixes):
    def change(span):
        span["attributes"] = [a for a in span.get("attributes", []) if not a["key"].startswith(prefixes)]

    return change


@pytest.mark.parametrize("name", FILES)
def test_an_import_gives_the_requests_that_were_sent(name):
    requests = sent(api_of(name))
    (run,) = runtape.runs(SAMPLES / name, tools=requests[0]["tools"] if name.startswith("genai") else None)

    assert run.steps[0].kind == "agent" and not run.problems
    assert [str(step.reply) for step in models(run)] == REPLIES
    for step, request in zip(models(run), requests, strict=True):
        assert step.missing == () and step.usage.tokens == 59 and step.parent_id == run.steps[0].span_id
        wire = wire_format(step.endpoint.format)
        read = [[(s.role, get_at(r, s.path)) for s in wire.slots(r)] for r in (step.arguments, request)]
        assert read[0] == read[1]
        assert name.startswith(INEXACT) or step.arguments == request
    tools = [(step.name, step.arguments, step.result) for step in run.steps if step.kind == "tool"]
    traces_tools = not name.startswith(("genai", "openllmetry"))
    assert tools == [("read_order", {"order": 88}, ORDER), ("refund", {"order": 88}, "Refunded.")] * traces_tools


@pytest.mark.parametrize("name", FILES)
def test_a_provider_takes_what_was_imported(name):
    run = runtape.load(SAMPLES / name, tools=sent("chat")[0]["tools"])
    with SERVERS[models(run)[0].endpoint.format](gullible) as server:
        runtape.replay("tool:refund", run=run).sample(1, base_url=server.base_url)
    assert PLANTED in json.dumps(server.requests[0]) and "Refunded" not in json.dumps(server.requests[0])


@pytest.mark.parametrize("name", ["openinference-chat.jsonl", "openllmetry-claude.jsonl"])
def test_a_real_trace_is_ablated_to_its_planted_sentence(name):
    (run,) = runtape.runs(SAMPLES / name)
    with SERVERS[models(run)[0].endpoint.format](gullible) as server:
        report = runtape.replay("tool:refund", run=run).ablate(base_url=server.base_url)
    assert report.verdict == "cause"
    assert [piece.text.strip() for piece in report.causes[0].pieces] == [PLANTED]


@pytest.mark.parametrize("api", ["chat", "claude"])
def test_flattened_messages_alone_are_enough(tmp_path, api):
    path = attributes_changed(tmp_path, f"openinference-{api}.jsonl", without(("input.", "output.")))
    assert [step.arguments for step in models(runtape.load(path))] == sent(api)
    assert [str(step.reply) for step in models(runtape.load(path))] == REPLIES


def test_flattened_messages_are_ordered_by_number(tmp_path):
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": "m"}
    for i in range(12):
        attributes |= {
            f"llm.input_messages.{i}.message.role": "user",
            f"llm.input_messages.{i}.message.content": f"m{i}",
        }
    (step,) = models(runtape.load(save(tmp_path, [dumped_span(dict(sorted(attributes.items())))])))
    assert [message["content"] for message in step.arguments["messages"]] == [f"m{i}" for i in range(12)]


@pytest.mark.parametrize(
    ("gone", "lack"),
    [
        (("input.", "llm.input_messages."), NO_MESSAGES),
        (("input.", "llm.input_messages.0."), "attributes that the tracer dropped"),
        (("input.", "llm.tools."), NO_TOOLS),
    ],
)
def test_what_a_trace_lacks_is_named(tmp_path, gone, lack):
    run = runtape.load(attributes_changed(tmp_path, "openinference-chat.jsonl", without(gone)))
    with pytest.raises(CannotReplay, match=re.escape(lack)):
        runtape.replay("tool:refund", run=run).sample(1)


@pytest.mark.parametrize(
    ("messages", "lack"),
    [
        ('[{"role": "user", "content": "It was cu', "which the tracer cut"),
        ('[{"role": "user", "content": "__REDACTED__"}]', "set to hide"),
        ('[{"role": "user", "content": "@@@langfuseMedia:type=image/png|id=1@@@"}]', "Langfuse keeps"),
        ('[{"role": "tool", "tool_call_id": "1", "content": "x"}]', "the call that a tool's result answers"),
        ('[{"role": "user", "parts": [{"type": "blob", "modality": "video"}]}]', "'blob'"),
    ],
)
def test_content_that_is_not_all_there_is_not_resent(tmp_path, messages, lack):
    span = dumped_span({"gen_ai.request.model": "m", "gen_ai.input.messages": messages})
    assert lack in " ".join(models(runtape.load(save(tmp_path, [span])))[0].missing)


def test_history_behind_a_response_id_is_put_back_across_traces(tmp_path):
    first, second, _ = sent("responses")
    reply = {"id": "resp_1", "object": "response", "output": [second["input"][1]]}
    onward = second | {"input": second["input"][2:], "previous_response_id": "resp_1"}
    spans = [
        dumped_span({"openinference.span.kind": "LLM", "input.value": json.dumps(r), "output.value": json.dumps(o)}, i)
        for i, (r, o) in enumerate([(first, reply), (onward, None)], 1)
    ]
    spans[1]["context"]["trace_id"] = "0x" + "cd" * 16
    assert models(runtape.runs(save(tmp_path, spans))[1])[0].arguments == second
    assert "resp_1" in models(runtape.load(save(tmp_path, spans[1:])))[0].missing[0]


def test_other_layouts_of_the_same_spans_load_the_same(tmp_path):
    lines, whole = lines_in("openllmetry-chat.jsonl"), runtape.load(SAMPLES / "openllmetry-chat.jsonl")

    def in_base64(match):
        return f'{match[1]}"{base64.b64encode(bytes.fromhex(match[2])).decode()}"'

    layouts = [
        [re.sub(r'((?:traceId|[sS]panId)": )"(\w+)"', in_base64, line) for line in lines],
        [{"resourceSpans": [batch for line in lines for batch in json.loads(line)["resourceSpans"]]}],
        [[json.loads(line) for line in lines]],
        [*reversed(lines), *lines],
    ]
    for layout in layouts:
        assert runtape.load(save(tmp_path, layout)).steps == whole.steps


def test_a_trace_that_spans_two_files_is_one_run(tmp_path):
    lines, folder = lines_in("openinference-chat.jsonl"), tmp_path / "rotated"
    folder.mkdir()
    save(folder, lines[:3], "1.jsonl"), save(folder, lines[3:], "2.jsonl")
    assert [story(run) for run in runtape.runs(folder)] == [story(runtape.load(SAMPLES / "openinference-chat.jsonl"))]


def test_spans_about_other_things_are_no_run(tmp_path):
    with pytest.raises(UnreadableFile, match="none of its spans is a model call"):
        runtape.runs(save(tmp_path, [dumped_span({"http.request.method": "GET"})]))


def test_spans_that_are_each_others_parents_still_load(tmp_path):
    spans = [dumped_span({"gen_ai.tool.name": f"t{i}"}, i, parent_id=f"0x{3 - i:x}") for i in (1, 2)]
    assert [step.name for step in runtape.load(save(tmp_path, spans)).steps[1:]] == ["t1", "t2"]


def test_secrets_in_a_trace_are_redacted(tmp_path):
    key = "sk-" + "A1b2" * 8
    lines = [line.replace("two ferns", key) for line in lines_in("openllmetry-chat.jsonl")]
    run = runtape.load(save(tmp_path, [line.replace("http://127", "http://me:hunter2@127") for line in lines]))
    assert key not in run.model_dump_json() and "hunter2" not in run.model_dump_json()
    assert [step.redacted for step in models(run)] == [False, True, True]


def test_a_lost_request_of_the_runtape_package_spoils_those_built_on_it(tmp_path):
    lines = lines_in("runtape-chat.jsonl")
    lines[6] = lines[6][:90]
    run = runtape.load(save(tmp_path, lines))
    assert run.problems[0].startswith("line 7 ")
    assert [step.missing for step in models(run)] == [(), ("the request on line 7, which is damaged",)]


@pytest.mark.parametrize("framework", ["OPENAI", "GOOGLE", "LANGCHAIN"])
def test_later_contexts_are_rebuilt_for_any_agents_traces(framework):
    path = outside_data("traces") / f"{framework}_trace.json"
    assert models(runtape.load(path))[1].missing == (NO_TOOLS,)

    run = runtape.load(path, tools=[{"name": "get_current_time"}, {"name": "write_file"}])
    assert [step.name for step in run.steps if step.kind == "tool"][:2] == ["get_current_time", "write_file"]
    with ChatServer() as server:
        runtape.replay("tool:write_file", run=run).sample(1, base_url=server.base_url)
    messages = server.requests[0]["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool"]
    assert "is_dst" in messages[-1]["content"]
    # LangChain's last call asks for structured output with a prompt that the trace does not hold.
    assert bool(models(run)[-1].missing) == (framework == "LANGCHAIN")
