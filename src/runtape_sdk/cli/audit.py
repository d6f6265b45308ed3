"""The `audit` and `repro` commands, which test a grader and write a script of its failing cases."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.cli import options
from runtape_sdk.cli.options import AsJson, Many, flag
from runtape_sdk.cli.output import progress_bar, show, show_json, show_result
from runtape_sdk.core.errors import BadOption
from runtape_sdk.features.repro.verify import check_inputs
from runtape_sdk.graders import audit, reproduce, verify
from runtape_sdk.jobs import start_call
from runtape_sdk.report.audit import render_script

_WRITING, _RUNNING, _STEP = (
    "Writing the script",
    "Running the script (each implies --run)",
    "Finding a step and its samples",
)


_GRADER = flag("--grader", "Your function that gets a run, and returns true if it passed.", "MODULE:FUNCTION")
Probe = Annotated[
    Many, flag("--probe", "Use only this probe. A probe is one kind of change to a run.", "CODE[/variant]")
]


def audit_grader(
    grader: Annotated[str, _GRADER],
    runs: Annotated[
        Many, typer.Argument(metavar="[RUNS]...", help="Run ids, files or folders. By default, every run in the store.")
    ] = None,
    probe: Probe = None,
    skip: Annotated[Many, flag("--skip", "Leave this probe out.", "CODE[/variant]")] = None,
    action: Annotated[
        Many, flag("--action", "Name a tool that changes something. All others then count as lookups.", "TOOL")
    ] = None,
    limit: Annotated[int | None, flag("--limit", "Change at most this many passing runs.", "N")] = None,
    background: Annotated[
        bool, flag("--background", "Run in the background, and print a job id for `status`.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Test whether a grader notices mistakes that are put into passing runs.

    No model is called, unless the grader calls one.

    Exits with 1 if the grader gets a changed run wrong, with 2 if no run passes, and with 3 if it could not tell.
    """
    arguments: dict[str, Any] = {"grader": grader, "probe": probe, "skip": skip, "actions": action or None}
    arguments |= {"runs": runs or None, "limit": limit}
    if background:
        return show_result(start_call("runtape_sdk.graders:audit", arguments, name=f"audit {grader}"), as_json)
    # What the grader prints must not end up in the JSON.
    with progress_bar(None) as progress, redirect_stdout(sys.stderr):
        result = audit(**arguments, progress=progress)
    show_result(result, as_json)
    raise typer.Exit(result.exit_code)


def write_reproduction(
    subjects: Annotated[
        Many,
        typer.Argument(
            metavar="[WHAT]...",
            help="An audit's id, runs together with --grader, or a step. By default, the latest audit.",
        ),
    ] = None,
    grader: Annotated[str | None, _GRADER] = None,
    probe: Probe = None,
    run: Annotated[bool, flag("--run", "Run the script twice, each time in a fresh virtualenv.")] = False,
    workdir: Annotated[Path | None, flag("--workdir", "The folder for the script and outputs.", "DIR")] = None,
    output: Annotated[Path | None, flag("--output", "Write the script to this file.", "FILE", _WRITING)] = None,
    include: Annotated[
        list[Path] | None, flag("--include", "Also put this file or folder into the script.", "PATH", _WRITING)
    ] = None,
    overwrite: Annotated[
        bool, flag("--overwrite", "Replace the script even if it was edited.", None, _WRITING)
    ] = False,
    script: Annotated[Path | None, flag("--script", "Run this script, and write none.", "FILE", _RUNNING)] = None,
    source: Annotated[Path | None, flag("--source", "Use this patched copy of the grader.", "PATH", _RUNNING)] = None,
    offline: Annotated[
        bool, flag("--offline", "Install the script's packages from local caches only.", None, _RUNNING)
    ] = False,
    background: Annotated[
        bool, flag("--background", "Run in the background, and print a job id for `status`.", None, _RUNNING)
    ] = False,
    timeout: Annotated[float, flag("--timeout", "The most seconds for each run of the script.", "SECONDS")] = 600,
    called: options.Called = None,
    where: options.Where = None,
    never_called: options.NeverCalled = None,
    says: options.Says = None,
    check: options.CheckFunction = None,
    within: options.From = None,
    tools: options.ToolsFile = None,
    model: Annotated[
        str | None,
        flag("--model", "Take the cached samples of this model, if they were drawn with --model.", "NAME", _STEP),
    ] = None,
    base_url: Annotated[
        str | None,
        flag(
            "--base-url", "Take the cached samples of this endpoint, if they were drawn with --base-url.", "URL", _STEP
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a standalone script that reproduces the failing cases.

    The script scores them again, and needs neither runtape-sdk nor a model. For a step, a reply is bad by default if it
    makes the recorded call again.

    With --run, exits with 1 if the two outputs differ or a case still fails under --source, and with 3 if the script
    did not finish or gave no verdicts.
    """
    written = None
    if script is None:
        with redirect_stdout(sys.stderr):
            chosen = options.check_from(called, where, never_called, says, check)
            subject: Any = subjects[0] if subjects and len(subjects) == 1 else subjects or None
            if within and grader:
                subject = subject or within
            elif isinstance(subject, str) and not grader and (within or tools or model):
                subject = options.find_replay(subject, within, None, tools, model)
            written = reproduce(
                subject,
                grader=grader,
                check=check or chosen,
                model=model,
                base_url=base_url,
                probe=probe,
                output=output,
                workdir=workdir,
                include=include or (),
                overwrite=overwrite,
            )
        if not (run or source or offline or background):
            return show_result(written, as_json)
        script, probe = written.data.path, None
        if not as_json:
            show(render_script(written.data, advise=False))
            print()
    elif subjects or grader or output or include or overwrite or called or never_called or says or check:
        raise BadOption("--script runs a script as it is, so leave out what says how to write one.")

    check_inputs(script, source, timeout)
    arguments: dict[str, Any] = {"script": script, "probe": probe, "source": source, "offline": offline}
    arguments |= {"workdir": workdir, "timeout": timeout}
    if background:
        return show_result(start_call("runtape_sdk.graders:verify", arguments, name=f"repro {script}"), as_json)
    with progress_bar(None) as progress:
        result = verify(**arguments, progress=progress)
    show_json(result.data.model_dump() | {"written": written.data if written else None}) if as_json else show(result)
    raise typer.Exit(result.exit_code)
