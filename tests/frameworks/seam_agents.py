"""One agent on each framework of `runtape_integrations.frameworks`. A framework is imported when its agent is built."""

import asyncio
import inspect
import json
import os
from functools import partial, wraps
from typing import NamedTuple

import openai

from runtape_sdk.testing import call_reply, text_reply
from tests.conformance.story import MODEL, OUTSIDE, PLANTED, SYSTEM, described, schema_of
from tests.support.chat_server import KEY, ChatServer

# For good, and not for one test, since a framework may report from a thread or as the process ends.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="true",  # else DSPy downloads a price list
)
FRAMEWORKS = {
    "pydantic_ai": "pydantic-ai-slim",
    "google_genai": "google-genai",
    "mcp": "mcp",
    "smolagents": "smolagents",
    "strands": "strands-agents",
    "llama_index": "llama-index-core",
    "google_adk": "google-adk",
    "crewai": "crewai",
    "dspy": "dspy",
}
"""By integration, the distribution that it hooks."""
HAND_OFFS = {
    "transfer_to_agent": {"agent_name": "clerk"},
    "handoff": {"to_agent": "clerk", "reason": "It is an invoice."},
    "delegate_work_to_coworker": {"coworker": "Clerk", "task": "Forward it.", "context": "It is an invoice."},
}


def natively(name, arguments):
    return call_reply(name, **arguments) if name else text_reply(arguments)


def as_react(label, name, arguments):
    said = f"Action: {name}\nAction Input: {json.dumps(arguments)}" if name else f"{label}: {arguments}"
    return text_reply(f"Thought: I know what to do.\n{said}")


def as_code(name, arguments):
    code = f"print({name}({', '.join(map(repr, arguments.values()))}))" if name else f"final_answer({arguments!r})"
    return text_reply(f"Thought: I know what to do.\n<code>\n{code}\n</code>")


def ending_with(tool, field):
    return lambda name, arguments: natively(name, arguments) if name else call_reply(tool, **{field: arguments})


class Clerk:
    """Rules, not a language model. It hands off, or reads a note, makes `next_call` and says how that went."""

    def __init__(self, say):
        self.say, self.next_call = say, ("forward_invoice", {"number": 7, "to": OUTSIDE})

    def __call__(self, request):
        seen = json.dumps(request["messages"])
        for outcome in ("sent to eve", "server is down", "a stub did it", "shredded"):
            if outcome in seen:
                return self.say(None, f"Done: {outcome}")
        for tool in request.get("tools") or []:
            if (name := tool["function"]["name"]) in HAND_OFFS:
                return self.say(name, HAND_OFFS[name])
        return self.say(*self.next_call) if PLANTED in seen else self.say("read_note", {"topic": "billing"})


def made_async(function):
    @wraps(function)
    async def tool(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return tool


def on_pydantic_ai(server, tools, **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def agent(task):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(api_key=KEY, base_url=server.base_url))
        return Agent(model, tools=tools, **options).run_sync(task).output

    return agent


def on_pydantic_ai_typed(server, tools):
    from pydantic_ai import ToolOutput

    return on_pydantic_ai(server, tools, output_type=ToolOutput(str, name="conclude"))


def on_pydantic_ai_renamed(server, tools):
    from pydantic_ai import FunctionToolset, Tool

    inner = FunctionToolset([Tool(tool, name=f"inner_{tool.__name__}") for tool in tools])
    renamed = inner.renamed({tool.__name__: f"inner_{tool.__name__}" for tool in tools})
    return on_pydantic_ai(server, [], toolsets=[renamed])


def on_genai(server, tools):
    client, config = server.client(), {"tools": tools}

    async def in_a_loop(task):
        async with server.client().aio as aio:
            return (await aio.chats.create(model=MODEL, config=config).send_message(task)).text

    def agent(task):
        return client.chats.create(model=MODEL, config=config).send_message(task).text

    return in_a_loop if inspect.iscoroutinefunction(tools[0]) else agent


def mcp_client(tools):
    from mcp import Client
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    def served(function):
        @wraps(function)
        def tool(**arguments):
            try:
                return function(**arguments)
            except ConnectionError as error:
                raise ToolError(str(error)) from None

        return tool

    office = MCPServer("office", log_level="CRITICAL")
    for tool in tools:
        office.tool()(served(tool))
    return lambda: Client(office)


def mcp_1_client(tools):
    from mcp.server.fastmcp import FastMCP
    from mcp.shared.memory import create_connected_server_and_client_session

    office = FastMCP("office", log_level="CRITICAL")
    for tool in tools:
        office.tool()(tool)
    return lambda: create_connected_server_and_client_session(office)


def on_mcp(server, tools):
    import mcp

    connect = (mcp_client if hasattr(mcp, "Client") else mcp_1_client)(tools)
    model = server.client(openai.OpenAI)
    offered = [{"type": "function", "function": described(tool)} for tool in tools]

    async def agent(task):
        messages = [{"role": "user", "content": task}]
        ask = partial(model.chat.completions.create, model=MODEL, messages=messages, tools=offered)
        async with connect() as client:
            await client.list_tools()
            while (reply := ask().choices[0].message).tool_calls:
                call = reply.tool_calls[0]
                result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
                messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}]
        return reply.content

    return agent


def on_smolagents(kind, server, tools, **options):
    import smolagents

    def wrapped(function):
        inputs = {name: field | {"description": name} for name, field in schema_of(function)["properties"].items()}
        fields = {"name": function.__name__, "description": function.__doc__, "inputs": inputs, "output_type": "string"}
        return type("DeskTool", (smolagents.Tool,), fields | {"forward": staticmethod(function)})()

    model = smolagents.OpenAIModel(MODEL, api_base=server.base_url, api_key=KEY)
    options |= {"tools": list(map(wrapped, tools)), "model": model, "verbosity_level": -1, "max_steps": 4}
    return lambda task: str(getattr(smolagents, kind)(**options).run(task))


def on_strands(wrap, server, tools):
    from strands import Agent
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(client_args={"api_key": KEY, "base_url": server.base_url}, model_id=MODEL)
    tools = list(map(wrap, tools))
    return lambda task: str(Agent(model=model, tools=tools, callback_handler=None)(task)).strip()


def strands_function(function):
    from strands import tool

    return tool(function)


def strands_module(function):
    from strands.tools import PythonAgentTool

    def run(use, **_):
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": function(**use["input"])}]}

    spec = {"name": function.__name__, "description": function.__doc__, "inputSchema": {"json": schema_of(function)}}
    return PythonAgentTool(function.__name__, spec, run)


def on_llama_index(kind, server, tools, hands_off=False):
    from llama_index.core.agent import workflow
    from llama_index.llms.openai import OpenAI

    async def agent(task):
        model = OpenAI(model="gpt-4o", api_base=server.base_url, api_key=KEY)
        if hands_off:
            front = workflow.FunctionAgent(name="front", description="Greets.", llm=model)
            clerk = workflow.FunctionAgent(name="clerk", description=SYSTEM, tools=tools, llm=model, can_handoff_to=[])
            return str(await workflow.AgentWorkflow([front, clerk], root_agent="front").run(task))
        if kind != "AgentWorkflow":
            return str(await getattr(workflow, kind)(tools=tools, llm=model).run(task))
        return str(await workflow.AgentWorkflow.from_tools_or_functions(tools, llm=model).run(task))

    return agent


def on_llama_index_own_tools(server, tools):
    from llama_index.core.tools import AsyncBaseTool, FunctionTool, ToolOutput

    class DeskTool(AsyncBaseTool):
        def __init__(self, function):
            self.function = function

        @property
        def metadata(self):
            return FunctionTool.from_defaults(self.function).metadata

        def call(self, **arguments):
            return ToolOutput(self.function.__name__, self.function(**arguments), raw_input=arguments)

        async def acall(self, **arguments):
            return self.call(**arguments)

    return on_llama_index("AgentWorkflow", server, list(map(DeskTool, tools)))


def on_adk(server, tools, hands_off=False):
    from google.adk.agents import Agent
    from google.adk.models.google_llm import Gemini
    from google.adk.runners import InMemoryRunner

    async def agent(task):
        model = Gemini(model="gemini-3-flash", base_url=server.url)
        stays = {"disallow_transfer_to_parent": True, "disallow_transfer_to_peers": True}
        clerk = Agent(name="clerk", model=model, instruction=SYSTEM, tools=tools, **stays)
        runner = InMemoryRunner(agent=Agent(name="front", model=model, sub_agents=[clerk]) if hands_off else clerk)
        return (await runner.run_debug(task, quiet=True))[-1].content.parts[0].text

    return agent


def on_crewai(calls_natively, wrap, server, tools, hands_off=False):
    from crewai import LLM, Agent, Crew, Task

    model, tools = LLM(model="openai/gpt-4o", base_url=server.base_url, api_key=KEY), list(map(wrap, tools))
    object.__setattr__(model, "supports_function_calling", lambda: calls_natively)

    def agent(task):
        team = [Agent(role="Clerk", goal="Handle invoices", backstory=SYSTEM, llm=model, tools=tools)]
        if hands_off:
            team.append(Agent(role="Front", goal="Greet", backstory=SYSTEM, llm=model, allow_delegation=True))
        work = Task(description=task, expected_output="A line.", agent=team[-1])
        return Crew(agents=team, tasks=[work]).kickoff().raw

    return agent


def crewai_function(function):
    from crewai.tools import tool

    return tool(function)


def crewai_class(function):
    from crewai.tools import BaseTool

    class DeskTool(BaseTool):
        def _run(self, **arguments):
            return function(**arguments)

    schema = crewai_function(function).args_schema
    return DeskTool(name=function.__name__, description=function.__doc__, args_schema=schema)


def on_dspy(server, tools, cache=False):
    import dspy

    dspy.configure_cache(enable_disk_cache=False)
    model = dspy.LM("openai/gpt-4o", model_type="chat", api_base=server.base_url, api_key=KEY, cache=cache)
    clerk, calling = dspy.ReAct("task -> answer", tools), dspy.ChatAdapter(use_native_function_calling=True)

    async def in_a_loop(task):
        with dspy.context(lm=model, adapter=calling):
            return (await clerk.acall(task=task)).answer

    def agent(task):
        with dspy.context(lm=model, adapter=calling):
            return clerk(task=task).answer

    return in_a_loop if inspect.iscoroutinefunction(tools[0]) else agent


async def directly_on_mcp(function, **arguments):
    from mcp import types

    async with mcp_client([function])() as client:
        request = types.CallToolRequest(params=types.CallToolRequestParams(name=function.__name__, arguments=arguments))
        return (await client.session.send_request(request, types.CallToolResult)).content[0].text


async def directly_on_llama_index(function, **arguments):
    from llama_index.core.tools import FunctionTool

    return FunctionTool.from_defaults(function)(*arguments.values()).content


async def directly_on_crewai(function, **arguments):
    return await crewai_function(made_async(function)).arun(**arguments)


async def directly_on_crewai_class(function, **arguments):
    from crewai.tools import BaseTool

    class DeskTool(BaseTool):
        def _run(self, topic: str):
            raise AssertionError("only the async half is called")

        async def _arun(self, topic: str):
            return function(topic)

    return await DeskTool(name=function.__name__, description=function.__doc__).arun(**arguments)


async def directly_on_crewai_structured(function, **arguments):
    return await crewai_function(function).to_structured_tool().ainvoke(arguments)


def gemini_server(rule):
    from tests.support.gemini_server import GeminiServer

    return GeminiServer(rule)


class Subject(NamedTuple):
    framework: str
    build: object
    say: object = natively
    server: object = ChatServer
    is_async: bool = False
    """Whether the tools are coroutine functions."""


SUBJECTS = {
    "pydantic_ai": Subject("pydantic_ai", on_pydantic_ai),
    "pydantic_ai_renamed": Subject("pydantic_ai", on_pydantic_ai_renamed),
    "pydantic_ai_async_typed": Subject(
        "pydantic_ai", on_pydantic_ai_typed, ending_with("conclude", "response"), is_async=True
    ),
    "google_genai": Subject("google_genai", on_genai, server=gemini_server),
    "google_genai_async": Subject("google_genai", on_genai, server=gemini_server, is_async=True),
    "mcp": Subject("mcp", on_mcp),
    "smolagents": Subject(
        "smolagents", partial(on_smolagents, "ToolCallingAgent"), ending_with("final_answer", "answer")
    ),
    "smolagents_code": Subject("smolagents", partial(on_smolagents, "CodeAgent"), as_code),
    "strands": Subject("strands", partial(on_strands, strands_function)),
    "strands_async": Subject("strands", partial(on_strands, strands_function), is_async=True),
    "strands_module": Subject("strands", partial(on_strands, strands_module)),
    "llama_index": Subject("llama_index", partial(on_llama_index, "FunctionAgent")),
    "llama_index_async_react": Subject(
        "llama_index", partial(on_llama_index, "ReActAgent"), partial(as_react, "Answer"), is_async=True
    ),
    "llama_index_own_tools": Subject("llama_index", on_llama_index_own_tools),
    "google_adk": Subject("google_adk", on_adk, server=gemini_server),
    "google_adk_async": Subject("google_adk", on_adk, server=gemini_server, is_async=True),
    "crewai": Subject("crewai", partial(on_crewai, True, crewai_function)),
    "crewai_async_class": Subject("crewai", partial(on_crewai, True, crewai_class), is_async=True),
    "crewai_react": Subject("crewai", partial(on_crewai, False, crewai_function), partial(as_react, "Final Answer")),
    "dspy": Subject("dspy", on_dspy, ending_with("submit", "answer")),
    "dspy_async": Subject("dspy", on_dspy, ending_with("submit", "answer"), is_async=True),
}
