"""Runs trials within a budget.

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
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.errors import BadOption, ProviderError
from runtape_sdk.engine.awaiting import CANCEL
from runtape_sdk.engine.backoff import Abandoned, Backoff
from runtape_sdk.engine.ledger import Amounts, Ledger, amounts
from runtape_sdk.engine.trial import Attempt, Lost, Trial
from runtape_sdk.engine.workers import Workers
from runtape_sdk.store.cache import ResultCache
from runtape_sdk.store.folder import store_root

T = TypeVar("T")
Progress = Callable[[str, Bill], None]
"""Called with what the operation is doing, and its bill so far."""

DEFAULT_CONCURRENCY = 8
_REFUSALS_IN_A_ROW = 16
GRACE_SECONDS = 10.0
POLL_SECONDS = 0.1


class Stopped(Exception):
    """Raised when more is asked of an engine that has stopped. Its `stopped` says why."""


@dataclass
class Job:
    """Requests that are paid for together: one batch of samples, or the arms of one block."""

    requests: list[tuple[Trial[Any], int]]
    keep: Callable[[list[list[Any]]], None]
    results: list[list[Any]] = field(default_factory=list)
    held: Amounts | None = None
    running: int = 0
    begun: bool = False


class Engine:
    """Use it in a `with` block. A round that is cut short returns what it has, and the next one raises Stopped."""

    def __init__(
        self,
        budget: Budget,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        cache: bool = True,
        progress: Progress | None = None,
    ) -> None:
        if type(concurrency) is not int or concurrency < 1:
            raise BadOption(f"concurrency must be a whole number of at least 1, not {concurrency!r}.")
        self.ledger = Ledger(budget)
        self.stage = ""
        self.stopped: StopReason | None = None
        self.last_error: ProviderError | None = None
        self._concurrency, self._progress = concurrency, progress
        self._cache = ResultCache(store_root()) if cache else None
        self._cancel = CANCEL.get() or threading.Event()
        self._abandoned = threading.Event()
        self._backoff = Backoff(self._abandoned)
        self._workers = Workers(concurrency)
        self._taken: Counter[str] = Counter()
        self._refusals = 0
        self._lock = threading.Lock()
        # The order within a block is drawn from the system, so that no seed can tie it to the provider's state.
        self._order = random.SystemRandom()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        self._workers.close()
        if self._cache:
            self._cache.close()

    @property
    def bill(self) -> Bill:
        return self.ledger.bill

    def sample(self, arms: Sequence[tuple[Trial[T], int]], series: str = "samples") -> list[list[T]]:
        """Up to `count` results of each trial, batched where that is cheaper. Each series has its own cache."""
        self.raise_if_stopped()
        found: list[dict[int, T]] = [{} for _ in arms]
        jobs: list[Job] = []
        for (trial, count), results in zip(arms, found, strict=True):
            key = _key(series, [trial])
            cached, unpaid = self._take(key, count)
            results |= {position: trial.load(stored) for position, stored in cached.items()}
            self.ledger.count(reused=len(cached))
            while unpaid:
                size = min(trial.most_at_once, self._affordable(trial, len(unpaid), jobs))
                batch, unpaid = unpaid[:size], unpaid[size:]
                jobs.append(Job([(trial, size)], partial(self._keep_samples, key, trial, batch, results)))
        self._run(jobs)
        return [[results[position] for position in sorted(results)] for results in found]

    def blocks(self, trials: Sequence[Trial[T]], count: int, series: str = "blocks") -> list[tuple[T, ...]]:
        """Up to `count` blocks, each one result of every trial, asked for together in a random order.

        A block is cached and reused only whole, so whatever changes at the provider falls on all arms alike.
        """
        self.raise_if_stopped()
        key = _key(series, trials)
        cached, unpaid = self._take(key, count)
        found = {p: tuple(t.load(s) for t, s in zip(trials, stored, strict=True)) for p, stored in cached.items()}
        self.ledger.count(reused=len(cached) * len(trials))
        requests: list[tuple[Trial[Any], int]] = [(trial, 1) for trial in trials]
        self._run([Job(requests, partial(self._keep_block, key, trials, position, found)) for position in unpaid])
        return [found[position] for position in sorted(found)]

    def raise_if_stopped(self) -> None:
        if self._cancel.is_set():
            self.stop(StopReason.INTERRUPTED)
        if self.stopped:
            raise Stopped

    def stop(self, reason: StopReason) -> None:
        self.stopped = self.stopped or reason
        if reason is not StopReason.BUDGET:
            self._abandoned.set()

    def _affordable(self, trial: Trial[Any], wanted: int, ahead: list[Job]) -> int:
        """A batch is cut to what is left, so that the last of a budget is used."""
        limit = getattr(self.ledger.budget, trial.unit)
        if limit is None:
            return wanted
        left: int = limit - getattr(self.bill, trial.unit) - sum(job.requests[0][1] for job in ahead)
        return min(wanted, left) if left > 0 else wanted

    def _take(self, key: str | None, count: int) -> tuple[dict[int, Any], list[int]]:
        """The next `count` positions of a series: the cached results, and the positions that have none."""
        with self._lock:
            self._taken[key or ""] += count
            positions = range(self._taken[key or ""] - count, self._taken[key or ""])
        stored = {p: self._cache.get(key, p) for p in positions} if self._cache and key else {}
        cached = {position: json.loads(value) for position, value in stored.items() if value is not None}
        return cached, [position for position in positions if position not in cached]

    def _keep_samples(
        self, key: str | None, trial: Trial[T], positions: list[int], found: dict[int, T], results: list[list[T]]
    ) -> None:
        for position, result in zip(positions, results[0], strict=False):
            found[position] = result
            if self._cache and key:
                self._cache.put(key, position, json.dumps(trial.dump(result)))

    def _keep_block(
        self, key: str | None, trials: Sequence[Trial[T]], position: int, found: dict[int, Any], results: list[list[T]]
    ) -> None:
        if all(results):
            found[position] = block = tuple(arm[0] for arm in results)
            if self._cache and key:
                self._cache.put(key, position, json.dumps([t.dump(r) for t, r in zip(trials, block, strict=True)]))

    def _run(self, jobs: list[Job]) -> None:
        waiting, running = jobs[::-1], set[Future[None]]()
        try:
            while running or (waiting and not self.stopped):
                while waiting and not self.stopped and len(running) < self._concurrency:
                    if self._hold(waiting[-1]):
                        running |= self._launch(waiting.pop())
                    elif running:
                        break  # what is in flight may cost less than was held back for it
                    else:
                        self.stop(StopReason.BUDGET)
                done, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
                self._report()
                if self._cancel.is_set():
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            # What is in flight has been paid for, so it is given time to reach the cache. A second Ctrl-C ends that.
            self.stop(StopReason.INTERRUPTED)
            wait(running, GRACE_SECONDS)
        self._report()

    def _report(self) -> None:
        if self._progress:
            self._progress(self.stage, self.bill)

    def _hold(self, job: Job) -> bool:
        costs = [trial.estimate(count) for trial, count in job.requests]
        wanted: Amounts = {}
        for (trial, count), cost in zip(job.requests, costs, strict=True):
            for name, amount in amounts(trial.unit, count, cost).items():
                wanted[name] = wanted.get(name, 0) + amount
        job.held = wanted if self.ledger.hold(wanted, all(cost.money is not None for cost in costs)) else None
        return job.held is not None

    def _launch(self, job: Job) -> set[Future[None]]:
        job.results, job.running = [[] for _ in job.requests], len(job.requests)
        order = self._order.sample(range(len(job.requests)), len(job.requests))
        return {self._workers.submit(partial(self._work, job, arm)) for arm in order}

    def _work(self, job: Job, arm: int) -> None:
        trial, count = job.requests[arm]
        results = job.results[arm]
        try:
            while len(results) < count and self._goes_on(job):
                results += self._backoff.call(partial(self._attempt, trial, count - len(results)))
            self._refusals = 0
        except ProviderError as error:
            # A refusal may be about this one request. Failing again and again, or failing to get in, is an outage.
            self.last_error, self._refusals = error, self._refusals + 1
            if error.transient or error.status in (401, 402, 404) or self._refusals >= _REFUSALS_IN_A_ROW:
                self.stop(StopReason.OUTAGE)
        except Abandoned:
            pass
        finally:
            with self._lock:
                job.running -= 1
                if not job.running and job.held is not None:
                    self.ledger.release(job.held)
                    job.keep(job.results)

    def _goes_on(self, job: Job) -> bool:
        return not self._abandoned.is_set()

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
        """What was held for a lost request is spent, so asking again needs room of its own."""
        cost = trial.estimate(count)
        again = amounts(trial.unit, count, cost)
        has_room = self.ledger.hold(again, cost.money is not None)
        self.ledger.pay(trial.unit, count, cost)
        self.ledger.count(errors=1)
        if not has_room:
            self.stop(StopReason.BUDGET)
            raise Abandoned
        self.ledger.release(again)


def _key(series: str, trials: Sequence[Trial[Any]]) -> str | None:
    keys = [trial.key for trial in trials]
    return None if None in keys else hashlib.sha256(json.dumps([series, keys]).encode()).hexdigest()
