"""What is particular to the OpenAI Agents SDK. The common ground is in tests/conformance."""

import asyncio
from types import SimpleNamespace

import agents
import openai
import pytest
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.conformance.subjects import step_named, steps_of
from tests.support.responses_server import ResponsesServer


def model_on(server):
    return OpenAIResponsesModel("stand-in", server.client(openai.AsyncOpenAI, default_headers={"Connection": "close"}))


def traced(agent):
    @runtape.trace
    async def run():
        return (await Runner.run(agent, "Go on.", run_config=RunConfig(tracing_disabled=True))).final_output

    return run


def offline(agent):
    return runtape.replay(runtape.load()).resume(agent, live=False).value


def test_an_agent_that_serves_as_a_tool_holds_its_own_steps_and_can_be_resumed_within(scripted):
    entered = []

    @function_tool
    @runtape.tool(mutates=True)
    def count(shelf: str) -> int:
        entered.append(shelf)
        return 4

    inner = scripted(lambda: call_reply("count", shelf="top"), kind=ResponsesServer)
    outer = scripted(lambda: call_reply("ask_stock", input="How many?"), kind=ResponsesServer)
    stock = Agent("stock", model=model_on(inner), tools=[count]).as_tool("ask_stock", "Ask about stock.")
    agent = traced(Agent("shop", model=model_on(outer), tools=[stock]))
    assert asyncio.run(agent()) == "Done: Done: 4"

    run = runtape.load()
    within = [step for step in run.steps if step.parent_id == step_named(run, "ask_stock").span_id]
    assert [(step.kind, step.mutates) for step in within] == [("model", None), ("tool", True), ("model", None)]
    assert len(run.steps) == 7
    assert offline(agent) == "Done: Done: 4"
    assert runtape.replay(within[1]).resume(agent, results={"count": 9}).value == "Done: Done: 9"
    assert entered == ["top"]


def test_a_live_model_may_hand_off_where_the_recording_did_not(scripted):
    script = [text_reply("I will do it myself."), call_reply("transfer_to_expert")]
    expert = Agent("expert", model=model_on(scripted(kind=ResponsesServer)))
    agent = traced(
        Agent("desk", model=model_on(scripted(lambda: script.pop(0), kind=ResponsesServer)), handoffs=[expert])
    )
    asyncio.run(agent())

    again = runtape.replay(runtape.load()).resume(agent)

    assert [(step.name, step.result) for step in steps_of(again, "tool")] == [
        ("transfer_to_expert", {"assistant": "expert"})
    ]


def test_a_tool_that_timed_out_replays_as_the_model_saw_it(scripted):
    @function_tool(timeout=0.01)
    async def wait() -> str:
        await asyncio.Event().wait()

    agent = traced(
        Agent("slow", model=model_on(scripted(lambda: call_reply("wait"), kind=ResponsesServer)), tools=[wait])
    )
    answer = asyncio.run(agent())
    assert "timed out" in answer
    assert offline(agent) == answer


def asking_for(item):
    """A provider that asks for one call of a kind that the stand-in does not know, and then says "Done"."""

    def interfere(request):
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
        output = item | {"call_id": "call_1"} if len(request["input"]) == 1 else said
        return 200, {"id": "resp_1", "status": "completed", "output": [{"id": "it_1", "status": "completed"} | output]}

    return ResponsesServer(interfere=interfere)


def computer_that(acts):
    methods = dict.fromkeys(agents.Computer.__abstractmethods__, lambda *_: "aGk=")
    return type("Screen", (agents.Computer,), methods | {"type": acts})()


LOCAL_SHELL = {"type": "exec", "command": ["ls"], "env": {}}
NATIVE_TOOLS = {
    "sql": (
        lambda acts: agents.CustomTool("sql", "Run SQL.", acts),
        {"type": "custom_tool_call", "name": "sql", "input": "DROP TABLE t"},
    ),
    "shell": (lambda acts: agents.ShellTool(executor=acts), {"type": "shell_call", "action": {"commands": ["ls"]}}),
    "local_shell": (agents.LocalShellTool, {"type": "local_shell_call", "action": LOCAL_SHELL}),
    "apply_patch": (
        lambda acts: agents.ApplyPatchTool(SimpleNamespace(delete_file=acts)),
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "notes.txt"}},
    ),
    "computer": (
        lambda acts: agents.ComputerTool(computer_that(acts)),
        {"type": "computer_call", "action": {"type": "type", "text": "hello"}, "pending_safety_checks": []},
    ),
}


@pytest.mark.parametrize("name", NATIVE_TOOLS)
def test_a_tool_that_is_no_function_never_runs_in_a_replay(name):
    make_tool, item = NATIVE_TOOLS[name]
    entered = []
    with asking_for(item) as server:
        agent = traced(Agent("admin", model=model_on(server), tools=[make_tool(lambda *_: entered.append(1) or "ok")]))
        asyncio.run(agent())
        run = runtape.load()
        (step,) = steps_of(run, "tool")
        assert (step.name, step.arguments) == (name, runtape.replay(step).model_step.reply.calls[0].arguments)

        assert offline(agent) == runtape.replay(run).resume(agent).value == "Done"
        assert server.requests[3]["input"] == server.requests[1]["input"]
    assert entered == [1]
