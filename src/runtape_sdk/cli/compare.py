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

_CHANGE, _GATE, _FILES = "The change to try (or give --model)", "The gate", "Files for CI"
_BUDGET_HELP = (
    "The most model samples to pay for, also with --blame. By default 200, 16 for each decision, and more for --blame."
)


@with_shared_flags
def compare_command(
    flags: SearchFlags,
    which: SelectionFlags,
    runs: Annotated[
        Many, typer.Argument(metavar="[RUNS]...", help="Run ids, files or folders. By default, every run in the store.")
    ] = None,
    prompt: Annotated[
        Path | None,
        flag("--prompt-file", "Try the system prompt, or the prompt template, in this file.", "FILE", _CHANGE),
    ] = None,
    old_prompt: Annotated[
        Path | None,
        flag(
            "--old-prompt-file",
            "The prompt or template that the new one replaces. By default it is inferred from the runs.",
            "FILE",
            _CHANGE,
        ),
    ] = None,
    agent: Annotated[
        str | None,
        flag(
            "--agent",
            "Run today's code of this agent on the recorded results, and try the requests that it builds.",
            "MODULE:FUNCTION",
            _CHANGE,
        ),
    ] = None,
    arg: Annotated[Many, options.agent_argument_flag(_CHANGE)] = None,
    interventions: Annotated[
        Path | None, flag("--interventions", "Try the interventions in this JSON list.", "FILE", _CHANGE)
    ] = None,
    at: Annotated[str | None, flag("--at", "Compare only each run's last call of this tool.", "tool:NAME")] = None,
    blame: Annotated[bool, flag("--blame", "Also find the edits that cause the changes.")] = False,
    smallest_effect: Annotated[
        float,
        flag(
            "--smallest-effect",
            "The smallest change to look for, as a share of a decision's replies. A smaller one costs more.",
            "SHARE",
            _GATE,
        ),
    ] = 0.5,
    fail_on: Annotated[
        str,
        flag(
            "--fail-on",
            "Which changes fail the gate. broken: those that a check, a label or a malformed reply shows to be "
            "worse. unsorted: also those that nothing shows to be better or worse. any: all.",
            "broken|unsorted|any",
            _GATE,
        ),
    ] = "unsorted",
    junit: Annotated[Path | None, flag("--junit", "Write JUnit XML here.", "FILE", _FILES)] = None,
    markdown: Annotated[Path | None, flag("--markdown", "Write a Markdown summary here.", "FILE", _FILES)] = None,
    budget: Annotated[int | None, flag("--budget", _BUDGET_HELP, "N", "Spending")] = None,
    old_model: Annotated[
        str | None,
        flag(
            "--old-model",
            "Use this model in place of the recorded one, on the side without the change.",
            "NAME",
            "Reruns",
        ),
    ] = None,
    old_base_url: Annotated[
        str | None,
        flag(
            "--old-base-url",
            "Send the requests without the change to this endpoint. It receives your API key.",
            "URL",
            "Reruns",
        ),
    ] = None,
    rate: options.RequestsPerMinute = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Try a new prompt, model or agent on recorded runs, and show what changes.

    Each recorded model call is a decision, which is sampled with and without the change. You pay for those requests. No
    tool runs.

    Tool calls and JSON fields are compared directly. Answers in text are compared only if you say what a bad reply is,
    which also sorts the changes into broken and mended.

    Exits with 1 if a change fails the gate (see --fail-on). Exits with 3 if the work was cut short, nothing was
    compared, or most decisions stayed unsettled.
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
