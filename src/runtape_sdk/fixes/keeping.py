"""Keeps a fix that holds as a pytest file, with its data beside it."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from runtape_sdk.capture.clients import NO_ADDRESS
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.importing import import_object
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Step
from runtape_sdk.core.values import plain
from runtape_sdk.engine.point import Point
from runtape_sdk.fixes.case import CASE_FORMAT, CASE_VERSION, Case, StoredCheck, StoredFix, read_case
from runtape_sdk.fixes.changes import Fix
from runtape_sdk.fixes.grading import Bug
from runtape_sdk.fixes.job import Job
from runtape_sdk.fixes.naming import Importable, importable
from runtape_sdk.fixes.rebuild import lone_call, replay_to_the_end
from runtape_sdk.fixes.source import Plan, source_of
from runtape_sdk.fixes.upkeep import count
from runtape_sdk.stats.exact import upper_bound
from runtape_sdk.stats.sizing import MOST_RERUNS, Gate, clean_samples_needed, most_expected, size_gate
from runtape_sdk.wire.context import Context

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
    model: Any
    base_url: str | None
    allow_hosted_tools: bool


def rate_left(with_fix: Rate) -> float:
    """The Jeffreys estimate. None seen does not mean none left."""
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
    with suppress(UnreadableFile, OSError, UnicodeError):
        written = read_case(data).test_sha256
        if not path.exists() or written == _digest(path.read_text("utf-8")):
            return
    raise BadOption(
        f"{path if path.exists() else data} exists, and is not as runtape-sdk wrote it. Choose another name, "
        "or pass overwrite=True (--overwrite)."
    )


def write_test(proof: Proof, path: Path, agent: Any, miss: float, false_alarm: float, overwrite: bool) -> None:
    check_destination(path, overwrite)
    bug, fix = proof.bug, proof.fix
    with_fix = count(bug.check, proof.with_fix)
    stored, check = _keep_check(proof)
    done = importable(bug.done.test) if bug.done else None
    examples = [reply for reply in proof.with_fix if bug.done is None or bug.done(reply)][:_EXAMPLES]
    job = bug.done if bug.done and done else Job(examples, Context(bug.point.wire, proof.request))
    undone = upper_bound(sum(not job(reply) for reply in proof.with_fix), len(proof.with_fix))
    gate = gate_for(proof.rate, with_fix, undone, miss, false_alarm)

    functions = {"agent": None if agent is None else _named(agent, "agent"), "check": check, "done": done}
    options: dict[str, object] = {}
    if agent is None and not isinstance(proof.model, str | None):
        functions["model_function"] = _named(proof.model, "model")
    elif agent is None and proof.base_url:
        options["base_url"] = proof.base_url
    elif agent is None and bug.point.endpoint.base_url == NO_ADDRESS:
        raise BadOption("A model object answered this call, and a test can only reach it through agent= (--agent).")
    options = {key: found.name for key, found in functions.items() if found} | options
    if folders := {_relative(f.folder, path.resolve().parent) for f in functions.values() if f and f.folder}:
        options["paths"] = sorted(folders)
    if proof.allow_hosted_tools:
        options["allow_hosted_tools"] = True

    from_tools = tuple(piece for piece in fix.removes if piece.role != "system" and piece.role != "description")
    source = source_of(
        Plan(
            tool=bug.tool,
            fix=fix.name,
            data_file=path.with_suffix(".json").name,
            without_fix=proof.rate,
            with_fix=with_fix,
            left=rate_left(with_fix),
            miss=miss,
            false_alarm=false_alarm,
            reruns=gate.reruns,
            most_bad=gate.most_hits,
            most_undone=most_expected(gate.reruns, undone, false_alarm * _JOB_SHARE),
            options=options,
            cleans_results=bool(from_tools),
        )
    )
    case = Case(
        format=CASE_FORMAT,
        version=CASE_VERSION,
        test_sha256=_digest(source),
        fix=StoredFix(name=fix.name, how=fix.how, text=fix.text, removes=from_tools),
        check=stored,
        without_fix=proof.rate,
        with_fix=with_fix,
        temperature=proof.temperature,
        examples=tuple(examples),
        run_id=bug.point.run.id,
        steps=tuple(_tape(lone_call(bug.point.model_step, proof.request) if agent is None else bug.point)),
    )
    if agent is not None:
        replay_to_the_end(case.run(), import_object(agent) if isinstance(agent, str) else agent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".json").write_text(case.text(), "utf-8")
        path.write_text(source, "utf-8")
    except OSError as error:
        raise BadOption(f"Cannot write {error.filename or path}: {error.strerror}.") from error


def _keep_check(proof: Proof) -> tuple[StoredCheck | None, Importable | None]:
    """As data if it is data, else by name. A lambda is neither, so a stored check that always agreed stands in."""
    check, point = proof.bug.check, proof.bug.point
    parse: TypeAdapter[StoredCheck] = TypeAdapter(StoredCheck)
    if check.recipe:
        return parse.validate_python(plain(check.recipe)), None
    if found := importable(check.test):
        return None, found
    replies = [*proof.with_fix, *proof.without_fix, *filter(None, [point.model_step.reply])]
    recipes: list[Json] = [{"kind": "calls_again", "calls": point.calls}] if point.calls else []
    recipes += [{"kind": kind, "tool": proof.bug.tool} for kind in ("called", "never_called") if proof.bug.tool]
    for stored in map(parse.validate_python, recipes):
        stand_in: Check = stored.build(point.wire.tool_schemas(point.request))
        if all(stand_in(reply) == check(reply) for reply in replies):
            return stored, None
    raise BadOption(
        f"The check ({check}) cannot be stored or imported by a test. Define it as a function at the top level of "
        "a module, and diagnose again with that: the samples are cached."
    )


def _named(target: Any, role: str) -> Importable:
    if found := importable(target):
        return found
    raise BadOption(
        f"A test cannot import the {role} {target!r}. Give a function at the top level of a module, "
        "or its name as module:function."
    )


def _tape(point: Point) -> Iterator[Step]:
    """Earlier requests repeat each other, so they are left out, unless calls overlap and are told apart by them."""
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


def _relative(folder: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(folder, start)).as_posix()
    except ValueError:  # on another drive
        return folder.as_posix()


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
