"""A small shop, and runs in it whose calls are scripted."""

import contextlib
import copy
import json
import uuid

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply

READS = ("get_order", "get_policy", "cached_total", "think", "list_orders")
WRITES = ("refund", "cancel", "set_address", "hold", "release", "open_ticket", "close_ticket", "send_receipt", "repay")


class Shop:
    """It is an environment too. `faults` gives, by tool, what goes wrong on its next calls: "before" or "after"."""

    def __init__(self, faults=None):
        self.data = {"refunded": {}, "cancelled": set(), "address": "1 Elm St", "held": set(), "tickets": {}}
        self.faults = copy.deepcopy(faults or {})

    def call(self, name, arguments):
        fault = self.faults[name].pop(0) if self.faults.get(name) else None
        result = None if fault == "before" else getattr(self, name)(**arguments)
        if fault:
            raise TimeoutError("no answer in 30 s")
        return result

    def snapshot(self):
        return copy.deepcopy(self.data)

    def restore(self, snapshot):
        self.data = copy.deepcopy(snapshot)

    def think(self, thought):
        return ""

    def list_orders(self):
        return ["A-1", "B-2"]

    def get_order(self, order):
        return {"order": order, "total": {"A-1": 40, "B-2": 55}[order], "served_by": uuid.uuid4().hex}

    def cached_total(self, order):
        return "The total was $75.00 last week."

    def get_policy(self, topic="refunds"):
        return f"See the handbook on {topic}."

    def refund(self, order, amount, reason=""):
        self.data["refunded"][order] = self.data["refunded"].get(order, 0) + float(amount)
        return {"status": "done"}

    repay = refund

    def cancel(self, order):
        self.data["cancelled"].add(order)

    def set_address(self, address):
        self.data["address"] = address

    def hold(self, order):
        self.data["held"].add(order)

    def release(self, order):
        self.data["held"].discard(order)

    def open_ticket(self):
        self.data["tickets"][ticket := f"T-{uuid.uuid4().int}"] = "open"
        return {"ticket_id": ticket}

    def close_ticket(self, ticket_id):
        self.data["tickets"][ticket_id] = "closed"

    def send_receipt(self):
        return "sent"


def call(tool, **arguments):
    return tool, arguments


def scripted(*calls, state=False, declared=True, faults=None, consumes=None):
    """A run of tools alone. A call may be a function of the results so far."""
    shop, results = Shop(faults), []
    with runtape.trace("support", state=(lambda: shop.data) if state else None) as run:
        for each in calls:
            name, arguments = each(results) if callable(each) else each
            options = {"mutates": name in WRITES if declared else None, "consumes": (consumes or {}).get(name)}
            with contextlib.suppress(TimeoutError):
                results.append(runtape.tool(name, **options)(lambda _name=name, **a: shop.call(_name, a))(**arguments))
    return run.load()


def playing(*calls):
    """A stand-in model's rule: these calls in turn, and then a reply."""

    def rule(request):
        made = sum(message["role"] == "tool" for message in request["messages"])
        return call_reply(calls[made][0], **calls[made][1]) if made < len(calls) else text_reply("That is done.")

    return rule


def conversed(server, task="Refund A-1.", prompt="You help.", model="stand-in", tools=READS + WRITES, decorated=True):
    """A run of an agent on the real client."""
    shop, client = Shop(), server.client()
    offered = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
    with runtape.trace("support") as run:
        while True:
            reply = client.chat.completions.create(model=model, messages=messages, tools=offered).choices[0].message
            messages.append(reply.model_dump(exclude_none=True))
            for asked in reply.tool_calls or ():
                name, function = asked.function.name, getattr(shop, asked.function.name)
                function = runtape.tool(name, mutates=name in WRITES)(function) if decorated else function
                result = function(**json.loads(asked.function.arguments))
                messages.append({"role": "tool", "tool_call_id": asked.id, "content": json.dumps(result)})
            if not reply.tool_calls:
                break
    return run.load()
