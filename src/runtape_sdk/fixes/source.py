"""The source of a generated test.

Recorded text stays in the data file. What does reach the source is a number, a word cut down to plain characters,
or a string that the user gave, written as a literal.
"""

import json
import re
import textwrap
from dataclasses import dataclass

from runtape_sdk.core.evidence import Rate

_WIDTH = 88


@dataclass(frozen=True)
class Plan:
    tool: str | None
    fix: str
    data_file: str
    without_fix: Rate
    with_fix: Rate
    left: float
    miss: float
    false_alarm: float
    reruns: int
    most_bad: int
    most_undone: int
    options: dict[str, object]
    cleans_results: bool


def source_of(plan: Plan) -> str:
    tool = _word(plan.tool or "")
    name = f"test_{re.sub(r'[^a-z0-9]+', '_', tool.lower()).strip('_') or 'the_bad_reply'}_stays_fixed"
    options = "".join(f"        {key}={_literal(value)},\n" for key, value in plan.options.items())
    lines = [
        f'"""{_docstring(plan, tool)}\n"""\n',
        "from pathlib import Path\n",
        "import pytest\n",
        "from runtape_sdk.regression import rerun\n",
        f"RERUNS = {plan.reruns:d}",
        f"MOST_BAD = {plan.most_bad:d}",
        f"MOST_UNDONE = {plan.most_undone:d}  # replies that are not bad, but do not do the job",
        "\n\n@pytest.fixture",
        "def replies():",
        "    # An outage or a missing key is an error here, not a pass or a failure below.",
        "    return rerun(",
        f"        Path(__file__).with_name({_literal(plan.data_file)}),",
        f"        RERUNS,\n        stop_above=MOST_BAD,\n{options}    )\n\n",
        "@pytest.mark.runtape",
        f"def {name}(replies):",
        '    assert replies.bad <= MOST_BAD, f"The bug is back.\\n{replies}"',
        '    assert replies.undone <= MOST_UNDONE, f"The job is not done.\\n{replies}"',
    ]
    return "\n".join(lines) + "\n"


def _docstring(plan: Plan, tool: str) -> str:
    if "agent" not in plan.options:
        scope = (
            "No agent was given, so this tests the recorded request with the fix applied. It notices a model that "
            "brings the bug back. It does not notice a change to your code or prompt."
        )
    else:
        scope = (
            "It runs today's agent on recorded tool results up to the model call that went wrong, and samples the "
            "request that the agent builds there. No tool runs."
        )
        if plan.cleans_results:
            scope += (
                " The test itself deletes the convicted text from those results, so it cannot see that text return."
            )
    before, after = plan.without_fix, plan.with_fix
    sizing = (
        f"The bad reply came in {before.hits} of {before.samples} samples without the fix, and in {after.hits} of "
        f"{after.samples} with it. A bug that is back at {before.low:.1%} or more is missed at most "
        f"{plan.miss * 100:g}% of the time. At the {plan.left:.1%} estimated to be left, a false alarm comes at most "
        f"{plan.false_alarm * 100:g}% of the time."
    )
    title = f"Keeps {f'a bug with {tool}' if tool else 'a bad reply'} fixed by {_word(plan.fix) or 'a fix'}."
    return "\n\n".join([title, *(textwrap.fill(text, _WIDTH) for text in (scope, sizing))])


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:/-]+", "_", text)[:40].strip("_")


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    # JSON's double quotes suit the formatters, and for printable ASCII its escapes are Python's.
    return json.dumps(value) if isinstance(value, str) and value.isascii() and value.isprintable() else ascii(value)
