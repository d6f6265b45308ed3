"""Reads a run for a diff: what it was given, and its tool calls, each reduced to what it does and how it came out."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from runtape_sdk.analysis.calls import (
    ResultCode,
    code_of,
    is_id,
    last_name,
    leaves,
    name_words,
    request_parts,
    result_in_history,
    tool_schemas,
)
from runtape_sdk.analysis.flows import token
from runtape_sdk.core.data import Json, JsonPath, compact, shorten
from runtape_sdk.core.linking import Asked, link_tools
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.state_hash import STATE_AFTER
from runtape_sdk.features.diff.results import ComparedCall
from runtape_sdk.wire.base import Role

_EXCERPT = 60
UNKNOWN = ResultCode("no result")
_PER_CALL = re.compile(r"(tool_)?call_id|trace_id|span_id|correlation_id|idempotency_key|nonce")


def texts(step: Step | None, *roles: Role) -> list[str]:
    return [str(value) for slot, value in request_parts(step) if slot.role in roles]


class RunSetting:
    """What a run was given: its task, model, prompt and tools."""

    def __init__(self, run: Run) -> None:
        calls = [step for step in run.steps if step.kind == "model"]
        first = calls[0] if calls else None
        given = run.steps[0].arguments if run.steps and run.steps[0].kind == "agent" else None
        self.task = "\n".join(texts(first, "user")) or (compact(given) if given else "")
        self.models = sorted({step.name for step in calls})
        self.prompt = "\n".join(texts(first, "system"))
        self.descriptions = sorted(texts(first, "description"))
        self.schemas: dict[str, Json] = {}
        # Tools can change along a run, as at a handoff. Only the first ones are compared.
        self.offered = tool_schemas(first)
        for step in calls:
            if step.reply and any(call.name not in self.schemas for call in step.reply.calls):
                self.schemas |= {call.name: {} for call in step.reply.calls} | self.schemas | tool_schemas(step)


def mismatches(good: RunSetting, bad: RunSetting) -> Iterator[tuple[str, str]]:
    """Each thing that the two runs were not given alike, and how it differs."""
    if good.task != bad.task:
        yield "task", _parting(good.task, bad.task)
    if good.models and bad.models:
        if good.models != bad.models:
            yield "model", f"good has {', '.join(good.models)}, and bad has {', '.join(bad.models)}"
        if good.prompt != bad.prompt:
            yield "prompt", _parting(good.prompt, bad.prompt)
        if changes := _tool_changes(good, bad):
            yield "set of tools", changes


def _tool_changes(good: RunSetting, bad: RunSetting) -> str:
    groups: dict[str, Any] = {
        "only good has": good.offered.keys() - bad.offered.keys(),
        "only bad has": bad.offered.keys() - good.offered.keys(),
        "the parameters differ for": {n for n, schema in good.offered.items() if bad.offered.get(n, schema) != schema},
    }
    changes = "; ".join(f"{words} {', '.join(sorted(names))}" for words, names in groups.items() if names)
    if changes or good.descriptions == bad.descriptions:
        return changes
    return _parting("\n".join(good.descriptions), "\n".join(bad.descriptions))


def _parting(good: str, bad: str) -> str:
    """Both texts, from a little before the place where they part."""
    start = max(0, len(os.path.commonprefix([good, bad])) - _EXCERPT // 3)  # noqa: RUF071
    one, other = (("…" if start else "") + shorten(text[start:], _EXCERPT) for text in (good, bad))
    return f"good has {one!r}, and bad has {other!r}"


def deciding_arguments(call: ToolCall, schemas: dict[str, Json]) -> Json:
    """Without prose, ids of the call itself, and arguments that have their default."""
    if call.malformed is not None:
        return {"(malformed)": call.malformed}
    properties = schemas.get(call.name, {}).get("properties")
    described = properties if isinstance(properties, dict) else {}
    defaults = {name: part.get("default") for name, part in described.items() if isinstance(part, dict)}
    return {
        name: value
        for name, value in CallPattern(call, schemas).arguments.items()
        if canonical(value) != canonical(defaults.get(name)) and not _PER_CALL.fullmatch("_".join(name_words(name)))
    }


def canonical(value: Any, scalar: Callable[[Any], str] = token) -> str:
    """Equal for values that mean the same. As everywhere in the SDK, the order of a list does not count."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key!r}:{canonical(item, scalar)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(sorted(canonical(item, scalar) for item in value)) + "]"
    return "null" if value is None else repr(scalar(value))


def named_scalars(arguments: Json) -> list[tuple[str, Any]]:
    """Each string and number, with the nearest key above it."""
    return [(last_name(path), value) for path, value in leaves(arguments) if not isinstance(value, bool | None)]


class FirstResult(NamedTuple):
    """The first result of a run to hold a value."""

    action: "Action"
    path: JsonPath


@dataclass(eq=False)
class Action:
    """One tool call. Reading a trajectory fills in the fields that have defaults."""

    number: int
    step: Step
    asked_by: Step | None
    call: ToolCall
    result: Any
    code: ResultCode
    deciding: Json
    key: str
    """Equal for calls that do the same."""
    free_text: Sequence[str] = ()
    """The names of the arguments that a model could reword."""
    shape: str = ""
    """The key, with each id that the run itself created replaced by where it came from."""
    before: str | None = None
    after: str | None = None
    writes: bool = False
    """Whether it had an effect."""
    guessed: bool = False
    """Whether only its name says so."""
    transient: bool = False
    """Whether it failed on record and works in the environment, as after a timeout. A replay leaves it out."""
    cosmetic: Literal["retries", "thoughts"] | None = None
    flows: dict[str, FirstResult] = field(default_factory=dict)
    """For each value in its arguments that came from a result, that result."""
    declared: "list[Action] | None" = None
    """The results that it consumes, if its tool says so."""

    @property
    def tool(self) -> str:
        return self.call.name

    @cached_property
    def values(self) -> set[tuple[str, str]]:
        """The name and the token of each value in the arguments that decide."""
        return {(name, token(value)) for name, value in named_scalars(self.deciding)}

    @cached_property
    def ids(self) -> set[str]:
        """The token of each id in the arguments that decide."""
        return {token(value) for name, value in named_scalars(self.deciding) if is_id(value, name)}

    @property
    def sources(self) -> "list[Action]":
        found = self.declared if self.declared is not None else [origin.action for origin in self.flows.values()]
        return sorted(set(found), key=lambda action: action.number)

    def does_the_same_as(self, other: "Action") -> bool:
        return self.key == other.key or self.shape == other.shape

    def shown(self) -> ComparedCall:
        return ComparedCall(
            number=self.number,
            span_id=self.step.span_id,
            action=self.call,
            code=self.code.text,
            state=self.after,
            consumed=tuple(str(source.call) for source in self.sources),
        )


@dataclass(eq=False)
class Trajectory:
    run: Run
    setting: RunSetting
    actions: list[Action]
    start: str | None = None
    """A hash of the state that the run began in."""
    origins: dict[str, FirstResult] = field(default_factory=dict)

    @property
    def counted(self) -> list[Action]:
        return [action for action in self.actions if action.cosmetic is None]

    @property
    def end(self) -> str | None:
        return self.actions[-1].after if self.actions else self.start


def read_trajectory(run: Run) -> Trajectory:
    setting = RunSetting(run)
    actions = []
    for number, (step, asked_by, call, result, code) in enumerate(_calls(run), 1):
        deciding = deciding_arguments(call, setting.schemas)
        key, free_text = call.name + canonical(deciding), CallPattern(call, setting.schemas).ignored
        actions.append(Action(number, step, asked_by, call, result, code, deciding, key, free_text))
    return Trajectory(run, setting, actions)


_Found = tuple[Step, Step | None, ToolCall, Any, ResultCode]


def _calls(run: Run) -> list[_Found]:
    links = link_tools(run)
    carried_out = {id(asked.call) for asked in links.values()}
    acting = _acting_tools(run, links)
    # A hook's hash is taken as a tool ends, so tools that overlap are put in the order of their ends.
    hooked = any(STATE_AFTER in step.attributes for step in run.steps)
    steps = sorted(run.steps, key=lambda step: step.ended_ns or step.started_ns) if hooked else list(run.steps)
    found: list[_Found] = []
    for position, step in enumerate(steps):
        if step.span_id in acting:
            asked = links.get(step.span_id)
            call = ToolCall.parse(step.name, step.arguments, step.call_id or (asked.call.id if asked else None))
            code = code_of(step.result, step.error) if step.finished else UNKNOWN
            found.append((step, asked.step if asked else None, call, step.result, code))
        elif step.reply and (bare := [call for call in step.reply.calls if id(call) not in carried_out]):
            for call in bare:
                result = result_in_history(call, steps[position + 1 :])
                found.append((step, step, call, result, UNKNOWN if result is None else code_of(result)))
    return found


def _acting_tools(run: Run, links: dict[str, Asked]) -> set[str]:
    """A tool's own helpers are part of it. A tool that is a whole agent gives way to the calls of that agent."""
    by_id = {step.span_id: step for step in run.steps}
    acting: set[str] = set()
    for step in (step for step in run.steps if step.kind == "tool"):
        above: set[str] = set()
        parent = by_id.get(step.parent_id or "")
        while parent is not None and parent.span_id not in above:
            above.add(parent.span_id)
            parent = by_id.get(parent.parent_id or "")
        if step.span_id in links or not above & acting:
            acting -= above
            acting.add(step.span_id)
    return acting
