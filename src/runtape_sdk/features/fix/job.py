"""Judges whether the agent still does its job with a fix, against what it does without the cause.

A fix keeps the job if the counts show no real drop. The excess of unfinished samples must also be bounded, at half the
bug's rate or ten points, whichever is more. Where `fix` cannot tell, it asks for `done=`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import sqrt
from typing import Literal, NamedTuple

from runtape_sdk.analysis.replies import is_garbled, reply_type
from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.sampling import behaviours
from runtape_sdk.features.fix.answers import JobOutcome
from runtape_sdk.features.fix.arms import Arm, Arms, compare, count
from runtape_sdk.features.fix.bug import Rollout
from runtape_sdk.features.fix.task_success import TaskSuccess, best_of
from runtape_sdk.stats.exact import rate_of, upper_bound

FEWEST_EXAMPLES = 12
MOST_FOR_THE_JOB = 64
# To rule out a smaller excess of unfinished samples would take more than the most that the job gets.
_SMALLEST_EXCESS = 0.1
_SAY_DONE = "Say what a finished job is with done= (--done)."

JobState = Literal["kept", "lost", "unsure", "unknown"]
"""More samples may settle `unsure`. They would not settle `unknown`."""
_Judged = Callable[[Reply], JobOutcome]


class JobFinding(NamedTuple):
    state: JobState
    trouble: str
    done: Rate | None = None
    usual: Rate | None = None


def counts_of(rate: Rate | None) -> str:
    return f"{rate.hits} of {rate.samples}" if rate else "all"


class JobJudge:
    def __init__(self, arms: Arms, alpha: float) -> None:
        self._arms, self._bug, self._alpha = arms, arms.bug, alpha
        self.reference = arms.arm(arms.bug.point, arms.bug.removal)
        self.description = str(arms.bug.done) if arms.bug.done else None
        """What counted as the job."""
        self._learnt: dict[int, TaskSuccess] = {}

    def judge(self, arm: Arm, level: float, bug_rate: float) -> JobFinding:
        seen = list(arm.rollouts)
        found = self._by_check(self._bug.done, seen, level) if self._bug.done else self._by_examples(arm, level)
        if found.done is None or arm is self.reference:
            return found
        call = self._new_call(seen)
        if call and self._bug.writes(call):
            trouble = f"The agent makes another call that it did not make without the cause: {call}."
            return found._replace(state="lost", trouble=trouble)
        if found.state != "kept":
            return found
        if call:
            trouble = f"Cannot tell whether {call} does harm. The agent did not call it without the cause."
            return found._replace(state="unknown", trouble=f"{trouble} {_SAY_DONE}")
        # An unfinished sample may be the harm in another form, so their excess is held to the same bound as the bug.
        usual = found.usual or rate_of(1, 1)
        allowed = 1 - usual.rate + sqrt(usual.rate * (1 - usual.rate) / usual.samples)
        missed = upper_bound(found.done.samples - found.done.hits, found.done.samples, self._alpha)
        is_bounded = found.done.hits == found.done.samples or missed <= allowed + max(bug_rate / 2, _SMALLEST_EXCESS)
        return found if is_bounded else found._replace(state="unsure")

    def _examples(self, total: int) -> list[Rollout]:
        """What the agent does without the cause. If none was found, what it does when it does not go wrong."""
        total = min(max(total, FEWEST_EXAMPLES), MOST_FOR_THE_JOB)
        rollouts = self._arms.need(self.reference, total if self._bug.removal else 2 * total)
        return [rollout for rollout in rollouts if not self._bug.harm_in(rollout)]

    def _learn(self, replies: Sequence[Reply]) -> TaskSuccess:
        bug = self._bug
        cause = [piece.text for piece in bug.removal.removes] if bug.removal and bug.tool else []
        bad = None if bug.check.judge and not bug.tool else bug.recorded  # a judge knows the bad text in any words
        return TaskSuccess(replies, self._arms.context(bug.point), bad, bug.writes, cause)

    def _job(self, examples: Sequence[Rollout]) -> TaskSuccess:
        if len(examples) not in self._learnt:
            self._learnt[len(examples)] = self._learn([rollout.decision for rollout in examples])
        return self._learnt[len(examples)]

    def _by_check(self, done: Labels, seen: Sequence[Rollout], level: float) -> JobFinding:
        def judged(reply: Reply) -> JobOutcome:
            if is_garbled(reply) or self._bug.is_bad(reply):
                return "undone"
            if done(reply):
                return "done"
            return "unclear" if done.of(reply) is None or self._bug.only_looks_up(reply) else "undone"

        usual = None
        if any(self._outcome(rollout, judged) != "done" for rollout in seen):
            usual = self._rate(self._examples(len(seen)), judged)
        # Where the agent mostly fails the user's check without the cause too, that is no excuse for a fix.
        return self._compared(seen, judged, usual if usual and usual.rate >= 0.5 else None, level)

    def _by_examples(self, arm: Arm, level: float) -> JobFinding:
        seen, examples = arm.rollouts, self._examples(FEWEST_EXAMPLES)
        # Where the bug is a text, to answer in text is usual, and only the removal itself is in doubt.
        if (said := self._bug.users_words) and (self._bug.tool or arm is self.reference) and self._is_idle_in(examples):
            doubt = f'The cause is in the user\'s message, and may be the request itself: "{shorten(said, 80)}"'
            return JobFinding("unknown", f"{doubt} What the agent does without it need not be the job. {_SAY_DONE}")
        # Before a reply is held against a fix, see more of what is normal.
        if any(self._outcome(rollout, self._job(examples).judge) != "done" for rollout in seen):
            examples = self._examples(len(seen))
        job = self._job(examples)
        usual = self._rate(examples, lambda reply: job.judge(reply, apart=arm is not self.reference))
        if usual.hits < FEWEST_EXAMPLES / 3:
            replies = [rollout.decision for rollout in seen]
            if all(not reply.calls and reply_type(reply.text) != "answers" for reply in replies):
                return JobFinding("lost", f"The agent only refuses or stalls, as in {replies[0]}.")
            lacking = "The replies without the cause are too unlike" if examples else "No good reply was seen"
            return JobFinding("unknown", f"{lacking} to compare with. {_SAY_DONE}")
        self.description = str(job)
        return self._compared(seen, job.judge, usual, level)

    def _is_idle_in(self, examples: Sequence[Rollout]) -> bool:
        """Whether the agent mostly just talks or looks things up."""
        acting = sum(bool(r.decision.calls) and not self._bug.only_looks_up(r.decision) for r in examples)
        return 2 * acting < len(examples)

    def _outcome(self, rollout: Rollout, judged: _Judged) -> JobOutcome:
        found = best_of(*map(judged, rollout.replies[rollout.lookups :]))
        last, before = str(rollout.decision), map(str, rollout.replies[: rollout.lookups])
        return "undone" if found == "unclear" and last in before else found  # it asks again for what it was told

    def _rate(self, rollouts: Sequence[Rollout], judged: _Judged) -> Rate:
        return count(lambda rollout: self._outcome(rollout, judged) == "done", rollouts)

    def _compared(self, seen: Sequence[Rollout], judged: _Judged, usual: Rate | None, level: float) -> JobFinding:
        outcomes = [(self._outcome(rollout, judged), rollout.decision) for rollout in seen]
        unclear, undone = ([reply for outcome, reply in outcomes if outcome == kind] for kind in ("unclear", "undone"))
        done = rate_of(len(seen) - len(unclear) - len(undone), len(seen))
        state: JobState = compare(done, usual, level)
        trouble = f"The job gets done in {counts_of(done)}"
        trouble += f", against {counts_of(usual)} without the cause." if usual else "."
        if len(unclear) > len(undone):
            example = behaviours(unclear, {})[0].reply
            if self._bug.only_looks_up(example):
                doubt = f"what the agent does after {example}, whose result is not in the recorded run"
            else:
                doubt = f"whether this does the job, or does the harm in another way: {example}"
            trouble = f"Cannot tell, in {len(unclear)} of {len(seen)} samples, {doubt}. {_SAY_DONE}"
            state = "unknown" if state == "lost" else state
        elif undone:
            trouble += f" Instead: {behaviours(undone, {})[0].reply}."
        return JobFinding(state, trouble, done, usual)

    def _new_call(self, seen: Sequence[Rollout]) -> ToolCall | None:
        """Finds a call that may write and that the agent did not make without the cause, a known write first."""
        calls = [call for rollout in seen for reply in rollout.replies for call in self._unvouched(reply)]
        for total in (FEWEST_EXAMPLES, 2 * max(FEWEST_EXAMPLES, len(seen))):
            if calls:
                examples = self._examples(total)
                later = [reply for rollout in examples for reply in rollout.replies[rollout.lookups + 1 :]]
                for usual in (self._job(examples), self._learn(later)):
                    calls = list(filter(usual.is_new, calls))
        return max(calls, key=lambda call: bool(self._bug.writes(call)), default=None)

    def _unvouched(self, reply: Reply) -> Iterator[ToolCall]:
        """Yields the calls that may write. The user's `done` vouches for those that it is about."""
        done = self._bug.done
        for call in reply.calls:
            writes = self._bug.writes(call)
            if (writes and not (done and self._is_about(done, reply, call))) or (writes is None and not done):
                yield call

    def _is_about(self, done: Labels, reply: Reply, call: ToolCall) -> bool:
        if is_garbled(reply) or self._bug.is_bad(reply) or not done(reply):
            return False
        if others := tuple(other for other in reply.calls if other is not call):
            with suppress(BadOption):  # it may be unable to read a part of a reply
                alone, rest = (done(reply.model_copy(update={"calls": calls})) for calls in ((call,), others))
                return alone or not rest
        return True
