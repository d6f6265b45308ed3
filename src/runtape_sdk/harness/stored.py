"""The baseline's format, and the reading of baselines and reports."""

import json
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from runtape_sdk.core.data import Frozen, path_text
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.harness.results import REPORT_VERSION, Execution, ModelKind, SuiteResult, TaskResult
from runtape_sdk.repro.records import read_record

BASELINE_VERSION = 1
PASSED = "passed"

F = TypeVar("F", bound=Frozen)


class Observed(Frozen):
    """One execution, without what depends on the machine."""

    outcome: str
    """`passed`, or the failure class."""
    tokens: int = Field(ge=0)
    money: float | None = Field(default=None, ge=0)
    round_trips: int = Field(ge=0)


class Standing(Frozen):
    model: ModelKind
    runs: tuple[Observed, ...] = Field(min_length=1)
    sweep: dict[str, str] = Field(default_factory=dict)
    """By cell, the outcome."""


class Baseline(Frozen):
    format: Literal["runtape-suite-baseline"] = "runtape-suite-baseline"
    version: int = BASELINE_VERSION
    tasks: dict[str, Standing]


def standing_of(task: TaskResult) -> Standing | None:
    """None for a task that has no outcome."""
    if task.status not in ("passed", "failed"):
        return None
    measures = {"tokens", "money", "round_trips"}
    runs = [Observed(outcome=o, **run.model_dump(include=measures)) for run in task.executions if (o := _outcome(run))]
    cells = task.sweep.cells if task.sweep and not task.sweep.live else {}
    return Standing(
        model=task.model, runs=tuple(runs), sweep={name: o for name, cell in cells.items() if (o := _outcome(cell))}
    )


def _outcome(execution: Execution) -> str | None:
    return PASSED if execution.status == "passed" else execution.failure_class if execution.status == "failed" else None


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise UnreadableFile(f"There is no baseline at {path}. To write the first one, add --update-baseline.")
    return _read(path, Baseline, BASELINE_VERSION, "suite baseline")


def read_report(path: Path) -> SuiteResult:
    return _read(path, SuiteResult, REPORT_VERSION, "suite report")


def _read(path: Path, kind: type[F], version: int, noun: str) -> F:
    record: dict[str, Any] = read_record(path, version, noun)
    if record.get("format") != (wanted := kind.model_fields["format"].default):
        raise UnreadableFile(f"{path} is not a {noun}: its format is {record.get('format')!r:.60}, not {wanted!r}.")
    try:
        return kind.model_validate(record)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        raise UnreadableFile(
            f"The {noun} {path} is damaged at {path_text(problem['loc'])}: {problem['msg']}. "
            "Restore it, or delete it and write it again."
        ) from None


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Sorted and indented, so that a change reads well in a review."""
    fields = baseline.model_dump(mode="json")
    fields["tasks"] = dict(sorted(fields["tasks"].items()))
    write_text(path, json.dumps(fields, indent=2, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():  # such as /dev/stdout
            target.write_text(text, encoding="utf-8")
            return
        draft = target.with_name(f".{target.name}.draft")
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(target)
    except OSError as error:
        raise BadOption(f"Cannot write {path}: {error.strerror}.") from None
