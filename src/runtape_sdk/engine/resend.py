"""The executor that resends one model request. No tool runs."""

import hashlib
import json
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

from runtape_sdk.capture.clients import NO_ADDRESS, recall_client
from runtape_sdk.capture.integrations import Connection
from runtape_sdk.capture.shield import warn_once
from runtape_sdk.core.data import Json, map_strings, shorten
from runtape_sdk.core.errors import BadOption, CannotReplay, ProviderError
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.reply import Reply, Usage
from runtape_sdk.engine.held import read_start
from runtape_sdk.engine.models import ModelLike, drive
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.prices import Prices
from runtape_sdk.engine.routing import route
from runtape_sdk.engine.trial import Attempt, Cost
from runtape_sdk.store import names
from runtape_sdk.store.blobs import is_blob
from runtape_sdk.store.importers.conversations import NO_MODEL
from runtape_sdk.wire.context import Context

__all__ = ["ModelLike", "Resend", "Resender"]

_LARGEST_BATCH = 16
_CHARACTERS_PER_TOKEN = 4
_ATTACHMENT_TOKENS = 1000
_USUAL_REPLY_TOKENS = 200


class Resender:
    """Use it in a `with` block. It connects when the first request is sent, so a dry run needs no key."""

    def __init__(
        self,
        point: Point,
        *,
        model: ModelLike | None = None,
        base_url: str | None = None,
        allow_hosted_tools: bool = False,
    ) -> None:
        if model == "":
            raise BadOption("model must be a model's name, not ''.")
        step, self.wire = point.model_step, point.wire
        if point.endpoint.base_url == NO_ADDRESS and base_url is None and (model is None or isinstance(model, str)):
            model = recall_client(point.endpoint.client) if model is None else None
            if model is None:
                raise CannotReplay(
                    f"Step {step.span_id} was answered by a model object ({step.name}), not at an address that we "
                    "know. Pass that object as model=, or a model's name together with base_url=."
                )
        self._own = None if model is None or isinstance(model, str) else drive(model, self.wire)
        if self._own and base_url is not None:
            raise BadOption("base_url has no use when model is a function or an object. Give one or the other.")
        if missing := tuple(lack for lack in step.missing if not (model is not None and lack == NO_MODEL)):
            raise point.lacking(missing)
        # A function may well pass the request on to the provider, so this holds for it too.
        if (hosted := point.hosted_tools) and not allow_hosted_tools:
            raise CannotReplay(
                f"This request lets the provider run {', '.join(hosted)}, which would really run in every rerun. "
                "To allow that, pass allow_hosted_tools=True (--allow-hosted-tools on the command line)."
            )
        request = self.wire.for_resend(point.request) | ({"model": model} if isinstance(model, str) else {})
        self.context = Context(self.wire, request)
        self.model = (self._own and self._own.name) or str(request.get("model", step.name))
        self.span_id, self.redacted = step.span_id, point.redacted
        self.notes: list[str] = []
        """What a report should say of the resent requests. It is complete once one has been sent."""
        self._point = point
        self._start: list[Json] | None = None if point.unseen_start else []
        self._endpoint: list[object] | None
        if self._own:
            self.url = ""
            self._endpoint = [self._own.identity, self.wire.name] if self._own.identity else None
        else:
            self.url, self._connect = route(point.endpoint, base_url, step.attributes.get(names.PROVIDER))
            self._endpoint = [self.url, self.wire.name, point.endpoint.headers, point.endpoint.query]
            self._endpoint += [point.unseen_start] if point.unseen_start else []
            if "/deployments/" in self.url and base_url is None and model not in (None, step.name):
                raise BadOption(
                    "This call went to one Azure deployment, which answers whatever model is named. To ask another, "
                    f"also pass base_url={self.url.partition('/deployments/')[0]!r}."
                )
        self._prices: dict[str, Prices] = {}
        self._connection: Connection | None = None
        self._complaint = ""
        self._lock = threading.RLock()
        self.batch_limit = _LARGEST_BATCH if self.wire.batch_field and not self._own else 1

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
        if self._own:
            self._own.close()

    def trial(self, edits: Sequence[RequestEdit] = ()) -> "Resend":
        return Resend(self, self.wire.tidy(self.context.edit(edits)))

    def key(self, serialised: str) -> str | None:
        if self._endpoint is None:
            return None
        return hashlib.sha256((json.dumps(self._endpoint) + serialised).encode()).hexdigest()

    def estimate(self, request: Json, size: int, count: int) -> Cost:
        tokens = round(size * self._tokens_per_character)
        return self._cost(request, Usage(input_tokens=tokens, output_tokens=self._reply_tokens * count), True)

    def _cost(self, request: Json, usage: Usage, estimated: bool) -> Cost:
        model = (self._own and self._own.name) or str(request.get("model", self.model))
        prices = self._prices.setdefault(model, Prices(model, self.url, self.wire.provider))
        return Cost(usage, prices.of(usage), estimated)

    def send(self, request: Json, size: int, count: int) -> Attempt[Reply]:
        response, count = self._send_mended(self._with_start(request), count)
        if error := response.get("error"):
            raise ProviderError(shorten(redact_text(f"The provider's response held an error: {error}"), 400))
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

    def _connected(self) -> Connection:
        with self._lock:
            self._connection = self._connection or self._connect()
            return self._connection

    def _with_start(self, request: Json) -> Json:
        """What a conversation held before recording began goes first in every arm. Reading it changes nothing."""
        with self._lock:
            if self._start is None:
                point, name = self._point, str(self._point.unseen_start)
                items = read_start(None if self._own else self._connected(), name, point.request, point.model_step)
                self._start = self.wire.for_resend({"input": items or []})["input"]
                if items != []:
                    fate = "was read from the provider, and is sent but not examined" if items else "is left out"
                    self.notes.append(f"Conversation {name} began before recording did. What it held by then {fate}.")
                    warn_once(self.notes[-1], self.notes[-1])
        return request | {"input": [*self._start, *request["input"]]} if self._start else request

    def _send_mended(self, request: Json, count: int) -> tuple[Json, int]:
        """Once a refusal has been mended in one arm it is mended in all, so that they differ by their edits alone."""
        request = self.wire.after_refusal(request, self._complaint)
        try:
            return self._send_batch(request, count)
        except ProviderError as error:
            mended = self.wire.after_refusal(request, str(error))
            if error.transient or mended == request:
                raise
            self._complaint = str(error)
        return self._send_batch(mended, count)

    def _send_batch(self, request: Json, count: int) -> tuple[Json, int]:
        if self._own:
            return self._own.respond(request), 1
        connection, refused = self._connected(), False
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
    def _key_and_size(self) -> tuple[str | None, int]:
        serialised = json.dumps(self.request)
        return self._resender.key(serialised), _size(self.request, serialised)

    @property
    def key(self) -> str | None:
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
