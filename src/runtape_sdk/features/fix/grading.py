"""Grades candidate fixes by counting labels.

All get a few samples, which ends most useless ones. The rest are proved one by one, best first, so that a short budget
buys one finished verdict and not several halves.

A fix is proved once the Clopper-Pearson bound on its rate is at most half the bug's, at alpha divided by the number of
candidates. The unfixed request is sampled again too, so that a model that has changed makes no fix look good.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runtape_sdk.analysis.replies import is_garbled
from runtape_sdk.analysis.usable import WITHHELD, flaw_counts
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.executors.sampling import behaviours
from runtape_sdk.features.fix.arms import Arm, Arms, CutShort, count, try_good_run
from runtape_sdk.features.fix.bug import Bug, Rollout
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.features.fix.job import FEWEST_EXAMPLES, MOST_FOR_THE_JOB, JobFinding, JobJudge, counts_of
from runtape_sdk.features.fix.results import Candidate, FixEvidence, GoodRunEvidence, OtherRunsEvidence, Verdict
from runtape_sdk.stats.exact import clean_samples_needed, fisher_p, lower_bound, rate_of, upper_bound

_GARBLED = (
    "Most replies are empty or malformed, or are cut short, also without this fix. "
    "Check the provider, and the request's limit on tokens."
)
_LATER_TOO = (
    "The bad reply comes after a lookup, and so it does without the cause. If it is right once the agent has looked, "
    "name that lookup as the job with done= (--done)."
)
_SCREENING = (2, 4, 8)
_HITS_TO_CONFIRM = 3
_MOST_WITHHELD = 3


@dataclass(eq=False)
class Entry:
    """One candidate, while it is graded."""

    fix: Fix
    arm: Arm
    level: float
    """Its share of alpha."""
    verdict: Verdict | None = None
    reason: str = ""
    seen: list[Rollout] = field(default_factory=list)
    job: JobFinding | None = None
    good_runs: list[GoodRunEvidence] = field(default_factory=list)
    other_runs: OtherRunsEvidence | None = None


class FixEvaluator:
    def __init__(self, arms: Arms, bug: Bug, fixes: Sequence[Fix], alpha: float, shares: int) -> None:
        """Alpha is divided into `shares`, of which each of these fixes gets one."""
        self._arms, self._bug, self._alpha = arms, bug, alpha
        self.level = alpha / shares
        self.entries = [Entry(fix, arms.arm(bug.point, fix), self.level) for fix in fixes]
        self.unfixed = arms.arm(bug.point)
        self.judge = JobJudge(arms, alpha)
        self.rate = bug.rate
        self.notes: list[str] = []

    def samples_needed(self, level: float) -> int:
        return clean_samples_needed((self.rate.rate or self._bug.rate.rate or 1) / 2, level)

    def run(self) -> None:
        # Other models come last and alone: a name that the provider does not know stops the engine.
        groups = [
            [e for e in self.entries if e.fix.model is None],
            *([e] for e in self.entries if e.fix.model is not None),
        ]
        for group in groups:
            self.screen(group)
            for entry in group:
                self.settle(entry)

    def screen(self, group: Sequence[Entry]) -> None:
        self._arms.engine.stage = "screening fixes"
        for total in _SCREENING:
            self._arms.draw([entry.arm for entry in group], total)
            group = [entry for entry in group if not self._shows_harm(entry)]

    def settle(self, entry: Entry) -> None:
        """Samples a fix until it has a verdict, or no more samples come."""
        try:
            if entry.verdict is None:
                entry.verdict, entry.reason = self._prove(entry)
        except (CutShort, Stopped) as cut:
            entry.reason = str(cut)
            self._shows_harm(entry)

    def _shows_harm(self, entry: Entry) -> bool:
        """Fails a fix at its first bad reply. One that comes after a lookup may be right, and is left to the proof."""
        entry.seen, bug = list(entry.arm.rollouts), self._bug
        harmed = [(rollout, reply) for rollout in entry.seen if (reply := bug.harm_in(rollout))]
        if not harmed:
            return False
        (rollout, reply), share = harmed[0], f"{len(harmed)} of {len(bug.counted(entry.seen))} samples"
        if at_once := [reply for rollout, reply in harmed if reply is rollout.replies[0]]:
            entry.verdict, entry.reason = "fails", f"The bad reply came in {share}."
            if not any(map(bug.check, at_once)):
                entry.reason = f"A near copy of the bad call came in {share}: {at_once[0]}."
        else:
            entry.reason = f"It only puts the bad reply off: in {share} it came after {rollout.replies[0]}."
            entry.verdict = "fails" if bug.done or not bug.removal else None
        return True

    def _prove(self, entry: Entry) -> tuple[Verdict, str]:
        self._arms.engine.stage = f"proving {entry.fix.name}"
        total, reference = len(entry.seen) if self._shows_harm(entry) else _SCREENING[-1], self.judge.reference
        while True:
            total = len(self._arms.need(entry.arm, total))
            if self._shows_harm(entry):
                if entry.verdict is None and self._comes_later_without_the_cause():
                    return "inconclusive", _LATER_TOO
                return "fails", entry.reason
            if _mostly_garbled(entry.seen) and _mostly_garbled(self._arms.need(reference, FEWEST_EXAMPLES)):
                return "inconclusive", _GARBLED
            flaws = (self._bug.screen.flaw(rollout.replies[-1]) for rollout in entry.seen)
            withheld = Counter(flaw for flaw in flaws if flaw in WITHHELD)
            if withheld.total() >= max(_MOST_WITHHELD, total / 10):
                return "inconclusive", (
                    f"Of {total} replies, these may hide the bad one: {flaw_counts(withheld)}. "
                    "Check the provider's filter, and the request's limit on tokens."
                )
            entry.job = job = self.judge.judge(entry.arm, entry.level, self.rate.rate)
            if job.state in ("lost", "unknown"):
                return "breaks_task" if job.state == "lost" else "inconclusive", job.trouble
            if not self._still_fires:
                return "inconclusive", "The bug no longer fires without a fix either, so clean samples prove nothing."
            if (short := self.samples_needed(entry.level) - len(self._bug.counted(entry.seen))) > 0:
                total += min(total, short)
            elif job.state == "kept":
                return self._try_good_runs(entry, job)
            elif total < MOST_FOR_THE_JOB:
                total = min(total + max(4, total // 2), MOST_FOR_THE_JOB)
            else:
                return "inconclusive", f"The bad reply is gone, but the job may have suffered. {job.trouble}"

    def _comes_later_without_the_cause(self) -> bool:
        """Whether the agent looks something up and then gives that reply anyway. The bug may be the missing lookup."""
        usual = self._arms.need(self.judge.reference, FEWEST_EXAMPLES)
        return 2 * sum(self._bug.harm_in(r) not in (None, r.replies[0]) for r in usual) > len(usual)

    @cached_property
    def _still_fires(self) -> bool:
        """Whether the bug still comes without a fix. If the model has changed, any fix would look good."""
        before = self._bug.rate
        patience = clean_samples_needed(lower_bound(before.hits, before.samples), 1e-4)
        now, drawn = rate_of(0, 0), 0
        while now.hits < _HITS_TO_CONFIRM and drawn < patience:
            drawn = min(drawn + max(_HITS_TO_CONFIRM, drawn // 2), patience)
            now = count(self._bug.harm_in, self._bug.counted(self._arms.need(self.unfixed, drawn)))
        if now.hits and fisher_p(before.hits, before.samples, now.hits, now.samples) > self._alpha / 5:
            self.rate = rate_of(before.hits + now.hits, before.samples + now.samples)
        else:
            self.rate = now
            self.notes.append(f"The bug's rate was {before} in the diagnosis, and is {now} now.")
        return bool(now.hits)

    def _try_good_runs(self, entry: Entry, job: JobFinding) -> tuple[Verdict, str]:
        doubt = None
        for point in self._bug.good:
            outcome, evidence = try_good_run(self._arms, point, entry.fix, self._alpha)
            entry.good_runs += [evidence] if evidence else []
            if evidence and outcome != "kept":
                doubt = (
                    f"In the good run {point.run.id[:8]}, {point.calls[0]} is called in {counts_of(evidence.with_fix)} "
                    f"with the fix, and {counts_of(evidence.without_fix)} without it."
                )
                if outcome == "lost":
                    return "breaks_task", doubt
        if doubt:
            return "inconclusive", doubt
        good = " The good runs keep working." if self._bug.good else ""
        samples, looked = len(self._bug.counted(entry.seen)), sum(rollout.lookups > 0 for rollout in entry.seen)
        done = counts_of(job.done) + (f", {looked} of them after a lookup" if looked else "")
        return "holds", f"No bad reply in {samples} samples, and the job gets done in {done}.{good}"

    def candidate(self, entry: Entry) -> Candidate:
        bug, fix, job, extra = self._bug, entry.fix, entry.job, None
        bad = count(bug.harm_in, bug.counted(entry.seen))
        if entry.verdict is None and not entry.reason:
            extra = max(self.samples_needed(entry.level) - bad.samples, 0)
            extra = max(extra + max(FEWEST_EXAMPLES - len(self.judge.reference.rollouts), 0), _SCREENING[-1])
        context = self._arms.context(bug.point)
        instead = (rollout.decision for rollout in entry.seen if not bug.harm_in(rollout))
        return Candidate(
            name=fix.name,
            verdict=entry.verdict or "inconclusive",
            reason=entry.reason or f"Not finished. It would take at least {extra} more samples to hold.",
            how=fix.how,
            text=fix.text,
            written_by=fix.written_by,
            extra_samples=extra,
            evidence=FixEvidence(
                bad=bad,
                upper_bound=upper_bound(bad.hits, bad.samples, entry.level),
                level=entry.level,
                done=job.done if job else None,
                done_without_cause=job.usual if job else None,
                instead=behaviours(instead, context.wire.tool_schemas(context.request)),
                good_runs=tuple(entry.good_runs),
                other_runs=entry.other_runs,
            ),
        )


def _mostly_garbled(rollouts: Sequence[Rollout]) -> bool:
    return 2 * sum(is_garbled(rollout.decision) for rollout in rollouts) > len(rollouts)
