"""The `patch` command, which searches for the smallest change that makes a failed run pass."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.api.store import runs_in
from runtape_sdk.cli import options
from runtape_sdk.cli.options import Many, apply_redactions, find_replay, flag, import_object, values_of
from runtape_sdk.cli.output import Exit, progress_bar, show, show_json
from runtape_sdk.cli.spending import paying
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.features.patch.run import DEFAULT_AGENT_REPLAYS, DEFAULT_REPLAYS, MOST_EDITS


def patch(
    reference: options.Reference,
    environment: Annotated[
        str,
        flag(
            "--environment",
            "The environment that runs the tools, in the state in which the run began, or a function that makes it.",
            "MODULE:NAME",
        ),
    ],
    grader: Annotated[str, flag("--grader", "Your function that returns true if a run passed.", "MODULE:FUNCTION")],
    source: options.From = None,
    run: options.InRun = None,
    tools: options.ToolsFile = None,
    good: Annotated[
        Many,
        flag(
            "--good", "A passing run, or a file or folder of them, from which a patch may take calls.", "RUN", "Search"
        ),
    ] = None,
    family: Annotated[
        Many,
        flag(
            "--family",
            "Try only this family of edits: a built-in one's name, `default` for all of those, or your "
            "MODULE:FUNCTION.",
            "NAME",
            "Search",
        ),
    ] = None,
    only: Annotated[
        Many,
        flag(
            "--only", "Edit only the step with this span id. `end` is the place after the last call.", "SPAN", "Search"
        ),
    ] = None,
    max_edits: Annotated[int, flag("--max-edits", "The most edits in a patch: 1, 2 or 3.", "N", "Search")] = MOST_EDITS,
    exact: Annotated[
        bool,
        flag(
            "--exact/--no-exact",
            "First require that the environment gives the recorded results. Turn it off if they hold fresh ids or "
            "times.",
            None,
            "Search",
        ),
    ] = True,
    ask_model: Annotated[int, flag("--ask-model", "Also pay the model to propose N edits.", "N", "Search")] = 0,
    continuation: Annotated[
        str,
        flag(
            "--continuation",
            "How the run goes on. strict replays the recorded calls, agent lets --agent go on with a live model, "
            "and oracle is strict with the right calls known from --truth.",
            "NAME",
            "After the patch",
        ),
    ] = "strict",
    agent: Annotated[
        str | None,
        flag(
            "--agent",
            "Your agent's function, for --continuation agent or --baselines.",
            "MODULE:FUNCTION",
            "After the patch",
        ),
    ] = None,
    arg: Annotated[Many, options.agent_argument_flag("After the patch")] = None,
    alpha: Annotated[
        float,
        flag(
            "--alpha",
            "With a live agent: the accepted chance of reporting a patch that does nothing.",
            "P",
            "After the patch",
        ),
    ] = 0.05,
    truth: Annotated[
        Path | None,
        flag(
            "--truth",
            "For oracle: a JSON list of the right calls, each with a name and arguments.",
            "FILE",
            "After the patch",
        ),
    ] = None,
    baselines: Annotated[
        bool,
        flag(
            "--baselines",
            "Also run --agent again without a patch, on the same budget, for comparison.",
            None,
            "After the patch",
        ),
    ] = False,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    cache: options.UseCache = True,
    allow_hosted_tools: options.AllowHosted = False,
    redact: options.Redact = None,
    budget: Annotated[
        int | None,
        flag("--budget", "The most replays to run. By default 1000, or 200 with a live agent.", "N", "Spending"),
    ] = None,
    max_samples: Annotated[
        int | None, flag("--max-samples", "The most model samples to pay for.", "N", "Spending")
    ] = None,
    max_tokens: options.MaxTokens = None,
    max_money: options.MaxMoney = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """Find the smallest change to a failed run's tool calls that makes it pass.

    The environment's tools really run, so give it a copy of your data. A model is paid only with --agent or
    --ask-model.

    Exits with 3 if the verdict is inconclusive or not_reproduced.
    """
    if baselines and agent is None:
        raise BadOption("--baselines runs your agent, so it needs --agent MODULE:FUNCTION.")
    apply_redactions(redact)
    if budget is None:
        budget = DEFAULT_AGENT_REPLAYS if continuation == "agent" else DEFAULT_REPLAYS
    point, function = find_replay(reference, source, run, tools, model), import_object(agent) if agent else None
    with paying(yes), progress_bar(budget, "replays") as progress:
        report = point.patch(
            environment_from(environment),
            import_object(grader),
            budget=Budget(replays=budget, samples=max_samples, tokens=max_tokens, money=max_money),
            continuation=continuation,  # type: ignore[arg-type]
            good=runs_in(good, "good", tools=tools) if good else (),
            truth=options.list_in(truth, "the right calls") if truth else None,
            agent=None if baselines and continuation != "agent" else function,
            args=values_of(arg),
            alpha=alpha,
            families=[import_object(name) if ":" in name else name for name in family] if family else None,
            only=only or None,
            max_edits=max_edits,
            exact=exact,
            ask_model=ask_model,
            model=model,
            base_url=base_url,
            cache=cache,
            allow_hosted_tools=allow_hosted_tools,
            dry_run=dry_run,
            progress=progress,
        )
        retries = None
        if baselines and (report.patch or report.suspects) and report.stopped != "interrupted":
            samples = report.bill.samples or max_samples
            same = Budget(replays=report.bill.replays, samples=samples, tokens=max_tokens, money=max_money)
            retries = report.baselines(function, budget=same, dry_run=dry_run, progress=progress)
    if as_json:
        step = {"step": report.step.span_id if report.step else None}
        show_json(report.data.model_dump() | step | ({"baselines": retries.data} if retries else {}))
    else:
        show(report)
        if retries:
            print()
            show(retries)
    if report.verdict in ("inconclusive", "not_reproduced") and not dry_run:
        raise typer.Exit(Exit.COULD_NOT_TELL)


def environment_from(target: str) -> Any:
    """Import an environment by name, or make one with the class or function of that name."""
    found = import_object(target)
    if not (inspect.isclass(found) or (callable(found) and not hasattr(found, "snapshot"))):
        return found
    try:
        return found()
    except RuntapeError:
        raise
    except Exception as error:
        raise BadOption(f"{target}() did not make an environment: {type(error).__name__}: {error}") from error
