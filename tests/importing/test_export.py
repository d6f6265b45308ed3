"""Export through OpenTelemetry's own exporter, to a collector on loopback."""

import base64
import json
import os
import re
import subprocess
import sys

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import runtape_sdk as runtape
from runtape_sdk import otlp
from tests.importing.nursery import ORDER, REPLIES, SAMPLES, gullible, models, save, sent, story
from tests.support.collector import collected
from tests.support.responses_server import ResponsesServer


def test_a_run_reaches_the_collector_with_whole_messages_and_imports_again(collector, record, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTAPE_OTLP", collector.url)
    record()
    ours, again = runtape.load(), runtape.load(collected(collector, tmp_path))

    ((path, request),) = collector.received
    last = [span for span in request.resource_spans[0].scope_spans[0].spans if span.name == "chat stand-in"][-1]
    messages = json.loads({a.key: a.value.string_value for a in last.attributes}["gen_ai.input.messages"])
    assert path == "/v1/traces"
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "assistant", "tool"]
    assert messages[3]["parts"][0]["type"] == "tool_call_response" and messages[3]["parts"][0]["response"] == ORDER

    def outline(run):
        return [(s.span_id, s.parent_id, s.kind, s.name, s.arguments, str(s.reply), s.mutates) for s in run.steps]

    assert again.id == ours.id and outline(again) == outline(ours)
    assert models(again)[0].endpoint.base_url == models(ours)[0].endpoint.base_url


def test_nothing_leaves_unless_asked(collector, record, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    record()
    assert otlp.flush(20) and collector.received == []


def test_what_leaves_is_redacted(collector, record, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTAPE_OTLP", collector.url)
    record(ORDER + " Key: sk-" + "A1b2" * 8)
    exported = collected(collector, tmp_path).read_text()
    assert "A1b2" not in exported and "[REDACTED:api-key:" in exported


def test_a_collector_that_stalls_and_then_refuses_costs_the_agent_nothing(collector, record, monkeypatch, caplog):
    monkeypatch.setenv("RUNTAPE_OTLP", collector.url)
    collector.open.clear()
    collector.status = 400
    assert record() == "The order was refunded." and collector.received == []
    collector.open.set()
    assert otlp.flush(20) and "the collector did not take run" in caplog.text


def test_without_the_extra_it_says_what_to_install(collector, record, monkeypatch, caplog):
    monkeypatch.setenv("RUNTAPE_OTLP", collector.url + "/no-extra")
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    assert record() == "The order was refunded."
    assert "runtape-sdk[otlp]" in caplog.text


def test_a_script_that_ends_at_once_still_exports_by_the_standard_variables(collector):
    settings = {"RUNTAPE_OTLP": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "nursery"}
    script = "import runtape_sdk as runtape; runtape.trace(lambda: 1)()"
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
    ((_, request),) = collector.received
    assert "nursery" in [item.value.string_value for item in request.resource_spans[0].resource.attributes]


def test_history_that_the_provider_held_is_exported_whole(cli, tmp_path):
    first = sent("responses")[0]
    with ResponsesServer(gullible) as server, server.client() as client, runtape.trace("nursery"):
        response = client.responses.create(**first)
        result = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": ORDER}
        client.responses.create(**first | {"input": [result], "previous_response_id": response.id})
    assert cli("export", "--output", tmp_path / "out.jsonl")[0] == 0
    spans = (tmp_path / "out.jsonl").read_text().splitlines()
    (step,) = models(runtape.load(save(tmp_path, spans[-1:])))
    assert step.missing == () and step.arguments["input"][0] == first["input"][0] and len(step.arguments["input"]) == 3


@pytest.mark.parametrize("api", ["chat", "claude"])
def test_the_command_exports_any_run(cli, collector, tmp_path, api):
    assert cli("export", SAMPLES / f"runtape-{api}.jsonl", "--to", collector.url)[0] == 0
    run = runtape.load(collected(collector, tmp_path))
    assert [step.arguments for step in models(run)] == sent(api) and [str(s.reply) for s in models(run)] == REPLIES
    collector.status = 400
    assert cli("export", SAMPLES / f"runtape-{api}.jsonl", "--to", collector.url)[0] == 3
    assert cli("export", SAMPLES / f"runtape-{api}.jsonl")[0] == 2


def test_an_export_never_replaces_the_recording_that_it_came_from(cli, record, tmp_path):
    record()
    before = story(runtape.load())
    cli("export", "--output", tmp_path / "out.jsonl")
    assert "already there" in cli("import", tmp_path / "out.jsonl")[1] and story(runtape.load()) == before


def test_our_lines_parse_with_the_official_protobuf_definitions(cli, record, tmp_path, store):
    record()
    cli("export", "--output", tmp_path / "out.jsonl")
    cli("import", SAMPLES / "runtape-claude.jsonl")
    files = [tmp_path / "out.jsonl", *store.glob("runs/*.jsonl")]
    assert len(files) == 3
    for line in (line for file in files for line in file.read_text(encoding="utf-8").splitlines()):
        # OTLP writes ids in hex, where protobuf's own JSON has base64.
        ids = r'("(?:traceId|spanId|parentSpanId)":)"(\w+)"'
        line = re.sub(ids, lambda m: f'{m[1]}"{base64.b64encode(bytes.fromhex(m[2])).decode()}"', line)
        (span,) = json_format.Parse(line, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
        assert (len(span.trace_id), len(span.span_id)) == (16, 8) and span.attributes
