"""Whatever is public is promised for good, so it changes only on purpose, and the reference names all of it."""

import difflib
import inspect
import re

import pytest

from tests.support import surface
from tests.support.paths import PROJECT

SNAPSHOT = PROJECT / "tests" / "data" / "public_surface.txt"
API, CLI = ((PROJECT / "docs" / name).read_text() for name in ("api.md", "cli.md"))
PUBLIC = surface.public_modules()


def test_the_public_surface_is_as_promised():
    promised, found = SNAPSHOT.read_text().splitlines(), surface.describe().splitlines()
    changes = "\n".join(difflib.unified_diff(promised, found, "promised", "found", lineterm=""))
    if changes:
        pytest.fail(f"{surface.HOW_TO_UPDATE}\n{changes}", pytrace=False)


def entries_of(module):
    """How the reference must begin each entry, and whether it has an awaitable twin."""
    names = surface.exported(module)
    for name, value in names.items():
        if not inspect.isclass(value):
            if not name.endswith("_async"):
                yield name + (surface.signature(value) if callable(value) else ""), f"{name}_async" in names
            continue
        yield name + surface.constructor(value), False
        if surface.constructor(value) or name == "Case":
            continue
        methods = {member: function for member, function in surface.members(value).items() if function}
        for member, function in methods.items():
            if not member.startswith("_") and not member.endswith("_async"):
                yield f"{name}.{member}{surface.signature(function)}", f"{member}_async" in methods


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_reference_gives_each_public_name_with_its_signature(module):
    section = API.partition(f"\n## `{module.__name__}`\n")[2].partition("\n## ")[0]
    listed = {entry.partition("`")[0]: "*Awaitable.*" in entry for entry in section.split("\n- `")[1:]}
    assert listed == dict(entries_of(module))


def test_the_reference_says_which_members_are_not_promised():
    by_omission = ("ActiveRun", "Case", "ModelCall", "WireFormat")  # the docs name what is promised of these
    hidden = [f"`{c}.{name}`" for c, names in surface.NOT_PROMISED.items() for name in names if c not in by_omission]
    assert all(f"`{cls}`" in API.partition("\n## Conventions")[0] for cls in by_omission)
    assert [name for name in hidden if name not in API] == []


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
