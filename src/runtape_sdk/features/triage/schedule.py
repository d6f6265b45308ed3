"""The search of a triage: which runs are searched, and which known cause is tried where.

The model. A few causes explain most of a batch, and a cause that is known is far cheaper to confirm than to find.

The loop. Runs are taken in a shuffled order, in growing groups, so that an early stop leaves a fair sample. In each
group every known cause is tried where its text stands, the likeliest first. Runs that stay unexplained get a search of
their own, and what that finds becomes a known cause.

The invariants.
- A run is explained only by fresh samples of its own request. Other runs set the cost, and are never evidence.
- Every test is paid for from an AlphaAccount before it starts.
- Each wave is planned from the results of those before it alone. So the plan never depends on timing, and a second go
  asks for the same samples and finds them cached.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from runtape_sdk.analysis.sources import SourceFinder
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.features.ablate.options import AblateOptions
from runtape_sdk.features.ablate.results import Cause, CauseKind
from runtape_sdk.features.triage.batching import shuffling_key
from runtape_sdk.features.triage.confirm import EffectPrior
from runtape_sdk.features.triage.experiments import Experiments
from runtape_sdk.features.triage.intake import FailedRun
from runtape_sdk.features.triage.matching import Pattern, Text
from runtape_sdk.features.triage.results import Group
from runtape_sdk.features.triage.weights import TriageWeights
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.stats.investing import AlphaAccount


class KnownCause:
    """A cause, and what is known of it across the batch."""

    def __init__(self, cause: Cause, pattern: Pattern, batch: Sequence[FailedRun]) -> None:
        self.pattern, self._first = pattern, cause
        self.places = {f: found for f in batch if f.contents and (found := pattern.places_in(f.contents))}
        self.confirmed: dict[FailedRun, Cause] = {}
        self.tried: set[FailedRun] = set()
        self._hits_with = self._with = self._hits_without = self._without = 0

    @property
    def kind(self) -> CauseKind:
        """Copies of one text, which are redundant with each other, are one piece as far as other runs go."""
        is_repeated = len(self.pattern.texts) == 1 and len(self._first.pieces) > 1
        return "single" if is_repeated else self._first.kind

    def confirm(self, failure: FailedRun, cause: Cause) -> None:
        failure.verdict, failure.cause, failure.reason, failure.smallest_effect = "cause", cause, None, None
        self.confirmed[failure] = cause
        self.tried.add(failure)
        self._hits_with += cause.evidence.control.hits
        self._hits_without += cause.evidence.treated.hits
        self._with += cause.evidence.control.samples
        self._without += cause.evidence.treated.samples

    @property
    def effect_prior(self) -> EffectPrior:
        return EffectPrior(
            with_cause=(self._hits_with + 0.5) / (self._with + 1),
            without_cause=(self._hits_without + 0.5) / (self._without + 1),
            chance=(len(self.confirmed) + 1) / (len(self.tried) + 2),
        )

    def untried(self) -> list[FailedRun]:
        unexplained = ("not_reached", "no_cause", "inconclusive")
        return [failure for failure in self.places if failure.verdict in unexplained and failure not in self.tried]

    def as_group(self, rank: int) -> Group:
        untried = dict.fromkeys(self.untried())
        wordings = {frozenset(map(Text.of_piece, cause.pieces)) for cause in self.confirmed.values()}
        pieces = tuple({Text.of_piece(piece): piece for piece in self._first.pieces}.values())
        return Group(
            rank=rank,
            kind=self.kind,
            pieces=SourceFinder(first.run).located(pieces) if (first := next(iter(self.confirmed), None)) else pieces,
            confirmed=tuple(failure.run.id for failure in self.confirmed),
            unconfirmed=tuple(f.run.id for f in self.places if f not in self.confirmed and f not in untried),
            untried=tuple(failure.run.id for failure in untried),
            wordings=len(wordings),
            control=rate_of(self._hits_with, self._with),
            treated=rate_of(self._hits_without, self._without),
        )


class Scheduler:
    """Works through a batch in waves."""

    def __init__(
        self, engine: Engine, experiments: Experiments, failures: Sequence[FailedRun], options: AblateOptions
    ) -> None:
        self._engine, self._experiments = engine, experiments
        self._batch = sorted(
            (failure for failure in failures if failure.is_open),
            key=lambda failure: shuffling_key(options.seed, failure.run.id),
        )
        self._known: list[KnownCause] = []
        self._for_runs, self._for_causes = AlphaAccount(options.alpha), AlphaAccount(options.alpha)
        self._tries: Counter[FailedRun] = Counter()
        self._searches = self._fruitless = 0

    def run(self) -> None:
        reached = 0
        with suppress(Stopped):
            while reached < len(self._batch):
                reached += max(TriageWeights.FIRST_RUNS, reached // 3)
                self._work_through(self._batch[:reached], to_the_end=reached >= len(self._batch))

    def ranked(self) -> list[KnownCause]:
        return sorted(
            self._known, key=lambda known: (-len(known.confirmed), -len(known.untried()), known.pattern.texts)
        )

    def _work_through(self, failures: list[FailedRun], to_the_end: bool) -> None:
        has_searched = False
        while True:
            while tries := self._next_tries(failures):
                self._try(tries)
            waiting = [failure for failure in failures if failure.is_open]
            if not waiting or (has_searched and self._fruitless >= TriageWeights.PATIENCE and not to_the_end):
                return
            self._search(waiting[: min(TriageWeights.MOST_SEARCHES_A_WAVE, 1 + self._searches // 3)])
            has_searched = True

    def _next_tries(self, failures: list[FailedRun]) -> list[tuple[FailedRun, KnownCause]]:
        """Picks for each run the untried cause that has most often proved guilty where it stood."""
        likeliest = sorted(self._known, key=lambda known: -known.effect_prior.chance)
        chosen = [
            (failure, known)
            for failure in failures
            if failure.may_be_tried
            and self._tries[failure] < TriageWeights.MOST_TRIES
            and (known := next((k for k in likeliest if failure in k.places and failure not in k.tried), None))
        ]
        return chosen[: self._for_runs.wave_size]

    def _try(self, tries: list[tuple[FailedRun, KnownCause]]) -> None:
        level = self._for_runs.gaining_level(len(tries))
        attempt = self._experiments.try_cause
        self._stage("confirming known causes")
        results = self._engine.each([partial(attempt, f, k.places[f], k.kind, k.effect_prior, level) for f, k in tries])
        for (failure, known), tried in zip(tries, results, strict=True):
            self._tries[failure] += 1
            if tried and tried.finished:
                known.tried.add(failure)
            if tried and tried.cause:
                known.confirm(failure, tried.cause)
        self._for_runs.settle(level * len(tries), sum(bool(tried and tried.cause) for tried in results))

    def _search(self, failures: list[FailedRun]) -> None:
        level = min(account.level(len(failures)) for account in (self._for_runs, self._for_causes))
        self._stage("searching for new causes")
        results = self._engine.each([partial(self._experiments.search, failure, level) for failure in failures])
        before, explained = len(self._known), 0
        for failure, tried in zip(failures, results, strict=True):
            self._searches += 1
            self._fruitless = 0 if tried and tried.cause else self._fruitless + 1
            if tried and tried.cause:
                self._known_as(failure, tried.cause).confirm(failure, tried.cause)
                explained += 1
        spent = sum(tried.alpha_spent for tried in results if tried)
        self._for_runs.settle(spent, explained)
        self._for_causes.settle(spent, len(self._known) - before)

    def _known_as(self, failure: FailedRun, cause: Cause) -> KnownCause:
        assert failure.contents
        pattern = Pattern(cause.pieces, cause.kind == "joint", failure.contents)
        if not (known := next((known for known in self._known if known.pattern.is_like(pattern)), None)):
            self._known.append(known := KnownCause(cause, pattern, self._batch))
        return known

    def _stage(self, name: str) -> None:
        settled = sum(not failure.is_open for failure in self._batch)
        self._engine.stage = f"{settled:,} of {len(self._batch):,} runs settled; {name}"
