"""Holds spending within a budget, and adds up the bill."""

import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.core.budget import Bill, Budget, Unit
from runtape_sdk.core.errors import BadOption
from runtape_sdk.engine.in_flight import InFlight
from runtape_sdk.engine.trial import Amounts, Cost
from runtape_sdk.wire.prices import price_advice

MAX_MONEY = "RUNTAPE_MAX_MONEY"
_METERED = ("tokens", "money")


def amounts(unit: Unit, count: int, cost: Cost) -> Amounts:
    return {unit: count, **cost.amounts}


def money_cap() -> float | None:
    """The most that any operation may spend, from the environment. A value that cannot be read is never ignored."""
    if not (text := os.environ.get(MAX_MONEY, "").strip()):
        return None
    with suppress(ValueError):
        if 0 <= (cap := float(text)) < math.inf:
            return cap
    raise BadOption(f"{MAX_MONEY} must be a number of US dollars, such as 5 or 0.25, not {text!r}. Mend or unset it.")


class Ledger:
    """Sets amounts aside before work starts, and records what it then cost."""

    overall: ClassVar["Ledger | None"] = None
    """The ledger of a whole command or background job, on which every later ledger also holds and pays."""

    def __init__(self, budget: Budget, *, free: bool = False) -> None:
        """`free` is for scripted replies, which are limited here but do not count towards a job's budget."""
        if budget.steps is not None:
            raise BadOption("Steps limit a run, in trace(budget=...). Here give samples, replays, tokens or money.")
        self._overall = None if free else Ledger.overall
        self._cap = None if free else money_cap()
        if self._cap is not None and (budget.money is None or budget.money > self._cap):
            budget = budget.model_copy(update={"money": self._cap})
        self.budget = budget
        self.in_flight: InFlight = self._overall.in_flight if self._overall else InFlight()
        self.unseen: Counter[str] = Counter()
        """What lost and unreported requests may have cost beyond the bill. It counts against the limits."""
        self._limits = {name: limit for name, limit in budget if limit is not None}
        self._totals: Counter[str] = Counter()
        self._held: list[Amounts] = []
        self._money: float | None = None
        self._estimated = False
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def room(self) -> Amounts:
        """What is left of each limit on tokens or money, here and overall. It is empty if there is no such limit."""
        left = self._overall.room() if self._overall else {}
        with self._lock:
            for name in self._limits.keys() & _METERED:
                left[name] = min(left.get(name, math.inf), self._limits[name] - self._spent(name))
        return left

    def require_price(self, cost: Cost) -> None:
        """Refuses a request that a limit on money could not hold, since its price is not known."""
        if cost.money or cost.awaits_price or not cost.usage.tokens or "money" not in self.room():
            return
        advice = price_advice(cost.model)
        if cost.money is None:
            instead = "give the budget in samples or tokens" if self._cap is None else f"unset {MAX_MONEY}"
            raise BadOption(
                f"The price of this model is not known, so a limit on money cannot hold. {advice} Or {instead}."
            )
        warn_once(("free", cost.model), f"{cost.model} counts as free, so no limit on money will stop it. {advice}")

    def hold(self, wanted: Amounts) -> bool:
        """Set an amount aside for work that is about to start, if the budget has room for it."""
        with self._lock:
            for name, limit in self._limits.items():
                if wanted.get(name) and self._spent(name) + sum(p.get(name, 0) for p in (wanted, *self._held)) > limit:
                    return False
            if self._overall and not self._overall.hold(wanted):
                return False
            self._held.append(wanted)
            return True

    def release(self, held: Amounts) -> None:
        with self._lock:
            self._held.remove(held)
        if self._overall:
            self._overall.release(held)

    def pay(self, unit: Unit, count: int, cost: Cost) -> None:
        usage = cost.usage
        if cost.at_most:
            self.add_unseen({name: max(0, most - cost.amounts[name]) for name, most in cost.at_most.amounts.items()})
        with self._lock:
            self._totals.update(
                {unit: count, "requests": int(unit == "samples"), "tokens": usage.tokens, **dict(usage)}
            )
            self._estimated |= cost.estimated
            if cost.money is not None:
                self._money = (self._money or 0.0) + cost.money
        if self._overall:
            self._overall.pay(unit, count, replace(cost, at_most=None))

    def add_unseen(self, extra: Amounts) -> None:
        with self._lock:
            self.unseen.update({name: amount for name, amount in extra.items() if amount < math.inf})
        if self._overall:
            self._overall.add_unseen(extra)

    def count(self, **counts: int) -> None:
        with self._lock:
            self._totals.update(counts)
        if self._overall:
            self._overall.count(**counts)

    @property
    def money(self) -> float:
        return self._money or 0.0

    @property
    def cap(self) -> float | None:
        """The limit on money, if it is the environment's."""
        return self._cap if self._cap == self.budget.money else None

    @property
    def has_unseen(self) -> bool:
        """Whether lost or unreported requests have taken more of a limit than the bill shows."""
        return any(self.unseen[name] for name in self.room())

    @property
    def committed(self) -> Budget:
        """What has been paid for, and what is held for requests in flight."""
        with self._lock:
            names = ("samples", *_METERED)
            total = {name: self._spent(name) + sum(part.get(name, 0) for part in self._held) for name in names}
        return Budget(samples=int(total["samples"]), tokens=int(total["tokens"]), money=total["money"])

    @property
    def bill(self) -> Bill:
        with self._lock:
            totals: dict[str, Any] = {name: count for name, count in self._totals.items() if name != "tokens"}
            seconds = time.monotonic() - self._started
            return Bill(**totals, money=self._money, tokens_estimated=self._estimated, seconds=seconds)

    def _spent(self, name: str) -> float:
        paid = self.money if name == "money" else self._totals[name]
        return paid + (self.unseen[name] if name in self._limits else 0)


@contextmanager
def sharing(budget: Budget) -> Iterator[Ledger]:
    """Puts all operations in the block under one budget, and so under one RUNTAPE_MAX_MONEY."""
    outer, Ledger.overall = Ledger.overall, Ledger(budget)
    try:
        yield Ledger.overall
    finally:
        Ledger.overall = outer
