"""An engine for trials that must run one at a time, on the caller's own thread."""

import contextvars
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.engine import Engine, Progress
from runtape_sdk.engine.workers import Workers


class InlineEngine(Engine):
    """An environment has one state, and may hold things that are tied to a thread, as a SQLite connection is."""

    def __init__(self, budget: Budget, *, cache: bool = True, progress: Progress | None = None) -> None:
        super().__init__(budget, concurrency=1, cache=cache, progress=progress)
        self._workers = _Here(0)


class _Here(Workers):
    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(contextvars.Context().run(task))  # outside any run, so that reruns are never recorded in one
        return future
