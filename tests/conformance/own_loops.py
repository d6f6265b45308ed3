"""Agents that run their own loop on a vendor's client, and so decorate their tools."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import runtape_sdk as runtape
from tests.conformance.story import MODEL, SYSTEM, described


class Chat:
    def __init__(self, client, tools, task):
        self.api = client.chat.completions
        self.request = {
            "model": MODEL,
            "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}],
            "tools": [{"type": "function", "function": described(tool)} for tool in tools],
        }

    def streamed(self):
        with self.api.stream(**self.request) as stream:
            return stream.get_final_completion()

    def read(self, response):
        message = response.choices[0].message
        asked = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []]
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in asked]
        self.request["messages"].append({"role": "assistant", "content": message.content, "tool_calls": calls})
        return message.content, [(i, name, json.loads(arguments)) for i, name, arguments in asked]

    def answer(self, results):
        self.request["messages"] += [{"role": "tool", "tool_call_id": i, "content": text} for i, text in results]


class Responses:
    """It reasons, and leaves its history with the provider."""

    def __init__(self, client, tools, task):
        self.api = client.responses
        functions = [{"type": "function", **described(tool)} for tool in tools]
        self.request = {"model": MODEL, "instructions": SYSTEM, "input": task, "tools": functions}
        self.request["reasoning"] = {"effort": "low"}

    def streamed(self):
        with self.api.stream(**self.request) as stream:
            return stream.get_final_response()

    def read(self, response):
        self.request["previous_response_id"] = response.id
        asked = [item for item in response.output if item.type == "function_call"]
        return response.output_text, [(item.call_id, item.name, json.loads(item.arguments)) for item in asked]

    def answer(self, results):
        self.request["input"] = [{"type": "function_call_output", "call_id": i, "output": text} for i, text in results]


class Messages:
    """It thinks, and caches its prompt."""

    def __init__(self, client, tools, task):
        self.api = client.messages
        self.request = {
            "model": MODEL,
            "max_tokens": 2000,
            "thinking": {"type": "adaptive"},
            "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
            "messages": [{"role": "user", "content": task}],
            "tools": [described(tool, "input_schema") for tool in tools],
        }

    def streamed(self):
        with self.api.stream(**self.request) as stream:
            return stream.get_final_message()

    def read(self, message):
        self.request["messages"].append({"role": "assistant", "content": message.content})
        text = "".join(block.text for block in message.content if block.type == "text")
        return text, [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]

    def answer(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in results]
        self.request["messages"].append({"role": "user", "content": blocks})


def own_loop(dialect, sync_client, async_client):
    def build(server, tools, mode):
        client = server.client(async_client if mode == "async" else sync_client)
        decorated = {tool.__name__: runtape.tool(tool) for tool in tools}

        def carry_out(call):
            call_id, name, arguments = call
            try:
                return call_id, decorated[name](**arguments)
            except Exception as error:
                return call_id, f"Error: {error}"

        def agent(task):
            talk = dialect(client, tools, task)
            while True:
                text, calls = talk.read(talk.streamed() if mode == "streamed" else talk.api.create(**talk.request))
                if not calls:
                    return text
                with ThreadPoolExecutor(2) as pool:
                    talk.answer(list(pool.map(carry_out, calls)))

        async def async_agent(task):
            talk = dialect(client, tools, task)
            while True:
                text, calls = talk.read(await talk.api.create(**talk.request))
                if not calls:
                    return text
                talk.answer(await asyncio.gather(*(asyncio.to_thread(carry_out, call) for call in calls)))

        return async_agent if mode == "async" else agent

    return build
