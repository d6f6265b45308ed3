"""Prints results to standard output, and progress and errors to standard error."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from rich import progress as bars
from rich.console import Console, RenderableType

from runtape_sdk.api.base import Result
from runtape_sdk.background.jobs import RESULTS, json_form, report_progress
from runtape_sdk.core.budget import Bill
from runtape_sdk.engine.consent import ASK
from runtape_sdk.engine.engine import Progress
from runtape_sdk.report.terminal import dollars, plain_text, visible


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    COULD_NOT_TELL = 3


GATE_EXITS = {"passed": Exit.DONE, "failed": Exit.GATE_FAILED, "inconclusive": Exit.COULD_NOT_TELL}


def show(renderable: RenderableType, result_id: str | None = None) -> None:
    if sys.stdout.isatty():
        console = Console(markup=False, highlight=False)
        console.print(renderable, crop=False)
        if result_id := result_id or getattr(renderable, "result_id", None):
            console.print(f"\nTo see it in a browser: runtape-sdk view {result_id[:12]}", style="dim")
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(plain_text(renderable).encode(encoding, "backslashreplace").decode(encoding))


def show_json(value: Any) -> None:
    if (results := RESULTS.get()) is not None:
        return results.append(value)
    return print(json.dumps(value, indent=2, default=json_form))


def show_result(result: Result[Any], as_json: bool) -> None:
    show_json(result.data) if as_json else show(result)


def complain(message: object) -> None:
    print(f"runtape-sdk: {visible(message)}", file=sys.stderr)


@contextmanager
def progress_bar(limit: int | None, unit: str = "samples") -> Iterator[Progress]:
    """Give a progress callback that shows how much of the budget is spent. It draws only on a terminal."""
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.completed} " + (f"of at most {limit} {unit}" if limit else unit)),
        bars.TextColumn("{task.fields[money]}"),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=limit, money="")
        ask = ASK.get()

        def update(stage: str, bill: Bill) -> None:
            money = dollars(bill.money) if bill.money else ""
            bar.update(task, description=visible(stage), completed=getattr(bill, unit), money=money)
            report_progress(stage, bill)

        def ask_without_bar(notice: str) -> bool:
            bar.stop()  # it would draw over the question
            answer = ask(notice)
            bar.start()
            return answer

        token = ASK.set(ask_without_bar)
        try:
            yield update
        finally:
            ASK.reset(token)
