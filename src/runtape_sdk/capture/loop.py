"""An event loop in a thread of its own, so that the engine's threads can wait on async code."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class BackgroundLoop:
    """It starts when it is first needed. One loop serves all calls, since async clients are bound to theirs."""

    def __init__(self) -> None:
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def wait(self, work: Awaitable[T]) -> T:
        async def finish() -> T:
            return await work

        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                self._running = loop, threading.Thread(target=loop.run_forever, name="runtape-async", daemon=True)
                contextvars.Context().run(self._running[1].start)
            future = asyncio.run_coroutine_threadsafe(finish(), self._running[0])
        return future.result()

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            asyncio.run_coroutine_threadsafe(_wind_down(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


async def _wind_down() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()
