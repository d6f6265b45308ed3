"""Counts what a running agent spends, and refuses the call for which its budget has no room."""

import threading

from runtape_sdk.core.budget import Budget, Spent
from runtape_sdk.core.data import Json, compact, map_strings
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Endpoint
from runtape_sdk.store.blobs import is_blob
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.prices import Prices

_CHARACTERS_PER_TOKEN = 4


class Meter:
    """Steps are counted before they start. Tokens and money are known only afterwards, so one reply can overspend."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._steps = self._samples = self._tokens = 0
        self._money: float | None = None
        self._estimated = self._refused = False
        self._prices: dict[tuple[str, str | None], Prices] = {}
        self._lock = threading.RLock()

    @property
    def spent(self) -> Spent:
        return Spent(steps=self._steps, tokens=self._tokens, money=self._money, tokens_estimated=self._estimated)

    @property
    def overspent(self) -> bool:
        """Also if it refused a call, and the agent or its framework made nothing of that."""
        return self._refused or self._used_up(to_the_last=False) is not None

    def refusal(self, kind: str) -> str | None:
        """Why a step of this kind may not start. If it may, it is counted."""
        with self._lock:
            if reason := self._no_room(is_model=kind == "model"):
                self._refused = True
            else:
                self.count(kind)
        return reason

    def count(self, kind: str) -> None:
        with self._lock:
            self._steps += 1
            self._samples += kind == "model"

    def require_price(self, endpoint: Endpoint, model: str) -> None:
        if self.budget.money is not None and self._price(endpoint, model, Usage(input_tokens=1)) is None:
            raise BadOption(f"The price of {model} is not known, so give the run's budget in tokens, not money.")

    def pay(self, endpoint: Endpoint, model: str, request: Json, response: Json) -> None:
        usage = wire_format(endpoint.format).usage(response)
        estimated = not (usage and usage.tokens)
        if usage is None or estimated:  # else a stream without usage would be free, and the budget would never end
            usage = Usage(input_tokens=_tokens_in(request), output_tokens=_tokens_in(response))
        money = None if self.budget.money is None else self._price(endpoint, model, usage)
        with self._lock:
            self._tokens += usage.tokens
            self._estimated |= estimated
            if money is not None:
                self._money = (self._money or 0.0) + money

    def _no_room(self, *, is_model: bool) -> str | None:
        steps, samples = self.budget.steps, self.budget.samples
        if steps is not None and self._steps >= steps:
            return f"the run has taken its {steps:,} steps"
        if is_model and samples is not None and self._samples >= samples:
            return f"the run has made its {samples:,} model calls"
        return self._used_up(to_the_last=is_model)

    def _used_up(self, *, to_the_last: bool) -> str | None:
        tokens, money, paid = self.budget.tokens, self.budget.money, self._money or 0.0
        if tokens is not None and (self._tokens > tokens or (to_the_last and self._tokens == tokens)):
            return f"the run has used {self._tokens:,} tokens of its {tokens:,}"
        if money is not None and (paid > money or (to_the_last and paid == money)):
            return f"the run has spent ${paid:.4g} of its ${money:g}"
        return None

    def _price(self, endpoint: Endpoint, model: str, usage: Usage) -> float | None:
        prices = Prices(model, endpoint.base_url or "", wire_format(endpoint.format).provider)
        return self._prices.setdefault((model, endpoint.base_url), prices).of(usage)


def _tokens_in(body: Json) -> int:
    return len(compact(map_strings(body, lambda text: "" if is_blob(text) else text))) // _CHARACTERS_PER_TOKEN
