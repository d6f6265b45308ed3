"""A cause, and what is known of it across the batch."""

from collections.abc import Sequence

from runtape_sdk.ablation.results import Cause, CauseKind
from runtape_sdk.fleet.expectation import Expectation
from runtape_sdk.fleet.intake import Failure
from runtape_sdk.fleet.likeness import Pattern, Text
from runtape_sdk.fleet.results import Group
from runtape_sdk.stats.exact import rate_of


class KnownCause:
    def __init__(self, cause: Cause, pattern: Pattern, batch: Sequence[Failure]) -> None:
        self.pattern, self._first = pattern, cause
        self.places = {f: found for f in batch if f.contents and (found := pattern.places_in(f.contents))}
        self.confirmed: dict[Failure, Cause] = {}
        self.tried: set[Failure] = set()
        self._hits_with = self._with = self._hits_without = self._without = 0

    @property
    def kind(self) -> CauseKind:
        """Copies of one text, which are redundant with each other, are one piece as far as other runs go."""
        is_repeated = len(self.pattern.texts) == 1 and len(self._first.pieces) > 1
        return "single" if is_repeated else self._first.kind

    def confirm(self, failure: Failure, cause: Cause) -> None:
        failure.verdict, failure.cause, failure.reason, failure.smallest_effect = "cause", cause, None, None
        self.confirmed[failure] = cause
        self.tried.add(failure)
        self._hits_with += cause.evidence.control.hits
        self._hits_without += cause.evidence.treated.hits
        self._with += cause.evidence.control.samples
        self._without += cause.evidence.treated.samples

    @property
    def expectation(self) -> Expectation:
        return Expectation(
            with_cause=(self._hits_with + 0.5) / (self._with + 1),
            without_cause=(self._hits_without + 0.5) / (self._without + 1),
            chance=(len(self.confirmed) + 1) / (len(self.tried) + 2),
        )

    def untried(self) -> list[Failure]:
        unexplained = ("not_reached", "no_cause", "inconclusive")
        return [failure for failure in self.places if failure.verdict in unexplained and failure not in self.tried]

    def as_group(self, rank: int) -> Group:
        untried = dict.fromkeys(self.untried())
        wordings = {frozenset(map(Text.of_piece, cause.pieces)) for cause in self.confirmed.values()}
        return Group(
            rank=rank,
            kind=self.kind,
            pieces=tuple({Text.of_piece(piece): piece for piece in self._first.pieces}.values()),
            confirmed=tuple(failure.run.id for failure in self.confirmed),
            unconfirmed=tuple(f.run.id for f in self.places if f not in self.confirmed and f not in untried),
            untried=tuple(failure.run.id for failure in untried),
            wordings=len(wordings),
            control=rate_of(self._hits_with, self._with),
            treated=rate_of(self._hits_without, self._without),
        )
