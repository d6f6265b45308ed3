import asyncio
import contextvars
import dataclasses
import datetime
import functools
import inspect
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import openai
import pydantic
import pytest

import runtape_sdk as runtape


def outline():
    return [(step.kind, step.name, step.arguments, step.result) for step in runtape.load().steps]


def test_functions_and_methods_keep_their_values_and_signatures():
    class Shop:
        @runtape.tool(mutates=True)
        def pay(self, amount: int, *, to: str = "us") -> str:
            """Pay."""
            return f"{amount} to {to}"

        @runtape.tool(name="stock")
        @staticmethod
        def count(item):
            return 3

        @runtape.trace(name="clerk", metadata={"shift": 2})
        def serve(self, task):
            return [self.pay(5, to="you"), self.count("pens")]

    assert Shop().serve("go") == ["5 to you", 3]
    assert outline() == [
        ("agent", "clerk", {"task": "go"}, ["5 to you", 3]),
        ("tool", "pay", {"amount": 5, "to": "you"}, "5 to you"),
        ("tool", "stock", {"item": "pens"}, 3),
    ]
    assert runtape.load().metadata == {"shift": 2}
    assert (Shop.pay.__doc__, list(inspect.signature(Shop().pay).parameters)) == ("Pay.", ["amount", "to"])


def test_an_exception_is_the_same_object_and_is_recorded():
    error = KeyError("gone")

    @runtape.tool
    def fail():
        raise error

    with pytest.raises(KeyError) as caught, runtape.trace("block"):
        fail()
    assert caught.value is error
    assert [step.error for step in runtape.load().steps] == ["KeyError: 'gone'"] * 2


def test_a_block_gives_its_run_and_nested_traces_are_steps():
    with runtape.trace("outer") as run:
        runtape.trace("inner")(runtape.tool(lambda: 1, name="one"))()
        run.metadata["ticket"] = 7
    outer, inner, tool = run.steps
    assert (inner.parent_id, tool.parent_id) == (outer.span_id, inner.span_id)
    assert runtape.load(run.id[:8]).metadata == {"ticket": 7}
    assert len(runtape.runs()) == 1


def test_a_generator_keeps_send_throw_and_return_and_does_not_leak_its_run():
    note = runtape.tool(lambda where: None, name="note")

    @runtape.trace
    def agent():
        note("inside")
        try:
            yield (yield "first")
        except ValueError:
            yield "caught"
        return "done"

    steps = agent()
    assert inspect.isgeneratorfunction(agent) and next(steps) == "first"
    note("outside")
    assert (steps.send("echo"), steps.throw(ValueError())) == ("echo", "caught")
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    assert outline() == [
        ("agent", "agent", {}, ["first", "echo", "caught"]),
        ("tool", "note", {"where": "inside"}, None),
    ]


def test_an_async_generator_can_be_closed_from_another_task(caplog):
    @runtape.tool
    async def tidy():
        return "tidied"

    @runtape.trace
    async def agent():
        try:
            yield 1
            yield 2
        finally:
            await tidy()

    async def main():
        items = agent()
        assert await asyncio.ensure_future(anext(items)) == 1
        await asyncio.ensure_future(items.aclose())

    asyncio.run(main())
    assert inspect.isasyncgenfunction(agent) and inspect.iscoroutinefunction(tidy)
    assert outline() == [("agent", "agent", {}, [1]), ("tool", "tidy", {}, "tidied")]
    assert not caplog.records


def test_an_async_function_under_a_plain_decorator_is_recorded_to_its_end():
    async def body():
        return runtape.tool(lambda: 4, name="four")()

    assert asyncio.run(runtape.trace(functools.wraps(body)(lambda: body()))()) == 4
    assert outline() == [("agent", "body", {}, 4), ("tool", "four", {}, 4)]


def test_odd_values_are_stored_as_json_and_iterators_are_left_alone():
    class Parcel(pydantic.BaseModel):
        day: datetime.date
        key: pydantic.SecretStr

    @dataclasses.dataclass
    class Box:
        sizes: set

    loop = []
    loop.append(loop)
    odd = [Parcel(day="2030-01-02", key="hidden"), Box({1}), openai.omit, float("nan"), "\ud800", loop]
    assert runtape.trace(lambda numbers, odd: list(numbers))((n for n in range(3)), odd) == [0, 1, 2]
    assert runtape.load().steps[0].arguments == {
        "numbers": "<builtins.generator>",
        "odd": [
            {"day": "2030-01-02", "key": "<pydantic.types.SecretStr>"},
            {"sizes": [1]},
            "<openai.Omit>",
            "nan",
            "\ud800",
            ["<builtins.list>"],
        ],
    }


def test_arguments_are_recorded_as_they_were_given():
    runtape.trace(lambda items: items.append(2))([1])
    assert runtape.load().steps[0].arguments == {"items": [1]}


def test_a_seeded_agent_draws_the_same_numbers_and_gets_new_ids():
    for _ in range(2):
        random.seed(1)
        assert runtape.trace(lambda: random.random())() == random.Random(1).random()
    assert len({run.id for run in runtape.runs()}) == 2


def ask(client, text):
    return client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": text}])


def assert_unmixed(count, calls):
    runs = runtape.runs()
    assert len(runs) == count
    for run in runs:
        asked = [step.arguments["messages"][0]["content"] for step in run.steps[1:]]
        assert asked == [run.steps[0].arguments["name"]] * calls


def test_runs_in_threads_that_share_a_client_and_a_pool_never_mix(server):
    client = server.client()
    with ThreadPoolExecutor(3) as shared, ThreadPool(2) as older, ThreadPoolExecutor(8) as agents:

        @runtape.trace
        def agent(name):
            ask(client, name)
            shared.submit(ask, client, name).result()
            older.map(functools.partial(ask, client), [name])

        list(agents.map(agent, [f"run {i}" for i in range(12)]))
        shared.submit(ask, client, "outside any run").result()
    assert_unmixed(12, calls=3)


def test_runs_in_tasks_that_share_a_client_never_mix(server):
    client, sync_client = server.client(openai.AsyncOpenAI), server.client()

    @runtape.trace
    async def agent(name):
        await asyncio.gather(
            ask(client, name), asyncio.get_running_loop().run_in_executor(None, ask, sync_client, name)
        )

    async def main():
        await asyncio.gather(*(agent(f"run {i}") for i in range(12)))

    asyncio.run(main())
    assert_unmixed(12, calls=2)


def test_a_bare_thread_is_told_how_to_join_the_run(server, caplog):
    with runtape.trace() as run:
        for target in (ask, functools.partial(contextvars.copy_context().run, ask)):
            thread = threading.Thread(target=target, args=(server.client(), "Hello."))
            thread.start()
            thread.join()
    assert len(run.steps) == 2
    assert "copy_context" in caplog.text


def test_recording_can_be_turned_off(server, store, monkeypatch):
    monkeypatch.setenv("RUNTAPE_DISABLED", "1")
    with runtape.trace() as run:
        assert runtape.trace(ask)(server.client(), "Hello.").choices
    assert run.steps == () and not store.exists()
