"""The executor that runs the agent again. No tool runs unless the script names it."""

import inspect
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from runtape_sdk.capture.guarding import IMPOSED, impose
from runtape_sdk.capture.playback import REPLAYS
from runtape_sdk.capture.recording import NO_RESULT, Span
from runtape_sdk.capture.scope import CURRENT
from runtape_sdk.core.data import compact
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.redaction import PLACEHOLDER
from runtape_sdk.core.resumed import ORIGIN, Origin
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import ReplaceResult
from runtape_sdk.engine.agent_call import Agent, arguments_for, call_agent, step_of
from runtape_sdk.engine.awaiting import CANCEL
from runtape_sdk.engine.interception import Interception, refuse_missing_seams
from runtape_sdk.engine.ledger import Ledger
from runtape_sdk.engine.live_calls import LiveCalls, refuse_hosted_tools
from runtape_sdk.engine.live_edits import LiveEdits
from runtape_sdk.engine.player import Player
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.reach import reach_of
from runtape_sdk.engine.script import Script
from runtape_sdk.engine.tape import Tape
from runtape_sdk.engine.trial import Attempt, Cost
from runtape_sdk.store import names
from runtape_sdk.store.folder import resumed_root
from runtape_sdk.store.importers import read_file
from runtape_sdk.wire.formats import FORMATS

_SPARE_SAMPLES = 25


@dataclass(frozen=True)
class Played:
    run: Run
    value: Any
    exception: BaseException | None
    """The agent's own."""
    failure: BaseException | None
    """Why this is no outcome: a miss or a refusal, a ProviderError, OutOfBudget, or a KeyboardInterrupt."""
    notes: tuple[str, ...]


class Root(Span):
    """The agent's own `trace` takes this span over. The replay alone ends it, since code may follow that block."""

    vacant = True

    def __init__(self, name: str, store: Path, kept: dict[str, Any]) -> None:
        """`kept` is metadata that the agent's own cannot replace."""
        super().__init__("agent", name, None, store)
        self._metadata: dict[str, Any] = {}
        self._kept = kept

    def set_metadata(self, metadata: dict[str, Any] | None) -> None:
        self._metadata |= metadata or {}
        super().set_metadata(self._metadata | self._kept)

    def end(self, result: Any = NO_RESULT, error: BaseException | None = None) -> None:
        pass

    def come_under_guards(self) -> None:
        """Those of the caller, who may be replaying from within a guarded run."""
        self.guards = outer.guards if (outer := CURRENT.get()) else None
        impose(self, IMPOSED.get())

    def finish(self, result: Any, error: BaseException | None) -> None:
        super().end(result, error)


def most_samples(run: Run) -> int:
    """In one replay of this run. A live agent may never stop."""
    return 2 * sum(step.kind == "model" for step in run.steps) + _SPARE_SAMPLES


def play_agent(
    agent: Agent, arguments: inspect.BoundArguments, root: Root, player: Player, script: Script
) -> tuple[Any, BaseException | None]:
    """What the agent returned, or else NO_RESULT and what it raised."""
    root.recording.playback = script.around(player) if script.around else player
    value, raised = NO_RESULT, None
    REPLAYS.append(root)
    try:
        value = call_agent(agent, arguments, root, player.has_stopped)
    except BaseException as error:
        raised = error
        if isinstance(error, KeyboardInterrupt):
            player.stop(error)
    REPLAYS.remove(root)
    player.close()
    return value, raised


class Rerun:
    """One replay of a run, as a trial. Making it refuses a replay that would not be safe.

    What a replay will cost is known only call by call, so its live calls are held and paid on the ledger as they come.
    """

    unit: Literal["replays"] = "replays"
    key = None  # the agent's code may have changed
    most_at_once = 1

    def __init__(self, run: Run, agent: Agent, script: Script, ledger: Ledger) -> None:
        self._run, self._agent, self._script, self._ledger = run, agent, script, ledger
        self._start = script.start or run.steps[0]
        self._top = step_of(agent, run, self._start)
        self._cancel = CANCEL.get() or threading.Event()
        self._store = resumed_root()
        self.origin = Origin(
            run_id=run.id, span_id=self._start.span_id, live=script.live, interventions=tuple(script.interventions)
        )
        refuse_missing_seams()
        self.reach = reach_of(agent, script.args.values())
        self._interception = Interception(run, self.reach, script.live_tools)
        self.tape = self._new_tape()
        """For looking at. Each play has its own."""
        self._interception.refuse_unseen_tools(self.tape)
        arguments_for(agent, self._top, script.args, LoadedClasses(self.reach.classes))
        LiveEdits(script.interventions, Point(run, self._start))
        for step in () if script.allow_hosted_tools else self.recorded_live_calls():
            if step.endpoint and step.endpoint.format in FORMATS and isinstance(request := step.arguments, dict):
                refuse_hosted_tools(FORMATS[step.endpoint.format], request)

    def recorded_live_calls(self) -> list[Step]:
        """The model calls that would be live if the run went as it did."""
        taped = {step.span_id for step in self.tape.tools if all(step is not s for s in self.tape.around_start)}
        later = (step for step in self.tape.models if not self.tape.is_before_start(step))
        return [step for step in later if taped.isdisjoint(self.tape.ancestors(step))]

    def estimate(self, count: int) -> Cost:
        return Cost()

    def attempt(self, count: int) -> Attempt[Played]:
        # A provider's error is not raised for a retry: the agent's client has retried, and live tools would repeat.
        return Attempt([self.play()])

    def dump(self, result: Played) -> object:
        return str(result.run.path)

    def load(self, stored: object) -> Played:
        raise CannotReplay("Replays of a whole run are not cached.")

    def play(self) -> Played:
        script, tape, classes = self._script, self._new_tape(), LoadedClasses(self.reach.classes)
        arguments = arguments_for(self._agent, self._top, script.args, classes)
        edits = LiveEdits(script.interventions, Point(self._run, self._start))
        live = LiveCalls(self._run, script, edits, self._ledger)
        player = Player(script, tape, self._interception, live, classes, self._cancel)
        root = self._open_root(dict(arguments.arguments))
        value, raised = play_agent(self._agent, arguments, root, player, script)
        failure = player.failure or player.provider_error
        root.finish(NO_RESULT if failure else value, failure or raised)
        path = root.recording.writer.path
        if not path.exists():
            raise CannotReplay(f"The replay could not be written to {path.parent}. Mend that, or set RUNTAPE_DIR.")
        notes = [*player.notes.values(), *(() if failure else self._notes(tape, player, edits, live))]
        value = None if failure or value is NO_RESULT else value
        return Played(read_file(path)[0], value, None if failure else raised, failure, tuple(notes))

    def _new_tape(self) -> Tape:
        return Tape(self._run, self._top, self._start if self._script.live else None)

    def _open_root(self, arguments: dict[str, Any]) -> Root:
        root = Root(self._top.name, self._store, {ORIGIN: self.origin.model_dump(mode="json")})
        root.attributes[names.AGENT_NAME] = self._top.name
        root.set_typed(names.ARGUMENTS, names.ARGUMENTS_SHAPE, {k: v for k, v in arguments.items() if k != "self"})
        root.set_metadata(None)
        root.come_under_guards()
        root.write_start()
        return root

    def _notes(self, tape: Tape, player: Player, edits: LiveEdits, live: LiveCalls) -> list[str]:
        notes = [f"What conversation {name} held before recording began was not sent." for name in live.partly_known]
        if unplayed := tape.unplayed():
            notes.append(f"The agent left out {len(unplayed)} of the recorded calls, such as: {unplayed[0]}")
        if self._script.live and not live.begun:
            notes.append("The agent made no model call after this step, so nothing was live.")
        for edit in self._script.interventions:
            if isinstance(edit, ReplaceResult) and edit not in player.replaced:
                notes.append(f"The other result for {edit.tool or edit.step} was not used: no such call was made.")
        if live.begun:
            notes += [f"No live request held this piece, so it was not edited: {text}" for text in edits.never_found()]
        served = [step.result for step in tape.steps if tape.is_used(step) and step.redacted]
        if PLACEHOLDER.search(compact([self._top.arguments, served])):
            notes.append("The tape was redacted: the agent got placeholders where the recorded run had secrets.")
        return notes
