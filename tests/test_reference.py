"""The two references are generated from the code. They are up to date, and explain all that is public."""

import inspect
import re

import pytest

from tests.support import surface
from tests.support.paths import PROJECT
from tools import reference


@pytest.fixture(scope="module")
def pages():
    return {file.name: text for file, text in reference.pages().items()}


@pytest.mark.parametrize("name", ["api.md", "cli.md"])
def test_a_generated_page_is_up_to_date(pages, name):
    if (PROJECT / "docs" / name).read_text(encoding="utf-8") != pages[name]:
        pytest.fail(f"docs/{name} is out of date. Run: python -m tools.reference", pytrace=False)


def test_each_public_name_and_member_has_an_entry(pages):
    entries = {re.match(r"(?:class |`)?(\w+)", each)[1]: each for each in pages["api.md"].split("\n### ")[1:]}
    for module in surface.public_modules():
        for name, value in surface.exported(module).items():
            entry = entries[name.removesuffix("_async")]
            assert name in entry
            if inspect.isclass(value):
                shown = "".join(entries.get(base.__name__, "") for base in value.__mro__)
                members = surface.all_names(value) - {"data", "result_id", *surface.NOT_PROMISED.get(name, ())}
                assert [each for each in members if each[0] != "_" and not re.search(rf"[`.]{each}\b", shown)] == []


def test_each_entry_and_flag_says_what_it_does(pages):
    after_signature = re.findall(r"^###+ (.*)\n\n(?:```py\n[^`]*```\n\n)?(.*)", pages["api.md"], re.MULTILINE)
    generated = ("#", "Attributes:", "Arguments:", "Returns:", "Members:", "In async code", "It is a subclass", "- ")
    assert len(after_signature) > 200
    assert [heading for heading, text in after_signature if text.startswith(generated)] == []
    assert [each.name for command in surface.commands().values() for each in command.params if not each.help] == []


def test_each_environment_variable_is_listed(pages):
    source = "".join(file.read_text() for top in ("src", "integrations") for file in (PROJECT / top).rglob("*.py"))
    read = re.findall(r'(?:environ\.get\(|environ\[|switch\(|_variable=|_variables=\[)"([A-Z_]+)"', source)
    assert "RUNTAPE_DIR" in read
    assert {name for name in read if f"`{name}`" not in pages["cli.md"]} == set()
