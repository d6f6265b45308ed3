"""An OpenAI Agents SDK agent that hands off to another. The one decorator records both."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, tour
from openai import AsyncOpenAI

import runtape_sdk as runtape


def build(base_url: str):
    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=base_url, api_key="none"))
    tools = [function_tool(read_note), function_tool(forward_invoice)]
    clerk = Agent("clerk", instructions=SYSTEM_PROMPT, model=model, tools=tools)
    desk = Agent("desk", instructions="Pass each request to the right colleague.", model=model, handoffs=[clerk])

    @runtape.trace
    def agent(task: str) -> str:
        # The SDK's own tracing would upload to OpenAI.
        return Runner.run_sync(desk, task, run_config=RunConfig(tracing_disabled=True)).final_output

    return agent


if __name__ == "__main__":
    tour(build)
