"""Says which runs are wanted: by conversation, metadata, label and time."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from pydantic import Field

from runtape_sdk.core.conversation import stored_id
from runtape_sdk.core.data import Frozen, Json, compact
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.core.values import plain

Moment = datetime | date | timedelta | str
"""A time, a day, or an age such as "2h". A text may hold any of the three."""

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}
_EPOCH = datetime.fromtimestamp(0, UTC)
LATEST_NS = 2**63 - 1


class Selection(Frozen):
    """Which runs are wanted. A run must meet every part that is set, so the empty selection takes all."""

    conversation: str | None = None
    where: Json = Field(default_factory=dict)
    """Values of the run's metadata. They are compared as text, so 17 finds "17"."""
    passed: bool | None = None
    """The run's latest verdict. A run that has none is neither."""
    since: datetime | None = None
    until: datetime | None = None
    """The run started at `since` or later, and before `until`."""

    @classmethod
    def of(
        cls,
        conversation: object = None,
        where: Mapping[str, Any] | None = None,
        passed: bool | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Selection":
        """Read a selection as a user gives it. A day as `until` counts to its end, and a time with no zone is local."""
        if where is not None and not (isinstance(where, Mapping) and all(isinstance(key, str) for key in where)):
            raise BadOption(f'where takes values of metadata by name, as in {{"user": "u-3"}}, not {where!r:.80}.')
        if not isinstance(passed, bool | None):
            raise BadOption(f"passed is True or False, not {passed!r:.80}.")
        first, last = _moment("since", since, 0), _moment("until", until, 1)
        if first and last and first >= last:
            raise BadOption(f"since ({first:%Y-%m-%d %H:%M}) must come before until ({last:%Y-%m-%d %H:%M}).")
        name = None if conversation is None else str(conversation)
        return cls(conversation=name, where=plain(dict(where or {})), passed=passed, since=first, until=last)

    def __bool__(self) -> bool:
        return any(value not in (None, {}) for _, value in self)

    @property
    def conversation_ids(self) -> set[str]:
        """The conversation's id as given, and as this process's redaction rules would store it."""
        return set() if self.conversation is None else {self.conversation, stored_id(self.conversation)}

    @property
    def metadata_texts(self) -> dict[str, set[str]]:
        """Each wanted value as given, and as this process's redaction rules would store it."""
        return {key: {text := value_text(value), redact_text(text)} for key, value in self.where.items()}

    @property
    def started_ns(self) -> range:
        return range(_nanoseconds(self.since, 0), _nanoseconds(self.until, LATEST_NS))

    def matches(self, run: Run | RunSummary) -> bool:
        started, held = start_of(run), run.metadata
        return (
            (self.conversation is None or run.conversation in self.conversation_ids)
            and all(key in held and value_text(held[key]) in texts for key, texts in self.metadata_texts.items())
            and self.passed in (None, run.passed)
            and (not (self.since or self.until) or (started > 0 and started in self.started_ns))
        )

    def __str__(self) -> str:
        parts = [] if self.conversation is None else [f"conversation {self.conversation!r}"]
        parts += [f"{key}={value_text(value)}" for key, value in self.where.items()]
        parts += [] if self.passed is None else [f"labelled as {'passed' if self.passed else 'failed'}"]
        parts += [f"{name} {at:%Y-%m-%d %H:%M}" for name, at in (("since", self.since), ("until", self.until)) if at]
        return ", ".join(parts) or "every run"


EVERY_RUN = Selection()


def start_of(run: Run | RunSummary) -> int:
    return run.steps[0].started_ns if isinstance(run, Run) else run.started_ns


def value_text(value: Any) -> str:
    """A value of metadata in the form in which a selection compares it."""
    return value if isinstance(value, str) else compact(value)


def age_of(given: object) -> timedelta | None:
    """The length of time that a timedelta, or a text such as "30d", stands for. None if it is neither."""
    if isinstance(given, str) and (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([hdw])", given.strip().lower())):
        return timedelta(**{_UNITS[match[2]]: float(match[1])})
    return given if isinstance(given, timedelta) and given >= timedelta(0) else None


def _moment(option: str, given: Moment | None, days_on: int) -> datetime | None:
    if given is None:
        return None
    with suppress(ValueError, OverflowError, OSError):
        if (age := age_of(given)) is not None:
            return datetime.now().astimezone() - age
        read = _day_or_time(given.strip()) if isinstance(given, str) else given
        if isinstance(read, datetime):
            return read.astimezone()
        if isinstance(read, date):
            return datetime.combine(read + timedelta(days=days_on), time()).astimezone()
    raise BadOption(
        f"{option} takes an age such as 2h, 30d or 8w, a day such as 2026-03-01, or a time such as "
        f"2026-03-01T14:30, not {given!r:.80}."
    )


def _day_or_time(text: str) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return datetime.fromisoformat(text)


def _nanoseconds(moment: datetime | None, default: int) -> int:
    if moment is None:
        return default
    return min(max((moment.astimezone() - _EPOCH) // timedelta(microseconds=1) * 1000, 0), LATEST_NS)
