"""`audit`, and the handle that it returns."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from runtape_sdk.api import loading
from runtape_sdk.api.arguments import require_count
from runtape_sdk.api.handle import Result
from runtape_sdk.api.run_lists import Runs, runs_in
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress
from runtape_sdk.report.audits import render_audit
from runtape_sdk.repro.auditor import Auditor, AuditReport
from runtape_sdk.repro.audits import read_audit, save_audit
from runtape_sdk.repro.cases import Case, Probes, selectors
from runtape_sdk.repro.scorers import ScorerLike, find_scorer
from runtape_sdk.store.catalog import Source
from runtape_sdk.store.folder import store_root

if TYPE_CHECKING:
    from rich.console import RenderableType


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
    runs: Runs | None = None,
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


def gather_runs(given: Runs | None) -> list[Run]:
    """None stands for the store."""
    if given is not None:
        return runs_in(given, "runs")
    if not (stored := loading.runs()):
        raise BadOption(f"There is no run in {store_root()}.")
    return stored
