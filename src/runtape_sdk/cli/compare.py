"""The `compare` command, which tries a change on recorded runs and gates on the result."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from runtape_sdk.api.compare import compare
from runtape_sdk.api.store import selected_runs
from runtape_sdk.cli import options
from runtape_sdk.cli.options import Many, SearchFlags, SelectionFlags, flag, with_shared_flags
from runtape_sdk.cli.output import GATE_EXITS, progress_bar, show_result
from runtape_sdk.cli.spending import paying
from runtape_sdk.core.budget import Budget
from runtape_sdk.features.compare.results import FailOn
from runtape_sdk.store.text import read_text

_CHANGE, _GATE, _FILES = "The change (or --model)", "The gate", "Files for CI"
_BUDGET_HELP = (
    "The most model samples to pay for, also with --blame. By default 200, 16 for each decision, and more for --blame."
)


@with_shared_flags
def compare_command(
    flags: SearchFlags,
    which: SelectionFlags,
    runs: Annotated[
        Many, typer.Argument(metavar="[RUNS]...", help="Run ids, files or folders. By default, the store.")
    ] = None,
    prompt: Annotated[
        Path | None, flag("--prompt-file", "The new system prompt, or its template.", "FILE", _CHANGE)
    ] = None,
    old_prompt: Annotated[
        Path | None, flag("--old-prompt-file", "The prompt or template that it replaces.", "FILE", _CHANGE)
    ] = None,
    agent: Annotated[
        str | None, flag("--agent", "Today's code builds each request.", "MODULE:FUNCTION", _CHANGE)
    ] = None,
    arg: Annotated[Many, flag("--arg", "With --agent: one of its arguments.", options.PAIR, _CHANGE)] = None,
    interventions: Annotated[
        Path | None, flag("--interventions", "A JSON list of interventions.", "FILE", _CHANGE)
    ] = None,
    at: Annotated[str | None, flag("--at", "Compare only each run's last call of a tool.", "tool:NAME")] = None,
    blame: Annotated[bool, flag("--blame", "Also find the edits that cause the changes.")] = False,
    smallest_effect: Annotated[
        float, flag("--smallest-effect", "Look for changes of this share of the replies.", "SHARE", _GATE)
    ] = 0.5,
    fail_on: Annotated[
        str, flag("--fail-on", "Which changes fail. unsorted includes broken.", "broken|unsorted|any", _GATE)
    ] = "unsorted",
    junit: Annotated[Path | None, flag("--junit", "Write JUnit XML here.", "FILE", _FILES)] = None,
    markdown: Annotated[Path | None, flag("--markdown", "Write a Markdown summary here.", "FILE", _FILES)] = None,
    budget: Annotated[int | None, flag("--budget", _BUDGET_HELP, "N", "Spending")] = None,
    old_model: Annotated[str | None, flag("--old-model", "Answers for the recorded model.", "NAME", "Reruns")] = None,
    old_base_url: Annotated[
        str | None, flag("--old-base-url", "With --model: the old model's endpoint.", "URL", "Reruns")
    ] = None,
    rate: Annotated[float | None, flag("--requests-per-minute", "Send no faster than this.", "N", "Reruns")] = None,
    scheduler: Annotated[str | None, flag("--scheduler", "Rerun on this Dask cluster.", "ADDRESS", "Reruns")] = None,
) -> None:
    """Show which recorded decisions a new prompt, model or version of the agent changes. No tool runs.

    Exits 1 if a decision is broken, or has changed with no check or label to sort it. Here there is no default check.

    Exits 3 if an outage, the budget or today's agent left decisions without a verdict.
    """
    options.apply_redactions(flags.redact)
    limit = Budget(samples=budget, tokens=flags.max_tokens, money=flags.max_money)
    selection, supplied = which.selection, {"tools": flags.tools, "model": old_model}
    given: Any = selected_runs(runs or None, selection, **supplied) if selection else runs or None
    # What the agent prints must not spoil the result.
    with paying(flags.yes), progress_bar(budget) as progress, contextlib.redirect_stdout(sys.stderr):
        result = compare(
            given,
            **flags.arguments(),
            prompt=read_text(prompt) if prompt else None,
            old_prompt=read_text(old_prompt) if old_prompt else None,
            agent=options.import_object(agent) if agent else None,
            args=options.values_of(arg),
            interventions=options.list_in(interventions, "interventions") if interventions else (),
            old_model=old_model,
            old_base_url=old_base_url,
            at=at,
            budget=limit,
            smallest_effect=smallest_effect,
            fail_on=cast("FailOn", fail_on),
            requests_per_minute=rate,
            scheduler=scheduler,
            tools=flags.tools,
            progress=progress,
        )
        if blame and result.groups and not result.stopped:
            result.blame(budget=limit.after(result.bill), progress=progress)
    show_result(result, flags.as_json)
    if junit:
        result.write_junit(junit)
    if markdown:
        result.write_markdown(markdown)
    if not flags.dry_run:
        raise typer.Exit(GATE_EXITS[result.verdict])
