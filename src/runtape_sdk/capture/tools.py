"""Records, guards or answers a tool call. This is the tool seam, for `runtape.tool` and every framework's hook."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from runtape_sdk.capture.attempts import BY_TOOL, ONCE, Attempts
from runtape_sdk.capture.declared import UNDECLARED, Declared
from runtape_sdk.capture.guarding import Guards
from runtape_sdk.capture.own_errors import LogErrors, warn_once
from runtape_sdk.capture.playback import Halt, Substitute, unchanged, within_envelope
from runtape_sdk.capture.recording import REPLAYS, Span, Within, current_span, running_span
from runtape_sdk.capture.workers import is_borrowed, lent_to, replay_behind
from runtape_sdk.capture.wrapping import result_of, result_of_async
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.matching import same_value
from runtape_sdk.core.values import plain
from runtape_sdk.store import names

Convert = Callable[[Any], Any]


def call_tool(
    name: str,
    arguments: Any,
    body: Callable[[], Any],
    *,
    call_id: str | None = None,
    record: Convert = unchanged,
    serve: Convert = unchanged,
    passes: bool = False,
) -> Any:
    """For a framework's hook: run `body` as a tool step, or answer for it in a replay.

    `record` turns what the body returned into the step's result. `serve` turns a result, which may be a user's
    stub, into what the framework expects of the body. A step that `passes` is only control flow, such as a hand-off,
    and so runs in a replay too.
    """
    span = _open_hooked(name, arguments, call_id, passes)
    if span is None:
        return body()
    body = partial(result_of, span.substitute) if span.substitute else body
    try:
        with Within(span):
            result = attempts.run(span, body) if (attempts := _attempts_at(span, record, serve)) else body()
    except BaseException as error:
        span.end(error=error)
        raise
    return _finish(span, result, record, serve)


async def call_tool_async(
    name: str,
    arguments: Any,
    body: Callable[[], Awaitable[Any]],
    *,
    call_id: str | None = None,
    record: Convert = unchanged,
    serve: Convert = unchanged,
    passes: bool = False,
) -> Any:
    span = _open_hooked(name, arguments, call_id, passes)
    if span is None:
        return await body()
    body = partial(result_of_async, span.substitute) if span.substitute else body
    try:
        with Within(span):
            result = await (
                attempts.run_async(span, body) if (attempts := _attempts_at(span, record, serve)) else body()
            )
    except BaseException as error:
        span.end(error=error)
        raise
    return _finish(span, result, record, serve)


def declare_tools(tools: Iterable[str]) -> None:
    """Declare that, in this run, calls by these names go through `call_tool` or run none of the user's tools.

    Call it before each model call. A live model in a replay may then ask for a tool that the recording never called.
    """
    if span := running_span():
        span.recording.declared.update(tools)


def open_tool(
    name: str,
    arguments: Any,
    *,
    declared: Declared = UNDECLARED,
    validate: Callable[[], None] | None = None,
    call_id: str | None = None,
    passes: bool = False,
) -> Span | None:
    """Start a tool step. If the span has a `substitute`, the body must not run. A guard's refusal is raised.

    None outside a run, and for a decorated function whose call a framework's hook has already opened.
    """
    outer = running_span()
    # A worker that was running before the replay began is in no run, and yet may be handed the replay's calls.
    if REPLAYS and not (outer and outer.is_recording) and (root := replay_behind(name, arguments)):
        with lent_to(root):
            return open_tool(name, arguments, declared=declared, validate=validate, call_id=call_id, passes=passes)
    span = joined = None
    with LogErrors("starting a tool step"):
        parent = current_span()
        if parent and declared.function is not None and _joins(parent, name, arguments):
            joined = parent
        elif parent:
            span = _new_step(name, arguments, parent, declared, call_id, passes)
    if passes:
        return span
    # From here on errors are raised: one of ours must not let a replay's real tool run, or a call past its guards.
    playback, guards = (outer.recording.playback, outer.guards) if outer else (None, None)
    if span is None:
        if playback and not joined:
            playback.halt(CannotReplay(f"The call to {name} could not be looked up, so it was not run."))
        _vet(guards, name, arguments, declared, validate)
        if joined:
            joined.attributes |= declared.attributes
            _note_start(joined, declared, always=declared.mutates is False)
        return None
    if playback or guards or validate:
        try:
            _decide(span, arguments, declared, validate)
        except BaseException as error:
            span.end(error=error)
            if not (isinstance(error, Halt) and is_borrowed()):
                raise
            # The replay has stopped. An exception could end a worker that real runs need, or that the agent waits for.
            warn_once(("worker", name), f"{name} was not run, and gave None: a worker called it for a replay. {error}")
            span.substitute = Substitute(lambda: None)
    if not span.substitute and (declared.mutates or declared.function is None):
        _note_start(span, declared, always=True)
    return span


def _new_step(name: str, arguments: Any, parent: Span, declared: Declared, call_id: str | None, passes: bool) -> Span:
    span = Span("tool", name, parent)
    span.attributes[names.TOOL_NAME] = name
    span.attributes |= declared.attributes
    if call_id is not None:
        span.attributes[names.TOOL_CALL_ID] = call_id
    span.set_content(names.TOOL_ARGUMENTS, arguments)
    if declared.function is not None:
        span.attributes[names.DECORATED] = True
    if passes:
        span.attributes[names.PASSES] = True
        span.recording.declared.add(name)
        if span.recording.recognise:
            span.recording.recognise(span)
    return span


def _decide(span: Span, arguments: Any, declared: Declared, validate: Callable[[], None] | None) -> None:
    """A replay tries today's guards on an old call. In a recovery, what has happened is not judged again."""
    recording = span.recording
    if span.guards:
        span.guards.count("tool", span.name)
    if not recording.recovery:
        _vet(span.guards, span.name, arguments, declared, validate)
    if recording.playback:
        span.substitute = recording.playback.tool(span, arguments, declared.function)
    if recording.recovery and not span.substitute:
        _vet(span.guards, span.name, arguments, declared, validate)


def _vet(
    guards: Guards | None, name: str, arguments: Any, declared: Declared, validate: Callable[[], None] | None
) -> None:
    if guards and guards.policies:
        guards.permit(name, declared.defaults | arguments if isinstance(arguments, dict) else arguments)
    if validate:
        validate()


def _note_start(span: Span, declared: Declared, *, always: bool) -> None:
    """A framework's tool may mutate without saying so. Its start is written too, though not synced."""
    if not declared.mutates:
        if always:
            span.write_start()
        return
    above = span.parent
    while above and not declared.idempotent:
        above.holds_mutation, above = True, above.parent
    if not span.write_start(durable=True) and span.recording.recovery and span.recording.playback:
        where = span.recording.writer.path
        span.recording.playback.halt(CannotReplay(f"{span.name} was not run: its start could not be noted in {where}."))


def _open_hooked(name: str, arguments: Any, call_id: str | None, passes: bool) -> Span | None:
    outer = running_span()
    if outer and outer.hooked and call_id and outer.attributes.get(names.TOOL_CALL_ID) == call_id:
        return None  # one of a framework's hooks has led to another
    if span := open_tool(name, arguments, call_id=call_id, passes=passes):
        span.hooked = None if passes else (arguments,)
    return span


def _attempts_at(span: Span, record: Convert, serve: Convert) -> Attempts | None:
    """For an injected fault. None if there is none, or if a decorated function beneath the hook will meet it."""
    if span.interferer is None or (span.name in BY_TOOL and not span.substitute):
        return None
    if not span.substitute:
        span.interferer = within_envelope(span.interferer, record, serve)
    return BY_TOOL.get(span.name, ONCE)


def _joins(outer: Span, name: str, arguments: Any) -> bool:
    """Whether a decorated function is the very tool that a hook has opened, perhaps under another name."""
    if not outer.hooked:
        return False
    if name != outer.name:
        asked, given = plain(outer.hooked[0]), plain(arguments)
        if not (asked and isinstance(asked, dict) and same_value(asked, {key: given.get(key) for key in asked})):
            return False
    outer.hooked = None
    return True


def _finish(span: Span, result: Any, record: Convert, serve: Convert) -> Any:
    if span.substitute:
        span.end(result)
        return serve(result)
    recorded = result
    with span.log_errors("reading a tool's result"):
        recorded = record(result)
    span.end(recorded)
    return result
