"""What an operation may spend, and what it did spend."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from runtape_sdk.core.data import Frozen
from runtape_sdk.core.errors import BadOption

Unit = Literal["samples", "replays"]


class Budget(Frozen):
    """Limits on what an operation pays for, given by keyword, as in `Budget(samples=200, money=2.0)`.

    Cached samples are free. The first limit that is reached ends the work.
    """

    samples: int | None = None
    """The most model replies."""
    replays: int | None = None
    """The most replays of a whole run."""
    tokens: int | None = None
    """The most input and output tokens together."""
    money: float | None = None
    """The most US dollars."""
    steps: int | None = None
    """Model calls and tool calls together, blocked ones included. Only for a run, as in `trace(budget=...)`."""

    def __init__(self, **limits: Any) -> None:
        for name, limit in limits.items():
            kinds = (int, float) if name == "money" else (int,)
            if limit is not None and (type(limit) not in kinds or not limit >= 0):
                wanted = "a number" if name == "money" else "a whole number"
                raise BadOption(f"A budget of {name} must be {wanted} that is not negative, not {limit!r}.")
        super().__init__(**limits)

    def after(self, *spent: "Bill | Budget") -> "Budget":
        """What is left once these bills are paid, or these shares are set aside."""
        left = {k: v - sum(getattr(each, k, 0) or 0 for each in spent) for k, v in self if v is not None}
        return Budget(**{name: max(0, round(rest, 9)) for name, rest in left.items()})  # so that money reaches 0

    def __str__(self) -> str:
        limits = {name: limit for name, limit in self if limit is not None}
        return ", ".join(f"${v:g}" if k == "money" else f"{v:,} {k}" for k, v in limits.items()) or "no limit"


def as_budget(budget: Budget | int, unit: Unit) -> Budget:
    """Read a budget, in which a bare integer counts the operation's own unit."""
    return budget if isinstance(budget, Budget) else Budget(**{unit: budget})


class Bill(Frozen):
    """What an operation paid for."""

    samples: int = 0
    """Model replies that were paid for."""
    replays: int = 0
    """Replays of a whole run."""
    reused: int = 0
    """Results that came from the cache, for nothing."""
    requests: int = 0
    """Requests that were sent. One may ask for several samples."""
    errors: int = 0
    """Attempts that failed."""
    input_tokens: int = 0
    """All input tokens, including the next two kinds."""
    cached_tokens: int = 0
    """Input tokens that the provider read from its prompt cache."""
    cache_write_tokens: int = 0
    """Input tokens that it wrote to that cache."""
    output_tokens: int = 0
    tokens_estimated: bool = False
    """True when the provider left out its usage, so that tokens were estimated from the size of the text."""
    money: float | None = None
    """US dollars, at list prices. It is None if the model's price is not known."""
    seconds: float = 0.0
    likely: "Bill | None" = Field(default=None, exclude_if=lambda bill: bill is None)
    """In a dry run, what the operation is likely to cost, if that can be told."""
    most: "Bill | None" = Field(default=None, exclude_if=lambda bill: bill is None)
    """In a dry run, the most that the budget allows, with every reply at its output limit."""

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens


class Spent(Frozen):
    """What a run under a budget has used. `money` is counted only if the budget limits it."""

    steps: int = 0
    tokens: int = 0
    money: float | None = None
    tokens_estimated: bool = False
    """True when a provider reported no usage, as in a Chat Completions stream without `include_usage`."""


class StopReason(StrEnum):
    """Why the engine ended an operation before it was done."""

    BUDGET = "budget"
    """A limit was reached."""
    INTERRUPTED = "interrupted"
    """The user pressed Ctrl-C, or cancelled the job."""
    OUTAGE = "outage"
    """The provider kept failing."""
