"""An engine for trials that must run one at a time, on the caller's own thread."""

import contextvars
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.engine import Engine, Progress
from runtape_sdk.engine.workers import Workers


class InlineEngine(Engine):
    """An agent or an environment may hold things that are tied to a thread, as a SQLite connection is.

    Trials run outside any run, so that they are never recorded in one, unless `in_callers_context`.
    """

    def __init__(
        self, budget: Budget, *, cache: bool = True, progress: Progress | None = None, in_callers_context: bool = False
    ) -> None:
        super().__init__(budget, concurrency=1, cache=cache, progress=progress)
        self._workers = _Here(in_callers_context)


class _Here(Workers):
    def __init__(self, in_callers_context: bool) -> None:
        super().__init__(0)
        self._in_callers_context = in_callers_context

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(task() if self._in_callers_context else contextvars.Context().run(task))
        return future
