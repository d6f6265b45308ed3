"""`audit`, and the handle that it returns."""

from collections.abc import Collection, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from runtape_sdk.api.arguments import require_count
from runtape_sdk.api.handle import Result
from runtape_sdk.api.loading import load
from runtape_sdk.api.loading import runs as runs_in
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress
from runtape_sdk.report.audits import render_audit
from runtape_sdk.repro.auditor import Auditor, AuditReport
from runtape_sdk.repro.audits import read_audit, save_audit
from runtape_sdk.repro.cases import Case, Probes, selectors
from runtape_sdk.repro.scorers import ScorerLike, find_scorer
from runtape_sdk.store.catalog import Source, is_path
from runtape_sdk.store.folder import store_root

if TYPE_CHECKING:
    from rich.console import RenderableType

Runs = Run | LiveRun | Source | Iterable[Run | LiveRun | Source] | None
"""Runs, their ids, or files and folders of them. None stands for the store."""


class Audit(Result[AuditReport]):
    """The verdicts that a grader got wrong. `reproduce` turns them into a script."""

    def __init__(self, data: AuditReport, cases: Sequence[Case]) -> None:
        super().__init__(data)
        self.cases = tuple(cases)

    @property
    def exit_code(self) -> int:
        return {"sound": 0, "flawed": 1, "inconclusive": 3}[self.data.verdict]

    def __rich__(self) -> "RenderableType":
        return render_audit(self.data)


def audit(
    runs: Runs = None,
    *,
    grader: ScorerLike,
    probe: Probes = None,
    skip: Probes = None,
    actions: Collection[str] | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Change passing runs in ways that must fail or must still pass, and list the verdicts that the grader gets wrong.

    It calls the grader and nothing else: no model and no tool. `actions` names the tools that change something, and
    `limit` is the most passing runs to change. The audit is kept in the store.
    """
    if limit is not None:
        require_count("limit", limit)
    tools = [actions] if isinstance(actions, str) else actions
    auditor = Auditor(*find_scorer("grader", grader), selectors(probe), selectors(skip), tools)
    report = auditor.audit(gather_runs(runs), limit, progress)
    try:
        save_audit(report, auditor.cases)
    except OSError as error:
        note = f"This audit could not be kept in {store_root()}: {error.strerror}."
        report = report.model_copy(update={"notes": (*report.notes, note)})
    return Audit(report, auditor.cases)


audit_async = awaitable(audit)


def load_audit(reference: Source | None = None) -> Audit:
    """The latest audit, or the one with this id, prefix of an id, or path."""
    return Audit(*read_audit(reference))


def gather_runs(given: Runs) -> list[Run]:
    found: list[Run] = []
    for each in [given] if isinstance(given, Run | LiveRun | str | PathLike | None) else given:
        if isinstance(each, Run | LiveRun):
            found.append(each if isinstance(each, Run) else each.load())
        elif not isinstance(each, str | PathLike | None):
            raise BadOption(f"Expected runs, their ids or their paths, not {each!r}.")
        elif each is None or is_path(each) or Path(each).exists():
            found += runs_in(each)
        else:
            found.append(load(each))
    if not found:
        raise BadOption(f"There is no run in {store_root() if given is None else given}.")
    return found
