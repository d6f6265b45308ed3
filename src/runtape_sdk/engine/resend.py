"""The executor that resends one model request. No tool runs."""

import hashlib
import json
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

from runtape_sdk.capture.integrations import Connection
from runtape_sdk.core.data import Json, map_strings
from runtape_sdk.core.errors import BadOption, CannotReplay, ProviderError
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.reply import Reply, Usage
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.prices import Prices
from runtape_sdk.engine.routing import route
from runtape_sdk.engine.trial import Attempt, Cost
from runtape_sdk.store.blobs import is_blob
from runtape_sdk.store.importers.conversations import NO_MODEL
from runtape_sdk.wire.context import Context

_LARGEST_BATCH = 16
_CHARACTERS_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1000
_USUAL_REPLY_TOKENS = 200


class Resender:
    """Use it in a `with` block. It connects when the first request is sent, so a dry run needs no key."""

    def __init__(
        self, point: Point, *, model: str | None = None, base_url: str | None = None, allow_hosted_tools: bool = False
    ) -> None:
        if model is not None and not (isinstance(model, str) and model):
            raise BadOption(f"model must be a model's name, not {model!r}.")
        step, self.wire = point.model_step, point.wire
        if missing := tuple(lack for lack in step.missing if not (model and lack == NO_MODEL)):
            raise point.lacking(missing)
        if (hosted := self.wire.hosted_tools(point.request)) and not allow_hosted_tools:
            raise CannotReplay(
                f"This request lets the provider run {', '.join(hosted)}, which would really run in every rerun. "
                "To allow that, pass allow_hosted_tools=True (--allow-hosted-tools on the command line)."
            )
        request = self.wire.for_resend(point.request) | ({"model": model} if model else {})
        self.context = Context(self.wire, request)
        self.model = str(request.get("model", step.name))
        self.span_id, self.redacted = step.span_id, point.redacted
        self.url, self._connect = route(point.endpoint, base_url)
        self._endpoint = [self.url, self.wire.name, point.endpoint.headers, point.endpoint.query]
        self._prices: dict[str, Prices] = {}
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self.batch_limit = _LARGEST_BATCH if self.wire.batch_field else 1

        recorded = step.usage
        self._tokens_per_character = 1 / _CHARACTERS_PER_TOKEN
        self._reply_tokens = recorded.output_tokens if recorded and recorded.output_tokens else _USUAL_REPLY_TOKENS
        if recorded and recorded.input_tokens:
            self._tokens_per_character = recorded.input_tokens / _size(point.request, json.dumps(point.request))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection.close()

    def trial(self, edits: Sequence[RequestEdit] = ()) -> "Resend":
        return Resend(self, self.context.edit(edits))

    def key(self, serialised: str) -> str:
        return hashlib.sha256((json.dumps(self._endpoint) + serialised).encode()).hexdigest()

    def estimate(self, request: Json, size: int, count: int) -> Cost:
        tokens = round(size * self._tokens_per_character)
        return self._cost(request, Usage(input_tokens=tokens, output_tokens=self._reply_tokens * count), True)

    def _cost(self, request: Json, usage: Usage, estimated: bool) -> Cost:
        model = str(request.get("model", self.model))
        prices = self._prices.setdefault(model, Prices(model, self.url, self.wire.provider))
        return Cost(usage, prices.of(usage), estimated)

    def send(self, request: Json, size: int, count: int) -> Attempt[Reply]:
        response, count = self._send_batch(request, count)
        # Fresh replies are redacted as the recording was, so that a check compares like with like.
        try:
            replies, usage = self.wire.replies(redact_value(response)), self.wire.usage(response)
        except (ValueError, TypeError, AttributeError):
            raise ProviderError("The provider's response was not in the form that its API has.") from None
        if 0 < len(replies) < count:
            self.batch_limit = len(replies)  # the provider caps or ignores the field
        if not (usage and usage.tokens):
            return Attempt(replies, self.estimate(request, size, len(replies)))
        if replies:  # later estimates err on the high side, so that a budget holds
            self._tokens_per_character = max(self._tokens_per_character, usage.input_tokens / size)
            self._reply_tokens = max(self._reply_tokens, -(-usage.output_tokens // len(replies)))
        return Attempt(replies, self._cost(request, usage, False))

    def _send_batch(self, request: Json, count: int) -> tuple[Json, int]:
        with self._lock:
            connection = self._connection = self._connection or self._connect()
        refused = False
        while count > 1 and self.wire.batch_field:
            try:
                response = connection.send(request | {self.wire.batch_field: count})
                break
            except ProviderError as error:
                if error.status not in (400, 422, 500, 501):
                    raise
                refused, count = True, min(count // 2, self.batch_limit)
        else:
            response = connection.send(request)  # without the field: some models refuse even n=1
        if refused:  # only now is it known that the batch was at fault, and not the request
            self.batch_limit = min(self.batch_limit, count)
        return response, count


class Resend:
    """One edited request, as a trial."""

    unit: Literal["samples"] = "samples"

    def __init__(self, resender: Resender, request: Json) -> None:
        self._resender, self.request = resender, request

    @cached_property
    def _key_and_size(self) -> tuple[str, int]:
        serialised = json.dumps(self.request)
        return self._resender.key(serialised), _size(self.request, serialised)

    @property
    def key(self) -> str:
        return self._key_and_size[0]

    @property
    def most_at_once(self) -> int:
        return self._resender.batch_limit

    def estimate(self, count: int) -> Cost:
        return self._resender.estimate(self.request, self._key_and_size[1], count)

    def attempt(self, count: int) -> Attempt[Reply]:
        return self._resender.send(self.request, self._key_and_size[1], count)

    def dump(self, result: Reply) -> object:
        return result.model_dump(exclude_defaults=True)

    def load(self, stored: object) -> Reply:
        return Reply.model_validate(stored)


def _size(request: Json, serialised: str) -> int:
    """In characters of text. An image is billed by its pixels, not by the length of its base64."""
    if "base64" not in serialised:
        return len(serialised)
    stand_in = " " * (_ATTACHMENT_TOKENS * _CHARACTERS_PER_TOKEN)
    return len(json.dumps(map_strings(request, lambda text: stand_in if is_blob(text) else text)))
