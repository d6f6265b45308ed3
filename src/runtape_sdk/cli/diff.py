"""The `diff` command, which compares passing runs with failed ones."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.api.diff import diff
from runtape_sdk.api.store import load, runs, selected_runs
from runtape_sdk.cli.options import AsJson, From, SelectionFlags, ToolsFile, flag, import_object, with_shared_flags
from runtape_sdk.cli.output import Exit, show, show_json
from runtape_sdk.cli.patch import environment_from
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.core.selection import Selection
from runtape_sdk.features.diff.results import PairComparison
from runtape_sdk.report.diff import render_diff
from runtape_sdk.store.catalog import is_path, is_path_or_folder, only_match

_SIDE = "a run's id, a file, a folder, label:passed or label:failed; several are joined by commas"
_VERDICTS = {"label:passed": True, "label:failed": False}


@with_shared_flags
def diff_command(
    which: SelectionFlags,
    good: Annotated[str, typer.Argument(metavar="GOOD", help=f"The runs that passed: {_SIDE}.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="The runs that failed, in the same form.")],
    key: Annotated[
        str,
        flag(
            "--key",
            "How calls are paired. landmark pairs calls of the same tool, and state also uses the recorded or "
            "replayed state.",
            "landmark|state",
        ),
    ] = "landmark",
    coverage: Annotated[
        float, flag("--coverage", "Call two runs unaligned if a smaller share of their calls can be paired.", "SHARE")
    ] = 0.5,
    predicted: Annotated[
        str | None,
        flag("--predicted", "The tool or span id that you suspect. The report says whether it agrees.", "STEP"),
    ] = None,
    environment: Annotated[
        str | None,
        flag(
            "--environment", "Really run the calls in this environment, to learn the state after each.", "MODULE:NAME"
        ),
    ] = None,
    grader: Annotated[
        str | None,
        flag("--grader", "Your function that is true when a run passed. It chooses the step.", "MODULE:FUNCTION"),
    ] = None,
    source: From = None,
    tools: ToolsFile = None,
    everything: Annotated[bool, flag("--all", "List every pair and every difference.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find the write at which failed runs differ from passing ones. No model is called.

    Exits with 3 when the runs have too little in common to be compared.
    """
    selection = which.selection
    if selection.passed is not None:
        raise BadOption("A diff has two sides, so name each one's verdict: `diff label:passed label:failed`.")
    within = runs(source, tools=tools) if source else None
    goods, bads = (_side(text, within, tools, selection) for text in (good, bad))
    chosen: Any = key
    world = environment_from(environment) if environment else None
    judge = import_object(grader) if grader else None
    result = diff(goods, bads, key=chosen, coverage=coverage, predicted=predicted, environment=world, grader=judge)
    if as_json:
        show_json(result.data)
    else:
        outside = source is not None or any(map(is_path, bad.split(",")))
        commands = _next_commands(result.data.named_pair, bads, outside, tools, environment, grader)
        show(render_diff(result.data, commands, everything), result.result_id)
    if result.data.verdict == "unaligned":
        raise typer.Exit(Exit.COULD_NOT_TELL)


def _side(text: str, within: list[Run] | None, tools: Path | None, selection: Selection) -> list[Run]:
    references = [text] if "," in text and is_path(text) and Path(text).exists() else text.split(",")
    found = []
    for reference in filter(None, map(str.strip, references)):
        if reference in _VERDICTS:
            found += selected_runs(within, selection.model_copy(update={"passed": _VERDICTS[reference]}))
        elif is_path_or_folder(reference):
            found += runs(reference, tools=tools)
        elif within is None:
            found.append(load(reference))
        else:
            by_id = {run.id: run for run in within}
            found.append(by_id[only_match(reference, list(by_id))])
    if not found:
        raise BadOption(f"There is no run in {text!r}.")
    return selected_runs(found, selection)


def _next_commands(
    pair: PairComparison | None,
    bads: list[Run],
    outside: bool,
    tools: Path | None,
    environment: str | None,
    grader: str | None,
) -> tuple[str, ...]:
    if pair is None or pair.divergence is None or (decision := pair.decision) is None:
        return ()
    bad = next(run for run in bads if run.id == pair.bad_run)
    where = (["--from", str(bad.path)] if outside else []) + (["--tools", str(tools)] if tools else [])
    world = ["--environment", environment or "MODULE:NAME", "--grader", grader or "MODULE:NAME"]
    commands = [["patch", pair.divergence.span_id or bad.id, *world]]
    if decision.model_span_id:
        target = [decision.bad.span_id] if decision.bad else [decision.model_span_id, "--never-called", decision.tool]
        commands.append(["ablate", *target])
    return tuple(shlex.join(["runtape-sdk", *command, *where]) for command in commands)
