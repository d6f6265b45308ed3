"""Lets requests be in flight together only as far as a budget of tokens or money has room for their worst cases.

A request starts when what is left covers its likely cost and the worst case of every other request in flight. So when
the last one starts, all before it are sure to fit, and a budget is passed by at most that one request.

That request may be a batch. A batch whose worst case does not fit is sent only after a single reply has shown the cost,
and is cut until it would fit with replies four times the longest so far.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runtape_sdk.engine.retries import Abandoned
from runtape_sdk.engine.trial import Amounts, Cost, Trial

Room = Callable[[], Amounts]
"""Gives what is left of each limit on tokens or money."""

# A batch that could pass the budget is cut until it would fit with replies this many times the longest so far.
_MARGIN = 4
_POLL_SECONDS = 0.1


class NoRoom(Exception):
    """The budget has no room for a request, even with nothing else in flight."""


class InFlight:
    """The worst cases of the requests that have started and are not yet paid for."""

    def __init__(self) -> None:
        self._worst: list[Cost] = []
        self._threads: list[threading.Thread] = []
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    def start(self, room: Room, likely: Cost, worst: Cost) -> bool:
        """Counts a request as in flight, unless it must wait for others. Raises NoRoom if that would not help."""
        with self._changed:
            if _fits(room(), likely, *self._worst):
                self._worst.append(worst)
                self._threads.append(threading.current_thread())
                return True
            if not self._worst:
                raise NoRoom
            return False

    def end(self, worst: Cost) -> None:
        """Call it once the request is paid for, with the very object that it was started with."""
        with self._changed:
            del self._worst[place := [each is worst for each in self._worst].index(True)]
            del self._threads[place]
            self._changed.notify_all()

    @property
    def needs_this_thread(self) -> bool:
        """Whether a request in flight began on this thread, as an event loop's do. It cannot end while that blocks."""
        with self._changed:
            return threading.current_thread() in self._threads

    def wait(self) -> None:
        """Waits for a request to end, or for a moment."""
        with self._changed:
            self._changed.wait(_POLL_SECONDS)

    @contextmanager
    def turn(self, room: Room, trial: Trial[Any], count: int, abandoned: threading.Event) -> Iterator[int]:
        """Waits until a request of a trial may start, and gives how many of `count` results it may ask for.

        Requests start in the order in which they came, so that a block's cheaper arm does not always go first.
        """
        place = object()
        with self._changed:
            self._queue.append(place)
            try:
                while not (self._queue[0] is place and (started := self._start_batch(room, trial, count))):
                    self.wait()
                    if abandoned.is_set():
                        raise Abandoned
            finally:
                self._queue.remove(place)
                self._changed.notify_all()
        try:
            yield started[0]
        finally:
            self.end(started[1])

    def _start_batch(self, room: Room, trial: Trial[Any], count: int) -> tuple[int, Cost] | None:
        left = room()
        if count > 1 and not _fits(left, trial.worst_case(count), *self._worst):
            if self._worst and not trial.cost_is_learned:
                return None
            sizes = range(count if trial.cost_is_learned else 1, 1, -1)
            count = next((size for size in sizes if _fits(left, trial.estimate(_MARGIN * size))), 1)
        worst = trial.worst_case(count)
        return (count, worst) if self.start(room, trial.estimate(count), worst) else None


def _fits(left: Amounts, *costs: Cost) -> bool:
    return all(sum(cost.amounts[name] for cost in costs) <= max(0, rest) for name, rest in left.items())
