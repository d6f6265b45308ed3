"""The two experiments that are made on one run: a try of a known cause, and a search for a new one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resender
from runtape_sdk.executors.sampling import fixed_settings, rerun_notes
from runtape_sdk.features.ablate.diagnose import ReportBuilder, Setup, run_loop
from runtape_sdk.features.ablate.options import AblateOptions
from runtape_sdk.features.ablate.results import Cause, CauseKind
from runtape_sdk.features.ablate.unusable import hidden_answer
from runtape_sdk.features.triage.batching import ProviderWatch
from runtape_sdk.features.triage.confirm import EffectPrior, confirm
from runtape_sdk.features.triage.intake import FailedRun
from runtape_sdk.features.triage.weights import TriageWeights
from runtape_sdk.wire.context import Context


class Attempted(NamedTuple):
    cause: Cause | None
    alpha_spent: float
    finished: bool = True


class Experiments:
    """Runs experiments on child engines. Each changes only the run that it is given, so several may go at once."""

    def __init__(
        self, engine: Engine, resender: Callable[[Point], Resender], options: AblateOptions, run_budget: int
    ) -> None:
        self._engine, self._resender, self._options, self._run_budget = engine, resender, options, run_budget
        self._watch = ProviderWatch(engine)

    def try_cause(
        self,
        failure: FailedRun,
        places: Sequence[tuple[str, ...]],
        kind: CauseKind,
        expected: EffectPrior,
        level: float,
    ) -> Attempted:
        tried = Attempted(None, level, finished=False)
        # Half is kept for the search, which is the only way to a verdict if no known cause fits.
        most = self._run_budget if failure.searched else self._run_budget // 2
        with self._opened(failure, most - failure.samples) as (setup, context):
            try:
                tried = Attempted(
                    confirm(setup.sampler, context, places, kind, expected, level, self._options.alpha), level
                )
            except Stopped:
                tried = Attempted(None, level, finished=not setup.sampler.engine.stopped)
        return tried

    def search(self, failure: FailedRun, level: float) -> Attempted:
        cause, most = None, self._run_budget - failure.samples
        with self._opened(failure, most, asks=True) as (setup, context):
            child, loop = setup.sampler.engine, setup.loop(most, level, TriageWeights.SMALL_DROP)
            failure.searched = True
            verdict = run_loop(loop, child)
            findings = ReportBuilder(loop, setup.sampler, context, setup.space, setup.passages)
            if hidden := hidden_answer(verdict, setup.sampler, context, findings.needed()):
                failure.verdict, failure.reason = "inconclusive", hidden
            elif verdict == "cause":
                # A search that the batch cut short may have half of a joint cause, which must not found a group.
                cause = None if child.stopped else findings.cause(findings.standing()[0], self._options.alpha)
            elif verdict != "inconclusive":
                failure.verdict = verdict
                failure.smallest_effect = loop.no_cause_test.smallest_effect if verdict == "no_cause" else None
            elif not child.stopped:
                failure.verdict = "inconclusive"
                failure.reason = (
                    "The rate moved during the experiment."
                    if loop.drift
                    else f"It was not settled in {self._run_budget} samples. Raise run_budget (--run-budget) to go on."
                )
        return Attempted(cause, loop.confirmer.alpha_spent)

    @contextmanager
    def _opened(self, failure: FailedRun, most: int, *, asks: bool = False) -> Iterator[tuple[Setup, Context]]:
        """Sets up one run. An error that is about this run settles it, and the batch goes on."""
        point, labels = failure.point, failure.labels
        assert point and labels
        child = self._engine.child(f"triage/{failure.run.id}/{point.model_step.span_id}", most)
        with self._resender(point) as resender:
            setup = Setup(child, resender, point, labels.on(child), self._options, asks=asks and most > 1)
            try:
                yield setup, resender.context
                hits, misses, _, _ = setup.sampler.seen.counts_of(setup.sampler.seen.whole)
                is_unanswered = failure.searched and failure.is_open and not hits + misses
                if outage := self._watch.outage_in(child, resender, is_unanswered=is_unanswered):
                    failure.verdict, failure.reason = "inconclusive", outage
            except (CannotReplay, ProviderError) as refusal:
                failure.verdict, failure.reason = "cannot_replay", str(refusal)
                self._watch.raise_if_locked_out(refusal)
            self._watch.note_answers(child.results)
            failure.samples += child.results
            child.last_error = None
            failure.notes += rerun_notes(child, resender)
            failure.warnings |= resender.fidelity.warnings
            if fixed_settings(resender.wire, resender.context.request):
                failure.notes.append("Reruns as recorded would be near copies, so they were sampled more freely.")
