import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

import runtape_sdk as runtape
from runtape_sdk.report.pages.server import Site, Viewer
from runtape_sdk.report.pages.sources import Sources
from runtape_sdk.store import summaries
from runtape_sdk.suites import Task, run_suite
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA
from tests.viewer import chat, depot


def fetch(url, path="/", method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


def test_the_command_serves_a_step_on_loopback_until_it_is_interrupted(kept):
    step = kept.bad.steps[2]
    start = "import signal; signal.signal(2, signal.default_int_handler); from runtape_sdk.cli import main; main()"
    command = [sys.executable, "-c", start, "view", step.span_id[:10], "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert re.fullmatch(rf"http://127\.0\.0\.1:\d+/runs/{kept.bad.id}#step-{step.span_id}", url)
            assert fetch(url, urlsplit(url).path)[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_it_answers_to_its_own_names_alone_and_only_reads(kept, serve):
    url = serve()
    for host in ("attacker.example", "localhost.attacker.example", "127.0.0.1@attacker.example", ""):
        status, body, _ = fetch(url, Host=host)
        assert status == 403 and "depot" not in body
    status, body, headers = fetch(url, Host="localhost:9000")
    assert status == 200 and "depot" in body
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert [fetch(url, method=method)[0] for method in ("POST", "PUT", "DELETE", "HEAD")] == [405, 405, 405, 200]


def test_no_address_leads_out_of_the_store(store, serve, tmp_path):
    (store / "runs").mkdir(parents=True)
    outside = shutil.copy(DATA / "run-format-1.jsonl", tmp_path)
    shutil.copy(outside, store)
    url = serve()
    assert fetch(url, "/tapes/run-format-1.jsonl")[0] == 200
    for path in (
        f"tapes/{quote(outside, safe='')}",
        "tapes/..%2Frun-format-1.jsonl",
        "tapes/%00",
        "runs/*",
        "results/..",
    ):
        assert fetch(url, f"/{path}")[0] == 404
    assert "No runs yet" in fetch(url, "/?page=x")[1]


def test_a_port_that_is_taken_is_named(serve, cli):
    code, _, errors = cli("view", "--port", urlsplit(serve()).port)
    assert code == 2 and "--port 0" in errors


def test_a_listing_reads_no_whole_run_and_comes_in_pages(crowd, store, serve, cli, monkeypatch):
    shutil.copytree(Path(os.environ["RUNTAPE_DIR"]) / "runs", store / "runs")
    monkeypatch.setenv("RUNTAPE_DIR", str(store))
    url = serve()
    monkeypatch.setattr(summaries, "read_file", lambda path: pytest.fail("A whole run was read."))
    assert len(json.loads(cli("ls", "--json")[1])) == 101
    assert re.findall(r'row-link">(job-\d+)', fetch(url, "/?page=2")[1]) == ["job-0"]
    with runtape.trace("late"):
        pass
    assert "late" in fetch(url)[1]


def test_every_importable_file_has_a_page(serve, tmp_path):
    files = [file for file in (DATA / "imports").iterdir() if file.suffix in (".json", ".jsonl")]
    runs = runtape.runs(DATA / "imports")
    assert len(runs) >= len(files) / 2
    assert runtape.view(runs).html.count('class="view run"') == len({run.id for run in runs})
    url = serve(runs[0].path)
    assert fetch(url, f"/runs/{runs[0].id}")[0] == 200


def test_a_page_of_a_run_gives_no_other_run_away(kept):
    page = runtape.view(kept.bad).html
    assert kept.diagnosis.result_id in page
    assert kept.diff.result_id not in page and kept.triage.result_id not in page


@pytest.mark.parametrize("arguments", [["nope"], ["no/file"], ["--output", "."], ["--output", "notes.txt"]])
def test_bad_input_is_named_and_no_file_is_lost(kept, cli, tmp_path, arguments):
    (tmp_path / "notes.txt").write_text("mine")
    code, _, errors = cli("view", *arguments)
    assert code == 2 and errors.startswith("runtape-sdk: ")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_hostile_text_stays_text_in_a_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with ChatServer(depot.rule) as server:
        step = depot.record(server).steps[3].span_id
        for terminal in (False, True):
            monkeypatch.setattr(type(sys.stdout), "isatty", lambda _, terminal=terminal: terminal)
            for command in (
                ["ls"],
                ["show"],
                ["show", step],
                ["grep", "onerror"],
                ["ablate", step, "--seed", 0],
                ["results"],
            ):
                code, printed, _ = cli(*command)
                uncoloured = re.sub(r"\x1b\[(0|1|2|1;31|1;36|32|36)m", "", printed) if terminal else printed
                assert code == 0 and not re.search(r"[\x00-\x09\x0b-\x1f\x9b\u202e]", uncoloured), command
                assert re.search(r"<script>|<b>every", uncoloured) and r"\x1b[" in uncoloured, command


def test_the_command_opens_or_writes_the_selected_runs(turns, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(Viewer, "serve_forever", lambda viewer: None)
    site = Site(Sources())

    def opened(*flags):
        url = urlsplit(json.loads(cli("view", "--port", 0, "--json", *flags)[1])["url"])
        return site.page([*filter(None, url.path.split("/"))], dict(parse_qsl(url.query)))

    assert opened("--conversation", chat.CONVERSATION).count('class="card padded turn"') == 4
    listed = opened("--failed", "--since", "1h", "--metadata", "plan=two words", "--metadata", "user=u-3")
    assert [turn.id in listed for turn in turns] == [False, True, False, False]
    assert cli("view", "--failed", "-o", "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "Turn 2 of 4" in page and turns[0].id not in page
    assert cli("view", turns[0].id, "--failed")[0] == cli("view", "--conversation", "none", "-o", "page.html")[0] == 2


@pytest.mark.parametrize(("query", "complaint"), [("until=soon", "takes an age"), ("metadata=user", "NAME=VALUE")])
def test_a_selection_that_cannot_be_read_is_named_beside_its_form(turns, query, complaint):
    page = Site(Sources()).page([], dict(parse_qsl(query)))
    assert complaint in page and 'class="selection"' in page and turns[0].id not in page


def test_a_suites_page_leaves_out_runs_that_a_later_suite_made(serve):
    def suite(answer):
        return run_suite([Task("answers", lambda: answer, model=[], grader=lambda outcome: outcome.value == "first")])

    first, second = suite("first"), suite("second")
    assert [runtape.view(each).html.count('class="view run"') for each in (first, second)] == [0, 1]
    assert "has no run in this page" in runtape.view(first).html
    page = fetch(serve(), f"/tapes/{quote(first.tasks[0].executions[0].tape, safe='')}")[1]
    assert second.result_id in page and first.result_id not in page
