"""Works out the options of `trace` that may be functions of the traced call's arguments."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.capture.recording import Within, running_span
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.signals import from_signal_handler
from runtape_sdk.core.values import plain

Conversation = str | int | Callable[..., object]
Metadata = Json | Callable[..., Json | None]

_COLLECTING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class About(NamedTuple):
    """What a user says of one run."""

    conversation: str | None = None
    metadata: Json | None = None
    notes: tuple[str, ...] = ()
    """Why either could not be worked out."""


class AboutReader:
    """Gives the conversation and the metadata of each call of one function, or of each `with` block."""

    def __init__(
        self, conversation: Conversation | None, metadata: Metadata | None, traced: Callable[..., Any] | None
    ) -> None:
        self._options: Json = {"conversation": conversation, "metadata": metadata}
        self._signature = _signature_of(traced) if traced else inspect.Signature()
        self._wanted = {
            option: self._names_for(option, given) for option, given in self._options.items() if callable(given)
        }

    def _names_for(self, option: str, function: Callable[..., Any]) -> set[str] | None:
        """The arguments that an option's function takes. None is all of them."""
        if inspect.iscoroutinefunction(function):
            raise BadOption(f"{option}= takes a plain function, not an async one.")
        taken = (_signature_of(function) or inspect.Signature()).parameters.values()
        offered = self._signature.parameters if self._signature else None
        if offered is not None and not any(each.kind is each.VAR_KEYWORD for each in offered.values()):
            for each in taken:
                if each.name not in offered and each.default is each.empty and each.kind not in _COLLECTING:
                    raise BadOption(
                        f"{option}= is called with the traced call's arguments by name, and there is none named "
                        f"{each.name!r}. There are: {', '.join(offered) or 'none'}."
                    )
        return None if any(each.kind is each.VAR_KEYWORD for each in taken) else {each.name for each in taken}

    def read(self, args: tuple[Any, ...], kwargs: Json) -> About:
        """It never raises: a function that fails costs a warning, and a note on the run.

        No function is called in a replay, since a tool that it calls is on no tape and would really run.
        """
        recording = span.recording if self._wanted and (span := running_span()) else None
        is_replayed = recording is not None and recording.playback is not None and not recording.recovery
        named = self._by_name(args, kwargs) if self._wanted else {}
        found: Json = {}
        notes = []
        for option, given in self._options.items():
            try:
                if callable(given) and is_replayed:
                    given = None
                elif callable(given):
                    wanted = self._wanted[option]
                    with Within(None):  # it may call a tool, and that is no step of a run
                        given = given(**{name: it for name, it in named.items() if wanted is None or name in wanted})
                found[option] = _checked(option, given)
            except Exception as error:
                if from_signal_handler(error):
                    raise
                # The error's text is left out: it could quote content that has not been redacted.
                why = str(error) if isinstance(error, BadOption) else f"It raised {type(error).__name__}."
                notes.append(f"{option}= gave nothing. {why}")
                warn_once((option, type(error)), notes[-1])
        return About(**found, notes=tuple(notes))

    def _by_name(self, args: tuple[Any, ...], kwargs: Json) -> Json:
        """With defaults and `self`, unlike the arguments that are recorded."""
        if self._signature is not None:
            with suppress(TypeError):  # the call itself will raise that
                bound = self._signature.bind(*args, **kwargs)
                bound.apply_defaults()
                return bound.arguments | kwargs
        return kwargs


def _checked(option: str, value: Any) -> Any:
    if value is None:
        return None
    if option == "conversation":
        return str(value) or None
    if not isinstance(fields := value if isinstance(value, Mapping) else plain(value), Mapping):
        raise BadOption(f"It must be a dictionary, and is a {type(value).__name__}.")
    return dict(fields)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None
