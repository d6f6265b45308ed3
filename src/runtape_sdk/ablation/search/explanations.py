"""The explanations that the search weighs."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from runtape_sdk.ablation.search.space import Array

MOST_PARTS = 5


class Rule(IntEnum):
    """When the cause is at work."""

    ALL = 0
    """Every part is there. With no parts, nothing in the context is the cause."""
    ANY = 1
    SUM = 2
    """In proportion to how much of it is there."""


class Explanation(NamedTuple):
    rule: Rule
    parts: tuple[int, ...]


NO_CAUSE = Explanation(Rule.ALL, ())


@dataclass(frozen=True)
class Explanations:
    """Many at once. Rows of `parts` are padded with -1."""

    rules: Array
    parts: Array

    @classmethod
    def of(cls, rule: Rule | Array, parts: Array) -> Self:
        padded = np.full((len(parts), MOST_PARTS), -1)
        padded[:, : parts.shape[1]] = parts
        return cls(np.broadcast_to(rule, len(parts)), padded)

    @classmethod
    def joined(cls, batches: list[Self]) -> Self:
        return cls(np.concatenate([b.rules for b in batches]), np.concatenate([b.parts for b in batches]))

    def take(self, rows: Array) -> "Explanations":
        return Explanations(self.rules[rows], self.parts[rows])

    def at(self, row: int) -> Explanation:
        return Explanation(Rule(self.rules[row]), tuple(int(part) for part in self.parts[row] if part >= 0))

    def activity(self, presence: Array) -> Array:
        """By mask and explanation: 1 where the cause is at work, 0 where it is not, and 0.5 between."""
        counts = (self.parts >= 0).sum(axis=1)
        share = presence[:, self.parts[:, 0]]
        for column in range(1, int(counts.max(initial=0))):
            share = share + presence[:, self.parts[:, column]]
        share = (share + (counts == 0)) / np.maximum(counts, 1).astype(np.float32)
        partly = np.where(self.rules == Rule.ANY, share > 0, np.round(share * 2) / 2)
        return np.asarray(np.where(self.rules == Rule.ALL, share > 0.999, partly), np.float32)
