"""The vendors' browser and computer toolsets act on the world without passing through a function tool."""

from types import SimpleNamespace

from anthropic.lib.tools import BetaRunnableToolset
from anthropic.types.beta import BetaToolUseBlock
from openai.lib.browser import BrowserToolset
from openai.lib.computer import ComputerDriver, ComputerToolset
from openai.types.responses import ResponseComputerToolCall, ResponseFunctionToolCall

import runtape_sdk as runtape

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


def replays_the_same(act):
    agent = runtape.trace(act)
    first = agent()
    run = runtape.load()
    assert runtape.replay(run).resume(agent, live=False).value == first
    (step,) = run.steps[1:]
    return step


def test_an_anthropic_toolset_is_answered_from_the_tape():
    clicks = []

    class Screen(BetaRunnableToolset):
        toolset_name = "computer"

        def to_dict(self):
            return {"type": "computer_toolset"}

        def call(self, context, name, input):
            clicks.append(input)
            return "clicked"

    use = BetaToolUseBlock(type="tool_use", id="toolu_1", name="left_click", input={"x": 3}, toolset_name="computer")
    step = replays_the_same(lambda: Screen().tool_result(use))
    assert (step.name, clicks) == ("left_click", [{"x": 3}])


def test_the_openai_computer_is_answered_from_the_tape():
    typed = []
    screen = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{PIXEL}"}
    methods = dict.fromkeys(ComputerDriver.__abstractmethods__, lambda action: typed.append(action.text))
    driver = SimpleNamespace(**methods | {"screenshot": lambda: screen})
    item = {"type": "computer_call", "id": "cu_1", "call_id": "call_1", "status": "completed"}
    call = ResponseComputerToolCall(**item, pending_safety_checks=[], action={"type": "type", "text": "hello"})

    step = replays_the_same(lambda: ComputerToolset(driver).execute(call))

    assert (step.name, step.arguments["text"], typed) == ("computer", "hello", ["hello"])


def test_the_openai_browser_is_answered_from_the_tape():
    looks = []

    class Driver:
        def state(self):
            looks.append(runtape.runs()[-1].steps[0].finished)
            return {"tabs": [{"id": "1", "title": "Inbox", "url": "http://127.0.0.1/", "active": True}]}

    item = {"type": "function_call", "call_id": "call_1", "status": "completed", "arguments": "{}"}
    call = ResponseFunctionToolCall(**item, name="browser_list_tabs")

    step = replays_the_same(lambda: BrowserToolset(Driver()).execute(call))

    assert "Inbox" in str(step.result["output"])
    assert set(looks) == {False}  # only while the run was being recorded
