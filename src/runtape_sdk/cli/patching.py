"""`patch`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.api.loading import load
from runtape_sdk.cli.options import (
    AsJson,
    BaseUrl,
    DryRun,
    From,
    InRun,
    MaxMoney,
    MaxTokens,
    Model,
    Reference,
    ToolsFile,
    find_replay,
    import_object,
    name_and_value,
)
from runtape_sdk.cli.output import Exit, progress_bar, show, show_json
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.patches.options import DEFAULT_AGENT_REPLAYS, DEFAULT_REPLAYS, MOST_EDITS
from runtape_sdk.store.documents import read_documents

_EXITS = {"inconclusive": Exit.COULD_NOT_TELL, "not_reproduced": Exit.COULD_NOT_TELL}


def _option(flag: str, text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(flag, help=text, metavar=metavar, rich_help_panel=panel)


def patch(
    reference: Reference,
    environment: Annotated[
        str, _option("--environment", "An environment in the run's first state, or what makes one.", "MODULE:NAME")
    ],
    grader: Annotated[str, _option("--grader", "Your function that is true when a run passed.", "MODULE:FUNCTION")],
    source: From = None,
    run: InRun = None,
    tools: ToolsFile = None,
    good: Annotated[list[str] | None, _option("--good", "A passing run to take steps from.", "RUN", "Search")] = None,
    family: Annotated[
        list[str] | None, _option("--family", "Only these: a name, default, or MODULE:FUNCTION.", "NAME", "Search")
    ] = None,
    only: Annotated[list[str] | None, _option("--only", "Edit only this step, or `end`.", "SPAN", "Search")] = None,
    max_edits: Annotated[int, _option("--max-edits", "The most edits in a patch.", "N", "Search")] = MOST_EDITS,
    exact: Annotated[
        bool, _option("--exact/--no-exact", "Require the recorded results before searching.", None, "Search")
    ] = True,
    ask_model: Annotated[int, _option("--ask-model", "Pay the model for N proposals.", "N", "Search")] = 0,
    continuation: Annotated[str, _option("--continuation", "strict, agent or oracle.", "NAME", "After")] = "strict",
    agent: Annotated[str | None, _option("--agent", "Your agent's function.", "MODULE:FUNCTION", "After")] = None,
    arg: Annotated[list[str] | None, _option("--arg", "An argument for the agent.", "NAME=VALUE", "After")] = None,
    alpha: Annotated[float, _option("--alpha", "The chance of crediting an idle patch.", "P", "After")] = 0.05,
    truth: Annotated[
        Path | None, _option("--truth", "For the oracle: the right calls, as JSON.", "FILE", "After")
    ] = None,
    baselines: Annotated[bool, _option("--baselines", "Also retry --agent with no patch.", None, "After")] = False,
    model: Model = None,
    base_url: BaseUrl = None,
    budget: Annotated[
        int | None, _option("--budget", "The most replays: 1000, or 200 with a live agent.", "N", "Spending")
    ] = None,
    max_samples: Annotated[int | None, _option("--max-samples", "The most model samples.", "N", "Spending")] = None,
    max_tokens: MaxTokens = None,
    max_money: MaxMoney = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Find the smallest change to a failed run's tool calls that makes it pass. The environment's tools really run."""
    if baselines and agent is None:
        raise BadOption("--baselines runs your agent, so it needs --agent MODULE:FUNCTION.")
    if budget is None:
        budget = DEFAULT_AGENT_REPLAYS if continuation == "agent" else DEFAULT_REPLAYS
    point, function = find_replay(reference, source, run, tools, model), import_object(agent) if agent else None
    with progress_bar(budget, "replays") as progress:
        report = point.patch(
            environment_from(environment),
            import_object(grader),
            budget=Budget(replays=budget, samples=max_samples, tokens=max_tokens, money=max_money),
            continuation=continuation,  # type: ignore[arg-type]
            good=[load(each, tools=tools) for each in good or ()],
            truth=_truth(truth) if truth else None,
            agent=None if baselines and continuation != "agent" else function,
            args=dict(map(name_and_value, arg or ())),
            alpha=alpha,
            families=[import_object(name) if ":" in name else name for name in family] if family else None,
            only=only or None,
            max_edits=max_edits,
            exact=exact,
            ask_model=ask_model,
            model=model,
            base_url=base_url,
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
    raise typer.Exit(_EXITS.get(report.verdict, Exit.DONE))


def environment_from(target: str) -> Any:
    """An environment, or the one that a class or a function makes."""
    found = import_object(target)
    if not (inspect.isclass(found) or (callable(found) and not hasattr(found, "snapshot"))):
        return found
    try:
        return found()
    except RuntapeError:
        raise
    except Exception as error:
        raise BadOption(f"{target}() did not make an environment: {type(error).__name__}: {error}") from error


def _truth(path: Path) -> Any:
    documents, problems = read_documents(path)
    if problems:
        raise BadOption(f"Cannot read the right calls in {path}: {problems[0]}.")
    values = [document.value for document in documents]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


COMMANDS = {"patch": patch}
