"""What has been seen: which leaves were kept, and how the model replied."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtape_sdk.ablation.search.space import Array

Mask = NDArray[np.bool_]
"""True for each leaf that is kept."""


class Outcome(IntEnum):
    BAD = 0
    OTHER = 1
    STALL = 2
    REFUSED = 3
    """The provider refused the request. The search steers clear of it, and it is never counted in any rate."""


class Observation(NamedTuple):
    row: int
    outcome: Outcome
    round: int


class Observations:
    def __init__(self, leaf_count: int) -> None:
        self.whole: Mask = np.ones(leaf_count, bool)
        self.masks: list[Mask] = [self.whole]
        self.timeline: list[Observation] = []
        self.round = 0
        self.since = 0
        """Rounds before this one were answered by a provider that has since changed."""
        self._rows = {self.whole.tobytes(): 0}

    def add(self, mask: Mask, outcome: Outcome) -> None:
        row = self._rows.setdefault(mask.tobytes(), len(self.masks))
        if row == len(self.masks):
            self.masks.append(mask)
        self.timeline.append(Observation(row, outcome, self.round))

    def counts(self, *, current: bool = False) -> Array:
        """By mask and outcome. Row 0 is the whole context."""
        counts = np.zeros((len(self.masks), len(Outcome)))
        for row, outcome, round_number in self.timeline:
            counts[row, outcome] += not current or round_number >= self.since
        return counts

    def counts_of(self, mask: Mask) -> list[int]:
        row = self._rows.get(mask.tobytes())
        return [sum(seen.row == row and seen.outcome == outcome for seen in self.timeline) for outcome in Outcome]

    def without(self, leaves: tuple[int, ...] | range | list[int]) -> Mask:
        mask = self.whole.copy()
        mask[list(leaves)] = False
        return mask
