"""The two things that are done to one run: a hearing of a known cause, and a search for a new one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runtape_sdk.ablation.acquittal import Acquittal
from runtape_sdk.ablation.confirmation import Court
from runtape_sdk.ablation.diagnosis import Setup, run_inquiry
from runtape_sdk.ablation.findings import Findings
from runtape_sdk.ablation.results import Cause, CauseKind
from runtape_sdk.ablation.settings import Options
from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.engine.branches import Branch, Trunk
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resender
from runtape_sdk.engine.sampling import fixed_settings, raise_if_refused, rerun_notes
from runtape_sdk.fleet.expectation import Expectation
from runtape_sdk.fleet.hearing import hear
from runtape_sdk.fleet.intake import Failure
from runtape_sdk.wire.context import Context

_OUTAGES_IN_A_ROW = 3
_LOCKED_OUT_AFTER = 8
_SMALL_DROP = 0.3
"""Coarser than in a single diagnosis: ruling out smaller effects would take about half of a batch's samples."""


class Heard(NamedTuple):
    cause: Cause | None
    alpha_spent: float
    finished: bool = True


class Experiments:
    """Each method changes only the failure that it is given, so several may run at once."""

    def __init__(self, trunk: Trunk, resender: Callable[[Point], Resender], options: Options, run_budget: int) -> None:
        self._trunk, self._resender, self._options, self._run_budget = trunk, resender, options, run_budget
        self._outages = self._turned_away = 0
        self._was_answered = False
        self._lock = threading.Lock()
        self.outage: ProviderError | None = None

    def hear(
        self, failure: Failure, places: Sequence[tuple[str, ...]], kind: CauseKind, expected: Expectation, level: float
    ) -> Heard:
        heard = Heard(None, level, finished=False)
        # Half is kept for the search, which is the only way to a verdict if no known cause fits.
        most = self._run_budget if failure.searched else self._run_budget // 2
        with self._opened(failure, most - failure.samples) as (setup, context):
            try:
                heard = Heard(hear(setup.lab, context, places, kind, expected, level, self._options.alpha), level)
            except Stopped:
                heard = Heard(None, level, finished=not setup.lab.engine.stopped)
        return heard

    def search(self, failure: Failure, level: float) -> Heard:
        cause, most = None, self._run_budget - failure.samples
        with self._opened(failure, most) as (setup, context):
            branch, inquiry = setup.lab.engine, setup.inquiry(most)
            court = inquiry.court = Court(setup.lab, setup.space, level)
            inquiry.acquittal = Acquittal(setup.lab, setup.space, self._options.alpha, _SMALL_DROP)
            failure.searched = True
            verdict = run_inquiry(inquiry, branch)
            findings = Findings(inquiry, setup.lab, context, setup.space, setup.passages)
            if verdict == "cause":
                # A search that the batch cut short may have half of a joint cause, which must not found a group.
                cause = None if branch.stopped else findings.cause(findings.standing()[0], self._options.alpha)
            elif verdict != "inconclusive":
                failure.verdict = verdict
                failure.smallest_effect = inquiry.acquittal.smallest_effect if verdict == "no_cause" else None
            elif not branch.stopped:
                failure.verdict = "inconclusive"
                failure.reason = (
                    "The rate moved during the experiment."
                    if inquiry.drift
                    else f"It was not settled within run_budget, which is {self._run_budget} samples."
                )
        return Heard(cause, court.alpha_spent)

    @contextmanager
    def _opened(self, failure: Failure, most: int) -> Iterator[tuple[Setup, Context]]:
        """An error that is about this run settles this run, and the batch goes on."""
        point, check = failure.point, failure.check
        assert point and check
        branch = Branch(self._trunk, f"triage/{failure.run.id}/{point.model_step.span_id}", most)
        with self._resender(point) as resender:
            setup = Setup(branch, resender, point, check, self._options)
            try:
                yield setup, resender.context
                seen, error = setup.lab.seen, branch.last_error
                is_down = branch.stopped is StopReason.OUTAGE
                hits, misses, _, _ = seen.counts_of(seen.whole)
                if is_down or (failure.searched and failure.is_open and not hits + misses):
                    raise_if_refused(branch, resender)
                self._note_outage(error if is_down else None, failure)
            except (CannotReplay, ProviderError) as refusal:
                failure.verdict, failure.reason = "cannot_replay", str(refusal)
                self._raise_if_locked_out(refusal)
            self._was_answered |= branch.results > 0
            failure.samples += branch.results
            branch.last_error = None
            failure.notes += rerun_notes(branch, resender)
            if fixed_settings(resender.context.request):
                failure.notes.append("Reruns as recorded would be near copies, so they were sampled more freely.")

    def _raise_if_locked_out(self, refusal: CannotReplay | ProviderError) -> None:
        """A wrong key is not tried on a thousand runs."""
        with self._lock:
            self._turned_away += isinstance(refusal, ProviderError) and refusal.status in (401, 402, 403)
            if self._turned_away >= _LOCKED_OUT_AFTER and not self._was_answered:
                raise refusal

    def _note_outage(self, error: ProviderError | None, failure: Failure) -> None:
        """One request that always fails must not hold up the batch. Several runs failing in a row is an outage."""
        with self._lock:
            self._outages = self._outages + 1 if error else 0
            if error:
                self.outage = error
                failure.verdict, failure.reason = "inconclusive", f"The provider did not answer: {error}"
            if self._outages >= _OUTAGES_IN_A_ROW:
                self._trunk.stop(StopReason.OUTAGE)
