"""Records what a run reads from memory that outlives it, such as a checkpointer, so that a replay can read it again."""

import time
from typing import Any

from runtape_sdk.capture.recording import Span
from runtape_sdk.core.data import compact
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.shapes import typed
from runtape_sdk.store import names


def keep(span: Span, key: str, value: Any) -> None:
    if not span.recording.writer.kept:
        return
    with span.log_errors("recording what was read from memory"):
        stored, shape = typed(value)
        clean, redacted = span.recording.writer.clean(stored)
        entry = {"key": redact_text(key), "at": time.time_ns(), "value": clean, "shape": redact_value(shape)}
        span.append(names.MEMORY, compact(entry | ({"redacted": True} if redacted else {})))


def recall(span: Span, key: str, otherwise: str | None) -> tuple[Any] | None:
    """The replay keeps what it is given, so that it can be replayed in its turn."""
    found = span.recording.recall(redact_text(key), otherwise) if span.recording.recall else None
    if found:
        keep(span, key, found[0])
    return found
