"""Several operations at once, under one budget, one cache and one rate limit."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import suppress
from typing import Any, TypeVar

from runtape_sdk.core.budget import Budget, StopReason
from runtape_sdk.core.errors import BadOption
from runtape_sdk.engine.backoff import Backoff
from runtape_sdk.engine.engine import GRACE_SECONDS, POLL_SECONDS, Engine, Job, Progress, Stopped
from runtape_sdk.engine.trial import Trial
from runtape_sdk.engine.workers import Workers

T = TypeVar("T")


class Trunk(Engine):
    """An engine whose work is done by branches."""

    def __init__(
        self, budget: Budget, *, concurrency: int, per_minute: float | None, cache: bool, progress: Progress | None
    ) -> None:
        super().__init__(budget, concurrency=concurrency, cache=cache, progress=progress)
        if per_minute is not None and not (type(per_minute) in (int, float) and per_minute > 0):
            raise BadOption(f"requests_per_minute must be a number above 0, not {per_minute!r}.")
        self._backoff = Backoff(self._abandoned, per_minute)
        self._operations = Workers(concurrency)

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        self._operations.close()

    @property
    def abandoned(self) -> threading.Event:
        """Set once no further request should be sent."""
        return self._abandoned

    def stop(self, reason: StopReason) -> None:
        """An interruption leaves time to finish the blocks that have begun, since only whole ones are kept."""
        self.stopped = self.stopped or reason
        if reason is StopReason.OUTAGE:
            self._abandoned.set()

    def each(self, operations: Sequence[Callable[[], T]]) -> list[T | None]:
        """Starts them in order, a few at a time. Those that the engine stopped before give None."""
        self.raise_if_stopped()

        def start(operation: Callable[[], T]) -> Callable[[], T | None]:
            return lambda: None if self.stopped else operation()

        futures = []
        try:
            futures = [self._operations.submit(start(operation)) for operation in operations]
            running = set(futures)
            while running:
                done, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                self._report()
                if self._cancel.is_set():
                    raise KeyboardInterrupt
        except BaseException as error:
            # What is in flight has been paid for, so it is given time to reach the cache.
            self.stop(StopReason.INTERRUPTED)
            with suppress(KeyboardInterrupt):  # a second Ctrl-C ends the wait
                wait(futures, GRACE_SECONDS)
            self._abandoned.set()
            if not isinstance(error, KeyboardInterrupt):
                raise
        return [future.result() if future.done() else None for future in futures]


class Branch(Engine):
    """One operation's share of a trunk. It is not closed, and a failing provider stops this branch alone.

    Its results are cached under its name, so that branches with equal requests neither share samples nor race for
    them. It ends short of passing `most` results, cached ones included, so that a second go ends where the first did.
    """

    def __init__(self, trunk: Trunk, name: str, most: int) -> None:
        vars(self).update(vars(trunk))
        self._trunk, self._name, self._most = trunk, name, most
        self._progress, self.stopped, self.last_error = None, None, None
        self._taken, self._refusals = Counter(), 0
        self.results = 0

    def sample(self, arms: Sequence[tuple[Trial[T], int]], series: str = "samples") -> list[list[T]]:
        self._ask_for(sum(count for _, count in arms))
        return self._counted(super().sample(arms, f"{self._name}/{series}"))

    def blocks(self, trials: Sequence[Trial[T]], count: int, series: str = "blocks") -> list[tuple[T, ...]]:
        self._ask_for(len(trials) * count)
        return self._counted(super().blocks(trials, count, f"{self._name}/{series}"))

    def stop(self, reason: StopReason) -> None:
        self.stopped = self.stopped or reason
        if reason is not StopReason.OUTAGE:
            self._trunk.stop(reason)

    def raise_if_stopped(self) -> None:
        self.stopped = self.stopped or self._trunk.stopped
        super().raise_if_stopped()

    def _ask_for(self, count: int) -> None:
        self.raise_if_stopped()
        if self.results + count > self._most:
            raise Stopped

    def _counted(self, found: list[Any]) -> list[Any]:
        self.results += sum(map(len, found))
        if self._trunk.stopped is not StopReason.BUDGET:  # a round that was cut short must not pass for a refusal
            self.stopped = self.stopped or self._trunk.stopped
        return found

    def _goes_on(self, job: Job) -> bool:
        with self._lock:
            job.begun = job.begun or (self._trunk.stopped or self.stopped) in (None, StopReason.BUDGET)
        return job.begun
