"""What a diagnosis says."""

from typing import Literal

from runtape_sdk.analysis.usable import Flaw
from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.evidence import Behaviour, Evidence, Judging, Rate
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply

Verdict = Literal["cause", "no_cause", "not_reproduced", "inconclusive"]
CauseKind = Literal[
    "single", "passage", "joint", "redundant", "additive", "set", "schema", "reasoning", "tool_order", "length"
]
WORDLESS_KINDS = ("tool_order", "length")
"""The kinds of cause that do not act by what their pieces say."""
AGENT_ROLES = ("assistant", "arguments")
"""The roles of the text that the agent itself wrote: its messages, its reasoning and its calls."""


class RecordedSettings(Frozen):
    """One rerun with the cause and one without it, at a recorded temperature of 0 or a recorded seed."""

    bad_with: bool
    bad_without: bool
    reply_without: Reply

    @property
    def flips(self) -> bool:
        """Whether the reply was bad with the cause, and good without it."""
        return self.bad_with and not self.bad_without


class Cause(Frozen):
    """The pieces that were shown to cause the bad reply, with the evidence."""

    kind: CauseKind
    """single: one smallest piece. passage: a larger piece, in which no one sentence was found to carry the effect.
    joint: every piece is needed. redundant: any one of them suffices. additive: each adds to the rate.
    set: removing them together lowers the rate, and nothing is proved of any one of them.
    schema: text or enum values of a tool's or the response's schema. reasoning: earlier reasoning that is sent back.
    tool_order: the order of the tools, which its one piece lists. length: the room that the pieces take, or where
    they push other text. Only results kept by an earlier version have the kind additive."""
    pieces: tuple[Piece, ...]
    """The pieces that make up the cause."""
    restated: bool = False
    """Whether the first piece is the source, and the others are copies of it or the agent's own later words.
    Each piece's effect is proved, but which one is the source is read from their order in the request."""
    evidence: Evidence
    """The whole context against the context without the cause. For a joint cause, without its least certain piece.
    For tool_order, against the reverse order. For length, filler in the pieces' place against nothing there."""
    piece_evidence: tuple[Evidence, ...] = ()
    """With several pieces, the comparison that confirms each one."""
    at_recorded_settings: RecordedSettings | None = None
    written_by: str | None = None
    """The span id of an earlier model call that wrote this text, from which the cause can be followed upstream."""


class NeededInput(Frozen):
    """An input that the task needs. It is not a cause: without it the agent asks for it, fetches it or has no task."""

    pieces: tuple[Piece, ...]
    """Several, when the same value stands in several places and any one will do."""
    stalls: int
    """The number of `samples` without it in which the agent only asked for it or looked it up."""
    samples: int
    instead: Reply
    """One such reply."""

    @property
    def text(self) -> str:
        return "\n".join(piece.text for piece in self.pieces)


class Suspect(Frozen):
    """Pieces that the search suspects, and did not confirm."""

    pieces: tuple[Piece, ...]
    probability: float
    """The search's own belief. It is not evidence."""


class Pull(Frozen):
    """How far one smallest piece is estimated to move the bad reply's rate. It is not evidence."""

    piece: str
    """The piece's id."""
    text: str
    """Its start."""
    estimate: float
    """The rate with it, less the rate without it. It is negative for a piece that holds the model back."""
    low: float
    high: float
    """`low` and `high` are the ends of an 80% interval."""


class Drift(Frozen):
    """The rate moved during the experiment, and no removal accounts for it."""

    before: Rate
    after: Rate


class Variation(Frozen):
    """A change other than a removal that was tried and not confirmed. Its few samples could miss a small effect."""

    change: str
    rate: Rate


class AddedInstruction(Frozen):
    """A rule for the system prompt, tried on what the model does by default."""

    text: str
    rate: Rate
    """The check's rate with the rule."""
    evidence: Evidence | None = None
    """Set if fresh pairs confirmed that the rule lowers the rate."""


class Diagnosis(Frozen):
    """What `ablate` found at one model call."""

    verdict: Verdict
    """`cause`: a change lowers the bad reply's rate, on fresh samples. `no_cause`: nothing that was varied stops it.
    `not_reproduced`: it did not come again. `inconclusive`: the budget ran out, the work was cut short, the provider
    changed, or unusable replies hide the answer."""
    run_id: str
    span_id: str
    """The model call that was resent."""
    model: str
    recorded: Reply | None
    """The reply in the recorded run."""
    check: str
    alpha: float
    baseline: Rate
    """The check's rate on the whole context, over every sample of it."""
    causes: tuple[Cause, ...] = ()
    """The confirmed causes."""
    needed: tuple[NeededInput, ...] = ()
    """Inputs without which the agent cannot do its job. They are not causes."""
    upper_bound: float | None = None
    """For not_reproduced: a rate above this is ruled out, with confidence 1 - alpha."""
    smallest_effect: float | None = None
    """For no_cause: a removal that took away this share of the bad replies, or more, is ruled out."""
    spread: bool = False
    """For no_cause: the context as a whole affects the rate, although no small group of pieces does."""
    varied: tuple[Variation, ...] = ()
    """Changes other than removals that were tried, and not confirmed as causes."""
    not_varied: tuple[str, ...] = ()
    """For no_cause: the parts of the request that no experiment changed. The verdict says nothing of them."""
    instruction: AddedInstruction | None = None
    """For no_cause: the rule that was then added to the system prompt, and the rate with it."""
    pulls: tuple[Pull, ...] = ()
    """For each piece that was ever removed, in reading order. Needed inputs have none."""
    suspects: tuple[Suspect, ...] = ()
    """Pieces that the search suspects, and did not confirm."""
    untested: tuple[Piece, ...] = ()
    """Pieces that were never absent from a sample that counted, needed inputs aside."""
    extra_samples: int | None = None
    """For inconclusive: roughly how many more samples an answer would take."""
    unusable: dict[Flaw, int] = {}  # noqa: RUF012
    """How many replies counted for no verdict, by what was wrong with them."""
    hidden: str | None = None
    """For inconclusive: how the unusable replies hide the answer, if they do."""
    near_matches: tuple[Behaviour, ...] = ()
    """Replies that differ from the recorded call only in spelling. They were counted as bad."""
    judging: Judging | None = None
    """For a judged check: some replies from each side."""
    drift: Drift | None = None
    """Set if the rate moved during the experiment for no reason that was found."""
    temperature: float | None = None
    """Set when reruns were sampled at another temperature than the recorded one."""
    redacted: bool = False
    """Whether the request holds placeholders where the model saw secrets."""
    piece_count: int
    """How many smallest pieces the request has."""
    bill: Bill
    """For a dry run, the most that the budget allows."""
    stopped: StopReason | None = None
    dry_run: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that put the whole result in doubt."""
    upstream: tuple["Diagnosis", ...] = ()
    """After following the cause: the diagnosis of each earlier model call in turn, ending at the source."""
