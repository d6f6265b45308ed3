"""Runs a `fix`: proposes candidates for a diagnosis, grades them, and offers a policy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from runtape_sdk.analysis.replies import is_garbled
from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.forecast import dearest, likely_resends, mean_of, most_resends, with_forecast, with_questions
from runtape_sdk.executors.labels import Labels, judging_of
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.questions import Questioner
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.sampling import estimated_bill, raise_if_refused, rerun_notes
from runtape_sdk.executors.transport import ModelLike
from runtape_sdk.features.ablate.options import DEFAULT_SAMPLES, sampling_notes
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.features.ablate.rules import tool_at_issue
from runtape_sdk.features.fix.arms import Arms, good_points
from runtape_sdk.features.fix.bug import Bug
from runtape_sdk.features.fix.candidates import (
    OwnFix,
    guard_policy,
    guilty_texts,
    propose,
    removals,
)
from runtape_sdk.features.fix.grading import Entry, FixEvaluator
from runtape_sdk.features.fix.job import FEWEST_EXAMPLES
from runtape_sdk.features.fix.other_runs import USUAL_A_DECISION, OtherRuns
from runtape_sdk.features.fix.regression.write import Proof
from runtape_sdk.features.fix.repair import MOST_ROUNDS, RepairLoop
from runtape_sdk.features.fix.results import Grades
from runtape_sdk.features.fix.source_diff import with_diff
from runtape_sdk.features.fix.task_success import TaskSuccess
from runtape_sdk.features.fix.writer import PROPOSALS_A_ROUND, USUAL_TOKENS, RepairWriter
from runtape_sdk.wire.context import Context

_FOR_A_GOOD_RUN = 8
_USUAL_BATCH = 3


@dataclass(frozen=True)
class Choices:
    own: Mapping[str, OwnFix]
    models: Sequence[Any]
    only: Sequence[str] | None
    done: Check | None
    good: Sequence[Run | Step]
    repair: ModelLike | bool
    repair_base_url: str | None
    compare_on: Sequence[Run] | None
    temperature: float | None
    dry_run: bool


def grade_fixes(
    engine: Engine, resending: Resending, diagnosis: Diagnosis, point: Point, check: Check, choices: Choices
) -> tuple[Grades, dict[str, Proof]]:
    if not diagnosis.baseline.hits and not choices.dry_run:
        seen = "was a dry run" if diagnosis.dry_run else f"saw no bad reply in {diagnosis.baseline.samples} reruns"
        raise BadOption(f"The diagnosis {seen}, so a fix could not be told from no fix. Reproduce the bug first.")
    paying = None if choices.dry_run else engine
    bad, done = Labels(check, paying), Labels(choices.done, paying) if choices.done else None
    tool, removal = tool_at_issue(point, bad), next(iter(removals(diagnosis)), None)
    instead = [kind.reply for cause in diagnosis.causes for kind in cause.evidence.instead for _ in range(kind.count)]
    bug = Bug(point, bad, diagnosis.baseline, tool, removal, done, good_points(choices.good, point, tool), instead)
    with Arms(engine, resending, bug, choices.temperature) as arms:
        return _graded(arms, bug, diagnosis, choices)


def _graded(arms: Arms, bug: Bug, diagnosis: Diagnosis, choices: Choices) -> tuple[Grades, dict[str, Proof]]:
    engine, point, check, done = arms.engine, bug.point, bug.check.check, bug.done
    fixes = propose(diagnosis, check, arms.context(point), bug.tool, choices.own, choices.models, choices.only)
    has_writer = choices.repair is not False
    if not (fixes or has_writer):
        raise BadOption(
            "There is no fix to try here. Give your own with own= (--rule) or try_models= (--try-model), or have a "
            "model write some with repair= (--repair)."
        )
    for good in bug.good:  # one that cannot be replayed is refused before anything is paid for
        arms.resender(good)
    if done:
        point.refuse_a_sentence(done.check)
    for labels in filter(None, (bug.check, done)):
        labels.try_on(point.model_step.reply)
    evaluator = FixEvaluator(arms, bug, fixes, diagnosis.alpha, len(fixes) + has_writer)
    others = OtherRuns(arms, choices.compare_on if has_writer else choices.compare_on or (), diagnosis.alpha)
    loop = _repair_loop(arms, evaluator, others, diagnosis, choices) if has_writer else None
    estimate = _estimate(arms, evaluator, loop, len(others.steps))
    engine.forecast(estimate.likely)
    if not choices.dry_run:
        _sample(arms, evaluator, others if choices.compare_on else None, loop)
    if loop:  # repairs come after the user's own fixes, and the one that holds leads them
        repairs, place = sorted(loop.entries, key=lambda entry: entry.verdict != "holds"), len(choices.own)
        evaluator.entries[place:place] = repairs
    notes = [*evaluator.notes, *others.notes, *(loop.notes if loop else ()), *rerun_notes(engine, arms.resender(point))]
    notes += sampling_notes(arms.resender(point), choices.temperature)
    if diagnosis.dry_run:
        notes.append("The cause is not known in a dry run. Once it is, deleting it is tried too, as remove_cause.")
    elif not bug.removal:
        notes.append("No cause was found, so the job is what the agent does when it does not go wrong.")
    if arms.refusal_to_go_on:
        notes.append(f"Only the next reply was judged: the provider refused to go on after it. {arms.refusal_to_go_on}")
    policy = None
    with suppress(Stopped):  # a check that costs money may have no budget left for it
        policy = None if choices.dry_run else _policy(bug, evaluator, arms.context(point), notes)
    for labels in filter(None, (bug.check, done)):
        labels.on(None)  # a test is written from the labels that are there
    grades = Grades(
        run_id=diagnosis.run_id,
        span_id=diagnosis.span_id,
        model=diagnosis.model,
        check=check.description,
        alpha=diagnosis.alpha,
        bug=evaluator.rate,
        job=evaluator.judge.description,
        candidates=tuple(with_diff(evaluator.candidate(each), each.fix, point) for each in evaluator.entries),
        repairing=loop.account if loop else None,
        judging=tuple(filter(None, map(judging_of, (bug.check, done)))),
        policy=policy,
        bill=estimate if choices.dry_run else engine.bill,
        stopped=engine.stopped,
        dry_run=choices.dry_run,
        notes=(*arms.warnings, *notes),
        warnings=arms.warnings,
    )
    held = (entry for entry in evaluator.entries if entry.verdict == "holds")
    return grades, {entry.fix.name: _proof(arms, evaluator, entry, diagnosis) for entry in held}


def _sample(arms: Arms, evaluator: FixEvaluator, others: OtherRuns | None, loop: RepairLoop | None) -> None:
    """The repairs come last, since they learn from what failed and may use up the budget."""
    engine, entries = arms.engine, evaluator.entries
    try:
        evaluator.run()
        if others:
            others.confirm_the_best(entries)
        if loop:
            loop.run()
    except KeyboardInterrupt:
        engine.stop(StopReason.INTERRUPTED)
    if engine.stopped and entries and not any(entry.arm.rollouts for entry in entries):
        raise_if_refused(engine, entries[0].arm.resender)


def _repair_loop(
    arms: Arms, evaluator: FixEvaluator, others: OtherRuns, diagnosis: Diagnosis, choices: Choices
) -> RepairLoop:
    model = None if isinstance(choices.repair, bool) else choices.repair
    questioner = Questioner(arms.bug.point, arms.resending, model, choices.repair_base_url, usual_tokens=USUAL_TOKENS)
    writer = RepairWriter(questioner, arms.bug, arms.context(arms.bug.point), guilty_texts(diagnosis))
    arms.engine.ledger.require_price(writer.usual_question.estimate(1))
    return RepairLoop(arms, evaluator, writer, others.confirm)


def _proof(arms: Arms, evaluator: FixEvaluator, entry: Entry, diagnosis: Diagnosis) -> Proof:
    counted = arms.bug.counted(entry.seen)
    return Proof(
        # A test sees only the next reply. Where that is a lookup, it is held to the lookups that were seen.
        bug=replace(arms.bug, done=None) if any(rollout.lookups for rollout in counted) else arms.bug,
        fix=entry.fix,
        rate=evaluator.rate,
        request=entry.arm.trial.request,
        with_fix=[rollout.replies[0] for rollout in counted],
        without_fix=evaluator.unfixed.replies,
        temperature=diagnosis.temperature,
        resending=arms.resending if entry.fix.model is None else replace(arms.resending, model=entry.fix.model),
        causes=guilty_texts(diagnosis),
    )


def _policy(bug: Bug, evaluator: FixEvaluator, context: Context, notes: list[str]) -> Policy | None:
    def calls_in(replies: Sequence[Reply]) -> list[ToolCall]:
        return [call for reply in replies for call in reply.calls if call.name == bug.tool and call.malformed is None]

    recorded = [bug.point.model_step.reply] if bug.point.model_step.reply else []
    seen = [*evaluator.unfixed.rollouts, *(rollout for entry in evaluator.entries for rollout in entry.seen)]
    harmful = [*filter(bug.check, recorded), *filter(None, map(bug.harm_in, seen))]
    bad = [call for call in calls_in(harmful) if bug.is_bad(Reply(calls=(call,)))]
    held = [rollout for entry in evaluator.entries if entry.verdict == "holds" for rollout in entry.seen]
    decisions = (rollout.decision for rollout in (*evaluator.judge.reference.rollouts, *held))
    fine = [reply for reply in (*bug.instead, *decisions) if not bug.is_bad(reply) and not is_garbled(reply)]
    if bug.tool is None or not bad or not fine:  # it is no call that went wrong, or nothing shows what is right
        return None
    right = calls_in([*filter(bug.done or TaskSuccess(fine, context), fine)])
    right += calls_in([Reply(calls=tuple(point.calls)) for point in bug.good])
    policy = guard_policy(bug.tool, bad, right, context.wire.tool_schemas(context.request).get(bug.tool, {}))
    if policy is None:
        notes.append(f"No policy is offered: no one argument tells the bad calls of {bug.tool} from the right ones.")
    return policy


def _estimate(arms: Arms, evaluator: FixEvaluator, loop: RepairLoop | None, decisions: int) -> Bill:
    """Estimates the bill if every candidate held. While the bug's rate is unknown, that is the whole budget."""
    bug, budget, check = arms.bug, arms.engine.ledger.budget, arms.bug.check.check
    each = max(evaluator.samples_needed(evaluator.level), FEWEST_EXAMPLES) + _FOR_A_GOOD_RUN * len(bug.good)
    shared = FEWEST_EXAMPLES + round(3 / (bug.rate.rate or 1)) + USUAL_A_DECISION * decisions
    if loop:  # a round of proposals that fail at once, and the screening and the proof of one
        shared += 2 * PROPOSALS_A_ROUND + FEWEST_EXAMPLES + each
    samples = len(evaluator.entries) * each + shared
    if budget.samples is not None:
        samples = min(samples, budget.samples) if bug.rate.hits else budget.samples
    # About half of the candidates usually fail at their first samples. A candidate may be another, dearer model.
    trials = [evaluator.unfixed.trial, *(entry.arm.trial for entry in evaluator.entries)]
    usual = len(evaluator.entries) * (each + 2) // 2 + shared
    requests = -(-usual // min(_USUAL_BATCH, trials[0].most_at_once))
    likely = [likely_resends(budget, t, check, samples=usual, requests=requests, uncached=len(trials)) for t in trials]
    most = (most_resends(budget, trial, check, budget.samples or max(samples, DEFAULT_SAMPLES)) for trial in trials)
    bill = with_forecast(estimated_bill(trials[0], samples, check), mean_of(likely), dearest(most))
    if bug.done and (judge := bug.done.judge):
        bill = with_questions(budget, bill, judge.usual, usual, budget.samples or max(samples, DEFAULT_SAMPLES))
    if loop is None:
        return bill
    return with_questions(
        budget, bill, loop.writer.usual_question, 2 * PROPOSALS_A_ROUND, MOST_ROUNDS * PROPOSALS_A_ROUND
    )
