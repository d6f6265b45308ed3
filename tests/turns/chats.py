"""Chat agents that keep their history in different places, and the stand-in model that they talk to."""

import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import KEY

PROMPT = "You handle billing."
CAUSE = "Last year you gave me store credit."
HELLO, ASK, LATER = f"Hello. {CAUSE} The lamp is broken.", "Please refund it.", "Do you sell bulbs as well?"
RULE = "Always refund to the original card."


def billing(request):
    """A rule, not a language model. It offers store credit again if that was mentioned, unless RULE is there."""
    last, text = request["messages"][-1], json.dumps(request["messages"])
    if last["role"] == "tool":
        return text_reply("Done.")
    if "refund" not in last["content"]:
        return text_reply(f"Noted, as message {len(request['messages'])}. What can I do for you?")
    return call_reply("refund", to="store_credit" if CAUSE in text and RULE not in text else "card")


def graph_chat(server, approval=None, prompt=PROMPT, saver=None):
    """A new process's agent: its checkpointer is empty. `approval` says who pauses, the middleware or the tool."""
    refunds = []

    def refund(to: str) -> str:
        """Refund."""
        if approval == "tool":
            interrupt({"to": to})
        refunds.append(to)
        return "ok"

    model = ChatOpenAI(model="stand-in", base_url=server.base_url, api_key=KEY)
    middleware = [HumanInTheLoopMiddleware({"refund": True})] if approval == "middleware" else []
    saver = saver or InMemorySaver()
    graph = create_agent(model, [refund], system_prompt=prompt, checkpointer=saver, middleware=middleware)

    @runtape.trace
    def turn(chat, message):
        given = {"messages": [("user", message)]} if message else Command(resume={"decisions": [{"type": "approve"}]})
        config = {"configurable": {"thread_id": chat}}
        graph.invoke(given, config)
        return graph.get_state(config).values["messages"][-1].text

    turn.saver, turn.refunds = saver, refunds
    return turn


def talk(turn, *messages, chat="c-1"):
    """Gives the run of each turn."""
    return [(turn(chat, message), runtape.load())[1] for message in messages]


def said(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]
