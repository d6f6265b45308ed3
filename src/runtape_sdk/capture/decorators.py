"""The decorators `trace` and `tool`, which record an agent and its tools."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, cast, overload

from runtape_sdk.capture.agents import checked_hook, checked_sources, consuming, open_agent, watching
from runtape_sdk.capture.attempts import BY_TOOL, Attempts, Retryable
from runtape_sdk.capture.declared import Declared, Validation
from runtape_sdk.capture.from_arguments import AboutReader, Conversation, Metadata
from runtape_sdk.capture.generator_blocks import generator_entering
from runtape_sdk.capture.guarding import Limits, limits_of
from runtape_sdk.capture.recording import CURRENT, GENERATOR_BLOCKS, Span, StateHook, running_in, running_span
from runtape_sdk.capture.tools import declare_tools, open_tool
from runtape_sdk.capture.wrapping import Function, in_span
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, UnknownReference
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.held import is_held, released_path

P = ParamSpec("P")
R = TypeVar("R")

TOOL_MARK = "__runtape_tool__"
"""The attribute of a decorated tool that holds its name."""


class LiveRun:
    """What `with runtape.trace(...)` gives. `metadata` can be added to until the block ends."""

    def __init__(self, span: Span | None, metadata: Json) -> None:
        self._span = span if span and span.recording.writer.kept else None
        self.id = self._span.recording.id if self._span else ""
        """The run's id. It is empty if the run is not recorded."""
        self.metadata = metadata

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps that are on record so far. There are none when recording is off."""
        is_written = self._span and (self._span.recording.writer.is_in_memory or _file_of(self._span).exists())
        return self.load().steps if is_written else ()

    def load(self) -> Run:
        """Load the run, as far as it has been written."""
        if self._span is None:
            raise UnknownReference("This run was not recorded, because RUNTAPE_DISABLED is set.")
        from runtape_sdk.store.native import read_written  # recording alone never needs a reader

        return read_written(_file_of(self._span), self._span.recording.writer.unsaved or ())[0]


def _file_of(span: Span) -> Path:
    """A run that was held may have been kept since."""
    path = span.recording.writer.path
    return released_path(path) if is_held(path) and not path.exists() else path


class Trace:
    """A decorator, and a context manager for `with` and `async with`."""

    def __init__(
        self,
        name: str | None,
        conversation: Conversation | None,
        metadata: Metadata | None,
        state: StateHook | None,
        limits: tuple[Limits, ...],
    ) -> None:
        self._limits = limits
        self._name, self._state = name, checked_hook(state)
        self._about = partial(AboutReader, conversation, metadata)
        self._blocks: dict[Span | None, LiveRun] = {}

    @property
    def _watched(self) -> StateHook | None:
        """Not in a replay: the hook reads the real world, perhaps through a real tool."""
        span = CURRENT.get()
        return None if span and span.recording.playback and not span.recording.recovery else self._state

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        def wrap(body: Function) -> Function:
            name, named = self._name or _name_of(body), _argument_namer(body)
            about = self._about(body)
            where = f"{body.__module__}:{body.__qualname__}" if inspect.isfunction(body) else None
            return in_span(
                body,
                lambda args, kwargs: watching(
                    open_agent(name, named(args, kwargs), about.read(args, kwargs), where, self._limits), self._watched
                ),
            )

        return cast("Callable[P, R]", _decorate(function, wrap))

    def __enter__(self) -> LiveRun:
        if generator := generator_entering():
            _leave_block_of_twin(generator)
        about = self._about(None).read((), {})
        span = watching(open_agent(self._name or "run", {}, about, limits=self._limits), self._watched)
        run = LiveRun(span, about.metadata or {})
        if span:
            span.outside = running_span()
            self._blocks[span] = run
            if generator:
                GENERATOR_BLOCKS.add(span, generator)
            CURRENT.set(span)
        return run

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # One Trace may serve several threads at once. A block in a generator may be left from another context.
        current = running_span()
        span = current if current in self._blocks else next(iter(self._blocks), None)
        if span is None:
            return
        GENERATOR_BLOCKS.discard(span)
        if span is CURRENT.get():
            CURRENT.set(span.outside)
        span.set_metadata(self._blocks.pop(span).metadata)
        span.end(error=None if isinstance(error, GeneratorExit) else error)

    async def __aenter__(self) -> LiveRun:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def _leave_block_of_twin(generator: FrameType) -> None:
    """Another call of this generator function may have yielded in this thread, and left its own block current."""
    span = CURRENT.get()
    twin = GENERATOR_BLOCKS.frames.get(span) if span else None
    if span and twin and twin.f_code is generator.f_code and span.opened_in == running_in():
        CURRENT.set(span.outside if GENERATOR_BLOCKS.running() is None else span)


class TraceOptions(TypedDict, total=False):
    name: str | None
    conversation: Conversation | None
    metadata: Metadata | None
    state: StateHook | None
    policy: Policy | None
    budget: Budget | int | None


@overload
def trace(target: Callable[P, R], /, **options: Unpack[TraceOptions]) -> Callable[P, R]: ...
@overload
def trace(target: str | None = None, /, **options: Unpack[TraceOptions]) -> Trace: ...
def trace(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    conversation: Conversation | None = None,
    metadata: Metadata | None = None,
    state: StateHook | None = None,
    policy: Policy | None = None,
    budget: Budget | int | None = None,
) -> Any:
    """Record each call of a function, or a `with` block, as a run. Inside another run it is a step of that run.

    On a generator, use the decorator: a `with` block there also records what the consumer does between items.

    `conversation` and `metadata` may be functions of the call's arguments by name, defaults and `self` included. If
    such a function raises, a warning is logged and the agent goes on. A replay does not call it.

    Args:
        target: The function, or the run's name.
        name: The run's name, if it is not the function's.
        conversation: An id that the turns of one conversation share.
        metadata: Values to store with the run.
        state: A function that returns the world that the tools act on. Its hash is recorded after each tool call, for
            `diff`.
        policy: What the run's tools may do.
        budget: What the run may spend. An integer counts steps.
    """
    limits = limits_of(policy, budget)
    if target is None or isinstance(target, str):
        return Trace(target or name, conversation, metadata, state, limits)
    return Trace(name, conversation, metadata, state, limits)(target)


class ToolOptions(TypedDict, total=False):
    name: str | None
    mutates: bool | None
    idempotent: bool
    consumes: str | Sequence[str] | None
    validate: bool | Json
    timeout: float | None
    retries: int
    backoff: float
    retry_on: Retryable


@overload
def tool(target: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Callable[P, R]: ...
@overload
def tool(
    target: str | None = None, /, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    mutates: bool | None = None,
    idempotent: bool = False,
    consumes: str | Sequence[str] | None = None,
    validate: bool | Json = False,
    timeout: float | None = None,
    retries: int = 0,
    backoff: float = 0.5,
    retry_on: Retryable = Exception,
) -> Any:
    """Record each call of a tool that is made during a run, and guard it, in a run or not.

    Args:
        target: The function, or the tool's name.
        name: The name by which the model knows the tool.
        mutates: Whether the tool changes something. If so, the start and end of each call are synced to disk.
        idempotent: Your promise that a second call with the same arguments changes nothing more.
        consumes: The tools whose latest results this one relies on, for `diff`.
        validate: `True` checks arguments against the annotations, and converts nothing, so `"2"` is not an `int`. A
            JSON Schema checks them against that schema.
        timeout: The most seconds for each attempt. It ends the wait, and cannot stop a synchronous function or code
            that blocks the event loop. A generator takes neither this nor `retries`.
        retries: Further attempts after a timeout or an error. A mutating tool needs `idempotent` for this, and a tool
            that has called one is retried only if either of them is idempotent. A refusal by a guard is never retried.
        backoff: The seconds before the first retry, give or take a quarter. It doubles each time, up to 30.
        retry_on: The exception classes that are worth a retry.
    """
    sources = checked_sources(consumes)
    name = (target or name) if isinstance(target, str) else name

    def wrap(body: Function) -> Function:
        tool_name, named = name or _name_of(body), _argument_namer(body)
        declared = Declared(body, mutates, bool(idempotent))
        validation = None if validate is False else Validation(tool_name, body, validate)
        attempts = Attempts(tool_name, timeout, retries, backoff, retry_on, bool(mutates))
        if mutates and retries and not idempotent:
            raise BadOption(
                f"{tool_name} mutates, and a call that fails may have taken effect, so it cannot be retried. "
                "If a second call with the same arguments changes nothing more, add idempotent=True."
            )

        def opened(args: tuple[Any, ...], kwargs: Json) -> Span | None:
            arguments = named(args, kwargs)
            check = partial(validation.check, args, kwargs, arguments) if validation else None
            return consuming(open_tool(tool_name, arguments, declared=declared, validate=check), sources)

        wrapper = in_span(body, opened, attempts if timeout or retries else None)
        setattr(wrapper, TOOL_MARK, tool_name)
        declare_tools([tool_name])  # for a tool that is defined within the run
        if timeout or retries:
            BY_TOOL[tool_name] = attempts
        else:
            BY_TOOL.pop(tool_name, None)
        return wrapper

    return partial(_decorate, wrap=wrap) if target is None or isinstance(target, str) else _decorate(target, wrap)


def _decorate(target: Any, wrap: Callable[[Function], Function]) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__))
    is_wrapped = not inspect.isroutine(target) and hasattr(target, "name") and hasattr(target, "description")
    if is_wrapped and (not callable(target) or hasattr(target, "input_schema")):
        raise BadOption(
            f"{target.name} is already a framework's tool ({type(target).__name__}). "
            "Put @runtape.tool beneath the framework's decorator, directly on the function."
        )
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
