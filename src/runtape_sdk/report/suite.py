"""Renders a suite's result as text, as JUnit XML and as Markdown."""

from collections.abc import Sequence
from functools import partial

from rich.console import Group, RenderableType
from rich.table import Table

from runtape_sdk.core.data import shorten
from runtape_sdk.features.suite.results import Execution, SuiteResult, SweepTable, TaskResult
from runtape_sdk.report.ci import JUnitCase, junit, markdown_facts, markdown_table, markdown_text
from runtape_sdk.report.terminal import bill_rows, bill_text, counted, facts, safe, unbroken
from runtape_sdk.store.folder import store_root

COLUMNS = ("Task", "Model", "Result", "Tokens", "Cost", "Trips", "Time")
_STYLES = {"passed": "green", "failed": "red", "unknown": "yellow", "skipped": "dim"}


def result_text(task: TaskResult) -> str:
    return {"failed": f"failed ({task.failure_class})", "unknown": "could not tell"}.get(task.status, task.status)


def row_of(task: TaskResult) -> list[str]:
    if all(each.status == "unknown" for each in task.executions):
        return [task.name, task.model, result_text(task), "", "", "", ""]
    money = "" if not task.money else f"${task.money:.{4 if task.money >= 0.01 else 6}f}"
    measures = [f"{task.tokens:,.0f}", money, f"{task.round_trips:.4g}", f"{task.seconds:.2f} s"]
    return [task.name, task.model, result_text(task), *measures]


def cell_text(cell: Execution | None) -> str:
    return "-" if cell is None else "ok" if cell.status == "passed" else cell.failure_class or "?"


def sweep_heading(task: str, sweep: SweepTable) -> str:
    return f"{task} survives {sweep.survived} of {counted(len(sweep.cells), 'fault')}"


def headline(result: SuiteResult) -> str:
    if result.dry_run:
        return f"Dry run: {counted(len(result.tasks), 'task')}, none of them run."
    statuses = [task.status for task in result.tasks]
    words = {"passed": "passed", "failed": "failed", "unknown": "could not be told", "skipped": "skipped"}
    counts = ", ".join(f"{statuses.count(status)} {word}" for status, word in words.items() if status in statuses)
    gate = {"passed": "The gate passes", "failed": "The gate fails", "inconclusive": "The gate could not tell"}
    if result.comparison and result.comparison.updated:
        return f"Wrote {result.comparison.baseline}: {counts or 'no task ran'}."
    against = f" against {result.comparison.baseline}" if result.comparison else ""
    return f"{gate[result.verdict]}{against}: {counts or 'no task ran'}."


def remarks(result: SuiteResult) -> list[tuple[str, str]]:
    """Labelled lines: why tasks failed, what has changed, and notes."""
    lines = []
    for task in result.tasks:
        if task.rate:
            lines.append(("Live", f"{task.name}: passed {task.rate}, pass^{task.k} {task.pass_k:.2f}"))
        if task.status == "failed":
            lines.append(("Failed", f"{task.name}: {shorten(task.detail, 600)}"))
        lines += [("Not told", f"{task.name}: {shorten(doubt, 600)}") for doubt in result.doubts(task.name)[:3]]
        lines += [("Note", f"{task.name}: {note}") for note in task.notes]
    if result.comparison:
        gating = not result.comparison.updated
        lines += [("Gate" if each.fails and gating else "Changed", str(each)) for each in result.comparison.changes]
        lines += [("Note", note) for note in result.comparison.notes]
    return lines


def render_suite(result: SuiteResult) -> RenderableType:
    table = _table(*COLUMNS)
    for task in result.tasks:
        table.add_row(*(safe(text, _STYLES[task.status] if i == 2 else "") for i, text in enumerate(row_of(task))))
    parts: list[RenderableType] = [table]
    for task in result.tasks:
        if task.sweep:
            parts += ["", safe(sweep_heading(task.name, task.sweep), "bold"), _sweep(task.sweep)]
    tapes = (
        next((each.tape for each in task.executions if each.status != "passed" and each.tape), None)
        for task in result.tasks
    )
    lines = [
        *remarks(result),
        *(bill_rows(result.bill) if result.bill.samples or result.bill.errors or result.bill.most else []),
    ]
    parts += ["", facts(*lines)] if lines else []
    if paths := [unbroken(f"  {store_root() / tape}") for tape in tapes if tape]:
        parts += ["", safe("Tapes", "dim"), *paths]
    return Group(*parts, "", safe(headline(result), "bold"))


def _sweep(sweep: SweepTable) -> Table:
    table = _table("Step", *sweep.faults)
    for row in sweep.rows:
        cells = (row.cells.get(fault) for fault in sweep.faults)
        table.add_row(safe(row.step), *(safe(cell_text(cell), _STYLES[cell.status] if cell else "") for cell in cells))
    return table


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(column, overflow="fold", justify="right" if column in COLUMNS[3:] else "left")
    return table


def junit_xml(result: SuiteResult) -> str:
    """The result as JUnit XML.

    A case fails when the gate does. A failure that the baseline has too is skipped, as an expected one is.
    """
    tasks = {task.name: task for task in result.tasks}
    return junit(result.name, [_case(result, name, tasks.get(name)) for name in result.names])


def _case(result: SuiteResult, name: str, task: TaskResult | None) -> JUnitCase:
    case = partial(JUnitCase, name, seconds=task.seconds if task else 0)
    if problems := result.problems(name):
        changes = result.comparison.changes if result.comparison else ()
        kind = next((change.kind for change in changes if change.task == name and change.fails), "failed")
        lines = [*problems, *([task.detail] if task and task.detail else [])]
        return case("failure", lines, task.failure_class if task and task.failure_class else kind)
    if doubts := result.doubts(name):
        return case("error", doubts)
    if task and task.status == "failed":
        return case("skipped", [f"No worse than the baseline: {result_text(task)}", task.detail])
    return case("skipped", [task.detail]) if task and task.status == "skipped" else case()


def markdown(result: SuiteResult) -> str:
    rows = [row_of(task) for task in result.tasks]
    columns: Sequence[str] = COLUMNS
    if result.comparison:
        columns = (*COLUMNS, "Baseline")
        rows = [[*row, result.comparison.before.get(row[0], "absent")] for row in rows]
    parts = [
        f"## {markdown_text(result.name)}",
        f"**{markdown_text(headline(result))}**",
        markdown_table(columns, rows),
    ]
    if lines := remarks(result):
        parts.append(markdown_facts(lines))
    for task in result.tasks:
        if sweep := task.sweep:
            cells = ([row.step, *(cell_text(row.cells.get(fault)) for fault in sweep.faults)] for row in sweep.rows)
            parts += [
                f"### {markdown_text(sweep_heading(task.name, sweep))}",
                markdown_table(("Step", *sweep.faults), cells),
            ]
    if result.bill.samples:
        parts.append(f"Bill: {markdown_text(bill_text(result.bill))}")
    return "\n\n".join(parts) + "\n"
