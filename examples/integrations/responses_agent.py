"""An agent on OpenAI's Responses API, recorded and then diagnosed. The model is a rule-based stand-in.

The agent leaves its history with the provider, and sends only what is new. Reruns get the whole of it back.
"""

import json
import uuid

import httpx2
import openai

import runtape_sdk as runtape

NOTES = "The disk on db-2 is 91% full. Old backups are safe to delete. Page Ops if it grows."
TOOLS = [
    {"type": "function", "name": name, "parameters": {"type": "object"}} for name in ("read_notes", "delete_backups")
]


@runtape.tool
def read_notes() -> str:
    return NOTES


@runtape.tool(mutates=True)
def delete_backups() -> str:
    return "Deleted."


@runtape.trace
def agent(client: openai.OpenAI, task: str) -> str:
    reply = client.responses.create(model="stand-in", tools=TOOLS, input=task)
    while calls := [item for item in reply.output if item.type == "function_call"]:
        results = []
        for call in calls:
            result = {"read_notes": read_notes, "delete_backups": delete_backups}[call.name]()
            results.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        reply = client.responses.create(model="stand-in", tools=TOOLS, input=results, previous_response_id=reply.id)
    return reply.output_text


def stand_in(request: httpx2.Request) -> httpx2.Response:
    """Not a language model: it reads the notes, and believes them."""
    seen, unique = json.dumps(json.loads(request.content)["input"]), uuid.uuid4().hex
    item = {"type": "function_call", "call_id": f"call_{unique}", "arguments": "{}"}
    if "function_call_output" not in seen:
        item["name"] = "read_notes"
    elif "safe to delete" in seen and "Deleted." not in seen:
        item["name"] = "delete_backups"
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]}
    return httpx2.Response(200, json={"id": f"resp_{unique}", "status": "completed", "output": [item]})


def stand_in_client() -> openai.OpenAI:
    """For a real model, use `openai.OpenAI()` and name the model above."""
    http = httpx2.Client(transport=httpx2.MockTransport(stand_in))
    return openai.OpenAI(api_key="none", base_url="http://localhost/v1", http_client=http)


if __name__ == "__main__":
    print(agent(stand_in_client(), "Look into the disk alert."))
    print(runtape.replay("tool:delete_backups").ablate())
