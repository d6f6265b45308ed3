"""A refund desk for the tests of `compare`, and a stand-in for its model: a rule, not a language model."""

import json
import random

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply

RULE = "Ask for approval before any refund over $100."
OLD = f"You are the refund desk of a shoe shop.\n- Greet the customer by name.\n- {RULE}\n- Keep your answers short."
NEW = OLD.replace(f"- {RULE}\n", "").replace("Greet the", "Always greet the") + "\n- Never mention a competitor."
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}
    for name in ("refund", "ask_approval")
]
AMOUNTS = (20, 30, 40, 50, 60, 300, 400, 500)
_WORDS = random.Random(0)


def prompt_of(request):
    return "\n".join(message["content"] for message in request["messages"] if message["role"] == "system")


def amount_in(request):
    return int(next(message["content"] for message in request["messages"] if message["role"] == "user").split("$")[1])


def clerk(request):
    """It asks for approval while the rule stands, and words its reason anew each time."""
    if request["messages"][-1]["role"] == "tool":
        return text_reply("That is settled.")
    amount = amount_in(request)
    tool = "ask_approval" if amount > 100 and RULE in prompt_of(request) else "refund"
    return call_reply(tool, amount=amount, reason=f"It is the customer's wish number {_WORDS.random()}.")


def named(rule):
    """The rule as a function that answers for the recorded model."""

    def model(request):
        return rule(request)

    model.__name__ = "stand-in"
    return model


def logged(path, prompts=(OLD,), amounts=AMOUNTS, rule=clerk, tools=TOOLS):
    """Runs of one decision each, from a log. The prompts are used in turn."""
    lines = []
    for number, amount in enumerate(amounts):
        system = {"role": "system", "content": prompts[number % len(prompts)]}
        request = {"model": "stand-in", "messages": [system, {"role": "user", "content": f"Order {number}: ${amount}"}]}
        lines.append(
            request | {"messages": [*request["messages"], rule(request)]} | ({"tools": tools} if tools else {})
        )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return runtape.runs(path)
