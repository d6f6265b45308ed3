"""Turns masks into requests for the engine, and replies into observations."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from runtape_sdk.analysis.usable import Flaw
from runtape_sdk.core.errors import Garbled, ProviderError
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.engine.trial import Attempt
from runtape_sdk.executors.early_stop import Reading
from runtape_sdk.executors.resend import Resend, Resender
from runtape_sdk.features.ablate.chances import ChanceReader
from runtape_sdk.features.ablate.search.design import MaskArm
from runtape_sdk.features.ablate.search.space import Mask, Observations, ReplyOutcome
from runtape_sdk.features.ablate.stalls import OutcomeClassifier
from runtape_sdk.wire.logprobs import Token

_MOSTLY_UNUSABLE, _OFTEN_UNUSABLE, _UNUSABLE_IN_ALL = 10, 30, 60
"""How many unusable replies end the sampling. See `MaskSampler.is_blocked`."""


class Sample(NamedTuple):
    outcome: ReplyOutcome
    reply: Reply


class MaskSampler:
    """Sends the request with some leaves removed, and notes each reply's outcome in `seen`."""

    def __init__(
        self, engine: Engine, resender: Resender, classifier: OutcomeClassifier, settings: Sequence[RequestEdit]
    ) -> None:
        """`settings` are edits that every arm gets."""
        self.engine, self._resender, self._classifier, self._settings = engine, resender, classifier, settings
        self.labels = classifier.labels
        self.seen = Observations(len(resender.context.leaves))
        self.stall_replies: dict[bytes, Reply] = {}
        self.unusable: Counter[Flaw] = Counter()
        self.batch_limit = resender.batch_limit
        """As it was before any request, so that a second go, which learns nothing of the server, asks for the same."""
        self._screen = self.labels.screen(resender.recorded)
        # A stopped stream reports no output, so a budget of tokens or money would have to count it at its limit.
        self._stop = None if engine.ledger.room() else resender.early_stop(self.labels.check)
        whole = resender.context.edit(settings)
        self._chances = ChanceReader(resender.wire, whole, self.labels.check, resender.recorded)

    def trial(self, kept: Mask, *, as_recorded: bool = False, again: bool = False) -> Resend:
        """`again` says that a later round will send it too, as is always so of the whole context."""
        again = again or (bool(kept.all()) and not as_recorded)
        trial = self._resender.trial(() if as_recorded else self._settings, (~kept).tolist(), again=again)
        if self._stop:  # once something is removed, the rest of a text may show it to be a stall
            trial.reading = Reading(self._stop, bool(kept.all()) or not self._stop.reads_text)
        return trial

    def explore(self, arms: Sequence[MaskArm]) -> None:
        """Draws batched samples. They guide the search, and never convict."""
        self._stop_if_blocked()
        trials = [self.trial(arm.kept) for arm in arms]
        for trial in trials:
            trial.wants_logprobs = self._chances.applies
        results = self.engine.sample([(trial, arm.samples) for trial, arm in zip(trials, arms, strict=True)], "search")
        self.seen.round += 1
        self.labels.labelled(reply for replies in results for reply in replies)
        for arm, trial, drawn in zip(arms, trials, results, strict=True):
            replies = [reply for reply in drawn if reply in self.labels]
            for reply in replies:
                self._note(arm.kept, reply, trial.tokens(reply))
            if len(replies) < arm.samples and not self.engine.stopped:
                self._note(arm.kept, None)

    def compare(self, masks: Sequence[Mask], count: int, series: str, batch: int = 1) -> list[list[Sample]]:
        """Draws blocks of fresh samples, as `Engine.blocks_with_gaps` does. A rejected request leaves unusable ones."""
        self._stop_if_blocked()
        trials = [_AskedOnce(self._resender, self.trial(mask)) for mask in masks]
        blocks = self.engine.blocks_with_gaps(trials, count, series, batch)
        self.seen.round += 1
        self.labels.labelled(reply for block in blocks for reply in block if reply)
        blocks = [block for block in blocks if all(reply in self.labels for reply in block if reply)]
        return [[self._note(mask, reply) for mask, reply in zip(cycle(masks), block)] for block in blocks]

    @property
    def is_blocked(self) -> bool:
        """Whether so many replies are unusable that more samples would be wasted."""
        counts = self.seen.counts()
        lost, total = counts[:, ReplyOutcome.REFUSED], counts.sum(axis=1)
        return bool(
            (self.unusable["rejected"] and lost[0] == total[0] > 1)
            or ((lost >= _MOSTLY_UNUSABLE) & (2 * lost > total)).any()
            or ((lost >= _OFTEN_UNUSABLE) & (5 * lost > total)).any()
            or (lost.sum() >= _UNUSABLE_IN_ALL and 2 * lost.sum() > total.sum())
        )

    def _stop_if_blocked(self) -> None:
        if self.is_blocked:
            raise Stopped

    def _note(self, kept: Mask, reply: Reply | None, tokens: Sequence[Token] = ()) -> Sample:
        """Notes a reply, or with None that the provider rejected the request."""
        flaw = self._screen.flaw(reply) if reply else None
        if flaw or not reply:
            self.unusable[flaw or "rejected"] += 1
            self.seen.add(kept, ReplyOutcome.REFUSED)
            return Sample(ReplyOutcome.REFUSED, reply or Reply())
        outcome = self._outcome(reply, kept)
        chance = self._chances.chance(kept.tobytes(), reply, tokens, is_bad=self.labels(reply)) if tokens else None
        self.seen.add(kept, outcome, None if outcome == ReplyOutcome.STALL else chance)
        if outcome == ReplyOutcome.STALL:
            self.stall_replies.setdefault(kept.tobytes(), reply)
        return Sample(outcome, reply)

    def _outcome(self, reply: Reply, kept: Mask) -> ReplyOutcome:
        return self._classifier.outcome(reply, kept)


class _AskedOnce(Resend):
    """A trial that is not asked again after a rejection, which may be of the reply: that would pick among replies."""

    def __init__(self, resender: Resender, trial: Resend) -> None:
        super().__init__(resender, trial.request, again=True)  # a comparison may take several rounds
        self.reading = trial.reading

    def attempt(self, count: int) -> Attempt[Reply]:
        try:
            return super().attempt(count)
        except ProviderError as error:
            if isinstance(error, Garbled) or error.status in (400, 422):
                raise ProviderError(str(error), 400, should_retry=False) from error
            raise
