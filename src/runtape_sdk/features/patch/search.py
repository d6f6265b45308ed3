"""Searches for a patch, best first, and shrinks the one that passes.

Model. Each proposal has a chance of mending the run (see weights.py). A set of proposals has about the product of
their chances. The grader says only pass or fail, so nothing tells that a patch is close.
Loop. Take the likeliest candidate from one queue, and replay it. If it passes, give it to the caller. If a tool
refused it, queue the repairs that the error suggests. If it was refused, came to a new end, or only deletes or moves,
queue its combinations with the proposals that were tried before it.
Invariants. No set of edits is tried twice, and none has more than `max_edits`. A patch with an edited call that its
tool refused is never given out. The search runs no tool itself: the replayer does, within the budget.

Shrinking. Every subset of a passing patch's edits is tried, and then single edits and likelier suspects for a few more
replays. The patch that remains must pass once more, with every call made from the start.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from runtape_sdk.core.budget import StopReason
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.features.patch import weights as w
from runtape_sdk.features.patch.calls import ReplayCall
from runtape_sdk.features.patch.case import Case
from runtape_sdk.features.patch.edits import Edit, Edits, Proposal, plan
from runtape_sdk.features.patch.families.arguments import repairs
from runtape_sdk.features.patch.replayer import EnvironmentOutcome, Replayer
from runtape_sdk.features.patch.results import Findings, Patch, describe, followers_in, state_changes
from runtape_sdk.features.patch.run import PatchSession

_REPLAYS_FOR_RIVALS = 30
_NEAREST = 3
_MOST_PARTNERS = 200
_REFUSALS_BEFORE_DOUBT = 3
_TRIES_PER_REPLAY = 20
"""Patches that are skipped cost no replay, so they need a bound of their own."""


class Shrinker:
    """Shrinks a patch that passes: to the fewest edits, and of those to the one at the likeliest suspect."""

    def __init__(self, session: PatchSession, affordable: Callable[[], bool]) -> None:
        self._session, self._case, self._replayer = session, session.case, session.replayer
        self._affordable = affordable
        # Looking for a rival never costs much more than finding the patch did.
        self._last_replay = self._replayer.replays + min(_REPLAYS_FOR_RIVALS, 2 * self._replayer.replays)

    def shrunk(self, edits: Edits, outcome: EnvironmentOutcome) -> tuple[Edits, bool]:
        """A patch that passes too, and whether the budget allowed for every subset of its edits to be tried."""
        minimal = True
        for size in range(1, len(edits)):
            for subset in itertools.combinations(edits, size):
                if (found := self._outcome(subset)) and found.passed:
                    return self.shrunk(subset, found)
                minimal &= found is not None
        for other in itertools.chain(self._dropped(edits, outcome), self._merged(edits, outcome), self._rivals(edits)):
            if (found := self._outcome(other)) and found.passed and not found.refused:
                return self.shrunk(other, found)
        return edits, minimal

    def _outcome(self, edits: Edits) -> EnvironmentOutcome | None:
        return self._replayer.patched(edits) if self._affordable() else self._replayer.known(edits)

    def _dropped(self, edits: Edits, outcome: EnvironmentOutcome) -> Iterator[Edits]:
        """An edit that only leaves the run with one write fewer may be a deletion in disguise."""
        if sum(step.wrote for step in outcome.played) < sum(step.wrote for step in self._case.played):
            for step in outcome.played:
                if step.edits and step.origin in self._case.writes:
                    yield (*(e for e in edits if e not in step.edits), Edit("delete", step.origin, family="delete"))

    def _merged(self, edits: Edits, outcome: EnvironmentOutcome) -> Iterator[Edits]:
        """A call that an edit brings about may take the place of one that is deleted, or that it makes up for."""
        calls, suspicions, only = self._case.calls, self._case.suspicions, self._session.options.only
        for made in (step for step in outcome.played if step.edits):
            rest = tuple(edit for edit in edits if edit not in made.edits)
            # Of two equal calls, either may be the one too many.
            places = [
                (at, tuple(edit for edit in rest if edit is not gone))
                for gone in rest
                if gone.kind == "delete"
                for at in dict.fromkeys((gone.at, *(i for i in self._case.actions if calls[i] == calls[gone.at])))
            ]
            # To mend a call that was turned down is as good as to insert one.
            if made.origin is None or self._case.played[made.origin].complaint:
                least = 0.0 if made.origin is None else suspicions[made.origin].share
                likelier = (at for at in self._case.actions[::-1] if suspicions[at].share > least)
                places += [(at, rest) for at in likelier if self._stood_for(at, made.call)][:_NEAREST]
            for at, others in places:
                family = made.edits[0].family
                if family == "insert" or not made.edits[0].call:
                    family = "argument" if made.call.name == calls[at].name else "swap_tool"
                edit = Edit("replace", at, made.call, family=family)
                if made.call != calls[at] and (only is None or at in only) and not any(map(edit.clashes, others)):
                    yield (*others, edit)

    def _stood_for(self, at: int, new: ReplayCall) -> bool:
        """Whether the call at `at` may have been meant as this one, which overrides it or does what it failed to."""
        case, old = self._case, self._case.calls[at]
        if case.played[at].wrote:
            return bool(old.ids & new.ids)
        return case.suspicions[at].in_vain and (
            old.name == new.name or any(value in new.ids or not case.seen.grounded(value, at) for value in old.ids)
        )

    def _rivals(self, edits: Edits) -> Iterator[Edits]:
        """Single edits, if the patch has more. Otherwise those at a step that is more suspect than the patch's."""
        first, suspicions = edits[0], self._case.suspicions
        if len(edits) == 1 and first.kind == "insert":
            return
        for proposal in sorted(self._session.proposals, key=lambda proposal: -proposal.chance):
            if self._replayer.replays >= self._last_replay:
                return
            edit, *more = proposal.edits
            if not more and (
                len(edits) > 1 or (edit.kind != "insert" and suspicions[edit.at].share > suspicions[first.at].share)
            ):
                yield (edit,)


@dataclass(slots=True)
class _Tried:
    edits: Edits
    chance: float
    partners: int
    """It combines with this many of the proposals that were tried first, so that each set comes up once."""
    refused: bool
    ids: frozenset[str | int]
    slots: frozenset[int] = field(init=False)
    earliest: int = field(init=False)

    def __post_init__(self) -> None:
        self.slots = frozenset(edit.at for edit in self.edits if edit.kind != "insert")
        self.earliest = min(min(edit.at, edit.to) if edit.kind == "move" else edit.at for edit in self.edits)


class Search:
    def __init__(self, case: Case, replayer: Replayer, proposals: Sequence[Proposal], max_edits: int) -> None:
        self._case, self._replayer, self._max_edits = case, replayer, max_edits
        self._queue: list[tuple[float, int, Callable[[], tuple[Edits, EnvironmentOutcome] | None]]] = []
        self._order = itertools.count()
        self._offered: set[frozenset[str]] = set()
        self._parts: list[_Tried] = []
        self._refusals: Counter[tuple[str, str]] = Counter()
        self._accepted: set[tuple[str, str]] = set()
        self._stream(iter([(p.edits, p.chance, None) for p in sorted(proposals, key=lambda p: -p.chance)]))

    @property
    def exhausted(self) -> bool:
        return not self._queue

    def passes(self, go_on: Callable[[], bool]) -> Iterator[tuple[Edits, EnvironmentOutcome]]:
        """Each patch that makes the run pass, for as long as `go_on` says."""
        while self._queue and go_on():
            if found := heapq.heappop(self._queue)[2]():
                yield found

    def _push(self, chance: float, work: Callable[[], tuple[Edits, EnvironmentOutcome] | None]) -> None:
        heapq.heappush(self._queue, (-chance, next(self._order), work))

    def _stream(self, candidates: Iterator[tuple[Edits, float, int | None]]) -> None:
        """Only the head of each sorted stream waits in the queue."""
        if head := next(candidates, None):

            def work() -> tuple[Edits, EnvironmentOutcome] | None:
                self._stream(candidates)
                return self._consider(*head)

            self._push(head[1], work)

    def _consider(self, edits: Edits, chance: float, partners: int | None) -> tuple[Edits, EnvironmentOutcome] | None:
        key = frozenset(edit.key for edit in edits)
        if len(edits) > self._max_edits or key in self._offered:
            return None
        self._offered.add(key)
        # A tool that keeps refusing new calls about one thing will probably refuse the next.
        subjects = [_subject(edit.call) for edit in edits if edit.call]
        refusals = max((self._refusals[s] for s in subjects if s not in self._accepted), default=0)
        if partners is None and refusals >= _REFUSALS_BEFORE_DOUBT:
            self._push(chance / refusals, lambda: self._try(edits, chance / refusals, partners))
            return None
        return self._try(edits, chance, partners)

    def _try(self, edits: Edits, chance: float, partners: int | None) -> tuple[Edits, EnvironmentOutcome] | None:
        outcome = self._replayer.patched(edits)
        refused = outcome.refused
        if outcome.passed and not refused:
            return edits, outcome
        edited = [step for step in outcome.played if step.edits]
        for step in edited:
            if step.complaint:
                self._refusals[_subject(step.call)] += 1
            else:
                self._accepted.add(_subject(step.call))
        if refused:
            recorded = None if refused.origin is None else self._case.calls[refused.origin]
            mended = sorted(repairs(refused, recorded, edits), key=lambda pair: -pair[1])
            own = len(self._parts) if partners is None else partners
            self._stream((new, chance * w.REPAIR * belief, own) for new, belief in mended)
        if not refused and not outcome.new and not self._dormant(edits):
            return None
        ids = frozenset().union(
            *(step.call.ids for step in edited), *(self._case.calls[e.at].ids for e in edits if e.kind != "insert")
        )
        tried = _Tried(edits, chance, len(self._parts) if partners is None else partners, bool(refused), ids)
        if partners is None:
            self._parts.append(tried)
        if len(edits) < self._max_edits and tried.partners:
            bound = min(1.0, self._parts[0].chance * w.IN_ONE_CALL) * (w.HELPS_REFUSED if refused else 1.0)
            self._push(chance * bound, lambda: self._stream(self._combinations(tried)))
        return None

    def _dormant(self, edits: Edits) -> bool:
        """A deletion or a move may change nothing alone, as when a repeat of the call takes over, and yet count."""
        return all(edit.kind in ("delete", "move") for edit in edits)

    def _combinations(self, tried: _Tried) -> Iterator[tuple[Edits, float, int | None]]:
        found = []
        for number, part in enumerate(self._parts[: min(tried.partners, _MOST_PARTNERS)]):
            if len(tried.edits) + len(part.edits) > self._max_edits:
                continue
            one_call = not tried.slots.isdisjoint(part.slots)
            factor = w.IN_ONE_CALL if one_call else w.TOGETHER
            if tried.refused or part.refused:
                # What was refused needs help: another change to that call, or a change before it to the same thing.
                stuck, other = (tried, part) if tried.refused else (part, tried)
                before = other.earliest <= stuck.earliest
                if not one_call and (other.refused or not before or not stuck.ids & other.ids):
                    continue
                factor *= w.HELPS_REFUSED_IN_CALL if one_call else w.HELPS_REFUSED
            found.append((tried.chance * min(1.0, part.chance * factor), number))
        for chance, number in sorted(found, key=lambda pair: -pair[0]):
            edits = self._parts[number].edits
            if not any(ours.clashes(theirs) for ours in tried.edits for theirs in edits):
                yield (*edits, *tried.edits), chance, number


def _subject(call: ReplayCall) -> tuple[str, str]:
    return call.name, repr(next(iter(call.arguments.values()), None))


def search_recorded(session: PatchSession) -> Findings:
    """The strict and oracle continuations: takes the first patch that passes, shrinks it, and confirms it."""
    engine, replayer = session.engine, session.replayer
    limit = engine.ledger.budget.replays or 0
    search = Search(session.case, replayer, session.proposals, session.options.max_edits)
    engine.stage = "trying patches"

    def affordable() -> bool:
        return replayer.replays < limit - 1  # one is kept back, to confirm a patch

    for found, outcome in search.passes(lambda: affordable() and replayer.tried < _TRIES_PER_REPLAY * limit):
        if patch := _confirmed(session, *Shrinker(session, affordable).shrunk(found, outcome)):
            return session.findings("patched", patch)
    if search.exhausted:
        return session.findings("inconclusive" if replayer.grader_errors or session.doubts else "no_patch")
    engine.stop(StopReason.BUDGET)
    raise Stopped


def _confirmed(session: PatchSession, edits: Edits, minimal: bool) -> Patch | None:
    """The search took shortcuts, so the patch must pass once more with every call made from the start."""
    replayer, case = session.replayer, session.case
    session.engine.stage = "confirming"
    outcome = replayer.afresh(plan(case.calls, edits))
    if not outcome.passed:
        if not session.doubts:
            session.notes.append(
                "A patch passed and then failed when replayed from the start. The grader may vary, or the "
                "environment's snapshot may leave part of its state out."
            )
        session.doubts += 1
        return None
    session.patched_run = replayer.build_run(outcome.played)
    remaining = [step for step in outcome.played if step.origin in case.actions and not step.complaint]
    return Patch(
        edits=tuple(describe(edit, case.calls, session.steps) for edit in sorted(edits, key=lambda edit: edit.at)),
        followers=followers_in(outcome.played, case.calls, session.steps),
        state_changes=state_changes(replayer.environment, lambda: replayer.rewind(session.unpatched.state)),
        deletes_every_action=bool(case.writes) and not remaining and all(edit.kind == "delete" for edit in edits),
        minimal=minimal,
    )
