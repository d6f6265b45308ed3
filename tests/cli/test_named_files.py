"""A file that a user names is read as it was meant, or refused with the cause."""

import json
import re
import sys
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.core.importing import import_object
from runtape_sdk.executors.keys import gateways
from runtape_sdk.features.patch.run import truth_calls
from runtape_sdk.features.suite.baseline import read_baseline


def test_a_prompt_in_a_windows_code_page_is_refused_with_its_line(cli):
    Path("new.md").write_bytes("Be brief.\r\nPrices are in €.\r\n".encode("cp1252"))
    code, _, errors = cli("compare", "--prompt-file", "new.md")
    assert code == 2 and "new.md: line 2 is not UTF-8" in errors


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("new/desk_grader.py", "the name desk_grader is taken by .*old"),
        ("types.py", "the name types is taken"),
        ("time.py", "the name time is taken"),
        ("nwe/desk_grader.py", "there is no file named nwe/desk_grader.py"),
        ("grader.v2.py", "second dot"),
    ],
)
def test_a_function_is_never_taken_from_another_file_than_the_one_named(monkeypatch, name, problem):
    monkeypatch.setattr(sys, "path", sys.path[:])
    for each in ("old/desk_grader.py", "new/desk_grader.py", "types.py", "time.py", "grader.v2.py"):
        Path(each).parent.mkdir(exist_ok=True)
        Path(each).write_text(f"grade = {each!r}")
    try:
        assert import_object("old/desk_grader.py:grade") == "old/desk_grader.py"
        with pytest.raises(runtape.BadOption, match=problem):
            import_object(f"{name}:grade")
    finally:
        del sys.modules["desk_grader"]


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ('{"https://gateway.example": {"key_varaible": "KEY"}}', "only fields are key_variable and headers"),
        ("{'https://gateway.example': {}}", "not valid JSON: .*column 2"),
    ],
)
def test_a_mistyped_gateway_is_explained(monkeypatch, setting, problem):
    monkeypatch.setenv("RUNTAPE_GATEWAYS", setting)
    with pytest.raises(runtape.BadOption, match=problem):
        gateways()


SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}


def load_with_tools(text):
    messages = [{"role": "user", "content": "Refund it."}, {"role": "assistant", "content": "Done."}]
    Path("log.json").write_text(json.dumps(messages))
    Path("tools.json").write_text(text)
    return runtape.load("log.json", tools="tools.json", model="stand-in")


def test_the_tools_that_an_mcp_server_lists_keep_their_schemas():
    run = load_with_tools(json.dumps({"tools": [{"name": "refund", "inputSchema": SCHEMA}]}))
    assert run.steps[-1].arguments["tools"][0]["function"] == {"name": "refund", "parameters": SCHEMA}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "it is empty"),
        (json.dumps([{"name": "close"}, {"name": "refund", "paramters": SCHEMA}]), "Item 2 is .*paramters"),
        (json.dumps(SCHEMA), "Item 1 is"),
        (json.dumps([{"type": "function", "function": {"nmae": "refund"}}]), "Item 1 is .*nmae"),
    ],
)
def test_tools_that_would_be_sent_incomplete_are_refused(text, problem):
    with pytest.raises(runtape.BadOption, match=problem):
        load_with_tools(text)


def test_an_empty_baseline_is_called_empty():
    Path("baseline.json").touch()
    with pytest.raises(runtape.RuntapeError, match="it is empty"):
        read_baseline(Path("baseline.json"))


def test_the_wrong_one_among_many_right_calls_is_named():
    with pytest.raises(runtape.BadOption, match=re.escape("not {'nmae': 'close'}")):
        truth_calls([{"name": "refund", "arguments": {"amount": 40}}] * 9 + [{"nmae": "close"}])
