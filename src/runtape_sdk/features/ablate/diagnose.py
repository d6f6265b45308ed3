"""Diagnoses one model call, from the request to the report."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from runtape_sdk.analysis.words import argument_values, holders
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.stated import stated_by, values_in, values_of_quote
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.forecast import likely_resends, most_resends, with_forecast
from runtape_sdk.executors.labels import Labels, judging_of
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resend, Resender, Resending
from runtape_sdk.executors.sampling import behaviours, estimated_bill, raise_if_refused, rerun_notes
from runtape_sdk.features.ablate.asking import ask_model
from runtape_sdk.features.ablate.confirm import Confirmer, NoCauseTest, removals_of
from runtape_sdk.features.ablate.loop import RAREST, DiagnosisLoop
from runtape_sdk.features.ablate.options import DEFAULT_SAMPLES, AblateOptions, sampling_notes, sampling_settings
from runtape_sdk.features.ablate.origins import with_origins
from runtape_sdk.features.ablate.priors import build_space
from runtape_sdk.features.ablate.results import (
    Cause,
    CauseKind,
    Diagnosis,
    Drift,
    NeededInput,
    Pull,
    RecordedSettings,
    Suspect,
    Verdict,
)
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.model import Explanation, Rule
from runtape_sdk.features.ablate.search.space import ReplyOutcome, Space
from runtape_sdk.features.ablate.stalls import OutcomeClassifier
from runtape_sdk.features.ablate.unusable import hidden_answer
from runtape_sdk.features.ablate.upstream import says_it_again, written_piece
from runtape_sdk.features.ablate.variants import VariantTester
from runtape_sdk.features.ablate.variations import Variations
from runtape_sdk.features.ablate.weights import Weights
from runtape_sdk.stats.exact import rate_of, upper_bound
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.splitting import Node

# The middle of the benchmarks: a diagnosis takes 25 to 100 samples, and bills 5 to 20 times a long context.
_USUAL_SAMPLES, _USUAL_REQUESTS, _USUAL_UNCACHED_PROMPTS = 50, 35, 10
_KINDS: dict[Rule, CauseKind] = {Rule.ALL: "joint", Rule.ANY: "redundant", Rule.SUM: "additive", Rule.SET: "set"}
_SUSPECTS = 3
_BITS_A_HIT = 0.7


class ReportBuilder:
    """Turns what a loop found into the parts of a report."""

    def __init__(
        self, loop: DiagnosisLoop, sampler: MaskSampler, context: Context, space: Space, passages: list[Node]
    ) -> None:
        self._loop, self._sampler, self._context, self._space = loop, sampler, context, space
        self._nodes = [*context.leaves, *passages]

    def standing(self) -> list[Explanation]:
        """Picks the likeliest of convictions that overlap: a sentence and not its passage, a pair and not its half."""
        kept: list[Explanation] = []
        latest_first = self._loop.convicted[::-1]
        for cause in sorted(latest_first, key=self._loop.rank):
            if all(set(self._loop.leaves_of(cause)).isdisjoint(self._loop.leaves_of(other)) for other in kept):
                kept.append(cause)
        # A set already answers for the rate, so a weak piece that was proved on the way would only pad it.
        return kept[:1] if kept and kept[0].rule == Rule.SET else kept

    def cause(self, explanation: Explanation, alpha: float) -> Cause:
        schemas = self._context.wire.tool_schemas(self._context.request)
        comparisons = self._loop.confirmer.comparisons
        whole, each = removals_of(explanation)
        evidence = [comparisons[key].evidence(alpha, schemas) for key in each]
        # Whether the pieces are redundant or add up is best judged now, with the confirming pairs in hand.
        rules = [e.rule for e, _ in self._loop.belief.leading(_SUSPECTS) if whole and e.parts == explanation.parts]
        kind = _KINDS[next((rule for rule in rules if rule in (Rule.ANY, Rule.SUM)), explanation.rule)]
        if len(explanation.parts) == 1:
            kind = "single" if explanation.parts[0] < self._space.leaf_count else "passage"
        return Cause(
            kind=kind,
            pieces=self._pieces(explanation.parts),
            evidence=comparisons[whole].evidence(alpha, schemas) if whole else max(evidence, key=lambda e: e.p_value),
            piece_evidence=tuple(evidence) if len(each) > 1 else (),
        )

    def needed(self) -> dict[tuple[int, ...], NeededInput]:
        seen, found = self._sampler.seen, dict[tuple[int, ...], NeededInput]()
        guilty = {leaf for cause in self.standing() for leaf in self._loop.leaves_of(cause)}
        for need in sorted(self._loop.belief.likely_needs()):
            leaves = self._space.leaves_of_need(need)
            mask = self._loop.probes.get(need, seen.without(leaves))
            bad, other, stalls, _ = seen.counts_of(mask)
            is_new = not any((leaf,) in found for leaf in leaves) and guilty.isdisjoint(leaves)
            if is_new and stalls >= 2 and stalls > bad + other:
                instead = self._sampler.stall_replies[mask.tobytes()]
                pieces = self.covering(leaves)
                found[leaves] = NeededInput(pieces=pieces, stalls=stalls, samples=bad + other + stalls, instead=instead)
        return found

    def untested(self, needed: Iterable[tuple[int, ...]]) -> tuple[Piece, ...]:
        seen = self._sampler.seen
        counted = seen.counts()[:, : ReplyOutcome.STALL].sum(axis=1) > 0
        never_absent = np.array(seen.masks)[counted].all(axis=0)
        never_absent[[leaf for leaves in needed for leaf in leaves]] = False
        return self.covering(np.flatnonzero(never_absent).tolist())

    def suspects(self) -> tuple[Suspect, ...]:
        leading = self._loop.belief.leading(_SUSPECTS)
        return tuple(
            Suspect(pieces=self._pieces(e.parts), probability=chance) for e, chance in leading if chance >= 0.005
        )

    def pulls(self) -> tuple[Pull, ...]:
        leaves, figures = self._context.leaves, self._loop.belief.graded.rate_changes()
        return tuple(
            Pull(
                piece=self._context.id_of(leaves[i]),
                text=shorten(leaves[i].text, 100),
                estimate=mid,
                low=low,
                high=high,
            )
            for i, (low, mid, high) in figures.items()
        )

    def drift(self) -> Drift | None:
        change = self._loop.drift
        return change and Drift(before=rate_of(*change.before), after=rate_of(*change.after))

    def extra_samples(self, alpha: float) -> int:
        """Estimates the samples to find the cause and to confirm it, at the rates seen so far."""
        loop, seen = self._loop, self._sampler.seen
        if seen.timeline and not seen.counts()[:, ReplyOutcome.BAD].any():
            return max(1, math.ceil(math.log(alpha) / math.log(1 - RAREST)) - sum(seen.counts_of(seen.whole)))
        ((leader, chance),) = loop.belief.leading(1)
        with_cause, without_cause = loop.belief.rates_under(leader)
        involved = loop.belief.involvement() + 1e-12
        shares = involved / involved.sum()
        bits = float(-(shares * np.log2(shares)).sum()) if chance < 0.8 else 0
        return (
            math.ceil((bits / _BITS_A_HIT + 2 * loop.confirmer.wins_needed(leader)) / (with_cause - without_cause)) + 4
        )

    def _pieces(self, parts: Iterable[int]) -> tuple[Piece, ...]:
        return tuple(self._context.piece(self._nodes[part]) for part in parts)

    def covering(self, leaves: Iterable[int]) -> tuple[Piece, ...]:
        """The fewest pieces that hold exactly these leaves."""
        wanted, pieces = set(leaves), []
        for leaf in sorted(wanted):
            if leaf in wanted:
                node = best = self._context.leaves[leaf]
                while node.parent and node.parent.leaves.start == leaf and wanted.issuperset(node.parent.leaves):
                    node = node.parent
                    best = node if len(node.leaves) > len(best.leaves) else best
                wanted.difference_update(best.leaves)
                pieces.append(self._context.piece(best))
        return tuple(pieces)


class Setup:
    """What the experiments on one model call start from."""

    def __init__(
        self,
        engine: Engine,
        resender: Resender,
        point: Point,
        labels: Labels,
        options: AblateOptions,
        *,
        asks: bool = False,
    ) -> None:
        """`asks` spends one request on asking the model what it acted on, which only a whole search gains from."""
        context, step, check = resender.context, point.model_step, labels.check
        if not context.leaves:
            raise CannotReplay(f"The request of step {step.span_id} holds no text that could be removed.")
        self._texts, self._options = [leaf.text for leaf in context.leaves], options
        patterns = [pattern for pattern in point.patterns if check.tool in (None, pattern.call.name)]
        sources = [holders(value, self._texts) for value in argument_values(patterns)]
        # Only the priors hear of these: the source of a wrong claim is its cause, and no input that the agent needs.
        stated = _holders_of_the_claim(check, step.reply, self._texts)
        self.settings = sampling_settings(context.wire, context.request, options.temperature)
        prices = resender.prices  # before any reply changes them, so that a second go makes the same plan
        account = ask_model(engine, resender, step.reply, self.settings) if asks and step.reply else ""
        self.space, self.passages = build_space(context, check.tool, [*sources, *stated], account, prices)
        self.classifier = OutcomeClassifier(context, labels, step.reply, sources)
        self.sampler = MaskSampler(engine, resender, self.classifier, self.settings)

    def loop(self, sample_budget: int, level: float, small_drop: float = Weights.SMALL_DROP) -> DiagnosisLoop:
        """Builds a loop that may spend `level` on its candidates."""
        # The default seed follows from the text, so the same command asks for the same samples and finds them cached.
        seed = hashlib.sha256(json.dumps([self._options.seed, self._texts]).encode()).digest()
        alpha, sampler, space = self._options.alpha, self.sampler, self.space
        tests = Confirmer(sampler, space, level), NoCauseTest(sampler, space, alpha, small_drop)
        return DiagnosisLoop(sampler, space, *tests, alpha, sample_budget, np.random.default_rng(list(seed)))


def _holders_of_the_claim(check: Check, recorded: Reply | None, texts: list[str]) -> list[tuple[int, ...]]:
    """Gives, for each value that a wrong answer states, the leaves that hold it."""
    match check.recipe:
        case {"kind": "quotes", "quote": quote}:
            values = values_of_quote(quote)
        case {"kind": "answered", "fields": fields}:
            values = values_in(" ; ".join(map(str, fields.values())))
        case {"kind": "judged"} if recorded:
            values = values_in(recorded.text)
        case _:
            return []
    held = [stated_by(text, values) for text in texts] if values else []
    return [tuple(i for i, has in enumerate(of_value) if has) for of_value in zip(*held, strict=True)]


def diagnose(engine: Engine, resender: Resender, point: Point, check: Check, options: AblateOptions) -> Diagnosis:
    context, step = resender.context, point.model_step
    labels = Labels(check, None if options.dry_run else engine)
    budget, whole = engine.ledger.budget, resender.trial()
    engine.forecast(likely := likely_diagnoses(budget, whole, check))
    labels.require_bad(step.reply)
    is_of_another_reply = step.reply is not None and labels.of(step.reply) is False
    setup = Setup(engine, resender, point, labels, options, asks=not (options.dry_run or is_of_another_reply))
    sampler, settings = setup.sampler, setup.settings
    sample_budget = engine.ledger.budget.samples or DEFAULT_SAMPLES
    loop = setup.loop(sample_budget, options.alpha)

    tester = VariantTester(context, sampler, loop.confirmer, options.alpha)
    verdict = "inconclusive" if options.dry_run else run_loop(loop, engine, tester.length_explains)
    hits, misses, _, _ = sampler.seen.counts_of(sampler.seen.whole)
    if not hits + misses:
        raise_if_refused(engine, resender)
    findings = ReportBuilder(loop, sampler, context, setup.space, setup.passages)
    if hidden := hidden_answer(verdict, sampler, context, findings.needed()):
        verdict = "inconclusive"
    near_matches = behaviours(setup.classifier.near_matches, context.wire.tool_schemas(context.request))
    causes = []
    settings = [edit for edit in settings if edit.name not in resender.fidelity.marked("refused")]
    is_repeatable = any(edit.name != "random_seed" for edit in settings)  # alone, it is dropped in every rerun
    for explanation in findings.standing():
        cause = findings.cause(explanation, options.alpha)
        author = written_piece(point, cause)
        as_recorded = _at_recorded_settings(sampler, loop.leaves_of(explanation)) if is_repeatable else None
        causes.append(
            cause.model_copy(update={"written_by": author and author[0].span_id, "at_recorded_settings": as_recorded})
        )
    needed = findings.needed()
    unsettled = verdict == "inconclusive"
    most = None
    if options.dry_run:
        usual = most_spent(budget, whole, sample_budget, check)
        most = with_forecast(usual, likely, most_resends(budget, whole, check, sample_budget))
    warnings = (*resender.fidelity.warnings.values(), *labels.warnings(), *_on_one_answer(labels, causes))
    found = Diagnosis(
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
        smallest_effect=loop.no_cause_test.smallest_effect if verdict == "no_cause" else None,
        spread=verdict == "no_cause" and loop.spread,
        pulls=findings.pulls() if hits else (),
        suspects=findings.suspects() if unsettled and sampler.seen.timeline and not (hidden and not hits) else (),
        untested=() if verdict == "not_reproduced" else findings.untested(needed),
        extra_samples=findings.extra_samples(options.alpha) if unsettled and not hidden else None,
        unusable=dict(sampler.unusable),
        hidden=hidden,
        near_matches=near_matches,
        judging=judging_of(labels),
        drift=findings.drift(),
        temperature=next((edit.value for edit in settings if edit.name == "temperature"), None),
        redacted=point.redacted,
        piece_count=len(context.leaves),
        bill=most or engine.bill,
        stopped=engine.stopped,
        dry_run=options.dry_run,
        notes=(*warnings, *_notes(engine, resender, is_of_another_reply, options.temperature, causes)),
        warnings=warnings,
    )
    found = Variations(found, point, context, sampler, tester, findings.covering).run()
    return found.model_copy(update={"causes": with_origins(found.causes, context, point)})


def run_loop(loop: DiagnosisLoop, engine: Engine, other_cause: Callable[[], bool] | None = None) -> Verdict:
    try:
        verdict = loop.run(other_cause)
    except KeyboardInterrupt:
        engine.stop(StopReason.INTERRUPTED)
    except Stopped:
        pass
    else:
        return verdict
    return "cause" if loop.convicted else "inconclusive"


def _at_recorded_settings(sampler: MaskSampler, leaves: tuple[int, ...]) -> RecordedSettings | None:
    trials = [sampler.trial(mask, as_recorded=True) for mask in (sampler.seen.whole, sampler.seen.without(leaves))]
    with suppress(Stopped):
        for whole, without in sampler.engine.blocks(trials, 1, "as recorded"):
            return RecordedSettings(
                bad_with=sampler.labels(whole), bad_without=sampler.labels(without), reply_without=without
            )
    return None


def most_spent(budget: Budget, trial: Resend, samples: int, check: Check | None) -> Bill:
    """Gives the bill of the whole budget, for replies as long as the recorded one."""
    one = estimated_bill(trial, 1, check)
    samples //= one.samples
    for limit, each in ((budget.tokens, one.tokens), (budget.money, one.money)):
        if limit is not None and each:
            samples = min(samples, int(limit / each))
    return estimated_bill(trial, samples, check)


def likely_diagnoses(budget: Budget, trial: Resend, check: Check | None, count: float = 1) -> Bill:
    """Gives the bill of `count` usual diagnoses of this request."""
    samples, uncached = round(count * _USUAL_SAMPLES), round(count * _USUAL_UNCACHED_PROMPTS)
    requests = round(count * _USUAL_REQUESTS) if trial.most_at_once > 1 else samples
    return likely_resends(budget, trial, check, samples=samples, requests=requests, uncached=uncached)


def _on_one_answer(labels: Labels, causes: list[Cause]) -> list[str]:
    """Warns of a cause that one mistake of the judge could explain, since equal replies share a label."""
    return [
        f"This cause rests on the judge's one answer about {instead[0].reply}, which came each time without it. "
        "If that reply is bad too, the cause only changes the wording."
        for instead in (cause.evidence.instead for cause in causes)
        if labels.judge and len(instead) == 1 and not instead[0].reply.calls
    ]


def _notes(
    engine: Engine, resender: Resender, is_of_another_reply: bool, temperature: float | None, causes: list[Cause]
) -> list[str]:
    notes = [*rerun_notes(engine, resender), *sampling_notes(resender, temperature)]
    if is_of_another_reply:
        notes.append("The check is false of the recorded reply. If you meant that reply, correct the check.")
    if causes and engine.stopped:
        notes.append("The search stopped early, so a further piece or a needed input may have been missed.")
    return notes


def diagnose_upstream(
    engine: Engine, resending: Resending, point: Point, link: Diagnosis, options: AblateOptions
) -> tuple[Diagnosis, ...]:
    """Diagnose the earlier model call that wrote a cause, and so on to the source."""
    chain = []
    while found := next(filter(None, (written_piece(point, cause) for cause in link.causes)), None):
        check, point = says_it_again(point, found[1]), Point(point.run, found[0])
        with resending.resender(point) as resender:
            chain.append(link := diagnose(engine, resender, point, check, options))
    if not chain:
        raise BadOption("There is nothing to follow: no cause here was written by an earlier model call of the run.")
    return tuple(chain)
