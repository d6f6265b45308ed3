"""A substitute, in the form of the function that it stands in for: plain, async or a generator."""

import asyncio
import inspect
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from typing import Any

from runtape_sdk.capture.playback import Substitute, current_playback
from runtape_sdk.core.errors import BadOption


def result_of(substitute: Substitute) -> Any:
    if substitute.delay:
        time.sleep(substitute.delay)
    result = substitute.produce()
    if inspect.iscoroutine(result) and (playback := current_playback()):
        result.close()
        playback.halt(BadOption(f"The stub {result.__name__} is async, and the tool that it stands for is not."))
    return result


async def result_of_async(substitute: Substitute) -> Any:
    await asyncio.sleep(substitute.delay)
    result = substitute.produce()
    return await result if inspect.iscoroutine(result) else result


def items_of(substitute: Substitute) -> Generator[Any, Any, None]:
    for item in substitute.yielded:
        yield item
    for item in _items(result_of(substitute)):
        yield item


async def items_of_async(substitute: Substitute) -> AsyncGenerator[Any, Any]:
    for item in substitute.yielded:
        yield item
    result = await result_of_async(substitute)
    if inspect.isasyncgen(result):
        async for item in result:
            yield item
    else:
        for item in _items(result):
            yield item


def _items(result: Any) -> Iterable[Any]:
    return result if isinstance(result, list | tuple | Iterator) else [result]
