import asyncio
import functools
import threading
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import runtape_sdk as runtape
from runtape_sdk.guards import InvalidArguments, ToolTimeout
from tests.guards.clerk import tools_of


class Address(BaseModel):
    city: str


@runtape.tool(validate=True)
def order(
    count: Annotated[int, Field(gt=0)], size: Literal["s", "l"] = "s", to: Address | None = None, fee: Decimal = 0
):
    return "ordered"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"count": "2"}, "count"),
        ({"count": True}, "count"),
        ({"count": 0}, "greater than 0"),
        ({"count": 1, "size": "xl"}, "size"),
        ({"count": 1, "to": {}}, "to.city"),
        ({"count": 1, "colour": "red"}, "colour"),
        ({}, "count"),
    ],
)
def test_arguments_that_do_not_fit_are_named(arguments, named):
    with pytest.raises(InvalidArguments, match=named):
        order(**arguments)


def test_a_value_fits_as_its_type_or_as_its_json():
    assert order(1, "l", Address(city="Oslo"), Decimal(2)) == order(1, "l", {"city": "Oslo"}, "2.50") == "ordered"


def test_the_model_hears_of_bad_arguments_and_the_tool_never_starts(clerk):
    paid = []
    schema = {"type": "object", "properties": {"amount": {"type": "integer", "maximum": 100}}}

    @runtape.tool(mutates=True, validate=schema)
    def pay(amount):
        paid.append(amount)

    clerk.plan = [("pay", {"amount": 900}), ("pay", {"amount": 9})]
    assert clerk.agent(pay)("Pay.") == "invalid_arguments | None"
    assert paid == [9]
    assert [(s.failure, s.checkpoint) for s in tools_of(runtape.load())] == [("invalid_arguments", False), (None, True)]


def failing(times, error=ConnectionError):
    def fetch():
        fetch.calls += 1
        if fetch.calls <= times:
            raise error(f"down {fetch.calls}")
        return "up"

    fetch.calls = 0
    return fetch


def test_retries_are_one_step_with_each_error_and_a_replay_tries_nothing_again(clerk):
    fetch, clerk.plan = failing(2), [("fetch", {})]
    agent = clerk.agent(runtape.tool(retries=2, backoff=0)(fetch))
    assert agent("Fetch.") == "up"
    (step,) = tools_of(runtape.load())
    assert (step.retries, step.failure) == (("ConnectionError: down 1", "ConnectionError: down 2"), None)
    assert runtape.replay(step).resume(agent, live=False).value == "up"
    assert fetch.calls == 3


def test_the_last_error_comes_through_and_classes_the_run(clerk):
    fetch, clerk.plan = failing(9), [("fetch", {})]
    with pytest.raises(ConnectionError, match="down 2"):
        clerk.agent(runtape.tool(retries=1, backoff=0)(fetch))("Fetch.")
    assert runtape.load().failure == "tool_error"


def test_waits_double(monkeypatch):
    waits = []
    monkeypatch.setattr("tenacity.nap.time.sleep", waits.append)
    assert runtape.tool(retries=3, backoff=1)(failing(3))() == "up"
    assert 0.75 <= waits[0] <= 1.25 and waits == [waits[0], waits[0] * 2, waits[0] * 4]


def test_only_the_named_errors_are_retried():
    fetch = failing(1, KeyError)
    with pytest.raises(KeyError):
        runtape.tool(retries=3, backoff=0, retry_on=OSError)(fetch)()
    assert fetch.calls == 1


def test_a_mutating_tool_is_retried_only_if_it_is_idempotent():
    with pytest.raises(runtape.RuntapeError, match="idempotent=True"):
        runtape.tool(mutates=True, retries=1)(failing(1))
    assert runtape.tool(mutates=True, idempotent=True, retries=1, backoff=0)(failing(1))() == "up"


def test_a_tool_that_has_called_a_mutating_one_is_not_retried():
    sent = []
    send = runtape.tool("send", mutates=True)(lambda: sent.append(1))

    @runtape.tool(retries=2, backoff=0)
    def notify():
        send()
        raise ConnectionError

    with pytest.raises(ConnectionError), runtape.trace():
        notify()
    assert sent == [1]


def test_a_timeout_ends_the_wait_for_a_plain_function_and_cannot_stop_it():
    release, finished = threading.Event(), threading.Event()

    @runtape.tool(mutates=True, timeout=0.01)
    def hang():
        release.wait()
        finished.set()

    with pytest.raises(ToolTimeout, match="whether it takes effect is not known"), runtape.trace():
        hang()
    assert runtape.load().failure == "timeout"
    release.set()
    assert finished.wait(60)


def looks_plain(function):
    return functools.wraps(function)(lambda: function())


@pytest.mark.parametrize("disguise", [lambda function: function, looks_plain])
def test_a_timeout_cancels_an_async_tool_which_is_then_retried(disguise):
    events = []

    @runtape.tool(timeout=0.01, retries=1, backoff=0)
    @disguise
    async def hang():
        if not events:
            try:
                await asyncio.Event().wait()
            finally:
                events.append("cancelled")
        return "up"

    async def agent():
        return await hang()

    assert (asyncio.run(runtape.trace(agent)()), events) == ("up", ["cancelled"])
    assert tools_of(runtape.load())[0].retries[0].startswith("ToolTimeout")


def test_a_tools_own_timeout_error_is_left_as_it_is():
    with pytest.raises(TimeoutError, match="down 1"):
        runtape.tool(timeout=60)(failing(1, TimeoutError))()


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": "3"},
        {"retries": -1},
        {"retry_on": "x"},
        {"validate": "yes"},
        {"validate": {"type": 1}},
    ],
    ids=str,
)
def test_bad_options_are_refused_where_the_tool_is_defined(options):
    with pytest.raises(runtape.RuntapeError, match=next(iter(options))):
        runtape.tool(**options)(failing(0))


def test_a_generator_takes_no_timeout():
    with pytest.raises(runtape.RuntapeError, match="generator"):
        runtape.tool(timeout=1)(lambda: (yield))
