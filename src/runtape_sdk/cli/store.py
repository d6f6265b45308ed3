"""The commands that read and maintain the store: ls, show, label, grep, results, status, import, export and prune."""

import os
from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.store import label, load, load_result, prune, results, runs_in, search_selected
from runtape_sdk.capture.exporting import open_exporter, send, spans_of
from runtape_sdk.cli.options import (
    AsJson,
    From,
    InRun,
    Many,
    SelectionFlags,
    ToolsFile,
    apply_redactions,
    find_replay,
    flag,
    with_shared_flags,
)
from runtape_sdk.cli.output import Exit, complain, show, show_json, show_result
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.jobs import list_jobs, load_job
from runtape_sdk.report.kinds import KINDS
from runtape_sdk.report.runs import render_labels, render_run, render_runs, render_step
from runtape_sdk.report.store import render_imports, render_jobs, render_matches, render_results
from runtape_sdk.report.terminal import counted, safe, visible
from runtape_sdk.store import catalog
from runtape_sdk.store.folder import store_root, write_private
from runtape_sdk.store.imported import import_runs
from runtape_sdk.store.importers import Supplied
from runtape_sdk.store.otlp import encode_line

_USUAL_ROWS = 50


@with_shared_flags
def list_runs(
    which: SelectionFlags,
    source: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A file or folder of runs or logs. By default, the store.")
    ] = None,
    limit: Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="List only the latest N.")] = None,
    everything: Annotated[
        bool, flag("--all", f"List every run, as --json does, not the latest {_USUAL_ROWS}.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the recorded runs, with the latest last."""

    def skipped(problem: str) -> None:
        if source and source.is_file():
            raise UnreadableFile(problem)
        complain(f"Skipped: {problem}")

    selection, rows = which.selection, limit or (None if everything or as_json else _USUAL_ROWS)
    found = catalog.list_runs(source, selection, rows and rows + 1, skipped)  # one more tells whether there are others
    shown = found[-(rows or 0) :]
    if as_json:
        show_json(shown)
    elif shown:
        show(render_runs(shown))
        if len(found) > len(shown) and not limit:
            print(f"These are the latest {rows}. For more, give --limit N, --all or a selection such as --since 2h.")
    elif selection:
        print(visible(f"No run in {source or store_root()} fits the selection: {selection}."))
    else:
        print(f"No runs in {source or store_root()}. Add @runtape.trace to your agent, or try `runtape-sdk demo`.")


def label_run(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run's id, a prefix of one, or the id of the OpenTelemetry trace around the run."
        ),
    ],
    passed: Annotated[
        bool | None, flag("--passed/--failed", "Give the run this verdict. Of several verdicts, the latest counts.")
    ] = None,
    note: Annotated[str | None, flag("--note", "Attach this note about what was right or wrong.", "TEXT")] = None,
    as_json: AsJson = False,
) -> None:
    """Attach a verdict or a note to a run, and show all its labels."""
    label(run, passed=passed, note=note)
    labelled = load(load(run).id) if catalog.is_path(run) else load(run)
    if as_json:
        return show_json({"run_id": labelled.id, "passed": labelled.passed, "labels": labelled.labels})
    return show(render_labels(labelled))


def show_run_or_step(
    reference: Annotated[
        str | None,
        typer.Argument(metavar="[REF]", help="A run's id, a file, a span id or tool:NAME. By default, the latest run."),
    ] = None,
    source: From = None,
    run: InRun = None,
    tools: ToolsFile = None,
    model: Annotated[str | None, flag("--model", "Name the model, for a log that does not.", "NAME")] = None,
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


@with_shared_flags
def grep_runs(
    which: SelectionFlags,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What to look for: words, an id, an address or a number.")
    ],
    source: From = None,
    run: InRun = None,
    regex: Annotated[bool, typer.Option("--regex", "-E", help="Read TEXT as a regular expression.")] = False,
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Match upper and lower case alike.")] = False,
    everything: Annotated[bool, flag("--all", "List every mention, not ten of each kind.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show where a text entered each run, and which calls then used it.

    Exits with 0 whether or not the text is found.
    """
    within = find_replay(str(source.absolute()), None, run, None, None).run if source and run else source or run
    found = search_selected(text, within, which.selection, regex=regex, ignore_case=ignore_case)
    show_json(found) if as_json else show(render_matches(found, everything))


def list_or_show_results(
    reference: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A result to show: its id, a prefix of that, or its file.")
    ] = None,
    run: Annotated[str | None, flag("--run", "List only the results about this run.", "ID")] = None,
    kind: Annotated[str | None, flag("--kind", f"List only one kind: {', '.join(KINDS)}.", "KIND")] = None,
    limit: Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="List only the latest N.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the results of earlier commands, or show one again."""
    if reference is not None:
        kept = load_result(reference)
        return show_result(kept, as_json)
    found = results(run, kind=kind)[-(limit or 0) :]
    if as_json:
        return show_json(found)
    if found:
        return show(render_results(found))
    such = " such" if run or kind else ""
    return print(f"No{such} results in {store_root()}. `ablate`, `fix`, `patch` and `diff` keep theirs there.")


def show_status(
    reference: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A job's id. Leave it out to list the jobs.")
    ] = None,
    wait: Annotated[float, flag("--wait", "Wait at most this long for the job to end.", "SECONDS")] = 0,
    cancel: Annotated[bool, flag("--cancel", "Stop the job. What it has paid for is kept.")] = False,
    as_json: AsJson = False,
) -> None:
    """List background jobs, or follow or cancel one.

    Exits with the job's own code, or with 3 if the job is still running, has died or was cancelled.
    """
    if reference is None:
        if wait or cancel:
            raise BadOption("Say which job. `runtape-sdk status` lists them.")
        jobs = [job.data for job in list_jobs()]
        return show_json(jobs) if as_json else show(render_jobs(jobs) if jobs else "No job has been started.")
    job = load_job(reference)
    job = job.cancel() if cancel else job.wait(wait)
    show_result(job, as_json)
    if cancel and job.data.state != "running":
        raise typer.Exit(Exit.DONE)
    raise typer.Exit(Exit.COULD_NOT_TELL if job.data.exit_code is None else job.data.exit_code)


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders of traces or logs.")],
    tools: ToolsFile = None,
    model: Annotated[str | None, flag("--model", "Name the model, for a log that does not.", "NAME")] = None,
    redact: Annotated[Many, flag("--redact", "Also hide text that matches this pattern.", "REGEX")] = None,
    as_json: AsJson = False,
) -> None:
    """Add other tools' traces and logs to the store, and say what they lack for a replay."""
    apply_redactions(redact)
    found, refusals = catalog.read_paths(paths, Supplied.of(model, tools))
    if not found:
        raise UnreadableFile("\n".join(refusals) or f"There is no run in {', '.join(map(str, paths))}.")
    for refusal in refusals:
        complain(f"Skipped: {refusal}")
    imported = import_runs(found)
    show_json(imported) if as_json else show(render_imports(imported))


def export_runs(
    references: Annotated[
        Many, typer.Argument(metavar="[RUN]...", help="Run ids, files or folders. By default, the latest run.")
    ] = None,
    to: Annotated[
        str | None,
        flag(
            "--to",
            "Send to this collector. By default, the address in RUNTAPE_OTLP or OTEL_EXPORTER_OTLP_ENDPOINT.",
            "URL",
        ),
    ] = None,
    output: Annotated[Path | None, flag("--output", "Write OTLP JSON lines to this file instead.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Send runs to an OpenTelemetry collector, or write them as GenAI spans.

    Exits with 3 if the collector does not take them.
    """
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


def prune_runs(
    older_than: Annotated[
        str | None,
        flag("--older-than", "Remove runs that were last written longer ago than this, such as 12h, 30d or 8w.", "AGE"),
    ] = None,
    keep: Annotated[
        int | None,
        flag("--keep", "Keep the latest N runs and the latest N replays. By itself, this removes all the others.", "N"),
    ] = None,
    unfinished: Annotated[
        bool,
        flag(
            "--unfinished", "Also remove runs that cannot be read, or that have not finished and so could be recovered."
        ),
    ] = False,
    clear_cache: Annotated[bool, flag("--clear-cache", "Empty the cache of samples that were paid for.")] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Remove nothing, and show what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old runs from the store, with their attachments and kept results."""
    pruned = prune(older_than=older_than, keep=keep, unfinished=unfinished, clear_cache=clear_cache, dry_run=dry_run)
    return show_result(pruned, as_json)
