"""Where an injected fault meets one attempt at a tool's body: inside the tool's timeout, and inside its retries."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any


def _unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Interference:
    delay: float = 0.0
    """Seconds to wait first."""
    error: BaseException | None = None
    """Raised in place of running the body."""
    after: Callable[[Any], Any] = _unchanged
    """Gets the body's result. It returns what the agent sees, or raises."""


Interferer = Callable[[], Interference | None]
"""Asked once at the start of each attempt."""


def attempt(interferer: Interferer | None, body: Callable[[], Any]) -> Any:
    if (found := interferer and interferer()) is None:
        return body()
    time.sleep(found.delay)
    if found.error:
        raise found.error
    return found.after(body())


async def attempt_async(interferer: Interferer | None, body: Callable[[], Awaitable[Any]]) -> Any:
    if (found := interferer and interferer()) is None:
        return await body()
    await asyncio.sleep(found.delay)
    if found.error:
        raise found.error
    return found.after(await body())


def within_envelope(interferer: Interferer, record: Callable[[Any], Any], serve: Callable[[Any], Any]) -> Interferer:
    """A framework's body wraps the tool's result. A fault changes the result, and leaves the wrapping whole."""

    def ask() -> Interference | None:
        found = interferer()
        if found is None or found.after is _unchanged:
            return found
        return replace(found, after=lambda wrapped: serve(found.after(record(wrapped))))

    return ask
