"""Records one model call, for any provider, and remembers its client, so that a replay can go the same way."""

import asyncio
import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self

from runtape_sdk.capture.active_run import ActiveRun
from runtape_sdk.capture.integrations import missing_seam
from runtape_sdk.capture.playback import LiveRequest, Taped
from runtape_sdk.capture.recording import CURRENT, NO_RESULT, Span, Within, current_span, halt_replay
from runtape_sdk.capture.threads import warn_if_thread_left_its_run
from runtape_sdk.capture.workers import worker_may_go_on
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.core.failures import Blocked
from runtape_sdk.core.redaction import add_credential, redact_text
from runtape_sdk.core.run import Endpoint
from runtape_sdk.store import names
from runtape_sdk.wire.base import MCP_SERVER, WireFormat
from runtape_sdk.wire.claiming import parse_json
from runtape_sdk.wire.history import ADDED

_SETTINGS = ("temperature", "top_p", "seed", "max_tokens", "stream")
_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_NOT_CONNECTED = re.compile("Connect(or)?Error|Connect(ion)?Timeout|NewConnection|ConnectionRefused|PoolTimeout")
_HARMLESS_HEADER = re.compile(
    r"(x-|anthropic-)?ratelimit-[a-z-]+|(x-|apim-|x-amzn-)?request-?id|openai-(model|processing-ms|version)"
    r"|x-amzn-bedrock-[a-z-]+-(count|latency)|x-litellm-response-cost"
)
NO_ADDRESS = "object:"
"""The `base_url` of a call that a model object answered, by means that we did not see."""

# Clients are often local to the agent function, so they are held; only the latest, so that a worker stays small.
_KEPT = 32
_lock = threading.RLock()
_clients: OrderedDict[Hashable, tuple[str, Any]] = OrderedDict()


class ModelCall:
    """Records one model call as a step, for a client whose HTTP library is not recorded already.

    A `with` block ends the step if nothing else has, with any exception that leaves the block. For a stream, call
    `stream` when it opens and `end` when it closes. While `is_live`, hold the stream back until `accept` has had all of
    it, since its last event could ask for a tool that must not run. A seam looks like this:

    ```py
    def create(wrapped, client, args, kwargs):
        request = args[0]
        call = ModelCall.begin(ACME, ACME.model(request), client=client, base_url=client.url, secrets=[client.key])
        if call is None:  # outside a run
            return wrapped(request)
        with call:
            call.sent(request)
            if taped := call.ask():  # guards and replays act here
                call.end(taped.response, taped.error)
                if taped.error:
                    raise taped.error
                return taped.response
            with call.current():
                response = wrapped(call.request)  # with a replay's edits
            call.accept(response)  # before the agent sees any of it
            call.end(response)
            return response
    ```
    """

    def __init__(self, parent: Span, wire: WireFormat, endpoint: Endpoint, model: str, provider: str) -> None:
        self.wire = wire
        self._parent, self._endpoint, self._base_url = parent, endpoint, endpoint.base_url
        self._span = Span("model", model, parent)
        self._span.attributes |= {names.PROVIDER: provider, names.REQUEST_MODEL: redact_text(model)}
        self._span.attributes[names.ENDPOINT] = endpoint.model_dump_json(exclude_defaults=True)
        self._within = Within(self._span)
        self._attempts = 0
        self._asked: Json | None = None
        self._live: LiveRequest | None = None

    @classmethod
    def begin(
        cls,
        wire: WireFormat,
        model: str,
        *,
        client: Any,
        base_url: str | None = None,
        identity: Hashable = None,
        provider: str | None = None,
        secrets: Iterable[object] = (),
    ) -> Self | None:
        """Start a step. None outside a run, and inside a model call that an outer layer is already recording.

        A rerun in this process goes through `client`, by the format's `Connector` or, without a `base_url`, as if it
        were given as `model=`. Copies of a client have one `identity`. `secrets` are redacted wherever they turn up.
        """
        if (parent := current_span()) is None:
            warn_if_thread_left_its_run()
        if parent is None or parent.kind == "model":
            return None
        for secret in secrets:
            add_credential(secret)
        url = redact_text(base_url.rstrip("/")) if base_url else NO_ADDRESS
        endpoint = Endpoint(format=wire.name, base_url=url, client=_remember_client(client, identity or id(client)))
        return cls(parent, wire, endpoint, model or "model", provider or wire.provider)

    def again(self) -> Self:
        """Start a step for a further answer that the client asks for within this call, and make it the current one."""
        endpoint = self._endpoint.model_copy(update={"base_url": self._base_url})
        call = type(self)(self._parent, self.wire, endpoint, self._span.name, self._span.attributes[names.PROVIDER])
        CURRENT.set(call._span)
        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.end(error=error)

    @property
    def request(self) -> Json:
        """What to send: the agent's request, with a replay's edits once `ask` has returned. It must not be changed."""
        return self._span.request or {}

    @property
    def is_live(self) -> bool:
        """Whether a replay sends this call. The agent must then see nothing of the response before `accept` has."""
        return self._live is not None

    @property
    def ended(self) -> bool:
        return self._span.ended

    def current(self) -> AbstractContextManager[None]:
        """Return a context manager for the client's own code, so that the layers beneath do not record it again."""
        return self._within

    def sent(
        self,
        request: bytes | Json,
        *,
        route: str = "",
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        base_url: str | None = None,
    ) -> None:
        """Note one attempt. The last one's request is kept, with the headers and the query that its format keeps."""
        span, headers, query = self._span, headers or {}, query or {}
        for name in _KEY_HEADERS:
            add_credential(headers.get(name, "").removeprefix("Bearer "))
        kept = {
            "headers": {name: headers[name] for name in self.wire.kept_headers if name in headers},
            "query": {name: query[name] for name in self.wire.kept_query if name in query},
        }
        if base_url or any(kept.values()):
            url = redact_text(base_url) if base_url else self._base_url
            self._endpoint = self._endpoint.model_copy(update={"base_url": url, **kept})
            span.attributes[names.ENDPOINT] = self._endpoint.model_dump_json(exclude_defaults=True)
        body = span.recording.writer.packer.parse(request, parse_json) if isinstance(request, bytes) else request
        self._asked = self.wire.from_http(route, body)
        self._set_request(self._asked)
        self.retried(1)

    def received(self, headers: Mapping[str, str]) -> None:
        """Note a good response's headers. Those that are harmless, such as rate limits, are kept for a replay."""
        if kept := harmless_headers(headers):
            self._span.attributes[names.RESPONSE_HEADERS] = compact(kept)

    def retried(self, attempts: int) -> None:
        """Count attempts that a library has made beneath the seam."""
        self._attempts += attempts
        if self._attempts > 1:
            self._span.attributes[names.ATTEMPTS] = self._attempts

    def reopen(self) -> bool:
        """Go on with a call that has failed, which its client tries again. False if it cannot be the same step."""
        return current_span() is self._parent and self._span.reopen()

    def note_held(self, added: Json) -> None:
        """Store what happened to the history that the provider holds since the call before, as `Turn.added`."""
        self._span.set_content(ADDED, added)

    def ask(self) -> Taped | None:
        """Put the call to the run's guards and its replay, which may raise.

        It returns the replay's answer, or None if `request` is to be sent.
        """
        if self._asked is None:
            ActiveRun(self._span).refuse_unread(self._span.name)
            return None
        self._admit(self._asked)
        playback = self._span.recording.playback
        if playback is None:
            return None
        with worker_may_go_on():
            answer = playback.model(self._span, self._asked)
        if isinstance(answer, Taped):
            return answer
        self._live = answer
        if answer and answer.request != self._asked:
            self._set_request(answer.request)
        # In an event loop the client may be async, and waits in `turn`. A sync one there waits in `sending`.
        if answer and not answer.may_send() and asyncio._get_running_loop() is None:
            answer.wait_for_turn()
        return None

    async def turn(self) -> None:
        """Wait until a live call may be sent, in an async client. A budget may need other calls to end first."""
        if self._live:
            await self._live.await_turn()

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Return a context manager for a live call's request, so that the budget counts one that breaks off."""
        if self._live:
            self._live.wait_for_turn()
        try:
            yield
        except BaseException as error:
            never_began = any(_NOT_CONNECTED.search(kind.__name__) for kind in type(error).__mro__)
            if self._live and not never_began and getattr(error, "status_code", None) is None:
                self._live.lose()
            raise

    def accept(self, body: bytes | Json) -> None:
        """Give a live call's whole response to the replay, which pays for it and stops if the reply is not safe."""
        if self._live:
            response = self._read(body)[0]
            if isinstance(body, bytes) and not (response if _is_object(body) else any(self.wire.read_stream(body))):
                halt_replay(CannotReplay("The model's live reply could not be read, so the agent was not given it."))
            with worker_may_go_on():
                self._live.accept(response)

    def stream(self, body_so_far: Callable[[], bytes]) -> None:
        """Say that the body is still to be read. If the run ends first, what has come by then is written down."""
        span = self._span

        def write_so_far() -> None:
            with span.log_errors("reading a stream"):
                span.set_content(names.RESPONSE, self._read(body_so_far())[0])
            span.write_start()

        span.recording.open_streams[span.id] = write_so_far

    def end(self, body: bytes | Json | None = None, error: BaseException | None = None) -> None:
        """End the step, once. `body` is the response, as JSON or as a stream. A GeneratorExit is no failure."""
        span = self._span
        if span.ended:
            return
        span.recording.open_streams.pop(span.id, None)
        response, held_error, complete = NO_RESULT, None, True
        with span.log_errors("reading a model's response"):
            if body is not None:
                response, complete = self._read(body)
                held_error = self.wire.error(response)
                self._describe(response)
        if isinstance(error, GeneratorExit):  # the bytes of a stream show for themselves whether it was all read
            error, complete = None, complete and isinstance(body, bytes)
        if not complete:
            span.note("The response was not read to its end, so the reply may be partial.")
        if span.guards and isinstance(response, dict) and not held_error:
            span.guards.pay(self._endpoint, span.request or self.wire.with_settings({}, {"model": span.name}), response)
        span.end(response, ProviderError(json.dumps(held_error)) if held_error and error is None else error)

    def _set_request(self, request: Json) -> None:
        span = self._span
        span.request = request
        settings = self.wire.settings(request, *_SETTINGS)
        span.attributes |= {f"gen_ai.request.{k}": v for k, v in settings.items() if isinstance(v, int | float)}
        if (model := self.wire.model(request)) not in ("", span.name):  # middleware or a replay chose another
            span.attributes[names.REQUEST_MODEL] = redact_text(model)

    def _admit(self, request: Json) -> None:
        """Put the call to the guards. It counts once, however often its client tries."""
        span = self._span
        if (guards := span.guards) is None or span.admitted:
            return
        if guards.policies and (seam := missing_seam()):  # the reply could ask for a tool that would run unchecked
            raise Blocked(
                f"The installed {seam.library} has no {seam.attribute}, so a policy cannot hold for {seam.captures}. "
                "Upgrade runtape-sdk, or use a version of that library that `runtape-sdk doctor` accepts."
            )
        # The provider runs these itself, so the offer is the last moment at which they can be stopped.
        for hosted in self.wire.hosted_tools(request) if guards.policies else ():
            name = hosted.removeprefix(MCP_SERVER)
            if reason := next(filter(None, (policy.tool_refusal(name) for policy in guards.policies)), None):
                raise Blocked(f"The request offers the provider's own tool {name}, and was blocked: {reason}.")
        for meter in guards.meters:
            meter.require_price(self._endpoint, self.wire.model(request) or span.name)
        guards.count("model", span.name)
        span.admitted = True

    def _read(self, body: bytes | Json) -> tuple[Json, bool]:
        """The response, and whether it is whole. A stream's layout is noted on the way."""
        if not isinstance(body, bytes):
            return body, True
        if is_object := _is_object(body):
            with suppress(ValueError):  # it was cut short, or has one object on each line
                return parse_json(body), True
        events = list(self.wire.read_stream(body))
        self._span.set_shape(names.RESPONSE_LAYOUT, self.wire.layout_of(events))
        return ({}, False) if is_object and not events else self.wire.assemble(events)

    def _describe(self, response: Json) -> None:
        usage, (response_id, model) = self.wire.usage(response), self.wire.identity(response)
        replies = self.wire.replies(response)
        self._span.recording.asked_for.update(call.name for reply in replies for call in reply.calls)
        described = {
            "gen_ai.response.id": redact_text(response_id),
            "gen_ai.response.model": redact_text(model),
            "gen_ai.response.finish_reasons": [r.finish_reason for r in replies if r.finish_reason],
            "gen_ai.usage.input_tokens": usage and usage.input_tokens,
            "gen_ai.usage.output_tokens": usage and usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        }
        self._span.attributes |= {key: value for key, value in described.items() if value}


def harmless_headers(headers: Mapping[str, str]) -> Json:
    """Those of a response's headers that name no account or session, and do not steer a client."""
    return {name.lower(): str(value) for name, value in headers.items() if _HARMLESS_HEADER.fullmatch(name.lower())}


def _is_object(body: bytes) -> bool:
    return body.lstrip().startswith(b"{")


def _remember_client(client: Any, identity: Hashable) -> str:
    """A random name for the client. Copies with the same `identity` share one."""
    with _lock:
        name = _clients.pop(identity)[0] if identity in _clients else os.urandom(6).hex()
        _clients[identity] = (name, client)
        if len(_clients) > _KEPT:
            _clients.popitem(last=False)
        return name


def recall_client(name: str | None) -> Any | None:
    with _lock:
        return next((client for known, client in _clients.values() if known == name), None)
