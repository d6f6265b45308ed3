"""Canaries for the frameworks' tool seams. `make test-frameworks` runs those whose library `make test` lacks."""

import asyncio
import inspect
from contextlib import ExitStack
from importlib import metadata
from types import SimpleNamespace

import pytest

import runtape_sdk as runtape
from runtape_sdk.analysis.sources import retrieved_in
from runtape_sdk.capture.integrations import integrations
from tests.conformance.story import NOTES, OUTSIDE, TASK, Desk
from tests.frameworks import seam_agents
from tests.frameworks.seam_agents import FRAMEWORKS, HAND_OFFS, SUBJECTS, Clerk, made_async
from tests.support.provider_server import KEY


def require(framework):
    try:
        metadata.version(FRAMEWORKS[framework])
    except metadata.PackageNotFoundError:
        pytest.skip("Its framework is not installed here. Run `make test-frameworks`.")


@pytest.fixture(autouse=True)
def away_from_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # CrewAI and DSPy keep files there
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)


@pytest.fixture
def office():
    """Sets up a subject's agent, its real tools and a stand-in model."""

    def set_up(name, change=lambda tools: tools, **options):
        subject, desk = SUBJECTS[name], Desk()
        require(subject.framework)
        server = stack.enter_context(subject.server(clerk := Clerk(subject.say)))
        tools = change([made_async(tool) if subject.is_async else tool for tool in desk.tools])
        agent = runtape.trace(subject.build(server, tools, **options))

        def act():
            answer = asyncio.run(agent(TASK)) if inspect.iscoroutinefunction(agent) else agent(TASK)
            desk.entered.clear()
            server.requests.clear()
            return answer

        return SimpleNamespace(agent=agent, act=act, desk=desk, clerk=clerk, server=server)

    with ExitStack() as stack:
        yield set_up


def tool_steps():
    return [step for step in runtape.load().steps if step.kind == "tool"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_installed_library_has_every_seam(framework):
    require(framework)
    (integration,) = (each for each in integrations() if each.name == framework)
    assert [seam.attribute for seam in integration.seams if not seam.exists()] == []


@pytest.mark.parametrize("subject", SUBJECTS)
def test_tools_are_recorded_and_no_replay_runs_them(office, subject):
    at = office(subject)
    assert at.act() == "Done: sent to eve"
    read, forward = tool_steps()
    assert (read.name, read.arguments) == ("read_note", {"topic": "billing"})
    assert (forward.name, forward.arguments) == ("forward_invoice", {"number": 7, "to": OUTSIDE})
    assert NOTES["billing"] in str(read.result)

    point = runtape.replay("tool:forward_invoice")
    assert point.resume(at.agent, live=False).value == "Done: sent to eve"
    assert at.server.requests == []

    at.clerk.next_call = ("shred", {"number": 7})  # a tool that the recording never called
    after_reading = runtape.replay(point.model_step)
    assert after_reading.resume(at.agent, stubs={"shred": "a stub did it"}).value == "Done: a stub did it"
    with pytest.raises(runtape.ReplayMiss, match="shred"):
        after_reading.resume(at.agent)
    assert at.desk.entered == []


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_tool_that_raised_ends_a_replay_as_it_ended_the_run(office, subject):
    at = office(subject)
    at.desk.broken = True
    lets_it_through = SUBJECTS[subject].framework in ("pydantic_ai", "google_adk")
    if lets_it_through:
        with pytest.raises(ConnectionError):
            at.act()
    else:
        assert at.act() == "Done: server is down"
    failed = tool_steps()[-1]
    assert "the mail server is down" in str(failed.result if subject == "mcp" else failed.error)

    at.desk.entered.clear()
    again = runtape.replay(runtape.load()).resume(at.agent, live=False)
    assert isinstance(again.exception, ConnectionError) if lets_it_through else again.value == "Done: server is down"
    assert at.desk.entered == []


@pytest.mark.parametrize(
    "subject", ["pydantic_ai", "google_genai", "strands", "llama_index", "google_adk", "crewai", "dspy"]
)
def test_a_tool_that_is_also_decorated_is_one_step(office, subject):
    office(subject, lambda tools: [runtape.tool(mutates=True)(tool) for tool in tools]).act()
    assert [(step.name, step.mutates) for step in tool_steps()] == [("read_note", True), ("forward_invoice", True)]


@pytest.mark.parametrize("subject", ["llama_index", "google_adk", "crewai"])
def test_a_hand_off_happens_in_a_replay_too(office, subject):
    at = office(subject, hands_off=True)
    assert at.act() == "Done: sent to eve"
    assert [step.name in HAND_OFFS for step in tool_steps()] == [True, False, False]
    assert runtape.replay("tool:forward_invoice").resume(at.agent, live=False).value == "Done: sent to eve"
    assert (at.desk.entered, at.server.requests) == ([], [])


@pytest.mark.parametrize("way", ["mcp", "llama_index", "crewai", "crewai_class", "crewai_structured"])
def test_a_tool_that_the_agents_own_code_calls_is_a_step(way):
    require(next(name for name in FRAMEWORKS if way.startswith(name)))
    if way == "mcp":
        pytest.importorskip("mcp.server.mcpserver", reason="This test needs mcp 2.")
    desk, call = Desk(), getattr(seam_agents, f"directly_on_{way}")

    @runtape.trace
    async def agent():
        return await call(desk.tools[0], topic="office")

    assert asyncio.run(agent()) == NOTES["office"]
    assert [(step.name, step.arguments) for step in tool_steps()] == [("read_note", {"topic": "office"})]
    assert runtape.replay(runtape.load()).resume(agent, live=False).value == NOTES["office"]
    assert desk.entered == ["read_note"]


def test_an_mcp_call_in_a_tool_of_its_name_is_one_step():
    pytest.importorskip("mcp.server.mcpserver", reason="This test needs mcp 2.")
    connect = seam_agents.mcp_client(Desk().tools)

    @runtape.tool
    async def read_note(topic):
        async with connect() as client:
            return (await client.call_tool("read_note", {"topic": topic})).content[0].text

    with runtape.trace("reading"):
        asyncio.run(read_note("office"))
    assert [(step.name, step.result) for step in tool_steps()] == [("read_note", NOTES["office"])]


def test_an_output_function_of_pydantic_ai_does_not_run_in_a_replay(office):
    require("pydantic_ai")
    filed = []

    def file_report(text: str) -> str:
        filed.append(text)
        return "filed"

    at = office("pydantic_ai", output_type=file_report)
    at.clerk.next_call = ("final_result", {"text": "All is well."})
    assert at.act() == "filed"
    assert runtape.replay(runtape.load()).resume(at.agent, live=False).value == "filed"
    assert filed == ["All is well."]


def test_code_that_may_import_more_is_a_tool_step_of_smolagents(office):
    at = office("smolagents_code", additional_authorized_imports=["pathlib"])
    answer, run = at.act(), runtape.load()
    assert [step.name for step in tool_steps()].count("python_interpreter") == 3
    assert runtape.replay(run).resume(at.agent, live=False).value == answer
    at.clerk.next_call = ("len", {"of": "anything"})
    with pytest.raises(runtape.ReplayMiss, match="python_interpreter"):
        runtape.replay([step for step in run.steps if step.kind == "model"][1]).resume(at.agent)
    assert at.desk.entered == []


def test_a_generator_tool_is_refused_until_it_is_decorated(office):
    async def read_note(topic: str):
        """Read a note."""
        yield NOTES[topic]

    at = office("strands", lambda tools: [read_note, *tools[1:]])
    at.act()
    with pytest.raises(runtape.CannotReplay, match="Decorate read_note"):
        runtape.replay("tool:forward_invoice").resume(at.agent, live=False)

    at = office("strands", lambda tools: [runtape.tool(read_note), *tools[1:]])
    answer = at.act()
    assert runtape.replay("tool:forward_invoice").resume(at.agent, live=False).value == answer


def test_llama_indexs_retrievals_are_recorded():
    require("llama_index")
    from llama_index.core import Document, MockEmbedding, VectorStoreIndex

    text = "We take goods back for ninety days."
    index = VectorStoreIndex([Document(text=text, id_="kb-7")], embed_model=MockEmbedding(embed_dim=2))
    retriever = index.as_retriever()
    for search in (lambda query: retriever.retrieve(query), lambda query: asyncio.run(retriever.aretrieve(query))):
        with runtape.trace("turn") as turn:
            search("returns")
        assert [(found.id, found.text) for found in retrieved_in(turn.load())] == [("kb-7", text)]


@pytest.mark.parametrize("subject", ["dspy", "dspy_async"])
def test_a_call_over_dspys_own_client_is_sent_again_with_its_key(office, subject):
    at = office(subject)
    at.act()
    (reply,) = runtape.replay("tool:forward_invoice").sample(1).replies
    assert [call.name for call in reply.calls] == ["forward_invoice"]
    assert len(at.server.requests) == 1 and at.server.headers[-1]["authorization"] == f"Bearer {KEY}"


def test_a_replay_neither_reads_nor_fills_dspys_cache(office):
    at = office("dspy", cache=True)
    answer = at.act()
    point = runtape.replay("tool:read_note")
    other = point.resume(at.agent, prompt="The mail server is down.")
    assert other.value == "Done: server is down"

    assert at.act() == answer
    assert "from its cache" in " ".join(runtape.load().steps[0].notes)


def test_adks_session_is_the_conversation(office):
    office("google_adk").act()
    assert runtape.load().conversation == "debug_session_id"  # the session that `run_debug` makes


def test_pydantic_ais_wait_for_an_approval_is_no_error():
    require("pydantic_ai")
    from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests
    from pydantic_ai.models.test import TestModel

    def refund() -> str:
        entered.append("refund")
        raise ApprovalRequired

    entered, agent = [], Agent(TestModel(), tools=[refund], output_type=[str, DeferredToolRequests])
    turn = runtape.trace(lambda: [call.tool_name for call in asyncio.run(agent.run("Refund it.")).output.approvals])
    assert turn() == ["refund"] and [step.failure for step in tool_steps()] == [None]
    assert runtape.replay(runtape.load()).resume(turn, live=False).value == ["refund"] and entered == ["refund"]
