"""What a replay of a whole run gives: a new run, or the call at which it had to stop."""

from typing import Any

from pydantic import Field

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import RunEdit

ORIGIN = "origin"
"""The key under which a resumed run's metadata names its origin."""


class Origin(Frozen):
    """The run and the step from which a run was resumed, and what was changed."""

    run_id: str
    span_id: str
    live: bool
    interventions: tuple[RunEdit, ...] = ()


def is_replay(run: Run) -> bool:
    """Whether a run is the replay of another. The key alone does not say so: a user's metadata may have it too."""
    origin = run.metadata.get(ORIGIN)
    return isinstance(origin, dict) and {"run_id", "span_id", "live"} <= origin.keys()


class Resumed(Run):
    origin: Origin
    """The run and the step that were resumed, and the interventions."""
    value: Any = Field(default=None, exclude=True, repr=False)
    """What the agent returned, as the object itself. For a generator, the list of what it yielded."""
    exception: Any = Field(default=None, exclude=True, repr=False)
    """What the agent raised."""
    bill: Bill = Bill()
    """For a dry run, an estimate."""
    dry_run: bool = False
    stopped: StopReason | None = None
    """Why the replay was cut short, if it was."""
    notes: tuple[str, ...] = ()
    """Requests that changed, recorded calls that the agent left out, and interventions that never applied."""
    requests: tuple[str, ...] = ()
    """The requests, other than model calls, that the agent's own code really sent. Each is named once."""


class ReplayMiss(CannotReplay):
    """The agent made a call that is not on the tape.

    `nearest` is the most similar recorded step, `differences` says how the call differs from it, and `run` is the
    replay as far as it got. A miss ends the replay even under a framework that turns tool errors into text.
    """

    def __init__(self, message: str, nearest: Step | None = None, differences: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.nearest, self.differences = nearest, differences
        self.run: Run | None = None
        """The replay, as far as it got."""
