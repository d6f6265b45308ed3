"""A shop's chat, recorded turn by turn, in which the model reasons, a user says "yes" twice, and history is trimmed."""

import json

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer

CONVERSATION = "chat/17 <b>"
SYSTEM = "You answer for the Fernhill kettle shop. Look an order up before you speak of it. Be brief."
STALE = "Returns are accepted within 90 days of delivery."
WRONG = "You have 90 days, so that's fine; $(touch hacked) `touch hacked` \"it\" is\n'covered'! \x1b[2J"
THOUGHT = "The order number is given, so a lookup comes first."
NOTE = "Our policy is 30 days, <i>not</i> 90."
QUESTIONS = ["Where is order 1002?", "Can I still return it?", "yes", "yes"]


@runtape.tool
def get_order(order_id):
    return {"order_id": order_id, "item": "Copper kettle", "paid": "1,249.50", "delivered": "2 March"}


def search_help(query):
    """It is not decorated, so its result is only in the next request."""
    return f"Returns\n{STALE} Keep the box, and the receipt."


def rule(request):
    last = request["messages"][-1]["content"]
    if "Where is order" in last:
        return call_reply("get_order", order_id=1002) | {"reasoning_content": THOUGHT}
    if "still return" in last:
        return call_reply("search_help", query="returns")
    if "Copper kettle" in last:
        return text_reply("Your copper kettle was delivered on 2 March.")
    return text_reply(WRONG if "Keep the box" in last else "Shall I go on?")


def record(server):
    tools, history, turns = {"get_order": get_order, "search_help": search_help}, [], []
    with server.client() as client:
        for number, question in enumerate(QUESTIONS, 1):
            if number == 4:
                del history[:4]  # the first turn no longer fits
            history.append({"role": "user", "content": question})
            with runtape.trace("turn", conversation=CONVERSATION, metadata={"user": "u-3", "plan": "two words"}) as run:
                while True:
                    messages = [{"role": "system", "content": SYSTEM}, *history]
                    reply = client.chat.completions.create(model="stand-in", messages=messages).choices[0].message
                    history.append(reply.model_dump(exclude_none=True))
                    if not reply.tool_calls:
                        break
                    (call,) = reply.tool_calls
                    result = tools[call.function.name](**json.loads(call.function.arguments))
                    content = result if isinstance(result, str) else json.dumps(result)
                    history.append({"role": "tool", "tool_call_id": call.id, "content": content})
            turns.append(run)
    runtape.label(turns[0], passed=True)
    runtape.label(turns[1], passed=False, note=NOTE)
    return [turn.load() for turn in turns]


def everything():
    with runtape.trace("nightly", metadata={"user": "u-9"}):
        pass
    with ChatServer(rule) as server:
        return record(server)
