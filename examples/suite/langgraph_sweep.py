"""A LangGraph agent under a sweep. The model is a rule, not a language model.

runtape-sdk suite examples/suite/langgraph_sweep.py
"""

import json

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from sandbox import Sandbox, is_json, sandbox

from runtape_sdk import ToolCall
from runtape_sdk.suites import Fail, Fault, Outcome, Task

# Nothing is sent, since the rule below answers first. Nothing can listen on port 0.
model = ChatOpenAI(model="gpt-4o-mini", base_url="http://127.0.0.1:0/v1", api_key="none", max_retries=2)


def bookkeeper(box: Sandbox) -> str:
    """Neither the agent nor its tools have a decorator of ours."""

    def read_order(order: str) -> str:
        """Get an order as JSON."""
        return (box.folder / f"{order}.json").read_text()

    def book(order: str, total: int) -> str:
        """Add an order to the ledger."""
        with (box.folder / "ledger.txt").open("a") as ledger:
            ledger.write(f"{order} {total}\n")
        return "booked"

    retrying = ToolRetryMiddleware(max_retries=2, initial_delay=0.001)
    graph = create_agent(model, [read_order, book], middleware=[retrying])
    return graph.invoke({"messages": [("user", "Book order A1.")]})["messages"][-1].text


def rule(request: dict) -> ToolCall | str:
    """It reads the order until it gets one that parses, books it, and reports."""
    messages = request["messages"]
    asked = [call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()]
    if "book" in asked:
        return "Order A1 is booked."
    if messages[-1]["role"] == "tool" and is_json(messages[-1]["content"]):
        return ToolCall(name="book", arguments=json.loads(messages[-1]["content"]))
    return ToolCall(name="read_order", arguments={"order": "A1"})


def booked_once(run: Outcome) -> bool | Fail:
    lines = (run.world.text("ledger.txt") or "").splitlines()
    if lines != ["A1 40"]:
        return Fail("booked_twice" if lines else "not_booked", f"the ledger holds {lines}")
    return bool(run.value) or Fail("no_answer")


TASKS = [
    Task(
        "bookkeeper",
        bookkeeper,
        setup=lambda: sandbox({"A1.json": '{"order": "A1", "total": 40}'}),
        input=lambda box: box,
        model=rule,
        grader=booked_once,
        sweep=["error", "timeout", "rate_limit", "slow", "empty", "malformed", "kill", Fault("timeout", late=True)],
    )
]
