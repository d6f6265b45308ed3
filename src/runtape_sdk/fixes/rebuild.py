"""The request that today's agent builds at the model call that once went wrong. Nothing is sent, and no tool runs."""

from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.agent_call import Agent
from runtape_sdk.engine.ledger import Ledger
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.rerun import Rerun
from runtape_sdk.engine.script import Script
from runtape_sdk.store import names

_OPTIONS_OF_RESUME = {
    " Pass args=": " As the agent, give a function that supplies it and calls yours.",
    " If it is safe to run": "",
}
"""Advice that a written test has no option for, and what to say instead."""


class _Reached(Exception):
    def __init__(self, request: Json) -> None:
        super().__init__("The request was taken for a regression test.")
        self.request = request


def _take(_format: str, request: Json) -> None:
    raise _Reached(request)


def replay_to_the_end(tape: Run, agent: Agent, *, offline: bool = False) -> Rerun:
    """Making it runs none of the agent's code, and refuses an agent that could not be replayed."""
    if not callable(agent):
        raise BadOption(f"The agent must be a function, not a {type(agent).__name__}.")
    # Hosted tools are refused, or allowed, where the request is sent.
    script = Script(start=tape.steps[-1], before_live=_take, allow_hosted_tools=True, allow_reads=not offline)
    try:
        return Rerun(tape, agent, script, Ledger(Budget(samples=0)))
    except CannotReplay as error:
        for option, instead in _OPTIONS_OF_RESUME.items():
            problem, is_advised, _ = str(error).partition(option)
            if is_advised:
                raise CannotReplay(problem + instead) from None
        raise


def todays_call(tape: Run, agent: Agent, *, offline: bool) -> Point:
    played = replay_to_the_end(tape, agent, offline=offline).play()
    if isinstance(played.failure, KeyboardInterrupt):
        raise played.failure
    if not isinstance(played.failure, _Reached):
        problem = played.failure or played.exception
        what = f"stopped with {type(problem).__name__}: {problem}" if problem else "returned"
        raise CannotReplay(f"Before it came to the model call under test, the agent {what}") from played.exception
    live = next(s for s in played.run.steps if s.kind == "model" and s.attributes.get(names.SOURCE) == "live")
    point = lone_call(live, played.failure.request)
    recorded = Point(tape, tape.steps[-1])
    came_before, come_before = (sum(s.kind == "model" for s in run.steps) - 1 for run in (tape, played.run))
    if come_before < came_before and point.endpoint.format != recorded.endpoint.format:
        raise CannotReplay(
            f"The run was recorded on {recorded.endpoint.format}, and this agent calls {point.endpoint.format}. "
            "Record the bug's case again with today's agent, and write the test again."
        )
    before, now = (p.wire.tool_schemas(p.step.arguments or {}).keys() for p in (recorded, point))
    if before and not before & now:  # sampling some other call would pass, and prove nothing
        raise CannotReplay(
            "At the place of the model call under test, the agent now makes one that offers none of the same tools. "
            "Record the bug's case again with today's agent, and write the test again."
        )
    return point


def lone_call(step: Step, request: Json) -> Point:
    """The step with a request that stands by itself, apart from its run."""
    lone = Step(
        span_id=step.span_id,
        kind="model",
        name=str(request.get("model", step.name)),
        given=request,
        endpoint=step.endpoint,
        usage=step.usage,
        attributes={key: value for key, value in step.attributes.items() if key == names.PROVIDER},
    )
    return Point(Run(id=lone.span_id, name=lone.name, steps=(lone,)), lone)
