"""A LangGraph agent. The one decorator records its model calls and its tools."""

from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, tour
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import runtape_sdk as runtape


def build(base_url: str):
    model = ChatOpenAI(model=MODEL, base_url=base_url, api_key="none")
    graph = create_agent(model, [read_note, forward_invoice], system_prompt=SYSTEM_PROMPT)

    @runtape.trace
    def agent(task: str) -> str:
        return graph.invoke({"messages": [("user", task)]})["messages"][-1].text

    return agent


if __name__ == "__main__":
    tour(build)
