"""Edits to a list of calls. `at` always counts the recorded calls, from 0, so that edits combine in any order."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes
from runtape_sdk.patches.calls import Call, leaves

Kind = Literal["delete", "change", "replace", "insert", "move"]
APPEND = -1
"""As the last key of a path: a new item at the end of that list."""


class _Mark(Enum):
    REMOVE = "remove"


REMOVE = _Mark.REMOVE
"""As a new value: take that key or list item out."""


@dataclass(frozen=True, eq=False)
class Edit:
    """One edit. Make it with `delete`, `change`, `replace`, `insert` or `move`."""

    kind: Kind
    at: int
    call: Call | None = None
    changes: Mapping[JsonPath, Any] = field(default_factory=dict)
    to: int = 0
    onward: bool = False
    family: str = ""

    @classmethod
    def delete(cls, at: int) -> Self:
        return cls("delete", at)

    @classmethod
    def change(cls, at: int, changes: Mapping[Any, Any], *, onward: bool = False) -> Self:
        """Set arguments, each given by its name or its path. With `onward`, later calls follow the new values."""
        paths = {(path,) if isinstance(path, str) else tuple(path): value for path, value in changes.items()}
        return cls("change", at, changes=paths, onward=onward)

    @classmethod
    def replace(cls, at: int, name: str, arguments: Json) -> Self:
        return cls("replace", at, Call(name, arguments))

    @classmethod
    def insert(cls, at: int, name: str, arguments: Json) -> Self:
        """Before the call at `at`, or at the end if that is the number of calls."""
        return cls("insert", at, Call(name, arguments))

    @classmethod
    def move(cls, at: int, to: int) -> Self:
        """To just before the call at `to`, or to the end."""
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


class Proposal(NamedTuple):
    """Edits to be tried together. `chance`, from 0 to 1, is a guess that they mend the run, and sets the order."""

    edits: tuple[Edit, ...]
    chance: float = 0.05


class Planned(NamedTuple):
    """A call in a patched run."""

    origin: int | None
    """The recorded call that it comes from."""
    call: Call
    edits: tuple[Edit, ...] = ()


def plan(calls: Sequence[Call], edits: Sequence[Edit]) -> list[Planned]:
    slots: list[Planned | None] = [Planned(at, call) for at, call in enumerate(calls)]
    arrivals: dict[int, list[Planned]] = {}
    for at in dict.fromkeys(edit.at for edit in edits):
        here = tuple(edit for edit in edits if edit.at == at and edit.kind != "insert")
        if not here:
            continue
        call = next((edit.call for edit in here if edit.call), calls[at])
        if changes := [change for edit in here for change in edit.changes.items()]:
            call = Call(call.name, changed(call.arguments, changes))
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


def renamed(edit: Edit, recorded: Call) -> dict[Any, Any]:
    """The old and new values of an edit that later calls follow."""
    old = dict(leaves(recorded.arguments))
    return {old[path]: new for path, new in edit.changes.items() if path in old and isinstance(new, str | int)}
