import os
import re
import shlex
import subprocess
import sys

import pytest
import typer

from tests.support import surface
from tests.support.paths import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
SLOW_PAGES = ("repro.md",)  # its examples start jobs, and make virtualenvs


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def marked(page):
    return pytest.param(page, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [], id=page.name)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples_in(page)])
def test_the_examples_of_a_page_run(page, tmp_path):
    for name, source in re.findall(r'^```py title="(\S+)"\n(.*?)^```', page.read_text(), re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(source)
    (tmp_path / "page.py").write_text("\n".join(examples_in(page)))
    environment = os.environ | {"PYTHONPATH": str(PROJECT / "examples")}
    done = subprocess.run([sys.executable, "page.py"], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def command_lines_in(text):
    """The words after each `runtape-sdk` that begins a span of code, or a line or a column of a block."""
    for match in re.finditer(r"^ *```.*?^ *```|`[^`]+`", text, re.MULTILINE | re.DOTALL):
        code = match[0].replace("\\\n", " ") if "```" in match[0] else " ".join(match[0].strip("`").split())
        for line in re.findall(r"(?:^|\$ |  |run: |bin/)runtape-sdk +([a-z].*)", code, re.MULTILINE):
            words = shlex.split(line, comments=True)
            yield words[: next((i for i, word in enumerate(words) if word in ("|", ">", "&&", "||", "&")), None)]


def mistake_in(words, commands):
    """Values are not checked, since a page may have a placeholder for one."""
    if (command := commands.get(words[0])) is None:
        return "no such command"
    try:
        _, extra, _ = command.make_parser(typer.Context(command)).parse_args(words[1:])
    except typer.TyperException as error:
        return str(error)
    return f"too many arguments: {extra}" if extra else None


def test_the_command_lines_in_the_manual_parse():
    commands = surface.commands()
    for wrong in ("`runtape-sdk blame`", "`runtape-sdk ls --late`", "```sh\n$ runtape-sdk ablate a \\\n b\n```"):
        assert [bool(mistake_in(words, commands)) for words in command_lines_in(wrong)] == [True]
    lines = [(page.name, words) for page in PAGES for words in command_lines_in(page.read_text())]
    lines = [(page, words) for page, words in lines if "[OPTIONS]" not in words]  # the reference's usage lines
    assert len(lines) > 30
    assert [(page, words, why) for page, words in lines if (why := mistake_in(words, commands))] == []


def test_the_manual_stays_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES if page.name not in ("api.md", "cli.md")}
    assert sum(words.values()) < 28_000, words
