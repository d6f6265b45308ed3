"""What a triage says."""

from collections import Counter
from typing import Literal, get_args

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.evidence import Judging, Rate
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply
from runtape_sdk.features.ablate.results import Cause, CauseKind

RunVerdict = Literal["cause", "no_cause", "not_reproduced", "inconclusive", "not_reached", "no_step", "cannot_replay"]


class TriagedRun(Frozen):
    """What triage found in one run."""

    run_id: str
    name: str
    verdict: RunVerdict
    """The first four are as in a diagnosis. not_reached: the batch stopped before this run was settled.
    no_step: the run has no step of the kind asked for. cannot_replay: it lacks something, or was refused."""
    span_id: str | None = None
    """The model call that was resent."""
    recorded: Reply | None = None
    check: str | None = None
    group: int | None = None
    """The rank of the group that explains it."""
    cause: Cause | None = None
    """The pieces as they stand in this run, and the evidence from this run alone."""
    smallest_effect: float | None = None
    """For no_cause: a removal that took away this share of the bad replies, or more, is ruled out.
    A triage looks for a removal that halves the rate and lowers it by 30 points, where `ablate` looks for 15. At low
    rates, both settle for one that takes away three quarters."""
    searched: bool = False
    """Whether it had a search of its own, beyond the causes known from other runs."""
    samples: int = 0
    """Paid for or cached."""
    reason: str | None = None
    """Why it could not be settled."""


class Group(Frozen):
    """One cause. Each run that contains its text is in exactly one of the three lists of run ids."""

    rank: int
    """From 1, by the number of runs explained."""
    kind: CauseKind
    pieces: tuple[Piece, ...]
    """As they stand in the first of the confirmed runs, which is where the cause was found."""
    confirmed: tuple[str, ...]
    """The runs in which the cause was confirmed."""
    unconfirmed: tuple[str, ...] = ()
    """They merely contain the text: it was tried there and not confirmed, or the run has another cause."""
    untried: tuple[str, ...] = ()
    """They contain the text, have no cause yet, and it was not put to the test there, as when the batch stops."""
    wordings: int = 1
    """How many different wordings of it were confirmed."""
    control: Rate
    treated: Rate
    """The bad reply with the cause and without it, summed over the confirmed runs. They describe, and are no test."""


class Triaged(Frozen):
    groups: tuple[Group, ...]
    """One group for each cause, with the largest first."""
    runs: tuple[TriagedRun, ...]
    """Every run that was given, in the order given."""
    unreadable: tuple[str, ...] = ()
    """Why each file that holds no run could not be read."""
    step: str
    """In words, which step of each run was diagnosed."""
    check: str
    judging: Judging | None = None
    alpha: float
    bill: Bill
    """For a dry run, the most that the budget allows."""
    stopped: StopReason | None = None
    dry_run: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that put the whole result in doubt."""

    @property
    def counts(self) -> dict[RunVerdict, int]:
        """How many runs have each verdict."""
        found = Counter(run.verdict for run in self.runs)
        return {verdict: found[verdict] for verdict in get_args(RunVerdict)}
