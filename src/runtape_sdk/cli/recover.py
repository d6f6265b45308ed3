"""`recover`."""

import contextlib
import sys
from typing import Annotated

import typer

from runtape_sdk.api import recovering
from runtape_sdk.cli import options
from runtape_sdk.cli.options import PAIR, Many, flag, values_of
from runtape_sdk.cli.output import Exit, complain, show, show_json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.report.recovered import render_unfinished
from runtape_sdk.store.listing import summarise

_DOUBTS = "Calls in doubt"


def recover(
    run: Annotated[str | None, typer.Argument(help="A run's id, a prefix or a file. Leave it out for a list.")] = None,
    agent: Annotated[str | None, flag("--agent", "The agent's function.", "MODULE:FUNCTION")] = None,
    args: Annotated[Many, flag("--arg", "An argument: JSON, text, or @module:object.", PAIR)] = None,
    results: Annotated[Many, flag("--result", "This step took effect, with this result.", "ID=VALUE", _DOUBTS)] = None,
    rerun: Annotated[Many, flag("--rerun", "This step did not take effect: run it again.", "ID", _DOUBTS)] = None,
    live_tools: Annotated[Many, flag("--live-tool", "Run this tool whenever the tape cannot answer.", "NAME")] = None,
    strict: Annotated[bool, flag("--strict/--no-strict", "Stop at a request that has changed.", None)] = True,
    redact: Annotated[Many, flag("--redact", "A redaction rule that the agent used.", "REGEX")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Carry on a run that was killed. Finished steps come from its tape, and the rest REALLY happens.

    Exits 1 if the agent raises or strays from the tape, and 3 if a mutating call is in doubt.
    """
    if run is None and agent is None:
        waiting = recovering.unfinished()
        listed = [dict(summarise(each), failure=each.failure) for each in waiting]
        show_json(listed) if as_json else show(render_unfinished(waiting))
        return
    if run is None or agent is None:
        raise BadOption("Give both a run and --agent MODULE:FUNCTION. `runtape-sdk recover` alone lists the runs.")
    options.apply_redactions(redact)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the agent prints must not spoil the result
            recovered = recovering.recover(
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
    raise typer.Exit(Exit.DONE if recovered.exception is None else Exit.GATE_FAILED)


COMMANDS = {"recover": recover}
