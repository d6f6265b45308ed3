"""How one plain value differs from another."""

import difflib
import itertools
from collections.abc import Iterator
from typing import Any, Literal

from runtape_sdk.core.data import Frozen, JsonPath, compact, path_text, shorten

_MOST_CHANGES = 200


class Change(Frozen):
    path: JsonPath
    kind: Literal["changed", "added", "removed"] = "changed"
    before: Any = None
    after: Any = None

    def __str__(self) -> str:
        before, after = (shorten(compact(value), 120) for value in (self.before, self.after))
        what = {"changed": f"{before} -> {after}", "added": f"added {after}", "removed": f"removed {before}"}[self.kind]
        return f"{path_text(self.path)}: {what}" if self.path else what


def changes_between(before: Any, after: Any) -> tuple[Change, ...]:
    """The first 200."""
    return tuple(itertools.islice(_changes(before, after, ()), _MOST_CHANGES))


def _changes(before: Any, after: Any, path: JsonPath) -> Iterator[Change]:
    if before is after or before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key not in after:
                yield Change(path=(*path, key), kind="removed", before=before[key])
            elif key not in before:
                yield Change(path=(*path, key), kind="added", after=after[key])
            elif before[key] != after[key]:
                yield from _changes(before[key], after[key], (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        matcher = difflib.SequenceMatcher(None, [*map(compact, before)], [*map(compact, after)])
        for tag, start, stop, first, last in matcher.get_opcodes():
            for i, j in itertools.zip_longest(range(start, stop), range(first, last)) if tag != "equal" else ():
                if j is None:
                    yield Change(path=(*path, i), kind="removed", before=before[i])
                elif i is None:
                    yield Change(path=(*path, j), kind="added", after=after[j])
                else:
                    yield from _changes(before[i], after[j], (*path, i))
    else:
        yield Change(path=path, before=before, after=after)
