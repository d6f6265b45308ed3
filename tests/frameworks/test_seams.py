"""Canaries for the private names that the integrations lean on, and what happens when one is gone."""

import functools
import importlib
import inspect
import json
import subprocess
import sys

import pytest

import runtape_sdk as runtape
from runtape_sdk.capture import own_errors
from runtape_sdk.capture.integrations import install, integrations, uninstall
from runtape_sdk.capture.seams import Seam
from tests.conformance.story import BAD_ANSWER
from tests.conformance.subjects import Stage
from tests.frameworks.seam_agents import FRAMEWORKS

SEAMS = [seam for integration in integrations() for seam in integration.seams]
PARAMETERS = {
    "agents.tool:_invoke_function_tool_with_metadata": "function_tool context arguments",
    "agents.tool:maybe_invoke_function_tool_failure_error_function": "function_tool context error",
    "agents.tool:_consume_function_tool_default_failure": "context",
    "agents.tool:_FunctionToolInvocationResult": "output is_sdk_generated_error",
    "agents.tool:_FailureHandlingFunctionToolInvoker": "",
    "agents.tool:FunctionTool": "_is_agent_tool",
    "agents.run_internal.turn_resolution:execute_handoffs": "run_handoffs",
    "agents.run_internal.tool_actions:CustomToolAction.execute": "call",
    "agents.run_internal.tool_actions:ShellAction.execute": "call",
    "agents.run_internal.tool_actions:LocalShellAction.execute": "call",
    "agents.run_internal.tool_actions:ApplyPatchAction.execute": "call",
    "agents.run_internal.tool_actions:ComputerAction._execute_action_and_capture": "computer tool_call",
    "anthropic.lib.tools._beta_runner:BaseSyncToolRunner._run_tool": "tool tool_use",
    "anthropic.lib.tools._beta_runner:BaseAsyncToolRunner._run_tool": "tool tool_use",
    "anthropic.lib.tools._beta_runner:BaseToolRunner._runnable_tools": "",
    "anthropic.lib.tools._beta_session_runner:run_runnable_tool": "tool input",
    "openai.lib.responses_tool_runner:ResponsesToolRunner._execute_function": "run item",
    "openai.lib.responses_tool_runner:AsyncResponsesToolRunner._execute_function": "run item",
    "openai.lib.browser:BrowserToolset._execute": "call",
    "openai.lib.computer:ComputerToolset._dispatch": "call",
    "langchain_core.tools:BaseTool.run": "tool_input tool_call_id",
    "langchain_core.tools:BaseTool._filter_injected_args": "tool_input",
    "langchain_core.language_models:BaseChatModel._generate": "messages stop run_manager",
    "langchain_core.language_models:BaseChatModel._stream": "messages stop run_manager",
    "langchain_core.language_models._compat_bridge:message_to_events": "msg",
}


def test_the_installed_libraries_have_every_seam():
    """Those of the other frameworks are looked for in test_tool_seams.py."""
    seams = [seam for each in integrations() if each.name not in FRAMEWORKS for seam in each.seams]
    assert [f"{seam.module}:{seam.attribute}" for seam in seams if not seam.exists()] == []


@pytest.mark.parametrize(("place", "wanted"), PARAMETERS.items())
def test_a_private_function_still_takes_what_we_read(place, wanted):
    module, _, attribute = place.partition(":")
    function = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    assert [name for name in inspect.signature(function).parameters if name in wanted.split()] == wanted.split()


def test_the_agents_sdk_has_no_kind_of_action_that_we_do_not_hook():
    from agents.run_internal import tool_actions

    actions = {name for name in vars(tool_actions) if name.endswith("Action") and "Run" not in name}
    assert actions == {seam.attribute.split(".")[0] for seam in SEAMS if seam.module == tool_actions.__name__}


@pytest.fixture
def renamed_seam(monkeypatch):
    """As if a new release had renamed the function through which the Anthropic runner calls its tools."""
    seam = next(seam for seam in SEAMS if seam.attribute == "BaseSyncToolRunner._run_tool")
    uninstall()
    monkeypatch.setattr(seam, "attribute", "BaseSyncToolRunner._run_one_tool")
    monkeypatch.setattr(own_errors, "_warned", set())
    yield
    uninstall()
    monkeypatch.undo()
    install()


def test_without_a_seam_recording_warns_and_resume_refuses(renamed_seam, caplog):
    with Stage("anthropic_runner", "sync") as stage:
        assert stage.act() == BAD_ANSWER
        assert "has no BaseSyncToolRunner._run_one_tool" in caplog.text
        stage.forget()
        with pytest.raises(runtape.RuntapeError, match="_run_one_tool"):
            stage.resume(runtape.load().steps[0], live=False)
        assert stage.desk.entered == []


def test_a_private_module_that_was_renamed_is_noticed():
    seam = Seam("json._moved_away", "run", lambda *_: None, "calls", loaded_with="json")
    seam.apply()
    assert seam.missing


def test_doctor_shows_what_is_captured(cli):
    code, out, _ = cli("doctor", "--json")
    health = json.loads(out)
    assert (code, health["ok"]) == (0, True)
    captured = {capture["library"] for capture in health["captures"] if capture["status"] == "captured"}
    assert captured >= {"openai", "anthropic", "langchain-core", "langgraph", "openai-agents"}


def test_doctor_gives_each_installed_library_one_row_and_the_others_one_sentence(cli):
    out = cli("doctor")[1]
    assert sum(line.split()[:2] == ["captured", "anthropic"] for line in out.splitlines()) == 1
    assert out.count("not installed") <= 1


def test_doctor_names_a_missing_seam_and_a_store_that_cannot_be_written(cli, renamed_seam, store, monkeypatch):
    store.write_text("a file is in the way")
    monkeypatch.setenv("RUNTAPE_DISABLED", "1")
    code, out, _ = cli("doctor")
    said = " ".join(out.split())
    assert code == 1
    assert "NOT CAPTURED anthropic" in said
    assert all(part in said for part in ("_run_one_tool", "is not a writable folder", "RUNTAPE_DISABLED"))


def test_starting_a_run_imports_no_framework():
    program = "import sys, runtape_sdk as r; r.trace(lambda: 1)(); print(*{m.partition('.')[0] for m in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "runtape_integrations" in loaded
    assert not {"openai", "anthropic", "agents", "langchain_core", "langgraph"} & set(loaded)
