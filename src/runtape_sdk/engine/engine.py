"""Runs trials within a budget, with retries and a cache.

Each cached result is handed out at most once in an operation, so the results that it sees are independent. An
operation that asks for the same things in the same order meets the same results, and so goes on where it stopped.
"""

import hashlib
import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.core.awaiting import CANCEL
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.errors import BadOption, Lost, ProviderError
from runtape_sdk.core.reply import Usage
from runtape_sdk.engine.budget import Ledger, amounts
from runtape_sdk.engine.consent import Consent
from runtape_sdk.engine.in_flight import NoRoom
from runtape_sdk.engine.retries import Abandoned, Backoff, OutageRule
from runtape_sdk.engine.stagger import Stagger
from runtape_sdk.engine.trial import Amounts, Attempt, Trial
from runtape_sdk.engine.workers import Inline, Workers
from runtape_sdk.store.cache import ResultCache
from runtape_sdk.store.folder import store_root

T = TypeVar("T")
Progress = Callable[[str, Bill], None]
"""Called with what the operation is doing, and its bill so far."""

DEFAULT_CONCURRENCY = 8
_GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.1
_LONG_WAIT_SECONDS = 5.0


class Stopped(Exception):
    """Raised when more is asked of an engine that has stopped. Its `stopped` says why."""


@dataclass
class Batch:
    """Requests that are paid for together: one batch of samples, or the arms of one block."""

    requests: list[tuple[Trial[Any], int]]
    keep: Callable[[list[list[Any]]], None]
    results: list[list[Any]] = field(default_factory=list)
    held: Amounts = field(default_factory=dict)
    running: int = 0
    begun: bool = False
    rejected: bool = False
    """The provider refused one of its requests, and that was no outage."""


@dataclass(frozen=True)
class _Shared:
    """What an engine and its children have in common."""

    ledger: Ledger
    consent: Consent
    cache: ResultCache | None
    backoff: Backoff
    workers: Workers | Inline
    concurrency: int
    cancel: threading.Event
    abandoned: threading.Event
    """Set once no further request should be sent."""
    # The order within a block is drawn from the system, so that no seed can tie it to the provider's state.
    order: random.Random
    closers: set[Callable[[], None]] = field(default_factory=set)


class Engine:
    """Runs trials, in a `with` block. A round that is cut short returns what it has, and the next raises Stopped."""

    def __init__(
        self,
        budget: Budget,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        cache: bool = True,
        progress: Progress | None = None,
        per_minute: float | None = None,
        inline: Inline | None = None,
    ) -> None:
        """With `inline`, trials run one at a time on the caller's thread, to which an environment may be tied."""
        if type(concurrency) is not int or concurrency < 1:
            raise BadOption(f"concurrency must be a whole number of at least 1, not {concurrency!r}.")
        if per_minute is not None and not (type(per_minute) in (int, float) and per_minute > 0):
            raise BadOption(f"requests_per_minute must be a number above 0, not {per_minute!r}.")
        abandoned, ledger = threading.Event(), Ledger(budget)
        self._shared = _Shared(
            ledger=ledger,
            consent=Consent(ledger),
            cache=ResultCache(store_root()) if cache else None,
            backoff=Backoff(abandoned, per_minute),
            workers=inline or Workers(concurrency),
            concurrency=1 if inline else concurrency,
            cancel=CANCEL.get() or threading.Event(),
            abandoned=abandoned,
            order=random.SystemRandom(),
        )
        self._begin(progress, None, "", None)

    def _begin(self, progress: Progress | None, parent: "Engine | None", prefix: str, limit: int | None) -> None:
        self._progress, self._parent, self._prefix, self._limit = progress, parent, prefix, limit
        self.ledger, self.abandoned = self._shared.ledger, self._shared.abandoned
        self.stage = ""
        self.stopped: StopReason | None = None
        self.last_error: ProviderError | None = None
        self.results = 0
        """How many it and its children have handed out, cached ones included."""
        self._against_limit = 0  # its own results, and what its children asked for, since they run side by side
        self._taken: Counter[str] = Counter()
        self._outage = OutageRule()
        self._has_children = False
        self._lock = threading.Lock()

    def child(self, name: str, limit: int | None = None) -> "Engine":
        """An engine for one of several operations, on this one's ledger, cache and rate limit. It is not closed.

        A failing provider stops the child alone. Its results are cached under its name, so that children with equal
        requests neither share samples nor race for them. It ends short of passing `limit` results, cached ones
        included, so that a second go ends where the first did. What its own children ask for counts against that too.
        """
        child = Engine.__new__(Engine)
        child._shared = self._shared
        child._begin(None, self, f"{self._prefix}{name}/", limit)
        return child

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandoned.set()
        self._shared.workers.close()
        if self._shared.cache:
            self._shared.cache.close()
        for close in self._shared.closers:
            close()

    def on_exit(self, close: Callable[[], None]) -> None:
        """Has something closed, once, when the whole operation ends."""
        self._shared.closers.add(close)

    @property
    def bill(self) -> Bill:
        return self.ledger.bill

    @property
    def has_cache(self) -> bool:
        return self._shared.cache is not None

    def forecast(self, likely: Bill | None) -> None:
        """Says what the operation is likely to cost, so that the user hears of a large sum first. A child's is moot."""
        if likely and not self._parent:
            self._shared.consent.expect(likely.money)

    def sample(self, arms: Sequence[tuple[Trial[T], int]], series: str = "samples") -> list[list[T]]:
        """Gives up to `count` results of each trial, batched where that is cheaper. Each series has its own cache."""
        self._admit(sum(count for _, count in arms))
        found: list[dict[int, T]] = [{} for _ in arms]
        batches: list[Batch] = []
        for (trial, count), results in zip(arms, found, strict=True):
            key = _key(self._prefix + series, [trial])
            cached, unpaid = self._take(key, count)
            results |= {p: self._load(key, p, [trial], [stored])[0] for p, stored in cached.items()}
            self.ledger.count(reused=len(cached))
            while unpaid:
                size = min(trial.most_at_once, self._affordable(trial, len(unpaid), batches))
                positions, unpaid = unpaid[:size], unpaid[size:]
                batches.append(Batch([(trial, size)], partial(self._keep_samples, key, trial, positions, results)))
        self._run(batches)
        self._count_results(sum(map(len, found)))
        return [[results[position] for position in sorted(results)] for results in found]

    def blocks(self, trials: Sequence[Trial[T]], count: int, series: str = "blocks") -> list[tuple[T, ...]]:
        """Gives up to `count` blocks, each one result of every trial, asked for together in a random order.

        A block is cached and reused only whole, so whatever changes at the provider falls on all arms alike.
        """
        found, _ = self._draw_blocks(trials, count, series, 1)
        return [found[position] for position in sorted(found)]

    def blocks_with_gaps(
        self, trials: Sequence[Trial[T]], count: int, series: str, batch: int
    ) -> list[tuple[T | None, ...]]:
        """Like `blocks`, but one with a rejected request stays, with None for each missing result. It is not cached.

        Each trial is asked for `batch` results at once, and a block lists the trials so many times.
        """
        whole, sent = self._draw_blocks(trials, count, series, batch)
        found: dict[int, tuple[T | None, ...]] = {**whole}
        for position, each in sent.items():
            if each.rejected and not each.running:
                found[position] = tuple(arm[i] if i < len(arm) else None for i in range(batch) for arm in each.results)
        return [found[position] for position in sorted(found)]

    def _draw_blocks(
        self, trials: Sequence[Trial[T]], count: int, series: str, batch: int
    ) -> tuple[dict[int, tuple[T, ...]], dict[int, Batch]]:
        """Gives, by position, the whole blocks and the batches that were not in the cache."""
        requests: list[tuple[Trial[Any], int]] = [(trial, batch) for trial in trials]
        trials = [*trials] * batch
        self._admit(len(trials) * count)
        key = _key(self._prefix + series, trials)
        cached, unpaid = self._take(key, count)
        found = {position: self._load(key, position, trials, stored) for position, stored in cached.items()}
        self.ledger.count(reused=len(cached) * len(trials))
        batches = {p: Batch(requests, partial(self._keep_block, key, trials, p, found)) for p in unpaid}
        self._run(list(batches.values()))
        self._count_results(len(found) * len(trials))
        return found, batches

    def each(self, operations: Sequence[Callable[[], T]]) -> list[T | None]:
        """Runs operations that use children, in order and a few at a time. One that a stop came before gives None."""
        self.raise_if_stopped()
        self._has_children = True
        threads, futures = Workers(self._shared.concurrency), list[Future[T | None]]()

        def start(running: set[Future[Any]]) -> None:
            while len(futures) < len(operations) and not self.stopped and len(running) < self._shared.concurrency:
                futures.append(threads.submit(operations[len(futures)]))
                running.add(futures[-1])

        try:
            self._drive(start)
        finally:
            threads.close()
        results = [future.result() if future.done() else None for future in futures]
        return results + [None] * (len(operations) - len(results))

    def raise_if_stopped(self) -> None:
        if self._shared.cancel.is_set():
            self.stop(StopReason.INTERRUPTED)
        self.stopped = self.stopped or (self._parent.stopped if self._parent else None)
        if self.stopped:
            raise Stopped

    def stop(self, reason: StopReason) -> None:
        self.stopped = self.stopped or reason
        if self._parent:
            if reason is not StopReason.OUTAGE:
                self._parent.stop(reason)
        # Children are left time to finish the blocks that they have begun, since only whole ones are kept.
        elif reason is StopReason.OUTAGE or (reason is StopReason.INTERRUPTED and not self._has_children):
            self.abandoned.set()

    def note_run(self, error: ProviderError | None) -> None:
        """Notes whether the provider failed in a replay or a child. Several such failures in a row are an outage."""
        self.last_error = error or self.last_error
        if self._outage.after_run(error):
            self.stop(StopReason.OUTAGE)

    def _admit(self, count: int) -> None:
        self.raise_if_stopped()
        if self._limit is not None and self._against_limit + count > self._limit:
            raise Stopped
        if self._parent:
            self._parent._grant(count)

    def _grant(self, count: int) -> None:
        """Counts what a child asks for against this engine's limit, if it has one. Without room, it stops."""
        if self._limit is None:
            return
        with self._lock:
            if self._against_limit + count > self._limit:
                self.stopped = self.stopped or StopReason.BUDGET
                raise Stopped
            self._against_limit += count

    def _count_results(self, count: int, *, granted: bool = False) -> None:
        with self._lock:
            self.results += count
            self._against_limit += 0 if granted else count
        if self._parent:
            self._parent._count_results(count, granted=True)

    def _affordable(self, trial: Trial[Any], wanted: int, ahead: list[Batch]) -> int:
        """Cuts a batch to what is left, so that the last of a budget is used."""
        limit = getattr(self.ledger.budget, trial.unit)
        if limit is None:
            return wanted
        left: int = limit - getattr(self.bill, trial.unit) - sum(batch.requests[0][1] for batch in ahead)
        return min(wanted, left) if left > 0 else wanted

    def _take(self, key: str | None, count: int) -> tuple[dict[int, Any], list[int]]:
        """Takes the next `count` positions of a series: the cached results, and the positions that have none."""
        with self._lock:
            self._taken[key or ""] += count
            positions = range(self._taken[key or ""] - count, self._taken[key or ""])
        cache = self._shared.cache
        stored = {p: cache.get(key, p) for p in positions} if cache and key else {}
        cached = {position: json.loads(value) for position, value in stored.items() if value is not None}
        return cached, [position for position in positions if position not in cached]

    def _load(self, key: str | None, position: int, trials: Sequence[Trial[T]], stored: list[Any]) -> tuple[T, ...]:
        results = tuple(trial.load(one) for trial, one in zip(trials, stored, strict=True))
        if self._shared.cache and key and (asides := self._shared.cache.get_aside(key, position)):
            for trial, result, aside in zip(trials, results, json.loads(asides), strict=True):
                trial.recall(result, aside)
        return results

    def _keep_asides(self, key: str, position: int, trials: Sequence[Trial[T]], results: Sequence[T]) -> None:
        asides = [trial.aside(result) for trial, result in zip(trials, results, strict=True)]
        if self._shared.cache and any(asides):
            self._shared.cache.put_aside(key, position, json.dumps(asides))

    def _keep_samples(
        self, key: str | None, trial: Trial[T], positions: list[int], found: dict[int, T], results: list[list[T]]
    ) -> None:
        for position, result in zip(positions, results[0], strict=False):
            found[position] = result
            if self._shared.cache and key:
                self._shared.cache.put(key, position, json.dumps(trial.dump(result)))
                self._keep_asides(key, position, [trial], [result])

    def _keep_block(
        self, key: str | None, trials: Sequence[Trial[T]], position: int, found: dict[int, Any], results: list[list[T]]
    ) -> None:
        block = tuple(result for row in zip(*results, strict=False) for result in row)
        if len(block) == len(trials):
            found[position] = block
            if self._shared.cache and key:
                stored = [trial.dump(result) for trial, result in zip(trials, block, strict=True)]
                self._shared.cache.put(key, position, json.dumps(stored))
                self._keep_asides(key, position, trials, block)

    def _run(self, batches: list[Batch]) -> None:
        stagger = Stagger(batches)

        def start(running: set[Future[Any]]) -> None:
            while not self.stopped and len(running) < self._shared.concurrency and (batch := stagger.next()):
                if not self._shared.consent.is_given():
                    self.stop(StopReason.INTERRUPTED)
                # A batch that does not fit whole is sent in parts, as far as the budget goes.
                elif self._hold(batch) or (not running and self._hold(batch, replies=1)):
                    futures = self._launch(batch, in_turn=stagger.in_turn(batch))
                    stagger.started(batch, futures)
                    running |= futures
                elif running:
                    break  # what is in flight may cost less than was held back for it
                else:
                    self.stop(StopReason.BUDGET)

        with stagger:
            self._drive(start)
        # A round that the parent's stop cut short must not pass for a refusal.
        if self._parent and self._parent.stopped is not StopReason.BUDGET:
            self.stopped = self.stopped or self._parent.stopped

    def _drive(self, start: Callable[[set[Future[Any]]], None]) -> None:
        """Waits until nothing runs and `start` adds no more, reporting progress and heeding interruptions."""
        running: set[Future[Any]] = set()
        try:
            start(running)
            while running:
                done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
                self._report()
                if self._shared.cancel.is_set():
                    raise KeyboardInterrupt
                start(running)
        except BaseException as error:
            if not (isinstance(error, KeyboardInterrupt) or self._has_children):
                raise
            # What is in flight has been paid for, so it is given time to reach the cache. A second Ctrl-C ends that.
            self.stop(StopReason.INTERRUPTED)
            with suppress(KeyboardInterrupt):
                wait(running, _GRACE_SECONDS)
            if not self._parent:
                self.abandoned.set()
            if not isinstance(error, KeyboardInterrupt):
                raise
        self._report()

    def _report(self) -> None:
        reason, seconds = self._shared.backoff.waiting
        if self._progress:
            waiting = f" (waiting {seconds:.0f} s for {reason})" if seconds >= 1 else ""
            self._progress(self.stage + waiting, self.bill)
        elif seconds >= _LONG_WAIT_SECONDS and not self._parent:
            warn_once(reason, f"waiting for {reason}. The operation goes on by itself, and Ctrl-C ends it.")

    def _hold(self, batch: Batch, replies: int | None = None) -> bool:
        """With `replies`, tokens and money are held for only that many of each request."""
        wanted: Amounts = {}
        for trial, count in batch.requests:
            self.ledger.require_price(cost := trial.estimate(replies or count))
            for name, amount in amounts(trial.unit, count, cost).items():
                wanted[name] = wanted.get(name, 0) + amount
        batch.held = wanted
        return self.ledger.hold(wanted)

    def _launch(self, batch: Batch, *, in_turn: bool) -> set[Future[None]]:
        batch.results, batch.running = [[] for _ in batch.requests], len(batch.requests)
        order = self._shared.order.sample(range(len(batch.requests)), len(batch.requests))

        def work(arms: list[int]) -> None:
            for arm in arms:
                self._work(batch, arm)

        turns = [order] if in_turn else [[arm] for arm in order]
        return {self._shared.workers.submit(partial(work, arms)) for arms in turns}

    def _work(self, batch: Batch, arm: int) -> None:
        trial, count = batch.requests[arm]
        results = batch.results[arm]
        try:
            while len(results) < count and self._goes_on(batch):
                results += self._with_retries(trial, count - len(results))
            self._outage.after_request(None)
        except ProviderError as error:
            self.last_error = error
            if self._outage.after_request(error):
                self.stop(StopReason.OUTAGE)
            else:
                batch.rejected = True
        except Abandoned:
            pass
        finally:
            with self._lock:
                batch.running -= 1
                if not batch.running:
                    self.ledger.release(batch.held)
                    batch.keep(batch.results)

    def _with_retries(self, trial: Trial[T], count: int) -> list[T]:
        def usage() -> Usage:
            return trial.estimate(min(count, trial.most_at_once)).usage

        return self._shared.backoff.call(
            partial(self._attempt_in_turn, trial, count), trial.provider, usage, self._heed
        )

    def _heed(self) -> None:
        """Ends a request's wait for its provider once the operation is interrupted, or has met an outage."""
        if self._shared.cancel.is_set():
            self.stop(StopReason.INTERRUPTED)
        if {self.stopped, self._parent and self._parent.stopped} & {StopReason.INTERRUPTED, StopReason.OUTAGE}:
            raise Abandoned
        if isinstance(self._shared.workers, Inline):  # no other thread is there to report
            self._report()

    def _goes_on(self, batch: Batch) -> bool:
        """Whether to send more of a batch. After a stop, only one that has begun is finished."""
        with self._lock:
            stopped = (self._parent and self._parent.stopped) or self.stopped
            batch.begun = batch.begun or stopped in (None, StopReason.BUDGET)
        return batch.begun and not self.abandoned.is_set()

    def _attempt_in_turn(self, trial: Trial[T], count: int) -> list[T]:
        """Under a limit on tokens or money, waits until there is room for the request, and cuts its batch to fit."""
        ledger = self.ledger
        if trial.unit == "replays" or not ledger.room():  # a replay's live calls take their own turns
            return self._attempt(trial, count)
        try:
            with ledger.in_flight.turn(ledger.room, trial, min(count, trial.most_at_once), self.abandoned) as allowed:
                ledger.require_price(trial.estimate(1))
                return self._attempt(trial, allowed)
        except NoRoom:
            self.stop(StopReason.BUDGET)
            raise Abandoned from None

    def _attempt(self, trial: Trial[T], count: int) -> list[T]:
        count = min(count, trial.most_at_once)
        try:
            attempt: Attempt[T] = trial.attempt(count)
        except Lost as error:
            self.last_error = error
            self._write_off(trial, count)
            raise
        except ProviderError:
            self.ledger.count(errors=1, requests=1)
            raise
        self.ledger.pay(trial.unit, len(attempt.results), attempt.cost)
        if not attempt.results:
            self.ledger.count(errors=1)
            raise ProviderError("The provider's response held no reply.")
        return attempt.results[:count]

    def _write_off(self, trial: Trial[T], count: int) -> None:
        """Charges a lost request at its estimate. Asking again then needs room of its own in the budget."""
        cost = trial.cost_if_lost(count)
        again = amounts(trial.unit, count, cost)
        has_room = self.ledger.hold(again)
        self.ledger.pay(trial.unit, count, cost)
        self.ledger.count(errors=1)
        if not has_room:
            self.stop(StopReason.BUDGET)
            raise Abandoned
        self.ledger.release(again)


def _key(series: str, trials: Sequence[Trial[Any]]) -> str | None:
    keys = [trial.key for trial in trials]
    return None if None in keys else hashlib.sha256(json.dumps([series, keys]).encode()).hexdigest()
