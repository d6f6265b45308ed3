"""`prune`."""

from typing import Annotated

import typer

from runtape_sdk.api import pruning
from runtape_sdk.cli.options import AsJson
from runtape_sdk.cli.output import show, show_json


def prune(
    older_than: Annotated[
        str | None, typer.Option("--older-than", metavar="AGE", help="Runs last written before this: 12h, 30d, 8w.")
    ] = None,
    keep: Annotated[int | None, typer.Option("--keep", metavar="N", help="Spare the latest N runs.")] = None,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also runs that have not finished, and so could be recovered.")
    ] = False,
    clear_cache: Annotated[
        bool, typer.Option("--clear-cache", help="Empty the cache of samples that were paid for.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Remove nothing, and show what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old runs from the store, with their attachments and kept results."""
    pruned = pruning.prune(
        older_than=older_than, keep=keep, unfinished=unfinished, clear_cache=clear_cache, dry_run=dry_run
    )
    return show_json(pruned.data) if as_json else show(pruned)


COMMANDS = {"prune": prune}
