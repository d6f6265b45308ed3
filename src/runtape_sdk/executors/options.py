"""How a run is to be replayed, and how a replay ended."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from runtape_sdk.capture.recording import Playback
from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError, RuntapeError
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import RunEdit


@dataclass(frozen=True)
class ReplayOptions:
    """What comes from the tape, what is live, and what is changed."""

    start: Step | None = None
    """Model calls that began before this step come from the tape, and the rest are live. None is the root."""
    live: bool = True
    """When false, no request is sent, and all of the tape is played."""
    strict: bool = False
    """Whether a request must equal the recorded one to get its reply. Otherwise its place in the run is enough."""
    args: Mapping[str, Any] = field(default_factory=dict)
    interventions: Sequence[RunEdit] = ()
    stubs: Mapping[str, Any] = field(default_factory=dict)
    """By tool name, the answer to a call that is not on the tape: a value, an exception, or a function of the call."""
    live_tools: Collection[str] = ()
    """Tools that really run when a call is not on the tape."""
    allow_hosted_tools: bool = False
    allow_reads: bool = True
    """Whether a live replay lets through requests that change nothing, such as embeddings."""
    stop_at_requests: bool = False
    """Whether any request that the agent's own code sends stops the replay. Otherwise it is sent, and listed."""
    real_memory: bool = False
    """Whether the agent uses its memory as a real run would. Otherwise it gets the recorded turn's, and writes none."""
    tools: Callable[[str, Any], Any] | None = None
    """Serves every tool call, by name and arguments, in place of the tape."""
    model: object | None = None
    """A function or an object that answers live calls in place of the agent's own client."""
    responses: Mapping[str, Json] = field(default_factory=dict)
    """By model step, a response to give in place of the recorded one."""
    before_live: Callable[[str, Json], None] | None = None
    """Sees each live request's format and body before it is paid for. What it raises stops the replay."""
    around: Callable[[Playback], Playback] | None = None
    """Gets the player, and gives the playback that the seams ask in its place. Faults come in this way."""


class OutOfBudget(Exception):
    """The next live call would cost more than is left."""


class Halted(RuntapeError):
    """Raised by a feature's own hook or model to end a replay on purpose."""


class Ending(Enum):
    """How a replay ended."""

    FINISHED = auto()
    """The agent returned, or raised an exception of its own."""
    MISSED = auto()
    """It made a call that is not on the tape."""
    IN_DOUBT = auto()
    """A recovery did not start, since a call may or may not have taken effect."""
    OUT_OF_BUDGET = auto()
    INTERRUPTED = auto()
    PROVIDER_FAILED = auto()
    HALTED = auto()
    """The feature that asked for the replay ended it."""
    REFUSED = auto()
    """Going on would not have been safe, or was not possible."""


_ENDINGS = {
    type(None): Ending.FINISHED,
    ReplayMiss: Ending.MISSED,
    InDoubt: Ending.IN_DOUBT,
    OutOfBudget: Ending.OUT_OF_BUDGET,
    KeyboardInterrupt: Ending.INTERRUPTED,
    ProviderError: Ending.PROVIDER_FAILED,
    Halted: Ending.HALTED,
}


@dataclass(frozen=True)
class Played:
    """One replay of a whole run."""

    run: Run
    value: Any
    exception: BaseException | None
    """The agent's own."""
    failure: BaseException | None
    """What ended the replay, unless it finished. It is for showing and raising: `ending` says what happened."""
    notes: tuple[str, ...]
    requests: tuple[str, ...] = ()
    """What the agent's own code really sent."""

    @property
    def ending(self) -> Ending:
        return next((ending for kind, ending in _ENDINGS.items() if isinstance(self.failure, kind)), Ending.REFUSED)

    @property
    def provider_error(self) -> ProviderError | None:
        return self.failure if isinstance(self.failure, ProviderError) else None

    @property
    def stopped(self) -> StopReason | None:
        """Set for an ending that stops the whole operation."""
        return {Ending.OUT_OF_BUDGET: StopReason.BUDGET, Ending.INTERRUPTED: StopReason.INTERRUPTED}.get(self.ending)
