"""The openai client's Responses tool runner."""

from invoices import MODEL, SYSTEM_PROMPT, forward_invoice, read_note, schema_of, tour
from openai import OpenAI
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

import runtape_sdk as runtape


def registered(function) -> RegisteredFunction:
    definition = {"type": "function", "name": function.__name__, "parameters": schema_of(function), "strict": True}
    return RegisteredFunction(definition, lambda arguments: function(**arguments))


def build(base_url: str):
    client = OpenAI(base_url=base_url, api_key="none")

    @runtape.trace
    def agent(task: str) -> str:
        runner = ResponsesToolRunner(functions=[registered(read_note), registered(forward_invoice)])
        return runner.run(client, {"model": MODEL, "instructions": SYSTEM_PROMPT, "input": task}).output_text

    return agent


if __name__ == "__main__":
    tour(build)
