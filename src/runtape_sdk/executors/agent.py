"""Calls the user's agent with its recorded arguments, whatever kind of function it is."""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from runtape_sdk.capture.bodies import body_of
from runtape_sdk.capture.recording import Span, Within
from runtape_sdk.core.awaiting import CALLERS_LOOP, wait, wait_here
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay, advise
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.rebuilding import Rebuilder
from runtape_sdk.core.run import Run, Step
from runtape_sdk.executors.tape import attribute
from runtape_sdk.store import names

Agent = Callable[..., Any]

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.5


def _qualname(agent: Agent) -> str | None:
    return getattr(getattr(agent, "func", agent), "__qualname__", None)


def calls_of(agent: Agent, run: Run) -> list[Step]:
    """The steps that were recorded as calls of a function of this name."""
    qualname = _qualname(agent)
    return [step for step in run.steps if str(step.attributes.get(names.FUNCTION)).partition(":")[2] == qualname]


def step_of(agent: Agent, run: Run, start: Step) -> Step:
    """The recorded call of this function: the root, unless it was called from within the run."""
    qualname, calls = _qualname(agent), calls_of(agent, run)
    if not calls or calls[0] is run.steps[0]:
        return run.steps[0]
    steps, line = {step.span_id: step for step in run.steps}, [start]
    while (parent := steps.pop(line[-1].parent_id or "", None)) is not None:
        line.append(parent)
    around = [call for call in calls if any(call is step for step in line)]
    if not around and not (start is run.steps[0] and len(calls) == 1):
        ids = ", ".join(call.span_id for call in calls)
        raise BadOption(f"Step {start.span_id} is not within a call of {qualname}. Resume from one that is: {ids}.")
    return (around or calls)[0]


def arguments_for(agent: Agent, step: Step, given: Mapping[str, Any], classes: LoadedClasses) -> inspect.BoundArguments:
    signature = inspect.signature(agent)
    parameters = signature.parameters
    rest = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
    if rest is None and (unknown := [name for name in given if name not in parameters]):
        raise BadOption(
            f"args has {', '.join(unknown)}, and the agent takes only: {', '.join(parameters) or 'nothing'}."
        )
    recorded: Json = step.arguments if step.kind == "agent" and isinstance(step.arguments, dict) else {}
    shape = attribute(step, names.ARGUMENTS_SHAPE) or {}
    shapes = shape.get("parts") or [shape.get("each")] * len(recorded)
    preset = agent.keywords if isinstance(agent, functools.partial) else {}
    values: Json = {}
    rebuilder = Rebuilder(classes, _used)  # one for all, since an argument may be linked to an earlier one
    for (name, stored), its_shape in zip(recorded.items(), shapes, strict=False):
        if name not in given and name not in preset and (name in parameters or rest):
            values[name] = _rebuilt(name, stored, its_shape, rebuilder)
    values |= given
    needed = (
        p for p in parameters.values() if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )
    if missing := [p.name for p in needed if p.name not in values]:
        raise _needs(missing, "the run does not hold")
    bound = signature.bind_partial()
    bound.arguments |= {name: value for name, value in values.items() if name in parameters and name != rest}
    if rest:
        bound.arguments[rest] = {name: value for name, value in values.items() if name not in bound.arguments}
    return bound


def _used(kind: str) -> NoReturn:
    raise CannotReplay(f"The agent used a {kind} in its arguments, which could not be rebuilt. Pass it in args.")


def _rebuilt(name: str, stored: Any, shape: Json | None, rebuilder: Rebuilder) -> Any:
    if kind := _unrecorded(shape):
        raise _needs([name], f"holds an object of type {kind} and so could not be stored")
    try:
        value = rebuilder.value(stored, shape)
        if rebuilder.stand_ins:
            raise CannotReplay(f"it leads to a {min(rebuilder.stand_ins)} that is not rebuilt before it")
        return value
    except CannotReplay as reason:
        raise _needs([name], f"cannot be rebuilt ({reason})") from None


def _unrecorded(shape: Any) -> str | None:
    if isinstance(shape, dict) and shape.get("is") == "unrecorded":
        return str(shape.get("class")).replace(":", ".")
    inner = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return next(filter(None, map(_unrecorded, inner)), None)


def _needs(missing: list[str], why: str) -> CannotReplay:
    example = ", ".join(f"{name!r}: ..." for name in missing)
    problem = CannotReplay(f"The agent needs {' and '.join(missing)}, which {why}.")
    return advise(problem, f" Pass args={{{example}}} (--arg).", "args")


def call_agent(agent: Agent, arguments: inspect.BoundArguments, root: Span, has_stopped: Callable[[], bool]) -> Any:
    """Runs the agent to its end. A generator, or a response that streams one, gives the list of its items."""
    with Within(root):
        result = body_of(agent(*arguments.args, **arguments.kwargs))
        if inspect.isgenerator(result):
            return list(result)
    if not (inspect.isawaitable(result) or inspect.isasyncgen(result)):
        return result
    watched = _watch(result, root, has_stopped)
    # What the caller hands to an async agent may belong to the caller's loop.
    return (wait if CALLERS_LOOP.get() else wait_here)(watched).result()


async def _watch(work: Any, root: Span, has_stopped: Callable[[], bool]) -> "asyncio.Task[Any]":
    """Awaits the agent, and cancels it soon after a stop, since it may be waiting on a task that the stop ended."""

    async def finish() -> Any:
        with Within(root):
            result = work if inspect.isasyncgen(work) else body_of(await work)
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return list(result) if inspect.isgenerator(result) else result

    task, stopped_at = asyncio.ensure_future(finish()), None
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_POLL_SECONDS)
            stopped_at = stopped_at or (time.monotonic() if has_stopped() else None)
            if stopped_at and time.monotonic() - stopped_at > _GRACE_SECONDS:
                task.cancel()
    finally:
        task.cancel()
    return task
