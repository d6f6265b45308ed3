"""Triages a batch, from the runs to the report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.forecast import dearest, mean_of, most_resends, with_forecast
from runtape_sdk.executors.labels import judging_of
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resender, Resending
from runtape_sdk.features.ablate.diagnose import likely_diagnoses, most_spent
from runtape_sdk.features.ablate.options import AblateOptions
from runtape_sdk.features.triage.batching import ESTIMATED_FROM, WARNED_FROM, merged_warnings, spread
from runtape_sdk.features.triage.experiments import Experiments
from runtape_sdk.features.triage.intake import At, FailedRun, Intake
from runtape_sdk.features.triage.results import Triaged, TriagedRun
from runtape_sdk.features.triage.schedule import Scheduler

_SHARE_OF_A_DIAGNOSIS = 0.5  # what a run usually costs, since most only confirm a cause that is known
_TOOLS_SHOWN = 12


@dataclass(frozen=True)
class RunBatch:
    given: Sequence[Run | Step]
    unreadable: Sequence[str]
    at: At | None
    check: Check | None
    options: AblateOptions
    run_budget: int
    resending: Resending

    def triage(self, engine: Engine, resender: Callable[[Point], Resender]) -> tuple[Triaged, dict[str, Point]]:
        """Gives the result, and the step of each run that has one."""
        intake = Intake(self.at, self.check, resender, self.resending, None if self.options.dry_run else engine)
        failures = intake.admit_all(self.given)
        is_chosen = bool(self.at) or any(isinstance(given, Step) for given in self.given)
        rule = "the step that was given" if all(isinstance(given, Step) for given in self.given) else intake.rule
        _raise_if_useless(failures, rule, self.check, is_chosen=is_chosen)
        check = self.check.description if self.check else "the recorded call happens again"
        if not self.check and any(failure.point and failure.point.fields for failure in failures):
            check += ", or a structured reply has the recorded fields"
            rule += ", or else the last structured reply" if rule == intake.rule and not self.at else ""
        experiments = Experiments(engine, resender, self.options, self.run_budget)
        scheduler = Scheduler(engine, experiments, failures, self.options)
        if not self.options.dry_run:
            engine.forecast(self._estimate(engine.ledger.budget, failures, resender, WARNED_FROM).likely)
            try:
                scheduler.run()
            except KeyboardInterrupt:
                engine.stop(StopReason.INTERRUPTED)
            _raise_if_useless(failures, rule, self.check, is_chosen=is_chosen)
        ranked = list(enumerate(scheduler.ranked(), 1))
        ranks = {failure: rank for rank, known in ranked for failure in known.confirmed}
        notes = list(dict.fromkeys(note for failure in failures for note in failure.notes))
        notes += [f"The provider's last error was: {engine.last_error}"] if engine.last_error else []
        judging = judging_of(*(failure.labels for failure in failures))
        for failure in failures if judging and not judging.no else ():
            for warning in failure.labels.on(engine).warnings() if failure.labels else ():
                failure.warnings["judge"] = warning
        warnings = merged_warnings({failure.run.id: failure.warnings for failure in failures})
        if not self.check and (passed := sum(bool(failure.point and failure.run.passed) for failure in failures)):
            warnings += (
                f"Without a check every run is taken to have failed, even those labelled as passed ({passed:,} here). "
                "Choose the failed ones with runs(passed=False) (--failed), or give a check.",
            )
        data = Triaged(
            groups=tuple(known.as_group(rank) for rank, known in ranked),
            runs=tuple(_account_of(failure, ranks.get(failure)) for failure in failures),
            unreadable=tuple(self.unreadable),
            step=rule,
            check=check,
            judging=judging,
            alpha=self.options.alpha,
            bill=self._estimate(engine.ledger.budget, failures, resender) if self.options.dry_run else engine.bill,
            stopped=engine.stopped or (StopReason.OUTAGE if engine.last_error else None),
            dry_run=self.options.dry_run,
            notes=(*warnings, *notes),
            warnings=warnings,
        )
        return data, {failure.run.id: failure.point for failure in failures if failure.point}

    def _estimate(
        self,
        budget: Budget,
        failures: list[FailedRun],
        resender: Callable[[Point], Resender],
        looked_at: int = ESTIMATED_FROM,
    ) -> Bill:
        """Estimates from requests spread over the batch: the likely by their mean, and the rest by the dearest."""
        points = [(each.point, each.labels.check) for each in failures if each.is_open and each.point and each.labels]
        samples = self.run_budget * len(points)
        samples = samples if budget.samples is None else min(samples, budget.samples)
        diagnoses = 1 + _SHARE_OF_A_DIAGNOSIS * (len(points) - 1)
        whole, likely, most = [], [], []
        for point, check in spread(points, looked_at):
            with resender(point) as one:
                whole.append(most_spent(budget, trial := one.trial(), samples, check))
                likely.append(likely_diagnoses(budget, trial, check, diagnoses))
                most.append(most_resends(budget, trial, check, samples))
        return with_forecast(dearest(whole), mean_of(likely), dearest(most)) if points else Bill()


def _raise_if_useless(failures: list[FailedRun], rule: str, check: Check | None, *, is_chosen: bool) -> None:
    """`is_chosen` says that the caller named the steps, so other replies were not looked at."""
    if any(failure.verdict not in ("no_step", "cannot_replay") for failure in failures):
        return
    if reasons := Counter(failure.reason for failure in failures if failure.verdict == "cannot_replay"):
        raise CannotReplay(f"No run here can be replayed. {reasons.most_common(1)[0][0]}")
    if check:
        replies = (step.reply for failure in failures for step in failure.run.steps if step.reply)
        called = Counter(call.name for reply in replies for call in reply.calls) if check.tool else Counter[str]()
        tools = ", ".join(name for name, _ in called.most_common(_TOOLS_SHOWN))
        place = f" at {rule}" if is_chosen else ""
        raise BadOption(
            f'No run here has a bad reply by the check "{check.description}"{place}. '
            + (f"The tools that these runs call most are {tools}." if tools else "Try another check, or other runs.")
        )
    raise BadOption(
        f"No run here has a bad reply to diagnose at {rule}. Say what a bad reply is with check= "
        "(--called, --judged and the like on the command line), or name the step with at= (--at)."
    )


def _account_of(failure: FailedRun, rank: int | None) -> TriagedRun:
    step = failure.point.model_step if failure.point else None
    return TriagedRun(
        run_id=failure.run.id,
        name=failure.run.name,
        verdict=failure.verdict,
        span_id=step.span_id if step else None,
        recorded=step.reply if step else None,
        check=str(failure.labels) if failure.labels else None,
        group=rank,
        cause=failure.cause,
        smallest_effect=failure.smallest_effect,
        searched=failure.searched,
        samples=failure.samples,
        reason=failure.reason,
    )
