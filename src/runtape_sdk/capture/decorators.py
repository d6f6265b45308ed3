"""`trace` and `tool`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast, overload

from runtape_sdk.capture.playback import current_playback
from runtape_sdk.capture.recording import Span
from runtape_sdk.capture.scope import CURRENT
from runtape_sdk.capture.state import StateHook, checked_hook, checked_sources, consuming, watching
from runtape_sdk.capture.steps import open_agent
from runtape_sdk.capture.tools import declare_tools, open_tool
from runtape_sdk.capture.wrapping import Function, in_span
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, UnknownReference
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.importers import read_file

P = ParamSpec("P")
R = TypeVar("R")

TOOL_MARK = "__runtape_tool__"
"""The attribute of a decorated tool that holds its name."""


class LiveRun:
    """What `with runtape.trace(...)` gives. `metadata` can be added to until the block ends."""

    def __init__(self, span: Span | None, metadata: Json) -> None:
        self._span = span
        self.id = span.recording.id if span else ""
        self.metadata = metadata

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps that are on disk so far. There are none when recording is off."""
        return self.load().steps if self._span and self._span.recording.writer.path.exists() else ()

    def load(self) -> Run:
        if self._span is None:
            raise UnknownReference("This run was not recorded, because RUNTAPE_DISABLED is set.")
        return read_file(self._span.recording.writer.path)[0]


class Trace:
    """A decorator, and a context manager for `with` and `async with`."""

    def __init__(self, name: str | None, metadata: Json | None, state: StateHook | None = None) -> None:
        self._name, self._metadata, self._state = name, metadata, checked_hook(state)
        self._blocks: dict[Span | None, LiveRun] = {}

    @property
    def _watched(self) -> StateHook | None:
        """Not in a replay: the hook reads the real world, perhaps through a real tool."""
        return None if current_playback() else self._state

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        def wrap(body: Function) -> Function:
            name, named = self._name or _name_of(body), _argument_namer(body)
            where = f"{body.__module__}:{body.__qualname__}" if inspect.isfunction(body) else None
            return in_span(
                body,
                lambda args, kwargs: watching(
                    open_agent(name, named(args, kwargs), self._metadata, where), self._watched
                ),
            )

        return cast("Callable[P, R]", _decorate(function, wrap))

    def __enter__(self) -> LiveRun:
        span = watching(open_agent(self._name or "run", {}, self._metadata), self._watched)
        run = LiveRun(span, dict(self._metadata or {}))
        if span:
            span.outside = CURRENT.get()
            self._blocks[span] = run
            CURRENT.set(span)
        return run

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # One Trace may serve several threads at once. A block in a generator may be left from another context.
        current = CURRENT.get()
        span = current if current in self._blocks else next(iter(self._blocks), None)
        if span is None:
            return
        if span is current:
            CURRENT.set(span.outside)
        span.set_metadata(self._blocks.pop(span).metadata)
        span.end(error=None if isinstance(error, GeneratorExit) else error)

    async def __aenter__(self) -> LiveRun:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


@overload
def trace(
    target: Callable[P, R], /, *, name: str | None = None, metadata: Json | None = None, state: StateHook | None = None
) -> Callable[P, R]: ...
@overload
def trace(
    target: str | None = None,
    /,
    *,
    name: str | None = None,
    metadata: Json | None = None,
    state: StateHook | None = None,
) -> Trace: ...
def trace(
    target: Any = None, /, *, name: str | None = None, metadata: Json | None = None, state: StateHook | None = None
) -> Any:
    """Record each call of a function, or a `with` block, as a run. Inside another run it is a step of that run.

    `state` returns the world that the tools act on. Its hash is recorded after each tool call, for `diff`.
    """
    if target is None or isinstance(target, str):
        return Trace(target or name, metadata, state)
    return Trace(name, metadata, state)(target)


@overload
def tool(
    target: Callable[P, R],
    /,
    *,
    name: str | None = None,
    mutates: bool | None = None,
    consumes: str | Sequence[str] | None = None,
) -> Callable[P, R]: ...
@overload
def tool(
    target: str | None = None,
    /,
    *,
    name: str | None = None,
    mutates: bool | None = None,
    consumes: str | Sequence[str] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    mutates: bool | None = None,
    consumes: str | Sequence[str] | None = None,
) -> Any:
    """Record each call of a tool that is made during a run.

    `name` is the name by which the model knows it. With `mutates=True` the start of each call is put on disk first.
    `consumes` names the tools whose latest results this one relies on, for `diff`.
    """
    sources = checked_sources(consumes)
    if target is None or isinstance(target, str):
        return lambda function: tool(function, name=target or name, mutates=mutates, consumes=consumes)

    def wrap(body: Function) -> Function:
        tool_name, named = name or _name_of(body), _argument_namer(body)
        wrapper = in_span(
            body,
            lambda args, kwargs: consuming(
                open_tool(tool_name, named(args, kwargs), mutates=mutates, function=body), sources
            ),
        )
        setattr(wrapper, TOOL_MARK, tool_name)
        declare_tools([tool_name])  # for a tool that is defined within the run
        return wrapper

    return _decorate(target, wrap)


def _decorate(target: Any, wrap: Callable[[Function], Function]) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__))
    if not callable(target) or inspect.isclass(target):
        raise BadOption(f"runtape.trace and runtape.tool go on a function or a method, not on {target!r}.")
    return wrap(target)


def _name_of(function: Function) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _argument_namer(function: Function) -> Callable[[tuple[Any, ...], Json], Json]:
    """Gives a call's arguments by name, without `self` or `cls`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    first = 1 if positional[:1] in (["self"], ["cls"]) else 0

    def named(args: tuple[Any, ...], kwargs: Json) -> Json:
        extra = {rest: list(args[len(positional) :])} if len(args) > len(positional) else {}
        return dict(zip(positional[first:], args[first:], strict=False)) | extra | kwargs

    return named
