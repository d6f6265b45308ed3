"""The two experiments that are made on one decision: a look, which is cheap and proves nothing, and a test."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.core.evidence import Evidence
from runtape_sdk.core.reply import Reply, Usage
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.sampling import rerun_notes
from runtape_sdk.features.compare.decisions import Decision, Pivot, Routes, Seen, Side, Sides
from runtape_sdk.features.compare.screen import ChangeOdds
from runtape_sdk.features.compare.sorting import changed_decision
from runtape_sdk.features.compare.weights import CompareWeights as Tuning
from runtape_sdk.features.compare.weights import scaled
from runtape_sdk.features.triage.batching import ProviderWatch
from runtape_sdk.features.triage.confirm import EffectPrior
from runtape_sdk.stats.exact import fisher_p, rate_of
from runtape_sdk.stats.sequential import Block, BlockTest


def most_a_decision(smallest_effect: float) -> int:
    """The most samples that one decision can take."""
    a_test = scaled(Tuning.MOST_TESTED, smallest_effect) + Tuning.LARGEST_BLOCK
    return scaled(Tuning.MOST_LOOKED, smallest_effect) + 1 + Tuning.MOST_TESTS * a_test


class _Unanswered(Exception):
    """A request got no reply, or a reply got no label."""


class DecisionExperiments:
    """Runs experiments on child engines. Each changes only the decision that it is given, so several may go at once."""

    def __init__(self, engine: Engine, routes: Routes, alpha: float, smallest_effect: float) -> None:
        self._engine, self._routes, self._alpha, self._watch = engine, routes, alpha, ProviderWatch(engine)
        self.most_looked = scaled(Tuning.MOST_LOOKED, smallest_effect)
        self._most_tested = scaled(Tuning.MOST_TESTED, smallest_effect)

    def look(self, decision: Decision, odds: ChangeOdds) -> None:
        """Samples the two sides in turn, until the decision is cleared, is worth a test, or has had its share."""
        with self._opened(decision) as (engine, sides):
            if decision.counts_the_record and not decision.old and (recorded := decision.step.reply):
                usage = decision.step.usage
                decision.old += self._read(decision, sides.old, [recorded], usage if usage and usage.tokens else None)
            while decision.looked < self.most_looked and self._is_in_doubt(decision, odds):
                takes_both = not (decision.old or decision.new) or decision.looked >= Tuning.ONE_AT_A_TIME
                takes_new = len(decision.new) <= len(decision.old)
                counts = int(takes_both or not takes_new), int(takes_both or takes_new)
                old, new = engine.sample([(sides.old.trial, counts[0]), (sides.new.trial, counts[1])], "look")
                self._add(decision, sides, old, new)
                decision.looked += len(old) + len(new)
                if (len(old), len(new)) != counts:
                    raise _Unanswered

    def test(self, decision: Decision, odds: ChangeOdds, level: float) -> None:
        """Tests the one trait and direction that the look suggests, on fresh blocks. It may be given up."""
        pivot = decision.pivot(odds)
        trait, rates = pivot.trait, odds.rates_if_changed(pivot.table)
        assert trait
        expected = EffectPrior(max(rates), min(rates), odds.changed_share)
        test = BlockTest(expected.odds_ratio)
        decision.tests += 1
        with self._opened(decision) as (engine, sides):
            while (total := _total(test.blocks)).controls + total.treated < self._most_tested:
                size = test.next_size(level, expected.drop, Tuning.LARGEST_BLOCK)
                trials = [sides.new.trial] * (size // 2) + [sides.old.trial] * (size - size // 2)
                if not (blocks := engine.blocks(trials, 1, "test")):
                    raise _Unanswered
                old, new = self._add(decision, sides, blocks[0][size // 2 :], blocks[0][: size // 2])
                with_it, without = (sum((trait in s.traits) == pivot.rises for s in side) for side in (new, old))
                test.blocks.append(Block(with_it, len(new), without, len(old)))
                if test.e_value() >= 1 / level and (p_value := fisher_p(*_total(test.blocks))) <= level:
                    self._convict(decision, pivot, self._evidence(test, p_value, level))
                    return
                now = Pivot(trait, table := decision.table(trait), odds.ratio(table))
                if now.ratio < Tuning.HOPELESS or now.rises != pivot.rises:
                    return

    @staticmethod
    def _is_in_doubt(decision: Decision, odds: ChangeOdds) -> bool:
        return Tuning.CLEAR < decision.pivot(odds).ratio < odds.suspect_ratio

    @staticmethod
    def _convict(decision: Decision, pivot: Pivot, evidence: Evidence) -> None:
        decision.changed = changed_decision(decision, pivot, evidence)
        decision.verdict, decision.pivot_shown = "changed", pivot

    def _evidence(self, test: BlockTest, p_value: float, level: float) -> Evidence:
        new_hits, new, old_hits, old = _total(test.blocks)
        return Evidence(
            control=rate_of(old_hits, old),
            treated=rate_of(new_hits, new),
            p_value=p_value,
            corrected_p_value=min(1.0, p_value * self._alpha / level),
            e_value=test.e_value(),
            level=level,
            samples=old + new,
        )

    def _add(
        self, decision: Decision, sides: Sides, old: Sequence[Reply], new: Sequence[Reply]
    ) -> tuple[list[Seen], list[Seen]]:
        if decision.reader and decision.reader.labels:
            decision.reader.labels.labelled([*old, *new])  # together, so that no label depends on a reply's side
        before, after = self._read(decision, sides.old, old), self._read(decision, sides.new, new)
        decision.old += before
        decision.new += after
        return before, after

    @staticmethod
    def _read(decision: Decision, side: Side, replies: Sequence[Reply], usage: Usage | None = None) -> list[Seen]:
        assert decision.reader
        found = []
        for reply in replies:
            tokens = (usage.input_tokens, usage.output_tokens) if usage else side.trial.aside(reply).get("usage")
            cost = side.trial.pricing.cost(Usage(input_tokens=tokens[0], output_tokens=tokens[1])) if tokens else None
            found.append(Seen(reply, decision.reader.of(reply), cost))
        return found

    @contextmanager
    def _opened(self, decision: Decision) -> Iterator[tuple[Engine, Sides]]:
        """Sets up one decision. An error that is about this decision settles it, and the batch goes on."""
        child = decision.engine = decision.engine or self._engine.child(f"compare/{decision.name}")
        if decision.reader and decision.reader.labels:
            decision.reader.labels.on(child)
        with self._routes.open(decision.point) as sides:
            try:
                is_unanswered = True
                with suppress(Stopped, _Unanswered):
                    yield child, sides
                    is_unanswered = False
                is_unanswered &= not (child.stopped or self._engine.stopped)
                failing = sides.old if decision.new and len(decision.new) >= len(decision.old) else sides.new
                outage = self._watch.outage_in(child, failing.resender, is_unanswered=is_unanswered)
                if outage or is_unanswered:
                    reason = outage or f"A request got no answer: {child.last_error}"
                    decision.verdict, decision.reason = "inconclusive", reason
            except (CannotReplay, ProviderError) as refusal:
                decision.verdict, decision.reason = "inconclusive", str(refusal)
                self._watch.raise_if_locked_out(refusal)
            self._watch.note_answers(len(decision.new))
            child.last_error = None
            decision.estimates = sides.old.trial.estimate(1), sides.new.trial.estimate(1)
            for resender in sides.resenders:
                decision.notes |= dict.fromkeys(rerun_notes(child, resender))
                decision.warnings |= resender.fidelity.warnings


def _total(blocks: Sequence[Block]) -> Block:
    return Block(*(sum(block[i] for block in blocks) for i in range(len(Block._fields))))
