"""A recovered run, and the runs that wait for a recovery."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from runtape_sdk.core.data import compact, shorten
from runtape_sdk.core.recovered import Recovered
from runtape_sdk.core.run import Run
from runtape_sdk.report.listings import _line, _table
from runtape_sdk.report.terminal import facts, safe
from runtape_sdk.store import names


def render_recovered(run: Recovered) -> RenderableType:
    root = run.steps[0]
    heading = facts(
        ("Run", f"{run.id}  {run.name}"),
        ("Recovery", str(run.recoveries)),
        ("Returned", None if root.error else shorten(compact(root.result), 400)),
        ("Raised", root.error),
        *(("Note", note) for note in run.notes),
    )
    table = _table("Span", "Kind", "From", "Step")
    for step in run.steps[1:]:
        source = step.attributes.get(names.SOURCE, "live") if step.recovery == run.recoveries else "tape"
        table.add_row(
            safe(step.span_id), step.kind, safe(source, "dim" if source == "tape" else "bold"), safe(_line(step))
        )
    return Group(heading, "", table) if table.rows else heading


def render_unfinished(runs: Sequence[Run]) -> RenderableType:
    if not runs:
        return "No run is waiting to be recovered."
    table = _table("Run", "Agent", "Steps", "State")
    for run in runs:
        agent = run.steps[0].attributes.get(names.FUNCTION, run.name)
        table.add_row(safe(run.id), safe(agent), str(sum(step.finished for step in run.steps)), str(run.failure))
    return Group(table, "", "Go on with one: runtape-sdk recover RUN --agent MODULE:FUNCTION")
