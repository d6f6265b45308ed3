"""The functions and classes that an agent's code refers to, found by reading it. None of it is run."""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from runtape_sdk.capture.decorators import TOOL_MARK, tool
from runtape_sdk.core.loaded_classes import OURS, is_users

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 500


@dataclass
class Reach:
    decorated: set[str] = field(default_factory=set)
    """The names of tools that have `runtape.tool`."""
    bare: dict[str, str] = field(default_factory=dict)
    """By name, where each function without it is defined."""
    classes: list[type] = field(default_factory=list)
    decorates: bool = False
    """Whether the code applies `runtape.tool` as it runs, so that a bare function may yet become a tool."""


def reach_of(agent: Any, others: Iterable[Any] = ()) -> Reach:
    reach, seen, waiting = Reach(), dict[int, Any](), deque([agent, *others])
    # The agent's own package is the user's code, even where it is installed like a library.
    own = str(getattr(agent, "__module__", None) or "").partition(".")[0]
    own = own if own not in (*OURS, "functools") and inspect.isroutine(agent) else ""
    tool_bodies: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        if id(item) in seen or type(item) in (str, int, float, bytes, bool, type(None)):
            continue
        seen[id(item)] = item
        if type(item) is FunctionType:
            reach.decorates |= _applies_tool(item) and is_users(item.__module__, own)
            if isinstance(name := vars(item).get(TOOL_MARK), str):
                reach.decorated.add(name)
                tool_bodies.add(id(inspect.unwrap(item)))
            elif id(item) not in tool_bodies and "__wrapped__" not in vars(item) and is_users(item.__module__, own):
                reach.bare.setdefault(item.__name__, f"{item.__code__.co_filename}:{item.__code__.co_firstlineno}")
        elif issubclass(type(item), type):
            reach.classes.append(item)
        waiting.extend(_referred_to(item, own))
    return reach


def _referred_to(item: Any, own: str) -> list[Any]:
    kind = type(item)  # not isinstance, which asks a proxy for its class
    if kind is FunctionType:
        if "__wrapped__" in vars(item):
            return [item.__wrapped__]
        if not is_users(item.__module__, own):
            return []
        cells = (cell for cell in item.__closure__ or () if not repr(cell).endswith(": empty>"))
        mentioned = set(_names(item.__code__))
        # A name may be a global, or a module that is imported in the body. With globals(), any global is in reach.
        used = [value for name, value in list(item.__globals__.items()) if {name, "globals"} & mentioned]
        used += [sys.modules[name] for name in mentioned if name in sys.modules]
        return [
            *(cell.cell_contents for cell in cells),
            *used,
            *(item.__defaults__ or ()),
            *item.__annotations__.values(),
        ]
    if kind is MethodType:
        return [item.__func__, item.__self__]
    if kind in (staticmethod, classmethod):
        return [item.__func__]
    if issubclass(kind, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if issubclass(kind, dict):
        return list(dict.values(item))[:_MOST_ITEMS]
    if kind in (list, tuple, set, frozenset):
        return list(item)[:_MOST_ITEMS]
    if issubclass(kind, ModuleType):
        return list(vars(item).values()) if is_users(vars(item).get("__name__"), own) else []
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if is_users(item.__module__, own) else []
    if kind.__module__ != "types" and not is_users(kind.__module__, own):
        return []
    try:
        return [kind, *object.__getattribute__(item, "__dict__").values()]
    except AttributeError:
        return [kind]


def _applies_tool(function: FunctionType) -> bool:
    """To a function from elsewhere, that is. One that defines its own tools, or only sets up, does not count."""
    code = function.__code__
    inner = (constant.co_name for constant in code.co_consts if isinstance(constant, CodeType))
    if "tool" not in code.co_names or code.co_name == "__init__" or any(name.isidentifier() for name in inner):
        return False
    ours = (tool, sys.modules["runtape_sdk"])
    return any(function.__globals__.get(name) is one for name in code.co_names for one in ours)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
