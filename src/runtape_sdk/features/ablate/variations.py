"""The experiments that follow the search: the order of tools, enum values, sheer length, and one added instruction.

The enum value that the bad reply uses is never removed: the reply could then not be given, which would prove nothing
about why the model chose it. Length and position are not told apart, because shortening the text mends both.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.data import scalars
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.evidence import Evidence, Rate
from runtape_sdk.core.interventions import AddRule, Piece, Remove, SetOption
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.executors.point import Point
from runtape_sdk.features.ablate.results import AddedInstruction, Cause, Diagnosis, Variation
from runtape_sdk.features.ablate.rules import guard_rule, tool_at_issue
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.space import ReplyOutcome
from runtape_sdk.features.ablate.variants import Look, Variant, VariantTester
from runtape_sdk.features.ablate.weights import VariationWeights as Tuning
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.stats.sequential import PairedTest
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.splitting import Node

_ORDER, _VALUES, _LENGTH = "the order of the tools", "enum values", "the length of the history"
_CHANGES = {_LENGTH: "a short history", _ORDER: "the tools in reverse order"}
_NEVER_VARIED = (
    "the model and its settings",
    "which tools and fields there are, and their names",
    "the order of messages",
)


class Variations:
    """Carries a diagnosis on from the search's verdict."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        point: Point,
        context: Context,
        sampler: MaskSampler,
        tester: VariantTester,
        covering: Callable[[Iterable[int]], tuple[Piece, ...]],
    ) -> None:
        """`covering` gives the fewest pieces that hold some leaves."""
        self._found, self._point, self._context = diagnosis, point, context
        self._sampler, self._tester, self._covering = sampler, tester, covering
        self._whole = Variant(sampler.seen.whole)
        self._tools = [str(tool.get("name") or tool.get("type")) for _, tool in context.wire.tools(context.request)]
        self._value_groups = list(self._groups_of_values())
        due = {_ORDER: bool(self._reversed(self._whole).edits), _VALUES: bool(self._value_groups), _LENGTH: True}
        self._due = [name for name, applies in due.items() if applies]
        self._has_moved = False

    def run(self) -> Diagnosis:
        engine, verdict = self._sampler.engine, self._found.verdict
        try:
            if verdict == "no_cause":
                self._after_no_cause()
            elif verdict == "cause" and self._tester.by_length:
                self._name_length(*self._tester.by_length)
            elif verdict == "cause" and not engine.stopped:
                self._update(causes=tuple(map(self._length_or_content, self._found.causes)))
        except KeyboardInterrupt:
            engine.stop(StopReason.INTERRUPTED)
        except Stopped:
            pass
        unsettled = self._tester.unsettled
        # A change that moved the rate, and that a stop left unexplained, is no all-clear.
        if self._found.verdict == "no_cause" and (unsettled or (self._has_moved and engine.stopped and self._due)):
            wins = unsettled.wins_needed if unsettled else PairedTest().wins_needed(self._found.alpha)
            more = math.ceil(2 * wins / self._tester.usual)
            self._update(verdict="inconclusive", smallest_effect=None, spread=False, extra_samples=more)
        elif self._found.verdict == "no_cause":
            self._update(not_varied=tuple(self._not_varied()))
        if verdict in ("cause", "no_cause"):
            self._update(bill=engine.bill, stopped=engine.stopped)
        return self._found

    def _after_no_cause(self) -> None:
        short, bare = self._tester.short_contexts()
        if short.kept.all():
            self._due.remove(_LENGTH)
        both = [name for name in _CHANGES if name in self._due]
        what = ", with ".join(_CHANGES[name] for name in both)
        if not self._found.spread and (not both or self._tried(what, self._reversed(short), _ORDER, _LENGTH).stays):
            cause = self._enum_values(short)
        else:
            cause = self._tool_order() or self._length(short, bare) or self._enum_values(self._whole)
            short = self._whole
        if cause:
            self._update(verdict="cause", causes=(cause,), smallest_effect=None, spread=False, varied=(), pulls=())
        elif not self._found.spread:
            with suppress(CannotReplay):  # the format has no place for a rule
                self._instruction(short)

    # The order of tools

    def _reversed(self, variant: Variant) -> Variant:
        before = self._context.edit([], (~variant.kept).tolist())
        after = self._context.wire.with_tools_reversed(before)
        changed = (SetOption(name=name, value=value) for name, value in after.items() if value != before[name])
        return variant._replace(edits=tuple(changed))

    def _tool_order(self) -> Cause | None:
        turned = self._reversed(self._whole)
        if not turned.edits or self._tried(_CHANGES[_ORDER], turned, _ORDER).stays:
            return None
        if not (evidence := self._tester.confirmed(self._whole, turned)):
            return None
        text, path = ", ".join(self._tools), str(self._context.wire.tools(self._context.request)[0][0][0])
        order = Piece(text=text, kind="tool order", role="description", trail=("tools",), path=path, start=0, end=0)
        return Cause(kind="tool_order", pieces=(order,), evidence=evidence)

    # Length

    def _length(self, short: Variant, bare: Variant) -> Cause | None:
        """Looks at the history first, and at all the text only if the search saw that removing it moves the rate."""
        arms = [] if short.kept.all() else [(_CHANGES[_LENGTH], short)]
        if self._found.spread and (bare.kept != short.kept).any():
            arms.append(("only the needed inputs", bare))
        for what, arm in arms:
            look = self._tried(what, arm, _LENGTH)
            if look.stays or not look.rate.samples:
                continue
            leaves = np.flatnonzero(~arm.kept).tolist()
            if evidence := self._tester.filler_suffices(leaves, look.rate):
                return Cause(kind="length", pieces=self._covering(leaves), evidence=evidence)
            self._update(spread=True)
            break
        return None

    def _name_length(self, leaves: list[int], evidence: Evidence) -> None:
        """What the search convicted within these leaves was only a part of their length."""
        others = (cause for cause in self._found.causes if not self._leaves_of(cause).issubset(leaves))
        self._update(causes=(Cause(kind="length", pieces=self._covering(leaves), evidence=evidence), *others), pulls=())

    def _leaves_of(self, cause: Cause) -> set[int]:
        return {leaf for piece in cause.pieces for leaf in self._context.node(piece.id).leaves}

    def _length_or_content(self, cause: Cause) -> Cause:
        if not (evidence := self._tester.filler_suffices(sorted(self._leaves_of(cause)), cause.evidence.treated)):
            return cause
        as_length = {"kind": "length", "evidence": evidence, "piece_evidence": (), "written_by": None}
        return cause.model_copy(update=as_length)

    # Enum values

    def _groups_of_values(self) -> Iterator[list[Node]]:
        """Yields values to remove together. An enum always keeps one that the bad reply does not use.

        Without its own value the bad reply cannot be given, which proves nothing. With no other value it must be.
        """
        halves: tuple[list[Node], list[Node]] = ([], [])
        used = [self._found.recorded] if self._found.recorded else []
        singles = 0
        for _, group in groupby(self._context.enum_values, lambda node: node.slot):
            values = list(group)
            spare = [value for value in values if not _is_used(value, used)]
            if len(spare) < 2:
                continue
            # Where the bad value is chosen, the right one's absence could hide the effect of any other in its group.
            if len(spare) < len(values) and singles + len(spare) <= Tuning.MOST_SINGLE_VALUES:
                singles += len(spare)
                yield from ([value] for value in spare)
            else:
                halves[0].extend(spare[::2])
                halves[1].extend(spare[1::2])
        yield from filter(None, halves)

    def _enum_values(self, base: Variant) -> Cause | None:
        def without(values: Sequence[Node], arm: Variant = base) -> Variant:
            return Variant(arm.kept, (Remove(pieces=tuple(map(self._context.id_of, values))),))

        rates = []
        for group in self._value_groups:
            look, values = self._tester.look(without(group)), group
            rates.append(look.rate)
            if look.stays or not look.rate.samples:
                continue
            while len(values) > 1:
                parts = (values[: len(values) // 2], values[len(values) // 2 :])
                if not (part := next((part for part in parts if not self._tester.look(without(part)).stays), None)):
                    break
                values = part
            comparison = self._tester.compare(self._whole, without(values, self._whole))
            bad = [sample.reply for sample in comparison.control if sample.outcome == ReplyOutcome.BAD]
            if (evidence := self._tester.evidence(comparison)) and not any(_is_used(value, bad) for value in values):
                return Cause(kind="schema", pieces=tuple(map(self._context.piece, values)), evidence=evidence)
        if rates and all(rate.samples for rate in rates):
            pooled = rate_of(sum(rate.hits for rate in rates), sum(rate.samples for rate in rates))
            self._note("without other enum values, a few at a time", pooled, _VALUES)
        return None

    # One added instruction

    def _instruction(self, base: Variant) -> None:
        labels = self._sampler.labels
        if not (tool := tool_at_issue(self._point, labels)):
            return
        text = guard_rule(self._found, labels.check, tool)
        edits = (AddRule(text=text),)
        look = self._tester.look(Variant(base.kept, edits))
        if not look.stays:
            comparison = self._tester.compare(self._whole, Variant(self._whole.kept, edits), settles=False)
            if evidence := self._tester.evidence(comparison):
                self._update(instruction=AddedInstruction(text=text, rate=evidence.treated, evidence=evidence))
                return
            look = Look(comparison.evidence(self._found.alpha, {}).treated, stays=False)
        if look.rate.samples:
            self._update(instruction=AddedInstruction(text=text, rate=look.rate))

    # The report

    def _tried(self, change: str, variant: Variant, *covers: str) -> Look:
        look = self._tester.look(variant)
        self._has_moved |= bool(look.rate.samples) and not look.stays
        if look.rate.samples and (look.stays or len(covers) == 1):  # what moved in company is tried again alone
            self._note(change, look.rate, *covers)
        return look

    def _update(self, **fields: Any) -> None:
        self._found = self._found.model_copy(update=fields)

    def _note(self, change: str, rate: Rate, *covers: str) -> None:
        self._due = [name for name in self._due if name not in covers]
        self._update(varied=(*self._found.varied, Variation(change=change, rate=rate)))

    def _not_varied(self) -> Iterator[str]:
        yield from _NEVER_VARIED
        if _VALUES not in self._due and sum(map(len, self._value_groups)) < len(self._context.enum_values):
            yield "the enum values that the bad reply uses, and any that is their only alternative"
        if self._context.wire.has_sealed_reasoning(self._point.request):
            yield "signed or encrypted reasoning"
        if self._found.needed:
            yield "the needed inputs"
        yield from self._due


def _is_used(value: Node, replies: Sequence[Reply]) -> bool:
    whole = re.compile(rf"(?<!\w){re.escape(value.text)}(?!\w)", re.IGNORECASE)
    return any(
        any(whole.fullmatch(str(each)) for call in reply.calls for each in scalars(call.arguments))
        if reply.calls
        else whole.search(reply.text)
        for reply in replies
    )
