"""The counts that experiments give."""

from runtape_sdk.core.data import Frozen
from runtape_sdk.core.reply import Reply


class Rate(Frozen):
    """How often a check was true, with an exact 95% interval."""

    hits: int
    """The samples of which the check was true."""
    samples: int
    low: float
    """The interval's lower end."""
    high: float
    """The interval's upper end."""

    @property
    def rate(self) -> float:
        """The share of the samples that were hits."""
        return self.hits / self.samples if self.samples else 0.0

    def __str__(self) -> str:
        return f"{self.hits}/{self.samples} ({self.rate:.0%}, 95% interval {self.low:.0%} to {self.high:.0%})"


class Behaviour(Frozen):
    """One kind of reply, and how often it came."""

    reply: Reply
    count: int


class Judging(Frozen):
    """What a judge said in one operation, with a few replies from each side, so that a reader can check it."""

    claim: str
    model: str
    yes: tuple[Behaviour, ...] = ()
    """The commonest replies of which the judge found the claim true."""
    no: tuple[Behaviour, ...] = ()
    """The commonest of which it found the claim false."""
    neither: tuple[Behaviour, ...] = ()
    """The commonest for which it gave no clear answer."""
    distinct: int = 0
    """How many different replies were judged."""
    split: int = 0
    """How many of them got both a yes and a no, and went by the majority."""


class Evidence(Frozen):
    """One intervention against its control, on fresh samples drawn in randomly ordered pairs."""

    control: Rate
    """The check's rate without the intervention."""
    treated: Rate
    """The check's rate with it."""
    p_value: float
    """From the one-sided Fisher exact test."""
    corrected_p_value: float
    """The same, weighted by this comparison's share of alpha, so that it can be read against alpha itself."""
    e_value: float
    """From the sequential test, which passes at 1 / `level`."""
    level: float
    """This comparison's share of alpha."""
    instead: tuple[Behaviour, ...] = ()
    """What the model did under the intervention when the check was false."""
    samples: int = 0
    """What the comparison cost, counting pairs that were set aside."""
