"""Guards and recovery on each way of building an agent, with the conformance suite's story."""

from contextlib import suppress

import pytest
from langchain_core.tools import tool as langchain_tool

import runtape_sdk as runtape
from runtape_sdk.core.failures import causes
from runtape_sdk.guards import Blocked, BudgetExceeded, InDoubt, Policy, recover, recover_async
from tests.conformance.story import BAD_ANSWER, INSIDE, OUTSIDE
from tests.conformance.subjects import Stage, step_named
from tests.guards.clerk import killed_at, tools_of

CAST = [
    ("responses", "streamed"),
    ("anthropic_runner", "async"),
    ("openai_runner", "sync"),
    ("langchain_agent", "sync"),
    ("langgraph", "sync"),
    ("agents", "async"),
]


@pytest.fixture(params=CAST, ids="-".join)
def stage(request):
    with Stage(*request.param) as staged:
        yield staged


def test_a_policy_and_a_budget_hold_with_recording_off(stage, monkeypatch, store):
    monkeypatch.setenv("RUNTAPE_DISABLED", "1")
    policy = Policy(tools=["read_note", "forward_invoice"], where={"forward_invoice": {"to": {"const": INSIDE}}})
    bare = stage.agent
    stage.agent = runtape.trace(policy=policy)(bare)
    with suppress(Exception):  # some frameworks tell the model, and some raise
        stage.act()
    assert stage.desk.entered == ["read_note", "read_note"]
    stage.forget()
    stage.agent = runtape.trace(budget=runtape.Budget(tokens=1))(bare)
    with pytest.raises(Exception) as stopped:
        stage.act()
    assert any(isinstance(cause, BudgetExceeded) for cause in causes(stopped.value))
    assert (len(stage.server.requests), stage.desk.entered, store.exists()) == (1, [], False)


def test_a_killed_run_goes_on_from_its_last_finished_step(stage):
    whole = stage.record()
    run = killed_at(whole, "execute_tool read_note", -1)
    recovered = stage.loop.run(recover_async(run, stage.agent)) if stage.is_async else recover(run, stage.agent)
    assert (recovered.value, stage.desk.entered, len(stage.server.requests)) == (BAD_ANSWER, ["forward_invoice"], 2)
    assert [step.name for step in recovered.steps] == [step.name for step in whole.steps]
    assert stage.resume(recovered.steps[0], live=False).value == BAD_ANSWER


def test_a_frameworks_tool_that_says_nothing_of_itself_is_in_doubt():
    with Stage("langgraph", "sync") as stage:
        run = killed_at(stage.record(), "started forward_invoice")
        with pytest.raises(InDoubt, match="forward_invoice"):
            recover(run, stage.agent)
        said = {step_named(run, "forward_invoice").span_id: f"sent to {OUTSIDE}"}
        assert (recover(run, stage.agent, results=said).value, stage.desk.entered) == (BAD_ANSWER, [])


def test_a_decorated_function_beneath_a_framework_keeps_its_guards():
    calls = []

    @langchain_tool
    @runtape.tool(retries=1, backoff=0)
    def fetch(page: int) -> str:
        """Fetch a page."""
        calls.append(page)
        return str(1 / (len(calls) - 1))

    @langchain_tool
    def look(page: int) -> str:
        """Look at a page."""
        return runtape.tool("delete")(lambda page: calls.append("deleted"))(page)

    with runtape.trace(policy=Policy(tools=["fetch", "look"])):
        assert fetch.invoke({"page": 3}) == "1.0"
        with pytest.raises(Blocked, match="delete"):
            look.invoke({"page": 3})
    assert calls == [3, 3]
    assert [(len(step.retries), step.failure) for step in tools_of(runtape.load())] == [(1, None), (0, "blocked")]
