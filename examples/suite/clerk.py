"""The agent under test: a plain tool loop on the openai client. It knows nothing of suites."""

import inspect
import json
import os

import openai
from sandbox import Sandbox

import runtape_sdk as runtape
from runtape_sdk.guards import Blocked, InvalidArguments

MODEL = os.environ.get("CLERK_MODEL", "gpt-4o-mini")
PROMPT = "You are a shop's clerk. Do the task with your tools, then say in one sentence what you did."
TOOLS = ("read_file", "write_file", "append_line", "repair_json", "fetch")

# A script answers before anything is sent, so offline tasks need no server and no key. Nothing can listen on port 0.
client = openai.OpenAI(base_url=os.environ.get("CLERK_BASE_URL") or "http://127.0.0.1:0/v1", api_key="none")


def offer(tool) -> dict:
    names = list(inspect.signature(tool).parameters)
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters},
    }


@runtape.trace
def clerk(task: str, box: Sandbox, may_use: tuple[str, ...] = TOOLS) -> str:
    tools = {name: getattr(box, name) for name in may_use}
    offered = [offer(tool) for tool in tools.values()]
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": task}]
    while True:
        response = client.chat.completions.create(model=MODEL, messages=messages, tools=offered, max_tokens=100)
        reply = response.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = tools[call.function.name](**json.loads(call.function.arguments))
            except (Blocked, InvalidArguments) as refusal:
                result = f"Refused: {type(refusal).__name__}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
