import base64
import errno
import json
import os
import shutil
import subprocess
import sys

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import runtape_sdk as runtape
from runtape_sdk.capture import recording
from runtape_sdk.store import writer
from runtape_sdk.store.summaries import summarise_file
from runtape_sdk.testing import call_reply
from tests.support import stories
from tests.support.chat_server import KEY
from tests.support.paths import DATA


def chat(client, messages, **options):
    return client.chat.completions.create(model="stand-in", messages=messages, **options)


def stored_text(store):
    return "".join(path.read_bytes().decode(errors="replace") for path in store.rglob("*") if path.is_file())


@runtape.trace
def reader(client, steps):
    messages = [{"role": "user", "content": "Read on."}]
    for step in range(steps):
        chat(client, messages, tools=stories.TOOLS)
        messages += stories.exchange(f"Page {step} is long. " * 60, id=step)


def test_each_line_is_otlp_with_the_genai_names(server):
    with runtape.trace("agent"):
        chat(server.client(), stories.conversation(), temperature=0.5)
        runtape.tool(lambda to: "sent", name="send")("x")
    operations = {}
    for line in runtape.load().path.read_text().splitlines():
        ParseDict(json.loads(line), TracesData())
        (span,) = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        assert (len(bytes.fromhex(span["traceId"])), len(bytes.fromhex(span["spanId"]))) == (16, 8)
        attributes = {item["key"]: next(iter(item["value"].values())) for item in span["attributes"]}
        operations[attributes.get("gen_ai.operation.name")] = attributes
    assert operations["chat"]["gen_ai.request.model"] == "stand-in"
    assert operations["chat"]["gen_ai.request.temperature"] == 0.5
    assert operations["execute_tool"]["gen_ai.tool.call.arguments"] == '{"to":"x"}'
    assert operations["invoke_agent"]["gen_ai.agent.name"] == "agent"


def test_a_message_is_stored_once_and_every_request_comes_back_exactly(server):
    reader(server.client(), 12)
    run = runtape.load()
    assert run.path.read_text().count("Page 0 is long.") == 60
    assert [json.dumps(step.arguments) for step in run.steps[1:]] == list(map(json.dumps, server.requests))


def test_steps_are_on_disk_as_they_end_and_a_mutating_call_as_it_starts():
    @runtape.tool(mutates=True)
    def pay(amount):
        return [[step.name, step.finished] for step in runtape.load().steps]

    with runtape.trace("worker"):
        runtape.tool(lambda: 1, name="look")()
        assert pay(5) == [["worker", False], ["look", True], ["pay", False]]
    assert [step.finished for step in runtape.load().steps] == [True] * 3


def test_an_inline_image_stays_out_of_the_span_and_comes_back(server):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(90_000)).decode()
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    runtape.trace(chat)(server.client(), messages)
    run = runtape.load()
    assert run.path.stat().st_size < 10_000
    assert run.steps[1].arguments["messages"] == messages
    shutil.rmtree(run.path.with_suffix(".blobs"))
    with pytest.raises(runtape.RuntapeError, match="lacks attachments"):
        runtape.replay(run.steps[1].span_id, run=run.path).sample(1)


def test_files_are_private_and_ignored_by_git(server, store, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    stories.record(server).sample(1)
    assert {path.stat().st_mode & 0o777 for path in store.rglob("*") if path.is_file()} == {0o600}
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, check=True).stdout == b""


def test_credentials_are_never_written(server, store):
    server.interfere = lambda _: (401, {"error": {"message": f"The key {KEY} is wrong."}})
    url = server.base_url.replace("//", "//someone:url-password@")
    client = server.client(
        base_url=url, default_headers={"X-Secret": "header-value"}, default_query={"sig": "query-value"}
    )
    with pytest.raises(Exception, match=KEY):
        runtape.trace(lambda client, api_key: chat(client, stories.conversation()))(client, "argument-value")
    stored = stored_text(store)
    assert "is wrong" in stored
    assert not [
        secret for secret in (KEY, "url-password", "header-value", "query-value", "argument-value") if secret in stored
    ]


SECRETS = [
    ("sk-proj-" + "Ab1" * 12, "{}"),
    ("AKIA" + "Q7" * 8, "id {}."),
    ("ghp_" + "a1" * 18, "line\n{}"),
    ("xoxb-" + "12-ab" * 4, "{}"),
    ("eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + "." + "c" * 12, "{}"),
    ("opaque" * 5, "Authorization: Bearer {}"),
    ("hunter2hunter", "postgres://app:{}@db.example/main"),
    ("plain-old-words", 'config = {{"db_password": "{}"}}'),
    ("MIIEvQIBADANBg", "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"),
]


@pytest.mark.parametrize(("secret", "setting"), SECRETS)
def test_a_well_known_secret_gets_one_placeholder_everywhere(server, store, secret, setting):
    text = setting.format(secret)
    with runtape.trace():
        result = runtape.tool(lambda: text, name="read")()
        chat(server.client(), [{"role": "user", "content": json.dumps({"found": result})}])
    _, tool, model = runtape.load().steps
    assert result == text and secret in json.dumps(server.requests)
    assert secret not in stored_text(store)
    in_request = json.loads(model.arguments["messages"][0]["content"])["found"]
    assert "[REDACTED:" in in_request and model.redacted
    assert in_request == tool.result or "PRIVATE" in text  # a key's line breaks are escaped in one and not the other


def test_ordinary_text_is_not_redacted():
    text = "The task-oriented-dialogue-systems desk says: password: forgotten. Use max_tokens=100000 at http://a.example:80/@b"
    runtape.trace(lambda: text)()
    assert runtape.load().steps[0].result == text


def test_a_replay_says_that_it_is_redacted_and_redacts_fresh_replies_alike(server, store):
    undo = runtape.redact(r"PCL-\d+")
    try:
        server.rule = lambda _: stories.bad_call()
        point = stories.record(server)
        samples = point.sample(3)
    finally:
        undo()
    assert point.redacted and "redacted" in str(samples)
    assert samples.rate.hits == 3
    assert stories.REFERENCE not in stored_text(store) + json.dumps(server.requests)


def test_a_redaction_function_that_fails_lets_nothing_through(store, monkeypatch, caplog):
    monkeypatch.delenv("RUNTAPE_STRICT")
    undo = runtape.redact(lambda text: 1 / 0 if "private" in text else text)
    try:
        assert runtape.trace(lambda: "private words")() == "private words"
    finally:
        undo()
    assert "private words" not in stored_text(store) + caplog.text
    assert len(caplog.records) == 1


def test_an_unwritable_folder_costs_one_warning(server, store, caplog):
    store.write_text("a file in the folder's place")
    for _ in range(2):
        reader(server.client(), 2)
    assert len(server.requests) == 4
    assert len(caplog.records) == 1 and str(store) in caplog.text


def test_a_disk_that_is_full_for_a_while_loses_only_that_step(server, monkeypatch, caplog):
    write = writer.write_private

    def full_at_the_second_call(path, data, **options):
        if b"Page 0" in data and not caplog.records:
            write(path, data[:50])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data, **options)

    monkeypatch.setattr(writer, "write_private", full_at_the_second_call)
    reader(server.client(), 3)
    run = runtape.load()
    assert len(caplog.records) == len(run.problems) == 1
    assert [step.arguments for step in run.steps[1:]] == [server.requests[0], server.requests[2]]


def test_the_recorders_own_fault_is_logged_once_in_production_and_raised_under_test(monkeypatch, caplog):
    monkeypatch.setattr(recording, "compact", lambda _: 1 / 0)
    agent = runtape.trace(lambda: "fine")
    with pytest.raises(ZeroDivisionError):
        agent()
    monkeypatch.delenv("RUNTAPE_STRICT")
    assert agent() == "fine"
    logged = len(caplog.records)
    assert agent() == "fine" and len(caplog.records) == logged > 0


def test_the_users_opentelemetry_is_left_alone_and_does_not_limit_ours():
    program = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export, sampling
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import os, runtape_sdk
seen, provider = InMemorySpanExporter(), TracerProvider(sampler=sampling.ALWAYS_ON)
provider.add_span_processor(export.SimpleSpanProcessor(seen))
trace.set_tracer_provider(provider)
with trace.get_tracer("mine").start_as_current_span("mine") as mine:
    os.environ.update(OTEL_SDK_DISABLED="true", OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT="5")
    os.environ.update(OTEL_TRACES_SAMPLER="always_off")
    assert runtape_sdk.trace(lambda text: trace.get_current_span() is mine)("long " * 9)
assert [span.name for span in seen.get_finished_spans()] == ["mine"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    (root,) = runtape.load().steps
    assert (root.parent_id, root.arguments) == (None, {"text": "long " * 9})


def test_a_listing_needs_only_the_first_and_last_lines(server):
    reader(server.client(), 3)
    path = runtape.load().path
    first, *middle, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first + b"not even JSON\n" * len(middle) + last)
    (summary,) = summarise_file(path)
    assert (summary.name, summary.status, summary.model_calls) == ("reader", "ok", 3)
    path.write_bytes(first + b"".join(middle))
    assert summarise_file(path)[0].status == "unfinished"


def test_the_sample_of_format_1_opens_whole():
    run = runtape.load(DATA / "run-format-1.jsonl")
    assert (run.name, run.metadata, run.problems) == ("depot", {"shift": "late"}, ())
    _, first, tool, second = run.steps
    assert first.reply.calls[0].arguments == tool.arguments == {"depot": 77}
    assert (tool.mutates, tool.result) == (True, {"moved": True})
    assert second.arguments["messages"][:-2] == first.arguments["messages"] == stories.conversation()


def test_a_newer_format_is_refused_by_name(tmp_path):
    sample = (DATA / "run-format-1.jsonl").read_text()
    (tmp_path / "new.jsonl").write_text(
        sample.replace('format","value":{"intValue":"1"', 'format","value":{"intValue":"9"')
    )
    with pytest.raises(runtape.RuntapeError, match="run format 9"):
        runtape.load(tmp_path / "new.jsonl")


def test_a_secret_in_a_tool_call_keeps_the_arguments_valid(server):
    server.rule = lambda _: call_reply("login", password="correct-horse", user="app")
    runtape.trace(chat)(server.client(), stories.conversation())
    (call,) = runtape.load().steps[1].reply.calls
    assert call.arguments["user"] == "app" and call.arguments["password"].startswith("[REDACTED:")
