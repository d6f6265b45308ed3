"""A resumed run: where it came from, and what answered each step."""

from rich.console import RenderableType

from runtape_sdk.core.data import compact, shorten
from runtape_sdk.core.resumed import Resumed
from runtape_sdk.report.listings import with_sources
from runtape_sdk.report.terminal import bill_text, facts
from runtape_sdk.store import names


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
        ("Dry run, about" if run.dry_run else "Bill", bill_text(run.bill)),
    )
    return with_sources(heading, run.steps[1:], lambda step: step.attributes.get(names.SOURCE, ""))
