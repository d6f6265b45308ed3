"""The kinds of result that are kept, and that have a page."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from rich.console import RenderableType

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.features.audit.auditor import AuditReport
from runtape_sdk.features.compare.results import Compared
from runtape_sdk.features.diff.results import DiffData
from runtape_sdk.features.fix.results import Grades
from runtape_sdk.features.patch.results import Findings
from runtape_sdk.features.suite.results import SuiteResult
from runtape_sdk.features.triage.results import Triaged
from runtape_sdk.report import ablate, audit, compare, diff, fix, patch, suite, triage
from runtape_sdk.report.terminal import counted
from runtape_sdk.store.results import ResultSummary, prepare, read_data


class ShownResult(NamedTuple):
    summary: ResultSummary
    data: Any


class Kind(NamedTuple):
    """One kind of result: its stored name, the class of its data, and how it is shown."""

    name: str
    model: type[BaseModel]
    render: Callable[[Any], RenderableType]
    summary: Callable[[Any], tuple[str, str]]
    """The verdict, and a line that tells this result from others."""

    def prepared(self, data: BaseModel, runs: Sequence[Run]) -> tuple[ResultSummary, str]:
        return prepare(self.name, *self.summary(data), data, runs)


def _diagnosis(data: Diagnosis) -> tuple[str, str]:
    named = " + ".join(piece.text for cause in data.causes for piece in cause.pieces)
    return data.verdict, named or str(data.recorded or data.check)


def _fixes(data: Grades) -> tuple[str, str]:
    tried = counted(len(data.candidates), "candidate")
    if data.best:
        return "holds", f"{data.best.name} is the best of {tried}"
    return "fails" if fix.all_were_graded(data) else "inconclusive", fix.without_best(data).lower()


def _patch(data: Findings) -> tuple[str, str]:
    edits = "; ".join(map(str, data.patch.edits)) if data.patch else None
    if data.patch and data.patch.deletes_every_action:
        edits = f"it only deletes every action: {edits}"
    return data.verdict, edits or f"{counted(data.work.tried, 'patch', 'patches')} tried"


def _diff(data: DiffData) -> tuple[str, str]:
    return data.verdict, f"{data.divergence or 'no step is named'}, over {counted(len(data.pairs), 'pair')}"


def _suite(data: SuiteResult) -> tuple[str, str]:
    passed = sum(task.status == "passed" for task in data.tasks)
    changes = f", {counted(len(data.comparison.changes), 'change')} from the baseline" if data.comparison else ""
    return data.verdict, f"{data.name}: {passed:,} of {counted(len(data.tasks), 'task')} passed{changes}"


def _triage(data: Triaged) -> tuple[str, str]:
    cleared = 0 < data.counts["no_cause"] == triage.runs_with_the_step(data)
    return "cause" if data.groups else "no_cause" if cleared else "inconclusive", triage.headline(data)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("diagnosis", Diagnosis, ablate.render_diagnosis, _diagnosis),
        Kind("fixes", Grades, fix.render_fixes, _fixes),
        Kind("patch", Findings, patch.render_findings, _patch),
        Kind("diff", DiffData, diff.render_diff, _diff),
        Kind("suite", SuiteResult, suite.render_suite, _suite),
        Kind("triage", Triaged, triage.render_triage, _triage),
        Kind("compare", Compared, compare.render_compare, lambda data: (data.verdict, compare.outcome(data))),
        Kind("audit", AuditReport, audit.render_audit, lambda data: (data.verdict, audit.headline(data))),
    )
}


def kind_of(data: BaseModel) -> Kind | None:
    return next((kind for kind in KINDS.values() if kind.model is type(data)), None)


def open_data(summary: ResultSummary) -> Any:
    """Read a kept result's data."""
    upgrade = "If a newer runtape-sdk wrote it, upgrade to open it."
    if summary.kind not in KINDS:
        raise UnreadableFile(f"{summary.path} holds a result of an unknown kind, {summary.kind!r}. {upgrade}")
    try:
        return KINDS[summary.kind].model.model_validate(read_data(summary))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its data"
        raise UnreadableFile(f"{summary.path} cannot be read at {where}: {first['msg']}. {upgrade}") from error
