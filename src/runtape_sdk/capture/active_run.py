"""What an integration may ask of the run that its code is in."""

from typing import Any
from weakref import WeakKeyDictionary

from runtape_sdk.capture import memory
from runtape_sdk.capture.recording import Recording, Span, running_span
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.failures import Blocked
from runtape_sdk.store import names
from runtape_sdk.wire.base import Turn
from runtape_sdk.wire.history import turns

_state: WeakKeyDictionary[Recording, dict[str, Any]] = WeakKeyDictionary()


def current_run() -> "ActiveRun | None":
    """Return the run that the calling code is in, or None outside any run."""
    span = running_span()
    return ActiveRun(span) if span else None


class ActiveRun:
    """A run that is being recorded or replayed, as seen from one of its steps."""

    def __init__(self, span: Span) -> None:
        self._span, self._playback = span, span.recording.playback

    @property
    def is_replay(self) -> bool:
        """Whether the run is a replay."""
        return self._playback is not None

    @property
    def may_send(self) -> bool:
        """Whether requests are meant to go out: in a real run, a live step, or a recovery past the tape's end."""
        if self._playback is None or self._span.attributes.get(names.SOURCE) == "live":
            return True
        return bool(self._span.recording.recovery) and not self._playback.upcoming()

    @property
    def tool(self) -> str | None:
        """The name of the current step, if it is a tool's whose body a replay would not run."""
        return self._span.name if self._span.kind == "tool" and not self._span.attributes.get(names.PASSES) else None

    @property
    def declared(self) -> frozenset[str]:
        """The names that `declare_tools` has been given."""
        return frozenset(self._span.recording.declared)

    @property
    def state(self) -> dict[str, Any]:
        """A place for what an integration must remember during this run. It is not stored."""
        return _state.setdefault(self._span.recording, {})

    def answered(self) -> list[Turn]:
        """In a replay, its model calls so far."""
        return turns(self._playback.answered()) if self._playback else []

    def upcoming(self) -> list[Turn]:
        """In a replay, the recorded model calls that the agent has not come to."""
        return turns(self._playback.upcoming()) if self._playback else []

    @property
    def replays_memory(self) -> bool:
        """Whether memory that outlives the run must not be written to, and is to be read with `recall`."""
        return self._span.recording.recall is not None

    def keep(self, key: str, value: Any) -> None:
        """Put on the tape a value that the run has read from such memory."""
        memory.keep(self._span, key, value)

    def recall(self, key: str, otherwise: str | None = None) -> tuple[Any] | None:
        """The next value that the recorded run kept under the key, or its last, in a tuple of one.

        If it kept none, the result is None, and `otherwise` is among the replay's notes.
        """
        return memory.recall(self._span, key, otherwise)

    def note(self, text: str) -> None:
        """Add a remark to the current step."""
        self._span.note(text)

    def set_conversation(self, conversation: object) -> None:
        """Make the run a turn of this conversation, unless it has one. What a tool starts names no conversation."""
        span: Span | None = self._span
        while span and span.kind != "tool":
            span = span.parent
        if span is None and conversation not in (None, ""):
            self._span.set_conversation(str(conversation))

    def check_request(self, what: str, *, harmless: bool) -> None:
        """Stop a replay that may not send this request, which is no model call. A harmless one changes nothing."""
        if self._playback and not self.may_send:
            self._playback.other_request(what, harmless=harmless)

    def refuse_unread(self, name: str) -> None:
        """For a call that a hook failed to read: stop a replay, or raise `Blocked` under guards. Else it may go on."""
        if self._playback:
            self._playback.halt(CannotReplay(f"The call to {name} could not be intercepted, so it was not run."))
        if self._span.guards:
            raise Blocked(f"{name} was blocked: the call could not be read, and so could not be checked.")
