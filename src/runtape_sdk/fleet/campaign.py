"""The order of the work: which runs are searched, and which known cause is tried where.

Runs are taken in a shuffled order, so that an early stop leaves a fair sample of the batch. Work goes in waves, and
each is planned from the results of those before it alone. So the plan never depends on timing, and a second go asks
for the same samples and finds them cached.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from runtape_sdk.ablation.results import Cause
from runtape_sdk.ablation.settings import Options
from runtape_sdk.engine.branches import Trunk
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.fleet.allowance import Allowance
from runtape_sdk.fleet.experiments import Experiments
from runtape_sdk.fleet.groups import KnownCause
from runtape_sdk.fleet.intake import Failure
from runtape_sdk.fleet.likeness import Pattern

_FIRST_RUNS = 8
_HIGHEST_LEVEL = 0.75
"""As a share of alpha. A confirmation earns a whole alpha, and the rest pays for the hearings that fail."""
_MOST_HEARINGS = 5
_PATIENCE = 6
"""After so many searches in a row that explain nothing, the rest wait until the cheap hearings are done."""
_MOST_SEARCHES_A_WAVE = 64


class Campaign:
    def __init__(self, trunk: Trunk, experiments: Experiments, failures: Sequence[Failure], options: Options) -> None:
        self._trunk, self._experiments, self._alpha = trunk, experiments, options.alpha
        self._batch = sorted(
            (failure for failure in failures if failure.is_open),
            key=lambda failure: hashlib.sha256(ascii([options.seed, failure.run.id]).encode()).digest(),
        )
        self._known: list[KnownCause] = []
        self._for_runs, self._for_causes = Allowance(options.alpha), Allowance(options.alpha)
        self._hearings: Counter[Failure] = Counter()
        self._searches = self._fruitless = 0

    def run(self) -> None:
        reached = 0
        with suppress(Stopped):
            while reached < len(self._batch):
                reached += max(_FIRST_RUNS, reached // 3)
                self._work_through(self._batch[:reached], to_the_end=reached >= len(self._batch))

    def ranked(self) -> list[KnownCause]:
        return sorted(
            self._known, key=lambda known: (-len(known.confirmed), -len(known.untried()), known.pattern.texts)
        )

    def _work_through(self, failures: list[Failure], to_the_end: bool) -> None:
        has_searched = False
        while True:
            while hearings := self._next_hearings(failures):
                self._hear(hearings)
            waiting = [failure for failure in failures if failure.is_open]
            if not waiting or (has_searched and self._fruitless >= _PATIENCE and not to_the_end):
                return
            self._search(waiting[: min(_MOST_SEARCHES_A_WAVE, 1 + self._searches // 3)])
            has_searched = True

    def _next_hearings(self, failures: list[Failure]) -> list[tuple[Failure, KnownCause]]:
        """For each run, the untried cause that has most often proved guilty where it stood."""
        likeliest = sorted(self._known, key=lambda known: -known.expectation.chance)
        chosen = [
            (failure, known)
            for failure in failures
            if failure.may_be_heard
            and self._hearings[failure] < _MOST_HEARINGS
            and (known := next((k for k in likeliest if failure in k.places and failure not in k.tried), None))
        ]
        # The account grows with each confirmation, so a wave that is large beside it would have to be too strict.
        return chosen[: 2 + self._for_runs.discoveries // 3]

    def _hear(self, hearings: list[tuple[Failure, KnownCause]]) -> None:
        level = min(_HIGHEST_LEVEL * self._alpha, self._for_runs.level(len(hearings)))
        hear = self._experiments.hear
        self._stage("confirming known causes")
        results = self._trunk.each([partial(hear, f, k.places[f], k.kind, k.expectation, level) for f, k in hearings])
        for (failure, known), heard in zip(hearings, results, strict=True):
            self._hearings[failure] += 1
            if heard and heard.finished:
                known.tried.add(failure)
            if heard and heard.cause:
                known.confirm(failure, heard.cause)
        self._for_runs.settle(level * len(hearings), sum(bool(heard and heard.cause) for heard in results))

    def _search(self, failures: list[Failure]) -> None:
        level = min(account.level(len(failures)) for account in (self._for_runs, self._for_causes))
        self._stage("searching for new causes")
        results = self._trunk.each([partial(self._experiments.search, failure, level) for failure in failures])
        before, explained = len(self._known), 0
        for failure, heard in zip(failures, results, strict=True):
            self._searches += 1
            self._fruitless = 0 if heard and heard.cause else self._fruitless + 1
            if heard and heard.cause:
                self._known_as(failure, heard.cause).confirm(failure, heard.cause)
                explained += 1
        spent = sum(heard.alpha_spent for heard in results if heard)
        self._for_runs.settle(spent, explained)
        self._for_causes.settle(spent, len(self._known) - before)

    def _known_as(self, failure: Failure, cause: Cause) -> KnownCause:
        assert failure.contents
        pattern = Pattern(cause.pieces, cause.kind == "joint", failure.contents)
        if not (known := next((known for known in self._known if known.pattern.is_like(pattern)), None)):
            self._known.append(known := KnownCause(cause, pattern, self._batch))
        return known

    def _stage(self, name: str) -> None:
        settled = sum(not failure.is_open for failure in self._batch)
        self._trunk.stage = f"{settled:,} of {len(self._batch):,} runs settled; {name}"
