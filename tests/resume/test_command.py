"""`runtape-sdk resume`, on a run that a script recorded in another process."""

import json
import subprocess
import sys

from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer

SCRIPT = """
import dataclasses, json
import openai
import runtape_sdk as runtape

client = openai.OpenAI(base_url=URL, api_key="none")

@dataclasses.dataclass
class Stock:
    count: int

@runtape.tool
def stock(item):
    open("ran", "a").write("x")
    return Stock(3)

@runtape.trace
def agent(item, client):
    print("thinking")
    messages = [{"role": "user", "content": item}]
    while (message := client.chat.completions.create(model="m", messages=messages).choices[0].message).tool_calls:
        call = message.tool_calls[0]
        found = stock(**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": str(found.count)}]
    return message.content

def none_left(item):
    return Stock(0)

if __name__ == "__main__":
    agent("nails", client)
"""


def counter(request):
    last = request["messages"][-1]
    return (
        text_reply(f"{last['content']} left") if last["role"] == "tool" else call_reply("stock", item=last["content"])
    )


def test_a_script_is_resumed_from_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ChatServer(counter) as server:
        (tmp_path / "stockroom.py").write_text(SCRIPT.replace("URL", repr(server.base_url)))
        subprocess.run([sys.executable, "stockroom.py"], check=True, capture_output=True)
        run = json.loads(cli("ls", "--json")[1])[0]["id"]
        command = ("resume", run, "--agent", "stockroom:agent")

        code, _, errors = cli(*command)
        assert (code, "needs client" in errors) == (2, True)
        command += ("--arg", "client=@stockroom:client")

        code, output, _ = cli(*command, "--offline", "--json")
        printed = json.loads(output)
        assert (code, printed["steps"][0]["result"], printed["origin"]["run_id"]) == (0, "3 left", run)
        assert len(server.requests) == 2

        code, _, errors = cli(*command, "--arg", "item=screws")
        assert (code, 'item: recorded "nails", now "screws"' in errors) == (1, True)
        code, output, _ = cli(*command, "--arg", "item=screws", "--stub", "stock=@stockroom:none_left")
        assert (code, "0 left" in output) == (0, True)

        (tmp_path / "edits.json").write_text('[{"kind": "replace_result", "tool": "stock", "value": 1}]', "utf-16")
        code, output, _ = cli(*command, "--interventions", "edits.json")
        assert (code, "AttributeError" in output) == (1, True)
        assert cli(*command, "--budget", "1")[0] == 3
        assert cli(*command, "--interventions", "absent.json")[0] == 2
    assert (tmp_path / "ran").read_text() == "x"
