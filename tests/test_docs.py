import os
import re
import subprocess
import sys

import pytest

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
