"""`ablate`."""

from typing import Annotated

import typer

from runtape_sdk.ablation.settings import DEFAULT_ALPHA, DEFAULT_SAMPLES
from runtape_sdk.api.ablating import Report
from runtape_sdk.cli import options
from runtape_sdk.cli.output import Exit, progress_bar, show, show_json
from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY


def ablate(
    reference: options.Reference,
    source: options.From = None,
    run: options.InRun = None,
    tools: options.ToolsFile = None,
    follow: Annotated[bool, typer.Option("--follow", help="Follow a cause that a model wrote to its source.")] = False,
    alpha: options.Alpha = DEFAULT_ALPHA,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    called: options.Called = None,
    where: options.Where = None,
    never_called: options.NeverCalled = None,
    says: options.Says = None,
    check: options.CheckFunction = None,
    budget: options.SampleBudget = DEFAULT_SAMPLES,
    max_tokens: options.MaxTokens = None,
    max_money: options.MaxMoney = None,
    dry_run: options.DryRun = False,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    temperature: options.Temperature = None,
    concurrency: options.Concurrency = DEFAULT_CONCURRENCY,
    cache: options.UseCache = True,
    allow_hosted_tools: options.AllowHosted = False,
    redact: options.Redact = None,
) -> None:
    """Find the sentence that caused a call. Only the model is rerun, never a tool."""
    options.apply_redactions(redact)
    chosen = options.check_from(called, where, never_called, says, check)
    point = options.find_replay(reference, source, run, tools, model)
    limit = Budget(samples=budget, tokens=max_tokens, money=max_money)
    with progress_bar(budget) as progress:
        report = point.ablate(
            chosen,
            budget=limit,
            alpha=alpha,
            model=model,
            base_url=base_url,
            temperature=temperature,
            concurrency=concurrency,
            seed=seed,
            cache=cache,
            allow_hosted_tools=allow_hosted_tools,
            dry_run=dry_run,
            progress=progress,
        )
        if follow and not report.stopped and any(cause.written_by for cause in report.causes):
            report = report.follow(budget=limit.after(report.bill), progress=progress)
    finish(report, as_json)


def finish(report: Report, as_json: bool) -> None:
    show_json(report.data) if as_json else show(report)
    if report.verdict in ("inconclusive", "not_reproduced") and not report.dry_run:
        raise typer.Exit(Exit.COULD_NOT_TELL)


COMMANDS = {"ablate": ablate}
