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
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

import runtape_sdk as runtape

SYSTEM_PROMPT = "You answer questions about orders. Look the order up, then tell the customer its status."
TASK = "What is the status of order A17?"
OTHER_RESULT = "Order A17 was cancelled."
entered: list[str] = []


def order_status(order_id: str) -> str:
    """Look up the status of an order."""
    entered.append(order_id)
    return f"Order {order_id} was shipped on Monday."


def langgraph_agent(base_url: str, name: str):
    model = ChatOpenAI(model=name, base_url=base_url, api_key="none", temperature=0, max_tokens=60)
    graph = create_agent(model, [order_status], system_prompt=SYSTEM_PROMPT)

    @runtape.trace
    async def langgraph(task: str) -> str:
        return (await graph.ainvoke({"messages": [("user", task)]}, {"recursion_limit": 10}))["messages"][-1].text

    return langgraph


def agents_sdk_agent(base_url: str, name: str):
    clerk = agents.Agent(
        "clerk",
        instructions=SYSTEM_PROMPT,
        model=agents.OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=base_url, api_key="none")),
        model_settings=agents.ModelSettings(temperature=0, max_tokens=60),
        tools=[agents.function_tool(order_status)],
    )

    @runtape.trace
    async def agents_sdk(task: str) -> str:
        return (await agents.Runner.run(clerk, task, max_turns=5)).final_output

    return agents_sdk


async def record_and_resume(agent) -> bool:
    entered.clear()
    answer = await agent(TASK)
    run, really_ran = runtape.load(), len(entered)
    print(f"{run.name}\n  recorded: {' '.join(step.kind for step in run.steps[1:])} -> {answer!r}")
    if not really_ran:
        return False
    point = runtape.replay(next(step for step in run.steps if step.kind == "tool"))
    resumes = {
        "offline": {"live": False},
        "live": {},
        "live, other result": {"results": {"order_status": OTHER_RESULT}},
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
