"""How a call differs from a recorded one, in lines that a person can read."""

from collections.abc import Callable, Iterator
from typing import Any

from runtape_sdk.core.data import JsonPath, compact, path_text, shorten

_ABSENT: Any = object()
_SHOWN = 100
_LEAD_IN = 30


def differences(recorded: Any, now: Any, same: Callable[[Any, Any], bool] = lambda a, b: bool(a == b)) -> list[str]:
    return [_line(*found) for found in _walk(recorded, now, (), same)]


def _walk(old: Any, new: Any, path: JsonPath, same: Callable[[Any, Any], bool]) -> Iterator[tuple[JsonPath, Any, Any]]:
    if same(old, new):
        return
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    elif not (isinstance(old, dict) and isinstance(new, dict)):
        yield path, old, new
        return
    for key in old | new:
        yield from _walk(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key), same)


def _line(path: JsonPath, old: Any, new: Any) -> str:
    if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _SHOWN:
        unlike = (i for i, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
        start = next(unlike, min(len(old), len(new))) - _LEAD_IN
        old, new = ("…" + old[start:], "…" + new[start:]) if start > 0 else (old, new)
    old, new = ("nothing" if value is _ABSENT else shorten(compact(value), _SHOWN) for value in (old, new))
    return f"{path_text(path) or 'the input'}: recorded {old}, now {new}"
