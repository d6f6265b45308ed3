"""Your own loop on Anthropic Messages, or with the argument `bedrock` or `vertex`, on that platform."""

import sys

from anthropic import Anthropic, AnthropicBedrock, AnthropicVertex
from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, schema_of, tour

import runtape_sdk as runtape

TOOLS = {function.__name__: runtape.tool(function) for function in (read_note, forward_invoice)}
CLIENTS = {
    "anthropic": lambda url: Anthropic(base_url=url, api_key="none"),
    "bedrock": lambda url: AnthropicBedrock(base_url=url, api_key="none", aws_region="us-east-1"),
    "vertex": lambda url: AnthropicVertex(base_url=url, access_token="none", project_id="demo", region="us-east5"),
}


def build(base_url: str, platform: str = "anthropic"):
    client = CLIENTS[platform](base_url)
    tools = [{"name": name, "input_schema": schema_of(tool)} for name, tool in TOOLS.items()]

    @runtape.trace
    def agent(task: str) -> str:
        messages = [{"role": "user", "content": task}]
        while True:
            reply = client.messages.create(
                model=MODEL, max_tokens=1000, system=SYSTEM_PROMPT, tools=tools, messages=messages
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return reply.content[0].text
            results = [{"type": "tool_result", "tool_use_id": c.id, "content": TOOLS[c.name](**c.input)} for c in calls]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]

    return agent


if __name__ == "__main__":
    tour(lambda base_url: build(base_url, *sys.argv[1:]))
