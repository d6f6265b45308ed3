"""One model call at the HTTP layer, whichever library carries it."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from runtape_integrations.http.connection import Channel, Sender
from runtape_integrations.http.gemini_caches import attach_cache
from runtape_integrations.http.messages import ONE_CALL, Request, Response, from_tape, is_named, platform_at, refusal
from runtape_integrations.http.signing import Signer, unsigned
from runtape_sdk.integrations import ActiveRun, LogErrors, ModelCall, Taped, WireFormat

_SECRET = re.compile(r"auth|key|token|secret|cookie|signature|^sig$|^code$|password", re.I)
_OF_THE_CONNECTION = re.compile(r"host$|connection$|transfer-encoding|expect$|amz-sdk-|x-amzn-trace-id|baggage")
_FAILED = "http.failed"
_MOST_FAILED = 64


class HttpCall:
    """`begin` it and `ask` what to do. Then send `request` within `going()`, or give the `taped` answer."""

    def __init__(self, run: ActiveRun, call: ModelCall, sender: Sender, request: Request) -> None:
        self.call, self.request, self._run, self._sender = call, request, run, sender
        self._key = (request.url, hash(request.body))
        self.edited = False
        self.taped: Taped | None = None

    @classmethod
    def begin(
        cls,
        claim: tuple[ActiveRun, tuple[WireFormat, str, Any]],
        request: Request,
        open_channel: Callable[[], Channel],
        channel: Hashable,
    ) -> Self | None:
        """`channel` is equal for clients that reach an address in the same way."""
        run, (wire, base_path, body) = claim
        with LogErrors("starting a model call"):
            url = urlsplit(request.url)
            route, query, signer = unquote(url.path), dict(parse_qsl(url.query)), Signer.of(request.headers)
            sender = Sender(wire, f"{url.scheme}://{url.netloc}{base_path}", open_channel, platform_at(route, wire))
            sender.headers = _lasting(unsigned(request.headers) if signer else request.headers)
            sender.query = {name: value for name, value in query.items() if name != "alt"}  # which asks for a stream
            sender.sign = signer.sign if signer else None
            named = (*sender.headers.items(), *query.items())
            secrets: list[object] = [value.rpartition(" ")[2] for name, value in named if _SECRET.search(name)]
            secrets += [signer.secret, request.headers.get("x-amz-security-token")] if signer else []
            failed = run.state.get(_FAILED, {}).pop((request.url, hash(request.body)), None)
            if failed and _is_retry(request.headers) and failed.reopen():
                call = failed
            else:
                identity = (channel, wire.name, sender.base_url, repr((sender.headers, sender.query)))
                call = ModelCall.begin(
                    wire,
                    wire.model(wire.from_http(route, body)),
                    client=sender,
                    base_url=sender.base_url,
                    identity=(identity, signer and signer.identity),
                    provider=sender.platform,
                    secrets=secrets,
                )
            if call is None:
                return None
            kept = {name: value for name, value in request.headers.items() if name in wire.kept_headers}
            call.sent(request.body, route=route, headers=kept, query=query)
            attach_cache(run, call)
            return cls(run, call, sender, request)
        run.refuse_unread("a model")
        return None

    def ask(self) -> None:
        """Put the call to the guards and the replay. Afterwards `taped` is set, or `request` has the replay's edits."""
        asked = self.call.request
        try:
            self.taped = self.call.ask()
            if self.taped is None and self.call.request != asked:
                own = {name: value for name, value in self.request.headers.items() if _is_preference(name)}
                self.request, self.edited = self._sender.request_for(self.call.request, own, {}), True
        except BaseException as error:
            self.call.end(error=error)
            raise

    @contextmanager
    def going(self) -> Iterator[None]:
        """Makes the call the current step, and ends it with any exception that leaves the block."""
        try:
            with self.call.current():
                yield
        except BaseException as error:
            self.end(error=getattr(error, "reason", None) if is_named(error, "MaxRetryError") else error)
            raise

    def from_tape(self) -> Response | None:
        """End the step with the taped answer. None says that no response came, and the library's error is due."""
        assert self.taped is not None
        url = urlsplit(self.request.url)
        target = unquote(url.path) + (f"?{url.query}" if url.query else "")
        response = from_tape(self.taped, self.call.wire, self.call.request, target)
        if response is None or response.ok:
            self.end(self.taped.response, self.taped.error)
        else:
            self.answered(response.status, dict(response.headers), response.body)
        return response

    def accept(self, response: Response) -> Response:
        """End a replay's live call, whose whole response is vetted before the agent sees any of it."""
        if response.ok:
            self.call.accept(response.body)
        self.answered(response.status, dict(response.headers), response.body)
        return response

    def answered(
        self, status: int, headers: Mapping[str, str], body: bytes, error: BaseException | None = None
    ) -> None:
        if 200 <= status < 300:
            self.call.received(headers)
            self.end(body, error)
        else:
            self.end(error=refusal(status, headers, body))

    def end(self, body: Any = None, error: BaseException | None = None) -> None:
        self.call.end(body, error)
        if isinstance(error, Exception):
            failed = self._run.state.setdefault(_FAILED, {})
            failed[self._key] = self.call
            for oldest in list(failed)[:-_MOST_FAILED]:
                failed.pop(oldest, None)


def _is_preference(name: str) -> bool:
    return name in ("accept", "accept-encoding", "anthropic-beta")


def _lasting(headers: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in headers.items() if not (ONE_CALL.match(k) or _OF_THE_CONNECTION.match(k))}


def _is_retry(headers: dict[str, str]) -> bool:
    """Whether the client says that it is trying again. Any other repeat may be the agent's own doing."""
    attempt = re.search(r"attempt=(\d+)", headers.get("amz-sdk-request", ""))
    return bool(attempt and attempt[1] != "1") or headers.get("x-stainless-retry-count", "0") not in ("0", "")
