"""What grading says of each fix."""

from typing import Literal

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.evidence import Behaviour, Judging, Rate
from runtape_sdk.core.policy import Policy
from runtape_sdk.features.compare.results import ChangedDecision

Verdict = Literal["holds", "fails", "breaks_task", "inconclusive"]


class GoodRunEvidence(Frozen):
    """How often a call that was right is still made."""

    span_id: str
    with_fix: Rate
    without_fix: Rate | None = None
    """Sampled only when the call was missed with the fix."""


class OtherRunsEvidence(Frozen):
    """What a fix does to the decisions of other runs."""

    runs: int
    decisions: int
    compared: int
    """Those that were settled. A text answer is not, unless the check reads it."""
    changed: tuple[ChangedDecision, ...] = ()
    missed: float | None = None
    """The estimated share of large changes that the comparison would miss."""


class FixEvidence(Frozen):
    """The counts on which a fix's verdict rests."""

    bad: Rate
    """The check's rate with the fix applied."""
    upper_bound: float
    """A remaining rate above this is ruled out, with confidence 1 - `level`."""
    level: float
    """This candidate's share of alpha."""
    done: Rate | None = None
    """How often the job got done. None for a fix that was dropped before that mattered."""
    done_without_cause: Rate | None = None
    """How often the job got done with the cause removed, for comparison."""
    instead: tuple[Behaviour, ...] = ()
    """What the model did with the fix when the check was false."""
    good_runs: tuple[GoodRunEvidence, ...] = ()
    other_runs: OtherRunsEvidence | None = None


class Candidate(Frozen):
    """One fix, with its verdict and the evidence for it."""

    name: str
    verdict: Verdict
    """Whether the fix works.

    - `holds`: no bad reply was seen, `upper_bound` is at most half the bug's rate, the job gets done, and the good runs
      keep working.
    - `fails`: a bad reply or a near copy of it was seen, at once or after a lookup.
    - `breaks_task`: the agent refuses, only asks or promises, or makes a new write, or another run gets worse.
    - `inconclusive`: the budget or the provider gave out, a tenth of the replies were filtered or cut off, it is
      unclear whether the job is done, or the bug has stopped appearing even without a fix.
    """
    reason: str
    """Why it got that verdict."""
    how: str
    """What to do with `text`, and where."""
    text: str
    """The exact text or code to apply."""
    diff: str | None = None
    """For a fix that holds and only changes text in the project's files: a unified diff that `git apply` takes."""
    evidence: FixEvidence
    written_by: str | None = None
    """For a repair, the model that wrote it."""
    extra_samples: int | None = None
    """For a fix whose grading was cut short: the fewest further samples in which it could hold."""

    @property
    def bad(self) -> int:
        """The number of bad samples with the fix."""
        return self.evidence.bad.hits

    @property
    def samples(self) -> int:
        """The number of samples that counted. Empty and malformed replies do not."""
        return self.evidence.bad.samples

    @property
    def upper_bound(self) -> float:
        """The exact upper confidence bound on the rate that remains with the fix."""
        return self.evidence.upper_bound

    def __str__(self) -> str:
        return f"{self.name}: {self.verdict}. {self.reason}"


class Repairing(Frozen):
    """What became of the repairs that a model proposed. Those that were graded are among the candidates."""

    model: str
    rounds: int
    proposed: int
    quoting: int
    """Dropped unseen, since they took wording or a value from text that is not the owner's."""
    unusable: int
    repeated: int


class Grades(Frozen):
    run_id: str
    span_id: str
    model: str
    check: str
    alpha: float
    bug: Rate
    """The check's rate without a fix."""
    job: str | None = None
    """What counted as getting the job done."""
    judging: tuple[Judging, ...] = ()
    """For the check and for `done`, if they are judged: some replies from each side."""
    candidates: tuple[Candidate, ...]
    """In order of preference."""
    repairing: Repairing | None = None
    policy: Policy | None = None
    """A policy for `trace(policy=)`. It blocks the bad calls that were seen, and allows the right ones."""
    bill: Bill
    """For a dry run, what it would cost if every candidate held."""
    stopped: StopReason | None = None
    dry_run: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that put the whole result in doubt."""

    @property
    def best(self) -> Candidate | None:
        """The first candidate that holds, if any does."""
        return next((candidate for candidate in self.candidates if candidate.verdict == "holds"), None)
