"""Defines the edits to a list of calls, applies them, and builds a Run from the calls as they were played.

`at` always counts the recorded calls, from 0, so that edits combine in any order.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from runtape_sdk.analysis.calls import leaves
from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes
from runtape_sdk.core.run import Run, Step
from runtape_sdk.features.patch.calls import CallResult, ReplayCall, call_positions

Kind = Literal["delete", "change", "replace", "insert", "move"]
APPEND = -1
"""As the last key of a path: a new item at the end of that list."""


class _ArgumentMark(Enum):
    REMOVE = "remove"


REMOVE = _ArgumentMark.REMOVE
"""As a new value: take that key or list item out."""


@dataclass(frozen=True, eq=False)
class Edit:
    """One edit of the recorded calls, which are counted from 0.

    Make it with `delete`, `change`, `replace`, `insert` or `move`.
    """

    kind: Kind
    at: int
    call: ReplayCall | None = None
    changes: Mapping[JsonPath, Any] = field(default_factory=dict)
    to: int = 0
    onward: bool = False
    family: str = ""

    @classmethod
    def delete(cls, at: int) -> Self:
        """Drop the call at `at`."""
        return cls("delete", at)

    @classmethod
    def change(cls, at: int, changes: Mapping[Any, Any], *, onward: bool = False) -> Self:
        """Set arguments, each given by its name or its path. With `onward`, later calls follow the new values."""
        paths = {(path,) if isinstance(path, str) else tuple(path): value for path, value in changes.items()}
        return cls("change", at, changes=paths, onward=onward)

    @classmethod
    def replace(cls, at: int, name: str, arguments: Json) -> Self:
        """Make another call in place of the one at `at`."""
        return cls("replace", at, ReplayCall(name, arguments))

    @classmethod
    def insert(cls, at: int, name: str, arguments: Json) -> Self:
        """Add a call before the one at `at`, or at the end if that is the number of calls."""
        return cls("insert", at, ReplayCall(name, arguments))

    @classmethod
    def move(cls, at: int, to: int) -> Self:
        """Move the call at `at` to just before the one at `to`, or to the end."""
        return cls("move", at, to=to)

    @cached_property
    def key(self) -> str:
        what = self.call.key if self.call else json.dumps(list(self.changes.items()), default=repr)
        return f"{self.kind} {self.at} {self.to} {self.onward} {what}"

    def clashes(self, other: "Edit") -> bool:
        if self.kind == other.kind == "insert":
            return self.call == other.call
        if self.at != other.at or "insert" in (self.kind, other.kind):
            return False
        if self.kind == other.kind == "change":
            return self.key == other.key or any(
                (a[: len(b)] == b or b[: len(a)] == a) and not (a == b and a[-1] == APPEND)
                for a in self.changes
                for b in other.changes
            )
        return {self.kind, other.kind} not in ({"move", "change"}, {"move", "replace"})


Edits = tuple[Edit, ...]


class Proposal(NamedTuple):
    """Edits to be tried together. `chance`, from 0 to 1, is a guess that they mend the run, and sets the order."""

    edits: tuple[Edit, ...]
    chance: float = 0.05


class Planned(NamedTuple):
    """A call in a patched run."""

    origin: int | None
    """The recorded call that it comes from."""
    call: ReplayCall
    edits: tuple[Edit, ...] = ()


def plan(calls: Sequence[ReplayCall], edits: Sequence[Edit]) -> list[Planned]:
    slots: list[Planned | None] = [Planned(at, call) for at, call in enumerate(calls)]
    arrivals: dict[int, list[Planned]] = {}
    for at in dict.fromkeys(edit.at for edit in edits):
        here = tuple(edit for edit in edits if edit.at == at and edit.kind != "insert")
        if not here:
            continue
        call = next((edit.call for edit in here if edit.call), calls[at])
        if changes := [change for edit in here for change in edit.changes.items()]:
            call = ReplayCall(call.name, changed(call.arguments, changes))
        slots[at] = None if here[0].kind == "delete" else Planned(at, call, here)
    for edit in edits:
        if edit.kind == "insert" and edit.call:
            arrivals.setdefault(edit.at, []).append(Planned(None, edit.call, (edit,)))
        elif edit.kind == "move" and (moved := slots[edit.at]):
            arrivals.setdefault(edit.to, []).append(moved)
            slots[edit.at] = None
    planned: list[Planned] = []
    for at, slot in enumerate([*slots, None]):
        planned += arrivals.get(at, ())
        if slot:
            planned.append(slot)
    return planned


def changed(arguments: Json, changes: Sequence[tuple[JsonPath, Any]]) -> Json:
    """Values are set first and items removed last, so that every path means what it meant in the recorded call."""
    result: Json = with_changes(arguments, {p: v for p, v in changes if v is not REMOVE and p[-1] != APPEND})
    for path, value in changes:
        if path[-1] == APPEND:
            result = with_changes(result, {path[:-1]: [*get_at(result, path[:-1]), value]})
    gone = [path for path, value in changes if value is REMOVE]
    for path in sorted(gone, key=lambda p: (len(p), p[-1] if isinstance(p[-1], int) else 0), reverse=True):
        holder = get_at(result, path[:-1]).copy()
        del holder[path[-1]]
        result = with_changes(result, {path[:-1]: holder}) if path[:-1] else holder
    return result


def renamed(edit: Edit, recorded: ReplayCall) -> dict[Any, Any]:
    """The old and new values of an edit that later calls follow."""
    old = dict(leaves(recorded.arguments))
    return {old[path]: new for path, new in edit.changes.items() if path in old and isinstance(new, str | int)}


class PlayedCall(NamedTuple):
    """A call in a replay, and what came of it."""

    origin: int | None
    call: ReplayCall
    edits: tuple[Edit, ...]
    answer: CallResult
    wrote: bool
    """Whether the state changed."""
    complaint: str | None
    """The tool's error, if it turned the call down."""


class RunBuilder:
    """The replay's tool steps, among the recorded agent and model steps, which stay as they were."""

    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self._run, self._steps = run, steps
        self._around: list[list[Step]] = []
        self._within: list[list[Step]] = [[] for _ in steps]
        self._unedited: dict[int, tuple[CallResult, ReplayCall, Step]] = {}

    def __call__(self, played: Sequence[PlayedCall]) -> Run:
        if not self._around:
            self._sort_steps()
        steps, reached = [*self._around[0]], 0
        for number, step in enumerate(played):
            if step.origin is not None and not any(edit.kind == "move" for edit in step.edits):
                steps += (other for group in self._around[reached + 1 : step.origin + 1] for other in group)
                reached = step.origin
            steps.append(self._tool_step(step, number))
            if step.origin is not None and not step.edits:
                steps += self._within[step.origin]
        rest = [other for group in self._around[reached + 1 :] for other in group]
        return Run(id=self._run.id, name=self._run.name, steps=(*steps, *rest), metadata=self._run.metadata)

    def _sort_steps(self) -> None:
        """A step belongs to one run, so these are copies."""
        self._around = [[]]
        outer = call_positions(self._run)
        for step in self._run.steps:
            if step.parent_id in outer:
                self._within[outer[step.span_id]].append(copy_of(step))
            elif step.span_id in outer:
                self._around.append([])
            else:
                self._around[-1].append(copy_of(step))

    def _tool_step(self, played: PlayedCall, number: int) -> Step:
        origin, call, answer = played.origin, played.call, played.answer
        if origin is not None and (kept := self._unedited.get(origin)) and kept[0] is answer and kept[1] is call:
            return kept[2]
        fields = {"name": call.name, "given": call.arguments, "result": answer.result, "error": answer.error}
        if origin is None:
            root = self._around[0][0].span_id if self._around[0] else None
            return Step(span_id=f"{number + 1:016x}", parent_id=root, kind="tool", mutates=played.wrote, **fields)
        step = copy_of(self._steps[origin], **fields)
        self._unedited[origin] = answer, call, step
        return step


def copy_of(step: Step, **changes: Any) -> Step:
    return Step(**(step.__dict__ | changes))
