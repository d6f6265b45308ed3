"""Writes what a CI system reads: JUnit XML, and Markdown in which recorded text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from runtape_sdk.core.data import one_line
from runtape_sdk.report.terminal import visible

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~!@$:]")
_MENTION = re.compile(r"(?<=[@#])(?=\w)")


class JUnitCase(NamedTuple):
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    """None for one that passed."""
    lines: Sequence[str] = ()
    """Why it did not pass. The first is the message."""
    failure_type: str = "failed"
    seconds: float = 0.0


def junit(name: str, cases: Sequence[JUnitCase]) -> str:
    suite = ElementTree.Element("testsuite", name=_xml(name))
    for each in cases:
        seconds = f"{each.seconds:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=_xml(name), name=_xml(each.name), time=seconds)
        if each.outcome:
            element = ElementTree.SubElement(case, each.outcome, message=_xml(each.lines[0]))
            element.text = _xml("\n".join(each.lines))
            if each.outcome == "failure":
                element.set("type", _xml(each.failure_type))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {total: str(len(suite.findall(path))) for total, path in counts.items()}
    totals["time"] = f"{sum(each.seconds for each in cases):.3f}"
    suite.attrib |= totals
    root = ElementTree.Element("testsuites", {total: totals[total] for total in totals if total != "skipped"})
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", visible(text))


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(markdown_text, columns), ["---"] * len(columns), *(map(markdown_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_facts(rows: Iterable[tuple[str, str | None]]) -> str:
    """Labelled lines. A row whose value is None is left out."""
    return "\n".join(f"- **{label}** {markdown_text(line)}" for label, line in rows if line is not None)


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(lambda found: f"\\{found[0]}", one_line(visible(text)))
    # GitHub finds @names and #numbers after it has removed the backslashes. A zero-width space stops it.
    return _MENTION.sub("&#8203;", escaped)
