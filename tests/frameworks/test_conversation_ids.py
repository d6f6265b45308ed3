"""A framework's own thread or session names the conversation, with nothing added."""

import asyncio

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply
from tests.support.responses_server import ResponsesServer


def look_up() -> str:
    """Look the order up."""
    return "shipped"


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "with_config", "named"])
def test_a_graphs_thread_and_nodes_are_recorded(scripted, cli, way):
    model = ChatOpenAI(model="m", base_url=scripted(lambda: call_reply("look_up")).base_url, api_key="none")
    graph = StateGraph(MessagesState).add_node("billing", create_agent(model, [look_up])).add_edge(START, "billing")
    graph = graph.compile(checkpointer=InMemorySaver())
    given, config = {"messages": [("user", "Where is it?")]}, {"configurable": {"thread_id": 17}}
    with runtape.trace("turn", conversation="mine" if way == "named" else None):
        if way == "ainvoke":
            asyncio.run(graph.ainvoke(given, config=config))
        else:
            graph.with_config(config).invoke(given) if way == "with_config" else graph.invoke(given, config)
        runtape.tool("log")(lambda: None)()
    (run,) = runtape.runs(conversation="mine" if way == "named" else "17")
    nodes = [step.attributes.get("runtape.node") for step in run.steps]
    assert nodes == [None, "billing/model", "billing/tools", "billing/model", None]
    assert "billing/tools: look_up()" in cli("show")[1]


def test_a_thread_that_a_tool_starts_is_not_the_conversation():
    graph = StateGraph(MessagesState).add_node("work", lambda _: {}).add_edge(START, "work").compile(InMemorySaver())
    with runtape.trace("turn"):
        runtape.tool("research")(lambda: graph.invoke({"messages": []}, {"thread_id": "scratch"}))()
        graph.invoke({"messages": []}, {"thread_id": "chat"})
    assert runtape.load().conversation == "chat"


def test_the_agents_sdks_session_or_group_is_the_conversation(scripted):
    client = openai.AsyncOpenAI(base_url=scripted().base_url, api_key="none")
    agent = agents.Agent(name="desk", model=agents.OpenAIChatCompletionsModel("m", client))

    @runtape.trace
    async def turn(**options):
        async for _ in agents.Runner.run_streamed(agent, "Hello.", **options).stream_events():
            pass

    async def chat():
        with runtape.trace("turn"):
            await agents.Runner.run(agent, "Hello.", session=session, run_config=agents.RunConfig(group_id="g-1"))
        await turn(run_config=agents.RunConfig(group_id="g-1"))
        await turn()
        await client.close()

    session = agents.SQLiteSession("s-1")
    asyncio.run(chat())
    session.close()
    assert [run.conversation for run in runtape.runs()] == ["s-1", "g-1", None]


def test_a_session_that_the_provider_makes_names_its_first_turn_too():
    async def chat(client):
        agent = agents.Agent(name="desk", model=agents.OpenAIResponsesModel("m", client))
        async with client, runtape.trace("turn"):
            await agents.Runner.run(
                agent, "Hello.", session=(session := agents.OpenAIConversationsSession(openai_client=client))
            )
        return session.session_id

    with ResponsesServer() as server:
        made = asyncio.run(chat(openai.AsyncOpenAI(base_url=server.base_url, api_key="none")))
    assert runtape.load().conversation == made
