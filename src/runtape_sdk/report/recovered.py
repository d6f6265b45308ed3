"""A recovered run, and the runs that wait for a recovery."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from runtape_sdk.core.data import compact, shorten
from runtape_sdk.core.recovered import Recovered
from runtape_sdk.core.run import Run, Step
from runtape_sdk.report.listings import listing, with_sources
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

    def source_of(step: Step) -> str:
        return step.attributes.get(names.SOURCE, "live") if step.recovery == run.recoveries else "tape"

    return with_sources(heading, run.steps[1:], source_of)


def render_unfinished(runs: Sequence[Run]) -> RenderableType:
    if not runs:
        return "No run is waiting to be recovered."
    table = listing("Run", "Agent", "Steps", "State")
    for run in runs:
        agent = run.steps[0].attributes.get(names.FUNCTION, run.name)
        table.add_row(safe(run.id), safe(agent), str(sum(step.finished for step in run.steps)), str(run.failure))
    return Group(table, "", "Go on with one: runtape-sdk recover RUN --agent MODULE:FUNCTION")
