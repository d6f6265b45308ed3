"""Turns what an inquiry found into the parts of a report."""

import math
from collections.abc import Iterable

import numpy as np

from runtape_sdk.ablation.confirmation import comparisons_for
from runtape_sdk.ablation.inquiry import RAREST, Inquiry
from runtape_sdk.ablation.lab import Lab
from runtape_sdk.ablation.results import Cause, CauseKind, Drift, NeededInput, Suspect
from runtape_sdk.ablation.search.explanations import Explanation, Rule
from runtape_sdk.ablation.search.observations import Outcome
from runtape_sdk.ablation.search.space import Space
from runtape_sdk.core.interventions import Piece
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.node import Node

_KINDS: dict[Rule, CauseKind] = {Rule.ALL: "joint", Rule.ANY: "redundant", Rule.SUM: "additive"}
_SUSPECTS = 3
_BITS_A_HIT = 0.7


class Findings:
    def __init__(self, inquiry: Inquiry, lab: Lab, context: Context, space: Space, passages: list[Node]) -> None:
        self._inquiry, self._lab, self._context, self._space = inquiry, lab, context, space
        self._nodes = [*context.leaves, *passages]

    def leaves_of(self, explanation: Explanation) -> set[int]:
        return {leaf for part in explanation.parts for leaf in self._space.leaves_of(part)}

    def standing(self) -> list[Explanation]:
        """Of convictions that overlap, the likeliest: a sentence and not its passage, a pair and not its half."""
        kept: list[Explanation] = []
        latest_first = self._inquiry.convicted[::-1]
        for cause in sorted(latest_first, key=lambda e: -round(self._inquiry.belief.probability(e), 2)):
            if all(self.leaves_of(cause).isdisjoint(self.leaves_of(other)) for other in kept):
                kept.append(cause)
        return kept

    def cause(self, explanation: Explanation, alpha: float) -> Cause:
        schemas = self._context.wire.tool_schemas(self._context.request)
        comparisons = self._inquiry.court.comparisons
        whole, each = comparisons_for(explanation)
        evidence = [comparisons[key].evidence(alpha, schemas) for key in each]
        # Whether the pieces are redundant or add up is best judged now, with the confirming pairs in hand.
        rules = [e.rule for e, _ in self._inquiry.belief.leading(_SUSPECTS) if whole and e.parts == explanation.parts]
        kind = _KINDS[next((rule for rule in rules if rule != Rule.ALL), explanation.rule)]
        if len(each) == 1:
            kind = "single" if explanation.parts[0] < self._space.leaf_count else "passage"
        return Cause(
            kind=kind,
            pieces=self._pieces(explanation.parts),
            evidence=comparisons[whole].evidence(alpha, schemas) if whole else max(evidence, key=lambda e: e.p_value),
            piece_evidence=tuple(evidence) if len(each) > 1 else (),
        )

    def needed(self) -> dict[tuple[int, ...], NeededInput]:
        seen, found = self._lab.seen, dict[tuple[int, ...], NeededInput]()
        guilty = {leaf for cause in self.standing() for leaf in self.leaves_of(cause)}
        for need in sorted(self._inquiry.belief.likely_needs()):
            leaves = self._space.leaves_of_need(need)
            mask = seen.without(leaves)
            bad, other, stalls, _ = seen.counts_of(mask)
            is_new = not any((leaf,) in found for leaf in leaves) and not guilty.issuperset(leaves)
            if is_new and stalls >= 2 and stalls > bad + other:
                instead = self._lab.stall_replies[mask.tobytes()]
                pieces = self._covering(leaves)
                found[leaves] = NeededInput(pieces=pieces, stalls=stalls, samples=bad + other + stalls, instead=instead)
        return found

    def untested(self, needed: Iterable[tuple[int, ...]]) -> tuple[Piece, ...]:
        seen = self._lab.seen
        counted = seen.counts()[:, : Outcome.STALL].sum(axis=1) > 0
        never_absent = np.array(seen.masks)[counted].all(axis=0)
        never_absent[[leaf for leaves in needed for leaf in leaves]] = False
        return self._covering(np.flatnonzero(never_absent).tolist())

    def suspects(self) -> tuple[Suspect, ...]:
        leading = self._inquiry.belief.leading(_SUSPECTS)
        return tuple(
            Suspect(pieces=self._pieces(e.parts), probability=chance) for e, chance in leading if chance >= 0.005
        )

    def drift(self) -> Drift | None:
        change = self._inquiry.drift
        return change and Drift(before=rate_of(*change.before), after=rate_of(*change.after))

    def extra_samples(self, alpha: float) -> int:
        """The bits that are still to be found, and the pairs to confirm them, at the rates seen so far."""
        inquiry, seen = self._inquiry, self._lab.seen
        if seen.timeline and not seen.counts()[:, Outcome.BAD].any():
            return max(1, math.ceil(math.log(alpha) / math.log(1 - RAREST)) - sum(seen.counts_of(seen.whole)))
        ((leader, chance),) = inquiry.belief.leading(1)
        with_cause, without_cause = inquiry.belief.rates_under(leader)
        involved = inquiry.belief.involvement() + 1e-12
        shares = involved / involved.sum()
        bits = float(-(shares * np.log2(shares)).sum()) if chance < 0.8 else 0
        return (
            math.ceil((bits / _BITS_A_HIT + 2 * inquiry.court.wins_needed(leader)) / (with_cause - without_cause)) + 4
        )

    def _pieces(self, parts: Iterable[int]) -> tuple[Piece, ...]:
        return tuple(self._context.piece(self._nodes[part]) for part in parts)

    def _covering(self, leaves: Iterable[int]) -> tuple[Piece, ...]:
        """The fewest pieces that hold exactly these leaves."""
        wanted, pieces = set(leaves), []
        for leaf in sorted(wanted):
            if leaf in wanted:
                node = best = self._context.leaves[leaf]
                while node.parent and node.parent.leaves.start == leaf and wanted.issuperset(node.parent.leaves):
                    node = node.parent
                    best = node if len(node.leaves) > len(best.leaves) else best
                wanted.difference_update(best.leaves)
                pieces.append(self._context.piece(best))
        return tuple(pieces)
