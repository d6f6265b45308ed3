"""Ties a suite's result to its runs. A run ends "ok" if the agent returned, and only the result says if it passed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.features.suite.results import Execution, SuiteResult, TaskResult
from runtape_sdk.report.kinds import open_data
from runtape_sdk.report.pages.sources import Sources
from runtape_sdk.store.results import ResultSummary

MOST_IN_A_FILE = 100


class SuiteVerdict(NamedTuple):
    result_id: str
    task: str
    where: str | None
    """The cell of the task's sweep, if it is one."""
    execution: Execution


def typical(task: TaskResult) -> Execution | None:
    """The execution that a task's link leads to: the first that came out as the task did."""
    return next((each for each in task.executions if each.status == task.status), None)


def verdict_on(run: Run, sources: Sources) -> SuiteVerdict | None:
    """What a kept suite said of this run. Each suite reuses its files, so that is the first one to end after it."""
    if (tape := sources.tape_of(run)) is None:
        return None
    for summary in reversed(sources.results()):
        if summary.kind == "suite" and _ended_after(summary, run):
            with suppress(UnreadableFile):
                for verdict in _verdicts(summary.id, open_data(summary)):
                    if verdict.execution.tape == tape:
                        return verdict
    return None


def runs_of(summary: ResultSummary, data: SuiteResult, sources: Sources) -> list[tuple[Run, SuiteVerdict]]:
    """The runs that a suite's page links to, failures first, unless a later run of the suite has replaced them."""
    if summary.path.parent.parent.resolve() != sources.root.resolve():
        return []  # someone else's result names their files, and not these
    kept = next((each for each in sources.results() if each.id == summary.id), summary)
    linked = {id(typical(task)) for task in data.tasks}
    verdicts = [each for each in _verdicts(summary.id, data) if each.where or id(each.execution) in linked]
    verdicts.sort(key=lambda each: each.execution.status == "passed")
    found = ((sources.tape(each.execution.tape or ""), each) for each in verdicts[:MOST_IN_A_FILE])
    return [(run, verdict) for run, verdict in found if run and _ended_after(kept, run)]


def _verdicts(result_id: str, data: SuiteResult) -> Iterator[SuiteVerdict]:
    for task in data.tasks:
        cells = task.sweep.cells.items() if task.sweep else ()
        yield from (SuiteVerdict(result_id, task.name, None, execution) for execution in task.executions)
        yield from (SuiteVerdict(result_id, task.name, where, execution) for where, execution in cells)


def _ended_after(summary: ResultSummary, run: Run) -> bool:
    return summary.created_ns >= run.steps[0].started_ns
