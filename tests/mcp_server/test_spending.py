import os
import queue
import signal
import threading
import time

import pytest

import runtape_sdk as runtape
from runtape_sdk.jobs import list_jobs, load_job

pytestmark = pytest.mark.slow

BOOKING = {"reference": "tool:book_room"}


def test_one_cap_holds_over_jobs_that_run_side_by_side_are_given_up_or_are_killed(connect, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-the-user")
    agent = connect(cap=runtape.Budget(samples=30), base_urls=(f"{model.base_url}/",))
    arrived, opened = queue.Queue(), threading.Event()

    def hold(request):
        arrived.put(request["model"])
        opened.wait(200)
        return (400, {}) if request["model"] == "doomed" else None

    model.interfere = hold
    call = agent.begin("ablate", **BOOKING, budget=20, wait=200)
    arrived.get(timeout=200)
    (first,) = list_jobs()
    second = agent("ablate", **BOOKING, model="doomed", base_url=model.base_url, wait=0)
    assert (second["state"], second["allowance"]) == ("running", {"samples": 0})
    assert "left 10 samples for this job, not 600" in second["hint"]
    assert "--budget=10 " in second["job"]["command"]
    assert first.id in agent.refused("ablate", **BOOKING)

    # A job that is killed is charged for what it had in flight.
    while arrived.get(timeout=200) != "doomed":
        pass
    os.kill(load_job(second["job"]["id"]).pid, signal.SIGKILL)
    dead = agent("status", job=second["job"]["id"], wait=200)
    in_flight = sum(request.get("n", 1) for request in model.requests if request["model"] == "doomed")
    assert dead["state"] == "died"
    assert dead["allowance"]["samples"] <= 10 - in_flight < 10
    assert "Bearer the-key-of-the-user" in [headers.get("authorization") for headers in model.headers]

    # A call that the client gives up stops its job, which keeps what it paid for.
    call.cancel()
    while not (first.log.parent / "cancel").exists():
        time.sleep(0.01)
    opened.set()
    stopped = agent("cancel", job=first.id)
    assert stopped["state"] == "cancelled"
    assert 0 < stopped["job"]["bill"]["samples"] == model.samples
    assert stopped["allowance"]["samples"] <= 30 - in_flight - model.samples
    assert runtape.replay("tool:book_room").ablate(budget=20).bill.reused > 0
    assert [job["state"] for job in agent("status")["result"]] == ["died", "cancelled"]


def test_with_the_cap_used_up_a_dry_run_still_gives_the_price(connect, model):
    agent = connect(cap=runtape.Budget(samples=2000, money=0))
    assert "starting the server with a larger --max-money" in agent.refused("ablate", **BOOKING)
    assert agent("ablate", **BOOKING, dry_run=True, wait=200)["result"]["bill"]["samples"] == 600
    assert model.samples == 0
