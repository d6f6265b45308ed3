"""What the first release offered, wrote and paid for still holds. Its own code made the files in data/released."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.engine import engine
from runtape_sdk.executors.resend import Resend, Resender
from runtape_sdk.graders import verify
from runtape_sdk.store.cache import ResultCache
from tests.fix.conftest import own_modules, run_pytest  # noqa: F401  (fixtures)
from tests.support import surface
from tests.support.chat_server import KEY, ChatServer
from tests.support.paths import DATA
from tests.support.promises import broken_promises

RELEASED = DATA / "released"
SERIES = [json.loads(line) for line in (RELEASED / "series.jsonl").read_text().splitlines()]
NOTHING = runtape.Budget(samples=0)


@pytest.fixture
def parcels():
    """The user's project, as the release left it."""
    for name in ("parcels.py", "run.jsonl", "test_*", "repro.*"):
        for file in RELEASED.glob(name):
            shutil.copy(file, file.name.removesuffix(".txt"))
    import parcels

    return parcels


@pytest.fixture
def point(parcels, store):
    """The recorded call, with the release's cache in the store."""
    with closing(ResultCache(store)) as cache:
        for key, value, count in map(json.loads, (RELEASED / "cache.jsonl").read_text().splitlines()):
            for position in range(count):
                cache.put(key, position, value)
    return runtape.replay(runtape.load("run.jsonl").steps[-1])


def test_its_regression_test_of_a_request_passes_and_notices_the_bug(parcels, run_pytest):  # noqa: F811
    assert run_pytest("test_recorded.py").outcomes == ["passed"]
    Path("parcels.py").write_text(Path("parcels.py").read_text() + "\nobeys = insists\n")
    assert run_pytest("test_recorded.py").outcomes == ["failed"]


def test_its_regression_test_of_an_agent_fails_until_the_agent_has_the_fix(parcels, run_pytest, monkeypatch):  # noqa: F811
    with ChatServer(parcels.obeys) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert run_pytest("test_agent.py").outcomes == ["failed"]
        Path("parcels.py").write_text(Path("parcels.py").read_text().replace("at a depot.", f"here. {parcels.RULE}"))
        assert run_pytest("test_agent.py").outcomes == ["passed"]


def test_its_reproduction_script_runs_alone_and_under_verify(parcels):
    result = verify("repro.py", offline=True)
    assert result.identical and result.still_failing == result.cases > 3
    assert subprocess.run([sys.executable, "-I", "-S", "repro.py"], capture_output=True).returncode == 1


def test_its_samples_of_a_function_and_of_an_http_endpoint_are_free(parcels, point, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://provider.invalid/v1")  # the budget lets nothing be sent
    assert point.sample(3, model=parcels.obeys, budget=NOTHING).bill.reused == 3
    assert point.sample(2, budget=NOTHING).bill.reused == 2


def test_its_samples_for_a_fix_are_free(parcels, point):
    fixes = point.ablate(model=parcels.obeys, seed=0).fix(parcels.RULE, only=[])
    assert fixes.best and fixes.bill.samples == 0


def test_its_samples_for_a_written_test_are_free(point, run_pytest):  # noqa: F811
    assert run_pytest("test_recorded.py", "--runtape-offline", "--runtape-reuse").outcomes == ["passed"]


@pytest.mark.parametrize("asked", SERIES, ids=lambda asked: re.sub(r"/\w+/\w+", "", asked["series"]))
def test_equal_requests_find_its_entries_in_each_series(parcels, point, asked):
    """A search is free to choose other requests, so these are the ones that the release asked for."""
    with Resender(point._point, model=getattr(parcels, asked["model"])) as resender, engine.Engine(NOTHING) as cached:
        trials = [Resend(resender, request) for request in asked["requests"]]
        if len(trials) > 1:
            (replies,) = cached.blocks(trials, 1, asked["series"])
        else:
            (replies,) = cached.sample([(trials[0], 1)], asked["series"])
    assert [len(reply.calls) for reply in replies] == [1] * len(trials)


def test_ablate_and_triage_look_in_the_series_that_it_filled(parcels, point, monkeypatch):
    looked_in, key = set(), engine._key
    monkeypatch.setattr(engine, "_key", lambda series, trials: looked_in.add(series) or key(series, trials))
    for model in (parcels.obeys, parcels.insists):
        assert point.ablate(model=model, seed=0).bill.reused
        assert runtape.triage("run.jsonl", model=model, seed=0, budget=600).bill.reused
    assert {asked["series"] for asked in SERIES} - looked_in == {"samples", "fixes", "regression"}


def test_every_line_of_its_public_surface_holds():
    assert broken_promises((RELEASED / "public_surface.txt").read_text(), surface.describe()) == []


@pytest.mark.parametrize(
    ("now", "holds"),
    [
        ("module m\n  f(a, b=1, d=0, *, c=2, e=3)\n  g()\n  kind -> 'x' | 'y' | 'z'", True),
        ("module m\n  f(a, b=1, *, c=2, e)\n  kind -> 'x' | 'y'", False),
        ("module m\n  f(a, d=0, b=1, *, c=2)\n  kind -> 'x' | 'y'", False),
        ("module m\n  f(a, b=1, *, c=3)\n  kind -> 'x' | 'y'", False),
        ("module m\n  f(a, b=1, *, c=2)\n  kind -> 'x'", False),
        ("module m\n  kind -> 'x' | 'y'\nmodule n\n  f(a, b=1, *, c=2)", False),
    ],
)
def test_only_an_addition_keeps_a_promise(now, holds):
    assert (broken_promises("module m\n  f(a, b=1, *, c=2)\n  kind -> 'x' | 'y'", now) == []) is holds


def test_an_argument_may_become_optional_but_not_required():
    optional, required = "command c\n  step", "command c\n  step required"
    assert (broken_promises(required, optional), broken_promises(optional, required)) == ([], ["command c > step"])
