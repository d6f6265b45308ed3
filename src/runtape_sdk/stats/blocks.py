"""Fisher's exact test, as an e-process over blocks.

A block is a few samples of each arm, asked for in one random order. If the intervention does nothing, the block's
hits are as likely to fall on any of its samples as on any other, whatever the provider's rate does over time. A pair
can fall 2 ways and a block of seven 35, so a block shows a clear effect in fewer samples.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

_ON_THE_GUESS = 0.9


class Block(NamedTuple):
    control_hits: int
    controls: int
    treated_hits: int
    treated: int


@dataclass
class BlockTest:
    """Against the null hypothesis that the control is no likelier to hit than the treated arm."""

    odds_ratio: float
    """The effect that is expected, above 1. It must be chosen before the first block, and affects only the cost."""
    blocks: list[Block] = field(default_factory=list)

    def e_value(self, *further: Block) -> float:
        bets = ((self.odds_ratio, _ON_THE_GUESS), (math.sqrt(self.odds_ratio), 1 - _ON_THE_GUESS))
        return sum(
            share * math.exp(min(700, sum(_log_ratio(block, odds) for block in (*self.blocks, *further))))
            for odds, share in bets
        )


def _log_ratio(block: Block, odds: float) -> float:
    """How much likelier the block is under this odds ratio than under none, given its number of hits."""
    hits = block.control_hits + block.treated_hits
    ways = {k: math.comb(block.controls, k) * math.comb(block.treated, hits - k) for k in range(hits + 1)}
    weighted = sum(count * odds ** (k - block.control_hits) for k, count in ways.items() if count)
    return math.log(sum(ways.values()) / weighted)
