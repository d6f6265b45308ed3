"""Checks: small callables that are true when a reply is the bad one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.matching import same_value
from runtape_sdk.core.reply import Reply, ToolCall


@dataclass(frozen=True)
class Check:
    """A test of one reply, with the words by which a report names it."""

    description: str
    test: Callable[[Reply], object]
    tool: str | None = None
    """The tool that the check is about, if it is about one."""
    recipe: Json | None = field(default=None, compare=False)
    """How to build it again, when it is plain data."""

    def __call__(self, reply: Reply) -> bool:
        try:
            return bool(self.test(reply))
        except Exception as error:
            raise BadOption(
                f"The check ({self.description}) raised {type(error).__name__}: {error}. The reply was {reply}. "
                "A check gets a Reply with .text and .calls, and must answer for every reply, also one with no call."
            ) from error

    def __str__(self) -> str:
        return self.description


CheckLike = Check | str | re.Pattern[str] | Callable[[Reply], object]


def called(tool: str, where: Callable[[dict[str, Any]], object] | None = None, /, **arguments: Any) -> Check:
    """The reply calls `tool`. Each keyword is a value that the argument must have, or a function that tests it.

    `where` is a test of all the arguments together.
    """

    def fits(call: ToolCall) -> bool:
        return (
            call.name == tool
            and all(key in call.arguments and _holds(call.arguments[key], want) for key, want in arguments.items())
            and (where is None or (call.malformed is None and bool(where(call.arguments))))
        )

    terms = [f"{key} passing {_name(w)}" if callable(w) else f"{key}={_shown(w)}" for key, w in arguments.items()]
    terms += [f"arguments passing {_name(where)}"] if where else []
    description = f"calls {tool}" + (f" with {', '.join(terms)}" if terms else "")
    is_data = where is None and not any(map(callable, arguments.values()))
    recipe = {"kind": "called", "tool": tool, "arguments": arguments} if is_data else None
    return Check(description, lambda reply: any(map(fits, reply.calls)), tool, recipe)


def never_called(tool: str) -> Check:
    """The reply does not call `tool`."""
    recipe = {"kind": "never_called", "tool": tool}
    return Check(f"does not call {tool}", lambda reply: all(call.name != tool for call in reply.calls), tool, recipe)


def says(pattern: str | re.Pattern[str]) -> Check:
    """The reply's text matches a regular expression. A pattern given as a string ignores case."""
    try:
        compiled = re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
    except re.error as error:
        raise BadOption(f"{pattern!r} is not a regular expression: {error}.") from error
    recipe = {"kind": "says", "pattern": compiled.pattern, "flags": compiled.flags}
    return Check(f"says /{compiled.pattern}/", lambda reply: compiled.search(reply.text), recipe=recipe)


def as_check(check: CheckLike) -> Check:
    """A string names a tool, a compiled pattern searches the text, and any other function gets the Reply."""
    if isinstance(check, Check):
        return check
    if isinstance(check, str):
        return called(check)
    if isinstance(check, re.Pattern):
        return says(check)
    if callable(check):
        return Check(f"{_name(check)} is true", check)
    raise BadOption(f"A check is a tool name, a compiled pattern or a function of the reply, not {check!r}.")


def _holds(value: Any, wanted: Any) -> bool:
    return bool(wanted(value)) if callable(wanted) else same_value(value, wanted)


def _shown(value: Any) -> str:
    return compact(value) if isinstance(value, str | int | float | None) else repr(value)


def _name(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "your function" if name == "<lambda>" else f"{name}()"
