"""Runs the agent again on a tape, as `resume` does. No tool runs unless the options name it."""

import difflib
import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runtape_sdk.capture.agents import impose
from runtape_sdk.capture.guarding import IMPOSED
from runtape_sdk.capture.recording import CURRENT, NO_RESULT, REPLAYS, Span
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.resumed import ORIGIN, Origin, ReplayMiss, Resumed
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, RunEdit, SetPrompt
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.engine.engine import Engine, Progress, Stopped
from runtape_sdk.engine.trial import Replaying
from runtape_sdk.engine.workers import Inline
from runtape_sdk.executors.agent import Agent, call_agent, step_of
from runtape_sdk.executors.forecast import RecordedCalls, with_forecast
from runtape_sdk.executors.live import own_name, refuse_hosted_tools
from runtape_sdk.executors.options import Played, ReplayOptions
from runtape_sdk.executors.own_memory import OFF_THE_TAPE, put_back_after
from runtape_sdk.executors.player import Player, ReplaySetup
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.tape import Tape
from runtape_sdk.store import names
from runtape_sdk.store.folder import resumed_root
from runtape_sdk.store.importers import read_file
from runtape_sdk.wire.formats import wire_of

_SPARE_SAMPLES = 25
_SHORTEST_ID = 4
_SHOWN_REQUESTS = 5


class Root(Span):
    """A replay's root span. The agent's own `trace` takes it over, and the replay alone ends it."""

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
        """Takes on the guards of the caller, who may be replaying from within a guarded run."""
        self.guards = outer.guards if (outer := CURRENT.get()) else None
        impose(self, IMPOSED.get())

    def finish(self, result: Any, error: BaseException | None) -> None:
        super().end(result, error)


def most_samples(run: Run) -> int:
    """Gives the most live replies for one replay of this run, since a live agent may never stop."""
    return 2 * sum(step.kind == "model" for step in run.steps) + _SPARE_SAMPLES


def play_agent(
    setup: ReplaySetup, arguments: inspect.BoundArguments, root: Root, player: Player
) -> tuple[Any, BaseException | None]:
    """Runs the agent under a player. Gives what it returned, or else NO_RESULT and what it raised."""
    root.recording.playback = setup.options.around(player) if setup.options.around else player
    root.recording.recall = None if setup.options.real_memory else player.recall
    value, raised = NO_RESULT, None
    REPLAYS.append(root)
    try:
        value = call_agent(setup.agent, arguments, root, player.has_stopped)
    except BaseException as error:
        raised = error
        if isinstance(error, KeyboardInterrupt):
            player.stop(error)
    REPLAYS.remove(root)
    player.close()
    return value, raised


def tape_notes(tape: Tape, served: Iterable[Step], arguments: Any = None) -> list[str]:
    """Says which recorded calls the agent left out, and whether what it was given held placeholders."""
    notes = []
    if unplayed := tape.unplayed():
        notes.append(f"The agent left out {len(unplayed)} of the recorded calls, such as: {unplayed[0]}")
    if placeholder_in([arguments, *(step.result for step in served if step.redacted)]):
        notes.append("The tape was redacted: the agent got placeholders where the recorded run had secrets.")
    return notes


class Rerun:
    """Replays a run with the user's agent. Making it refuses a replay that would not be safe.

    What a replay will cost is known only call by call, so its live calls are held and paid on the ledger as they come.
    """

    def __init__(self, run: Run, agent: Agent, options: ReplayOptions, ledger: Ledger) -> None:
        self.setup = setup = ReplaySetup(
            run, agent, options, ledger, step_of(agent, run, options.start or run.steps[0])
        )
        self._store = resumed_root()
        self.origin = Origin(
            run_id=run.id, span_id=setup.start.span_id, live=options.live, interventions=tuple(options.interventions)
        )
        self.tape = self._new_tape()
        """For looking at. Each play has its own."""
        self.memory_notes = (OFF_THE_TAPE,) if not options.real_memory and setup.history.may_be_written else ()
        """Says so if the agent may write to a memory from which the replay cannot be kept apart."""
        setup.interception.refuse_unseen_tools(self.tape)
        setup.arguments()
        setup.edits()
        for step in () if options.allow_hosted_tools else self.recorded_live_calls():
            if (wire := wire_of(step)) and isinstance(request := step.arguments, dict):
                refuse_hosted_tools(wire, request)

    def recorded_live_calls(self) -> list[Step]:
        """The model calls that would be live if the run went as it did."""
        taped = {step.span_id for step in self.tape.tools if all(step is not s for s in self.tape.around_start)}
        later = (step for step in self.tape.models if not self.tape.is_before_start(step))
        return [step for step in later if taped.isdisjoint(self.tape.ancestors(step))]

    def play(self) -> Played:
        tape, arguments = self._new_tape(), self.setup.arguments()
        player = Player(self.setup, tape)
        root = self._open_root(dict(arguments.arguments))
        containers = self.setup.reach.containers
        guard = put_back_after(self.setup.run, arguments.arguments, containers, player.notes)
        with guard if self.memory_notes else nullcontext():
            value, raised = play_agent(self.setup, arguments, root, player)
        failure = player.failure or player.provider_error
        root.finish(NO_RESULT if failure else value, failure or raised)
        path = root.recording.writer.path
        if not path.exists():
            raise CannotReplay(f"The replay could not be written to {path.parent}. Mend that, or set RUNTAPE_DIR.")
        notes = [*player.notes.values(), *(() if failure else self._notes(tape, player))]
        if requests := tuple(player.requests):
            more = f" and {len(requests) - _SHOWN_REQUESTS} more" if len(requests) > _SHOWN_REQUESTS else ""
            notes.append(
                f"The agent's own code really sent: {', '.join(requests[:_SHOWN_REQUESTS])}{more}. To stop at such a "
                "request, pass stop_at_requests=True (--stop-at-requests). To have it on the tape, make it in a tool."
            )
        value = None if failure or value is NO_RESULT else value
        return Played(read_file(path)[0], value, None if failure else raised, failure, tuple(notes), requests)

    def _new_tape(self) -> Tape:
        return Tape(self.setup.run, self.setup.top, self.setup.start if self.setup.options.live else None)

    def _open_root(self, arguments: dict[str, Any]) -> Root:
        root = Root(self.setup.top.name, self._store, {ORIGIN: self.origin.model_dump(mode="json")})
        root.attributes[names.AGENT_NAME] = self.setup.top.name
        root.set_typed(names.ARGUMENTS, names.ARGUMENTS_SHAPE, {k: v for k, v in arguments.items() if k != "self"})
        root.set_metadata(None)
        if (conversation := self.setup.run.conversation) is not None:
            root.set_conversation(conversation)
        root.come_under_guards()
        root.write_start()
        return root

    def _notes(self, tape: Tape, player: Player) -> list[str]:
        live = player.live
        notes = [f"What conversation {name} held before recording began was not sent." for name in live.partly_known]
        if self.setup.options.live and not live.begun:
            notes.append("The agent made no model call after this step, so nothing was live.")
        for edit in self.setup.options.interventions:
            if isinstance(edit, ReplaceResult) and edit not in player.replaced:
                notes.append(f"The other result for {edit.tool or edit.step} was not used: no such call was made.")
        if live.begun:
            notes += [
                f"No live request held this piece, so it was not edited: {text}" for text in live.edits.never_found()
            ]
        return [*notes, *tape_notes(tape, filter(tape.is_used, tape.steps), self.setup.top.arguments)]


def resume_run(
    point: Point, agent: Agent, options: ReplayOptions, budget: Budget, *, dry_run: bool, progress: Progress | None
) -> Resumed:
    """Replays a run once on the engine, and raises whatever kept it from finishing, apart from a stop."""
    with Engine(budget, cache=False, progress=progress, inline=Inline(in_callers_context=True)) as engine:
        rerun = Rerun(point.run, agent, options, engine.ledger)
        _refuse_unknown_targets(rerun, options)
        notes = _decided_on_tape(point, options) + rerun.memory_notes
        unplayed = Resumed(id="", name=point.run.name, steps=(), origin=rerun.origin, notes=notes)
        estimate = _estimate(rerun, options, engine.ledger.budget) if dry_run or options.live else Bill()
        engine.forecast(estimate.likely)
        if dry_run:
            notes += _unknown_stubs(rerun, options)
            return unplayed.model_copy(update={"notes": notes, "dry_run": True, "bill": estimate})
        engine.stage, results = "replaying", []
        with suppress(Stopped):
            results = engine.sample([(Replaying(rerun.play), 1)])[0]
        bill = engine.bill
    if not results:
        return unplayed.model_copy(update={"stopped": engine.stopped, "bill": bill})
    played = results[0]
    notes = (*notes, str(played.failure)) if played.stopped is StopReason.BUDGET else notes
    unknown = _unknown_stubs(rerun, options, played.run.steps)
    resumed = Resumed(
        **dict(played.run),
        origin=rerun.origin,
        value=played.value,
        exception=played.exception,
        bill=bill,
        stopped=played.stopped,
        notes=(*notes, *played.notes, *unknown),
        requests=played.requests,
    )
    if played.failure is None or played.stopped:
        return resumed
    if isinstance(played.failure, ReplayMiss):
        played.failure.run = resumed
        for note in unknown:
            played.failure.add_note(note)
    played.failure.add_note(f"The replay so far is run {resumed.id}. It paid for {bill.samples} live replies.")
    raise played.failure


def _refuse_unknown_targets(rerun: Rerun, options: ReplayOptions) -> None:
    tape = rerun.tape
    known = {step.name for step in tape.tools} | rerun.setup.reach.decorated
    for edit in options.interventions:
        if not isinstance(edit, ReplaceResult):
            continue
        if edit.step is not None and (count := sum(s.span_id.startswith(edit.step) for s in tape.tools)) != 1:
            raise BadOption(f"{edit.step!r} must name one tool step of this run, and it fits {count}.")
        if edit.tool is not None and edit.tool not in known:
            raise BadOption(f"This run has no tool named {edit.tool!r}. {_nearest(edit.tool, known)}")


def _unknown_stubs(rerun: Rerun, options: ReplayOptions, played: Sequence[Step] = ()) -> tuple[str, ...]:
    """A note for each stub that names no known tool. It is not refused, since one set of stubs may serve many runs."""
    known = {step.name for step in (*rerun.tape.tools, *played) if step.kind == "tool"} | rerun.setup.reach.decorated
    return tuple(
        f"The stub for {name!r} answers nothing: no tool of that name was seen. {_nearest(name, known)}"
        for name in options.stubs
        if name not in known
    )


def _nearest(name: str, known: Collection[str]) -> str:
    return f"The nearest: {', '.join(difflib.get_close_matches(name, known, 5, 0)) or 'none'}."


def _decided_on_tape(point: Point, options: ReplayOptions) -> tuple[str, ...]:
    """Notes that the call at a tool step is taped, since someone who edits the prompt may expect a change."""
    if point.step.kind == "tool" and not all(isinstance(edit, ReplaceResult) for edit in options.interventions):
        with suppress(CannotReplay):
            asked = point.model_step.span_id
            return (
                f"The call to {point.step.name} comes from the tape. To have it decided again, resume from {asked}.",
            )
    return ()


def _estimate(rerun: Rerun, options: ReplayOptions, budget: Budget) -> Bill:
    """Estimates the bill as if the run went as it did."""
    settings = {edit.name: edit.value for edit in options.interventions if isinstance(edit, SetOption)}
    calls = RecordedCalls(rerun.recorded_live_calls(), settings)
    most = calls.most(budget, 1, (budget.samples or most_samples(rerun.setup.run)) if options.live else 0)
    return with_forecast(calls.likely(Budget(), 1, len(calls)), calls.likely(budget, 1, len(calls)), most)


def edits_of(
    run: Run,
    interventions: Sequence[RunEdit | Json],
    results: Mapping[str, Any],
    prompt: str | None,
    model: object,
    live: bool,
) -> list[RunEdit]:
    """The interventions of a `resume`, with those that `results`, `prompt` and `model` are short for."""
    if not isinstance(model, str | None):
        formats = (step.endpoint.format for step in reversed(run.steps) if step.endpoint)
        model = own_name(model, next(formats, "openai.chat"))
    edits = [*read_interventions(interventions), *_short_forms(run, results, prompt, model)]
    if not live and not all(isinstance(edit, ReplaceResult | Fault) for edit in edits):
        raise BadOption("With live=False no request is sent, so another prompt or model would change nothing.")
    return edits


def read_interventions(interventions: Sequence[RunEdit | Json]) -> list[RunEdit]:
    try:
        return TypeAdapter(list[RunEdit]).validate_python(interventions)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadOption(f"interventions{f'[{where}]' if where else ''} cannot be used: {problem['msg']}.") from None


def _short_forms(run: Run, results: Mapping[str, Any], prompt: str | None, model: object) -> list[RunEdit]:
    for name, text in (("prompt", prompt), ("model", model)):
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise BadOption(f"{name} must be text that is not empty, not {text!r:.80}.")
    edits: list[RunEdit] = []
    for key, value in results.items():
        is_id = len(key) >= _SHORTEST_ID and any(step.span_id.startswith(key) for step in run.steps)
        is_id = is_id and all(step.name != key for step in run.steps)
        edits.append(ReplaceResult(step=key, value=value) if is_id else ReplaceResult(tool=key, value=value))
    edits += [SetPrompt(text=prompt)] if prompt else []
    return [*edits, SetOption(name="model", value=model)] if model else edits
