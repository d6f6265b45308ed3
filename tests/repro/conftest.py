import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.paths import PROJECT


@pytest.fixture(autouse=True)
def own_modules(tmp_path, monkeypatch):
    """The modules that a test writes are gone after it."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if hasattr(module, "__dict__") else "").startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def own_wheels_only(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))


@pytest.fixture
def write():
    def write(name, text):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def desk():
    """The example, copied here, with its three runs recorded."""
    shutil.copytree(PROJECT / "examples" / "billing_desk", "desk", ignore=shutil.ignore_patterns("__pycache__"))
    from desk.agent import record

    record()


@pytest.fixture
def log():
    """Writes a log of one conversation for each answer."""

    def log(*answers, name="log.json"):
        records = [
            {"messages": [{"role": "user", "content": f"Task {'ABCDE'[i]}?"}, {"role": "assistant", "content": answer}]}
            for i, answer in enumerate(answers)
        ]
        Path(name).write_text(json.dumps(records))
        return name

    return log
