"""The building blocks of text reports.

Recorded text is data: it is never read as markup, and its control characters never reach a terminal.
"""

import io
import re
from collections.abc import Sequence
from datetime import datetime

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

from runtape_sdk.core.budget import Bill, StopReason

# Control codes, marks that reorder or hide text, and lone surrogates, which cannot be encoded.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_PLAIN_WIDTH = 100
_LINE_END = "\0"  # no visible text holds it
_LONGEST_REPLY = 500_000  # in tokens. A larger limit only stands in for one that is not known.
STOPS = {
    StopReason.BUDGET: "The budget ran out.",
    StopReason.INTERRUPTED: "Interrupted.",
    StopReason.OUTAGE: "The provider stopped answering.",
}


def visible(text: object) -> str:
    """Text with its control and invisible characters spelt out as escapes."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text).replace("\r\n", "\n"))


def safe(text: object, style: str = "") -> Text:
    return Text(visible(text), style=style, overflow="fold")


def unbroken(text: object) -> Text:
    """A line to be copied, such as a command or a path. It must not stand in a table."""
    return Text(visible(text), no_wrap=True, overflow="ignore")


class _PlainConsole(Console):
    pass


class DiffText:
    """A unified diff. As plain text it keeps its tabs, trailing spaces and carriage returns, which git needs."""

    def __init__(self, diff: str) -> None:
        self._lines = diff.removesuffix("\n").split("\n")

    def __rich_console__(self, console: Console, _options: ConsoleOptions) -> RenderResult:
        for line in self._lines:
            text = line.removesuffix("\r")
            ending = line[len(text) :] + _LINE_END if isinstance(console, _PlainConsole) else ""
            yield Segment(visible(text) + ending, Style(color={"+": "green", "-": "red"}.get(line[:1])))
            yield Segment.line()


def facts(*rows: tuple[str, object]) -> Table:
    """Labelled lines. A row whose value is None is left out."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        if value is not None:
            table.add_row(safe(label), value if isinstance(value, Text) else safe(value))
    return table


def warnings_first(warnings: Sequence[str]) -> list[Text]:
    """The lines with which a doubtful result begins."""
    return [safe(f"Warning: {warning}\n", "bold yellow") for warning in warnings]


def listing(*columns: str, wrapped: str) -> Table:
    """A table with headings, in which only the column named `wrapped` may break its lines."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(column, no_wrap=column != wrapped, overflow="fold")
    return table


def plain_text(renderable: RenderableType) -> str:
    buffer = io.StringIO()
    _PlainConsole(file=buffer, width=_PLAIN_WIDTH, color_system=None, force_jupyter=False).print(renderable, crop=False)
    lines = buffer.getvalue().removesuffix("\n").split("\n")
    return "\n".join(line.rstrip().removesuffix(_LINE_END) for line in lines)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def stop_text(reason: StopReason) -> str:
    return f"{STOPS[reason]} Run it again to go on: cached samples are not paid for twice."


def dollars(money: float) -> str:
    return f"${money:,.{4 if money < 1 else 2}f}"


def bill_rows(bill: Bill) -> list[tuple[str, str | None]]:
    """A result's bill as labelled lines. For a dry run, they are the likely cost and the most."""
    if (most := bill.most) is None:
        return [("Bill", bill_text(bill))]
    is_unbounded = not most.money and most.output_tokens > _LONGEST_REPLY * most.samples > 0
    tokens = 0 if most.money or is_unbounded else most.tokens
    counts = ((most.replays, "replay"), (most.samples, "sample"), (tokens, "token"))
    parts = [counted(*count) for count in counts if count[0]] + ([dollars(most.money)] if most.money else [])
    proviso = ", if every reply runs to its output limit" if most.tokens else ""
    if is_unbounded:
        proviso = f", {most.input_tokens:,} tokens in. The model's output limit is not known."
    likely = bill_text(bill.likely) if bill.likely else None
    return [("Likely", likely), ("At most", (", ".join(parts) or "nothing") + proviso)]


def bill_text(bill: Bill) -> str:
    parts = [counted(bill.replays, "replay")] if bill.replays else []
    if bill.samples or not parts:
        parts.append(f"{counted(bill.samples, 'sample')} in {counted(bill.requests, 'request')}")
    if bill.reused:
        parts.append(f"{bill.reused:,} reused from the cache")
    if bill.errors:
        parts.append(f"{counted(bill.errors, 'error')} (not counted as outcomes)")
    if bill.tokens:
        cached = f" ({bill.cached_tokens:,} cached)" if bill.cached_tokens else ""
        about = "about " if bill.tokens_estimated else ""
        parts.append(f"{about}{bill.input_tokens:,} tokens in{cached} and {bill.output_tokens:,} out")
    if bill.money:
        parts.append(dollars(bill.money))
    if bill.seconds:
        parts.append(f"{bill.seconds:.1f} s")
    return ", ".join(parts)


def when(nanoseconds: int) -> str | None:
    return f"{datetime.fromtimestamp(nanoseconds / 1e9):%Y-%m-%d %H:%M:%S}" if nanoseconds else None
