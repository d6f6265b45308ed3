"""Renders runs and their steps as text, whether recorded, resumed or recovered."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from runtape_sdk.core.data import compact, get_at, one_line, shorten
from runtape_sdk.core.recovered import Recovered
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.resumed import Resumed
from runtape_sdk.core.run import Run, RunSummary, Step
from runtape_sdk.report.terminal import bill_rows, facts, listing, safe, when
from runtape_sdk.store import names
from runtape_sdk.store.names import APPROXIMATED
from runtape_sdk.store.unsent import unsent_after
from runtape_sdk.wire.formats import wire_of

_ANSWERED_BY = {
    "script": "A script gave this reply, not the model that it names.",
    "stub": "A stub gave this result, and the tool did not run.",
    "intervention": "An intervention gave this result.",
    "user": "This result was given by hand, in a recovery.",
}
_WIDEST_NAME = 20  # that has a column of its own in a listing
_VERDICTS = {True: "passed", False: "failed", None: "note"}
_ALARMS = {"Status": ("error", "unfinished"), "Label": ("failed",)}
_KIND_STYLES = {"agent": "bold", "model": "cyan", "tool": "green"}


class Event(NamedTuple):
    mark: str
    sentence: str


def events_of(step: Step) -> list[Event]:
    """What happened to a step besides its result: faults, retries, a recovery, or an answer that was not real."""
    faults, source = step.attributes.get(names.FAULTS), str(step.attributes.get(names.SOURCE))
    kinds = dict.fromkeys(map(str, faults)) if isinstance(faults, list | tuple) else {}
    events = [Event(f"fault: {kind}", f"A fault was injected: {kind}.") for kind in kinds]
    if step.attributes.get(names.PAUSED):
        events.append(Event("paused", "It paused for a person's approval."))
    if step.retries:
        events.append(Event("retried", f"It was tried again, after: {'; '.join(map(str, step.retries))}"))
    if step.recovery:
        did = "carried this run on" if step.parent_id is None else "made this step"
        events.append(Event(f"recovery {step.recovery}", f"Recovery {step.recovery} {did}."))
    if source in _ANSWERED_BY:
        events.append(Event("by hand" if source == "user" else source, _ANSWERED_BY[source]))
    return events


def render_runs(runs: Sequence[RunSummary]) -> RenderableType:
    """A listing. A column that would be empty is left out, and a name that all runs share is said once."""
    shared_name = runs[0].name if len(runs) > 1 and len({run.name for run in runs}) == 1 else None
    this_year = f"{date.today().year}-"
    columns: dict[str, list[str]] = {
        "Run": [run.id[:12] for run in runs],
        "Started": [(when(run.started_ns) or "-")[:16].removeprefix(this_year) for run in runs],
        "Name": [] if shared_name else [run.name for run in runs],
        "Turn": [f"{shorten(run.conversation, 13)} #{run.turn or '?'}" if run.conversation else "" for run in runs],
        "Model/tool": ["-" if run.model_calls is None else f"{run.model_calls}/{run.tool_calls}" for run in runs],
        "Status": [run.status for run in runs],
        "Label": [_VERDICTS[run.passed] if run.labels else "" for run in runs],
        "Input": [shorten(run.input, 70) for run in runs],
    }
    if max(map(len, columns["Name"]), default=0) > _WIDEST_NAME:
        pairs = zip(columns.pop("Name"), columns.pop("Input"), strict=True)
        columns["Name and input"] = [f"{name}\n{said}".strip() for name, said in pairs]
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = listing(*shown, wrapped=list(columns)[-1])
    for row in zip(*shown.values(), strict=True):
        styles = ("red" if cell in _ALARMS.get(heading, ()) else "" for heading, cell in zip(shown, row, strict=True))
        table.add_row(*map(safe, row, styles))
    return Group(safe(f"Runs of {shared_name}", "dim"), table) if shared_name else table


def render_labels(run: Run) -> RenderableType:
    return facts(("Run", f"{run.id}  {run.name}"), ("Conversation", run.conversation), *_label_rows(run))


def _label_rows(run: Run) -> list[tuple[str, str]]:
    said = (
        (each.time.astimezone(), _VERDICTS[each.passed], f": {each.note}" if each.note else "") for each in run.labels
    )
    return [("Label", f"{time:%Y-%m-%d %H:%M}  {verdict}{note}") for time, verdict, note in said]


def render_run(run: Run) -> RenderableType:
    table = listing("Span", "Kind", "Step", wrapped="Step")
    depths: dict[str | None, int] = {}
    for step in run.steps:
        depth = depths[step.span_id] = depths.get(step.parent_id, -1) + 1
        line = safe(_line(step))
        if node := step.attributes.get(names.NODE):
            line = Text.assemble(safe(f"{node}: ", "dim"), line, overflow="fold")
        if events := events_of(step):
            line.append(safe(f"  [{', '.join(event.mark for event in events)}]", "yellow"))
        table.add_row(safe(step.span_id), safe("  " * depth + step.kind, _KIND_STYLES[step.kind]), line)
        for label, text in _unsent(step):
            table.add_row("", "", safe(f"{label}: {shorten(one_line(text), 200)}"))
    heading = facts(
        ("Run", f"{run.id}  {run.name}"),
        ("Started", when(run.steps[0].started_ns)),
        ("Conversation", run.conversation),
        ("Trace", run.steps[0].attributes.get(names.ENCLOSING_TRACE)),
        ("File", run.path),
        ("Metadata", shorten(compact(run.metadata), 200) if run.metadata else None),
        *_label_rows(run),
        *(("Damaged", problem) for problem in run.problems),
    )
    return Group(heading, "", table)


def render_step(step: Step) -> RenderableType:
    wire = wire_of(step)
    request = step.arguments
    heading = facts(
        ("Step", f"{step.span_id}  {step.kind}  {step.name}"),
        ("Node", step.attributes.get(names.NODE)),
        ("Endpoint", step.endpoint and step.endpoint.base_url),
        ("Arguments", None if wire else _in_full(request)),
        ("Result", None if wire or step.result is None else _in_full(step.result)),
        ("Error", step.error),
        ("Note", None if step.finished else "This step started, and its end is not on record."),
        ("Note", "Secrets in this step were replaced by placeholders." if step.redacted else None),
        *(("Note", event.sentence) for event in events_of(step)),
        *(("Note", note) for note in step.notes),
        *(("Differs", how) for how in step.attributes.get(APPROXIMATED, ())),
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
    for label, text in _unsent(step):
        parts += ["", safe(f"{label}, after this step", "bold"), safe(text)]
    return Group(*parts)


def _unsent(step: Step) -> Iterator[tuple[str, str]]:
    """The label and the text of each part of the messages that followed the step, and are in no request."""
    for message in unsent_after(step):
        for part in message.parts:
            yield part.label, "[attachment]" if part.slot.form == "attachment" else _in_full(part.value)
        if not message.parts:
            yield "message", _in_full(message.item)


def render_resumed(run: Resumed) -> RenderableType:
    origin, root = run.origin, run.steps[0] if run.steps else None
    finished = root if root and not run.stopped else None
    how = f"live from step {origin.span_id}" if origin.live else "offline"
    heading = facts(
        ("Run", f"{run.id}  {run.name}" if root else None),
        ("Origin", f"{origin.run_id}, {how}"),
        *(("Changed", shorten(compact(edit.model_dump(exclude_none=True)), 200)) for edit in origin.interventions),
        ("Returned", shorten(compact(finished.result), 400) if finished and not finished.error else None),
        ("Raised", finished and finished.error),
        ("Stopped", run.stopped),
        *(("Note", note) for note in run.notes),
        *bill_rows(run.bill),
    )
    return _with_sources(heading, run.steps[1:], lambda step: step.attributes.get(names.SOURCE, ""))


def render_recovered(run: Recovered) -> RenderableType:
    root = run.steps[0]
    heading = facts(
        ("Run", f"{run.id}  {run.name}"),
        ("Recovery", str(run.recoveries)),
        ("Returned", None if root.error else shorten(compact(root.result), 400)),
        ("Raised", root.error),
        *(("Note", note) for note in run.notes),
    )

    def source_of(step: Step) -> str:
        return step.attributes.get(names.SOURCE, "live") if step.recovery == run.recoveries else "tape"

    return _with_sources(heading, run.steps[1:], source_of)


def render_unfinished(runs: Sequence[Run]) -> RenderableType:
    if not runs:
        return "No run is waiting to be recovered."
    table = listing("Run", "Agent", "Steps", "State", wrapped="Agent")
    for run in runs:
        agent = run.steps[0].attributes.get(names.FUNCTION, run.name)
        table.add_row(safe(run.id), safe(agent), str(sum(step.finished for step in run.steps)), str(run.failure))
    return Group(table, "", "Go on with one: runtape-sdk recover RUN --agent MODULE:FUNCTION")


def _with_sources(heading: RenderableType, steps: Sequence[Step], source_of: Callable[[Step], str]) -> RenderableType:
    """The steps of a run that was played again, each with what answered it."""
    table = listing("Span", "Kind", "From", "Step", wrapped="Step")
    for step in steps:
        source = source_of(step)
        style = "dim" if source == "tape" else "bold"
        table.add_row(safe(step.span_id), step.kind, safe(source, style), safe(_line(step)))
    return Group(heading, "", table) if steps else heading


def _line(step: Step) -> str:
    if step.kind == "model":
        called, outcome = step.name, str(step.reply or "no reply")
    else:
        called = str(ToolCall.parse(step.name, step.arguments))
        outcome = shorten(" ".join((step.result if isinstance(step.result, str) else compact(step.result)).split()), 60)
    return f"{called} -> {shorten(step.error, 120) if step.error else outcome if step.finished else 'never ended'}"


def _in_full(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
