"""`ls` and `show`."""

from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.loading import load
from runtape_sdk.cli.options import AsJson, From, InRun, ToolsFile, find_replay
from runtape_sdk.cli.output import complain, show, show_json
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.report.listings import render_run, render_runs, render_step
from runtape_sdk.store.catalog import files_in
from runtape_sdk.store.folder import store_root
from runtape_sdk.store.listing import summarise_file


def list_runs(
    source: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A file or folder, or else the store.")
    ] = None,
    limit: Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="Only the latest N.")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the latest last."""
    files = files_in(source)
    found: list[RunSummary] = []
    for file in files[-limit:] if limit else files:
        try:
            found += summarise_file(file)
        except UnreadableFile as error:
            if source and source.is_file():
                raise
            complain(f"Skipped: {error}")
    found = found[-limit:] if limit else found
    if as_json:
        show_json(found)
    elif found:
        show(render_runs(found))
    else:
        print(f"No runs in {source or store_root()}. Add @runtape.trace to your agent, or try `runtape-sdk demo`.")


def show_run_or_step(
    reference: Annotated[
        str | None, typer.Argument(metavar="[REF]", help="A run, a file, a span id or tool:NAME; else the latest run.")
    ] = None,
    source: From = None,
    run: InRun = None,
    tools: ToolsFile = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="For a log that lacks it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps, or one step in full."""
    if reference is None and source is None:
        return _show_run(load(run), as_json)
    point = find_replay(reference or "", source, run, tools, model)
    if point.step is point.run.steps[0] and point.step.kind == "agent":
        return _show_run(point.run, as_json)
    return show_json(point.step) if as_json else show(render_step(point.step))


def _show_run(run: Run, as_json: bool) -> None:
    return show_json(run) if as_json else show(render_run(run))


COMMANDS = {"ls": list_runs, "show": show_run_or_step}
