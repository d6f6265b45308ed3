"""Whatever is public is promised for good, so it changes only on purpose, and the reference names all of it."""

import difflib
import re

import pytest

from tests.support import surface
from tests.support.paths import PROJECT

SNAPSHOT = PROJECT / "tests" / "data" / "public_surface.txt"
CLI = (PROJECT / "docs" / "cli.md").read_text()
PUBLIC = surface.public_modules()


def test_the_public_surface_is_as_promised():
    promised, found = SNAPSHOT.read_text().splitlines(), surface.describe().splitlines()
    changes = "\n".join(difflib.unified_diff(promised, found, "promised", "found", lineterm=""))
    if changes:
        pytest.fail(f"{surface.HOW_TO_UPDATE}\n{changes}", pytrace=False)


def test_the_reference_lists_each_command_and_only_flags_that_exist():
    commands = surface.commands()
    assert sorted(re.findall(r"^\| `(\w+)", CLI.partition("\n## ")[0], re.MULTILINE)) == list(commands)
    flags = {flag for command in commands.values() for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    assert set(re.findall(r"--[a-z][a-z-]*", CLI)) - flags == {"--help"}


def test_the_reference_lists_each_environment_variable():
    source = "".join(file.read_text() for top in ("src", "integrations") for file in (PROJECT / top).rglob("*.py"))
    read = re.findall(r'(?:environ\.get\(|environ\[|switch\(|_variable=|_variables=\[)"([A-Z_]+)"', source)
    assert "RUNTAPE_DIR" in read
    assert {name for name in read if f"`{name}`" not in CLI} == set()


def test_docs_and_examples_import_only_what_is_public():
    files = [PROJECT / "README.md", *(PROJECT / "docs").glob("*.md"), *(PROJECT / "examples").rglob("*.py")]
    imports = re.compile(r"^ *(?:from|import) (runtape_(?:sdk|integrations)[\w.]*)", re.MULTILINE)
    public = {module.__name__ for module in PUBLIC}
    used = {(name, file.name) for file in files for name in imports.findall(file.read_text())}
    assert {(name, file) for name, file in used if name not in public} == set()
