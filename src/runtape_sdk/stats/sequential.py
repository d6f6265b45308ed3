"""Tests on pairs and blocks that stay valid however early or late they are stopped.

Each is an e-process: a gambler's wealth, starting at 1, in a game that is at best fair when the null hypothesis
holds. By Ville's inequality it ever reaches 1 / alpha with a chance of at most alpha.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

# The stake on a pair's direction, and the share of the wealth that plays it. Bold play convicts a clean cause in
# five pairs; cautious play survives the pairs that go the other way when the effect is small.
_BOLD = ((0.995, 0.8), (0.85, 0.15), (0.68, 0.05))
_CAUTIOUS = ((0.98, 0.35), (0.88, 0.45), (0.7, 0.2))
# The stakes that NoEffectTest mixes in equal shares.
_STAKES = (0.15, 0.3, 0.5, 0.7, 0.9)
# The share of BlockTest's wealth that plays the expected odds ratio. The rest plays its square root.
_ON_THE_GUESS = 0.9


@dataclass
class PairedTest:
    """Tests, pair by pair, whether the control is likelier to hit than the treated arm.

    When the two are asked in random order and the intervention does nothing, a pair that disagrees is as likely to
    go one way as the other, whatever the provider's rate does over time.
    """

    bold: bool = False
    """Whether a clean effect is expected. It must be chosen before the first pair, and affects only the cost."""
    wins: int = 0
    losses: int = 0
    both: int = 0
    neither: int = 0

    def add(self, control: bool, treated: bool) -> None:
        self.wins += control and not treated
        self.losses += treated and not control
        self.both += control and treated
        self.neither += not control and not treated

    @property
    def pairs(self) -> int:
        return self.wins + self.losses + self.both + self.neither

    @property
    def e_value(self) -> float:
        return self._wealth(self.wins)

    def wins_needed(self, level: float) -> int:
        """The fewest further pairs that could pass the test."""
        more = 0
        while self._wealth(self.wins + more) < 1 / level:
            more += 1
        return more

    def _wealth(self, wins: int) -> float:
        return sum(
            share * math.exp(min(700, wins * math.log(2 * stake) + self.losses * math.log(2 - 2 * stake)))
            for stake, share in (_BOLD if self.bold else _CAUTIOUS)
        )


@dataclass
class NoEffectTest:
    """Tests whether the treated rate is above `ratio` times the control's, which rules out a larger effect."""

    pairs: list[tuple[bool, bool]] = field(default_factory=list)

    def e_value(self, ratio: float) -> float:
        # Under the null, treated - ratio * control has a mean of at most 0 and is never below -ratio.
        counts = {pair: self.pairs.count(pair) for pair in set(self.pairs)}
        logs = (
            sum(n * math.log1p(stake * (treated / ratio - control)) for (control, treated), n in counts.items())
            for stake in _STAKES
        )
        return sum(math.exp(min(700, log)) for log in logs) / len(_STAKES)

    def ratio_ruled_out(self, level: float) -> float:
        """The largest ratio that the pairs rule out, or 0."""
        return next((step / 100 for step in range(99, 0, -1) if self.e_value(step / 100) >= 1 / level), 0.0)


class Block(NamedTuple):
    control_hits: int
    controls: int
    treated_hits: int
    treated: int


@dataclass
class BlockTest:
    """Tests, block by block, whether the control is likelier to hit: Fisher's exact test as an e-process.

    A block is a few samples of each arm, asked for in one random order. If the intervention does nothing, its hits are
    as likely to fall on any of its samples as on any other, whatever the provider's rate does over time. A pair can
    fall 2 ways and a block of seven 35, so a block shows a clear effect in fewer samples.
    """

    odds_ratio: float
    """The effect that is expected, above 1. It must be chosen before the first block, and affects only the cost."""
    blocks: list[Block] = field(default_factory=list)

    def e_value(self, *further: Block) -> float:
        bets = ((self.odds_ratio, _ON_THE_GUESS), (math.sqrt(self.odds_ratio), 1 - _ON_THE_GUESS))
        return sum(
            share * math.exp(min(700, sum(_log_ratio(block, odds) for block in (*self.blocks, *further))))
            for odds, share in bets
        )

    def next_size(self, level: float, drop: float, largest: int) -> int:
        """The smallest block that could pass the test, or a larger one where the rate is expected to drop by little."""
        perfect = ((n, Block(n // 2, n // 2, 0, n - n // 2)) for n in range(2, largest))
        size = next((n for n, block in perfect if self.e_value(block) >= 1 / level), largest)
        return size if drop > 0.6 else min(largest, round(max(size, 4) / drop))


def _log_ratio(block: Block, odds: float) -> float:
    """How much likelier the block is under this odds ratio than under none, given its number of hits."""
    hits = block.control_hits + block.treated_hits
    ways = {k: math.comb(block.controls, k) * math.comb(block.treated, hits - k) for k in range(hits + 1)}
    weighted = sum(count * odds ** (k - block.control_hits) for k, count in ways.items() if count)
    return math.log(sum(ways.values()) / weighted)
