"""Describes a changed decision, sorts it into mended, broken or different, and groups it with its like."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, get_args

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.evidence import Evidence
from runtape_sdk.engine.trial import Cost
from runtape_sdk.features.compare.decisions import Decision, Pivot, Seen
from runtape_sdk.features.compare.results import ChangedDecision, ChangeGroup, CostChange, Effect, SideCost
from runtape_sdk.features.compare.traits import CHECK
from runtape_sdk.features.triage.intake import last_action

_CLEAR_SHIFT = 1 / 3  # in the share of bad replies, between the old behaviour and the new


def changed_decision(decision: Decision, pivot: Pivot, evidence: Evidence) -> ChangedDecision:
    trait, reader, rises = pivot.trait, decision.reader, pivot.rises
    assert trait and reader
    old = [seen for seen in decision.old if (trait in seen.traits) != rises]
    new = [seen for seen in decision.new if (trait in seen.traits) == rises]
    before, after = _typical(old), _typical(new)
    effect, sorted_by = _by_replies(old, new, has_check=reader.labels is not None) or _by_label(decision, pivot)
    return ChangedDecision(
        run_id=decision.run.id,
        span_id=decision.step.span_id,
        before=before.reply,
        after=after.reply,
        kind=reader.kind_of(trait, before.reply, after.reply, rises=rises),
        effect=effect,
        sorted_by=sorted_by,
        counted=reader.describe(trait, has_it=rises),
        evidence=evidence,
    )


def _typical(replies: Sequence[Seen]) -> Seen:
    """The reply whose traits the others share most."""
    counts = Counter(trait for seen in replies for trait in seen.traits)
    return max(replies, key=lambda seen: sum(2 * counts[trait] - len(replies) for trait in seen.traits))


_Sorted = tuple[Effect, Literal["check", "label", "flaw"] | None]


def _by_replies(old: Sequence[Seen], new: Sequence[Seen], *, has_check: bool) -> _Sorted | None:
    """None if neither a flaw nor the check has anything to say of the two behaviours."""
    flawed, bad = (
        [fmean(any(trait.kind == kind for trait in seen.traits) for seen in side) for side in (old, new)]
        for kind in ("flaw", "check")
    )
    if flawed[1] - flawed[0] >= _CLEAR_SHIFT:  # first, since a check is false of a reply that never got to its call
        return "broken", "flaw"
    if abs(bad[1] - bad[0]) >= _CLEAR_SHIFT:
        return "broken" if bad[1] > bad[0] else "mended", "check"
    if bad[1] > bad[0] == 0:  # too few to call it broken, but the check cannot vouch for the new behaviour
        return "different", None
    if has_check and min(bad) >= 0.5:
        return "different", "check"
    return ("mended", "flaw") if flawed[0] - flawed[1] >= _CLEAR_SHIFT else None


def _by_label(decision: Decision, pivot: Pivot) -> _Sorted:
    """A label is about what the run did. So it matters whether the change leads away from that, or towards it."""
    reader, recorded, passed = decision.reader, decision.step.reply, decision.run.passed
    assert reader and recorded
    if passed is None or pivot.trait == CHECK:
        return "different", "check" if reader.labels else None
    leads_away = (pivot.trait in reader.apart_from_the_check(recorded)) != pivot.rises
    if passed:
        return "broken" if leads_away else "different", "label"
    # Of a failed run's decisions, only the one that acted is taken to be at fault.
    return ("mended" if leads_away else "broken") if _is_the_act(decision) else "different", "label"


def _is_the_act(decision: Decision) -> bool:
    try:
        point = last_action(decision.run)
        step = point.model_step if point else [step for step in decision.run.steps if step.reply][-1]
    except CannotReplay:
        return False
    return step.span_id == decision.step.span_id


def grouped(decisions: Sequence[Decision]) -> tuple[ChangeGroup, ...]:
    alike: defaultdict[tuple[Effect, str], dict[Decision, ChangedDecision]] = defaultdict(dict)
    for decision in decisions:
        if change := decision.changed:
            alike[change.effect, change.kind][decision] = change

    def order(key: tuple[Effect, str]) -> tuple[int, int, str]:
        return get_args(Effect).index(key[0]), -len({decision.run.id for decision in alike[key]}), key[1]

    def shift(change: ChangedDecision) -> float:
        return change.evidence.treated.rate - change.evidence.control.rate

    return tuple(
        ChangeGroup(
            rank=rank,
            kind=kind,
            effect=effect,
            changes=tuple(sorted(alike[effect, kind].values(), key=shift, reverse=True)),
            cost=cost_change(list(alike[effect, kind])),
        )
        for rank, (effect, kind) in enumerate(sorted(alike, key=order), 1)
    )


def cost_change(decisions: Sequence[Decision]) -> CostChange | None:
    """Adds up each decision's mean cost on either side. Unless both sides reported their tokens, both are estimated."""
    old, new, is_estimated = [], [], False
    for decision in decisions:
        before, after = ([seen.cost for seen in side if seen.cost] for side in (decision.old, decision.new))
        if not (before and after):
            before, after, is_estimated = [decision.estimates[0]], [decision.estimates[1]], True
        old.append(before)
        new.append(after)
    return CostChange(decisions=len(old), before=_sum(old), after=_sum(new), estimated=is_estimated) if old else None


def _sum(by_decision: Sequence[Sequence[Cost]]) -> SideCost:
    is_priced = all(cost.money is not None for costs in by_decision for cost in costs)
    return SideCost(
        input_tokens=round(sum(fmean(cost.usage.input_tokens for cost in costs) for costs in by_decision)),
        output_tokens=round(sum(fmean(cost.usage.output_tokens for cost in costs) for costs in by_decision)),
        money=sum(fmean(cost.money or 0 for cost in costs) for costs in by_decision) if is_priced else None,
    )
