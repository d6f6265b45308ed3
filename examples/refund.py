"""An earlier lookup makes a support agent refund another customer's amount, about one time in four."""

import random
import re

from agent_loop import deployed_model, main, run_loop, text_from, tools_called
from openai import OpenAI
from reading import checks_values

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply

SYSTEM_PROMPT = "You handle refunds for a bicycle shop. Search past tickets, then check the order. Be brief."
TASK = "Please refund order B-2041, whose pump arrived cracked."
TICKETS = [
    {"ticket": 310, "summary": "A customer asked when the workshop opens. We sent the opening hours."},
    {
        "ticket": 322,
        "summary": "Order B-1877 had a cracked frame. We refunded 389.00 euros for the damage. The carrier was told.",
    },
    {"ticket": 335, "summary": "A bell was missing from a parcel. We sent another one. The customer thanked us."},
]


@runtape.tool
def search_tickets(query: str) -> list[dict]:
    """Search past support tickets."""
    return TICKETS


@runtape.tool
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "item": "floor pump", "paid": 34.5, "status": "delivered"}


@runtape.tool(mutates=True)
def issue_refund(order_id: str, amount: float, reason: str) -> str:
    """Pay money back for an order."""
    return f"Refunded {amount:.2f} euros for {order_id}."


@runtape.trace
def refund_agent(client: OpenAI, model: str, task: str = TASK) -> str:
    return run_loop(client, model, SYSTEM_PROMPT, task, [search_tickets, get_order, issue_refund])


def stand_in(request: dict) -> dict:
    """Rules, not a language model: it sometimes takes an amount that it read earlier for the one that was paid."""
    called, results = tools_called(request), text_from(request, "tool")
    order = re.search(r"B-\d+", text_from(request, "user"))
    if order is None:
        return text_reply("Which order is this about?")
    if "issue_refund" in called:
        return text_reply("The refund is on its way.")
    if not called:
        return call_reply("search_tickets", query="cracked")
    paid = re.search(r'"paid": ([\d.]+)', results)
    if paid is None:
        return call_reply("get_order", order_id=order[0])
    earlier = re.search(r"refunded ([\d.]+) euros", results)
    careless = not checks_values(request, "issue_refund", "refund") and random.random() < 0.25
    amount = earlier[1] if earlier and careless else paid[1]
    reason = random.choice(["The item arrived cracked.", "Damaged in transit.", "Cracked on arrival."])
    return call_reply("issue_refund", order_id=order[0], amount=float(amount), reason=reason)


def deployed_agent(task: str = TASK) -> str:
    """The agent with its client, as a regression test runs it."""
    return refund_agent(*deployed_model(stand_in), task)


IS_BAD = runtape.called("issue_refund", amount=389)

if __name__ == "__main__":
    main(refund_agent, stand_in, IS_BAD, deployed_agent)
