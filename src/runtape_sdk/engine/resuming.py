"""The simplest experiment on a whole run: replay it once."""

import difflib
from contextlib import suppress

from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.core.resumed import ReplayMiss, Resumed
from runtape_sdk.core.run_interventions import ReplaceResult
from runtape_sdk.engine.agent_call import Agent
from runtape_sdk.engine.engine import Progress, Stopped
from runtape_sdk.engine.inline import InlineEngine
from runtape_sdk.engine.live_calls import OutOfBudget, cost_of
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.rerun import Rerun
from runtape_sdk.engine.script import Script


def resume_run(
    point: Point, agent: Agent, script: Script, budget: Budget, *, dry_run: bool, progress: Progress | None
) -> Resumed:
    with InlineEngine(budget, cache=False, progress=progress, in_callers_context=True) as engine:
        trial = Rerun(point.run, agent, script, engine.ledger)
        _refuse_unknown_targets(trial, script)
        notes = _decided_on_tape(point, script)
        unplayed = Resumed(id="", name=point.run.name, steps=(), origin=trial.origin, notes=notes)
        if dry_run:
            return unplayed.model_copy(update={"dry_run": True, "bill": _estimate(trial, script)})
        engine.stage, results = "replaying", []
        with suppress(Stopped):
            results = engine.sample([(trial, 1)])[0]
        bill = engine.bill
    if not results:
        return unplayed.model_copy(update={"stopped": engine.stopped, "bill": bill})
    played, stopped = results[0], None
    if isinstance(played.failure, OutOfBudget):
        stopped, notes = StopReason.BUDGET, (*notes, str(played.failure))
    elif isinstance(played.failure, KeyboardInterrupt):
        stopped = StopReason.INTERRUPTED
    resumed = Resumed(
        **dict(played.run),
        origin=trial.origin,
        value=played.value,
        exception=played.exception,
        bill=bill,
        stopped=stopped,
        notes=(*notes, *played.notes),
    )
    if played.failure is None or stopped:
        return resumed
    if isinstance(played.failure, ReplayMiss):
        played.failure.run = resumed
    played.failure.add_note(f"The replay so far is run {resumed.id}. It paid for {bill.samples} live replies.")
    raise played.failure


def _refuse_unknown_targets(trial: Rerun, script: Script) -> None:
    tape = trial.tape
    known = {step.name for step in tape.tools} | trial.reach.decorated
    for edit in script.interventions:
        if not isinstance(edit, ReplaceResult):
            continue
        if edit.step is not None and (count := sum(s.span_id.startswith(edit.step) for s in tape.tools)) != 1:
            raise BadOption(f"{edit.step!r} must name one tool step of this run, and it fits {count}.")
        if edit.tool is not None and edit.tool not in known:
            near = difflib.get_close_matches(edit.tool, known, 5, 0)
            raise BadOption(f"This run has no tool named {edit.tool!r}. The nearest: {', '.join(near) or 'none'}.")


def _decided_on_tape(point: Point, script: Script) -> tuple[str, ...]:
    """Someone who edits the prompt at a tool step may well expect that very call to change."""
    if point.step.kind == "tool" and not all(isinstance(edit, ReplaceResult) for edit in script.interventions):
        with suppress(CannotReplay):
            asked = point.model_step.span_id
            return (
                f"The call to {point.step.name} comes from the tape. To have it decided again, resume from {asked}.",
            )
    return ()


def _estimate(trial: Rerun, script: Script) -> Bill:
    """As if the run went as it did."""
    options = {edit.name: edit.value for edit in script.interventions if isinstance(edit, SetOption)}
    steps = trial.recorded_live_calls()
    costs = [cost_of(s.endpoint, (s.arguments or {}) | options, s.usage) for s in steps if s.endpoint]
    priced = [cost.money for cost in costs if cost.money is not None]
    return Bill(
        replays=1,
        samples=len(costs),
        requests=len(costs),
        input_tokens=sum(cost.usage.input_tokens for cost in costs),
        output_tokens=sum(cost.usage.output_tokens for cost in costs),
        tokens_estimated=bool(costs),
        money=sum(priced) if costs and len(priced) == len(costs) else None,
    )
