"""`import` and `export`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.loading import load
from runtape_sdk.api.run_lists import runs_in
from runtape_sdk.capture.exporting import open_exporter, send, spans_of
from runtape_sdk.cli.options import AsJson, ToolsFile, apply_redactions
from runtape_sdk.cli.output import Exit, complain, show, show_json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.report.imports import render_imports
from runtape_sdk.report.terminal import counted, safe
from runtape_sdk.store.catalog import read_paths
from runtape_sdk.store.folder import write_private
from runtape_sdk.store.imported import import_runs
from runtape_sdk.store.importers import Supplied
from runtape_sdk.store.otlp import encode_line


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders of traces or logs.")],
    tools: ToolsFile = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="For a log that lacks it.")] = None,
    redact: Annotated[list[str] | None, typer.Option("--redact", metavar="REGEX", help="Also hide this.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add other tools' traces and logs to the store, and say what they lack for a replay."""
    apply_redactions(redact)
    found, refusals = read_paths(paths, Supplied.of(model, tools))
    if not found:
        raise UnreadableFile("\n".join(refusals) or f"There is no run in {', '.join(map(str, paths))}.")
    for refusal in refusals:
        complain(f"Skipped: {refusal}")
    imported = import_runs(found)
    show_json(imported) if as_json else show(render_imports(imported))


def export_runs(
    references: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Run ids, files or folders; else the latest run.")
    ] = None,
    to: Annotated[
        str | None, typer.Option("--to", metavar="URL", help="A collector; else OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", metavar="FILE", help="Write OTLP JSON lines.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send runs to a collector, or write them to a file, as standard GenAI spans."""
    configured = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if to is None and "://" in os.environ.get("RUNTAPE_OTLP", "") and not output:
        to = os.environ["RUNTAPE_OTLP"]
    if (to and output) or not (to or output or configured):
        raise BadOption("Say where the spans should go, with either --to URL or --output FILE.")
    chosen = runs_in(references, "runs") if references else [load()]
    spans = (span for run in chosen for span in spans_of(run, run.steps))
    if output:
        if output.exists() and any(run.path and output.samefile(run.path) for run in chosen):
            raise BadOption(f"{output} is the file that is being exported. Choose another.")
        try:
            write_private(output, b"", os.O_TRUNC)
            for span in spans:
                write_private(output, encode_line(span, span.resource.attributes))
        except OSError as error:
            raise BadOption(f"Cannot write {output}: {error.strerror or error}.") from error
    elif not send(open_exporter(to), spans):
        complain("The collector did not take the spans. Check its address and OTEL_EXPORTER_OTLP_HEADERS.")
        raise typer.Exit(Exit.COULD_NOT_TELL)
    count = sum(len(run.steps) for run in chosen)
    if as_json:
        return show_json({"runs": [run.id for run in chosen], "spans": count})
    return show(safe(f"Exported {counted(len(chosen), 'run')} as {counted(count, 'span')}."))


COMMANDS = {"import": import_files, "export": export_runs}
