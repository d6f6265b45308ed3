"""Which span the running code is in.

It lives in a variable of our own and is never made OpenTelemetry's current span, so the user's tracing and ours
do not see each other.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runtape_sdk.capture.recording import Span

CURRENT: ContextVar["Span | None"] = ContextVar("runtape_span", default=None)


class Within:
    """Makes a span current, and can be entered again, as a generator is, to go on where it was.

    It restores by value: a token could not be reset when a generator is closed from another context.
    """

    def __init__(self, span: "Span | None") -> None:
        self._inside = span
        self._outside: Span | None = None

    def __enter__(self) -> None:
        self._outside = CURRENT.get()
        CURRENT.set(self._inside)

    def __exit__(self, *_: object) -> None:
        self._inside = CURRENT.get()
        CURRENT.set(self._outside)
