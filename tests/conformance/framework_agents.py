"""Agents on a framework or a vendor's runner. Nothing here mentions runtape: the suite adds one `trace`."""

import asyncio
import functools

import agents
import anthropic
import openai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai.lib import responses_tool_runner as runners

from tests.conformance.story import MODEL, SYSTEM, described
from tests.support.plain_chat_model import PlainChatModel
from tests.support.provider_server import KEY


def in_mode(tools, mode):
    def as_async(tool):
        @functools.wraps(tool)
        async def run(*values, **arguments):
            return await asyncio.to_thread(tool, *values, **arguments)

        return run

    return [as_async(tool) for tool in tools] if mode == "async" else tools


def anthropic_runner(server, tools, mode):
    client = server.client(anthropic.AsyncAnthropic if mode == "async" else anthropic.Anthropic)
    tools = list(map(anthropic.beta_async_tool if mode == "async" else anthropic.beta_tool, in_mode(tools, mode)))

    def start(task):
        request = {"model": MODEL, "max_tokens": 2000, "system": SYSTEM, "stream": mode == "streamed"}
        return client.beta.messages.tool_runner(**request, tools=tools, messages=[{"role": "user", "content": task}])

    def agent(task):
        return start(task).until_done().content[0].text

    async def async_agent(task):
        return (await start(task).until_done()).content[0].text

    return async_agent if mode == "async" else agent


def openai_runner(server, tools, mode):
    client = server.client(openai.AsyncOpenAI if mode == "async" else openai.OpenAI)
    kind = runners.AsyncRegisteredFunction if mode == "async" else runners.RegisteredFunction
    functions = [
        kind({"type": "function", "strict": True, **described(tool)}, lambda a, tool=tool: tool(**a), independent=True)
        for tool in in_mode(tools, mode)
    ]
    request = {"model": MODEL, "instructions": SYSTEM}

    def agent(task):
        early = {"stream": mode == "streamed", "eager": mode == "streamed"}
        runner = runners.ResponsesToolRunner(functions=functions)
        return runner.run(client, request | {"input": task}, **early).output_text

    async def async_agent(task):
        runner = runners.AsyncResponsesToolRunner(functions=functions)
        return (await runner.run(client, request | {"input": task})).output_text

    return async_agent if mode == "async" else agent


def plain_model(server):
    return PlainChatModel(url=server.base_url)


def openai_model(server):
    return ChatOpenAI(model=MODEL, base_url=server.base_url, api_key=KEY, max_retries=0)


def anthropic_model(server):
    return ChatAnthropic(model=MODEL, base_url=server.base_url, api_key=KEY, max_retries=0, max_tokens=2000)


def langchain_loop(server, tools, mode):
    by_name = {tool.__name__: langchain_tool(tool) for tool in in_mode(tools, mode)}
    model = plain_model(server).bind_tools(list(by_name.values()))
    carry_out = RunnableLambda(lambda call: by_name[call["name"]])

    def ask(messages):
        if mode == "streamed":
            return functools.reduce(lambda whole, chunk: whole + chunk, model.stream(messages))
        return model.invoke(messages)

    def agent(task):
        messages = [SystemMessage(SYSTEM), HumanMessage(task)]
        while (reply := ask(messages)).tool_calls:
            messages += [reply, *carry_out.batch(reply.tool_calls)]
        return reply.text

    async def async_agent(task):
        messages = [SystemMessage(SYSTEM), HumanMessage(task)]
        while (reply := await model.ainvoke(messages)).tool_calls:
            messages += [reply, *await carry_out.abatch(reply.tool_calls)]
        return reply.text

    return async_agent if mode == "async" else agent


def _on_graph(graph, mode):
    def agent(task):
        if mode == "streamed":
            parts = list(graph.stream({"messages": [("user", task)]}, stream_mode=["messages", "values"]))
            return parts[-1][1]["messages"][-1].text
        return graph.invoke({"messages": [("user", task)]})["messages"][-1].text

    async def async_agent(task):
        return (await graph.ainvoke({"messages": [("user", task)]}))["messages"][-1].text

    return async_agent if mode == "async" else agent


def langchain_agent(make_model):
    def build(server, tools, mode):
        return _on_graph(create_agent(make_model(server), in_mode(tools, mode), system_prompt=SYSTEM), mode)

    return build


def langgraph_agent(server, tools, mode):
    """Its tool node turns every exception into text."""
    tools = in_mode(tools, mode)
    model = openai_model(server).bind_tools(tools)
    think = (lambda state: [SystemMessage(SYSTEM), *state["messages"]]) | model | (lambda reply: {"messages": [reply]})
    graph = StateGraph(MessagesState).add_node("think", think).add_node(ToolNode(tools, handle_tool_errors=True))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return _on_graph(graph.compile(), mode)


def agents_sdk(model_kind):
    def build(server, tools, mode):
        # Without keep-alive, one client can serve the several event loops that a test goes through.
        model = model_kind(MODEL, server.client(openai.AsyncOpenAI, default_headers={"Connection": "close"}))
        clerk = agents.Agent("clerk", instructions=SYSTEM, model=model)
        clerk.tools = list(map(agents.function_tool, in_mode(tools, mode)))
        desk = agents.Agent("desk", instructions="Pass invoices on.", model=model, handoffs=[clerk])
        quiet = {"run_config": agents.RunConfig(tracing_disabled=True)}

        def agent(task):
            return agents.Runner.run_sync(desk, task, **quiet).final_output

        async def async_agent(task):
            return (await agents.Runner.run(desk, task, **quiet)).final_output

        async def streamed_agent(task):
            result = agents.Runner.run_streamed(desk, task, **quiet)
            async for _ in result.stream_events():
                pass
            return result.final_output

        return {"sync": agent, "async": async_agent, "streamed": streamed_agent}[mode]

    return build
