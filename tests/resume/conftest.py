import json
from decimal import Decimal

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("get_order", "refund", "send_email")]


def clerk(request):
    """Looks the order up, refunds its total, and reports. A careful prompt or model refuses to refund."""
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if not results:
        return call_reply("get_order", order="A1")
    if "Never refund" in request["messages"][0]["content"] or request["model"] == "careful":
        return text_reply("No refund.")
    if len(results) == 1 and "total" in results[0]:
        return call_reply("refund", order="A1", amount=float(json.loads(results[0])["total"]))
    return text_reply(f"Done: {results[-1]}")


class Shop:
    """A refund agent, and the list of tool bodies that really ran."""

    def __init__(self, server):
        self.server, self.client, self.ran = server, server.client(), []
        self.prompt = "You are a clerk. Be generous."
        self.options = {}

        @runtape.tool(mutates=False)
        def get_order(order):
            self.ran.append("get_order")
            return {"order": order, "total": Decimal("40.00")}

        @runtape.tool(mutates=True)
        def refund(order, amount):
            self.ran.append("refund")
            return f"refunded {amount}"

        def send_email(**_):
            self.ran.append("send_email")
            return "sent"

        self.tools = {"get_order": get_order, "refund": refund, "send_email": send_email}

    def start(self, task):
        return [{"role": "system", "content": self.prompt}, {"role": "user", "content": task}]

    def act(self, message, messages):
        """As frameworks do, it turns a tool's error into text for the model."""
        calls = [
            call.model_dump(include={"id": True, "type": True, "function": {"name", "arguments"}})
            for call in message.tool_calls
        ]
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in message.tool_calls:
            try:
                result = self.tools[call.function.name](**json.loads(call.function.arguments))
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result, default=str)})

    def ask(self, messages):
        reply = self.client.chat.completions.create(model="clerk", messages=messages, tools=TOOLS, **self.options)
        return reply.choices[0].message

    @runtape.trace
    def agent(self, task):
        messages = self.start(task)
        while (message := self.ask(messages)).tool_calls:
            self.act(message, messages)
        return message.content

    @runtape.trace
    async def async_agent(self, task, client: openai.AsyncOpenAI):
        messages = self.start(task)
        while True:
            reply = await client.chat.completions.create(model="clerk", messages=messages, tools=TOOLS)
            if not reply.choices[0].message.tool_calls:
                return reply.choices[0].message.content
            self.act(reply.choices[0].message, messages)

    def record(self):
        self.answer = self.agent("Refund A1.")
        return self.forget()

    def forget(self):
        self.ran.clear()
        self.server.requests.clear()
        return runtape.load()


@pytest.fixture
def shop():
    with ChatServer(clerk) as server:
        yield Shop(server)
