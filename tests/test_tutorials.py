"""Follows each tutorial in an empty folder, and checks that its commands print what the page shows."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from runtape_sdk.core.errors import BadOption
from runtape_sdk.testing import StandIn, text_reply
from tests.support.paths import PROJECT

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="the tutorials apply their fixes with git")

# The exit code of each command on the page, in order.
TUTORIALS = {
    "bad-call.md": [0, 0, 0, 0, 1, 0, 0],
    "wrong-answer.md": [0, 0, 0, 0, 0, 0],
    "change.md": [0, 0, 1, 0, 0],
    "many-failures.md": [0, 0, 0, 0, 0, 0],
}


def blocks(page, opening):
    return re.findall(rf"^```{opening}\n(.*?)^```", (PROJECT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def forget_the_readers_modules():
    for file in Path.cwd().glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def set_up(monkeypatch, tmp_path):
    """Saves a page's files, and serves its stand-in on a free port, since tests run side by side."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with ExitStack() as stack:

        def serve(model):
            monkeypatch.setenv("OPENAI_BASE_URL", stack.enter_context(model).base_url)

        def save_and_serve(page):
            for name, text in blocks(page, r'\w+ title="(\S+)"'):
                Path(name).write_text(text.replace("port=8400", "port=0"))
            runpy.run_path("stand_in.py")

        monkeypatch.setattr(StandIn, "serve", serve)
        yield save_and_serve
    forget_the_readers_modules()


@pytest.fixture
def shell(cli, capsys):
    """Runs a command of a tutorial in this process, and gives its exit code and output."""

    def run(command):
        forget_the_readers_modules()
        capsys.readouterr()
        match shlex.split(command):
            case ["runtape-sdk", *arguments, "|", "git", "apply"]:
                return subprocess.run(["git", "apply"], input=cli(*arguments)[1], text=True, check=False).returncode, ""
            case ["runtape-sdk", *arguments]:
                return cli(*arguments)[:2]
            case ["python", file]:
                runpy.run_path(file, run_name="__main__")
                return 0, capsys.readouterr().out
            case ["pytest", *arguments]:
                return pytest.main([*arguments, "-p", "runtape_sdk.pytest_plugin"]), capsys.readouterr().out
        return subprocess.run(command, shell=True, check=False).returncode, ""

    return run


def wording(text):
    """The text without what differs between two goes: ids, counts, times and the width of the terminal."""
    return " ".join(re.sub(r"\b[0-9a-f]{12,}\b|\d[\d,.]*", "#", text).split())


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_reader_follows_a_tutorial(page, set_up, shell):
    set_up(page)
    codes, ids = [], {}
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        code, printed = shell(re.sub("STEP_ID", lambda name: ids[name[0]], command))
        codes.append(code)
        for part in shown.split("..."):
            assert wording(part) in wording(printed), f"{command} printed:\n{printed}"
        if suggested := re.search(r"runtape-sdk\s+fix\s+(\w+)", printed):
            ids["STEP_ID"] = suggested[1]
    assert codes == TUTORIALS[page]


@pytest.mark.parametrize(
    ("guide", "tutorial", "agent"),
    [
        ("ablation.md", "bad-call.md", "clerk.py"),
        ("compare.md", "change.md", "desk.py"),
        ("triage.md", "many-failures.md", "desk.py"),
    ],
)
def test_a_guide_goes_on_from_the_runs_of_its_tutorial(guide, tutorial, agent, set_up, shell, capsys):
    set_up(tutorial)
    shell(f"python {agent}")
    exec("".join(blocks(guide, "py")), {})
    assert capsys.readouterr().out == "".join(blocks(guide, "text"))


def test_a_stand_in_left_running_from_the_last_tutorial_is_named():
    with StandIn(lambda _: text_reply("Hello.")) as first:
        port = int(first.base_url.removesuffix("/v1").rpartition(":")[2])
        with pytest.raises(BadOption, match=f"port {port}: .* Stop any other stand-in"):
            StandIn(first.rule, port=port)


def test_a_stand_in_serves_until_ctrl_c(capsys, monkeypatch):
    def interrupt(_server):
        raise KeyboardInterrupt

    monkeypatch.setattr("socketserver.BaseServer.service_actions", interrupt)
    model = StandIn(lambda _: text_reply("Hello."))
    model.serve()
    assert model.base_url in capsys.readouterr().out
