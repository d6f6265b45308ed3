"""A cluster of two worker processes on loopback, which share no folder with the client."""

import itertools
import os
import signal
import threading

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Endpoint
from runtape_sdk.executors.transport import Destination
from runtape_sdk.features.triage.dask import Cluster
from runtape_sdk.testing import call_reply
from tests.triage import depot

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")
WORKER_KEY = "the-workers-own-key-1234"
KINDS = [depot.OBEYS] * 2 + [depot.STRIKES]


@pytest.fixture
def cluster(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    environment = {"OPENAI_API_KEY": WORKER_KEY, "RUNTAPE_DIR": str(tmp_path / "elsewhere")}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            env=environment,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **local,
        ) as started,
        distributed.Client(started, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_gives_the_same_groups_though_a_worker_is_killed(cluster, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-clients-own-key-1234")
    log, server.rule = depot.write(tmp_path / "few.jsonl", KINDS), depot.model(KINDS)
    options = {"base_url": server.base_url, "concurrency": 4}
    here = runtape.triage(log, "reroute", cache=False, **options)
    assert depot.groups(here) == [([depot.REROUTE], [0, 1]), ([depot.STRIKE], [2])]

    # The budget holds across workers, which use their own key.
    server.samples, server.headers = 0, []
    short = runtape.triage(log, "reroute", scheduler=cluster, budget=20, **options)
    assert short.stopped == "budget" and 0 < server.samples == short.bill.samples <= 20
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {WORKER_KEY}"}

    # A function runs on the workers. A run file cannot send a worker's key to an address that nobody configured.
    with Cluster(cluster, lambda request: call_reply("at", process=os.getpid()), threading.Event()) as relay:
        answer = relay.send(Destination(Endpoint(format="openai.chat"), to_own_model=True), {})
        processes = list(cluster.run(os.getpid).values())
        assert any(str(process) in str(answer) for process in processes)
        request = {"model": "stand-in-0", "messages": [{"role": "user", "content": "Hello."}]}
        relay.send(Destination(Endpoint(format="openai.chat", base_url=server.base_url)), request)
        assert WORKER_KEY not in str(server.headers[-1])

    # A worker is killed while it waits for an answer. What it took with it is on the bill.
    server.samples, arrivals = 0, itertools.count()

    def kill_one(_):
        if next(arrivals) == 2:
            busy = cluster.run(lambda dask_worker: dask_worker.active_threads and os.getpid())
            os.kill(next(filter(None, busy.values())), signal.SIGKILL)

    server.interfere = kill_one
    there = runtape.triage(log, "reroute", scheduler=cluster.scheduler.address, **options)
    assert (depot.groups(there), there.stopped) == (depot.groups(here), None)
    assert there.bill.errors and there.bill.samples >= server.samples
    assert there.bill.reused == short.bill.samples
    assert not (tmp_path / "elsewhere").exists()


def test_what_cannot_go_to_a_cluster_is_named(log):
    lock = threading.Lock()
    with pytest.raises(BadOption, match="cannot be sent to the workers"):
        runtape.triage(log, model=lambda request: lock, scheduler="never used")
    with pytest.raises(BadOption, match="must be an address"):
        runtape.triage(log, model=depot.model(), scheduler=8786)
