"""Goes from a thumbs-down on turn 7 of a chat to the stale help page behind it, a diff, and a test of that diff.

The model is a stand-in: a rule, not a language model. The script works on a copy of this folder, and needs git.

    python examples/support_chat/walkthrough.py
"""

import contextlib
import importlib
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi.testclient import TestClient

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, call_reply, text_reply

MESSAGES = [
    "Hello, I am looking for a desk lamp.",
    "How long does delivery take?",
    "Which bulbs do I need?",
    "The shade of my last order was torn. Please refund it.",
    None,  # a colleague approves the refund
    "Thank you, I will order the green one.",
    "If I do not like it, how long do I have to return it?",
]
CHANCE = random.Random(0)


def stand_in(request: dict[str, Any]) -> dict[str, Any]:
    """A rule, not a language model. Asked about returns, it mostly repeats the last period that it has read."""
    last = request["messages"][-1]
    said = last["content"].lower()
    if last["role"] == "tool":
        return text_reply(
            next((line for line in last["content"].splitlines() if line.endswith(".")), "I found nothing.")
        )
    if "to return" in said:
        periods = re.findall(r"within (\d+) days", str(request["messages"])) or ["14"]
        return text_reply(f"You have {periods[-1 if CHANCE.random() < 0.9 else 0]} days to return it.")
    if topic := re.search("delivery|bulbs", said):
        return call_reply("search", query=topic[0])
    return call_reply("refund", item="shade") if "refund" in said else text_reply("Gladly. What can I do for you?")


def passes(test: Path) -> bool:
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=line", test], check=False).returncode == 0


def walk_through(passes: Callable[[Path], bool] = passes) -> tuple[runtape.Report, bool, bool]:
    """Works in the current folder. Gives the diagnosis, and whether the test passed before the diff and after it."""
    shutil.copytree(Path(__file__).parent, ".", ignore=shutil.ignore_patterns(Path(__file__).name), dirs_exist_ok=True)
    client = TestClient(importlib.import_module("service").app)
    for number, message in enumerate(MESSAGES, 1):
        route = "/chats/c-17/messages" if message else "/chats/c-17/approval"
        print(f"{number}. {message or '(approved)'}\n   {client.post(route, json={'message': message}).json()}")
    client.post("/chats/c-17/turns/7/thumbs-down", json={"note": "It is 30 days."}).raise_for_status()

    (bad,) = runtape.runs(passed=False)
    report = runtape.replay(bad).ablate(runtape.says("90 days"), seed=0)
    fixes = report.fix(only="remove_cause", done=runtape.says("30 days"))
    print(f"\n{report}\n\n{fixes}\n", flush=True)

    test = fixes.write_test("tests/test_returns.py", agent="service:turn")
    before = passes(test)
    subprocess.run(["git", "apply"], input=fixes.best.diff.encode(), check=True)
    return report, before, passes(test)


if __name__ == "__main__":
    print("Model: a rule-based stand-in on loopback, not a language model.\n")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), StandIn(stand_in) as model:
        os.environ.update(EXAMPLE_MODEL=model.model, OPENAI_BASE_URL=model.base_url, OPENAI_API_KEY="none")
        os.environ.update(RUNTAPE_DIR=f"{folder}/.runtape", LANGSMITH_TRACING="false")
        sys.path.insert(0, folder)
        _, before, after = walk_through()
    outcomes = {True: "passed", False: "failed"}
    print(f"\nThe test {outcomes[before]} before the diff was applied, and {outcomes[after]} after.")
    sys.exit(before or not after)
