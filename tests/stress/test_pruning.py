import json
import os
import time

import pytest

import runtape_sdk as runtape
from tests.support import stories
from tests.support.chat_server import ChatServer

DAY = 86_400


def record(name, days_ago=0, **metadata):
    with runtape.trace(name, metadata=metadata) as live:
        pass
    return aged(live.load(), days_ago)


def aged(run, days):
    os.utime(run.path, (time.time() - days * DAY,) * 2)
    return run


def names():
    return [run.name for run in runtape.runs()]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"older_than": "30d"}, ["recent", "new"]),
        ({"older_than": "12h"}, ["new"]),
        ({"keep": 1}, ["new"]),
        ({"keep": 0}, []),
        ({"keep": 9}, ["ancient", "old", "recent", "new"]),
        ({"older_than": "1w", "keep": 3}, ["old", "recent", "new"]),
    ],
)
def test_old_runs_go_and_a_dry_run_names_the_same_ones(options, left):
    for name, days in [("ancient", 400), ("old", 40), ("recent", 2), ("new", 0)]:
        record(name, days)
    planned = runtape.prune(**options, dry_run=True)
    assert len(names()) == 4
    done = runtape.prune(**options)
    assert names() == left
    assert (done.runs, done.freed_bytes) == (planned.runs, planned.freed_bytes)


def test_attachments_and_results_go_with_their_run_and_the_cache_only_when_asked(store, cli):
    with ChatServer(stories.rule()) as server:
        point = stories.record(server)
        paid = point.ablate().bill.samples
        aged(point.run, 40)
        record("with an image", 40, image="QUJD" * 5000)
        kept = stories.record(server).ablate()
    code, printed, _ = cli("prune", "--older-than", "30d")
    assert code == 0 and "Removed 2 runs and 1 kept result" in printed
    assert [result.run_ids for result in runtape.results()] == [(kept.run_id,)]
    assert len(list((store / "runs").glob("2*"))) == 1

    assert b"reroute" in b"".join(path.read_bytes() for path in (store / "cache").iterdir())
    assert 0 < json.loads(cli("prune", "--clear-cache", "--json")[1])["cached_results"] <= paid
    assert b"reroute" not in b"".join(path.read_bytes() for path in (store / "cache").iterdir())
    assert len(names()) == 1


def test_a_run_that_is_going_on_is_spared():
    with runtape.trace("going on") as live:
        assert runtape.prune(keep=0).spared == (live.id,)
        assert runtape.prune(keep=0, unfinished=True, dry_run=True).runs == (live.id,)
    assert names() == ["going on"]


def test_a_link_in_the_store_is_not_followed(tmp_path):
    (outside := tmp_path / "mine").mkdir()
    (outside / "thesis.txt").write_text("years of work")
    record("old", 40).path.with_suffix(".blobs").symlink_to(outside)
    runtape.prune(keep=0)
    assert names() == [] and (outside / "thesis.txt").exists()


@pytest.mark.parametrize(
    ("flags", "named"), [((), "--older-than"), (("--older-than", "30"), "30d"), (("--keep", "-1"), "-1")]
)
def test_a_prune_that_is_unclear_removes_nothing(cli, flags, named):
    record("old", 40)
    code, _, complaint = cli("prune", *flags)
    assert code == 2 and named in complaint and names() == ["old"]
