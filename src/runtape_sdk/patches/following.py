"""Ids that flow from one call's result into later calls. When a patch changes such an id, those calls follow it."""

import re
from collections.abc import Sequence
from typing import Any

from runtape_sdk.core.data import JsonPath, with_changes
from runtape_sdk.patches.calls import Call, is_id, last_name, leaves, parsed

_WORD = re.compile(r"[#\w](?:[\w@.#/-]*\w)?")


class Flows:
    def __init__(self, calls: Sequence[Call], results: Sequence[Any], told: Sequence[tuple[int, str]]) -> None:
        """`told` holds what the user said, each with the number of calls before it. Such ids come from no result."""
        self._results = results
        self.feeds: list[dict[Any, JsonPath]] = [{} for _ in calls]
        """For each call, the ids that it brought into the run and later calls used, with their places in its result."""
        self.users: list[set[int]] = [set() for _ in calls]
        last_use = {value: at for at, call in enumerate(calls) for value in call.ids}
        known: set[str] = set()
        for at, (call, result) in enumerate(zip(calls, results, strict=True)):
            known.update(word for position, text in told if position == at for word in _WORD.findall(text))
            known.update(map(str, call.ids))
            for path, value in _places(result).items():
                for form in _forms(value):
                    named = isinstance(value, str) or not path or is_id(value, last_name(path))
                    if named and last_use.get(form, -1) > at and str(form) not in known:
                        known.add(str(form))
                        self.feeds[at][form] = path
                        self.users[at].update(i for i in range(at + 1, len(calls)) if form in calls[i].ids)

    def renames(self, at: int, result: Any) -> dict[Any, Any]:
        """The ids that a new result of this call puts in the place of the recorded ones."""
        if not self.feeds[at] or result == self._results[at]:
            return {}
        places, recorded = _places(result), _places(self._results[at])
        found = {}
        for old, path in self.feeds[at].items():
            new = places.get(path)
            # An id that has only moved within a list is still the same id. In a field of its own, it has changed.
            moved = any(isinstance(key, int) for key in path) and recorded[path] in places.values()
            if new is not None and new != recorded[path] and not moved:
                found[old] = int(new) if isinstance(old, int) and str(new).isdecimal() else str(new)
        return found


def followed(call: Call, renames: dict[Any, Any], fixed: Sequence[JsonPath] = ()) -> Call:
    """The call with the new ids. What an edit has set stays as the edit set it."""
    changes = {
        path: renames[value]
        for path, value in leaves(call.arguments)
        if value in renames
        and (isinstance(value, str) or is_id(value, last_name(path)))
        and not any(path[: len(kept)] == kept for kept in fixed)
    }
    return Call(call.name, with_changes(call.arguments, changes)) if changes else call


def _places(result: Any) -> dict[JsonPath, Any]:
    """Every string and whole number in a result. In prose, a word's place is its number."""
    places: dict[JsonPath, Any] = {}
    for path, value in leaves(parsed(result)):
        if isinstance(value, str) and " " in value:
            places |= {(*path, i): word for i, word in enumerate(_WORD.findall(value[:2000]))}
        elif isinstance(value, str) or type(value) is int:
            places[path] = value
    return places


def _forms(value: str | int) -> tuple[str | int, ...]:
    if isinstance(value, int):
        return value, str(value)
    digits = value.removeprefix("#")
    return (value, int(digits)) if digits.isdecimal() and len(digits) < 19 else (value,)
