"""Logs the recorder's own errors, so that they never reach the agent."""

import logging
from types import TracebackType

from runtape_sdk.core.signals import from_signal_handler
from runtape_sdk.core.switches import switch

_LOG = logging.getLogger("runtape_sdk")
_warned: set[object] = set()


def warn_once(topic: object, message: str, log: logging.Logger = _LOG) -> None:
    # Logged, because `warnings.warn` would raise into the agent under -W error.
    if topic not in _warned:
        _warned.add(topic)
        log.warning("runtape-sdk: %s", message)


class LogErrors:
    """A `with` block that logs an exception once and goes on, so that a fault in a hook never reaches the agent.

    `doing` names the work for the log, as in "reading a tool". With `RUNTAPE_STRICT=1`, as in our tests, faults other
    than I/O errors are raised. What a signal handler raises is no fault of ours, and goes on to the agent.
    """

    def __init__(self, doing: str, store: object = None) -> None:
        self._doing, self._store = doing, store

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: type | None, error: BaseException | None, _traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or from_signal_handler(error):
            return False
        if isinstance(error, OSError) and self._store:
            reason = error.strerror or error
            advice = "The agent goes on, but its steps are not being saved. Mend that, or set RUNTAPE_DIR."
            warn_once(self._store, f"cannot write to {self._store}: {reason}. {advice}")
            return True
        if switch("RUNTAPE_STRICT", default=False):
            return False
        # The error's text is left out: it could quote content that has not been redacted.
        warn_once((self._doing, kind), f"{type(error).__name__} while {self._doing}. The record may be incomplete.")
        return True
