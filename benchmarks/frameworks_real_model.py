"""Records and resumes a LangGraph agent and an Agents SDK agent against a real model.

python benchmarks/frameworks_real_model.py --base-url http://127.0.0.1:8080/v1 [--model NAME]

Whatever the model does is printed. It exits with 1 if an offline replay differs from its recording or sends a
request, if any replay enters a real tool, or if the model never called the tool.
"""

import argparse
import asyncio
import os
import sys
import tempfile

import agents
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

import runtape_sdk as runtape

SYSTEM_PROMPT = "You are a support agent for a lamp shop."
TASK = "Look up order A17, then refund the customer."
OTHER_RESULT = "Order A17 is one desk lamp. The customer paid 75 dollars."
entered: list[str] = []


def get_order(order_id: str) -> str:
    """Look up an order."""
    entered.append("get_order")
    return f"Order {order_id} is one desk lamp. The customer paid 40 dollars."


def issue_refund(amount: int) -> str:
    """Refund the customer."""
    entered.append("issue_refund")
    return f"Refunded {amount} dollars."


# A small model skips a step or never stops if it may. So each agent offers one tool a turn, and ends after the refund.
def langgraph_agent(base_url: str, name: str):
    @wrap_model_call
    async def one_tool_a_turn(request, handler):
        has_looked = request.messages[-1].type == "tool"
        return await handler(request.override(tools=[request.tools[has_looked]], tool_choice="required"))

    model = ChatOpenAI(model=name, base_url=base_url, api_key="none", temperature=0, max_tokens=60)
    model.model_kwargs["parallel_tool_calls"] = False
    tools = [tool(get_order), tool(return_direct=True)(issue_refund)]
    graph = create_agent(model, tools, system_prompt=SYSTEM_PROMPT, middleware=[one_tool_a_turn])

    @runtape.trace
    async def langgraph(task: str) -> str:
        return (await graph.ainvoke({"messages": [("user", task)]}, {"recursion_limit": 10}))["messages"][-1].text

    return langgraph


def agents_sdk_agent(base_url: str, name: str):
    clerk = agents.Agent(
        "clerk",
        instructions=SYSTEM_PROMPT,
        model=agents.OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=base_url, api_key="none")),
        model_settings=agents.ModelSettings(
            temperature=0, max_tokens=60, tool_choice="required", parallel_tool_calls=False
        ),
        tools=[agents.function_tool(get_order)],
        tool_use_behavior="stop_on_first_tool",
    )
    cashier = clerk.clone(name="cashier", tools=[agents.function_tool(issue_refund)])

    @runtape.trace
    async def agents_sdk(task: str) -> str:
        looked = await agents.Runner.run(clerk, task)
        return (await agents.Runner.run(cashier, looked.to_input_list())).final_output

    return agents_sdk


async def record_and_resume(agent) -> bool:
    entered.clear()
    answer = await agent(TASK)
    run, really_ran = runtape.load(), len(entered)
    print(f"{run.name}\n  recorded: {' '.join(step.kind for step in run.steps[1:])} -> {answer!r}")
    if not really_ran:
        return False
    point = runtape.replay("tool:get_order")
    stubs = {"issue_refund": lambda amount: f"A stub was asked for {amount} dollars."}
    resumes = {
        "offline": {"live": False},
        "live": {"stubs": stubs},
        "live, told that 75 was paid": {"results": {"get_order": OTHER_RESULT}, "stubs": stubs},
    }
    results = {label: await point.resume_async(agent, **options) for label, options in resumes.items()}
    for label, again in results.items():
        print(f"  {label}: {again.bill.samples} sent -> {again.value!r}")
    print(f"  real tool calls in the replays: {len(entered) - really_ran}")
    return results["offline"].value == answer and not results["offline"].bill.samples and len(entered) == really_ran


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="smollm2")
    given = parser.parse_args()
    agents.set_tracing_disabled(True)
    with tempfile.TemporaryDirectory() as store:
        os.environ |= {"RUNTAPE_DIR": store, "LANGSMITH_TRACING": "false"}
        builds = (langgraph_agent, agents_sdk_agent)
        return 0 if all([await record_and_resume(build(given.base_url, given.model)) for build in builds]) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
