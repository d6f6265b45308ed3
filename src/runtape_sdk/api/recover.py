"""Lists the runs that did not finish, and carries one on from its tape."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from rich.console import RenderableType

from runtape_sdk.api.base import checked_mappings, checked_names
from runtape_sdk.api.store import load
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.errors import BadOption, CannotReplay, UnreadableFile
from runtape_sdk.core.recovered import Recovered
from runtape_sdk.core.resumed import ReplayMiss, is_replay
from runtape_sdk.core.run import Run
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import Agent
from runtape_sdk.executors.options import ReplayOptions
from runtape_sdk.executors.recovery import Recovery, owner_of
from runtape_sdk.report.runs import render_recovered
from runtape_sdk.report.terminal import plain_text
from runtape_sdk.store.catalog import Source, unfinished_files
from runtape_sdk.store.folder import runs_folder, store_root
from runtape_sdk.store.native import IMPORTED_FROM


class RecoveredRun(Recovered):
    """The whole run, with the agent's `value` or `exception`. Each step's `recovery` says which process made it."""

    def __rich__(self) -> RenderableType:
        return render_recovered(self)

    def __repr__(self) -> str:
        return plain_text(self.__rich__())

    __str__ = __repr__


def unfinished() -> list[Run]:
    """List the store's runs that have no end, and no process at work on them that can be seen from here.

    Oldest first.
    """
    found = []
    for path in unfinished_files():
        with suppress(UnreadableFile):  # one bad file must not hide the others
            found.append(load(path))
    return [run for run in found if owner_of(run) is None and IMPORTED_FROM not in run.steps[0].attributes]


def recover(
    run: Run | Source,
    agent: Agent,
    *,
    args: Mapping[str, Any] | None = None,
    results: Mapping[str, Any] | None = None,
    rerun: Collection[str] = (),
    live_tools: Collection[str] = (),
    strict: bool = True,
) -> RecoveredRun:
    """Continue a run that was killed or that failed. Finished steps come from its tape, and the rest really happens.

    A last model call that failed is sent again, so a run can continue after an outage or with a larger budget. The
    agent's policy and budget hold, and what was spent before the crash counts. The recovery appends to the run's own
    file, so the run keeps its id and can be recovered again. A conversation that a provider holds keeps a reply that
    the crash lost.

    Args:
        run: The run, its id or its path.
        agent: The function that the run was a call of.
        args: The agent's arguments that could not be stored, by name.
        results: By step id, the result or exception of an unfinished call that did take effect.
        rerun: The ids of steps to run again: a call that did not take effect, or a tool whose recorded error or
            redacted result should not be used. Steps that had finished inside it still come from the tape.
        live_tools: Tools that may run whenever the tape cannot answer for them.
        strict: Whether a request that differs from the recorded one stops the recovery.

    Raises:
        InDoubt: A mutating call has no end. Nothing was run.
        CannotReplay: The run's process is alive, its file is damaged, imported or outside the store, the agent lacks
            the policy that the run had, or a real tool would get a redacted secret. The message says what to do.
    """
    if not callable(agent):
        raise BadOption(f"recover takes the run and then the agent's function, not {agent!r:.80}.")
    checked_mappings(args=args, results=results)
    run = run if isinstance(run, Run) else load(run)
    if is_replay(run):
        raise CannotReplay(f"Run {run.id} is a replay, and a recovery would give it real tools. Resume it instead.")
    if run.path and run.path.parent.resolve() != runs_folder(store_root()).resolve():
        raise CannotReplay(
            f"{run.path} is not in your store, and a recovery really runs the tools that the file asks for. "
            "If the run is your own, set RUNTAPE_DIR to the store that holds it."
        )
    script = ReplayOptions(strict=strict, args=args or {}, live_tools=checked_names("live_tools", live_tools))
    played = Recovery(run, agent, script, Ledger(Budget()), results, checked_names("rerun", rerun)).play()
    if isinstance(played.failure, ReplayMiss):
        played.failure.run = played.run
    if played.failure:
        raise played.failure
    return RecoveredRun(**dict(played.run), value=played.value, exception=played.exception, notes=played.notes)


recover_async = awaitable(recover)
