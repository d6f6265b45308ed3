"""`results`."""

from typing import Annotated

import typer

from runtape_sdk.api.results import load_result, results
from runtape_sdk.cli.options import AsJson
from runtape_sdk.cli.output import show, show_json
from runtape_sdk.report.kinds import KINDS
from runtape_sdk.report.listings import render_results
from runtape_sdk.store.folder import store_root


def list_or_show_results(
    reference: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A result to show: its id, a prefix of that, or its file.")
    ] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="ID", help="Only those about this run.")] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help=f"Only one of: {', '.join(KINDS)}.")
    ] = None,
    limit: Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="Only the latest N.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the kept results, the latest last, or show one again. Nothing is sent."""
    if reference is not None:
        kept = load_result(reference)
        return show_json(kept.data) if as_json else show(kept)
    found = results(run, kind=kind)[-(limit or 0) :]
    if as_json:
        return show_json(found)
    if found:
        return show(render_results(found))
    such = " such" if run or kind else ""
    return print(f"No{such} results in {store_root()}. `ablate`, `fix`, `patch` and `diff` keep theirs there.")


COMMANDS = {"results": list_or_show_results}
