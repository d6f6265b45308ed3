"""Runs, steps and kept results."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from runtape_sdk.core.data import compact, get_at, shorten
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, RunSummary, Step
from runtape_sdk.report.events import events_of
from runtape_sdk.report.terminal import facts, safe
from runtape_sdk.store.results import ResultSummary
from runtape_sdk.wire.formats import FORMATS

_KIND_STYLES = {"agent": "bold", "model": "cyan", "tool": "green"}


def render_runs(runs: Sequence[RunSummary]) -> RenderableType:
    table = listing("Run", "Started", "Name", "Model calls", "Tool calls", "Status")
    for run in runs:
        counts = ("-" if count is None else count for count in (run.model_calls, run.tool_calls))
        status = safe(run.status, "" if run.status == "ok" else "red")
        table.add_row(*map(safe, (run.id[:12], _when(run.started_ns) or "-", run.name, *counts)), status)
    return table


def render_results(results: Sequence[ResultSummary]) -> RenderableType:
    table = listing("Result", "Kept", "Kind", "Verdict", "Finding")
    for each in results:
        cells = (each.id[:12], _when(each.created_ns), each.kind, each.verdict, shorten(each.headline, 120))
        table.add_row(*map(safe, cells))
    return table


def render_run(run: Run) -> RenderableType:
    table = listing("Span", "Kind", "Step")
    depths: dict[str | None, int] = {}
    for step in run.steps:
        depth = depths[step.span_id] = depths.get(step.parent_id, -1) + 1
        line = safe(_line(step))
        if events := events_of(step):
            line.append(safe(f"  [{', '.join(event.mark for event in events)}]", "yellow"))
        table.add_row(safe(step.span_id), safe("  " * depth + step.kind, _KIND_STYLES[step.kind]), line)
    heading = facts(
        ("Run", f"{run.id}  {run.name}"),
        ("Started", _when(run.steps[0].started_ns)),
        ("File", run.path),
        ("Metadata", shorten(compact(run.metadata), 200) if run.metadata else None),
        *(("Damaged", problem) for problem in run.problems),
    )
    return Group(heading, "", table)


def with_sources(heading: RenderableType, steps: Sequence[Step], source_of: Callable[[Step], str]) -> RenderableType:
    """The steps of a run that was played again, each with what answered it."""
    table = listing("Span", "Kind", "From", "Step")
    for step in steps:
        source = source_of(step)
        style = "dim" if source == "tape" else "bold"
        table.add_row(safe(step.span_id), step.kind, safe(source, style), safe(_line(step)))
    return Group(heading, "", table) if steps else heading


def render_step(step: Step) -> RenderableType:
    wire = FORMATS.get(step.endpoint.format) if step.endpoint else None
    request = step.arguments
    heading = facts(
        ("Step", f"{step.span_id}  {step.kind}  {step.name}"),
        ("Endpoint", step.endpoint and step.endpoint.base_url),
        ("Arguments", None if wire else _in_full(request)),
        ("Result", None if wire or step.result is None else _in_full(step.result)),
        ("Error", step.error),
        ("Note", None if step.finished else "This step started, and its end is not on record."),
        ("Note", "Secrets in this step were replaced by placeholders." if step.redacted else None),
        *(("Note", event.sentence) for event in events_of(step)),
        *(("Note", note) for note in step.notes),
        *(("Lacks", lack) for lack in step.missing),
    )
    parts: list[RenderableType] = [heading]
    for slot in wire.slots(request) if wire and isinstance(request, dict) else ():
        content = get_at(request, slot.path)
        parts += [
            "",
            safe(slot.label, "bold"),
            safe("[attachment]" if slot.form == "attachment" else _in_full(content)),
        ]
    if step.reply:
        lines = [step.reply.text, *(f"{c.name}({c.malformed or compact(c.arguments)})" for c in step.reply.calls)]
        parts += ["", safe("reply", "bold cyan"), *map(safe, filter(None, lines))]
    return Group(*parts)


def listing(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(column, no_wrap=column not in ("Name", "Step", "Finding"), overflow="fold")
    return table


def _line(step: Step) -> str:
    if step.kind == "model":
        called, outcome = step.name, str(step.reply or "no reply")
    else:
        called = str(ToolCall.parse(step.name, step.arguments))
        outcome = shorten(" ".join((step.result if isinstance(step.result, str) else compact(step.result)).split()), 60)
    return f"{called} -> {shorten(step.error, 120) if step.error else outcome if step.finished else 'never ended'}"


def _in_full(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _when(nanoseconds: int) -> str | None:
    return f"{datetime.fromtimestamp(nanoseconds / 1e9):%Y-%m-%d %H:%M:%S}" if nanoseconds else None
