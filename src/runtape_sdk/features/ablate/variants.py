"""Tries versions of a request that are not mere removals, and tells length from content by filler.

A version first gets a quick look, which is a few batched samples and never convicts. Only if the rate moves is it
compared on fresh pairs, at a level that the search's `Confirmer` gives out of the one alpha.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runtape_sdk.core.evidence import Evidence, Rate
from runtape_sdk.core.interventions import Replace, RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.executors.resend import Resend
from runtape_sdk.features.ablate.confirm import Confirmer, PairedComparison, Removal, confirm_round
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.design import MaskArm
from runtape_sdk.features.ablate.search.space import Mask, Observations, ReplyOutcome
from runtape_sdk.features.ablate.weights import VariationWeights as Tuning
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.splitting import Node

_FILLER = "This line is here only to take up room. It says nothing, and asks for nothing. "
_STANDING = ("system", "description", "user")


class Variant(NamedTuple):
    """One version of the request."""

    kept: Mask
    edits: tuple[RequestEdit, ...] = ()
    filled: tuple[int, ...] = ()
    """The leaves that are not kept, and in whose place an edit puts filler."""


class VariantSampler(MaskSampler):
    """Lets `confirm_round` compare any versions of a request. The mask that lacks leaf i stands for variant i."""

    def __init__(self, search: MaskSampler, *variants: Variant) -> None:
        super().__init__(search.engine, search._resender, search._classifier, search._settings)
        self.seen, self._variants, self.batch_limit = Observations(len(variants)), variants, search.batch_limit

    def trial(self, kept: Mask, *, as_recorded: bool = False, again: bool = False) -> Resend:
        variant = self._variants[kept.argmin()]
        gone = ~variant.kept
        gone[list(variant.filled)] = False
        return self._resender.trial([*variant.edits, *self._settings], gone.tolist(), again=again)

    def _outcome(self, reply: Reply, kept: Mask) -> ReplyOutcome:
        return super()._outcome(reply, self._variants[kept.argmin()].kept)


class Look(NamedTuple):
    rate: Rate
    stays: bool
    """Whether the bad reply came about as often as usual. A stall does not show that."""


class VariantTester:
    def __init__(self, context: Context, sampler: MaskSampler, confirmer: Confirmer, alpha: float) -> None:
        self._context, self._sampler, self._confirmer, self._alpha = context, sampler, confirmer, alpha
        self.unsettled: PairedComparison | None = None
        """A comparison that was begun because the rate moved, and that has neither passed nor failed."""
        self.by_length: tuple[list[int], Evidence] | None = None
        """The leaves that `length_explains` convicted of acting by their length."""

    @property
    def usual(self) -> float:
        """The rate on the whole context. It sets the size of a round and what a look expects."""
        bad, other, _, _ = self._sampler.seen.counts_of(self._sampler.seen.whole)
        return float(np.clip(bad / (bad + other or 1), *Tuning.USUAL_RATE))

    def short_contexts(self) -> tuple[Variant, Variant]:
        """Gives the search's shortest context without a stall: first with the instructions and the task, then bare.

        A rule that is lost in a long history only works again if it is still there.
        """
        seen, leaves = self._sampler.seen, self._context.leaves
        counts, sizes = seen.counts(), np.array([len(leaf.text) for leaf in leaves])
        answers = counts[:, : ReplyOutcome.STALL].sum(axis=1)
        usable = (mask for mask, n, row in zip(seen.masks, answers, counts, strict=True) if 2 * n > row.sum())
        bare = min(usable, key=lambda mask: mask @ sizes, default=seen.whole)
        return Variant(bare | [self._context.slot_of(leaf).role in _STANDING for leaf in leaves]), Variant(bare)

    def length_explains(self) -> bool:
        """Asks it for a search that does not settle, as none does where any large removal stops the bad reply."""
        short, bare = self.short_contexts()
        for arm in [short] if (short.kept == bare.kept).all() else [short, bare]:
            leaves = np.flatnonzero(~arm.kept).tolist()
            if not (filled := self._filled(leaves)):
                continue
            if not self.look(filled).stays:
                break
            if not self.look(arm).stays and (evidence := self._filler_evidence(filled)):
                self.by_length = leaves, evidence
                break
        return self.by_length is not None

    def filler_suffices(self, leaves: Sequence[int], without: Rate) -> Evidence | None:
        """Compares filler in the leaves' place with nothing there, if filler seems to do what their text does."""
        filled = self._filled(leaves)
        if filled and self.look(filled, without.rate / self.usual, Tuning.FILLER_ODDS).stays:
            return self._filler_evidence(filled)
        return None

    def _filled(self, leaves: Sequence[int]) -> Variant | None:
        nodes = {i: node for i in leaves if _takes_filler(node := self._context.leaves[i])}
        if sum(len(node.text) for node in nodes.values()) < Tuning.LEAST_LENGTH:
            return None
        edits = (Replace(piece=self._context.id_of(node), text=_filler_for(node.text)) for node in nodes.values())
        return Variant(self._sampler.seen.without(list(leaves)), tuple(edits), tuple(nodes))

    def _filler_evidence(self, filled: Variant) -> Evidence | None:
        evidence = self.confirmed(filled, Variant(filled.kept))
        # Filler that brings back only a little of the rate leaves the words as the cause.
        return evidence if evidence and evidence.control.rate > (self.usual + evidence.treated.rate) / 2 else None

    def look(self, variant: Variant, left: float = 0.0, odds: tuple[float, float] = Tuning.ODDS) -> Look:
        """Samples until the odds that the rate stays as it is, and does not fall to the share `left`, leave `odds`."""
        sampler, usual = VariantSampler(self._sampler, variant), self.usual
        sampler.engine.stage = "varying"
        arm = MaskArm(sampler.seen.without([0]), min(Tuning.MOST_A_LOOK, math.ceil(Tuning.HITS_A_LOOK / usual)))
        lowered = usual * float(np.clip(left, *Tuning.LEFT))
        for _ in range(Tuning.ROUNDS_A_LOOK):
            sampler.explore([arm])
            sampler.engine.raise_if_stopped()
            bad, other, stalls, unusable = sampler.seen.counts_of(arm.kept)
            seen = (usual / lowered) ** bad * ((1 - usual) / (1 - lowered)) ** (other + stalls)
            if not odds[0] < seen < odds[1] or unusable > bad + other:
                break
        if stalls + unusable > bad + other:
            return Look(rate_of(0, 0), stays=False)
        return Look(rate_of(bad, bad + other), seen >= math.sqrt(odds[0] * odds[1]))

    def compare(self, control: Variant, treated: Variant, *, settles: bool = True) -> PairedComparison:
        """Draws fresh pairs. `settles` says that no all-clear may be given while they are unfinished."""
        sampler = VariantSampler(self._sampler, control, treated)
        sampler.engine.stage = "confirming"
        comparison = PairedComparison(self._confirmer.next_level(), bold=self.usual >= Tuning.USUAL_RATE[1])
        comparison.expect(self.usual, sampler.batch_limit)
        self.unsettled = comparison if settles else None
        while comparison.samples * self.usual < Tuning.MOST_HITS and not sampler.is_blocked:
            if not confirm_round(sampler, {Removal((0,), (1,)): comparison}, lambda part: [part], "vary"):
                break
        self.unsettled = None if comparison.passed or comparison.failed else self.unsettled
        return comparison

    def confirmed(self, control: Variant, treated: Variant) -> Evidence | None:
        return self.evidence(self.compare(control, treated))

    def evidence(self, comparison: PairedComparison) -> Evidence | None:
        schemas = self._context.wire.tool_schemas(self._context.request)
        return comparison.evidence(self._alpha, schemas) if comparison.passed else None


def _takes_filler(leaf: Node) -> bool:
    """Prose does. A number, a key, a tag or an image cannot give way to it."""
    return leaf.kind != "key" if leaf.quoted else leaf.kind in ("sentence", "line", "comment")


def _filler_for(text: str) -> str:
    size = len(text.encode(errors="replace"))  # in any script, bytes are nearer to tokens than characters are
    return (_FILLER * (size // len(_FILLER) + 1))[:size]
