"""The commands that run an agent's code again on a tape: `resume` and `recover`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.recover import RecoveredRun, recover, unfinished
from runtape_sdk.api.replay import ResumedRun
from runtape_sdk.cli import options
from runtape_sdk.cli.options import PAIR, Many, flag, import_object, values_of
from runtape_sdk.cli.output import Exit, complain, show, show_json
from runtape_sdk.cli.spending import paying
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import AddRule
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.report.runs import render_unfinished
from runtape_sdk.store.summaries import summarise

_CHANGES, _MISSES = "Interventions", "Calls that were not recorded"
_DOUBTS = "Calls in doubt"


def resume(
    reference: options.Reference,
    agent: Annotated[str, flag("--agent", "The agent's function.", "MODULE:FUNCTION")],
    live: Annotated[
        bool,
        flag("--live/--offline", "Ask the model after the step, or answer the whole run from the recording.", None),
    ] = True,
    args: Annotated[Many, options.agent_argument_flag()] = None,
    results: Annotated[
        Many, flag("--result", "Give the agent this result for the tool or span id NAME.", PAIR, _CHANGES)
    ] = None,
    prompt: Annotated[
        str | None, flag("--prompt", "Replace the system prompt with this text.", "TEXT", _CHANGES)
    ] = None,
    rules: Annotated[Many, flag("--rule", "Add this rule to the system prompt.", "TEXT", _CHANGES)] = None,
    model: Annotated[str | None, flag("--model", "Go on with this model.", "NAME", _CHANGES)] = None,
    saved: Annotated[
        Path | None, flag("--interventions", "Apply the interventions in this JSON list.", "FILE", _CHANGES)
    ] = None,
    stubs: Annotated[
        Many,
        flag("--stub", "Answer such calls of the tool NAME with VALUE: JSON, text or @module:function.", PAIR, _MISSES),
    ] = None,
    live_tools: Annotated[Many, flag("--live-tool", "Let this tool really run.", "NAME", _MISSES)] = None,
    strict: Annotated[
        bool | None,
        flag(
            "--strict/--no-strict",
            "Stop if a model request differs from the recorded one. It is the default with --offline.",
            None,
            _MISSES,
        ),
    ] = None,
    stop_at_requests: Annotated[
        bool,
        flag(
            "--stop-at-requests", "Stop if the agent's own code sends a request that is no model call.", None, _MISSES
        ),
    ] = False,
    budget: Annotated[int | None, flag("--budget", "The most live replies to pay for.", "N", "Spending")] = None,
    max_tokens: options.MaxTokens = None,
    max_money: options.MaxMoney = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_hosted_tools: options.AllowHosted = False,
    redact: options.Redact = None,
    source: options.From = None,
    run: options.InRun = None,
    as_json: options.AsJson = False,
) -> None:
    """Run the agent again from a recorded step, with something changed.

    Up to the step, the recording answers every call. After it you pay for a live model, and tools still give their
    recorded results, unless you name them with --live-tool.

    Exits with 1 if the agent raises or makes a call that was not recorded, and with 3 if the replay is cut short.
    """
    options.apply_redactions(redact)
    point = options.find_replay(reference, source, run, None, None)
    edits = options.list_in(saved, "interventions") if saved else []
    try:
        with paying(yes), contextlib.redirect_stdout(sys.stderr):  # what the agent prints must not spoil the result
            resumed = point.resume(
                import_object(agent),
                live=live,
                args=values_of(args),
                results=values_of(results),
                prompt=prompt,
                model=model,
                interventions=[*edits, *(AddRule(text=rule) for rule in rules or ())],
                stubs=values_of(stubs),
                live_tools=live_tools or (),
                strict=strict,
                stop_at_requests=stop_at_requests,
                allow_hosted_tools=allow_hosted_tools,
                budget=Budget(samples=budget, tokens=max_tokens, money=max_money),
                dry_run=dry_run,
            )
    except ReplayMiss as miss:
        complain("\n".join([str(miss), *getattr(miss, "__notes__", ())]))
        if as_json:
            show_json({"miss": str(miss), "nearest": miss.nearest, "differences": miss.differences, "run": miss.run})
        raise typer.Exit(Exit.GATE_FAILED) from None
    show_json(resumed) if as_json else show(resumed)
    raise typer.Exit(Exit.COULD_NOT_TELL if resumed.stopped else _exit_code(resumed))


def _exit_code(run: ResumedRun | RecoveredRun) -> Exit:
    return Exit.DONE if run.exception is None else Exit.GATE_FAILED


def recover_run(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]", help="A run's id, a prefix of one, or a file. Leave it out to list the unfinished runs."
        ),
    ] = None,
    agent: Annotated[str | None, flag("--agent", "The agent's function.", "MODULE:FUNCTION")] = None,
    args: Annotated[Many, options.agent_argument_flag()] = None,
    results: Annotated[
        Many, flag("--result", "Say that the step with this id took effect, and give its result.", "ID=VALUE", _DOUBTS)
    ] = None,
    rerun: Annotated[
        Many,
        flag("--rerun", "Say that the step with this id did not take effect, so that it runs again.", "ID", _DOUBTS),
    ] = None,
    live_tools: Annotated[
        Many, flag("--live-tool", "Really run this tool whenever the recording cannot answer for it.", "NAME")
    ] = None,
    strict: Annotated[
        bool, flag("--strict/--no-strict", "Stop if a model request differs from the recorded one.", None)
    ] = True,
    redact: Annotated[
        Many,
        flag(
            "--redact",
            "Also hide text that matches this pattern. Give each redaction rule that the agent used.",
            "REGEX",
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Finish a run that was killed. Its remaining tools really run.

    Finished steps are answered from the recording. After them the agent calls its model and its tools as usual.

    Exits with 1 if the agent raises or departs from the recording. Exits with 3 if a call is in doubt: a mutating tool
    began and never ended.
    """
    if run is None and agent is None:
        waiting = unfinished()
        listed = [dict(summarise(each), failure=each.failure) for each in waiting]
        show_json(listed) if as_json else show(render_unfinished(waiting))
        return
    if run is None or agent is None:
        raise BadOption("Give both a run and --agent MODULE:FUNCTION. `runtape-sdk recover` alone lists the runs.")
    options.apply_redactions(redact)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the agent prints must not spoil the result
            recovered = recover(
                run,
                options.import_object(agent),
                args=values_of(args),
                results=values_of(results),
                rerun=rerun or (),
                live_tools=live_tools or (),
                strict=strict,
            )
    except InDoubt as doubt:
        complain(doubt)
        if as_json:
            show_json({"in_doubt": doubt.steps})
        raise typer.Exit(Exit.COULD_NOT_TELL) from None
    except ReplayMiss as miss:
        complain(miss)
        if as_json:
            show_json({"miss": str(miss), "nearest": miss.nearest, "differences": miss.differences})
        raise typer.Exit(Exit.GATE_FAILED) from None
    show_json(recovered) if as_json else show(recovered)
    raise typer.Exit(_exit_code(recovered))
