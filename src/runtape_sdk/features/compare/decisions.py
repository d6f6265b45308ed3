"""One decision on its way through a comparison, and its two requests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.trial import Attempt, Cost
from runtape_sdk.executors.live import refuse_hosted_tools
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resend, Resender, Resending
from runtape_sdk.executors.transport import Relay
from runtape_sdk.features.compare.changes import Change, Proposed
from runtape_sdk.features.compare.edits import RequestEdits, whole_value
from runtape_sdk.features.compare.results import ChangedDecision, DecisionVerdict, RequestChange
from runtape_sdk.features.compare.screen import ChangeOdds
from runtape_sdk.features.compare.traits import Trait, TraitReader
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.stats.sequential import Block

NOTHING_SEEN = Block(0, 0, 0, 0)


class Metered(Resend):
    """A request whose replies each keep their tokens, also in the cache."""

    def attempt(self, count: int) -> Attempt[Reply]:
        attempt = super().attempt(count)
        usage = attempt.cost.usage
        for reply in attempt.results if not attempt.cost.estimated else ():
            self.aside(reply)["usage"] = [usage.input_tokens, round(usage.output_tokens / len(attempt.results))]
        return attempt


class Side(NamedTuple):
    resender: Resender
    trial: Metered

    @property
    def model(self) -> str:
        return self.trial.pricing.model


class Sides(NamedTuple):
    """A decision's request without the change and with it."""

    old: Side
    new: Side
    has_other_model: bool

    @property
    def resenders(self) -> list[Resender]:
        return list(dict.fromkeys([self.old.resender, self.new.resender]))

    @property
    def differ(self) -> bool:
        return self.has_other_model or self.old.trial.request != self.new.trial.request

    def model_edit(self) -> RequestChange:
        old, new = (
            side.model if self.old.model != self.new.model else f"{side.model} at {side.resender.url or 'a function'}"
            for side in (self.old, self.new)
        )
        return whole_value("model", old, new)

    def text_edits(self) -> RequestEdits:
        """All the edits but that of the model. Requests in two formats have none that could be made one by one."""
        wire, old, new = self.new.resender.wire, self.old.trial.request, self.new.trial.request
        if wire is not self.old.resender.wire:
            old = new
        elif wire.model(old) != wire.model(new):
            old = wire.with_settings(old, {"model": wire.model(new)})
        return RequestEdits(wire, old, new)


@dataclass(frozen=True)
class Routes:
    """Builds both sides of any decision, and knows where each is sent."""

    changes: Sequence[Change]
    old: Resending
    new: Resending
    temperature: float | None = None
    relays: tuple[Relay | None, Relay | None] = (None, None)

    def through(self, old: Relay, new: Relay) -> "Routes":
        return replace(self, relays=(old, new))

    @contextmanager
    def open(self, point: Point) -> Iterator[Sides]:
        with ExitStack() as stack:
            old = new = stack.enter_context(self.old.resender(point, relay=self.relays[0]))
            proposed = Proposed(point.wire.for_resend(point.request))
            for change in self.changes:
                proposed = change.propose(point, proposed)
            # One resender serves both where it can, so that whatever it learns of the provider falls on both alike.
            if self.new != self.old or (proposed.elsewhere and not self._is_redirected):
                new = stack.enter_context(self.new.resender(proposed.elsewhere or point, relay=self.relays[1]))
            request = proposed.request
            if isinstance(self.new.model, str):
                request = new.wire.with_settings(request, {"model": self.new.model})
            if not self.new.allow_hosted_tools:
                refuse_hosted_tools(new.wire, request)
            before, after = self._side(old, old.request), self._side(new, request)
            is_other_function = not isinstance(self.new.model, str | None) and self.new.model is not self.old.model
            yield Sides(before, after, is_other_function or (before.model, old.url) != (after.model, new.url))

    @property
    def _is_redirected(self) -> bool:
        """Whether the caller has said where requests go, so that the agent's own address does not matter."""
        return self.new.base_url is not None or not isinstance(self.new.model, str | None)

    def _side(self, resender: Resender, request: Json) -> Side:
        # Under a fixed seed, any edit gives another draw every time, which would pass for a change.
        request = resender.wire.without_settings(request, "seed", "random_seed")
        if self.temperature is not None:
            request = resender.wire.with_settings(request, {"temperature": self.temperature})
        return Side(resender, Metered(resender, request))


class Seen(NamedTuple):
    reply: Reply
    traits: frozenset[Trait]
    cost: Cost | None
    """None if its tokens were not reported."""


class Pivot(NamedTuple):
    """The trait that best tells a decision's two sides apart."""

    trait: Trait | None
    table: Block
    """Its counts, with the old side as the control."""
    ratio: float

    @property
    def rises(self) -> bool:
        return self.table.treated_hits * self.table.controls > self.table.control_hits * self.table.treated


@dataclass(eq=False)
class Decision:
    """It holds no request, since those of a whole batch would take quadratic memory."""

    run: Run
    step: Step
    verdict: DecisionVerdict = "not_reached"
    reason: str | None = None
    reader: TraitReader | None = None
    engine: Engine | None = None
    """One child for all its samples, so that none is handed out twice."""
    old: list[Seen] = field(default_factory=list)
    new: list[Seen] = field(default_factory=list)
    counts_the_record: bool = False
    """Whether the recorded reply is a sample of the old side. It is never evidence."""
    estimates: tuple[Cost, Cost] = (Cost(), Cost())
    looked: int = 0
    tests: int = 0
    changed: ChangedDecision | None = None
    pivot_shown: Pivot | None = None
    notes: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)

    @property
    def point(self) -> Point:
        return Point(self.run, self.step)

    @property
    def name(self) -> str:
        return f"{self.run.id}/{self.step.span_id}"

    def table(self, trait: Trait) -> Block:
        old, new = (sum(trait in seen.traits for seen in side) for side in (self.old, self.new))
        return Block(old, len(self.old), new, len(self.new))

    def pivot(self, odds: ChangeOdds, *, varying: bool = False) -> Pivot:
        """With `varying`, a trait that every reply has is chosen only if there is no other."""
        if not (self.old and self.new and self.reader):
            return Pivot(None, NOTHING_SEEN, 1.0)
        old, new = (Counter(chain.from_iterable(seen.traits for seen in side)) for side in (self.old, self.new))
        counts = {trait: old[trait] + new[trait] for trait in sorted(old.keys() | new.keys())}
        traits = [t for t, count in counts.items() if count > 1 or self.reader.values_seen(t) < Tuning.VARIED]
        if varying:
            traits = [trait for trait in traits if counts[trait] < len(self.old) + len(self.new)] or traits
        tables = {trait: Block(old[trait], len(self.old), new[trait], len(self.new)) for trait in traits}
        found = [Pivot(trait, table, odds.ratio(table)) for trait, table in tables.items()]
        fallback = Pivot(None, NOTHING_SEEN, 0.0)
        return max(found, key=_merit, default=fallback)


def _merit(pivot: Pivot) -> tuple[float, int, bool]:
    # Rounded, since a trait and its opposite have the same ratio but for the arithmetic.
    return float(f"{pivot.ratio:.6g}"), -pivot.trait.preference if pivot.trait else 0, pivot.rises
