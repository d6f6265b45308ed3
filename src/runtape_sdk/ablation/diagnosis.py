"""Diagnoses one model call, from the request to the report."""

import hashlib
import json
from contextlib import suppress

import numpy as np

from runtape_sdk.ablation.findings import Findings
from runtape_sdk.ablation.inquiry import Inquiry
from runtape_sdk.ablation.lab import Lab
from runtape_sdk.ablation.priors import build_space
from runtape_sdk.ablation.results import Cause, Diagnosis, RecordedSettings, Verdict
from runtape_sdk.ablation.settings import DEFAULT_SAMPLES, Options, sampling_settings
from runtape_sdk.ablation.stalls import Judge
from runtape_sdk.ablation.upstream import author_of
from runtape_sdk.ablation.words import argument_values, holders
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resend, Resender
from runtape_sdk.engine.sampling import estimated_bill, fixed_settings, raise_if_refused, rerun_notes
from runtape_sdk.stats.exact import rate_of, upper_bound


class Setup:
    """What the experiments on one model call start from."""

    def __init__(self, engine: Engine, resender: Resender, point: Point, check: Check, options: Options) -> None:
        context, step = resender.context, point.model_step
        if not context.leaves:
            raise CannotReplay(f"The request of step {step.span_id} holds no text that could be removed.")
        self._texts, self._options = [leaf.text for leaf in context.leaves], options
        patterns = [pattern for pattern in point.patterns if check.tool in (None, pattern.call.name)]
        sources = [holders(value, self._texts) for value in argument_values(patterns)]
        self.space, self.passages = build_space(context, check.tool, sources)
        self.settings = sampling_settings(context.request, options.temperature)
        self.lab = Lab(engine, resender, Judge(context, check, step.reply, sources), self.settings)

    def inquiry(self, sample_budget: int) -> Inquiry:
        # The default seed follows from the text, so the same command asks for the same samples and finds them cached.
        seed = hashlib.sha256(json.dumps([self._options.seed, self._texts]).encode()).digest()
        return Inquiry(self.lab, self.space, self._options.alpha, sample_budget, np.random.default_rng(list(seed)))


def diagnose(engine: Engine, resender: Resender, point: Point, check: Check, options: Options) -> Diagnosis:
    context, step = resender.context, point.model_step
    setup = Setup(engine, resender, point, check, options)
    lab, settings = setup.lab, setup.settings
    sample_budget = engine.ledger.budget.samples or DEFAULT_SAMPLES
    inquiry = setup.inquiry(sample_budget)

    verdict = "inconclusive" if options.dry_run else run_inquiry(inquiry, engine)
    hits, misses, _, _ = lab.seen.counts_of(lab.seen.whole)
    if not hits + misses:
        raise_if_refused(engine, resender)
    findings = Findings(inquiry, lab, context, setup.space, setup.passages)
    causes = []
    for explanation in findings.standing():
        cause = findings.cause(explanation, options.alpha)
        author = author_of(point, cause)
        as_recorded = _at_recorded_settings(lab, check, findings.leaves_of(explanation)) if settings else None
        causes.append(
            cause.model_copy(update={"written_by": author and author.span_id, "at_recorded_settings": as_recorded})
        )
    needed = findings.needed()
    unsettled = verdict == "inconclusive"
    most = most_spent(engine.ledger.budget, lab.trial(lab.seen.whole), sample_budget) if options.dry_run else None
    return Diagnosis(
        verdict=verdict,
        run_id=point.run.id,
        span_id=step.span_id,
        model=resender.model,
        recorded=step.reply,
        check=check.description,
        alpha=options.alpha,
        baseline=rate_of(hits, hits + misses),
        causes=tuple(causes),
        needed=tuple(needed.values()),
        upper_bound=upper_bound(hits, hits + misses, options.alpha) if verdict == "not_reproduced" else None,
        smallest_effect=inquiry.acquittal.smallest_effect if verdict == "no_cause" else None,
        suspects=findings.suspects() if unsettled and lab.seen.timeline else (),
        untested=() if verdict == "not_reproduced" else findings.untested(needed),
        extra_samples=findings.extra_samples(options.alpha) if unsettled else None,
        drift=findings.drift(),
        temperature=next((edit.value for edit in settings if edit.name == "temperature"), None),
        redacted=point.redacted,
        piece_count=len(context.leaves),
        bill=most or engine.bill,
        stopped=engine.stopped,
        dry_run=options.dry_run,
        notes=tuple(_notes(engine, resender, point, check, settings, causes)),
    )


def run_inquiry(inquiry: Inquiry, engine: Engine) -> Verdict:
    try:
        verdict = inquiry.run()
    except KeyboardInterrupt:
        engine.stop(StopReason.INTERRUPTED)
    except Stopped:
        pass
    else:
        return verdict
    return "cause" if inquiry.convicted else "inconclusive"


def _at_recorded_settings(lab: Lab, check: Check, leaves: set[int]) -> RecordedSettings | None:
    trials = [lab.trial(mask, as_recorded=True) for mask in (lab.seen.whole, lab.seen.without(sorted(leaves)))]
    with suppress(Stopped):
        for whole, without in lab.engine.blocks(trials, 1, "as recorded"):
            return RecordedSettings(bad_with=check(whole), bad_without=check(without), reply_without=without)
    return None


def most_spent(budget: Budget, trial: Resend, samples: int) -> Bill:
    one = estimated_bill(trial, 1)
    for limit, each in ((budget.tokens, one.tokens), (budget.money, one.money)):
        if limit is not None and each:
            samples = min(samples, int(limit / each))
    return estimated_bill(trial, samples)


def _notes(
    engine: Engine, resender: Resender, point: Point, check: Check, settings: list[SetOption], causes: list[Cause]
) -> list[str]:
    notes = rerun_notes(engine, resender)
    if fixed := fixed_settings(resender.context.request):
        recorded = " and ".join(f"{name}={value}" for name, value in fixed.items())
        changes = " and ".join(f"no {e.name}" if e.value is None else f"{e.name}={e.value}" for e in settings)
        notes.append(f"With {recorded}, as recorded, reruns would be near copies. They were sampled with {changes}.")
    if (reply := point.model_step.reply) and not check(reply):
        notes.append("The check is false of the recorded reply, so this is about another reply than the one recorded.")
    if causes and engine.stopped:
        notes.append("The search stopped early, so a further piece or a needed input may have been missed.")
    return notes
