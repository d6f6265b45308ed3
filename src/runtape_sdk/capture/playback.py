"""What a replay gives a running agent in place of a real call: an answer, an injected fault, or a halt."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runtape_sdk.core.data import Json

_TURN_POLL_SECONDS = 0.02


class Halt(BaseException):
    """Unwinds a replayed agent. It is no Exception, because agents and frameworks turn those into text for the model.

    Catching it changes nothing: the playback remembers why it stopped, and raises it again at every later call.
    """


@dataclass(frozen=True)
class Substitute:
    """What happens in place of a tool's body."""

    produce: Callable[[], Any]
    """Returns the result or raises. For a generator, the result is the items to yield."""
    delay: float = 0.0
    """Seconds to wait first, so that a call that timed out when it was recorded times out again."""
    yielded: tuple[Any, ...] = ()
    """What a generator yields before `produce` is asked."""
    awaited: bool = False
    """The function looks plain, but its caller awaits what it returns."""


@dataclass(frozen=True)
class Taped:
    """The answer that a replay gives to a model call, in the provider's place.

    If both fields are set, a stream broke part of the way through.
    """

    response: Json | None
    """The response, as the provider's JSON."""
    error: BaseException | None = None
    """The exception to raise."""
    delay: float = 0.0
    headers: Json | None = None
    """The response's recorded headers."""
    events: Sequence[Json] = ()
    """The response as a stream's events, cut as they came, where that is known."""


@dataclass(frozen=True)
class LiveRequest:
    """A model call that is sent."""

    request: Json
    """What to send in place of the agent's own request."""
    accept: Callable[[Json], None]
    """Give it the whole response before the agent sees any part. It pays, and halts if the reply is not safe."""
    may_send: Callable[..., bool] = lambda blocking=False: True
    """False while the budget needs other calls to end first. It halts if no wait would help, or no `blocking` one."""
    lose: Callable[[], None] = lambda: None
    """Call it when an attempt went out and its answer never came."""

    def wait_for_turn(self) -> None:
        while not self.may_send(blocking=True):
            time.sleep(_TURN_POLL_SECONDS)

    async def await_turn(self) -> None:
        while not self.may_send():
            await asyncio.sleep(_TURN_POLL_SECONDS)


def unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Interference:
    """An injected fault. It meets one attempt at a tool's body: inside the tool's timeout, and inside its retries."""

    delay: float = 0.0
    """Seconds to wait first."""
    error: BaseException | None = None
    """Raised in place of running the body."""
    after: Callable[[Any], Any] = unchanged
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
        if found is None or found.after is unchanged:
            return found
        return replace(found, after=lambda wrapped: serve(found.after(record(wrapped))))

    return ask
