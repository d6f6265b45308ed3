"""Holds a whole command to one limit on spending, and asks before it spends much."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from runtape_sdk.cli.output import Exit, complain
from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.budget import sharing
from runtape_sdk.engine.consent import ASK
from runtape_sdk.executors.fidelity import RERUNS_LOG


@contextmanager
def paying(yes: bool, *, tokens: int | None = None, money: float | None = None) -> Iterator[None]:
    """All operations in the block share these limits and RUNTAPE_MAX_MONEY. With no terminal, nothing is asked."""
    with sharing(Budget(tokens=tokens, money=money)) as ledger:

        def ask(notice: str) -> bool:
            if yes:
                return True
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                complain(f"{notice} To limit it, pass --max-money.")
                return True
            print(f"{notice} (--max-money limits it, and --yes skips this.)\nGo on? [y/N] ", end="", file=sys.stderr)
            sys.stderr.flush()
            if sys.stdin.readline().strip().lower() in ("y", "yes"):
                return True
            if ledger.bill.samples:  # what was paid for is still reported
                return False
            complain("Nothing was sent.")
            raise typer.Exit(Exit.COULD_NOT_TELL)

        token = ASK.set(ask)
        was_disabled, RERUNS_LOG.disabled = RERUNS_LOG.disabled, True  # the command's report has those warnings
        try:
            yield
        finally:
            RERUNS_LOG.disabled = was_disabled
            ASK.reset(token)
