"""`replay`, and the handle that it returns."""

from collections.abc import Sequence
from os import PathLike

from runtape_sdk.api.ablating import Ablating
from runtape_sdk.api.loading import opened_runs
from runtape_sdk.api.patching import Patching
from runtape_sdk.api.resuming import Resuming
from runtape_sdk.api.run_lists import one_run
from runtape_sdk.api.sampling import Sampling
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.point import Point
from runtape_sdk.store.catalog import Source, is_path
from runtape_sdk.store.references import find_step
from runtape_sdk.wire.context import Context


class Replay(Sampling, Ablating, Resuming, Patching):
    """A step brought back to life, with everything that came before it."""

    @property
    def run(self) -> Run:
        return self._point.run

    @property
    def step(self) -> Step:
        """The step that was referred to."""
        return self._point.step

    @property
    def model_step(self) -> Step:
        """The model call that is resent: for a tool step the one that asked for it, for an agent step its last."""
        return self._point.model_step

    @property
    def request(self) -> Json:
        return self._point.request

    @property
    def redacted(self) -> bool:
        """Whether the request holds placeholders where the model saw secrets."""
        return self._point.redacted

    @property
    def pieces(self) -> list[Piece]:
        """The smallest pieces of the request, in reading order."""
        context = Context(self._point.wire, self._point.wire.for_resend(self.request))
        return [context.piece(leaf) for leaf in context.leaves]

    def __repr__(self) -> str:
        return f"<Replay of {self.step}{', with a redacted context' if self.step.redacted else ''}>"


def replay(
    reference: Step | Run | LiveRun | Source, *, run: Run | LiveRun | Source | Sequence[Run] | None = None
) -> Replay:
    """Bring back a step: by its span id, a prefix of that, a tool call's id, or "tool:NAME" for the latest such call.

    A run, or its id or path, stands for its root step. `run` says where to look; by default, in the whole store.
    """
    if isinstance(reference, Step):
        return Replay(Point(run_of(reference), reference))
    if not isinstance(reference, str | PathLike | Run | LiveRun):
        raise BadOption(f'replay takes a span id, "tool:NAME", a Step or a Run, not {reference!r}.')
    if not isinstance(reference, str) or is_path(reference):
        whole = one_run(reference)
        return Replay(Point(whole, whole.steps[0]))
    if run is None:
        return Replay(Point(*find_step(reference, also=opened_runs())))
    within = [one_run(run)] if isinstance(run, str | PathLike | Run | LiveRun) else run
    return Replay(Point(*find_step(reference, within)))
