import json
import os
import shutil
import signal
import stat
import sys

import pytest

from runtape_sdk.jobs import list_jobs, load_job, start_call, start_command
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA
from tests.support.shop import call, conversed, playing

pytestmark = pytest.mark.slow

SLOW = """
import time
from runtape_sdk.core.budget import Bill

def work(progress):
    try:
        progress("halfway", Bill(samples=7))
        time.sleep(100)
    except KeyboardInterrupt:
        return {"kept": 7}
"""


@pytest.fixture
def slow_job(write):
    write("slow.py", SLOW)
    job = start_call("slow:work")
    while job.wait(0.1).state == "running" and job.stage is None:
        pass
    yield job
    job.cancel()


def test_a_reproduction_runs_in_the_background(cli, write, log, store):
    write("g.py", "def grade(run):\n    return False")
    job = json.loads(cli("repro", log("42"), "--grader", "g:grade", "--background", "--json")[1])
    code, out, _ = cli("status", job["id"], "--wait", "120")
    assert code == 0
    assert "identical in two fresh virtualenvs" in out
    assert load_job(job["id"][:4]).result["still_failing"] == 1
    assert job["id"] in cli("status")[1]
    assert {stat.S_IMODE(file.stat().st_mode) for file in (store / "jobs").glob("*/*")} == {0o600}


def test_a_job_shows_its_progress_and_keeps_what_it_has_when_cancelled(slow_job, cli):
    code, out, _ = cli("status", slow_job.id, "--wait", "0.1")
    assert code == 3
    assert "running" in out
    assert "halfway" in out
    assert "7 samples" in out
    assert cli("status", slow_job.id, "--cancel")[0] == 0
    assert (slow_job.wait().state, slow_job.result) == ("cancelled", {"kept": 7})


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_job_that_cannot_hear_the_request_to_stop_is_ended(slow_job, monkeypatch):
    monkeypatch.setattr("runtape_sdk.background.jobs.GRACE_SECONDS", -10)
    os.kill(slow_job.pid, signal.SIGSTOP)
    assert (slow_job.cancel().state, slow_job.error) == ("cancelled", "It did not stop when asked, and was ended.")


def test_a_job_that_died_says_so(slow_job, cli):
    os.kill(slow_job.pid, signal.SIGKILL)
    code, out, _ = cli("status", slow_job.id, "--wait", "120")
    assert code == 3
    assert "died" in out
    assert "halfway" in out


def test_any_command_is_a_job_with_its_json_as_the_result(write, log):
    write("g.py", "def grade(run):\n    return True")
    flawed = start_command(["audit", log("42"), "--grader", "g:grade"])
    refused = start_command(["audit", "--grader", "g:missing"])
    assert (flawed.wait().state, flawed.exit_code, flawed.result["verdict"]) == ("done", 1, "flawed")
    assert (refused.wait().state, refused.exit_code) == ("failed", 2)
    assert refused.error.startswith("Cannot load g:missing")


def test_a_job_in_format_1_is_still_read(store, cli):
    shutil.copytree(DATA / "repro" / "job-v1", store / "jobs" / "1-0a1b2c3d")
    assert [(job.id, job.state, job.result) for job in list_jobs()] == [("0a1b2c3d", "done", {"cases": 2})]
    code, _, errors = cli("status", "ffff")
    assert code == 2
    assert "0a1b2c3d" in errors


SAMPLING = """
import os
import runtape_sdk as runtape

def twice():
    return [len(runtape.replay("tool:get_order").sample(5, cache=False)) for _ in range(2)]

def noisy(run):
    print('{"verdict": "sound"}', end="")
    os.write(1, b"[")
    return True
"""


def test_a_budget_holds_over_all_the_operations_of_a_job(write):
    write("work.py", SAMPLING)
    with ChatServer(playing(call("get_order", order="A-1"))) as server:
        conversed(server)
        job = start_call("work:twice", budget=5).wait()
    assert (job.result, job.bill.samples, job.committed.samples) == ([5, 0], 5, 5)


def test_what_a_grader_prints_is_never_taken_for_the_result(write, log):
    write("work.py", SAMPLING)
    job = start_command(["audit", log("42"), "--grader", "work:noisy"])
    unknown = start_command(["audit", "--grder", "work:noisy"])
    assert job.wait().result["verdict"] == "flawed"
    assert (unknown.wait().state, unknown.exit_code) == ("failed", 2)
    assert unknown.error.startswith("No such option")
