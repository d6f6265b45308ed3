"""Forecasts what an operation is likely to cost and the most that it can, for its dry run and its warning.

The likely bill is a rule of thumb, from the counts that each feature gives for its usual course. Its replies are as
long as the recorded one, and samples that are already cached are not taken off.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from runtape_sdk.core.budget import Bill, Budget
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Step
from runtape_sdk.engine.trial import Cost
from runtape_sdk.executors.judging import MOST_ASKED, Judge
from runtape_sdk.executors.pricing import Pricing
from runtape_sdk.executors.resend import Resend
from runtape_sdk.wire.costs import usage_of
from runtape_sdk.wire.formats import wire_format

_LEAST_CACHED_TOKENS = 1024  # providers cache no shorter prompt
_COUNTS = ("samples", "replays", "requests", *Usage.model_fields)


def with_forecast(bill: Bill, likely: Bill | None, most: Bill) -> Bill:
    """A dry run's bill."""
    return bill.model_copy(update={"likely": likely, "most": most})


def likely_resends(
    budget: Budget, trial: Resend, check: Check | None, *, samples: int, requests: int, uncached: int
) -> Bill:
    """For replies as long as the recorded one. Of the requests, all but `uncached` find their prompt in the cache."""
    one, price = trial.estimate(1).usage, trial.pricing.cost
    cached = requests - min(requests, uncached) if one.input_tokens >= _LEAST_CACHED_TOKENS else 0
    prompt = one.model_copy(update={"output_tokens": 0})
    parts = [
        (requests - cached, price(prompt)),
        (cached, price(Usage(input_tokens=one.input_tokens, cached_tokens=one.input_tokens))),
        (samples, _reply_alone(trial.pricing, prompt, one.output_tokens)),
    ]
    return _cut_to(budget, with_checking(_total(parts, samples, requests), check))


def most_resends(budget: Budget, trial: Resend, check: Check | None, samples: int) -> Bill:
    """With each reply in a request of its own, at its output limit, and with nothing read from a cache."""
    prompt, pricing = trial.estimate(1).usage.model_copy(update={"output_tokens": 0}), trial.pricing
    each = 0 if check is None or check.cost is None else MOST_ASKED if isinstance(check.test, Judge) else 1
    limit = samples * (1 + each) if budget.samples is None else budget.samples
    costs, bills = (pricing.cost(prompt), _reply_alone(pricing, prompt, pricing.output_limit)), []
    # Equal replies are checked once, so a budget may go almost wholly to the reruns, or mostly to the check.
    for reruns in (min(samples, limit), min(samples, limit // (1 + each))):
        calls = min(limit - reruns, each * (reruns + 1))
        bills.append(with_checking(_most(budget, reruns, *costs), check, calls, at_most=True))
    return _within_money(budget, dearest(bills))


class RecordedCalls:
    """Forecasts the live calls of replays from the recorded calls that they stand for."""

    def __init__(self, steps: Iterable[Step], settings: Json | None = None) -> None:
        """`settings` are those that the replay changes, such as the model."""
        self._calls: list[tuple[Pricing, Usage]] = []
        for step in steps:
            if step.kind == "model" and step.endpoint and isinstance(step.arguments, dict):
                wire = wire_format(step.endpoint.format)
                request = wire.with_settings(step.arguments, settings or {})
                pricing = Pricing(wire, request, wire.model(request), step.endpoint.base_url)
                if isinstance(response := step.result or None, dict) and pricing.model == wire.model(step.arguments):
                    pricing.hear(response)
                self._calls.append((pricing, usage_of(wire, request, response)[0]))

    def __len__(self) -> int:
        return len(self._calls)

    def likely(self, budget: Budget, replays: int, samples: int) -> Bill:
        """As if each of the samples cost what a recorded call did on average."""
        samples = samples if self._calls else 0
        parts = [(samples / len(self), pricing.cost(usage)) for pricing, usage in self._calls]
        return _cut_to(budget, _total(parts, samples, samples).model_copy(update={"replays": replays}))

    def most(self, budget: Budget, replays: int, samples: int) -> Bill:
        """As if each of the samples were the dearest recorded call, with its reply at its output limit."""
        samples = samples if budget.samples is None else min(samples, budget.samples)
        bills = [Bill(samples=samples, requests=samples)] if not self._calls else []
        for pricing, usage in self._calls:
            prompt = Usage(input_tokens=usage.input_tokens)
            reply = _reply_alone(pricing, prompt, pricing.output_limit)
            bills.append(_most(budget, samples, pricing.cost(prompt), reply))
        return dearest(bills).model_copy(update={"replays": replays})


def dearest(bills: Iterable[Bill]) -> Bill:
    return max(bills, key=lambda bill: (math.inf if bill.money is None else bill.money, bill.tokens))


def mean_of(bills: Sequence[Bill]) -> Bill:
    prices = [bill.money for bill in bills if bill.money is not None]
    counts = {name: round(fmean(getattr(bill, name) for bill in bills)) for name in _COUNTS}
    return bills[0].model_copy(update=counts | {"money": fmean(prices) if len(prices) == len(bills) else None})


def _reply_alone(pricing: Pricing, prompt: Usage, tokens: int) -> Cost:
    """What a reply adds to its prompt. It cannot be priced by itself, since a long prompt raises some models' rates."""
    without, whole = (pricing.cost(prompt.model_copy(update={"output_tokens": n})).money for n in (0, tokens))
    return Cost(Usage(output_tokens=tokens), None if whole is None or without is None else whole - without)


def _total(parts: Sequence[tuple[float, Cost]], samples: int, requests: int) -> Bill:
    tokens = {name: round(sum(n * getattr(cost.usage, name) for n, cost in parts)) for name in Usage.model_fields}
    is_priced = bool(parts) and all(cost.money is not None for _, cost in parts)
    money = sum(n * (cost.money or 0.0) for n, cost in parts) if is_priced else None
    return Bill(samples=samples, requests=requests, tokens_estimated=True, money=money).model_copy(update=tokens)


def _most(budget: Budget, samples: int, prompt: Cost, reply: Cost) -> Bill:
    """Input, output and money are each at their own most, which under a limit they cannot all reach at once."""
    parts = []
    for cost in (prompt, reply):
        limits = ((getattr(budget, name), each) for name, each in cost.amounts.items())
        parts.append((min([samples, *(limit / each for limit, each in limits if limit is not None and each)]), cost))
    return _within_money(budget, _total(parts, samples, samples))


def with_checking(bill: Bill, check: Check | None, calls: int | None = None, *, at_most: bool = False) -> Bill:
    """Adds the calls of a check that costs money: by default, one for each reply."""
    if check is None or check.cost is None:
        return bill
    calls, cost = bill.samples if calls is None else calls, Cost(money=check.cost)
    if isinstance(check.test, Judge):
        cost, pricing = check.test.usual.estimate(1), check.test.usual.pricing
        if at_most:
            cost = pricing.cost(cost.usage.model_copy(update={"output_tokens": pricing.output_limit}))
    return _sum(bill, _total([(calls, cost)], calls, calls))


def with_questions(budget: Budget, bill: Bill, question: Resend, usually: int, at_most: int) -> Bill:
    """Adds the answers to a question of ours, perhaps on another model, to a dry run's bill."""
    likely = likely_resends(budget, question, None, samples=usually, requests=usually, uncached=usually)
    most = _within_money(budget, _sum(bill.most or bill, most_resends(budget, question, None, at_most)))
    most = most.model_copy(update={"samples": min(most.samples, budget.samples or most.samples)})
    return with_forecast(_cut_to(budget, _sum(bill, likely)), _cut_to(budget, _sum(bill.likely or bill, likely)), most)


def _sum(bill: Bill, added: Bill) -> Bill:
    money = None if bill.money is None or added.money is None else bill.money + added.money
    counts = {name: getattr(bill, name) + getattr(added, name) for name in _COUNTS}
    return bill.model_copy(update=counts | {"money": money})


def _cut_to(budget: Budget, bill: Bill) -> Bill:
    """The part of a bill that comes before the first limit."""
    limits = ((getattr(bill, name, None), limit) for name, limit in budget if limit is not None)
    share = min([1.0, *(limit / amount for amount, limit in limits if amount)])
    counts = {name: int(getattr(bill, name) * share + 1e-9) for name in _COUNTS}
    return bill.model_copy(update=counts | {"money": bill.money and bill.money * share})


def _within_money(budget: Budget, bill: Bill) -> Bill:
    is_over = bill.money is not None and budget.money is not None and bill.money > budget.money
    return bill.model_copy(update={"money": budget.money}) if is_over else bill
