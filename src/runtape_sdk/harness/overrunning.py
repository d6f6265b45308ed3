"""Ends a play that has had its time. The agent stays on the caller's thread, to which its world may be tied."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from runtape_sdk.capture.playback import Halt
from runtape_sdk.core.errors import RuntapeError
from runtape_sdk.engine.agent_call import call_agent

_AGAIN_SECONDS = 0.2
"""An agent that is unwinding may wait for the tool that hangs, as a thread pool does."""


class Overran(RuntapeError):
    pass


@contextmanager
def time_limit(seconds: float | None, stop: Callable[[BaseException], None]) -> Iterator[None]:
    """`stop` refuses the agent's next call and cancels an async one. On the main thread, a wait is broken off too."""
    if seconds is None:
        yield
        return
    reason, ended, overdue = Overran(f"It had not ended after {seconds:g} s."), threading.Event(), threading.Event()
    here = threading.current_thread()
    can_signal = here is threading.main_thread() and hasattr(signal, "pthread_kill")

    def break_off(_number: int, frame: FrameType | None) -> None:
        if overdue.is_set() and any(each.f_code is call_agent.__code__ for each, _ in traceback.walk_stack(frame)):
            stop(reason)
            raise Halt(str(reason))

    def watch() -> None:
        while not ended.wait(_AGAIN_SECONDS if overdue.is_set() else min(seconds, threading.TIMEOUT_MAX)):
            overdue.set()
            if can_signal and here.ident:
                signal.pthread_kill(here.ident, signal.SIGURG)
            stop(reason)

    # Test runners use SIGALRM. Hardly anything uses SIGURG, and one that comes late is ignored.
    before = signal.signal(signal.SIGURG, break_off) if can_signal else None
    threading.Thread(target=watch, name="runtape-time-limit", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        if can_signal:
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)
