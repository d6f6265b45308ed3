"""Runs a tool's body under its timeout, and tries it again when that is safe.

A plain function runs on in its thread after a timeout, still under the policy, and its result is dropped. C code that
holds the interpreter's lock delays the timeout.
"""

import asyncio
import contextvars
import inspect
import random
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from runtape_sdk.capture.playback import attempt, attempt_async
from runtape_sdk.capture.recording import CURRENT, Span, error_text
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import GuardError, ToolTimeout, is_pause
from runtape_sdk.store import names

Retryable = type[BaseException] | tuple[type[BaseException], ...]

_LONGEST_WAIT = 30.0
_jitter = random.SystemRandom()  # the shared generator would shift a seeded agent's numbers

BY_TOOL: weakref.WeakValueDictionary[str, "Attempts"] = weakref.WeakValueDictionary()
"""A framework's hook leaves an injected fault to the decorated function beneath it, whose retries must meet it."""


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < threading.TIMEOUT_MAX


@dataclass(frozen=True)
class Attempts:
    tool: str = ""
    timeout: float | None = None
    retries: int = 0
    backoff: float = 0.5
    retry_on: Retryable = Exception
    mutates: bool = False

    def __post_init__(self) -> None:
        kinds = self.retry_on if isinstance(self.retry_on, tuple) else (self.retry_on,)
        rules = {
            "timeout": ("seconds above 0", self.timeout is None or (_is_seconds(self.timeout) and self.timeout > 0)),
            "retries": ("a whole number, 0 or more", type(self.retries) is int and self.retries >= 0),
            "backoff": ("seconds, 0 or more", _is_seconds(self.backoff)),
            "retry_on": ("exception classes", all(isinstance(k, type) and issubclass(k, Exception) for k in kinds)),
        }
        for name, (wanted, holds) in rules.items():
            if not holds:
                raise BadOption(f"The {name}= of {self.tool} takes {wanted}, not {getattr(self, name)!r:.80}.")

    def run(self, span: Span | None, body: Callable[[], Any]) -> Any:
        """`span` is the step on which retries are noted, if there is one."""
        call = _Call(self, span)
        once = partial(self._in_time, partial(attempt, call.interferer, partial(call.enter, body)))
        result = call.retrying("Retrying")(once) if self.retries else once()
        if inspect.iscoroutine(result) and (self.timeout or self.retries):  # an async function that looked plain
            begun = [result]
            return self.run_async(span, lambda: begun.pop() if begun else body())
        return result

    async def run_async(self, span: Span | None, body: Callable[[], Awaitable[Any]]) -> Any:
        call = _Call(self, span)

        async def once() -> Any:
            try:
                async with asyncio.timeout(self.timeout) as limit:
                    return await attempt_async(call.interferer, partial(call.enter, body))
            except TimeoutError:
                if limit.expired():
                    raise self._late("It was cancelled") from None
                raise

        return await (call.retrying("AsyncRetrying")(once) if self.retries else once())

    def _in_time(self, body: Callable[[], Any]) -> Any:
        if self.timeout is None:
            return body()
        outcome: Future[Any] = Future()

        def work() -> None:
            try:
                outcome.set_result(body())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, so that a tool which never returns does not keep the process alive.
        threading.Thread(target=contextvars.copy_context().run, args=(work,), name=self.tool, daemon=True).start()
        if not wait([outcome], self.timeout).done:
            raise self._late("It may still be running")
        return outcome.result()

    def _late(self, state: str) -> ToolTimeout:
        doubt = ", and whether it takes effect is not known" if self.mutates else ""
        return ToolTimeout(f"{self.tool} gave no answer within {self.timeout:g} s. {state}{doubt}.")


ONCE = Attempts()


class _Call:
    def __init__(self, attempts: Attempts, span: Span | None) -> None:
        self._attempts, self._span, self._entered = attempts, span, False
        self.interferer = span.interferer if span else None

    def enter(self, body: Callable[[], Any]) -> Any:
        self._entered = True
        return body()

    def retrying(self, kind: str) -> Any:
        import tenacity

        attempts = self._attempts
        return getattr(tenacity, kind)(
            retry=tenacity.retry_if_exception(self._may_retry),
            stop=tenacity.stop_after_attempt(attempts.retries + 1),
            wait=tenacity.wait_exponential(attempts.backoff * _jitter.uniform(0.75, 1.25), _LONGEST_WAIT),
            before_sleep=lambda state: self._note(state.outcome.exception()),
            reraise=True,
        )

    def _may_retry(self, error: BaseException) -> bool:
        span, entered, self._entered = self._span, self._entered, False
        if is_pause(error) or (isinstance(error, GuardError) and not isinstance(error, ToolTimeout)):
            return False
        if span and span.substitute and entered:
            return False  # the tape holds what came of all the attempts
        if span and span.holds_mutation and not span.attributes.get(names.IDEMPOTENT):
            span.note("It was not tried again, because it had called a mutating tool that is not idempotent.")
            return False
        return isinstance(error, self._attempts.retry_on)

    def _note(self, error: BaseException) -> None:
        if span := self._span:
            span.attributes[names.RETRIES] = retried = [*span.attributes.get(names.RETRIES, ()), error_text(error)]
            span.attributes[names.ATTEMPTS] = len(retried) + 1
            span.write_start()


def joined_span() -> Span | None:
    """The step that a framework's hook has opened for the decorated function that is now running."""
    span = CURRENT.get()
    return span if span and span.kind == "tool" else None
