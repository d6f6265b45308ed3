"""Writes a fix that holds as a pytest file, with its data beside it.

Recorded text stays in the data file. What does reach the source is a number, a word cut down to plain characters, or a
string that the user gave, written as a literal.

The test is the shortest that keeps the chances of a miss and of a false alarm by the exact binomial distribution, and
that can fail an agent that never does the job. A tenth of the chance of a false alarm goes to the check on the job.
"""

import hashlib
import json
import logging
import re
import sysconfig
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from runtape_sdk.capture.model_calls import NO_ADDRESS
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.importing import Location, import_object, locate
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Step
from runtape_sdk.core.values import plain
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.point import Point, lone_call
from runtape_sdk.executors.resend import Resending
from runtape_sdk.features.fix.arms import count
from runtape_sdk.features.fix.bug import Bug
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.features.fix.regression.data_file import (
    CASE_FORMAT,
    CASE_VERSION,
    RegressionData,
    StoredCheck,
    StoredFix,
    read_case,
)
from runtape_sdk.features.fix.regression.must_fail import FIXED_ALREADY, FailingRequest, relative
from runtape_sdk.features.fix.regression.todays_request import todays_call
from runtape_sdk.features.fix.task_success import TaskSuccess
from runtape_sdk.stats.exact import MOST_RERUNS, Gate, clean_samples_needed, most_expected, size_gate, upper_bound
from runtape_sdk.store.text import read_text
from runtape_sdk.wire.context import Context

_LOG = logging.getLogger("runtape_sdk")
_WIDTH = 88


def source_of(
    case: RegressionData, tool: str, data_file: str, gate: Gate, most_undone: int, options: Json, remarks: list[str]
) -> str:
    """The test's source. `options` go to `rerun`, and `remarks` are the last paragraphs of its docstring."""
    tool = _word(tool)
    name = f"test_{re.sub(r'[^a-z0-9]+', '_', tool.lower()).strip('_') or 'the_bad_reply'}_stays_fixed"
    keywords = "".join(f"        {key}={_literal(value)},\n" for key, value in options.items())
    has_agent = "agent" in options
    lines = [
        f'"""{_docstring(case, tool, has_agent, remarks)}\n"""\n',
        "from pathlib import Path\n",
        "import pytest\n",
        "from runtape_sdk.regression import rerun\n",
        f"RERUNS = {gate.reruns:d}",
        f"MOST_BAD = {gate.most_hits:d}",
        f"MOST_UNDONE = {most_undone:d}  # replies that are not bad, but do not do the job",
        "\n\n@pytest.fixture",
        "def replies():",
        "    # An outage or a missing key is an error here, not a pass or a failure below.",
        "    return rerun(",
        f"        Path(__file__).with_name({_literal(data_file)}),",
        f"        RERUNS,\n        stop_above=MOST_BAD,\n{keywords}    )\n\n",
        "@pytest.mark.runtape",
        f"def {name}(replies):",
        '    assert replies.bad <= MOST_BAD, f"The bug is back.\\n{replies}"',
        '    assert replies.undone <= MOST_UNDONE, f"The job is not done.\\n{replies}"',
    ]
    return "\n".join(lines) + "\n"


def _docstring(case: RegressionData, tool: str, has_agent: bool, remarks: list[str]) -> str:
    if not has_agent:
        scope = (
            "No agent was given, so this tests the recorded request with the fix applied. It notices a model that "
            "brings the bug back. It does not notice a change to your code or prompt."
        )
    else:
        scope = (
            "It runs today's agent on recorded tool results up to the model call that went wrong, and samples the "
            "request that the agent builds there. No tool runs."
        )
        if files := dict.fromkeys(_word(Path(each.file).name) for each in case.excerpts if each.taped):
            scope += f" Where the recording quotes {' or '.join(files)}, it uses what that file says today."
    title = f"Keeps {f'a bug with {tool}' if tool else 'a bad reply'} fixed by {_word(case.fix.name) or 'a fix'}."
    return "\n\n".join([title, *(textwrap.fill(text, _WIDTH) for text in (scope, *remarks))])


def _promise(before: Rate, after: Rate, miss: float, false_alarm: float) -> str:
    return (
        f"The bad reply came in {before.hits} of {before.samples} samples without the fix, and in {after.hits} of "
        f"{after.samples} with it. A bug that is back at {before.low:.1%} or more is missed at most "
        f"{miss * 100:g}% of the time. At the {rate_left(after):.1%} estimated to be left, a false alarm comes at most "
        f"{false_alarm * 100:g}% of the time."
    )


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:/-]+", "_", text)[:40].strip("_")


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    # JSON's double quotes suit the formatters, and for printable ASCII its escapes are Python's.
    return json.dumps(value) if isinstance(value, str) and value.isascii() and value.isprintable() else ascii(value)


_EXAMPLES = 24
_JOB_SHARE = 0.1
"""The part of the false alarms that is allowed to the check that the job still gets done."""


@dataclass(frozen=True)
class Proof:
    """A fix that holds, with all that a test of it needs."""

    bug: Bug
    fix: Fix
    rate: Rate
    request: Json
    with_fix: Sequence[Reply]
    without_fix: Sequence[Reply]
    temperature: float | None
    resending: Resending
    causes: Sequence[Piece]


def rate_left(with_fix: Rate) -> float:
    """Gives the Jeffreys estimate of the rate that is left, since none seen does not mean none left."""
    return (with_fix.hits + 0.5) / (with_fix.samples + 1)


def check_chances(miss: float, false_alarm: float) -> None:
    for name, chance in (("miss", miss), ("false_alarm", false_alarm)):
        if not (isinstance(chance, float) and 0 < chance < 0.5):
            raise BadOption(f"{name} must be a chance above 0 and below 0.5, such as 0.01, not {chance!r}.")


def gate_for(without_fix: Rate, with_fix: Rate, undone: float, miss: float, false_alarm: float) -> Gate:
    check_chances(miss, false_alarm)
    # The test must be long enough to fail an agent that never does the job.
    fewest = clean_samples_needed(1 - undone, false_alarm * _JOB_SHARE) if undone < 1 else MOST_RERUNS + 1
    gate = size_gate(without_fix.low, rate_left(with_fix), miss, false_alarm * (1 - _JOB_SHARE), fewest)
    if gate is None:
        raise BadOption(
            f"No test of a sensible length tells the bug, at {without_fix}, from the fix, at {with_fix}. "
            "Diagnose it again with a larger budget, so that its rate is better known."
        )
    return gate


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix != ".py" or path.is_dir():
        raise BadOption(f"A test needs a file name that ends in .py, such as tests/test_refund.py, not {path}.")
    if not (path.stem.startswith("test_") or path.stem.endswith("_test")):
        raise BadOption(
            f"pytest would never run a file named {path.name}. Name it {path.with_stem('test_' + path.stem)}."
        )
    data = path.with_suffix(".json")
    if overwrite or not (path.exists() or data.exists()):
        return
    with suppress(UnreadableFile, UnicodeError):
        written = read_case(data).test_sha256
        if not path.exists() or written == _digest(read_text(path)):
            return
    raise BadOption(
        f"{path if path.exists() else data} exists, and is not as runtape-sdk wrote it. Choose another name, "
        "or pass overwrite=True (--overwrite)."
    )


def write_test(proof: Proof, path: Path, agent: Any, miss: float, false_alarm: float, overwrite: bool) -> None:
    check_destination(path, overwrite)
    bug, fix, resending = proof.bug, proof.fix, proof.resending
    with_fix = count(bug.check, proof.with_fix)
    stored, check = _keep_check(proof)
    stored_done = _recipe_of(bug.done) if bug.done else None
    done = _locate(bug.done.check) if bug.done and not stored_done else None
    examples = [reply for reply in proof.with_fix if bug.done is None or bug.done(reply)][:_EXAMPLES]
    job = (
        bug.done
        if bug.done and (done or stored_done)
        else TaskSuccess(examples, Context(bug.point.wire, proof.request))
    )
    undone = upper_bound(sum(not job(reply) for reply in proof.with_fix), len(proof.with_fix))
    gate = gate_for(proof.rate, with_fix, undone, miss, false_alarm)

    functions = {"agent": None if agent is None else _named(agent, "agent"), "check": check, "done": done}
    options: dict[str, object] = {}
    if agent is None and not isinstance(resending.model, str | None):
        functions["model_function"] = _named(resending.model, "model")
    elif agent is None and resending.base_url:
        options["base_url"] = resending.base_url
    elif agent is None and bug.point.endpoint.base_url == NO_ADDRESS:
        raise BadOption("A model object answered this call, and a test can only reach it through agent= (--agent).")
    for option, labels in (("check_judge", bug.check), ("done_judge", bug.done)):
        way = labels.judge.questioner.resending if labels and labels.judge else Resending()
        if not isinstance(way.model, str | None):
            functions[option] = _named(way.model, "judge")
        elif way.base_url and way.base_url != options.get("base_url"):
            options[option] = way.base_url
    options = {key: str(found) for key, found in functions.items() if found} | options
    installed = {Path(sysconfig.get_path(place)).resolve() for place in ("purelib", "platlib", "stdlib")}
    if folders := {found.folder.resolve() for found in functions.values() if found} - installed:
        options["paths"] = sorted(relative(folder, path.parent) for folder in folders)
    if resending.allow_hosted_tools:
        options["allow_hosted_tools"] = True
    if resending.tier:
        options["tier"] = resending.tier

    case = RegressionData(
        format=CASE_FORMAT,
        version=CASE_VERSION,
        test_sha256="",
        fix=StoredFix(name=fix.name, how=fix.how, text=fix.text),
        check=stored,
        done=stored_done,
        recorded=bug.point.model_step.reply if bug.check.judge else None,
        without_fix=proof.rate,
        with_fix=with_fix,
        temperature=proof.temperature,
        examples=tuple(examples),
        run_id=bug.point.run.id,
        steps=tuple(_tape(lone_call(bug.point.model_step, proof.request) if agent is None else bug.point)),
    )
    data, promise = path.with_suffix(".json"), _promise(proof.rate, with_fix, miss, false_alarm)
    warnings = []
    if agent is not None:
        failing = FailingRequest(bug.point, fix, proof.causes)
        case, warnings = failing.completed(case, path.parent), failing.warnings
        today = todays_call(case, import_object(agent) if isinstance(agent, str) else agent, path.parent)
        warnings += [FIXED_ALREADY] if failing.is_fixed_in(today) else []
    for warning in warnings:
        _LOG.warning("%s", warning)
    most_undone = most_expected(gate.reruns, undone, false_alarm * _JOB_SHARE)
    source = source_of(case, bug.tool or "", data.name, gate, most_undone, options, [promise, *warnings])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        data.write_text(case.model_copy(update={"test_sha256": _digest(source)}).text(), "utf-8")
        path.write_text(source, "utf-8")
    except OSError as error:
        raise BadOption(f"Cannot write {error.filename or path}: {error.strerror}.") from error


def _stored(recipe: Json) -> StoredCheck:
    parse: TypeAdapter[StoredCheck] = TypeAdapter(StoredCheck)
    return parse.validate_python(recipe)


def _recipe_of(labels: Labels) -> StoredCheck | None:
    """A judge is stored by its name, so that it stays the same when the agent's model changes."""
    recipe, judge = labels.check.recipe, labels.judge
    named = {"model": judge.model} if judge and judge.has_address else {}
    return _stored(plain(recipe) | named) if recipe else None


def _keep_check(proof: Proof) -> tuple[StoredCheck | None, Location | None]:
    """Stores a check as data, or else by name. For a lambda, a stored check that always agreed stands in."""
    is_bad, point = proof.bug.check, proof.bug.point
    check = is_bad.check
    if recipe := _recipe_of(is_bad):
        return recipe, None
    if found := _locate(check):
        return None, found
    replies = [*proof.with_fix, *proof.without_fix, *filter(None, [point.model_step.reply])]
    recipes: list[Json] = [{"kind": "calls_again", "calls": point.calls}] if point.calls else []
    recipes += [{"kind": kind, "tool": proof.bug.tool} for kind in ("called", "never_called") if proof.bug.tool]
    for stored in map(_stored, recipes):
        stand_in: Check = stored.build(point.wire.tool_schemas(point.request))
        if all(is_bad.of(reply) in (None, stand_in(reply)) for reply in replies):
            return stored, None
    raise BadOption(
        f"The check ({check}) cannot be stored or imported by a test. Define it as a function at the top level of "
        "a module, and diagnose again with that: the samples are cached."
    )


def _locate(check: Check) -> Location | None:
    """Finds a check's function. One that costs money is found as the Check itself, so that it stays on the budget."""
    return (check.cost is not None and locate(check, any_name=True)) or locate(check.test)


def _named(target: Any, role: str) -> Location:
    if found := locate(target):
        return found
    raise BadOption(
        f"A test cannot import the {role} {target!r}. Give a function at the top level of a module, "
        "or its name as module:function."
    )


def _tape(point: Point) -> Iterator[Step]:
    """Gives the steps up to the failing call. Earlier requests are left out, unless overlapping calls need them."""
    steps = point.run.steps[: [step.span_id for step in point.run.steps].index(point.model_step.span_id) + 1]
    calls = [step for step in steps if step.kind == "model"]
    overlap = any(later.started_ns < (earlier.ended_ns or 0) for earlier, later in pairwise(calls))
    for step in steps:
        changes: Json = {"endpoint": step.endpoint and step.endpoint.model_copy(update={"client": None})}
        if step.kind == "model":
            changes["given"] = step.arguments if overlap or step is calls[-1] else None
        if step is calls[-1]:  # the agent never gets the bad reply, so the tool that it calls need not be replayable
            changes |= {"result": None, "reply": None}
        yield step.model_copy(update=changes)


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
