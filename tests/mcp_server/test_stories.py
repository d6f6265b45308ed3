import os
import sys
from pathlib import Path

import mcp
import pytest

from runtape_sdk import Budget
from runtape_sdk.cli import COMMANDS
from runtape_sdk.mcp_server.tools import options_of
from tests.mcp_server.conftest import GUILTY

pytestmark = pytest.mark.slow

NOISY_CHECK = """
import os

print("loading the check")

def books_the_suite(reply):
    os.write(1, b'{"jsonrpc": ')
    return any(call.arguments.get("room") == "H-27" for call in reply.calls)
"""


def test_a_client_over_stdio_goes_from_the_runs_to_a_sentence_to_a_verified_reproduction(
    connect, model, project, write, tmp_path
):
    write("checks.py", NOISY_CHECK)
    arguments = ["-m", "runtape_sdk", "mcp", "--folder", str(project), "--budget", "900"]
    variables = {"OPENBLAS_NUM_THREADS": "1", "PIP_NO_INDEX": "1", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    agent = connect(mcp.StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path, env=variables))
    news = []

    async def progress(value, _total, message):
        news.append((value, message))

    (run,) = agent("ls")["result"]
    steps = agent("show", reference=run["id"])["result"]["steps"]
    (booking,) = (step["span_id"] for step in steps if step.get("call") == 'book_room(room="H-27")')

    found = agent("ablate", progress, reference=booking, check="checks:books_the_suite", seed=0, wait=200)
    assert [piece["text"].strip() for piece in found["result"]["causes"][0]["pieces"]] == [GUILTY]
    assert "untrusted" in found["notice"]
    assert found["allowance"] == {"samples": 900 - model.samples}
    assert found["job"]["id"] in news[0][1]
    assert [value for value, _ in news] == sorted({value for value, _ in news})

    started = agent("repro", subjects=booking, says=None, run=True, offline=True, workdir="out", wait=0)
    verified = agent("status", job=started["job"]["id"], wait=200)["result"]
    assert verified["identical"]
    assert verified["still_failing"] == verified["cases"] > 1
    assert Path("out", Path(verified["script"]).name).is_file()


def test_a_fix_is_graded_and_its_test_is_written(agent, model):
    answer = agent("fix", reference="tool:book_room", only="remove_cause", write_test="test_booking.py", wait=200)
    assert answer["result"]["diagnosis"]["verdict"] == "cause"
    assert answer["job"]["bill"]["samples"] == model.samples
    assert Path(answer["result"]["test"]).is_file()


SUITE = """
import openai
from runtape_sdk.suites import Live, Task

def greeter(task):
    client = openai.OpenAI(base_url={url!r}, api_key="none")
    return client.chat.completions.create(model="stand-in", messages=[dict(role="user", content=task)]).id

TASKS = [
    Task("scripted", greeter, input=dict(task="Hello."), model=["Hi."], grader=lambda run: True),
    Task("live", greeter, input=dict(task="Hello."), model=Live(repeats=8), grader=lambda run: True),
]
"""


def test_a_suite_s_live_tasks_stop_at_the_cap(connect, model, write):
    write("tasks.py", SUITE.format(url=model.base_url))
    answer = connect(cap=Budget(samples=3))("suite", file="tasks.py", wait=200)
    assert [task["status"] for task in answer["result"]["tasks"]] == ["passed", "unknown"]
    assert (model.samples, answer["allowance"], answer["job"]["exit_code"]) == (3, {"samples": 0}, 3)


def test_each_tool_says_what_it_costs_and_touches(agent):
    tools = agent.tools
    assert {"ls", "show", "ablate", "fix", "diff", "patch", "audit", "suite", "repro", "status", "cancel"} <= set(tools)
    assert {"run", "wait", "probe", "script", "source", "offline", "workdir"} <= set(
        tools["repro"].input_schema["properties"]
    )
    for tool in tools.values():
        assert "\nCost: " in tool.description
        assert ("PAYS" in tool.description) == ("max_money" in tool.input_schema["properties"])
        assert tool.annotations.read_only_hint == tool.description.endswith("Side effects: none.")
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())


def test_a_tool_has_the_options_of_its_command(agent):
    """A new flag is offered once mcp_server/permissions.py says how it is checked."""
    commands, withheld = COMMANDS, set()
    for name, tool in agent.tools.items():
        if name not in ("status", "cancel"):
            withheld |= set(options_of(commands[name])) - set(tool.input_schema["properties"])
    assert withheld <= {"json", "all", "background", "scheduler", "yes"}


@pytest.mark.parametrize(
    ("tool", "arguments", "sentence"),
    [
        ("patch", {}, "patch needs the argument reference: "),
        ("ablate", {"reference": "x", "dryrun": True}, "ablate has no argument 'dryrun'. The nearest: dry_run"),
        ("ablate", {"reference": "x", "wait": 601}, "The argument wait of ablate cannot be used: 601 is greater"),
        ("ablate", {"reference": "x", "budget": "many"}, "The argument budget of ablate cannot be used: "),
        ("ablate", {"reference": "x", "budget": -1}, "A budget of samples must be a whole number"),
        ("show", {"reference": "--help"}, "No run has been recorded"),
        ("ls", {"limit": 0}, "Invalid value for '--limit'"),
        ("cancel", {"job": "ffff"}, "No job has the id 'ffff'."),
    ],
)
def test_bad_input_gets_a_sentence(agent, tool, arguments, sentence):
    assert agent.refused(tool, **arguments).startswith(sentence)


def test_an_unknown_tool_is_an_error_of_the_protocol(agent):
    with pytest.raises(mcp.MCPError, match="There is no tool named 'rm'"):
        agent("rm")


def test_the_command_says_what_keeps_it_from_serving(cli, monkeypatch):
    assert cli("mcp", "--folder", "nowhere") == (
        2,
        "",
        "runtape-sdk: Cannot work in nowhere: No such file or directory.\n",
    )
    assert "the whole file system" in cli("mcp", "--folder", "/")[2]
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert cli("mcp") == (2, "", "runtape-sdk: The MCP server needs an extra: pip install 'runtape-sdk[mcp]'.\n")
