"""What a replay says when a call is not on the tape."""

from typing import Any

from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.core.run import Step
from runtape_sdk.engine.tape import Nearest

_MOST_LINES = 8
_LOOSELY = "To give the recorded reply all the same, pass strict=False (--no-strict)."


def tool_miss(name: str, arguments: Any, nearest: Nearest | None) -> ReplayMiss:
    if nearest is None:
        found = "The run has no tool calls."
    elif nearest.differences:
        found = _shown(nearest)
    else:
        found = f"It was recorded, as step {nearest.step.span_id}, but not this often or not from this place."
    message = f"The agent called {ToolCall.parse(name, arguments)}, which is not on the tape.\n{found}\n{_ways(name)}"
    return ReplayMiss(message, *(nearest or ()))


def in_doubt(step: Step) -> ReplayMiss:
    what = f"The end of this call is not on the tape, so whether it took effect is not known:\n  {step}"
    return ReplayMiss(f"{what}\n{_ways(step.name) if step.kind == 'tool' else 'Resume from that step.'}", step)


def model_miss(nearest: Nearest | None, *, live: bool) -> ReplayMiss:
    if nearest is None:
        return ReplayMiss(
            "The agent made a model call that is not on the tape: no recorded call is left for it.\n"
            "To let the model go on, resume from a step with live=True."
        )
    advice = _LOOSELY + ("" if live else " To ask the model, resume from that step with live=True.")
    return ReplayMiss(f"The agent made a model call that is not on the tape.\n{_shown(nearest)}\n{advice}", *nearest)


def changed_call(name: str, arguments: Any, nearest: Nearest | None) -> ReplayMiss:
    """In a recovery."""
    what = f"{ToolCall.parse(name, arguments)} was not run: it may be a call that has already happened."
    advice = (
        "Get ids, times and random values from a tool, so that they come from the tape. "
        f"If it is safe to run, pass live_tools=[{name!r}] (--live-tool)."
    )
    return ReplayMiss("\n".join([what, *([_shown(nearest)] if nearest else []), advice]), *(nearest or ()))


def changed_request(nearest: Nearest) -> ReplayMiss:
    """In a recovery."""
    return ReplayMiss(
        f"The agent's request is not the one that it made before.\n{_shown(nearest)}\n{_LOOSELY}", *nearest
    )


def _shown(nearest: Nearest) -> str:
    lines = list(nearest.differences[:_MOST_LINES])
    if more := len(nearest.differences) - len(lines):
        lines.append(f"and {more} more")
    return "\n".join([f"The nearest recorded call:\n  {nearest.step}\nThe difference:", *(f"  {x}" for x in lines)])


def _ways(name: str) -> str:
    return f"Answer it with stubs={{{name!r}: ...}} (--stub), or let it run with live_tools=[{name!r}] (--live-tool)."
