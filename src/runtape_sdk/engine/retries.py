"""Retries a failed request, and says when failures add up to an outage.

A rerun turns its client's own retries off, so that every attempt is on the bill. A request that times out or breaks off
is charged to the budget, since the provider may have billed it. A tool call that the provider could not parse is
neither an outage nor an outcome, and is not charged.
"""

import itertools
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from runtape_sdk.core.errors import Garbled, ProviderError
from runtape_sdk.core.reply import Usage
from runtape_sdk.engine import pacing
from runtape_sdk.engine.pacing import Pacer, Ticket
from runtape_sdk.wire.rate_limits import Allowance, rate_limits_heard
from runtape_sdk.wire.refusals import NEVER_FITS

T = TypeVar("T")

FIRST_WAIT = 0.25
_LONGEST_BACKOFF = 20.0
_LONGEST_WAIT = 120.0
"""The most that a provider may ask for."""
_ATTEMPTS = 5
"""When no answer came. They take four seconds, so that a server that is not there is soon reported."""
_ATTEMPTS_WHEN_OVERLOADED = 10
"""They take over 70 seconds."""
_ATTEMPTS_BY_CHANCE = 6
_ATTEMPTS_WHEN_REFUSED = 2
"""Only a second attempt can show that a refusal in unknown words was chance."""
_PATIENCE_WHEN_LIMITED = 130.0
"""Seconds of 429s with no answer to any request. A limit by the minute has been renewed twice by then."""
_MAY_BE_CHANCE = (400, 422, 424)
_REFUSALS_IN_A_ROW = 16
_FAILED_RUNS_IN_A_ROW = 3


class Abandoned(Exception):
    """The operation ended before this request was sent."""


class OutageRule:
    """Counts failures in a row. One may be about a single request or run, and many are about the provider."""

    def __init__(self) -> None:
        self._refusals = self._failed_runs = 0

    def after_request(self, error: ProviderError | None) -> bool:
        """Whether it is an outage. An error has had its retries, so one that is transient or locks us out is one."""
        self._refusals = self._refusals + 1 if error else 0
        is_down = error is not None and (error.transient or error.status in (401, 402, 404))
        return is_down or self._refusals >= _REFUSALS_IN_A_ROW

    def after_run(self, error: ProviderError | None) -> bool:
        self._failed_runs = self._failed_runs + 1 if error else 0
        return self._failed_runs >= _FAILED_RUNS_IN_A_ROW


@dataclass
class _Provider:
    """What has been learnt of one model at one address."""

    pacer: Pacer = field(default_factory=Pacer)
    refuses_by_chance: bool = False
    usual_wait: float = 0.0
    """How long its rate limit last held a request. It is the guide where a 429 does not say how long to wait."""


@dataclass
class _Failures:
    """One request's failures so far."""

    counts: Counter[str] = field(default_factory=Counter)
    limited_for: float = 0.0
    answers_seen: int = 0


class Backoff:
    """Calls a request until it is answered. When a provider says to slow down, every worker waits, not only one."""

    def __init__(self, abandoned: threading.Event, per_minute: float | None = None) -> None:
        self._abandoned = abandoned
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next_turn = 0.0
        self._providers: defaultdict[str, _Provider] = defaultdict(_Provider)
        self._tickets: set[Ticket] = set()
        self._places = itertools.count()
        self._lock = threading.Lock()
        self._jitter = random.Random()

    @property
    def waiting(self) -> tuple[str, float]:
        """What the longest wait is for, and its seconds left. They are not above zero if nothing waits."""
        with self._lock:
            until, reason = max(((each.waits_until, each.waits_for) for each in self._tickets), default=(0.0, ""))
        return reason, until - pacing.CLOCK.now()

    def call(
        self,
        request: Callable[[], T],
        provider: str = "",
        usage: Callable[[], Usage] = Usage,
        heed: Callable[[], None] = lambda: None,
    ) -> T:
        """Requests to one `provider` share its limits. `heed` is called during waits, and may raise to end one."""

        def while_waiting() -> None:
            self._raise_if_abandoned()
            heed()

        with self._lock:
            known, ticket = self._providers[provider], Ticket(next(self._places), cache(usage), while_waiting)
            self._tickets.add(ticket)
        try:
            return self._until_answered(request, known, ticket)
        finally:
            with self._lock:
                self._tickets.remove(ticket)

    def _until_answered(self, request: Callable[[], T], provider: _Provider, ticket: Ticket) -> T:
        failures = _Failures()
        while True:
            with provider.pacer.turn(ticket), rate_limits_heard() as heard:
                self._keep_to_own_rate(ticket)
                self._raise_if_abandoned()
                try:
                    result = request()
                except ProviderError as error:
                    seconds = self._wait_after(error, provider, failures, _can_never_fit(ticket, heard))
                else:
                    provider.pacer.answered()
                    provider.refuses_by_chance |= "refused" in failures.counts
                    provider.usual_wait = failures.limited_for or provider.usual_wait
                    return result
                finally:
                    provider.pacer.hear(ticket, heard)
            self._sleep(ticket, seconds, "the provider to recover")

    def _wait_after(self, error: ProviderError, provider: _Provider, failures: _Failures, too_large: bool) -> float:
        """The seconds that this request alone waits before it is sent again. Raises if that would be in vain."""
        if error.status == 429 and too_large:
            raise ProviderError(f"{error} {NEVER_FITS}", 413) from None
        if error.should_retry is False and not isinstance(error, Garbled):
            raise error
        if error.transient and (asked := error.retry_after or 0) > _LONGEST_WAIT:
            error.args = (f"{error} The provider asks for a wait of {asked / 60:,.0f} minutes, so a quota is spent.",)
            raise error
        if error.status == 429:
            provider.pacer.pause(self._pause_after(error, provider, failures))
            return 0.0
        kind, attempts = _kind_and_attempts(error, provider)
        failures.counts[kind] += 1
        if failures.counts[kind] >= attempts:
            raise error
        return self._backoff(error, failures.counts[kind]) if error.transient else 0.0

    def _pause_after(self, error: ProviderError, provider: _Provider, failures: _Failures) -> float:
        if failures.answers_seen != provider.pacer.answers:  # the provider is slow, and not down
            failures.answers_seen, failures.limited_for, failures.counts["limited"] = provider.pacer.answers, 0.0, 0
        if failures.limited_for >= _PATIENCE_WHEN_LIMITED:
            error.args = (f"{error} The provider let no request through in {failures.limited_for:.0f} seconds.",)
            raise error
        failures.counts["limited"] += 1
        seconds = self._backoff(error, failures.counts["limited"])
        seconds = max(seconds, min(provider.usual_wait / 2, _LONGEST_BACKOFF)) if error.retry_after is None else seconds
        failures.limited_for += seconds
        return seconds

    def _backoff(self, error: ProviderError, failures: int) -> float:
        seconds: float = min(FIRST_WAIT * 2 ** (failures - 1), _LONGEST_BACKOFF) * self._jitter.uniform(1, 1.2)
        if error.retry_after is not None and error.retry_after >= 0:
            # A provider that keeps refusing is given more time than it asks for.
            return max(error.retry_after, seconds if failures > 2 else 0)
        return seconds

    def _keep_to_own_rate(self, ticket: Ticket) -> None:
        with self._lock:
            now = pacing.CLOCK.now()
            turn = max(now, self._next_turn)
            self._next_turn = turn + self._gap
        self._sleep(ticket, turn - now, "the limit on requests a minute")

    def _sleep(self, ticket: Ticket, seconds: float, reason: str) -> None:
        ticket.waits_for, ticket.waits_until, alone = reason, pacing.CLOCK.now() + seconds, threading.Condition()
        while pacing.CLOCK.now() < ticket.waits_until:
            ticket.heed()
            with alone:
                pacing.CLOCK.wait(alone, ticket.waits_until)

    def _raise_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise Abandoned


def _kind_and_attempts(error: ProviderError, provider: _Provider) -> tuple[str, int]:
    if isinstance(error, Garbled):
        return "garbled", _ATTEMPTS_BY_CHANCE
    if error.transient:
        return ("overloaded", _ATTEMPTS_WHEN_OVERLOADED) if (error.status or 0) >= 500 else ("unanswered", _ATTEMPTS)
    if error.status in _MAY_BE_CHANCE:
        return "refused", _ATTEMPTS_BY_CHANCE if provider.refuses_by_chance else _ATTEMPTS_WHEN_REFUSED
    return "refused", 1


def _can_never_fit(ticket: Ticket, allowances: list[Allowance]) -> bool:
    """Whether the prompt alone is larger than a limit of which nothing was used."""
    full = [each for each in allowances if each.remaining >= each.limit]
    return any(each.taken_by(Usage(input_tokens=ticket.usage().input_tokens)) > each.limit for each in full)
