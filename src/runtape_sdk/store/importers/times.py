"""Reads the times in other tools' logs, as nanoseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from runtape_sdk.store.importers.json_strings import decoded

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_NS = 2**63
_COUNT = re.compile(r"\d+(\.\d+)?")
_UNREAD = "some times are neither ISO 8601 nor a count since 1970, and were left out"


def nanoseconds(value: Any) -> int:
    """Reads a count of nanoseconds or an ISO time, which is UTC unless it has a zone. Raises for anything else."""
    if isinstance(value, list):  # JavaScript's seconds and nanoseconds
        seconds, rest = value
        value = int(seconds) * 10**9 + int(rest)
    elif isinstance(value, str) and not value.isdigit():
        moment = datetime.fromisoformat(value)
        value = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= int(value) < _LATEST_NS:
        raise ValueError(f"{value} is not a time")
    return int(value)


def since_1970(count: float) -> int:
    """A count of seconds, milliseconds, microseconds or nanoseconds in nanoseconds. Its size tells its unit."""
    return next((int(count * scale) for scale in (10**9, 10**6, 10**3) if count * scale < _LATEST_NS), int(count))


def logged_time(value: Any, problems: list[str] | None = None) -> int | None:
    """An ISO time or a count since 1970 in nanoseconds, for logs in which a step is of use without its time.

    Anything else gives None, and is reported once in `problems`.
    """
    if value is None:
        return None
    try:
        is_count = isinstance(value, int | float) or (isinstance(value, str) and _COUNT.fullmatch(value))
        return nanoseconds(since_1970(float(value) if isinstance(value, str) else value) if is_count else str(value))
    except (ValueError, OverflowError):
        if problems is not None and _UNREAD not in problems:
            problems.append(_UNREAD)
        return None


def as_datetime(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)


def moment(value: Any) -> Any:
    """A date as it is, or nanoseconds for a count since 1970, whose unit is told by its size."""
    count = decoded(value)
    return since_1970(count) if isinstance(count, int | float) else value
