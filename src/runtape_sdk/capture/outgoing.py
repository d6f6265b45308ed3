"""Deals with a request that becomes no step: a real run notes one to a model, and a replay stops or lists it.

A request looks like a model's if its body holds messages with roles, a prompt, or some text beside a model's name or a
sampling setting. A real run looks only at the start of a body, so that it stays cheap. A replay reads all of it.
"""

from contextvars import ContextVar

from runtape_sdk.capture.active_run import ActiveRun
from runtape_sdk.capture.audit_hook import check_url
from runtape_sdk.capture.own_errors import LogErrors
from runtape_sdk.capture.recording import REPLAYS, Span, running_span
from runtape_sdk.capture.workers import JOB, note_unrecorded, unattributed_request, worker_may_go_on
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.store import names
from runtape_sdk.wire.claiming import Claim, Purpose, claim, may_be_claimed, purpose_of

JUDGED: ContextVar[str | None] = ContextVar("runtape_judged", default=None)
"""The path of the request that is being sent, beneath a layer that has dealt with it."""
READ_IN_A_REAL_RUN = 2048
"""How much of a body, so that a large upload is not slowed."""


class OutgoingRequest:
    """A request that an HTTP library is about to send. One that is no model call is sent in its `with` block."""

    __slots__ = ("_method", "_path", "_span", "_token")

    def __init__(self, span: Span | None, method: str) -> None:
        self._span, self._method = span, method
        self._path: str | None = None

    @classmethod
    def begin(cls, method: str, url: object = None) -> "OutgoingRequest | None":
        """None if nothing depends on this request, as outside any run.

        With `url`, a real run leaves all but model calls to be judged at their sockets, which is quicker.
        """
        span = running_span()
        if span is not None and span.kind == "model" and span.recording.playback is None:
            return None  # a layer above is recording it
        if span is not None and (span.recording.playback or span.guards):
            return cls(span, method.upper())
        if not (span or REPLAYS or JOB.get()) or method.upper() != "POST":
            return None
        return cls(span, "POST") if url is None or REPLAYS or may_be_claimed(str(url)) else None

    def check_url(self, url: object) -> None:
        """Raise `Blocked` if a policy forbids the current tool to reach this address."""
        if self._span and self._span.guards:
            check_url(url)

    def claim(self, host: str, path: str, body: bytes | None) -> "tuple[ActiveRun, Claim] | None":
        """For a model call that is to be recorded, its run, and its format, base path and parsed body.

        Any other request is judged here, so in a replay this may raise. `path` is as it is sent, without the query.
        `body` is None if it cannot be read without using it up. Then the request is judged at its socket.
        """
        span = self._span
        may_record = span and span.kind != "model" and (span.is_recording or span.guards)
        if span and may_record and body and self._method == "POST" and (found := claim(path, body)):
            return ActiveRun(span), found
        if body is not None:
            self._path = path
            if JUDGED.get() != path:
                judge(span, self._method, host, path, body)
        return None

    def __enter__(self) -> None:
        self._token = JUDGED.set(self._path)

    def __exit__(self, *_: object) -> None:
        JUDGED.reset(self._token)


def judge(span: Span | None, method: str, host: str, path: str, body: bytes) -> None:
    """Deal with an HTTP request that no format has claimed."""
    purpose = purpose_of(path, body if REPLAYS else body[:READ_IN_A_REAL_RUN]) if method == "POST" else "other"
    if purpose != "other" or (span and span.recording.playback):
        report(span, f"{method} {host}{path}", purpose)


def report(span: Span | None, what: str, purpose: Purpose) -> None:
    """`what` names the request without its query, which may hold a key. In a replay this may raise."""
    what = redact_text(what)
    if span is not None and span.kind == "model" and not span.recording.playback:
        return  # the call itself, or its client signing in
    if span is None or not span.is_recording:
        if purpose != "other":
            unattributed_request(what, purpose)
        return
    if span.kind == "model" and (purpose != "model" or span.attributes.get(names.SOURCE) != "tape"):
        return
    if playback := span.recording.playback:
        with worker_may_go_on():
            playback.unrecorded_request(span, what, purpose)
    if purpose == "model":
        with LogErrors("noting a model request"):
            note_unrecorded(span, what, "its format or its client is not one that can be recorded")
