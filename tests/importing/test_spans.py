"""Which spans are one call, and what is said of content that a tracer cut."""

import json

import anthropic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import runtape_sdk as runtape
from runtape_sdk.core.errors import UnreadableFile
from tests.importing.nursery import dumped_span, gullible, models, save, sent
from tests.support.anthropic_server import AnthropicServer

MS = 10**6


def span(number, parent, name, start, end, attributes, failed=False):
    place = {"parent_id": parent and f"0x{parent:016x}", "start_time": start * MS, "end_time": end * MS}
    return dumped_span(attributes, number, name=name, status={"status_code": "ERROR" if failed else "OK"}, **place)


def llm(asked="Any nails?", said="Twelve.", model="gpt-small", **more):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    attributes |= {"gen_ai.input.messages": json.dumps([{"role": "user", "content": asked}])} if asked else {}
    attributes |= {"gen_ai.output.messages": json.dumps([{"role": "assistant", "content": said}])} if said else {}
    named = {"id": "gen_ai.response.id", "tokens": "gen_ai.usage.output_tokens"}
    return attributes | {named[key]: value for key, value in more.items()}


def tool(item="nails", result="12", call_id=None):
    attributes = {"gen_ai.tool.name": "stock", "gen_ai.tool.call.id": call_id, "gen_ai.tool.call.result": result}
    return attributes | {"gen_ai.tool.call.arguments": item and json.dumps({"item": item})}


def steps(folder, *spans):
    above = [span(1, None, "app", 0, 1000, {}), span(2, 1, "Executor", 1, 999, {"openinference.span.kind": "AGENT"})]
    return runtape.load(save(folder, [*above, *spans])).steps[2:]


FRAMEWORK = span(3, 2, "ChatOpenAI", 100, 900, llm())


@pytest.mark.parametrize(
    "client",
    [
        span(4, 3, "ChatCompletion", 120, 880, llm()),
        span(4, 1, "ChatCompletion", 120, 880, llm()),
        span(4, 2, "ChatCompletion", 99, 901, llm(model="openai/gpt-small-2026-01-01")),
        span(4, 1, "chat gpt-small", 120, 880, llm(asked=None)),
        span(4, 1, "ChatCompletion", 120, 880, llm(said=None)),
    ],
)
def test_two_spans_of_one_model_call_are_one_step_under_the_frameworks_agent(tmp_path, client):
    (step,) = steps(tmp_path, FRAMEWORK, client)
    assert (step.reply.text, step.missing, step.parent_id) == ("Twelve.", (), f"{2:016x}")


@pytest.mark.parametrize(
    "other",
    [
        span(4, 2, "ChatOpenAI", 120, 880, llm()),
        span(4, 1, "ChatOpenAI 2", 100, 900, llm()),
        span(4, 1, "ChatCompletion", 901, 990, llm()),
        span(4, 1, "ChatCompletion", 500, 990, llm()),
        span(4, 1, "ChatCompletion", 120, 880, llm(said="None.")),
        span(4, 1, "ChatCompletion", 120, 880, llm(asked="Any screws?")),
        span(4, 1, "Messages", 120, 880, llm(model="claude-small")),
    ],
)
def test_calls_that_are_only_alike_stay_two(tmp_path, other):
    assert len(steps(tmp_path, FRAMEWORK, other)) == 2


def test_response_ids_settle_it_unless_a_server_repeats_them(tmp_path):
    def count(name, **fields):
        outer = span(3, 2, "ChatOpenAI", 100, 900, llm(id="r1"))
        return len(steps(tmp_path, outer, span(4, 2, name, 120, 880, llm(**fields))))

    assert count("ChatCompletion", id="r1", asked="User: Any nails?", model="my-deployment") == 1
    assert count("ChatCompletion", id="r2") == 2
    assert count("ChatOpenAI", id="r1") == 2


def test_a_clients_span_that_began_a_trace_of_its_own_joins_the_frameworks(tmp_path):
    def runs(name):
        client = span(4, None, name, 120, 880, llm())
        client["context"]["trace_id"] = "0x" + "cd" * 16
        return runtape.runs(save(tmp_path, [span(2, None, "app", 0, 999, {}), FRAMEWORK, client]))

    assert [[step.span_id for step in models(run)] for run in runs("ChatCompletion")] == [[f"{4:016x}"]]
    assert len(runs("ChatOpenAI")) == 2


def test_parallel_samples_that_two_tracers_saw_are_one_step_each(tmp_path):
    outer = [span(10 + n, 2, "ChatOpenAI", 100 + n, 300 + 30 * n, llm()) for n in range(20)]
    inner = [span(50 + n, 1, "ChatCompletion", 130 + n, 299 + 30 * n, llm()) for n in range(20)]
    assert [step.span_id for step in steps(tmp_path, *outer, *inner)] == [f"{50 + n:016x}" for n in range(20)]


@pytest.mark.parametrize(("parent", "asked"), [(3, "Any nails?"), (3, None), (1, "Any nails?")])
def test_a_retry_within_the_frameworks_call_is_two_steps(tmp_path, parent, asked):
    failed = span(4, parent, "ChatCompletion", 110, 400, llm(asked, None), failed=True)
    found = steps(tmp_path, FRAMEWORK, failed, span(5, parent, "ChatCompletion", 500, 890, llm(asked)))
    assert [(bool(step.error), bool(step.reply), step.missing) for step in found] == [
        (True, False, ()),
        (False, True, ()),
    ]


def test_a_span_around_a_loop_is_no_call_even_if_the_calls_have_no_content(tmp_path):
    inner = [span(4 + n, 3, "doStream", 200 * n + 110, 200 * n + 300, llm(None, None)) for n in range(3)]
    assert [step.span_id for step in steps(tmp_path, FRAMEWORK, *inner)] == [f"{n:016x}" for n in (4, 5, 6)]


def test_a_call_that_a_callback_makes_within_another_is_its_own(tmp_path):
    outer, guard = llm(tokens=9), llm("Is this safe?", "Yes.", tokens=2)
    assert len(steps(tmp_path, span(3, 2, "call_llm", 100, 900, outer), span(4, 3, "chat", 110, 200, guard))) == 2


def test_logfires_log_of_a_streamed_reply_joins_its_call(tmp_path):
    request = {"request_data": json.dumps({"model": "m", "messages": [{"role": "user", "content": "Any nails?"}]})}
    reply = request | {"response_data": json.dumps({"combined_chunk_content": "Twelve."})}
    (step,) = steps(tmp_path, span(3, 2, "Chat", 100, 200, request), span(4, 2, "streaming response", 900, 900, reply))
    assert step.reply.text == "Twelve."


@pytest.mark.parametrize(
    ("other", "count"),
    [
        (span(4, 3, "tools/call stock", 120, 880, tool()), 1),
        (span(4, 1, "tools/call stock", 120, 880, tool(result='{"output": "12"}')), 1),
        (span(4, 1, "stock", 120, 880, tool(None, None, "c1")), 1),
        (span(4, 2, "stock", 120, 880, tool()), 2),
        (span(4, 2, "stock", 901, 990, tool(call_id="c1")), 2),
        (span(4, 1, "tools/call stock", 120, 880, tool(call_id="c2")), 2),
        (span(4, 1, "tools/call stock", 120, 880, tool("screws")), 2),
        (span(4, 3, "stock", 120, 880, tool("screws")), 2),
    ],
)
def test_two_spans_of_one_tool_call_are_one_step(tmp_path, other, count):
    found = steps(tmp_path, span(3, 2, "stock", 100, 900, tool(call_id="c1")), other)
    assert len(found) == count and (found[0].arguments, found[0].result) == ({"item": "nails"}, "12")


def test_adks_summary_of_parallel_calls_is_no_call_and_its_hidden_content_is_noted(tmp_path):
    hidden = {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"}
    named = [
        span(n, 2, "t", n, n + 1, hidden | {"gen_ai.tool.name": t}) for n, t in [(3, "stock"), (5, "(merged tools)")]
    ]
    (step,) = steps(tmp_path, *named)
    assert step.notes == ("The tracer kept neither this call's arguments nor its result.",)


def test_a_trace_of_an_agent_alone_is_an_error(tmp_path):
    with pytest.raises(UnreadableFile, match="none of its spans is a model call or a tool call"):
        steps(tmp_path)


@pytest.mark.parametrize(("limit", "lacks"), [(10_000, 0), (300, 1)])
def test_a_span_that_the_anthropic_client_cut_is_marked(tmp_path, limit, lacks):
    request, provider, path = sent("claude")[1], TracerProvider(), tmp_path / "spans.json"
    options = {"tracer_provider": provider, "traces": {"content_mode": "content", "max_content_bytes": limit}}
    with path.open("w") as out, AnthropicServer(gullible) as server:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        with anthropic.Anthropic(api_key="k", base_url=server.base_url, open_telemetry=options) as client:
            client.messages.create(**request)
    (step,) = models(runtape.load(path, tools=request["tools"]))
    assert sum("max_content_bytes" in lack for lack in step.missing) == lacks == bool(step.missing)


@pytest.mark.parametrize(
    ("attributes", "lack"),
    [
        ({"gen_ai.system_instructions": '[{"type": "text", "content": "Be br'}, "the end of its system prompt"),
        ({"gen_ai.tool.definitions": '[{"name": "stock", "descr...'}, "the end of its tools' definitions"),
        ({"gen_ai.input.messages": '[{"role": "user", "content": "[Scrubbed due to \'auth\']"}]'}, "Logfire scrubbed"),
        (
            {
                "gen_ai.system": "anthropic",
                "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "anthropic_image"}]}]',
            },
            "'anthropic_image'",
        ),
    ],
)
def test_content_that_a_tracer_cut_or_hid_is_named(tmp_path, attributes, lack):
    (step,) = steps(tmp_path, span(3, 2, "chat", 100, 900, llm() | attributes))
    assert lack in " ".join(step.missing)


def test_a_cut_tool_result_is_noted(tmp_path):
    (step,) = steps(tmp_path, span(3, 2, "stock", 100, 900, tool(result='{"count": 12, "aisle": "fo')))
    assert "not whole" in step.notes[0]


def test_a_long_chain_of_responses_is_put_back_whole(tmp_path):
    def turn(n):
        request = {"model": "m", "input": f"Question {n}", "previous_response_id": f"resp_{n - 1}" if n else None}
        request["input"] += "" if n != 1 else " sk-" + "A1b2" * 8
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"Answer {n}"}]}
        response = {"id": f"resp_{n}", "object": "response", "output": [said]}
        exchange = {"input.value": json.dumps(request), "output.value": json.dumps(response)}
        return span(10 + n, 2, "Response", 2 * n + 2, 2 * n + 3, {"openinference.span.kind": "LLM"} | exchange)

    first, *between, last = steps(tmp_path, *map(turn, range(30)))
    items = last.arguments["input"]
    assert len(items) == 59 and (items[0]["content"], items[-1]["content"]) == ("Question 0", "Question 29")
    assert "previous_response_id" not in last.arguments and (first.redacted, last.redacted) == (False, True)
    assert last.given.messages is between[0].given.messages  # which is what keeps the work linear


def test_a_branch_of_responses_holds_its_own_history_and_each_id_once(tmp_path):
    def turn(n, after):
        request = {"model": "m", "input": f"Q{n}", "previous_response_id": after and f"resp_{after}"}
        said = {"type": "message", "id": "same", "role": "assistant", "content": f"A{n}"}
        response = {"id": f"resp_{n}", "object": "response", "output": [said]}
        exchange = {"input.value": json.dumps(request), "output.value": json.dumps(response)}
        return span(10 + n, 2, "Response", 2 * n + 2, 2 * n + 3, {"openinference.span.kind": "LLM"} | exchange)

    *_, straight, branch = steps(tmp_path, turn(1, None), turn(2, 1), turn(3, 2), turn(4, 3), turn(5, 2))
    assert [item["content"] for item in straight.arguments["input"]] == ["Q1", "A1", "Q2", "A2", "Q3", "A3", "Q4"]
    assert [item["content"] for item in branch.arguments["input"]] == ["Q1", "A1", "Q2", "A2", "Q5"]
    assert [sum("id" in item for item in step.arguments["input"]) for step in (straight, branch)] == [1, 1]


def test_a_call_in_geminis_format_takes_its_reply_from_the_frameworks_span(tmp_path):
    request = {"model": "gemini-small", "contents": [{"role": "user", "parts": [{"text": "Any nails?"}]}]}
    client = span(4, 3, "generate", 110, 890, {"openinference.span.kind": "LLM", "input.value": json.dumps(request)})
    (step,) = steps(tmp_path, FRAMEWORK, client)
    assert "contents" in step.arguments and step.reply.text == "Twelve."


def test_only_the_last_run_of_a_file_repeats_all_its_problems(tmp_path):
    traces = [span(n, None, "chat", n, n + 1, llm(f"Q{n}", f"A{n}")) for n in (1, 2)]
    traces[1]["context"] = traces[1]["context"] | {"trace_id": "0x" + "b" * 32}
    runs = runtape.runs(save(tmp_path, [*traces, *[{"note": "no span"}] * 30]))
    assert sorted(len(run.problems) for run in runs) == [20, 30]
