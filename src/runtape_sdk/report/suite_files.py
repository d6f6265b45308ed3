"""A suite's result for CI: JUnit XML and a Markdown summary."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from runtape_sdk.harness.results import SuiteResult, TaskResult
from runtape_sdk.report.suites import COLUMNS, cell_text, headline, remarks, result_text, row_of, sweep_heading
from runtape_sdk.report.terminal import bill_text, visible

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~!@$:]")


def junit_xml(result: SuiteResult) -> str:
    """A case fails when the gate does. A failure that the baseline has too is skipped, as an expected one is."""
    suite = ElementTree.Element("testsuite", name=_xml(result.name))
    tasks = {task.name: task for task in result.tasks}
    for name in result.names:
        task = tasks.get(name)
        seconds = f"{task.seconds if task else 0:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=_xml(result.name), name=_xml(name), time=seconds)
        if verdict := _verdict(result, name, task):
            tag, lines = verdict
            element = ElementTree.SubElement(case, tag, message=_xml(lines[0]))
            element.text = _xml("\n".join(lines))
            if tag == "failure":
                changes = result.comparison.changes if result.comparison else ()
                kind = next((change.kind for change in changes if change.task == name and change.fails), "failed")
                element.set("type", _xml(task.failure_class if task and task.failure_class else kind))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {name: str(len(suite.findall(path))) for name, path in counts.items()}
    totals["time"] = f"{sum(task.seconds for task in result.tasks):.3f}"
    suite.attrib |= totals
    root = ElementTree.Element("testsuites", {name: totals[name] for name in totals if name != "skipped"})
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _verdict(result: SuiteResult, name: str, task: TaskResult | None) -> tuple[str, list[str]] | None:
    if problems := result.problems(name):
        return "failure", [*problems, *([task.detail] if task and task.detail else [])]
    if doubts := result.doubts(name):
        return "error", doubts
    if task and task.status == "failed":
        return "skipped", [f"No worse than the baseline: {result_text(task)}", task.detail]
    return ("skipped", [task.detail]) if task and task.status == "skipped" else None


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", visible(text))


def markdown(result: SuiteResult) -> str:
    rows = [row_of(task) for task in result.tasks]
    columns: Sequence[str] = COLUMNS
    if result.comparison:
        columns = (*COLUMNS, "Baseline")
        rows = [[*row, result.comparison.before.get(row[0], "absent")] for row in rows]
    parts = [f"## {_text(result.name)}", f"**{_text(headline(result))}**", _table(columns, rows)]
    if lines := remarks(result):
        parts.append("\n".join(f"- **{label}** {_text(line)}" for label, line in lines))
    for task in result.tasks:
        if sweep := task.sweep:
            cells = ([row.step, *(cell_text(row.cells.get(fault)) for fault in sweep.faults)] for row in sweep.rows)
            parts += [f"### {_text(sweep_heading(task.name, sweep))}", _table(("Step", *sweep.faults), cells)]
    if result.bill.samples:
        parts.append(f"Bill: {_text(bill_text(result.bill))}")
    return "\n\n".join(parts) + "\n"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_text, columns), ["---"] * len(columns), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(visible(text).split()))
