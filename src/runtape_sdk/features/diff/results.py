"""What a diff finds."""

from typing import Any, Literal

from pydantic import Field

from runtape_sdk.core.data import Frozen
from runtape_sdk.core.reply import ToolCall

Key = Literal["landmark", "state"]
Verdict = Literal["branch", "drift", "lead", "unaligned", "no_divergence"]
StateSource = Literal["environment", "hook"]
Kind = Literal["extra", "missing", "replaced", "changed", "moved"]
"""What the bad run does, set against the good one."""
Splice = Literal["passes", "still_fails", "same_state"]


class ComparedCall(Frozen):
    """One tool call, with the fields that decide a diff."""

    number: int
    """Its place among the run's tool calls, from 1."""
    span_id: str
    """Its tool step. For a tool that is not decorated, the model step that asked for it."""
    action: ToolCall
    code: str
    state: str | None = None
    """A hash of the state after it."""
    consumed: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"call {self.number}, {self.action}"


class Difference(Frozen):
    """Two values, verbatim. None stands for a call or an argument that is not there."""

    field: Literal["action", "code", "state", "consumed"]
    argument: str | None = None
    good: Any = None
    bad: Any = None


class Divergence(Frozen):
    """One place where the bad run differs from the good one, with both calls and the values that differ."""

    kind: Kind
    tool: str
    """The bad run's tool. For a missing call, the good run's."""
    direction: str
    """Such as "extra", or "amount higher"."""
    occurrence: int
    """1 plus the number of such calls that the good run had made by then. With `tool`, it names a step across runs."""
    good: ComparedCall | None
    bad: ComparedCall | None
    differences: tuple[Difference, ...]
    span_id: str | None
    """The step of the bad run. A missing call belongs just before it, or at the end of the run if this is None."""
    model_span_id: str | None = None
    """The model call of the bad run that chose this action, or passed it over."""
    fed_by: tuple[str, ...] = ()
    """Where the values that differ came from."""

    def __str__(self) -> str:
        return f"{self.tool}: {self.direction}"


class Healed(Frozen):
    """A difference that is not to blame."""

    why: str
    good: ComparedCall | None = None
    bad: ComparedCall | None = None


class PairComparison(Frozen):
    """One good run against one bad run."""

    good_run: str
    bad_run: str
    coverage: float
    """The share of the calls that have a counterpart in the other run. Harmless calls, repeats of one call, and what
    one run does after the other has stopped are left out of the count."""
    aligned: bool
    """Whether the runs have enough in common to be compared."""
    divergence: Divergence | None = None
    """The write that is named, of those that differ and persist."""
    source: Divergence | None = None
    """An earlier read that differs too, and that is the likely source of the write's difference. That is so when:

    - it gave the write a value that the other run never saw, and that the user did not give;
    - the runs already chose differently there, as when one looked up and cancelled order A, and the other order B;
    - it came out differently, such as with an error, just before the runs acted differently;
    - the write declares with `consumes=` that it uses this read.
    """
    splice: Splice | None = None
    """What a replay of the bad run showed with that one call changed to match the good run.

    - `passes`: the grader passes it.
    - `still_fails`: the grader fails it, and every other single change that was tried.
    - `same_state`: no grader chose, and it ends in the good run's final state.
    - `None`: no replay singled the write out. If `later` lists others, the choice among them is a guess.
    """
    leads_to: Divergence | None = None
    """Set only in a stored result whose `divergence` is a read: the write that this read changed."""
    later: tuple[Divergence, ...] = ()
    """The other writes that differ and persist, the likeliest first. Each may be harmless, or a fault of its own."""
    healed: tuple[Healed, ...] = ()
    """The differences that do not persist, each with the reason."""
    ignored: dict[str, int] = Field(default_factory=dict)
    """How many cosmetic differences of each kind were passed over."""
    same_final_state: bool | None = None

    @property
    def decision(self) -> Divergence | None:
        """Where the model first chose differently. That is the write, unless the runs already read different things."""
        if self.source and self.source.kind == "changed" and self.source.differences[0].field == "action":
            return self.source
        chosen = self.divergence and any(difference.field == "action" for difference in self.divergence.differences)
        return self.divergence if chosen else self.leads_to or self.divergence


class Recurrence(Frozen):
    """The pairs that diverge at one step, in one direction."""

    tool: str
    occurrence: int
    direction: str
    pairs: tuple[int, ...]
    """Positions in the diff's `pairs`."""


class DiffData(Frozen):
    version: Literal[1] = 1
    verdict: Verdict
    """
    - `lead`: a step is named, from too few pairs to tell whether it recurs.
    - `branch`: the same step differs in the same way in at least two thirds of three or more pairs.
    - `drift`: three or more pairs differ at different steps. `recurrences` has the tally.
    - `no_divergence`: no difference in the writes persists.
    - `unaligned`: more than half of the pairs have too little in common to be compared.
    """
    key: Key
    threshold: float
    """The `coverage` that was asked for."""
    predicted: str | None = None
    prediction_held: bool | None = None
    """None without a prediction, and when the runs could not be aligned."""
    state_from: StateSource | None = None
    coverage: float
    """The mean over the pairs."""
    divergence: Divergence | None = None
    """The step that is named. Only a branch or a lead names one."""
    recurrences: tuple[Recurrence, ...] = ()
    """The most frequent first."""
    pairs: tuple[PairComparison, ...]
    warnings: tuple[str, ...] = ()

    @property
    def named_pair(self) -> PairComparison | None:
        """The pair that `divergence` is taken from."""
        return self.pairs[self.recurrences[0].pairs[0]] if self.divergence else None
