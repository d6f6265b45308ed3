import json

import pytest

import runtape_sdk as runtape
from tests.importing.nursery import ORDER, gullible, sent
from tests.support.chat_server import ChatServer


@pytest.fixture
def server():
    with ChatServer(gullible) as server:
        yield server


@pytest.fixture
def record(server):
    """Call it to record the scenario ourselves."""

    @runtape.trace
    def nursery(order_text=ORDER):
        tools = {
            "read_order": runtape.tool(name="read_order")(lambda order: order_text),
            "refund": runtape.tool(name="refund", mutates=True)(lambda order: "Refunded."),
        }
        request = sent("chat")[0]
        with server.client() as client:
            while (message := client.chat.completions.create(**request).choices[0].message).tool_calls:
                (call,) = message.tool_calls
                result = tools[call.function.name](**json.loads(call.function.arguments))
                answer = {"role": "tool", "tool_call_id": call.id, "content": result}
                request["messages"] += [message.model_dump(exclude_none=True), answer]
        return message.content

    return nursery
