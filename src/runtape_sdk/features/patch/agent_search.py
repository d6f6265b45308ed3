"""Searches for one edit after which the live agent passes more often than it does without it.

Model. Each replay is a random draw, so one pass proves nothing.
Loop. Take the likeliest edit and let the agent go on from it once. If it fails, queue it again further down. If it
passes, set it against going on unpatched, in fresh pairs under a sequential test.
Invariants. Only fresh pairs count as evidence. The levels of all the tests sum to at most alpha. No model is paid for
an edit that its tool refuses.
"""

import heapq
from collections import Counter
from collections.abc import Hashable

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.features.patch import weights as w
from runtape_sdk.features.patch.agent import Graded, LiveAgent, LiveTrial, Turns
from runtape_sdk.features.patch.calls import ReplayCall, tool_steps
from runtape_sdk.features.patch.edits import Edit, Planned, plan
from runtape_sdk.features.patch.results import Findings, Gain, Patch, describe, state_changes
from runtape_sdk.features.patch.run import PatchSession
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.stats.sequential import PairedTest

_SCREENINGS = 3
"""A good patch may fail once by chance, so each gets a few tries, further and further down the queue."""
_MOST_PAIRS = 40
_PAIRS_BEFORE_GIVING_UP = 6


class AgentSearch:
    def __init__(self, session: PatchSession, live: LiveAgent, alpha: float) -> None:
        self._session, self._live, self._alpha = session, live, alpha
        self._turns = Turns(session.run, session.steps)
        self._met: set[Hashable] = set()
        self._confirmations = 0
        self._unaided: dict[int, Counter[bool]] = {}

    def run(self) -> Findings:
        session, engine = self._session, self._session.engine
        single = [p for p in session.proposals if len(p.edits) == 1 and p.edits[0].kind != "move"]
        queue = [(-proposal.chance, number, 0) for number, proposal in enumerate(single)]
        if not any(map(self._turns.at, range(len(session.steps) + 1))):
            raise CannotReplay(f"Run {session.run.id} has no recorded model call for the agent to go on from.")
        heapq.heapify(queue)
        trials: dict[int, LiveTrial | None] = {}
        while queue:
            priority, number, failures = heapq.heappop(queue)
            [edit] = single[number].edits
            if self._passes_anyway(edit.at):
                continue
            engine.stage = "letting the agent go on from each patch"
            if number not in trials:
                trials[number] = self._trial(edit)
            if (trial := trials[number]) is None:
                continue
            session.tried += not failures
            [results] = engine.sample([(trial, 1)])
            if results and results[0].passed:
                if patch := self._confirmed(edit, trial):
                    return session.findings("patched", patch)
            elif failures + 1 < _SCREENINGS:
                heapq.heappush(queue, (priority * w.AFTER_A_FAILURE, number, failures + 1))
        engine.raise_if_stopped()
        return session.findings("inconclusive" if self._live.errors or session.doubts else "no_patch")

    def _passes_anyway(self, at: int) -> bool:
        seen = self._unaided.get(at, Counter())
        return seen[True] >= 5 and seen[True] >= 4 * seen[False]

    def _trial(self, edit: Edit) -> LiveTrial | None:
        """None if the edit was met before, or the tool refuses it, which is found out before any model is paid."""
        session, turn = self._session, self._turns.at(edit.at)
        planned = plan(session.case.calls, [edit])
        new: ReplayCall | None = next((step.call for step in planned if step.edits), None)
        key = edit.at, new and new.key
        recorded = session.case.calls[edit.at] if edit.at < len(session.steps) else None
        if turn is None or key in self._met or new == recorded:
            return None
        self._met.add(key)
        if new and session.replayer.explore([*planned[: edit.at], Planned(None, new, (edit,))]).refused:
            return None
        response = self._turns.response(edit.at, turn, new)
        return LiveTrial(self._live, self._turns.run, turn.next, {turn.step.span_id: response}) if response else None

    def _confirmed(self, edit: Edit, patched: LiveTrial) -> Patch | None:
        """Only fresh pairs count. The shares of alpha that the confirmations get sum to alpha.

        This shares its test and its blocks with `ablate`, but not `confirm_round`, whose arms are masks of one request.
        """
        session, turn = self._session, self._turns.at(edit.at)
        assert turn
        self._confirmations += 1
        level = self._alpha / (self._confirmations * (self._confirmations + 1))
        control, test = LiveTrial(self._live, self._turns.run, turn.next, {}), PairedTest()
        session.engine.stage = "comparing with going on unpatched"
        example: Graded | None = None
        for used in range(1, _MOST_PAIRS + 1):
            try:
                blocks = session.engine.blocks([patched, control], 1)
            except Stopped:
                self._note(edit, test, f"at least {2 * test.wins_needed(level)} more replays could tell")
                raise
            for ours, theirs in blocks:
                if ours.passed is not None and theirs.passed is not None:
                    test.add(ours.passed, theirs.passed)
                    self._unaided.setdefault(edit.at, Counter())[theirs.passed] += 1
                    example = ours if ours.passed else example
            if example and test.e_value >= 1 / level:
                return self._patch(edit, test, level, example)
            hopeless = test.pairs >= _PAIRS_BEFORE_GIVING_UP and test.wins - test.losses < test.pairs / 5
            if hopeless or test.wins_needed(level) > _MOST_PAIRS - used:
                break
        session.doubts += test.wins > test.losses
        self._note(edit, test, "that is no significant gain")
        return None

    def _note(self, edit: Edit, test: PairedTest, conclusion: str) -> None:
        session = self._session
        session.notes.append(
            f"Passed once: {describe(edit, session.case.calls, session.steps)}. In {test.pairs} fresh pairs the agent "
            f"passed {test.wins + test.both} with it and {test.losses + test.both} without: {conclusion}."
        )

    def _patch(self, edit: Edit, test: PairedTest, level: float, example: Graded) -> Patch:
        session, case, environment = self._session, self._session.case, self._live.environment
        session.patched_run = example.run
        environment.restore(example.snapshot)
        idle = not any(case.acts(step.name) and not step.error for step in tool_steps(example.run))
        return Patch(
            edits=(describe(edit, case.calls, session.steps),),
            state_changes=state_changes(environment, lambda: session.replayer.rewind(session.unpatched.state)),
            deletes_every_action=idle and bool(case.writes),
            gain=Gain(
                patched=rate_of(test.wins + test.both, test.pairs),
                unpatched=rate_of(test.losses + test.both, test.pairs),
                e_value=test.e_value,
                level=level,
            ),
        )
