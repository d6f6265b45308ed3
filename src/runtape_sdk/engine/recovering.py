"""Carries on a run whose process has died, in the run's own file. So a recovery that is killed needs nothing new."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from runtape_sdk.capture.recording import NO_RESULT
from runtape_sdk.core.data import compact
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.redaction import PLACEHOLDER
from runtape_sdk.core.resumed import ORIGIN, is_replay
from runtape_sdk.core.run import Run
from runtape_sdk.engine.aftermath import Aftermath
from runtape_sdk.engine.agent_call import Agent, arguments_for
from runtape_sdk.engine.awaiting import CANCEL
from runtape_sdk.engine.interception import Interception, refuse_missing_seams
from runtape_sdk.engine.ledger import Ledger
from runtape_sdk.engine.live_calls import LiveCalls
from runtape_sdk.engine.live_edits import LiveEdits
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.reach import reach_of
from runtape_sdk.engine.recovery_player import RecoveryPlayer
from runtape_sdk.engine.rerun import Played, Root, play_agent
from runtape_sdk.engine.script import Script
from runtape_sdk.store import names
from runtape_sdk.store.custody import sole_custody
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.liveness import living_pid, this_process
from runtape_sdk.store.native import IMPORTED_FROM
from runtape_sdk.store.writer import RunWriter

_OF_AN_END = (names.OPERATION, names.ERROR_TYPE, names.FAILURE, names.SPENT, names.MODEL_CALLS, names.TOOL_CALLS)


def owner_of(run: Run) -> int | None:
    """The process that is still at work on a run, if it can be seen from here."""
    root = run.steps[0]
    return None if root.finished else living_pid(root.attributes.get(names.PROCESS))


class Recovery:
    def __init__(
        self,
        run: Run,
        agent: Agent,
        script: Script,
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
        self._path, self._agent, self._script, self._ledger = run.path, agent, script, ledger
        self._results, self._rerun = results or {}, rerun
        self._cancel = CANCEL.get() or threading.Event()

    def play(self) -> Played:
        with sole_custody(self._path):
            run, *others = read_file(self._path)  # again, since another recovery may have moved it on
            if others:
                raise CannotReplay(f"{self._path} holds several runs, so a recovery cannot add to it.")
            if run.steps[0].finished and run.steps[0].error is None:
                raise CannotReplay(f"Run {run.id} has finished, so there is nothing to recover.")
            if pid := owner_of(run):
                raise CannotReplay(f"Run {run.id} is still going on, in process {pid}. Wait for it, or end it first.")
            left = Aftermath(run, self._results, self._rerun)
            if doubts := left.in_doubt():
                return Played(run, None, None, InDoubt(doubts), ())
            return self._carry_on(run, left)

    def _carry_on(self, run: Run, left: Aftermath) -> Played:
        refuse_missing_seams()
        script, reach = self._script, reach_of(self._agent, self._script.args.values())
        classes = LoadedClasses(reach.classes)
        arguments = arguments_for(self._agent, run.steps[0], script.args, classes)
        live = LiveCalls(run, script, LiveEdits(script.interventions, Point(run, run.steps[0])), self._ledger)
        player = RecoveryPlayer(script, left, Interception(run, reach, script.live_tools), live, classes, self._cancel)
        root = self._reopen(run)
        root.recording.recognise = player.recognise
        value, raised = play_agent(self._agent, arguments, root, player, script)
        if failure := player.failure or player.provider_error or self._another_function(run, root, left):
            del root.attributes[names.PROCESS]  # the run stays unfinished, and is free for another try
            root.write_start()
            return Played(read_file(self._path)[0], None, None, failure, tuple(player.notes.values()))
        if not is_replay(run):
            root.recording.playback = None  # it is exported, and work may outlive it, as with any real run
        root.durable = True
        root.finish(value, raised)
        notes = (*player.notes.values(), *_notes(left))
        return Played(read_file(self._path)[0], None if value is NO_RESULT else value, raised, None, notes)

    def _another_function(self, run: Run, root: Root, left: Aftermath) -> BadOption | None:
        """A wrapper cannot be told from a wrong function until it has run. The latter must not end the run."""
        recorded = run.steps[0].attributes.get(names.FUNCTION)
        if not (recorded and root.vacant) or any(map(left.tape.is_used, left.tape.steps)) or not left.tape.unplayed():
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


def _notes(left: Aftermath) -> list[str]:
    tape, notes = left.tape, []
    if unplayed := tape.unplayed():
        notes.append(f"The agent left out {len(unplayed)} of the recorded calls, such as: {unplayed[0]}")
    served = [step for step in tape.steps if tape.is_used(step) and step.redacted and not left.runs_again(step)]
    if PLACEHOLDER.search(compact([step.result for step in served if step.span_id not in left.results])):
        notes.append("The tape was redacted: the agent got placeholders where the run had secrets.")
    return notes
