"""What a search was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.patches.calls import Call, call_of, tool_steps
from runtape_sdk.patches.families import FAMILIES, Family

MOST_EDITS = 3
DEFAULT_REPLAYS = 1000
DEFAULT_AGENT_REPLAYS = 200


@dataclass(frozen=True)
class Options:
    families: dict[str, Family]
    max_edits: int = MOST_EDITS
    good: Sequence[Run] = ()
    truth: Sequence[Call] | None = None
    start: int | None = None
    only: frozenset[int] | None = None
    exact: bool = True
    dry_run: bool = False

    def __post_init__(self) -> None:
        if type(self.max_edits) is not int or not 1 <= self.max_edits <= MOST_EDITS:
            raise BadOption(f"max_edits must be 1, 2 or 3, not {self.max_edits!r}.")


def chosen_families(families: Sequence[str | Family] | str | None) -> dict[str, Family]:
    """By name or as functions. "default" stands for all that are built in."""
    chosen: dict[str, Family] = {}
    given = ["default"] if families is None else families
    for family in [given] if isinstance(given, str) or callable(given) else given:
        if callable(family):
            name = getattr(family, "__name__", type(family).__name__)
            chosen[name if name not in chosen else f"{name} {len(chosen)}"] = family
        elif family == "default":
            chosen |= FAMILIES
        elif family in FAMILIES:
            chosen[family] = FAMILIES[family]
        else:
            raise BadOption(
                f"There is no patch family {family!r}. Give a function, or: default, {', '.join(FAMILIES)}."
            )
    return chosen


def truth_calls(truth: Any) -> list[Call]:
    """From a Run, or a list of ToolCalls, of (name, arguments) pairs, or of objects with `name` and `arguments`."""
    if isinstance(truth, Run):
        return [call_of(step) for step in tool_steps(truth)]
    calls = []
    for item in truth if isinstance(truth, list | tuple) else [None]:
        match item:
            case (
                ToolCall(name=name, arguments=arguments)
                | (str(name), dict(arguments))
                | {"name": str(name), "arguments": dict(arguments)}
                | {"name": str(name), "kwargs": dict(arguments)}
            ):
                calls.append(Call(name, arguments))
            case _:
                raise BadOption(f"truth must be a list of the right calls, each (name, arguments), not {truth!r:.120}.")
    return calls


def position_of(run: Run, step: Step) -> int:
    """The index of the tool call that a step is, lies within, or comes next before."""
    calls = {call.span_id: at for at, call in enumerate(tool_steps(run))}
    inside, position = dict(calls), 0
    for other in run.steps:
        if other.parent_id in inside:
            inside[other.span_id] = inside[other.parent_id]
        if other.span_id == step.span_id:
            return inside.get(other.span_id, position)
        position += other.span_id in calls
    raise BadOption(f"Step {step.span_id} is not in run {run.id}.")


def positions_of(run: Run, only: Sequence[Step | str] | Step | str) -> frozenset[int]:
    found = set()
    for each in [only] if isinstance(only, Step | str) else only:
        if each == "end":
            found.add(len(tool_steps(run)))
            continue
        wanted = each.span_id if isinstance(each, Step) else str(each)
        matches = [step for step in run.steps if step.span_id.startswith(wanted)]
        if len(matches) != 1:
            raise BadOption(f'{wanted!r} matches {len(matches)} steps of run {run.id}. Give a step, its id, or "end".')
        found.add(position_of(run, matches[0]))
    return frozenset(found)
