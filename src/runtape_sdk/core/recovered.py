"""What a recovery gives: the run, carried on to its end, or the calls that stand in its way."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.run import Run, Step


class Recovered(Run):
    value: Any = Field(default=None, exclude=True, repr=False)
    """What the agent returned, as the object itself. For a generator, the list of what it yielded."""
    exception: Any = Field(default=None, exclude=True, repr=False)
    """What the agent raised."""
    notes: tuple[str, ...] = ()


class InDoubt(CannotReplay):
    """A recovery cannot go on, because a call that may change something began and its end was not recorded."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)
        """The steps of those calls."""
        first = self.steps[0].span_id
        super().__init__(
            "\n".join(
                [
                    "In doubt: these calls began, and whether they took effect is not known. Nothing was run.",
                    *(f"  {step}" for step in self.steps),
                    f"If one took effect, give its result: results={{{first!r}: ...}} (--result {first}=VALUE).",
                    f"If it did not, have it run again: rerun=[{first!r}] (--rerun {first}).",
                ]
            )
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InDoubt, (self.steps,)
