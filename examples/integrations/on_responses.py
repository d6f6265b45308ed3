"""Your own loop on OpenAI Responses, or with the argument `azure`, on Azure. Its tools need `runtape.tool`."""

import json
import sys

from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, schema_of, tour
from openai import AzureOpenAI, OpenAI

import runtape_sdk as runtape

TOOLS = {function.__name__: runtape.tool(function) for function in (read_note, forward_invoice)}
CLIENTS = {
    "openai": lambda url: OpenAI(base_url=url, api_key="none"),
    "azure": lambda url: AzureOpenAI(azure_endpoint=url, api_key="none", api_version="2025-04-01-preview"),
}


def build(base_url: str, platform: str = "openai"):
    client = CLIENTS[platform](base_url)
    tools = [{"type": "function", "name": name, "parameters": schema_of(tool)} for name, tool in TOOLS.items()]

    @runtape.trace
    def agent(task: str) -> str:
        turn = {"input": task}
        while True:
            response = client.responses.create(model=MODEL, instructions=SYSTEM_PROMPT, tools=tools, **turn)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            results = {call.call_id: TOOLS[call.name](**json.loads(call.arguments)) for call in calls}
            outputs = [{"type": "function_call_output", "call_id": i, "output": text} for i, text in results.items()]
            turn = {"input": outputs, "previous_response_id": response.id}

    return agent


if __name__ == "__main__":
    tour(lambda base_url: build(base_url, *sys.argv[1:]))
