"""When a tool turns an edited call down, its error often says what else must change."""

import itertools
from collections.abc import Iterator

from runtape_sdk.core.data import JsonPath
from runtape_sdk.patches.calls import Call, is_id, last_name, leaves
from runtape_sdk.patches.edits import REMOVE, Edit, changed
from runtape_sdk.patches.patched_runs import Played
from runtape_sdk.patches.wording import numbers_in, tidy


def mendings(
    refused: Played, recorded: Call | None, edits: tuple[Edit, ...]
) -> Iterator[tuple[tuple[Edit, ...], float]]:
    """The same edits, with a number moved to one in the error, or by the gap between two. Each has its belief."""
    named = numbers_in(refused.complaint or "")[:4]
    if not named:
        return
    own = next((edit for edit in refused.edits if edit.call), None)
    base = own.call if own and own.call else recorded
    if base is None:
        return
    gone = [path for edit in refused.edits for path, value in edit.changes.items() if value is REMOVE]
    numbers = {
        path: value
        for path, value in leaves(base.arguments)
        if type(value) in (int, float)
        and not is_id(value, last_name(path))
        and not any(path[: len(removed)] == removed for removed in gone)
    }
    found: dict[tuple[JsonPath, float], float] = {}
    for path, value in numbers.items():
        # An error that quotes a value, or the sum of a column of values, is about those.
        column = sum(other for where, other in numbers.items() if last_name(where) == last_name(path))
        for wanted, given in itertools.permutations(named, 2):
            if tidy(given) in (tidy(value), tidy(column)):
                found[path, tidy(value + wanted - given)] = 1.0
        if len(named) == 1 and value:
            found[path, named[0]] = found[path, tidy(value + named[0] - column)] = 0.2
    for (path, number), belief in found.items():
        if number == numbers[path] or number < 0 <= numbers[path]:
            continue
        if own:
            call = Call(base.name, changed(base.arguments, [(path, number)]))
            mended = Edit(own.kind, own.at, call, family=own.family)
            yield tuple(mended if edit is own else edit for edit in edits), belief / len(found)
        elif refused.origin is not None:
            extra = Edit("change", refused.origin, changes={path: number}, family="argument")
            if not any(extra.clashes(edit) for edit in edits):
                yield (*edits, extra), belief / len(found)
