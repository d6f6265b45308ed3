"""A support chat on FastAPI and LangGraph, with a checkpointer, a search of the help pages, and refunds to approve.

Its model is EXAMPLE_MODEL, at OPENAI_BASE_URL. walkthrough.py sets both to a stand-in.
"""

import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import runtape_sdk as runtape

HERE = Path(__file__).parent


class HelpPages(BaseRetriever):
    """Finds the pages whose name is in the query. A vector store would be recorded in the same way."""

    def _get_relevant_documents(self, query: str) -> list[Document]:
        pages = (page for page in sorted(HERE.glob("kb/*.md")) if page.stem in query.lower())
        return [Document(page.read_text(), id=f"help-{page.stem}", metadata={"source": str(page)}) for page in pages]


def search(query: str) -> str:
    """Search the help pages."""
    return "\n\n".join(page.page_content for page in HelpPages().invoke(query))


def refund(item: str) -> str:
    """Refund an item of the customer's order."""
    return f"The {item} was refunded."


graph = create_agent(
    ChatOpenAI(model=os.environ["EXAMPLE_MODEL"]),
    [search, refund],
    system_prompt=(HERE / "prompt.md").read_text(),
    checkpointer=InMemorySaver(),
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
)


@runtape.trace  # the thread's id becomes the run's conversation
def turn(chat: str, message: str | None) -> str:
    """Answers a message. With none, it goes on after an approval."""
    given = (
        Command(resume={"decisions": [{"type": "approve"}]}) if message is None else {"messages": [("user", message)]}
    )
    state = graph.invoke(given, {"configurable": {"thread_id": chat}})
    return "A colleague is looking at this." if "__interrupt__" in state else state["messages"][-1].text


app = FastAPI()


@app.post("/chats/{chat}/messages")
def send(chat: str, message: Annotated[str, Body(embed=True)]) -> str:
    return turn(chat, message)


@app.post("/chats/{chat}/approval")
def approve(chat: str) -> str:
    return turn(chat, None)


@app.post("/chats/{chat}/turns/{number}/thumbs-down")
def thumbs_down(chat: str, number: int, note: Annotated[str, Body(embed=True)]) -> None:
    turns = runtape.runs(conversation=chat)
    if not 1 <= number <= len(turns):
        raise HTTPException(404, "This chat has no such turn.")
    runtape.label(turns[number - 1], passed=False, note=note)
