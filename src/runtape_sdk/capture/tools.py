"""The tool seam. `runtape.tool` and every framework's hook come through here, to be recorded or answered."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from runtape_sdk.capture.playback import REPLAYS, current_playback
from runtape_sdk.capture.recording import Span, current_span
from runtape_sdk.capture.scope import CURRENT, Within
from runtape_sdk.capture.shield import Shield
from runtape_sdk.capture.substitutes import result_of, result_of_async
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.matching import same_value
from runtape_sdk.core.values import plain
from runtape_sdk.store import names

Convert = Callable[[Any], Any]


def _unchanged(value: Any) -> Any:
    return value


def call_tool(
    name: str,
    arguments: Any,
    body: Callable[[], Any],
    *,
    call_id: str | None = None,
    record: Convert = _unchanged,
    serve: Convert = _unchanged,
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
    try:
        with Within(span):
            result = result_of(span.substitute) if span.substitute else body()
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
    record: Convert = _unchanged,
    serve: Convert = _unchanged,
    passes: bool = False,
) -> Any:
    span = _open_hooked(name, arguments, call_id, passes)
    if span is None:
        return await body()
    try:
        with Within(span):
            result = await (result_of_async(span.substitute) if span.substitute else body())
    except BaseException as error:
        span.end(error=error)
        raise
    return _finish(span, result, record, serve)


def declare_tools(tools: Iterable[str]) -> None:
    """Vouch that, in this run, calls by these names come through the seam or run none of the user's tools."""
    if span := CURRENT.get():
        span.recording.declared.update(tools)


def open_tool(
    name: str,
    arguments: Any,
    *,
    mutates: bool | None = None,
    call_id: str | None = None,
    function: Callable[..., Any] | None = None,
    passes: bool = False,
) -> Span | None:
    """Start a tool step. If the span has a `substitute`, the body must not run.

    None outside a run, and for a decorated `function` whose call a framework's hook has already opened.
    """
    # A worker that was running before the replay began is in no run, and yet may be handed the replay's calls.
    for root in list(REPLAYS) if REPLAYS and CURRENT.get() is None else ():
        if root.recording.playback and root.recording.playback.expects(name, arguments):
            with Within(root):
                return open_tool(name, arguments, mutates=mutates, call_id=call_id, function=function, passes=passes)
    span = None
    with Shield("starting a tool step"):
        parent = current_span()
        if parent is None or (function is not None and _joins(parent, name, arguments, mutates)):
            return None
        span = Span("tool", name, parent)
        described = {names.TOOL_NAME: name, names.TOOL_CALL_ID: call_id, names.MUTATES: mutates}
        span.attributes |= {key: value for key, value in described.items() if value is not None}
        span.set_content(names.TOOL_ARGUMENTS, arguments)
        if function is not None:
            span.attributes[names.DECORATED] = True
        if passes:
            span.attributes[names.PASSES] = True
            span.recording.declared.add(name)
    # Outside the shield: in a replay, a fault of ours must not let the real tool run.
    if not passes and (playback := current_playback()):
        if span is None:
            playback.halt(CannotReplay(f"The call to {name} could not be looked up, so it was not run."))
        try:
            span.substitute = playback.tool(span, arguments, function)
        except BaseException as error:
            span.end(error=error)
            raise
    if span and mutates and not span.substitute:
        span.write_start(durable=True)
    return span


def _open_hooked(name: str, arguments: Any, call_id: str | None, passes: bool) -> Span | None:
    outer = CURRENT.get()
    if outer and outer.hooked and call_id and outer.attributes.get(names.TOOL_CALL_ID) == call_id:
        return None  # one of a framework's hooks has led to another
    if span := open_tool(name, arguments, call_id=call_id, passes=passes):
        span.hooked = None if passes else (arguments,)
    return span


def _joins(outer: Span, name: str, arguments: Any, mutates: bool | None) -> bool:
    """Whether a decorated function is the very tool that a hook has opened, perhaps under another name."""
    if not outer.hooked:
        return False
    if name != outer.name:
        asked, given = plain(outer.hooked[0]), plain(arguments)
        if not (asked and isinstance(asked, dict) and same_value(asked, {key: given.get(key) for key in asked})):
            return False
    outer.hooked = None
    if mutates is not None:
        outer.attributes[names.MUTATES] = mutates
    if mutates:
        outer.write_start(durable=True)
    return True


def _finish(span: Span, result: Any, record: Convert, serve: Convert) -> Any:
    if span.substitute:
        span.end(result)
        return serve(result)
    recorded = result
    with span.shield("reading a tool's result"):
        recorded = record(result)
    span.end(recorded)
    return result
