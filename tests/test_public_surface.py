"""Whatever is public is promised for good, so it changes only on purpose."""

import difflib
import re

import pytest

from tests.support import surface
from tests.support.paths import PROJECT

SNAPSHOT = PROJECT / "tests" / "data" / "public_surface.txt"
PUBLIC = surface.public_modules()


def test_the_public_surface_is_as_promised():
    promised, found = SNAPSHOT.read_text().splitlines(), surface.describe().splitlines()
    changes = "\n".join(difflib.unified_diff(promised, found, "promised", "found", lineterm=""))
    if changes:
        pytest.fail(f"{surface.HOW_TO_UPDATE}\n{changes}", pytrace=False)


def test_docs_and_examples_import_only_what_is_public():
    files = [PROJECT / "README.md", *(PROJECT / "docs").glob("*.md"), *(PROJECT / "examples").rglob("*.py")]
    imports = re.compile(r"^ *(?:from|import) (runtape_(?:sdk|integrations)[\w.]*)", re.MULTILINE)
    public = {module.__name__ for module in PUBLIC}
    used = {(name, file.name) for file in files for name in imports.findall(file.read_text())}
    assert {(name, file) for name, file in used if name not in public} == set()
