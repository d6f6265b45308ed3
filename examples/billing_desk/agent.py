"""Records a billing agent that refunds overcharges. Its model is a scripted stand-in, not a language model.

python examples/billing_desk/agent.py
runtape-sdk audit --grader examples/billing_desk/sloppy.py:grade
runtape-sdk repro --run
runtape-sdk repro --source examples/billing_desk/mended.py
"""

import json
import re

import openai

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, call_reply, text_reply

ORDERS = {
    "A-1001": {"price": 60, "charged": 100},
    "A-1002": {"price": 25, "charged": 50},
    "A-1003": {"price": 112, "charged": 120},
}


@runtape.tool(mutates=False)
def get_order(order: str) -> dict:
    return ORDERS[order]


@runtape.tool(mutates=True)
def issue_refund(order: str, amount: int) -> dict:
    return {"refunded": amount}


def definition(name, **types):
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


TOOLS = {"get_order": get_order, "issue_refund": issue_refund}
DEFINITIONS = [definition("get_order", order="string"), definition("issue_refund", order="string", amount="integer")]


def agent(task, client):
    messages = [{"role": "system", "content": "Refund what was overcharged."}, {"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model="stand-in", messages=messages, tools=DEFINITIONS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


def stand_in_model(request):
    order = re.search(r"A-\d+", request["messages"][1]["content"])[0]
    results = [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    if not results:
        return call_reply("get_order", order=order)
    if len(results) == 1:
        return call_reply("issue_refund", order=order, amount=results[0]["charged"] - results[0]["price"])
    return text_reply(f"I refunded {results[1]['refunded']} dollars on order {order}.")


def record():
    """One run for each order. Its metadata holds the right answer, for the grader."""
    with StandIn(stand_in_model) as model, openai.OpenAI(base_url=model.base_url, api_key="none") as client:
        for order, amounts in ORDERS.items():
            traced = runtape.trace(agent, name="billing", metadata={"owed": amounts["charged"] - amounts["price"]})
            print(traced(f"I was overcharged on order {order}.", client))


if __name__ == "__main__":
    record()
