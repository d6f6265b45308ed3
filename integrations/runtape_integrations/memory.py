"""Routes the calls on a framework's memory: a real run records what it reads, and a replay never writes to it."""

import inspect
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from runtape_integrations.values import Arguments, Json, Wrapper
from runtape_sdk.integrations import ActiveRun, LogErrors, current_run

_BENEATH: ContextVar[bool] = ContextVar("runtape_in_memory", default=False)
"""Set within a memory's method, which may call its others."""
_LOCK = threading.RLock()
_NAME = "_runtape_name"


class TapedMemory:
    """What one run knows of one memory object. A method and its async twin have the same name here."""

    in_tools = False
    """Whether calls within a tool are routed too. Mostly they are the tool's own affair: it is taped, or may act."""

    def __init__(self, memory: Any, number: int) -> None:
        self.number = number
        """Tells the memories of one kind apart, by the order in which the run first used them."""

    def answer(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json) -> tuple[Any] | None:
        """In a replay, the call's result. None lets the real memory answer, which is for reads alone."""
        raise NotImplementedError

    def heard(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json, result: Any) -> Any:
        """Gets what the real memory answered, and gives what the agent is to have."""
        raise NotImplementedError


def _name_of(memory: Any) -> str:
    """A name that a shallow copy shares, since a framework may make one for each call."""
    own = getattr(memory, "__dict__", {})
    return str(own.get(_NAME) or own.setdefault(_NAME, uuid.uuid4().hex) if own else id(memory))


def routed(load: Callable[[], type[TapedMemory]], twins: bool = True) -> Wrapper:
    """A seam's wrapper. `load` may import the framework. With `twins`, `aget` is the async twin of `get`."""

    def wrapper(wrapped: Any, memory: Any, args: Arguments, kwargs: Json) -> Any:
        if (run := current_run()) is None or _BENEATH.get():
            return wrapped(*args, **kwargs)
        taped = None
        with nullcontext() if run.replays_memory else LogErrors("opening the agent's memory"), _LOCK:
            taped = None if run.tool and not load().in_tools else _taped(run, load(), memory)
        if taped is None:
            return wrapped(*args, **kwargs)
        is_awaited, is_iterated = inspect.iscoroutinefunction(wrapped), inspect.isasyncgenfunction(wrapped)
        method = wrapped.__name__.removeprefix("a" if twins else "")
        with _beneath(), _LOCK:
            answer = taped.answer(run, method, args, kwargs) if run.replays_memory else None

        def heard(result: Any) -> Any:
            with LogErrors("recording what was read from memory"), _LOCK:
                return taped.heard(run, method, args, kwargs, result)
            return result

        async def when_ready() -> Any:
            with _beneath():
                return answer[0] if answer else heard(await wrapped(*args, **kwargs))

        if is_awaited:
            return when_ready()
        if answer:
            return _one_by_one(answer[0]) if is_iterated else answer[0]
        with _beneath():
            return heard(wrapped(*args, **kwargs))

    return wrapper


def _taped(run: ActiveRun, kind: type[TapedMemory], memory: Any) -> TapedMemory:
    known: dict[str, TapedMemory] = run.state.setdefault(kind.__qualname__, {})
    if (name := _name_of(memory)) not in known:
        known[name] = kind(memory, len(known))
    return known[name]


@contextmanager
def _beneath() -> Iterator[None]:
    token = _BENEATH.set(True)
    try:
        yield
    finally:
        _BENEATH.reset(token)


async def _one_by_one(items: Any) -> Any:
    for item in items:
        yield item
