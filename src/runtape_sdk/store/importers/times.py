"""Reads the times in other tools' logs, as nanoseconds since 1970."""

from datetime import UTC, datetime, timedelta
from typing import Any

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_NS = 2**63


def nanoseconds(value: Any) -> int:
    """Reads a count of nanoseconds or an ISO time, which is UTC unless it has a zone. Raises for anything else."""
    if isinstance(value, str) and not value.isdigit():
        moment = datetime.fromisoformat(value)
        value = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= int(value) < _LATEST_NS:
        raise ValueError(f"{value} is not a time")
    return int(value)


def iso_time(value: Any) -> int | None:
    """An ISO time in nanoseconds, or None. For logs in which a step is of use without its time."""
    try:
        return nanoseconds(value) if isinstance(value, str) and not value.isdigit() else None
    except ValueError:
        return None


def as_datetime(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)
