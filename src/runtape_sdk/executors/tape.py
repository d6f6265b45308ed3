"""The recorded calls of a run: finding each once, rebuilding its result, and explaining a call that is not there."""

import difflib
import hashlib
import json
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

from runtape_sdk.capture.declared import Declared
from runtape_sdk.capture.model_calls import harmless_headers
from runtape_sdk.core.data import Json, compact, is_blob, map_strings
from runtape_sdk.core.differences import differences
from runtape_sdk.core.errors import CannotReplay, advise
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.matching import same_value
from runtape_sdk.core.rebuilding import Rebuilder
from runtape_sdk.core.redaction import PLACEHOLDER, has_foreign_placeholder, redact_text, redact_value
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import ReplaceResult
from runtape_sdk.core.values import LEFT_OUT, plain
from runtape_sdk.store import names
from runtape_sdk.store.catalog import bullets
from runtape_sdk.wire.formats import wire_format, wire_of

_COMPARED_LENGTH = 2000
_ONCE_UNSTORED = re.compile(r"<(numpy|pandas)\.[\w.]+>")  # how the first release wrote all their values
_PATIENCE_SECONDS = 1.0
_LOOSELY = "To give the recorded reply all the same, pass strict=False (--no-strict)."
_Place = tuple[str | None, tuple[str, ...]]
"""A tool's name, or None for the model, and the tools that the call is inside."""
_TURNED_AWAY = (Failure.BLOCKED, Failure.INVALID_ARGUMENTS, Failure.BUDGET_EXCEEDED)  # before the tape is asked


class Nearest(NamedTuple):
    step: Step
    differences: tuple[str, ...]


def as_stored(value: Any) -> Any:
    """Gives a value as the recorder would have written it, so that like is compared with like."""
    return redact_value(plain(value), lambda text: text if is_blob(text) else redact_text(text))


class _Alike:
    """Calls with the same arguments, in order."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self._waiting: defaultdict[str | None, deque[Step]] = defaultdict(deque)
        self.last: Step | None = None
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        self.last = step
        for call_id in {None, step.call_id}:
            self._waiting[call_id].append(step)

    def next(self, call_id: str | None, is_used: Callable[[Step], bool]) -> Step | None:
        for waiting in (self._waiting[call_id], self._waiting[None]):
            while waiting and is_used(waiting[0]):
                waiting.popleft()
            if waiting:
                return waiting[0]
        return None


class Tape:
    """Hands out each recorded call once. It is not safe between threads, so the player holds a lock."""

    def __init__(self, run: Run, top: Step, start: Step | None) -> None:
        """It holds the steps inside `top`. With no `start`, all of them are before the start."""
        self.top = top
        self.steps: list[Step] = []
        self._parents = {step.span_id: step.parent_id for step in run.steps}
        self._tools_above: dict[str | None, tuple[str, ...]] = {top.span_id: ()}
        for step in run.steps:
            # An imported run may have several roots, or none that is an agent.
            above = self._tools_above.get(step.parent_id, () if top is run.steps[0] else None)
            if above is not None and not (step is top and step.kind == "agent"):
                self._tools_above[step.span_id] = (*above, step.name) if is_real_tool(step) else above
                self.steps.append(step)
        order = {step.span_id: position for position, step in enumerate(run.steps)}
        limit = order[start.span_id] if start else len(order)
        self._before = {step.span_id for step in self.steps if order[step.span_id] < limit}
        self.models = [step for step in self.steps if step.kind == "model"]
        self.tools = [step for step in self.steps if is_real_tool(step)]
        around = self.ancestors(start) if start else []
        self.around_start = [step for step in self.tools if step.span_id in around]
        """Tools whose bodies must run for the start to be reached."""
        self._used: set[str] = set()
        self._latest_ns = 0
        self._fingerprints: dict[str, bytes] = {}
        self.awaited = {step.name for step in self.tools if step.attributes.get(names.AWAITED)}
        # Indexed, so that a call takes no longer to find on a long tape.
        self._at: defaultdict[_Place, list[Step]] = defaultdict(list)
        self._waiting: defaultdict[_Place, OrderedDict[str, Step]] = defaultdict(OrderedDict)
        self._alike: dict[tuple[_Place, str], dict[str, _Alike]] = {}
        for step in (*self.models, *self.tools):
            self._at[self._place(step)].append(step)
            self._waiting[self._place(step)][step.span_id] = step

    def _place(self, step: Step) -> _Place:
        above = self._tools_above[step.span_id]
        return (None, above) if step.kind == "model" else (step.name, above[:-1])

    def ancestors(self, step: Step) -> list[str]:
        found: list[str] = []
        parent = step.parent_id
        while parent and parent not in found:
            found.append(parent)
            parent = self._parents.get(parent)
        return found

    def is_before_start(self, step: Step) -> bool:
        return step.span_id in self._before

    def use(self, step: Step) -> None:
        self._used.add(step.span_id)
        self._waiting[self._place(step)].pop(step.span_id, None)
        if step.kind == "model":
            self._latest_ns = max(self._latest_ns, step.started_ns)

    def is_used(self, step: Step) -> bool:
        return step.span_id in self._used

    def upcoming(self) -> list[Step]:
        return [step for step in self.models if not self.is_used(step)]

    def unplayed(self) -> list[Step]:
        """Calls before the start that the agent did not make. Those inside a tool were never its to make."""
        own = (s for s in (*self.models, *self.tools) if not self._tools_above.get(s.parent_id))
        left = (step for step in own if self.is_before_start(step) and not self.is_used(step))
        return [step for step in left if step.failure not in _TURNED_AWAY]

    def same_request(self, format_name: str, request: Json, tools_above: tuple[str, ...]) -> Step | None:
        wanted = _fingerprint(format_name, request)
        for step in self._unused_in(format_name, tools_above):
            if step.span_id not in self._fingerprints:
                self._fingerprints[step.span_id] = _fingerprint(format_name, step.arguments)
            if self._fingerprints[step.span_id] == wanted:
                return step
        return None

    def next_request(self, format_name: str, request: Json, tools_above: tuple[str, ...]) -> Nearest | None:
        """Finds the most alike of the model calls that could come next, which are several only if they overlapped."""
        unused = self._unused_in(format_name, tools_above)
        waiting = (step for step in unused if (step.ended_ns or self._latest_ns) >= self._latest_ns)
        if (first := next(waiting, None)) is None:
            return None
        due = [first, *takewhile(lambda step: step.started_ns < (first.ended_ns or 0), waiting)]
        now = _comparable(format_name, request)
        recorded = ((step, _with_ids_of(now, _comparable(format_name, step.arguments), format_name)) for step in due)
        return _nearest(recorded, now, _same_part)

    def _unused_in(self, format_name: str, tools_above: tuple[str, ...]) -> Iterator[Step]:
        return (s for s in self.unused(None, tools_above) if s.endpoint and s.endpoint.format == format_name)

    def unused(self, tool: str | None, tools_above: tuple[str, ...]) -> Iterable[Step]:
        """The calls of a tool, or with None those of the model, that have not been handed out. In order."""
        return self._waiting[tool, tools_above].values()

    def same_call(
        self,
        name: str,
        arguments: Any,
        function: Callable[..., Any] | None,
        tools_above: tuple[str, ...],
        call_id: str | None,
        *,
        or_used: bool = False,
    ) -> Step | None:
        """The next such call, or with `or_used` the last when none is left. An argument left out has its default."""
        place, defaults = (name, tools_above), as_stored(Declared(function).defaults)

        def filled(given: Any) -> Any:
            return defaults | given if isinstance(given, dict) else given

        if (index := self._alike.get(key := (place, _sorted_json(defaults)))) is None:
            index = self._alike[key] = defaultdict(_Alike)
            for step in self._at[place]:
                index[_sorted_json(filled(step.arguments))].add(step)
        # Whitespace and the spelling of a number can matter to a tool, so exact matches come first.
        if (alike := index.get(_sorted_json(filled(arguments)))) is None:
            named = self._at[place] if or_used else self.unused(*place)
            alike = _Alike(s for s in named if _same_arguments(filled(as_stored(s.arguments)), filled(arguments)))
        return alike.next(call_id, self.is_used) or (alike.last if or_used else None)

    def nearest_call(self, name: str, arguments: Any) -> Nearest | None:
        called = [step.name for step in self.tools]
        closest = next(iter(difflib.get_close_matches(name, called, 1, 0)), None)
        candidates = sorted((step for step in self.tools if step.name == closest), key=self.is_used)
        nearest = _nearest(((step, step.arguments) for step in candidates), arguments, _same_arguments)
        if nearest and closest != name:
            return Nearest(nearest.step, (f"the tool: recorded {closest}, now {name}", *nearest.differences))
        return nearest


def is_real_tool(step: Step) -> bool:
    return step.kind == "tool" and not step.attributes.get(names.PASSES)


def _same_but_for_secrets(one: Any, other: Any) -> bool:
    """Compares values, allowing for a secret that is redacted in one text and not in the other."""
    if not (isinstance(one, str) and isinstance(other, str) and PLACEHOLDER.search(other)):
        return bool(one == other)
    first, *between, last = PLACEHOLDER.split(other)
    position = len(first)
    for part in between:
        if (position := one.find(part, position)) < 0:
            return False
        position += len(part)
    return one.startswith(first) and one.endswith(last) and position <= len(one) - len(last)


def _same_part(recorded: Any, now: Any) -> bool:
    return _same_but_for_secrets(recorded, now) or _was_stored_otherwise(recorded, now)


def _was_stored_otherwise(recorded: Any, now: Any) -> bool:
    """Whether two values may differ only in how they were stored: by an earlier release, or under another key."""
    if isinstance(now, str) and LEFT_OUT.fullmatch(now):
        return True
    if not isinstance(recorded, str):
        return False
    if has_foreign_placeholder(recorded):
        return isinstance(now, str) and _same_but_for_secrets(now, redact_text(recorded))
    return _ONCE_UNSTORED.fullmatch(recorded) is not None


def _same_arguments(one: Any, other: Any) -> bool:
    """Compares arguments: 40 and "40.00" are one amount, but texts are the same only letter for letter."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_arguments(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_arguments, one, other))
    is_same = one == other if isinstance(one, str) and isinstance(other, str) else same_value(one, other)
    return is_same or _was_stored_otherwise(one, other)


def _nearest(candidates: Iterable[tuple[Step, Any]], now: Any, same: Callable[[Any, Any], bool]) -> Nearest | None:
    def distance(candidate: tuple[Nearest, Any]) -> tuple[int, float]:
        old, new = (compact(value)[-_COMPARED_LENGTH:] for value in (candidate[1], now))
        return len(candidate[0].differences), -difflib.SequenceMatcher(None, old, new).ratio()

    found = [(Nearest(step, tuple(differences(recorded, now, same))), recorded) for step, recorded in candidates]
    return min(found, key=distance)[0] if len(found) > 1 else found[0][0] if found else None


def _comparable(format_name: str, request: Any) -> Json:
    wire = wire_format(format_name)
    return wire.without_settings(request, *wire.stream_settings) if isinstance(request, dict) else {}


def _with_ids_of(now: Json, recorded: Json, format_name: str) -> Any:
    """The recorded request with the other's call ids. Where a provider gives none, a client makes up new ones."""
    old, new = ([each.call.id for each in wire_format(format_name).exchanges(one)] for one in (recorded, now))
    if old == new or len(old) != len(new):
        return recorded
    renamed = dict(zip(old, new, strict=True))
    return map_strings(recorded, lambda text: renamed.get(text) or text)


def _fingerprint(format_name: str, request: Any) -> bytes:
    return hashlib.sha256(_sorted_json(_comparable(format_name, request)).encode()).digest()


def _sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def tool_miss(name: str, arguments: Any, nearest: Nearest | None) -> ReplayMiss:
    if nearest is None:
        found = "The run has no tool calls."
    elif nearest.differences:
        found = _shown(nearest)
    else:
        found = f"It was recorded, as step {nearest.step.span_id}, but not this often or not from this place."
    what = f"The agent called {ToolCall.parse(name, arguments)}, which is not on the tape.\n{found}"
    return _miss(what, _ways(name), nearest)


def in_doubt(step: Step) -> ReplayMiss:
    what = f"The end of this call is not on the tape, so whether it took effect is not known:\n  {step}"
    return _miss(what, _ways(step.name) if step.kind == "tool" else "Resume from that step.", Nearest(step, ()))


def model_miss(nearest: Nearest | None, *, live: bool) -> ReplayMiss:
    if nearest is None:
        what = "The agent made a model call that is not on the tape: no recorded call is left for it."
        return _miss(what, "To let the model go on, resume from a step with live=True.", None)
    advice = _LOOSELY + ("" if live else " To ask the model, resume from that step with live=True.")
    return _miss(f"The agent made a model call that is not on the tape.\n{_shown(nearest)}", advice, nearest)


def changed_call(name: str, arguments: Any, nearest: Nearest | None) -> ReplayMiss:
    """The miss of a recovery whose agent makes a call that is like a finished one, but not the same."""
    what = f"{ToolCall.parse(name, arguments)} was not run: it may be a call that has already happened."
    advice = (
        "Get ids, times and random values from a tool, so that they come from the tape. "
        f"If it is safe to run, pass live_tools=[{name!r}] (--live-tool)."
    )
    return _miss("\n".join([what, *([_shown(nearest)] if nearest else [])]), advice, nearest)


def changed_request(nearest: Nearest) -> ReplayMiss:
    """The miss of a recovery whose agent builds another request than it did."""
    return _miss(f"The agent's request is not the one that it made before.\n{_shown(nearest)}", _LOOSELY, nearest)


def _miss(problem: str, advice: str, nearest: Nearest | None) -> ReplayMiss:
    return advise(ReplayMiss(problem, *(nearest or ())), f"\n{advice}")


def _shown(nearest: Nearest) -> str:
    return f"The nearest recorded call:\n  {nearest.step}\nThe difference:{bullets(list(nearest.differences))}"


def _ways(name: str) -> str:
    return f"Answer it with stubs={{{name!r}: ...}} (--stub), or let it run with live_tools=[{name!r}] (--live-tool)."


def attribute(step: Step, key: str) -> Any:
    try:
        return json.loads(step.attributes.get(key, "null"))
    except (ValueError, TypeError):
        raise CannotReplay(f"Step {step.span_id} is damaged: its {key} is not JSON.") from None


def headers_of(step: Step) -> Json:
    """They are sifted again, since the file may be a stranger's."""
    headers = attribute(step, names.RESPONSE_HEADERS)
    return harmless_headers(headers) if isinstance(headers, dict) else {}


def events_of(step: Step, request: Json) -> list[Json]:
    """A step's response in its recorded chunks, if the agent asks for the same kind of stream as it did."""
    if (wire := wire_of(step)) and isinstance(layout := attribute(step, names.RESPONSE_LAYOUT), dict):
        then, now = (wire.settings(each, *wire.stream_settings) for each in (step.arguments or {}, request))
        with suppress(LookupError, TypeError, ValueError, AttributeError):  # the file may be a stranger's
            return wire.laid_out(step.result, layout) if then == now else []
    return []


def wait_of(step: Step) -> float:
    """Gives the seconds for which a call that was cancelled, as by a timeout, waits to be cancelled again."""
    if step.attributes.get(names.ERROR_TYPE) != "CancelledError":
        return 0.0
    return 2 * ((step.ended_ns or step.started_ns) - step.started_ns) / 1e9 + _PATIENCE_SECONDS


def has_no_end(step: Step) -> bool:
    return not step.finished or step.attributes.get(names.ERROR_TYPE) in ("KeyboardInterrupt", "Halt")


class RecordedValues:
    """Rebuilds a recorded result or exception as the object that the agent got."""

    def __init__(self, classes: LoadedClasses, halt: Callable[[BaseException], NoReturn]) -> None:
        self._classes, self._halt = classes, halt
        self._stand_ins: dict[str, str] = {}
        """How each stand-in shows itself in text, and the tool that it came from."""

    def result(self, step: Step) -> Any:
        return self._built(step.name, lambda built: built.value(step.result, attribute(step, names.RESULT_SHAPE)))

    def error(self, step: Step) -> BaseException | None:
        if step.attributes.get(names.PAUSED):
            pause: BaseException = self._built(step.name, lambda built: built.error(attribute(step, names.EXCEPTION)))
            return pause
        if step.error is None:
            return None
        # An imported step has only the name of its exception, if that.
        name, colon, text = step.error.partition(": ")
        if not name.isidentifier() or not (colon or names.EXCEPTION in step.attributes):
            name, text = str(step.attributes.get(names.ERROR_TYPE, "Exception")), step.error
        named = {"classes": [f"builtins:{name}"], "held": {"args": [text], "state": {}}, "shape": None}
        error: BaseException = self._built(
            step.name, lambda built: built.error(attribute(step, names.EXCEPTION) or named, text)
        )
        return error

    def remembered(self, read: Json) -> Any:
        return self._built("a read of its memory", lambda built: built.value(read["value"], read["shape"]))

    def replacement(self, tool: str, edit: ReplaceResult) -> Any:
        if described := edit.error:
            return self._built(tool, lambda built: built.error(described, edit.value))
        return self._built(tool, lambda built: built.value(edit.value, edit.shape))

    def _built(self, tool: str, build: Callable[[Rebuilder], Any]) -> Any:
        rebuilder = Rebuilder(self._classes, partial(self._used, tool))
        try:
            built = build(rebuilder)
        except CannotReplay as reason:
            self._halt(CannotReplay(f"The result of {tool} cannot be given back: {reason}."))
        self._stand_ins |= dict.fromkeys(rebuilder.stand_ins, tool)
        return built

    def refuse_stand_ins(self, request: Json) -> None:
        """Stops the replay before a model reads a type's name where the recorded one read a value."""
        text = compact(request) if self._stand_ins else ""
        for mark, tool in list(self._stand_ins.items()):
            if mark in text:
                self._used(tool, mark[1:-1])

    def _used(self, tool: str, kind: str) -> NoReturn:
        self._halt(
            CannotReplay(
                f"The agent used a {kind} that came from {tool}, and such an object cannot be stored. Have the tool "
                "give plain data, a dataclass or a pydantic model, and record the run again."
            )
        )
