"""What every operation on a batch of runs shares: its order, its reading of a provider's failures, and its warnings."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from typing import TypeVar

from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.resend import Resender
from runtape_sdk.executors.sampling import raise_if_refused

T = TypeVar("T")
ESTIMATED_FROM = 50
"""How many of a batch's requests a dry run looks at."""
WARNED_FROM = 5
"""The same, for the warning of a large sum."""
_LOCKED_OUT_AFTER = 8


def shuffling_key(seed: int | None, *names: str) -> bytes:
    """Sorts a batch into a shuffled order that is the same each time, so that an early stop leaves a fair sample."""
    return hashlib.sha256(ascii([seed, *names]).encode()).digest()


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Picks at most so many, evenly."""
    return items[:: 1 + len(items) // most]


def merged_warnings(by_run: Mapping[str, Mapping[str, str]]) -> tuple[str, ...]:
    """One warning of each kind, in the words of the first run that it is about."""
    found = []
    for kind in dict.fromkeys(kind for warnings in by_run.values() for kind in warnings):
        first, *others = (run_id for run_id, warnings in by_run.items() if kind in warnings)
        found.append(f"In run {first}{f' and {len(others)} more' if others else ''}: {by_run[first][kind]}")
    return tuple(found)


class ProviderWatch:
    """Tells a failure that is about one run, after which the batch goes on, from an outage and from a wrong key."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turned_away = 0
        self._was_answered = False
        self._lock = threading.Lock()

    def outage_in(self, child: Engine, resender: Resender, *, is_unanswered: bool) -> str | None:
        """Says why the provider stopped a child, if it did. Raises its refusal of a request that had to be answered."""
        error, is_down = child.last_error, child.stopped is StopReason.OUTAGE
        if is_down or is_unanswered:
            raise_if_refused(child, resender)
        with self._lock:
            self._engine.note_run(error if is_down else None)
        return f"The provider did not answer: {error}" if is_down and error else None

    def note_answers(self, count: int) -> None:
        self._was_answered |= count > 0

    def raise_if_locked_out(self, refusal: CannotReplay | ProviderError) -> None:
        """Ends the batch once several runs were turned away, so that a wrong key is not tried on a thousand."""
        with self._lock:
            self._turned_away += isinstance(refusal, ProviderError) and refusal.status in (401, 402, 403)
            if self._turned_away >= _LOCKED_OUT_AFTER and not self._was_answered:
                raise refusal
