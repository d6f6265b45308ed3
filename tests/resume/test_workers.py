"""Threads, tasks and workers that outlive a run: none acts for a replay, and real runs go on beside it."""

import asyncio
import contextvars
import gc
import json
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import greenlet
import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.capture import own_errors, recording
from runtape_sdk.testing import text_reply

PATIENCE = 20


class World:
    """A mutating tool and a model, which count what really reaches them."""

    def __init__(self):
        self.done = []
        self._client = httpx.Client(transport=httpx.MockTransport(self._answer))
        self.tool = runtape.tool(lambda who: self.done.append(("tool", who)), name="send_receipt")

    def _answer(self, request):
        self.done.append(("model", json.loads(request.content)["messages"][0]["content"]))
        return httpx.Response(200, json={"choices": [{"message": text_reply("Noted."), "finish_reason": "stop"}]})

    def model(self, who):
        body = {"model": "stand-in", "messages": [{"role": "user", "content": who}]}
        self._client.post("https://models.invalid/v1/chat/completions", json=body)


def serve(job):
    work, outcome = job
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)


class Workers:
    """Ways to hand work over. A long-lived worker starts at its first job, so in whichever run comes first."""

    def __init__(self):
        self._queues, self._loop, self._greenlet = {}, None, None
        self._pool = ThreadPoolExecutor(1)

    def hand(self, way, work):
        job = work, Future()
        getattr(self, way)(job)
        return job[1]

    def inline(self, job):
        serve(job)

    def pool(self, job):
        self._pool.submit(serve, job).result(PATIENCE)

    def thread(self, job):
        (thread := threading.Thread(target=serve, args=(job,))).start()
        thread.join(PATIENCE)
        job[1].done() or job[1].cancel()

    def queue(self, job, kind=queue.Queue):
        if kind not in self._queues:
            self._queues[kind] = jobs = kind()
            threading.Thread(target=lambda: [serve(each) for each in iter(jobs.get, None)], daemon=True).start()
        self._queues[kind].put(job)

    def simple_queue(self, job):
        self.queue(job, queue.SimpleQueue)

    def task(self, job):
        async def work():
            while True:
                serve(await self._jobs.get())

        if self._loop is None:
            self._loop, self._jobs = asyncio.new_event_loop(), asyncio.Queue()
            self._task = self._loop.create_task(work())
        self._jobs.put_nowait(job)
        self._loop.run_until_complete(asyncio.wait([asyncio.wrap_future(job[1], loop=self._loop)], timeout=PATIENCE))

    def greenlet(self, job):
        def work(job):
            while True:
                serve(job)
                job = greenlet.getcurrent().parent.switch()

        self._greenlet = self._greenlet or greenlet.greenlet(work)
        self._greenlet.switch(job)

    def close(self):
        self._pool.shutdown()
        for jobs in self._queues.values():
            jobs.put(None)
        if self._loop:
            self._task.cancel()
            self._loop.run_until_complete(asyncio.wait([self._task]))
            self._loop.close()


WAYS = ["inline", "pool", "thread", "queue", "simple_queue", "task", "greenlet"]


@pytest.fixture
def workers():
    own_errors._warned.clear()
    yield (made := Workers())
    made.close()


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    plan=st.lists(st.tuples(st.sampled_from(WAYS), st.sampled_from(["tool", "model"])), min_size=1, max_size=4),
    started_earlier=st.booleans(),
)
def test_a_replay_runs_no_tool_and_sends_no_request_however_the_work_is_handed_on(plan, started_earlier):
    world, workers = World(), Workers()
    recording.REAL_RUNS.clear()  # another test may have left a run open

    @runtape.trace
    def agent(who):
        for way, kind in plan:
            with suppress(Exception):
                workers.hand(way, lambda kind=kind: getattr(world, kind)(who)).result(PATIENCE)

    for way, _ in plan if started_earlier else ():
        workers.hand(way, lambda: None).result(PATIENCE)
    agent("first")
    run = runtape.load()
    written, world.done = run.path.read_bytes(), []
    with suppress(runtape.CannotReplay):
        runtape.replay(run).resume(agent, live=False)
    assert world.done == []

    agent("second")  # the workers have outlived the replay, and work for real again
    workers.close()
    assert world.done == [(kind, "second") for _, kind in plan] and run.path.read_bytes() == written


@pytest.mark.parametrize("way", ["inline", "pool", "queue"])
@pytest.mark.parametrize("traced", [True, False])
def test_real_work_goes_on_during_a_replay_also_through_the_same_worker(workers, way, traced):
    world, waiting, go_on = World(), threading.Event(), threading.Event()

    def work(who):
        workers.hand(way, lambda: world.tool(who)).result(PATIENCE)
        waiting.set()
        assert who == "real" or go_on.wait(PATIENCE)
        workers.hand(way, lambda: world.tool(who)).result(PATIENCE)

    agent = runtape.trace(work)
    go_on.set(), agent("recorded"), go_on.clear(), waiting.clear(), world.done.clear()
    with ThreadPoolExecutor(1) as other:
        point = runtape.replay(runtape.load())
        replay = other.submit(point.resume, agent, live=False, stubs={"send_receipt": None})
        assert waiting.wait(PATIENCE)
        (agent if traced else work)("real")
        workers.hand(way, lambda: world.model("real")).result(PATIENCE)
        go_on.set()
    assert [step.arguments for step in replay.result().steps[1:]] == [{"who": "recorded"}] * 2
    assert world.done == [("tool", "real"), ("tool", "real"), ("model", "real")]


def test_a_job_that_is_taken_only_after_the_replay_has_ended_is_still_not_run(workers):
    world, busy, jobs = World(), threading.Event(), []
    agent = runtape.trace(lambda: jobs.append(workers.hand("queue", lambda: world.tool("late"))))
    agent(), jobs[0].result(PATIENCE), world.done.clear()
    workers.hand("queue", lambda: busy.wait(PATIENCE))
    again = runtape.replay(runtape.load()).resume(agent, live=False)
    written = again.path.read_bytes()
    busy.set(), jobs[1].result(PATIENCE)
    assert world.done == [] and again.path.read_bytes() == written


def test_whoever_reads_what_a_replay_left_in_a_queue_is_not_taken_into_it():
    world, events = World(), asyncio.Queue()

    @runtape.trace
    async def agent():
        events.put_nowait("thinking")
        world.tool("agent")

    async def main():
        await agent()
        await runtape.replay(runtape.load()).resume_async(agent, live=False)
        assert [await events.get(), await events.get()] == ["thinking"] * 2
        await agent()

    asyncio.run(main())
    assert world.done == [("tool", "agent")] * 2


@pytest.mark.parametrize("first_is_open", [False, True])
def test_a_shared_worker_never_puts_one_users_prompt_in_anothers_run(caplog, workers, first_is_open):
    world, jobs, tasks = World(), asyncio.Queue(), []

    async def worker():
        while True:
            world.model(await jobs.get())
            jobs.task_done()

    @runtape.trace
    async def handle(who, until):
        tasks or tasks.append(asyncio.create_task(worker()))
        await jobs.put(who)
        await jobs.join()
        await until

    async def main():
        first = asyncio.create_task(handle("Ada", held := asyncio.Future()))
        await asyncio.sleep(0), await jobs.join()
        if not first_is_open:
            held.set_result(None), await first
        await handle("Bob", asyncio.sleep(0))
        first.cancel()

    asyncio.run(main())
    ada, bob = sorted(runtape.runs(), key=lambda run: run.steps[0].arguments["who"])
    assert [step.kind for step in ada.steps] == ["agent", "model"] and "Bob" not in ada.path.read_text()
    assert "a worker that is outside this run" in bob.steps[0].notes[0] and "was not recorded" in caplog.text


def test_a_run_that_was_dropped_before_its_end_is_not_held():
    run_id = contextvars.Context().run(lambda: runtape.trace("dropped").__enter__().id)
    gc.collect()
    assert run_id not in recording.REAL_RUNS
