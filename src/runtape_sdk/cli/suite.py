"""The `suite` command, which runs a file of tasks and gates on the result."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.suite import run_suite
from runtape_sdk.cli import options
from runtape_sdk.cli.options import flag
from runtape_sdk.cli.output import GATE_EXITS, progress_bar, show_result
from runtape_sdk.cli.spending import paying
from runtape_sdk.core.budget import Budget

_GATE, _FILES = "The gate", "Files for CI"


def suite(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Python file with a list named TASKS.")],
    baseline: Annotated[
        Path | None, flag("--baseline", "Compare the results with this baseline file.", "FILE", _GATE)
    ] = None,
    update_baseline: Annotated[
        bool,
        flag(
            "--update-baseline",
            "Write the results as the new baseline. By default that is baseline.json, beside FILE.",
            None,
            _GATE,
        ),
    ] = False,
    cost_margin: Annotated[
        float, flag("--cost-margin", "The share by which tokens and money may grow over the baseline.", "SHARE", _GATE)
    ] = 0.1,
    latency_margin: Annotated[
        float | None,
        flag(
            "--latency-margin", "Also fail if the number of round trips grows by more than this share.", "SHARE", _GATE
        ),
    ] = None,
    alpha: Annotated[float, flag("--alpha", "The accepted chance of a false alarm in live tasks.", "P", _GATE)] = 0.05,
    only: Annotated[list[str] | None, flag("--only", "Run only the task with this name.", "TASK")] = None,
    sweep: Annotated[bool, flag("--sweep", "Try every fault at every step of each task.")] = False,
    offline: Annotated[bool, flag("--offline", "Skip the tasks that need a live model.")] = False,
    budget: Annotated[
        int | None, flag("--budget", "The most live replies to pay for. With no other limit, 500.", "N", "Spending")
    ] = None,
    max_tokens: options.MaxTokens = None,
    max_money: options.MaxMoney = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    junit: Annotated[Path | None, flag("--junit", "Write JUnit XML here.", "FILE", _FILES)] = None,
    markdown: Annotated[Path | None, flag("--markdown", "Write a Markdown summary here.", "FILE", _FILES)] = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a file of test tasks against an agent, with injected faults.

    Only tasks with a live model cost money.

    Exits with 1 if a task fails or, with a baseline, if it regresses, fails in another way, disappears or costs more.
    Exits with 3 if an outage, the budget or a broken grader left a task without an outcome.
    """
    if update_baseline and baseline is None:
        baseline = file.with_name("baseline.json")
    # What the agent prints must not spoil the result.
    with paying(yes), progress_bar(budget) as progress, contextlib.redirect_stdout(sys.stderr):
        report = run_suite(
            file,
            baseline=baseline,
            update_baseline=update_baseline,
            only=only or (),
            sweep=sweep,
            offline=offline,
            budget=Budget(samples=budget, tokens=max_tokens, money=max_money),
            cost_margin=cost_margin,
            latency_margin=latency_margin,
            alpha=alpha,
            dry_run=dry_run,
            progress=progress,
        )
    show_result(report, as_json)
    if junit:
        report.write_junit(junit)
    if markdown:
        report.write_markdown(markdown)
    raise typer.Exit(GATE_EXITS[report.verdict])
