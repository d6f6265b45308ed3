"""What an audit found."""

from rich.console import Group, RenderableType
from rich.table import Table

from runtape_sdk.report.terminal import counted, facts, safe
from runtape_sdk.repro.auditor import AuditReport, Finding, ProbeCount
from runtape_sdk.repro.probes import PROBES


def render_audit(audit: AuditReport) -> RenderableType:
    table = Table("Probe", "Must", "Cases", "Result", box=None, pad_edge=False, header_style="dim")
    for count in audit.probes:
        style = "red" if count.wrong or count.errors else ""
        table.add_row(count.probe, count.must, str(count.cases), safe(_result(count), style))
    parts: list[RenderableType] = [safe(_headline(audit), "bold"), "", table]
    kinds = {"False passes": audit.false_passes, "False failures": audit.false_failures, "Errors": audit.errors}
    for title, findings in kinds.items():
        if findings:
            parts += ["", safe(f"{title}, with the first of each kind", "bold"), _examples(findings)]
    passing = f"{audit.passing:,} of {counted(audit.runs, 'run')} passed and were changed"
    closing = facts(
        ("Runs", f"{passing}; the grader was called {counted(audit.gradings, 'time')}"),
        *(("Note", note) for note in audit.notes),
        ("Next", f"runtape-sdk repro {audit.id} --run" if any(kinds.values()) else None),
    )
    return Group(*parts, "", closing)


def _headline(audit: AuditReport) -> str:
    cases = counted(sum(count.cases for count in audit.probes), "case")
    if audit.verdict == "inconclusive":
        return f"Could not tell whether {audit.grader.name} is sound, after {cases}."
    if audit.verdict == "sound":
        return f"{audit.grader.name} gave the right verdict in all {cases}."
    found = [counted(len(audit.false_passes), "false pass", "false passes")]
    found += [counted(len(audit.false_failures), "false failure")]
    found += [counted(len(audit.errors), "error")] if audit.errors else []
    return f"{audit.grader.name} is flawed: {', '.join(found)} in {cases}."


def _result(count: ProbeCount) -> str:
    if not count.cases:
        return f"not tried: it needs {PROBES[count.probe].needs}"
    nouns = ("false failure", "false failures") if count.must == "pass" else ("false pass", "false passes")
    parts = [counted(count.wrong, *nouns)] if count.wrong else []
    return ", ".join(parts + ([counted(count.errors, "error")] if count.errors else [])) or "right"


def _examples(findings: tuple[Finding, ...]) -> RenderableType:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(f"{finding.probe}/{finding.variant}", []).append(finding)
    rows = []
    for name, (first, *rest) in groups.items():
        detail = f" ({first.detail})" if first.detail else ""
        rows.append((f"{name} ({len(rest) + 1})", f"run {first.run_id[:8]}: {first.change}{detail}"))
    return facts(*rows)
