"""What a fault makes of a tool's result."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from runtape_sdk.core.data import compact
from runtape_sdk.core.values import plain


def emptied(result: Any) -> Any:
    """The empty value of the same type, or None."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return _each(result, lambda _: [])
    if type(result) is tuple and len(result) == 2:  # frameworks unpack a pair of content and artifact
        return emptied(result[0]), result[1]
    return type(result)() if type(result) in (str, bytes, list, tuple, dict, set) else None


def cut_short(result: Any) -> Any:
    """The first half of its text, as when a connection drops. What is not text becomes JSON first."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return _each(result, lambda item: [cut_short(item)])
    if type(result) is tuple and len(result) == 2:
        return cut_short(result[0]), result[1]
    text = result if isinstance(result, str | bytes) else compact(plain(result))
    return text[: len(text) // 2]


def once_awaited(change: Callable[[Any], Any], result: Any) -> Any:
    """A function that looks plain may return a coroutine, whose work is still to come."""

    async def later() -> Any:
        return change(await result)

    return later() if inspect.iscoroutine(result) else change(result)


def _each(generator: Any, change: Callable[[Any], list[Any]]) -> Any:
    def items() -> Iterator[Any]:
        for item in generator:
            yield from change(item)

    async def items_async() -> AsyncIterator[Any]:
        async for item in generator:
            for changed in change(item):
                yield changed

    return items() if inspect.isgenerator(generator) else items_async()
