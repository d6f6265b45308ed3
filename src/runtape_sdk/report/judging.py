"""Renders what a judge said, so that the reader can see whether it was right."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding

from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.core.evidence import Behaviour, Judging
from runtape_sdk.core.reply import Reply
from runtape_sdk.report.terminal import counted, facts, safe

_LONGEST = 400  # characters. A claim is often past the first line, where other reports stop.


def judging_parts(*judgings: Judging | None) -> Iterator[RenderableType]:
    for judging in filter(None, judgings):
        rows = [
            ("" if position else name, f"{at_length(each.reply)}, {counted(each.count, 'time')}")
            for name, side in sides_of(judging)
            for position, each in enumerate(side)
        ]
        yield safe(f'What the judge said of "{judging.claim}"', "bold")
        yield from (Padding(facts(*rows, ("Judge", summary_of(judging))), (0, 0, 0, 2)), "")


def sides_of(judging: Judging) -> list[tuple[str, tuple[Behaviour, ...]]]:
    sides = (("Yes", judging.yes), ("No", judging.no), ("Neither", judging.neither))
    return [(name, side) for name, side in sides if side]


def summary_of(judging: Judging) -> str:
    split = f" It said both yes and no of {judging.split:,}, and the majority counted." if judging.split else ""
    replies = counted(judging.distinct, "different reply", "different replies")
    return f"{judging.model}, on {replies}.{split} If it is wrong about these, so is the result."


def at_length(reply: Reply) -> str:
    """A reply with enough of its text to judge it by."""
    text = [f'"{shorten(one_line(reply.text), _LONGEST)}"'] if reply.text.strip() or not reply.calls else []
    return ", ".join([*text, *map(str, reply.calls)])
