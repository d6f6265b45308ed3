"""A run as the list of its tool calls."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from runtape_sdk.alignment.actions import canonical, deciding_arguments
from runtape_sdk.alignment.observations import Code, code_of
from runtape_sdk.alignment.result import Call
from runtape_sdk.alignment.setting import Setting, request_slots
from runtape_sdk.core.data import Json, JsonPath, get_at
from runtape_sdk.core.linking import Asked, link_tools
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.state_hash import STATE_AFTER

UNKNOWN = Code("no result")


class Origin(NamedTuple):
    """The first result of a run to hold a value."""

    move: "Move"
    path: JsonPath


@dataclass(eq=False)
class Move:
    """One tool call. Reading a track fills in the fields that have defaults."""

    number: int
    step: Step
    asked_by: Step | None
    call: ToolCall
    result: Any
    code: Code
    deciding: Json
    action: str
    """Equal for calls that do the same."""
    shape: str = ""
    """The action, with each id that the run itself created replaced by where it came from."""
    before: str | None = None
    after: str | None = None
    writes: bool = False
    """Whether it had an effect."""
    guessed: bool = False
    """Whether only its name says so."""
    cosmetic: Literal["retries", "thoughts"] | None = None
    flows: dict[str, Origin] = field(default_factory=dict)
    """For each value in its arguments that came from a result, that result."""
    declared: "list[Move] | None" = None
    """The results that it consumes, if its tool says so."""

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def sources(self) -> "list[Move]":
        found = self.declared if self.declared is not None else [origin.move for origin in self.flows.values()]
        return sorted(set(found), key=lambda move: move.number)

    def does_the_same_as(self, other: "Move") -> bool:
        return self.action == other.action or self.shape == other.shape

    def shown(self) -> Call:
        return Call(
            number=self.number,
            span_id=self.step.span_id,
            action=self.call,
            code=self.code.text,
            state=self.after,
            consumed=tuple(str(source.call) for source in self.sources),
        )


@dataclass(eq=False)
class Track:
    run: Run
    setting: Setting
    moves: list[Move]
    start: str | None = None
    """A hash of the state that the run began in."""
    origins: dict[str, Origin] = field(default_factory=dict)

    @property
    def counted(self) -> list[Move]:
        return [move for move in self.moves if move.cosmetic is None]

    @property
    def end(self) -> str | None:
        return self.moves[-1].after if self.moves else self.start


def read_track(run: Run) -> Track:
    setting = Setting(run)
    moves = []
    for number, (step, asked_by, call, result, code) in enumerate(_calls(run), 1):
        deciding = deciding_arguments(call, setting.schemas)
        moves.append(Move(number, step, asked_by, call, result, code, deciding, call.name + canonical(deciding)))
    return Track(run, setting, moves)


_Found = tuple[Step, Step | None, ToolCall, Any, Code]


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
            following = next((s for s in steps[position + 1 :] if s.kind == "model" and s.reply), None)
            found += [(step, step, call, *_answer(call, following)) for call in bare]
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


def _answer(call: ToolCall, following: Step | None) -> tuple[Any, Code]:
    """The result of a tool that is not decorated is on record only in the next request."""
    request, slots = request_slots(following)
    for slot in reversed(slots):
        asked = slot.exchange.call if slot.exchange else None
        if slot.role == "result" and asked and asked.name == call.name:
            same = asked.id == call.id if asked.id and call.id else asked.arguments == call.arguments
            if same:
                result = get_at(request, slot.path)
                return result, code_of(result)
    return None, UNKNOWN
