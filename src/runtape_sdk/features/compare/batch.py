"""Compares a batch, from the runs to the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json, get_at
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.forecast import dearest, likely_resends, mean_of, most_resends, with_forecast
from runtape_sdk.executors.judging import with_judge
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.live import prompt_paths
from runtape_sdk.executors.point import Point, refuse_misspelt
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.transport import Relay
from runtape_sdk.features.ablate.options import DEFAULT_ALPHA, AblateOptions
from runtape_sdk.features.compare.changes import AgentFailed, Change, EditedRequests, RequestEditor
from runtape_sdk.features.compare.decisions import Decision, Routes, Sides
from runtape_sdk.features.compare.experiments import DecisionExperiments, most_a_decision
from runtape_sdk.features.compare.results import Compared, ComparedDecision, DecisionVerdict, FailOn, RequestChange
from runtape_sdk.features.compare.schedule import DecisionScheduler
from runtape_sdk.features.compare.sorting import cost_change, grouped
from runtape_sdk.features.compare.traits import ANSWER, TEXT, TraitReader
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.features.compare.weights import scaled
from runtape_sdk.features.triage.batching import ESTIMATED_FROM, WARNED_FROM, merged_warnings, spread
from runtape_sdk.features.triage.intake import At, check_at, point_at, rule_of
from runtape_sdk.wire.formats import response_schema

_EFFECTS = (0.2, 0.9)


@dataclass(frozen=True)
class CompareOptions(AblateOptions):
    smallest_effect: float = 0.5
    fail_on: FailOn = "unsorted"

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = _EFFECTS
        if not (isinstance(self.smallest_effect, float) and low <= self.smallest_effect <= high):
            raise BadOption(f"smallest_effect must be from {low} to {high}, not {self.smallest_effect!r}.")
        if self.fail_on not in get_args(FailOn):
            raise BadOption(f"fail_on must be broken, unsorted or any, not {self.fail_on!r}.")


def compare_runs(
    engine: Engine,
    runs: Sequence[Run | Step],
    edit: RequestEditor,
    resending: Resending,
    *,
    check: Check | None = None,
    alpha: float = DEFAULT_ALPHA,
) -> Compared:
    """Compares runs under an edit of their requests, as a part of another operation. The engine may be a child."""
    with Relay(resending.model) as relay:
        routes = Routes([EditedRequests(edit)], resending, resending).through(relay, relay)
        return DecisionBatch(runs, None, check, CompareOptions(alpha)).compare(engine, routes, Change.description)


class DecisionBatch:
    """The decisions of some runs."""

    def __init__(
        self, given: Sequence[Run | Step], at: At | None, check: Check | None, options: CompareOptions
    ) -> None:
        check_at(at)
        self._check, self.options = check, options
        self._tools: set[str] = set()
        are_steps = all(isinstance(each, Step) for each in given)
        self._rule = "the steps that were given" if are_steps else rule_of(at) if at else "every model call"
        found = (decision for each in given for decision in _decisions_in(each, at))
        self.decisions = list({decision.name: decision for decision in found}.values())
        if not self.decisions:
            raise BadOption(f"No run here has a model call with a reply to compare, at {self._rule}.")

    def compare(self, engine: Engine, routes: Routes, change: str, unreadable: Sequence[str] = ()) -> Compared:
        options, decisions, budget = self.options, self.decisions, engine.ledger.budget
        for each in routes.changes:
            each.prepare([(decision.run, decision.step) for decision in self._waiting()])
        for decision in self._waiting():
            self._admit(decision, routes)
        self._raise_if_useless()
        absent_tool = self._try_the_check(None if options.dry_run else engine)
        experiments = DecisionExperiments(engine, routes, options.alpha, options.smallest_effect)
        scheduler = DecisionScheduler(
            engine, experiments, decisions, options.alpha, options.smallest_effect, options.seed
        )
        edits, affected = self._edits(routes), self._waiting()
        if options.dry_run:
            bill = self._estimate(budget, routes, ESTIMATED_FROM)
        else:
            engine.forecast(self._estimate(budget, routes, WARNED_FROM).likely)
            try:
                scheduler.run()
            except KeyboardInterrupt:
                engine.stop(StopReason.INTERRUPTED)
            if not engine.last_error:  # an outage is no fault of the runs
                self._raise_if_useless()
            bill = engine.bill
        warnings = [warning for each in routes.changes for warning in each.warnings]
        if absent_tool:
            warnings.insert(0, f"The check is about {absent_tool}, and no compared request offers such a tool.")
            self._unsort()
        warnings += merged_warnings({decision.run.id: decision.warnings for decision in decisions if decision.warnings})
        notes = [*(n for each in routes.changes for n in each.notes), *(n for each in decisions for n in each.notes)]
        notes += [f"The provider's last error was: {engine.last_error}"] if engine.last_error else []
        return Compared(
            change=change,
            edits=edits,
            groups=grouped(decisions),
            decisions=tuple(map(_account_of, decisions)),
            missed=None if options.dry_run else scheduler.missed,
            cost=cost_change([decision for decision in affected if decision.new or options.dry_run]),
            unreadable=tuple(unreadable),
            step=self._rule,
            check=self._check.description if self._check else None,
            alpha=options.alpha,
            smallest_effect=options.smallest_effect,
            fail_on=options.fail_on,
            bill=bill,
            stopped=engine.stopped or (StopReason.OUTAGE if engine.last_error else None),
            dry_run=options.dry_run,
            notes=tuple(dict.fromkeys([*warnings, *notes])),
            warnings=tuple(warnings),
        )

    def _waiting(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.verdict == "not_reached"]

    def _admit(self, decision: Decision, routes: Routes) -> None:
        point = decision.point
        try:
            with routes.open(point) as sides:
                if not sides.differ:
                    decision.verdict = "unaffected"
                    return
                decision.reader = reader = self._reader(point, sides, routes)
                has_tools = any(side.resender.wire.tool_schemas(side.trial.request) for side in sides[:2])
                recorded = reader.apart_from_the_check(decision.step.reply) if decision.step.reply else {TEXT}
                if TEXT in recorded and not (has_tools or self._check):
                    decision.verdict = "not_compared"
                is_as_recorded = sides.old.model == (point.wire.model(point.request) or decision.step.name)
                decision.counts_the_record = is_as_recorded and routes.temperature is None
                if self.options.dry_run:
                    decision.estimates = sides.old.trial.estimate(1), sides.new.trial.estimate(1)
        except CannotReplay as error:
            decision.verdict = "inconclusive" if isinstance(error, AgentFailed) else "cannot_replay"
            decision.reason = str(error)

    def _reader(self, point: Point, sides: Sides, routes: Routes) -> TraitReader:
        schemas, instructions = dict[str, Json](), ""
        for side in (sides.old, sides.new):
            wire, request = side.resender.wire, side.trial.request
            schemas |= wire.tool_schemas(request) | {ANSWER: response_schema(wire, request)}
            instructions += "".join(str(get_at(request, path)) for path in prompt_paths(wire, request))
        self._tools |= {*schemas, *(call.name for call in point.calls)} - {ANSWER}
        if self._check:
            point.refuse_a_sentence(self._check)
            self._check = with_judge(self._check, point, routes.old)  # the first call's judge then serves them all
        return TraitReader(schemas, instructions, Labels(self._check, None) if self._check else None)

    def _try_the_check(self, engine: Engine | None) -> str | None:
        """Refuses a check that cannot work. Gives the tool that the check is about, if no request offers it."""
        first = next((each for each in self._waiting() if each.reader and each.reader.labels), None)
        if not (first and first.reader and first.reader.labels and self._check):
            return None
        first.reader.labels.on(engine).try_on(first.step.reply)
        if (tool := self._check.tool) is None or tool in self._tools:
            return None
        refuse_misspelt(tool, self._tools, "These model calls have no tool")
        return tool

    def _unsort(self) -> None:
        """Takes back what the check vouched for. One about a tool that is not offered would pass any change."""
        for decision in self.decisions:
            if (change := decision.changed) and (change.effect, change.sorted_by) == ("different", "check"):
                decision.changed = change.model_copy(update={"sorted_by": None})

    def _edits(self, routes: Routes) -> tuple[RequestChange, ...]:
        for decision in (each for each in self.decisions if each.reader):
            with routes.open(decision.point) as sides:
                return (*([sides.model_edit()] if sides.has_other_model else []), *sides.text_edits().edits)
        return ()

    def _estimate(self, budget: Budget, routes: Routes, looked_at: int) -> Bill:
        """Estimates from requests spread over the batch: the likely by their mean, and the most by the dearest."""
        waiting, likely, most = self._waiting(), [], []
        usual = scaled(Tuning.USUAL, self.options.smallest_effect) * len(waiting)
        for decision in spread(waiting, looked_at):
            with routes.open(decision.point) as sides:
                for trial in (sides.old.trial, sides.new.trial):
                    counts = {"samples": usual, "requests": usual, "uncached": 2 * len(waiting)}
                    likely.append(likely_resends(budget, trial, self._check, **counts))
                    most.append(
                        most_resends(
                            budget, trial, self._check, most_a_decision(self.options.smallest_effect) * len(waiting)
                        )
                    )
        return with_forecast(dearest(most), mean_of(likely), dearest(most)) if waiting else Bill()

    def _raise_if_useless(self) -> None:
        failed = [decision for decision in self.decisions if decision.verdict in ("cannot_replay", "inconclusive")]
        if len(failed) == len(self.decisions) and not any(decision.new for decision in failed):
            reason = Counter(decision.reason for decision in failed).most_common(1)[0][0]
            raise CannotReplay(f"No decision here can be compared. {reason}")


def _decisions_in(given: Run | Step, at: At | None) -> Iterator[Decision]:
    if isinstance(given, Run) and at is None:
        yield from (Decision(given, step) for step in given.steps if step.kind == "model" and step.reply)
        return
    point = Point(run_of(given), given) if isinstance(given, Step) else point_at(given, at) if at else None
    try:
        if point and point.model_step.reply:
            yield Decision(point.run, point.model_step)
    except CannotReplay as error:
        assert point
        yield Decision(point.run, point.step, "cannot_replay", str(error))


def _account_of(decision: Decision) -> ComparedDecision:
    verdict: DecisionVerdict = decision.verdict
    # A text answer was sampled in case it turned into a call. That it did not says nothing of what it says.
    if verdict == "same" and decision.reader and not decision.reader.reads_text:
        seen = (*decision.old, *decision.new)
        verdict = "not_compared" if 2 * sum(TEXT in each.traits for each in seen) > len(seen) else verdict
    return ComparedDecision(
        run_id=decision.run.id,
        span_id=decision.step.span_id,
        verdict=verdict,
        samples=decision.engine.results if decision.engine else 0,
        reason=decision.reason,
    )
