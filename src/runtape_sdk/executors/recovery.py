"""Carries on a run whose process has died, in the run's own file. So a recovery that is killed needs nothing new.

Each line that it writes carries the recovery's number, and a later line for a step replaces an earlier one. A model
call that ended while another was open is marked as overlapped, since such calls may come in another order. On a full
disk a first run goes on unrecorded, while a recovery stops before it mutates.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from runtape_sdk.capture.playback import Halt, LiveRequest, Substitute, Taped
from runtape_sdk.capture.recording import NO_RESULT, Span
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.loaded_classes import NAMESAKE
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.resumed import ORIGIN, is_replay
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.core.values import plain
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import Agent
from runtape_sdk.executors.options import Played, ReplayOptions
from runtape_sdk.executors.player import Player, ReplaySetup, raise_or_return, tools_above
from runtape_sdk.executors.rerun import Root, play_agent, tape_notes
from runtape_sdk.executors.tape import Tape, as_stored, changed_call, changed_request, has_no_end, is_real_tool
from runtape_sdk.store import names
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.locks import living_pid, lock_for_recovery, this_process
from runtape_sdk.store.native import IMPORTED_FROM
from runtape_sdk.store.writer import RunWriter
from runtape_sdk.wire.formats import wire_format

_OF_AN_END = (names.OPERATION, names.ERROR_TYPE, names.FAILURE, names.SPENT, names.MODEL_CALLS, names.TOOL_CALLS)


class RecoveryPlan:
    """Sorts the steps that a crash left on a tape into those that stand, run again, or are in doubt."""

    def __init__(self, run: Run, results: Mapping[str, Any], rerun: Collection[str]) -> None:
        """`results` and `rerun` are what the user says of steps, by id or a prefix of one."""
        self.run = run
        self._last_start = {step.recovery: step.started_ns for step in run.steps if step.kind != "agent"}
        self.results = {self._named(reference).span_id: value for reference, value in results.items()}
        self.rerun = {self._named(reference).span_id for reference in rerun}
        for step in (step for step in run.steps if step.span_id in self.rerun):
            if step.span_id in self.results:
                raise BadOption(f"Step {step.span_id} is in both results and rerun. It took effect, or it did not.")
            if step.mutates and step.error is None and step.finished:
                raise BadOption(f"This call has finished, so running it again would repeat its effect:\n  {step}")
        standing = tuple(step for step in run.steps if not self._is_void(step))
        self.tape = Tape(run.model_copy(update={"steps": standing}), run.steps[0], None)

    def in_doubt(self) -> list[Step]:
        """Lists the risky calls that have no end, apart from those in a finished tool, which is not run again."""
        settled = {step.span_id for step in self.tape.tools if not self.runs_again(step)}
        open_calls = (s for s in self.tape.tools if s.span_id not in settled and s.span_id not in self.rerun)
        return [step for step in open_calls if _is_risky(step) and settled.isdisjoint(self.tape.ancestors(step))]

    def runs_again(self, step: Step) -> bool:
        return step.span_id in self.rerun or (self.was_cut_short(step) and step.span_id not in self.results)

    def was_cut_short(self, step: Step) -> bool:
        """Whether the crash ended the call. A cancelled one is an outcome if the agent went on after it."""
        cancelled = step.attributes.get(names.ERROR_TYPE) in ("CancelledError", "SystemExit")
        return has_no_end(step) or (cancelled and self._was_last(step))

    def _is_void(self, step: Step) -> bool:
        """Whether the call can simply be made anew, since nothing came of it that the agent has built on."""
        if step.kind == "model" and (has_no_end(step) or (step.error is not None and self._was_last(step))):
            return True
        never_ran = step.kind == "model" or (is_real_tool(step) and not step.checkpoint and not self._has_inner(step))
        return step.failure is Failure.BUDGET_EXCEEDED and never_ran

    def _has_inner(self, step: Step) -> bool:
        return any(other.parent_id == step.span_id for other in self.run.steps)

    def _was_last(self, step: Step) -> bool:
        return self._last_start[step.recovery] <= (step.ended_ns or step.started_ns)

    def _named(self, reference: str) -> Step:
        tools = [step for step in self.run.steps if is_real_tool(step)]
        fits = [step for step in tools if reference and step.span_id.startswith(reference)]
        if len(fits) != 1:
            likely = [step for step in tools if step.name == reference] or [s for s in tools if not s.finished]
            hint = "".join(f"\n  {step}" for step in likely[-5:])
            raise BadOption(
                f"{reference!r} must be the id of one tool step of this run, and it fits {len(fits)}.{hint}"
            )
        return fits[0]


def _is_risky(step: Step) -> bool:
    """Whether running it twice could do harm. A framework's tool that is not decorated is taken to mutate."""
    undeclared = step.mutates is None and not step.attributes.get(names.DECORATED)
    return bool(step.mutates or undeclared) and not step.attributes.get(names.IDEMPOTENT)


class RecoveryPlayer(Player):
    """Serves what is on the tape from it, and lets everything else really happen."""

    def __init__(self, setup: ReplaySetup, plan: RecoveryPlan) -> None:
        super().__init__(setup, plan.tape)
        self._plan = plan
        self._on_file = {step.span_id for step in plan.run.steps}
        self._within: defaultdict[str | None, list[Step]] = defaultdict(list)
        self._frames: defaultdict[tuple[str, str, str | None], list[Step]] = defaultdict(list)
        for step in plan.tape.steps:
            self._within[step.parent_id].append(step)
            if step.kind != "model" and not is_real_tool(step):
                self._frames[step.kind, step.name, step.parent_id].append(step)

    def tool(self, span: Span, arguments: Any, function: Callable[..., Any] | None) -> Substitute | None:
        with self._deciding():
            name, stored, plan = span.name, as_stored(arguments), self._plan
            self._asked_for.holds(name, stored, take=True)
            call_id = span.attributes.get(names.TOOL_CALL_ID)
            step = self._tape.same_call(name, stored, function, tools_above(span), call_id)
            if step is None:
                self._refuse_a_changed_call(span, stored)
            else:
                self._tape.use(step)
                span.take_place_of(step)
                is_open = plan.was_cut_short(step) or (step.error is not None and step.span_id in plan.rerun)
                span.silent = not is_open
                if not plan.runs_again(step):
                    return self._as_it_was(span, step)
                if step.mutates and step.span_id not in plan.rerun:
                    self.notes[step.span_id] = f"This call had no end, and ran again as it is idempotent: {step}"
            self._refuse_what_is_not_real(span, arguments)
            span.attributes[names.SOURCE] = "live"
            return None

    def recognise(self, span: Span) -> None:
        """Gives a sub-agent or a hand-off that runs again the place of the step that it was."""
        with self._lock:
            given = json.loads(span.attributes.get(names.ARGUMENTS_OF[span.kind], "null"))
            if alike := self._frames[span.kind, span.name, span.parent.id if span.parent else None]:
                step = alike.pop(next((i for i, step in enumerate(alike) if step.arguments == given), 0))
                span.take_place_of(step)
                span.silent = step.finished and step.error is None

    def ended(self, span: Span, error: BaseException | None) -> None:
        span.silent |= isinstance(error, Halt)  # what a stop unwinds stays on the tape as it was
        with span.recording.writer.lock:
            span.recording.counts[span.kind] -= span.silent or span.id in self._on_file
        super().ended(span, error)

    def _as_it_was(self, span: Span, step: Step) -> Substitute:
        inside = list(self._within[step.span_id])
        for inner in inside:  # the budget is the whole run's
            inside += self._within[inner.span_id]
            if span.guards and (inner.kind == "model" or is_real_tool(inner)):
                span.guards.carry_over(inner)
        awaited = bool(step.attributes.get(names.AWAITED))
        if step.span_id not in self._plan.results:
            return self._recorded(step, awaited)
        span.attributes[names.SOURCE], span.durable = "user", True
        return Substitute(partial(raise_or_return, self._plan.results[step.span_id]), awaited=awaited)

    def _refuse_a_changed_call(self, span: Span, stored: Any) -> None:
        """Refuses what may be a finished call with a fresh id or the time among its arguments."""
        if span.name in self._options.live_tools:
            return
        # So would one that the tape missed, as in a bare thread. It shows by coming before model calls that did finish.
        later = list(self._tape.unused(None, tools_above(span))) if span.attributes.get(names.MUTATES) else []
        if later and not any(step.attributes.get(names.OVERLAPPED) for step in later):
            raise changed_call(span.name, stored, self._tape.nearest_call(span.name, stored))
        for step in self._tape.unused(span.name, tools_above(span)):
            may_have_acted = step.mutates or (step.mutates is None and step.finished)
            if may_have_acted and not self._asked_for.holds(step.name, step.arguments):  # else it is a parallel call's
                raise changed_call(span.name, stored, self._tape.nearest_call(span.name, stored))

    def _refuse_what_is_not_real(self, span: Span, arguments: Any) -> None:
        ways = "Supply it with args= (--arg) or results= (--result), or name the step that gave it in rerun= (--rerun)."
        if found := placeholder_in(plain(arguments)):
            raise CannotReplay(f"{span.name} was not run: {found} in its arguments stands for a secret. {ways}")
        for value in arguments.values() if isinstance(arguments, dict) else ():
            if NAMESAKE in vars(type(value)) and not isinstance(value, BaseException):
                raise CannotReplay(f"{span.name} was not run: it needs a {value!r}, which could not be stored. {ways}")
        if names.POLICY in self._plan.run.steps[0].attributes and not (span.guards and span.guards.policies):
            raise CannotReplay(f"{span.name} was not run: the run had a policy, and this agent has none. Give it one.")

    def _recorded_call(self, span: Span, format_name: str, request: Json) -> Step | None:
        tape, stored, above = self._tape, as_stored(request), tools_above(span)
        step = tape.same_request(format_name, stored, above)
        if step is None and (nearest := tape.next_request(format_name, stored, above)):
            if nearest.differences and self._options.strict:
                # Of calls that ran side by side, one that had not finished may now come before one that had.
                if any(waiting.attributes.get(names.OVERLAPPED) for waiting in tape.upcoming()):
                    return None
                raise changed_request(nearest)
            step = nearest.step
            if nearest.differences:
                what = f"Step {step.span_id} gave its recorded reply to a request that has changed"
                self.notes.setdefault("changed", f"{what} ({nearest.differences[0]}).")
        if step:
            tape.use(step)
            span.silent = True
        return step

    def _ask_model(self, span: Span, endpoint: Endpoint, request: Json) -> Taped | LiveRequest | None:
        """Lets a real run's request go out untouched. A replay that was killed goes on as a replay."""
        if is_replay(self._plan.run):
            return super()._ask_model(span, endpoint, request)
        # Some held history can be continued only once, and the dead process may have done that. So it starts anew.
        wire = wire_format(endpoint.format)
        with self._deciding():
            continued = wire.continued_once(request)
            if continued is None or all(wire.identity(step.result)[0] != continued for step in self.answered()):
                return None
            whole = self.live.whole(span.id, endpoint, request)

        def keep_as_asked(_response: Json) -> None:
            span.request = request  # which is what the agent will ask again, in a replay or another recovery

        return None if whole.missing else LiveRequest(wire.started_anew(whole.request), keep_as_asked)


def owner_of(run: Run) -> int | None:
    """The process that is still at work on a run, if it can be seen from here."""
    root = run.steps[0]
    return None if root.finished else living_pid(root.attributes.get(names.PROCESS))


class Recovery:
    """Recovers one run, while it holds the lock on the run's file."""

    def __init__(
        self,
        run: Run,
        agent: Agent,
        options: ReplayOptions,
        ledger: Ledger,
        results: Mapping[str, Any] | None = None,
        rerun: Collection[str] = (),
    ) -> None:
        root = run.steps[0]
        if run.path is None or names.AGENT_NAME not in root.attributes or IMPORTED_FROM in root.attributes:
            raise CannotReplay(f"Run {run.id} was not recorded by runtape.trace, so it cannot be recovered.")
        recorded = str(root.attributes.get(names.FUNCTION, "")).partition(":")[2]
        if recorded and hasattr(agent, "__wrapped__") and getattr(agent, "__qualname__", recorded) != recorded:
            raise BadOption(f"Run {run.id} is a call of {recorded}, not of {agent.__qualname__}.")
        self._path, self._agent, self._options, self._ledger = run.path, agent, options, ledger
        self._results, self._rerun = results or {}, rerun

    def play(self) -> Played:
        with lock_for_recovery(self._path):
            run, *others = read_file(self._path)  # again, since another recovery may have moved it on
            if others:
                raise CannotReplay(f"{self._path} holds several runs, so a recovery cannot add to it.")
            if run.steps[0].finished and run.steps[0].error is None:
                raise CannotReplay(f"Run {run.id} has finished, so there is nothing to recover.")
            if pid := owner_of(run):
                raise CannotReplay(f"Run {run.id} is still going on, in process {pid}. Wait for it, or end it first.")
            plan = RecoveryPlan(run, self._results, self._rerun)
            if doubts := plan.in_doubt():
                return Played(run, None, None, InDoubt(doubts), ())
            return self._carry_on(run, plan)

    def _carry_on(self, run: Run, plan: RecoveryPlan) -> Played:
        options = self._options if is_replay(run) else replace(self._options, real_memory=True)
        setup = ReplaySetup(run, self._agent, options, self._ledger, run.steps[0])
        arguments, player = setup.arguments(), RecoveryPlayer(setup, plan)
        root = self._reopen(run)
        root.recording.recognise = player.recognise
        value, raised = play_agent(setup, arguments, root, player)
        if failure := player.failure or player.provider_error or self._another_function(run, root, plan):
            del root.attributes[names.PROCESS]  # the run stays unfinished, and is free for another try
            root.write_start()
            return Played(read_file(self._path)[0], None, None, failure, tuple(player.notes.values()))
        if not is_replay(run):
            root.recording.playback = None  # it is exported, and work may outlive it, as with any real run
        root.durable = True
        root.finish(value, raised)
        used = (step for step in plan.tape.steps if plan.tape.is_used(step) and step.span_id not in plan.results)
        notes = (*player.notes.values(), *tape_notes(plan.tape, (step for step in used if not plan.runs_again(step))))
        return Played(read_file(self._path)[0], None if value is NO_RESULT else value, raised, None, notes)

    def _another_function(self, run: Run, root: Root, plan: RecoveryPlan) -> BadOption | None:
        """Gives an error if the agent was not the run's function. A wrapper cannot be told until it has run."""
        recorded = run.steps[0].attributes.get(names.FUNCTION)
        if not (recorded and root.vacant) or any(map(plan.tape.is_used, plan.tape.steps)) or not plan.tape.unplayed():
            return None
        name = getattr(self._agent, "__qualname__", "this function")
        return BadOption(f"Run {run.id} is a call of {recorded}, which {name} did not call. It is still unfinished.")

    def _reopen(self, run: Run) -> Root:
        first = run.steps[0]
        root = Root(first.name, self._path.parent.parent, {ORIGIN: run.metadata[ORIGIN]} if is_replay(run) else {})
        recording = root.recording
        recording.id, recording.recovery, recording.writer = run.id, run.recoveries + 1, RunWriter(self._path)
        recording.counts = Counter(step.kind for step in run.steps)
        recording.writer.go_on()
        root.take_place_of(first)
        root.attributes |= {key: value for key, value in first.attributes.items() if key not in _OF_AN_END}
        root.attributes[names.PROCESS] = this_process()
        root.set_content(names.ARGUMENTS, first.arguments)
        root.set_metadata(run.metadata)
        root.come_under_guards()
        if not root.write_start():
            raise CannotReplay(f"Nothing was run, because {self._path} cannot be written to. Is the disk full?")
        return root
