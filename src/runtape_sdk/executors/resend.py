"""The executor that resends one model request. No tool runs."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay, ProviderError
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.reply import Reply, Usage
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Engine, Progress
from runtape_sdk.engine.trial import Attempt, Cost, Trial
from runtape_sdk.executors.early_stop import EarlyStop, Reading
from runtape_sdk.executors.fidelity import RERUNS_LOG, FidelityWatch, Mark, Served
from runtape_sdk.executors.logprobs import LogprobOffer
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.pricing import Pricing
from runtape_sdk.executors.prompt_cache import Prices, Prompt, PromptCache
from runtape_sdk.executors.transport import Delivery, ModelLike, Relay
from runtape_sdk.store.importers.supplied import NO_MODEL
from runtape_sdk.store.names import APPROXIMATED
from runtape_sdk.wire.cache_rules import cache_rules
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.costs import TokenEstimator, may_bill_unseen, size_of, usage_of
from runtape_sdk.wire.formats import is_cut_short
from runtape_sdk.wire.logprobs import Token, tokens_of
from runtape_sdk.wire.prices import note_answer
from runtape_sdk.wire.tiers import at_own_price, check_tier, premiums, tier_fields


class Resender:
    """Makes trials of one step's request, in a `with` block. It connects on first use, so a dry run needs no key."""

    def __init__(
        self,
        point: Point,
        *,
        model: ModelLike | None = None,
        base_url: str | None = None,
        allow_hosted_tools: bool = False,
        relay: Relay | None = None,
        tier: str | None = None,
    ) -> None:
        if model == "":
            raise BadOption("model must be a model's name, not ''.")
        step, self.wire = point.model_step, point.wire
        if missing := tuple(lack for lack in step.missing if not (model is not None and lack == NO_MODEL)):
            raise point.lacking(missing)
        # A function may well pass the request on to the provider, so this holds for it too.
        if (hosted := point.hosted_tools) and not allow_hosted_tools:
            raise CannotReplay(
                f"This request lets the provider run {', '.join(hosted)}, which would really run in every rerun. "
                "To allow that, pass allow_hosted_tools=True (--allow-hosted-tools on the command line)."
            )
        request = self.wire.with_settings(
            self.wire.for_resend(point.request), {"model": model} if isinstance(model, str) else {}
        )
        self.request = request
        self._premiums, self._tier = premiums(request), tier_fields(self.wire, tier) if tier else None
        self._delivery = delivery = Delivery(point, model, base_url, relay)
        self._own_name = delivery.own.name if delivery.own else ""
        self.model = self._own_name or self.wire.model(request) or step.name
        self.span_id, self.redacted, self.url = step.span_id, point.redacted, delivery.url
        self._step, self.recorded = step, step.reply
        self.sign_in_advice = delivery.sign_in_advice
        self.notes = delivery.notes
        """What a report should say of the resent requests. It grows as they are sent."""
        if self._premiums:
            fields = " and ".join(self._premiums)
            self.notes.append(f"The reruns go without the recorded {fields}: they bill you, at the usual price.")
        self._tokens = TokenEstimator(self.wire, point.request, step.usage)
        if self.model == step.name and base_url is None and (answered := step.attributes.get("gen_ai.response.model")):
            note_answer(self.model, self.url, str(answered))
        elif isinstance(model, str) and may_bill_unseen(self.wire, model, self.url, lost=False):
            self._tokens.expect_reasoning()
        answering = self.model if model else f"{self.model} {step.attributes.get('gen_ai.response.model', '')}"
        rules = cache_rules(self.wire, request, answering)
        self.prompt_cache = PromptCache(rules, delivery.note, is_ours=not self._own_name)
        self._logprobs = LogprobOffer.of(self.wire, self.url, self.model, relay)
        is_as_recorded = not delivery.own and model in (None, self.wire.model(point.request))
        is_as_recorded &= base_url is None or base_url.rstrip("/") == (point.endpoint.base_url or "").rstrip("/")
        recorded = Served(point.request, step.result) if is_as_recorded and isinstance(step.result, dict) else None
        approximated = step.attributes.get(APPROXIMATED, ())
        self.fidelity = FidelityWatch(self.wire, request, recorded, delivery.note, approximated)
        self._is_watched = not callable(model)  # a function may well give one canned response again and again

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        for kind, warning in self.fidelity.warnings.items():  # a written test has no report to show them in
            warn_once(f"{kind} {self.url} {self.model}", warning, RERUNS_LOG)

    def close(self) -> None:
        self._delivery.close()

    @cached_property
    def context(self) -> Context:
        """The request in pieces. It is split on first use, which an operation that edits no piece never makes."""
        return Context(self.wire, self.request)

    @property
    def batch_limit(self) -> int:
        return self._delivery.batch_limit

    @property
    def prices(self) -> Prices:
        request = self.request
        return self.prompt_cache.prices(self._tokens.usage(size_of(request), 1), partial(self._price, request))

    def trial(self, edits: Sequence[RequestEdit] = (), gone: Sequence[bool] = (), *, again: bool = False) -> "Resend":
        """`again` says that a later round will send the same request, so that the provider should cache it."""
        return Resend(self, self.context.edit(edits, gone), again=again)

    def early_stop(self, check: Check) -> EarlyStop | None:
        """For trials whose replies only this check will read, if it would save much."""
        return None if self._delivery.own else EarlyStop.if_worth_it(self.wire, check, self._step, lambda: self.prices)

    def prompt(self, request: Json, size: int, *, again: bool) -> Prompt:
        request = at_own_price(request, self._premiums, self._tier)
        return Prompt(self.prompt_cache.rules, request, self._tokens.usage(size, 1).input_tokens, again=again)

    def key(self, serialised: str) -> str | None:
        identity = self._delivery.identity
        return None if identity is None else hashlib.sha256((json.dumps(identity) + serialised).encode()).hexdigest()

    def estimate(self, prompt: Prompt, size: int, count: int) -> Cost:
        usage = self.prompt_cache.at_most(prompt, count, self._tokens.usage(size, count))
        return self.pricing(prompt.request).likely(usage, count)

    def pricing(self, request: Json) -> Pricing:
        model = self._own_name or self.wire.model(request) or self.model
        return Pricing(self.wire, request, model, self.url, bool(self._own_name), self._tokens.longest_reply or 0)

    @property
    def has_heard_usage(self) -> bool:
        return self._tokens.longest_reply is not None

    def _price(self, request: Json, usage: Usage) -> float | None:
        return self.pricing(request).cost(usage).money

    def send(
        self, prompt: Prompt, size: int, count: int, *, logprobs: bool, reading: Reading | None = None
    ) -> tuple[Attempt[Reply], list[Json]]:
        """The replies, and what came with each. Log-probabilities are asked of a provider, and never of a function."""
        request, began = prompt.request, time.monotonic()
        send: Callable[[Json], tuple[Json, int]] = partial(self._delivery.send, count=count)
        found: list[list[Mark] | None] = [[]]
        if self._is_watched:
            send = partial(self._send_watched, send, found)
        if logprobs and not self._delivery.own:
            send = partial(self._logprobs.send, send)
        stops: list[Json] = []
        if reading:
            send = partial(reading.stop.send, send, count, stops if reading.may_stop else None)
        response, count, entries = self.prompt_cache.send(prompt, count, send)
        # Fresh replies are redacted as the recording was, so that a check compares like with like.
        try:
            replies, usage = self.wire.replies(redact_value(response)), self.wire.usage(response)
        except (ValueError, TypeError, AttributeError):
            raise ProviderError("The provider's response was not in the form that its API has.") from None
        if reading and stops:
            replies = reading.stop.kept(replies)
        for reply in filter(is_cut_short, replies):
            self._delivery.note(f"The provider cut some replies short, with the reason {reply.finish_reason}.")
        if 0 < len(replies) < count:
            self._delivery.batch_limit = len(replies)  # the provider caps or ignores the field
        self.prompt_cache.landed(prompt, entries, len(replies), usage, began)
        cost = self._cost(prompt, size, len(replies), response, usage, is_stopped=bool(stops))
        if (marks := found[-1]) is None:
            return Attempt([], cost), []  # it must not be used, so the engine asks again
        marks += [("refused", name) for name in self._delivery.refused_settings(request)]
        self.fidelity.add(marks * len(replies))
        asides: list[Json] = [{"marks": marks} if marks else {} for _ in replies]
        spelled = tokens_of(self.wire, response) if logprobs else []
        for aside, reply, tokens in zip(asides, replies, spelled, strict=False):
            aside |= {"tokens": tokens} if tokens and reply.calls else {}
        return Attempt(replies, cost), asides

    def _cost(
        self, prompt: Prompt, size: int, replies: int, response: Json, usage: Usage | None, *, is_stopped: bool
    ) -> Cost:
        pricing = self.pricing(prompt.request)
        pricing.hear(response)
        if is_stopped or not (usage and usage.tokens):
            likely = self.estimate(prompt, size, replies).usage
            seen = max(likely.output_tokens, usage_of(self.wire, prompt.request, response)[0].output_tokens)
            likely = usage if usage and usage.input_tokens else likely
            return pricing.unreported(likely.model_copy(update={"output_tokens": seen}), size, replies)
        if replies:
            self._tokens.learn(size, replies, usage)
        return pricing.cost(usage, response=response)

    def _send_watched(
        self, send: Callable[[Json], tuple[Json, int]], found: list[list[Mark] | None], request: Json
    ) -> tuple[Json, int]:
        response, count, marks = self.fidelity.send(send, request)
        found.append(marks)
        return response, count


class Resend(Trial[Reply]):
    """One edited request, as a trial."""

    unit = "samples"

    def __init__(self, resender: Resender, request: Json, *, again: bool = False) -> None:
        self._resender, self.request, self._again = resender, request, again
        self.wants_logprobs = False
        """Whether to ask for the tokens of each reply. It changes no reply, and so is no part of the key."""
        self.reading: Reading | None = None
        self._asides: dict[int, tuple[Reply, Json]] = {}  # by identity, since equal replies may differ in them

    @cached_property
    def _key_and_size(self) -> tuple[str | None, int]:
        serialised = json.dumps(self.request)
        return self._resender.key(serialised), size_of(self.request, serialised)

    @cached_property
    def _prompt(self) -> Prompt:
        return self._resender.prompt(self.request, self._key_and_size[1], again=self._again)

    @property
    def key(self) -> str | None:
        key = self._key_and_size[0]
        return f"{key} until {self.reading.stop.name}" if key and self.reading and self.reading.may_stop else key

    @property
    def provider(self) -> str:
        return f"{self._resender.url} {self._resender.wire.model(self.request)} {self._resender.model}"

    @property
    def most_at_once(self) -> int:
        return self._resender.batch_limit

    def estimate(self, count: int) -> Cost:
        return self._resender.estimate(self._prompt, self._key_and_size[1], count)

    @property
    def pricing(self) -> Pricing:
        return self._resender.pricing(self._prompt.request)

    def worst_case(self, count: int) -> Cost:
        return self.pricing.worst_case(self.estimate(count).usage, self._key_and_size[1], count)

    def cost_if_lost(self, count: int) -> Cost:
        return self.pricing.unreported(self.estimate(count).usage, self._key_and_size[1], count, lost=True)

    @property
    def cost_is_learned(self) -> bool:
        return self._resender.has_heard_usage

    def expect(self, count: int) -> None:
        self._resender.prompt_cache.expect(self._prompt, count)

    def gains_from(self, other: Trial[Any]) -> bool:
        if not isinstance(other, Resend) or other._resender is not self._resender:
            return False
        return self._resender.prompt_cache.is_worth_waiting(self._prompt, other._prompt)

    def attempt(self, count: int) -> Attempt[Reply]:
        attempt, asides = self._resender.send(
            self._prompt, self._key_and_size[1], count, logprobs=self.wants_logprobs, reading=self.reading
        )
        self._asides |= {id(reply): (reply, aside) for reply, aside in zip(attempt.results, asides, strict=True)}
        return attempt

    def tokens(self, reply: Reply) -> list[Token]:
        """The first tokens of one of this trial's replies, if the provider gave them."""
        return [Token(*token) for token in self.aside(reply).get("tokens", ())]

    def aside(self, result: Reply) -> Json:
        return self._asides.get(id(result), (result, {}))[1]

    def recall(self, result: Reply, aside: object) -> None:
        if isinstance(aside, dict):
            self._asides[id(result)] = result, aside
            self._resender.fidelity.add(aside.get("marks", ()))

    def dump(self, result: Reply) -> object:
        return result.model_dump(exclude_defaults=True)

    def load(self, stored: object) -> Reply:
        return Reply.model_validate(stored)


@dataclass(frozen=True)
class Resending:
    """Where an operation's reruns go, and how. A report keeps it, so that its next step goes the same way."""

    model: ModelLike | None = None
    base_url: str | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    cache: bool = True
    allow_hosted_tools: bool = False
    tier: str | None = None

    def __post_init__(self) -> None:
        check_tier(self.tier)

    def resender(self, point: Point, other_model: ModelLike | None = None, relay: Relay | None = None) -> Resender:
        model = self.model if other_model is None else other_model
        base_url = self.base_url if other_model is None or isinstance(other_model, str) else None
        return Resender(
            point,
            model=model,
            base_url=base_url,
            allow_hosted_tools=self.allow_hosted_tools,
            relay=relay,
            tier=self.tier,
        )

    def engine(self, budget: Budget, progress: Progress | None = None, per_minute: float | None = None) -> Engine:
        return Engine(budget, concurrency=self.concurrency, cache=self.cache, progress=progress, per_minute=per_minute)
