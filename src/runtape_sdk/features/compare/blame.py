"""Finds which edits bring about each group of changes.

It is a diagnosis whose leaves are edits: to remove a leaf is to undo that edit, and the bad reply is the new behaviour.
So `ablate`'s search and confirmation serve as they are, and, as in a triage, a cause that is known from one decision is
tried first in the next. Every request goes to the new model. What stays with all edits undone is that model's doing.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.core.evidence import Evidence
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.forecast import likely_resends, most_resends, with_forecast
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.resend import Resend, Resender
from runtape_sdk.features.ablate.confirm import Confirmer, NoCauseTest
from runtape_sdk.features.ablate.diagnose import ReportBuilder, run_loop
from runtape_sdk.features.ablate.loop import DiagnosisLoop
from runtape_sdk.features.ablate.results import CauseKind, Verdict
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.space import Mask, Observations, ReplyOutcome, Space
from runtape_sdk.features.ablate.stalls import OutcomeClassifier
from runtape_sdk.features.compare.decisions import Decision, Routes
from runtape_sdk.features.compare.edits import RequestEdits
from runtape_sdk.features.compare.results import Blamed, BlamedCause, ChangeGroup, Compared, RequestChange, Unblamed
from runtape_sdk.features.compare.traits import CHECK
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.features.triage.batching import ProviderWatch
from runtape_sdk.features.triage.confirm import EffectPrior, compare_parts
from runtape_sdk.features.triage.matching import Text, likeness
from runtape_sdk.features.triage.weights import TriageWeights
from runtape_sdk.stats.investing import AlphaAccount

_EDITED_SHARE = 0.1  # of a request. It tells the search that to undo every edit leaves the model its whole task.
_NEVER_NEEDED = 1e-6
_LIKELY_AGAIN = 0.7  # that a cause of one decision is also that of the next in its group
_WHY_NOT: dict[Verdict, str] = {
    "no_cause": "No few edits account for it: each may do a little.",
    "not_reproduced": "The new behaviour did not come again.",
    "inconclusive": f"It was not settled within {Tuning.MOST_A_SEARCH} samples.",
}


class _Guilt(NamedTuple):
    kind: CauseKind
    edits: tuple[RequestChange, ...]
    evidence: Evidence


@dataclass(eq=False)
class _BlamedDecision:
    group: int
    decision: Decision
    edits: RequestEdits
    model: RequestChange | None
    """The change of model, if there is one."""
    guilt: list[_Guilt] = field(default_factory=list)
    reason: str | None = None
    tried: list[_Guilt] = field(default_factory=list)
    engine: Engine | None = None

    @property
    def is_open(self) -> bool:
        return not (self.guilt or self.reason)

    def places_of(self, known: _Guilt) -> list[int] | None:
        """The numbers that a known cause's edits have here, where their values may differ. None if one is lacking."""
        places = []
        for wanted in known.edits:
            scores = {
                number: likeness(Text.of(wanted.text, ""), Text.of(edit.text, ""))
                for number, edit in enumerate(self.edits.edits)
                if edit.kind == wanted.kind and number not in places
            }
            if not any(scores.values()):
                return None
            places.append(max(scores, key=scores.__getitem__))
        return places

    def convict_unasked(self, edit: RequestChange) -> None:
        """Blames an edit that is all there is. The comparison's own samples are then its evidence."""
        assert self.decision.changed
        shown = self.decision.changed.evidence
        evidence = shown.model_copy(update={"control": shown.treated, "treated": shown.control})
        self.guilt = [_Guilt("single", (edit,), evidence)]


class EditSampler(MaskSampler):
    """Sends the request with some edits undone. The bad reply is the decision's new behaviour."""

    def __init__(self, engine: Engine, resender: Resender, decision: Decision, edits: RequestEdits) -> None:
        reader, pivot = decision.reader, decision.pivot_shown
        assert reader and pivot
        if pivot.trait == CHECK and reader.labels:
            # Without its recipe, since what reads a check's recipe takes a true label for the bad reply.
            labels = Labels(replace(reader.labels.check, tool=None, recipe=None), engine)
        else:
            labels = Labels(Check("the new behaviour", lambda r: pivot.trait in reader.apart_from_the_check(r)), None)
        super().__init__(engine, resender, OutcomeClassifier(resender.context, labels, None, []), [])
        self.seen, self._edits, self._rises = Observations(len(edits.edits)), edits, pivot.rises

    def trial(self, kept: Mask, *, as_recorded: bool = False, again: bool = False) -> Resend:
        return Resend(self._resender, self._edits.apply(kept.tolist()), again=again or bool(kept.all()))

    def _outcome(self, reply: Reply, kept: Mask) -> ReplyOutcome:
        return ReplyOutcome.BAD if self.labels(reply) == self._rises else ReplyOutcome.OTHER


class _EditFindings(ReportBuilder):
    def _pieces(self, parts: Iterable[int]) -> tuple[Piece, ...]:
        return ()  # an edit is no piece of the request


def usual_budget(groups: Sequence[ChangeGroup], each: int) -> int:
    return sum(Tuning.MOST_A_SEARCH + Tuning.USUAL_SEARCH * len(group.changes[:each]) for group in groups)


class Blaming:
    """Examines the clearest few decisions of each group."""

    def __init__(
        self, engine: Engine, routes: Routes, compared: Compared, decisions: Sequence[Decision], each: int
    ) -> None:
        self._engine, self._routes, self._watch = engine, routes, ProviderWatch(engine)
        self._alpha, self._account = compared.alpha, AlphaAccount(compared.alpha)
        self._groups = groups = compared.groups
        by_name = {(decision.run.id, decision.step.span_id): decision for decision in decisions}
        # Each group has its turn before any has a second, so that an early stop leaves an answer for as many as it can.
        chosen = [(group.rank, group.changes[i]) for i in range(each) for group in groups if group.changes[i:]]
        self._examined = [self._admit(rank, by_name[change.run_id, change.span_id]) for rank, change in chosen]

    def run(self, *, dry_run: bool) -> Blamed:
        engine, estimate = self._engine, self._estimate()
        if not dry_run:
            engine.forecast(estimate.likely)
            try:
                with suppress(Stopped):
                    self._work()
            except KeyboardInterrupt:
                engine.stop(StopReason.INTERRUPTED)
        return Blamed(
            causes=self._causes(),
            unexplained=tuple(
                Unblamed(group=each.group, run_id=each.decision.run.id, reason=each.reason)
                for each in self._examined
                if each.reason
            ),
            groups={group.rank: str(group) for group in self._groups},
            examined=len(self._examined),
            bill=estimate if dry_run else engine.bill,
            stopped=engine.stopped or (StopReason.OUTAGE if engine.last_error else None),
            dry_run=dry_run,
        )

    def _admit(self, group: int, decision: Decision) -> _BlamedDecision:
        with self._routes.open(decision.point) as sides:
            examined = _BlamedDecision(
                group, decision, sides.text_edits(), sides.model_edit() if sides.has_other_model else None
            )
        if len(edits := [*filter(None, [examined.model]), *examined.edits.edits]) == 1:
            examined.convict_unasked(edits[0])
        elif not edits:
            examined.reason = "Today's agent sends it in another format, so it cannot be split into edits."
        return examined

    def _work(self) -> None:
        while waiting := [each for each in self._examined if each.is_open]:
            self._engine.stage = f"{len(self._examined) - len(waiting):,} of {len(self._examined):,} decisions blamed"
            tries = [(each, known) for each in waiting if (known := self._untried(each))][: self._account.wave_size]
            if tries:
                level = self._account.gaining_level(len(tries))
                self._engine.each([partial(self._try, each, known, level) for each, known in tries])
                self._account.settle(level * len(tries), sum(bool(each.guilt) for each, _ in tries))
            else:
                (spent,) = self._engine.each([partial(self._search, waiting[0], self._account.level(1))])
                self._account.settle(spent or 0.0, bool(waiting[0].guilt))

    def _untried(self, examined: _BlamedDecision) -> _Guilt | None:
        """A cause found elsewhere that is not yet tried here, with its own group's first."""
        others = sorted(self._examined, key=lambda other: other.group != examined.group)
        known = (guilt for other in others for guilt in other.guilt if guilt.edits != (other.model,))
        tried = [examined.places_of(guilt) for guilt in examined.tried]
        fresh = (guilt for guilt in known if (places := examined.places_of(guilt)) and places not in tried)
        return next(fresh, None) if len(tried) < TriageWeights.MOST_TRIES else None

    def _try(self, examined: _BlamedDecision, known: _Guilt, level: float) -> None:
        examined.tried.append(known)
        places = examined.places_of(known) or []
        leaves = [places] if known.kind == "set" else [[place] for place in places]
        rates = ((rate.hits + 0.5) / (rate.samples + 1) for rate in (known.evidence.control, known.evidence.treated))
        expected = EffectPrior(next(rates), next(rates), _LIKELY_AGAIN)
        with self._opened(examined) as (sampler, _), suppress(Stopped):
            if found := compare_parts(sampler, leaves, expected, level, joint=known.kind == "joint"):
                evidence = next(iter(found.values())).evidence(self._alpha, {})
                examined.guilt = [_Guilt(known.kind, tuple(examined.edits.edits[i] for i in places), evidence)]

    def _search(self, examined: _BlamedDecision, level: float) -> float:
        """Gives the alpha that it spent."""
        edits, space = examined.edits.edits, _space(len(examined.edits.edits))
        seed = hashlib.sha256(examined.decision.name.encode(errors="replace")).digest()
        with self._opened(examined) as (sampler, resender):
            tests = Confirmer(sampler, space, level), NoCauseTest(sampler, space, self._alpha, TriageWeights.SMALL_DROP)
            rng = np.random.default_rng(list(seed))
            loop = DiagnosisLoop(sampler, space, *tests, self._alpha, Tuning.MOST_A_SEARCH, rng)
            verdict = run_loop(loop, sampler.engine)
            findings = _EditFindings(loop, sampler, resender.context, space, [])
            if verdict == "cause":
                for explanation in findings.standing():
                    cause = findings.cause(explanation, self._alpha)
                    named = tuple(edits[part] for part in sorted(explanation.parts))
                    examined.guilt.append(_Guilt(cause.kind, named, cause.evidence))
            elif verdict == "no_cause" and examined.model and not loop.spread:
                examined.convict_unasked(examined.model)
            elif not sampler.engine.stopped:
                examined.reason = _WHY_NOT[verdict]
        return loop.confirmer.alpha_spent

    @contextmanager
    def _opened(self, examined: _BlamedDecision) -> Iterator[tuple[EditSampler, Resender]]:
        decision = examined.decision
        child = examined.engine = examined.engine or self._engine.child(f"blame/{decision.name}", Tuning.MOST_A_SEARCH)
        with self._routes.open(decision.point) as sides:
            resender = sides.new.resender
            try:
                yield EditSampler(child, resender, decision, examined.edits), resender
                examined.reason = self._watch.outage_in(child, resender, is_unanswered=False) or examined.reason
            except (CannotReplay, ProviderError) as refusal:
                examined.reason = str(refusal)
                self._watch.raise_if_locked_out(refusal)
            self._watch.note_answers(child.results)

    def _causes(self) -> tuple[BlamedCause, ...]:
        causes = []
        for group in self._groups:
            found: list[tuple[_Guilt, list[str]]] = []
            for each in (each for each in self._examined if each.group == group.rank):
                for guilt in each.guilt:
                    alike = (runs for first, runs in found if _is_same(first, guilt, each))
                    if (runs := next(alike, None)) is None:
                        found.append((guilt, runs := []))
                    runs.append(each.decision.run.id)
            causes += [
                BlamedCause(group=group.rank, run_ids=tuple(dict.fromkeys(runs)), **guilt._asdict())
                for guilt, runs in sorted(found, key=lambda pair: -len(pair[1]))
            ]
        return tuple(causes)

    def _estimate(self) -> Bill:
        waiting, budget = [each for each in self._examined if each.is_open], self._engine.ledger.budget
        if not waiting:
            return Bill()
        searches, reader = len({each.group for each in waiting}), waiting[0].decision.reader
        check = reader.labels.check if reader and reader.labels else None
        usual = Tuning.USUAL_SEARCH * searches + Tuning.USUAL_TRY * (len(waiting) - searches)
        with self._routes.open(waiting[0].decision.point) as sides:
            likely = likely_resends(budget, sides.new.trial, check, samples=usual, requests=usual, uncached=usual)
            most = most_resends(budget, sides.new.trial, check, Tuning.MOST_A_SEARCH * len(waiting))
        return with_forecast(most, likely, most)


def _is_same(first: _Guilt, other: _Guilt, where: _BlamedDecision) -> bool:
    """Whether two causes are the same edits, as they read in the second one's decision."""
    places = where.places_of(first) or []
    return first.edits == other.edits or {where.edits.edits[place] for place in places} == set(other.edits)


def _space(edits: int) -> Space:
    return Space(
        sizes=np.full(edits, _EDITED_SHARE / edits),
        instructions=np.full(edits, _EDITED_SHARE / edits),
        prior=np.full(edits, 1 / edits),
        passages=[],
        need_groups=[],
        need_prior=np.full(edits, _NEVER_NEEDED),
        input_weight=0.0,  # every request is about as long as every other
        cached_price=1.0,
    )
