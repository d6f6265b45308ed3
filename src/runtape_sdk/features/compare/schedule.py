"""The order of a comparison: which decisions get a look, and which a test.

The model. Most decisions stay as they are, and to clear one takes far fewer samples than to prove that it changed.

The loop. Decisions are taken in a shuffled order, in growing groups, so that an early stop leaves a fair sample. Each
gets a look, which ends once it is cleared or suspect. What the looks show of the model's noise sets how long the next
ones take, and may reopen a decision that was cleared too soon. Suspects are then tested, the likeliest first.

The invariants.
- A decision is changed only by fresh blocks, of a trait and a direction that were chosen before them.
- Every test is paid for from an AlphaAccount before it starts.
- Each wave is planned from the results of those before it alone. So a second go finds all its samples cached.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.features.compare.decisions import Decision
from runtape_sdk.features.compare.experiments import DecisionExperiments
from runtape_sdk.features.compare.screen import ChangeOdds
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.features.triage.batching import shuffling_key
from runtape_sdk.stats.investing import AlphaAccount


class DecisionScheduler:
    """Works through a batch in waves."""

    def __init__(
        self,
        engine: Engine,
        experiments: DecisionExperiments,
        decisions: Sequence[Decision],
        alpha: float,
        smallest_effect: float,
        seed: int | None,
    ) -> None:
        self._engine, self._experiments, self._smallest_effect = engine, experiments, smallest_effect
        waiting = (decision for decision in decisions if decision.verdict == "not_reached")
        self._batch = sorted(waiting, key=lambda decision: shuffling_key(seed, decision.name))
        self._account, self._odds = AlphaAccount(alpha), ChangeOdds(smallest_effect)

    def run(self) -> None:
        reached = 0
        with suppress(Stopped):
            while reached < len(self._batch):
                reached += max(Tuning.FIRST_DECISIONS, reached // 2)
                self._work_through(self._batch[:reached])

    @property
    def missed(self) -> float | None:
        rest = [decision.pivot(self._odds).ratio for decision in self._batch if not decision.changed]
        return self._odds.missed_share(rest, len(self._batch)) if self._batch else None

    def _work_through(self, decisions: list[Decision]) -> None:
        while True:
            looks, suspects = self._sort(decisions)
            if looks:
                self._stage("looking")
                self._engine.each([partial(self._experiments.look, decision, self._odds) for decision in looks])
                sampled = (decision.pivot(self._odds, varying=True).table for decision in decisions if decision.new)
                self._odds = ChangeOdds(self._smallest_effect, sampled)
            elif suspects:
                while suspects:
                    size = self._account.wave_size
                    self._test(suspects[:size])
                    del suspects[:size]
            else:
                return

    def _sort(self, decisions: list[Decision]) -> tuple[list[Decision], list[Decision]]:
        """Settles what can be, and gives the decisions that need a look, and those that need a test."""
        looks, suspects = [], {}
        for decision in (each for each in decisions if each.verdict in ("not_reached", "same", "unsettled")):
            ratio, has_had_its_share = (
                decision.pivot(self._odds).ratio,
                decision.looked >= self._experiments.most_looked,
            )
            if ratio <= (Tuning.REOPEN if decision.verdict == "same" else Tuning.CLEAR):
                decision.verdict = "same"
                continue
            decision.verdict = "not_reached"
            if ratio < self._odds.suspect_ratio and not has_had_its_share:
                looks.append(decision)
            elif ratio >= Tuning.SUSPECT_RATIOS[0] and decision.tests < Tuning.MOST_TESTS:
                suspects[decision] = ratio
            else:
                decision.verdict = "unsettled"
        return looks, sorted(suspects, key=lambda decision: -suspects[decision])

    def _test(self, suspects: list[Decision]) -> None:
        level = self._account.gaining_level(len(suspects))
        self._stage("testing")
        self._engine.each([partial(self._experiments.test, decision, self._odds, level) for decision in suspects])
        self._account.settle(level * len(suspects), sum(decision.changed is not None for decision in suspects))

    def _stage(self, name: str) -> None:
        settled = sum(decision.verdict != "not_reached" for decision in self._batch)
        found = self._account.discoveries
        self._engine.stage = f"{settled:,} of {len(self._batch):,} decisions settled, {found:,} changed; {name}"
