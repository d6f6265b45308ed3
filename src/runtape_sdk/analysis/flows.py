"""Traces which result fed which argument.

A value comes from the first result that holds it, unless the run had it before: from the user, or in the arguments of
that call or an earlier one. A value that the model computes, such as a sum, comes from no result.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from runtape_sdk.core.data import JsonPath, one_line
from runtape_sdk.core.matching import as_number

# A colon belongs to an address or a time, and otherwise parts a label from its value.
_WORD = re.compile(r"[\w#/](?:(?:[\w@.#/+-]|:(?=/)|(?<=\d):)*\w)?")


class Copyable(NamedTuple):
    """A value that an agent could copy from a result into an argument."""

    value: Any
    path: JsonPath
    part: int | Literal["key"] | None = None
    """For a word of a text, its number. None for the whole value at the path."""


class ValueOrigin(NamedTuple):
    """The result that brought a value into a run."""

    at: int
    """The position of its call."""
    shown: Copyable


def token(value: Any) -> str:
    """One text for a scalar however it is written: 40, 40.0 and "40.00" are one amount."""
    if (number := as_number(value)) is not None:
        text = f"{number:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return one_line(value) if isinstance(value, str) else json.dumps(value, default=str)


def shown_in(value: Any, path: JsonPath = ()) -> Iterator[Copyable]:
    """The values, the keys and the words of the texts in a JSON value. "#12" shows 12 too."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from shown_in(item, (*path, key))
            if isinstance(key, str):
                yield Copyable(key, (*path, key), "key")
    elif value is not None and not isinstance(value, bool):
        yield Copyable(value, path)
        if isinstance(value, str) and (value.startswith("#") or not _WORD.fullmatch(value)):
            words = (form for word in _WORD.findall(value) for form in _forms(word))
            yield from (Copyable(word, path, number) for number, word in enumerate(words))


def _forms(word: str) -> tuple[str, ...]:
    return (word, word[1:]) if word.startswith("#") and word[1:].isdecimal() else (word,)


def origins(
    passed: Sequence[Iterable[Any]], shown: Sequence[Iterable[Copyable]], told: Sequence[tuple[int, str]] = ()
) -> dict[str, ValueOrigin]:
    """The origin of each value that a result brought in, by its token. Any call that passes one does so later.

    `passed` and `shown` hold, for each call, the values of its arguments and of its result that the caller counts.
    `told` holds what the user said, each text with the number of calls before it.
    """
    found: dict[str, ValueOrigin] = {}
    known: set[str] = set()
    for at, (arguments, result) in enumerate(zip(passed, shown, strict=True)):
        known.update(token(word.value) for position, text in told if position == at for word in shown_in(text))
        known.update(map(token, arguments))
        for each in result:
            if (text := token(each.value)) not in known:
                known.add(text)
                found[text] = ValueOrigin(at, each)
    return found
