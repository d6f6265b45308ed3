"""What a comparison says."""

from collections import Counter
from typing import Literal, get_args

from pydantic import Field

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.evidence import Evidence
from runtape_sdk.core.reply import Reply
from runtape_sdk.features.ablate.results import CauseKind

DecisionVerdict = Literal[
    "changed", "same", "unsettled", "not_compared", "unaffected", "cannot_replay", "inconclusive", "not_reached"
]
Effect = Literal["broken", "different", "mended"]
"""In the order in which a report shows them."""
FailOn = Literal["broken", "unsorted", "any"]
GateVerdict = Literal["passed", "failed", "inconclusive"]


class ComparedDecision(Frozen):
    """One model call of one run."""

    run_id: str
    span_id: str
    verdict: DecisionVerdict
    """same: a change of `smallest_effect` is unlikely. unsettled: it was neither confirmed nor cleared.
    not_compared: it is a text answer, and no check reads it. unaffected: the change leaves its request as it is.
    cannot_replay: the record lacks something. inconclusive: the provider, or today's agent, failed on it.
    not_reached: the batch stopped first."""
    samples: int = 0
    """Paid for or cached."""
    reason: str | None = None


class ChangedDecision(Frozen):
    """A decision that was shown to change, on fresh samples of its own request."""

    run_id: str
    span_id: str
    before: Reply
    """A typical reply without the change. It need not be the recorded one, which may have been rare."""
    after: Reply
    """A typical reply with the change."""
    kind: str
    """Such as "ask_approval became refund"."""
    effect: Effect
    sorted_by: Literal["check", "label", "flaw"] | None = None
    """What the effect rests on. `flaw` is a reply that is empty, cut off, filtered or malformed."""
    counted: str
    """The behaviour that became likelier, such as "calls refund"."""
    evidence: Evidence
    """How often that came: `control` without the change, and `treated` with it."""


class SideCost(Frozen):
    """What some decisions take, once each, on one side of the change."""

    input_tokens: int = 0
    output_tokens: int = 0
    money: float | None = None
    """In US dollars, at list prices with nothing cached. None when a price is not known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class CostChange(Frozen):
    """What some decisions cost without the change and with it."""

    decisions: int
    before: SideCost
    after: SideCost
    estimated: bool = False
    """Whether some tokens were estimated from the size of the text."""


class ChangeGroup(Frozen):
    """Changed decisions of one kind and one effect."""

    rank: int
    """From 1: the broken first, and then by the number of runs."""
    kind: str
    effect: Effect
    changes: tuple[ChangedDecision, ...]
    """The clearest first, which serves as the example."""
    cost: CostChange | None = None

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(change.run_id for change in self.changes))

    def __str__(self) -> str:
        runs = len(self.run_ids)
        return f"{runs:,} run{'s' * (runs != 1)}: {self.kind}"


class RequestChange(Frozen):
    """One edit of a request: a sentence, or a whole value such as a tool, a setting or the model."""

    kind: Literal["added", "removed", "changed"]
    text: str
    """As it now reads or, if it was removed, as it read."""
    was: str | None = None
    """For `changed`, as it read. It equals `text` if the sentence only moved."""
    where: str
    line: int | None = None
    """In the new text or, if it was removed, in the old."""


class BlamedCause(Frozen):
    """Edits that were shown to bring about one group's change."""

    group: int
    """The group's rank."""
    kind: CauseKind
    """single: one edit. joint: each is needed. redundant: any one suffices. additive: each adds to the rate.
    set: undoing them together lowers the rate, and nothing is proved of any one."""
    edits: tuple[RequestChange, ...]
    run_ids: tuple[str, ...]
    """Where it was confirmed. The group's other runs were not examined, or have another cause."""
    evidence: Evidence
    """From the first of those runs: the new behaviour with every edit (`control`), and with these undone."""


class Unblamed(Frozen):
    """A changed decision that was examined, and for which no edit was confirmed as the cause."""

    group: int
    run_id: str
    reason: str


class Blamed(Frozen):
    causes: tuple[BlamedCause, ...] = ()
    """By group, and then by the number of runs."""
    unexplained: tuple[Unblamed, ...] = ()
    """The examined decisions for which no edit was confirmed."""
    groups: dict[int, str] = Field(default_factory=dict)
    """Each group in words, by its rank."""
    examined: int = 0
    """How many decisions were chosen for an experiment."""
    bill: Bill
    stopped: StopReason | None = None
    dry_run: bool = False

    @property
    def edits(self) -> list[RequestChange]:
        """Every edit that caused a change, listed once, beginning with those of the first group."""
        return list(dict.fromkeys(edit for cause in self.causes for edit in cause.edits))


class Compared(Frozen):
    change: str
    """In words, what was tried."""
    edits: tuple[RequestChange, ...] = ()
    """The edits that the change makes in the first request that it affects."""
    groups: tuple[ChangeGroup, ...] = ()
    """The changed decisions, grouped by how they changed."""
    decisions: tuple[ComparedDecision, ...]
    """Every one, in the order given."""
    missed: float | None = None
    """The estimated share of changes of `smallest_effect` or more that this sampling would miss."""
    cost: CostChange | None = None
    """Of all the decisions that were sampled with the change."""
    blamed: Blamed | None = None
    """Set once `blame` has run."""
    unreadable: tuple[str, ...] = ()
    """Why each file that holds no run could not be read."""
    step: str
    """In words, which decisions of each run were compared."""
    check: str | None = None
    alpha: float
    smallest_effect: float
    fail_on: FailOn = "unsorted"
    bill: Bill
    stopped: StopReason | None = None
    dry_run: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that put the whole result in doubt."""

    @property
    def changed(self) -> list[ChangedDecision]:
        """Every decision that changed."""
        return [change for group in self.groups for change in group.changes]

    @property
    def regressions(self) -> list[ChangedDecision]:
        """The changed decisions that fail the gate."""
        return list(filter(self.fails, self.changed))

    def fails(self, change: ChangedDecision) -> bool:
        """Whether a change fails the gate. By default one does that is broken, or that nothing could sort."""
        is_unsorted = self.fail_on == "unsorted" and change.sorted_by is None
        return change.effect == "broken" or is_unsorted or self.fail_on == "any"

    @property
    def counts(self) -> dict[DecisionVerdict, int]:
        """How many decisions have each verdict."""
        found = Counter(decision.verdict for decision in self.decisions)
        return {verdict: found[verdict] for verdict in get_args(DecisionVerdict)}

    @property
    def is_finished(self) -> bool:
        """Whether no decision lacks a verdict because the budget, the provider or the agent gave out."""
        return not (self.stopped or self.counts["inconclusive"] or self.counts["not_reached"])

    @property
    def verdict(self) -> GateVerdict:
        """It passes only if the batch was finished, and something was compared or no request is affected.

        Nor does it pass if more decisions stayed unsettled or could not be replayed than were settled.
        """
        if self.regressions:
            return "failed"
        counts = self.counts
        compared = counts["changed"] + counts["same"]
        is_blind = not compared and counts["unaffected"] < len(self.decisions)
        is_mostly_open = counts["unsettled"] + counts["cannot_replay"] > compared + counts["unaffected"]
        return "passed" if self.is_finished and not (is_blind or is_mostly_open) else "inconclusive"
