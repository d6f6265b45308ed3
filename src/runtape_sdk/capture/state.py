"""What a diff needs beyond calls and results: a hash of the world after each tool, and what a tool says it uses."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from runtape_sdk.capture.scope import Within
from runtape_sdk.capture.shield import warn_once
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.state_hash import CONSUMES, STATE_AFTER, STATE_BEFORE, state_hash

if TYPE_CHECKING:
    from runtape_sdk.capture.recording import Span

StateHook = Callable[[], Any]
_hooks: "WeakKeyDictionary[Span, StateHook]" = WeakKeyDictionary()


def checked_hook(state: Any) -> StateHook | None:
    if state is not None and (not callable(state) or inspect.iscoroutinefunction(state)):
        raise BadOption("state= takes a plain function that returns the present state, as in state=lambda: orders.")
    hook: StateHook | None = state
    return hook


def checked_sources(consumes: str | Sequence[str] | None) -> list[str] | None:
    if consumes is None:
        return None
    sources = list(consumes) if isinstance(consumes, list | tuple | set | frozenset) else [consumes]
    if not all(isinstance(source, str) for source in sources):
        raise BadOption(f'consumes= takes names of tools, as in consumes=["get_order"], not {consumes!r:.80}.')
    return sorted(map(str, sources))


def watching(span: "Span | None", state: StateHook | None) -> "Span | None":
    """Have the state hashed now, and after each tool step inside this agent step."""
    if span is not None and state is not None and span.recording.writer.kept:
        _hooks[span] = state
        if not span.recording.recovery:  # by now the world is no longer as the run found it
            record_state(span, STATE_BEFORE)
    return span


def consuming(span: "Span | None", sources: list[str] | None) -> "Span | None":
    if span is not None and sources is not None:
        span.attributes[CONSUMES] = sources
    return span


def record_state(span: "Span", key: str = STATE_AFTER) -> None:
    watched: Span | None = span
    while watched is not None and watched not in _hooks:
        watched = watched.parent
    if watched is None:
        return
    try:
        with Within(None):  # a hook may read the state through a tool, and that is no step of the run
            span.attributes[key] = state_hash(_hooks[watched]())
    except Exception as error:
        # Only our own message is quoted: another could hold content that has not been redacted.
        why = str(error) if isinstance(error, BadOption) else f"The hook raised {type(error).__name__}."
        span.note(f"The state was not recorded. {why}")
        warn_once(("state", type(error)), f"the state= hook gave no state. {why}")
