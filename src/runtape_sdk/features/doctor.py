"""Finds out, for `doctor --live`, how an endpoint treats what reruns rely on. It sends only text of its own.

It tries repeated replies, `n`, log-probabilities, truncation and caching. A request that fails, or that the budget does
not allow, gives "could not tell". Truncation is tried with one long prompt, so a server that cuts only longer ones
passes.
"""

import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal, NamedTuple

from runtape_sdk.capture.model_calls import NO_ADDRESS
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.data import Frozen, Json, shorten
from runtape_sdk.core.errors import BadOption, ProviderError
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Endpoint, Run
from runtape_sdk.engine.engine import Engine, Progress, Stopped
from runtape_sdk.engine.trial import Attempt, Cost, Trial
from runtape_sdk.executors.answering import Answerer, Send
from runtape_sdk.executors.fidelity import CopyDetector, PromptSize, Served
from runtape_sdk.executors.keys import origin_of
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.pricing import Pricing
from runtape_sdk.executors.routing import Route, route
from runtape_sdk.store import names
from runtape_sdk.wire.anthropic_messages import ANTHROPIC_MESSAGES
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.cache_rules import cache_rules
from runtape_sdk.wire.costs import size_of
from runtape_sdk.wire.formats import is_cut_short
from runtape_sdk.wire.logprobs import tokens_of, with_logprobs
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.plain_requests import plain_request, with_required_tool

Topic = Literal["repeated replies", "n", "log-probabilities", "truncation", "caching"]
Said = tuple[Literal["yes", "no", "could not tell"], str]

_MONEY, _TOKENS, _SAMPLES = 0.10, 30_000, 20
_REPEATS = 4
_LONG_WORDS = 6000
"""Well over Ollama's smallest default context, 4,096 tokens, and over the least that providers cache."""
_REPLY_TOKENS, _REPLY_TOKENS_TO_REASON = 48, 600
_MUCH_FASTER, _SLOW_SECONDS = 4, 1.0
# Each is one token to the usual tokenizers, so that a count of tokens below that of the words shows a cut.
_WORDS = ("time", "year", "day", "way", "man", "life", "hand", "part", "eye", "work", "week", "case", "room", "book")
_OPEN_QUESTION = "Make up one short, odd sentence about any animal."
_TOOL = ("get_weather", "Get the weather in a city.", "city")
_TOO_LONG = re.compile(r"context|too long|maximum.{0,30}(length|tokens)", re.I)


class EndpointTrait(Frozen):
    topic: Topic
    answer: Literal["yes", "no", "could not tell"]
    detail: str
    """What was seen, and what it means for reruns."""

    @property
    def is_problem(self) -> bool:
        return self.answer == "yes" and self.topic in ("truncation", "repeated replies")


class EndpointReport(Frozen):
    url: str
    model: str
    format: str
    traits: tuple[EndpointTrait, ...]
    bill: Bill
    stopped: StopReason | None = None


@dataclass(frozen=True)
class Examined:
    """A model at an address."""

    route: Route
    wire: WireFormat
    model: str
    recorded: Json = field(default_factory=dict)

    @classmethod
    def at(cls, base_url: str | None, model: str) -> "Examined":
        is_anthropic = (origin_of(base_url or "") or ("", ""))[1] == "api.anthropic.com"
        wire = ANTHROPIC_MESSAGES if is_anthropic else OPENAI_CHAT
        return cls(route(Endpoint(format=wire.name), base_url), wire, model)

    @classmethod
    def of_last_call(cls, run: Run, model: str | None) -> "Examined":
        points = [Point(run, step) for step in run.steps if step.kind == "model"]
        if not points or points[-1].endpoint.base_url == NO_ADDRESS:
            raise BadOption("The latest run has no call to a model's address. Give --base-url and --model.")
        point = points[-1]
        way = route(point.endpoint, None, point.step.attributes.get(names.PROVIDER))
        return cls(way, point.wire, model or point.wire.model(point.request) or point.step.name, point.request)

    def pricing(self, request: Json) -> Pricing:
        return Pricing(self.wire, request, self.model, self.route.url)

    def budget(self, money: float | None) -> Budget:
        """It has a limit in money if the user gave one, or if the model has a price."""
        is_priced = self.pricing({}).cost(Usage(input_tokens=1)).money
        return Budget(samples=_SAMPLES, tokens=_TOKENS, money=_MONEY if money is None and is_priced else money)


def examine(examined: Examined, budget: Budget, progress: Progress | None = None) -> EndpointReport:
    """Raises if the endpoint refuses even the plainest request."""
    connection = examined.route.connect()
    try:
        with Engine(budget, concurrency=1, cache=False, progress=progress) as engine:
            traits = _Examination(examined, engine, connection.send).traits()
            url, wire = examined.route.url, examined.wire.name
            return EndpointReport(
                url=url, model=examined.model, format=wire, traits=traits, bill=engine.bill, stopped=engine.stopped
            )
    finally:
        connection.close()


class _Timed(NamedTuple):
    served: Served
    seconds: float


@dataclass(frozen=True, eq=False)
class _Question(Trial[_Timed]):
    """One request, sent as it is: a rerun's workarounds would hide what is looked for."""

    unit = "samples"
    pricing: Pricing
    send: Send

    def estimate(self, count: int) -> Cost:
        wire, request = self.pricing.wire, self.pricing.request
        prompt, replies = size_of(request) // 4, wire.settings(request, "n").get("n", 1)
        usage = Usage(input_tokens=prompt, cache_write_tokens=prompt, output_tokens=replies * self.pricing.output_limit)
        return self.pricing.cost(usage, estimated=True)

    def attempt(self, count: int) -> Attempt[_Timed]:
        began = time.monotonic()
        response = self.send(self.pricing.request)
        timed = _Timed(Served(self.pricing.request, response), time.monotonic() - began)
        try:
            replies, usage = self.pricing.wire.replies(response), self.pricing.wire.usage(response)
        except (ValueError, TypeError, AttributeError):
            raise ProviderError("The provider's response was not in the form that its API has.") from None
        self.pricing.hear(response)
        cost = self.pricing.cost(usage, response=response) if usage and usage.tokens else self.estimate(1)
        return Attempt([timed] if replies else [], cost)


class _Examination:
    def __init__(self, examined: Examined, engine: Engine, send: Send) -> None:
        self._examined, self._wire, self._engine, self._send = examined, examined.wire, engine, send
        self._answerer = Answerer(examined.wire, examined.recorded, can_stream=True)
        self._complaints: list[str] = []
        self._limit = _REPLY_TOKENS
        self._has_answered = False
        self._long: _Timed | None = None
        self._words = _LONG_WORDS
        self._opening = self._new_opening()

    def traits(self) -> tuple[EndpointTrait, ...]:
        looks: dict[Topic, Callable[[], Said]] = {
            "repeated replies": self._repeats,
            "n": self._batches,
            "log-probabilities": self._logprobs,
            "truncation": self._truncation,
            "caching": self._caching,
        }
        found = []
        for topic, look in looks.items():
            self._engine.stage = f"looking at {topic}"
            try:
                answer, detail = look()
            except Stopped:
                answer, detail = "could not tell", "The examination ended before this was seen."
            except ProviderError as error:
                if not self._has_answered:
                    raise self._explained(error) from None
                answer, detail = "could not tell", f"A request failed. {error}"
            found.append(EndpointTrait(topic=topic, answer=answer, detail=detail))
        return tuple(found)

    def _repeats(self) -> Said:
        first = self._ask(self._request(_OPEN_QUESTION))
        if not any(self._texts(first)):  # the model spent its tokens on reasoning
            self._limit = _REPLY_TOKENS_TO_REASON
            first = self._ask(self._request(_OPEN_QUESTION))
        answers = [first, *(self._ask(self._request(_OPEN_QUESTION)) for _ in range(_REPEATS - 1))]
        copies = CopyDetector(self._wire)
        # Another question shows whether ids vary at all, without which an equal id proves nothing.
        copies.repeats(self._ask(self._request("Say hello.")).served.response)
        repeated = sum(copies.repeats(answer.served.response) for answer in answers)
        if repeated and copies.ids_vary:
            return "yes", (
                f"{repeated} of {_REPEATS} responses were copies of an earlier one, id and all, so a cache stands "
                "before the model. Reruns drop copies and try to pass it by, but it is better switched off."
            )
        texts = {text for answer in answers for text in self._texts(answer)}
        if len(texts) > 1:
            return "no", f"{_REPEATS} equal requests got {len(texts)} different replies."
        if not any(texts):
            return "could not tell", f"The model wrote no text within {self._limit} tokens."
        return "yes", (
            f"{_REPEATS} equal requests got the very same reply. The server samples greedily, fixes its seed or "
            "caches. Unless a temperature changes that, its reruns are not independent samples."
        )

    def _batches(self) -> Said:
        if "n" not in self._wire.setting_paths:
            return "no", "This API has no such field, so each sample is a request."
        try:
            got = len(self._texts(self._ask(self._wire.with_settings(self._request(_OPEN_QUESTION), {"n": 2}))))
        except ProviderError as error:
            return _refused(error, "n=2 was refused, so each sample is a request.")
        if got > 1:
            return "yes", "n=2 gave 2 replies, so samples can share a request and its prompt."
        return "no", "n=2 gave 1 reply and no error, so each sample is a request."

    def _logprobs(self) -> Said:
        if (request := with_logprobs(self._wire, self._request("What is the weather in Oslo?"))) is None:
            return "no", "Reruns read none in this API. The search works without them."
        try:
            response = self._ask(with_required_tool(self._wire, request, *_TOOL)).served.response
        except ProviderError:  # it may be the tool that is refused
            try:
                response = self._ask(request).served.response
            except ProviderError as error:
                return _refused(error, "They were refused. The search works without them.")
        reply, has_them = self._wire.replies(response)[0], any(tokens_of(self._wire, response))
        if has_them and reply.calls:
            return "yes", "They came with a tool call, so the search can use them to need fewer samples."
        if has_them:
            return "yes", "They came with text. The model made no tool call, so it is not known if they come with one."
        if reply.calls:
            return "no", "None that can be used came with a tool call. The search works without them."
        if is_cut_short(reply) and not reply.text:
            return "could not tell", f"The model wrote nothing within {self._limit} tokens."
        return "no", "None that can be used came with the reply. The search works without them."

    def _truncation(self) -> Said:
        try:
            self._long = self._ask(self._long_request(_LONG_WORDS))
        except ProviderError as error:
            if error.transient or not _TOO_LONG.search(str(error)):
                raise
            return _refused(error, f"A prompt of {_LONG_WORDS:,} words was refused as too long, and not cut.")
        size = PromptSize.of(self._wire, self._long.served)
        counted = f"The server counted {size.tokens:,} tokens in a prompt of {size.words:,} words"
        if size.is_truncated:
            self._long, self._words = None, size.tokens * 3 // 2  # caching is tried on half of that, which fits
            return "yes", (
                f"{counted}, and gave no error. The model does not read all of a longer prompt. Raise the server's "
                "context length (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        if size.tokens >= size.words:
            return "no", f"{counted}. Longer prompts were not tried."
        return "could not tell", f"{counted}, which shows nothing for sure." if size.tokens else "It reports no usage."

    def _caching(self) -> Said:
        words, first = self._words, self._long
        while first is None:
            self._opening = self._new_opening()  # else it would be the start of the prompt that was too long
            try:
                first = self._ask(self._long_request(words := words // 2))
            except ProviderError as error:
                if error.transient or words < _LONG_WORDS // 8:
                    raise
        # Another limit leaves the prompt as it is, and keeps a gateway from answering with a copy.
        second = self._ask(self._long_request(words, limit=self._limit + 1))
        usage = self._wire.usage(second.served.response) or Usage()
        if usage.cached_tokens:
            return "yes", f"{usage.cached_tokens:,} of {usage.input_tokens:,} tokens of a repeated prompt were cached."
        unreported = f"No cached tokens were reported for a repeated prompt of {words:,} words"
        slow = max(_SLOW_SECONDS, _MUCH_FASTER * second.seconds)
        if first.seconds > slow:
            self._opening = self._new_opening()  # one slow answer may be chance, so a new prompt must be slow again
            if (third := self._ask(self._long_request(words))).seconds > slow:
                return "yes", (
                    f"{unreported}, but it took {second.seconds:.1f} s, and two new prompts as long took "
                    f"{first.seconds:.1f} s and {third.seconds:.1f} s. The bill counts every token at the full price."
                )
        return "could not tell", f"{unreported}. The bill counts every token at the full price."

    @staticmethod
    def _new_opening() -> str:
        """Starts a prompt that is in no cache, not even from an earlier examination."""
        return f"Note {random.SystemRandom().getrandbits(40)}."

    def _request(self, text: str, limit: int | None = None) -> Json:
        model, recorded = self._examined.model, self._examined.recorded
        request = plain_request(self._wire, model, f"{self._opening} {text}", limit or self._limit, recorded)
        return reduce(self._wire.after_refusal, self._complaints, request)

    def _long_request(self, words: int, limit: int | None = None) -> Json:
        """The same for the same number of words, and marked for the provider's cache as a rerun would be."""
        text = " ".join(random.Random(self._opening).choices(_WORDS, k=words))
        request = self._request(f"{text}\n\nAnswer with the one word: done.", limit)
        rules = cache_rules(self._wire, request, self._examined.model)
        places = [block.place for block in rules.blocks(request) if block.place]
        return rules.marked(request, places[-1:], "runtape-doctor") if rules.mark else request

    def _texts(self, answer: _Timed) -> list[str]:
        return [reply.text for reply in self._wire.replies(answer.served.response)]

    def _ask(self, request: Json) -> _Timed:
        self._engine.last_error = None
        (answers,) = self._engine.sample([(_Question(self._examined.pricing(request), self._answer), 1)])
        if answers:
            self._has_answered = True
            return answers[0]
        error: ProviderError | None = self._engine.last_error
        if error is None or self._engine.stopped in (StopReason.BUDGET, StopReason.INTERRUPTED):
            raise Stopped
        if not self._has_answered and (mended := self._wire.after_refusal(request, str(error))) != request:
            self._complaints.append(str(error))
            return self._ask(mended)
        raise error

    def _answer(self, request: Json) -> Json:
        try:
            return self._answerer.answer(self._send, request)
        except ProviderError as error:
            # Servers refuse a field with any of these. After a plain request was answered, it is no outage.
            if self._has_answered and error.status in (403, 404, 500, 501):
                raise ProviderError(str(error), 400) from None
            raise

    def _explained(self, error: ProviderError) -> ProviderError:
        url, _, sign_in_advice, _ = self._examined.route
        advice = sign_in_advice if error.status in (401, 403) else "Check the address and the model's name."
        return ProviderError(f"{url} did not answer for {self._examined.model}. {error} {advice}", error.status)


def _refused(error: ProviderError, meaning: str) -> Said:
    if error.transient or error.status in (401, 402):
        raise error
    return "no", f"{meaning} ({shorten(str(error), 160)})"
