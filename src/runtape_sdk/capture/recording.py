"""Records a run: opens its spans, tracks the one that the running code is in, and writes each to the run's file."""

import asyncio
import inspect
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, Protocol
from weakref import WeakValueDictionary

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span as OtelSpan
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context

from runtape_sdk.capture.generator_blocks import GeneratorBlocks
from runtape_sdk.capture.guarding import Guards, Meter
from runtape_sdk.capture.keeping import settle
from runtape_sdk.capture.own_errors import LogErrors, warn_once
from runtape_sdk.capture.playback import Halt, Interferer, LiveRequest, Substitute, Taped
from runtape_sdk.core.conversation import CONVERSATION_ID, stored_id
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Failure, causes, failure_of, is_pause
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.run import Step, StepKind
from runtape_sdk.core.shapes import Shape, describe_error, typed
from runtape_sdk.core.signals import from_signal_handler
from runtape_sdk.core.state_hash import STATE_AFTER, state_hash
from runtape_sdk.core.values import plain
from runtape_sdk.store import names
from runtape_sdk.store.folder import run_path, store_root
from runtape_sdk.store.locks import this_process
from runtape_sdk.store.writer import NoWriter, RunWriter
from runtape_sdk.wire.claiming import Purpose

StateHook = Callable[[], Any]

NO_RESULT: Any = object()
CURRENT: ContextVar["Span | None"] = ContextVar("runtape_span", default=None)
"""The running code's span. It is never OpenTelemetry's current span, so the user's tracing and ours stay apart."""
REPLAYS: list["Span"] = []
"""The root of each replay that is going on in this process."""
REAL_RUNS: WeakValueDictionary[str, "Recording"] = WeakValueDictionary()
"""By id, the runs that are going on in this process, and are no replays. One that was dropped unended is not kept."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=REAL_RUNS.clear)
GENERATOR_BLOCKS: GeneratorBlocks["Span"] = GeneratorBlocks()
NODE_SOURCES: list[Callable[[], str | None]] = []
"""The integrations' functions that name the graph node which the running code is in."""
_RECORDED_IDS: ContextVar[tuple[int, int] | None] = ContextVar("runtape_recorded_ids", default=None)
"""While set, a new span gets this run's id and this step's, so that a recovery can finish a recorded step."""


class RealRuns:
    begun = 0
    """How many runs that are no replays this process has begun."""


class Playback(Protocol):
    """What the tool seam and the model seam ask while an agent is being replayed.

    It belongs to a recording, so it goes wherever the current span goes: into tasks and threads.
    Any method but `ended` may raise Halt.
    """

    def tool(self, span: "Span", arguments: Any, function: Callable[..., Any] | None) -> Substitute | None:
        """None lets the real body run."""

    def model(self, span: "Span", request: Json) -> Taped | LiveRequest | None:
        """The request is in the format of the span's endpoint. Asking again for one span, as a retry does, is free.

        None sends it as it is, as in any real run.
        """

    def other_request(self, what: str, *, harmless: bool) -> None:
        """A vendor's client is about to send something that is not a model call. Returning allows it."""

    def unrecorded_request(self, span: "Span", what: str, purpose: Purpose) -> None:
        """Any client is about to send something that will be no step. Returning allows it."""

    @property
    def is_offline(self) -> bool: ...

    def expects(self, name: str, arguments: Any) -> bool:
        """Whether the model has asked for this very call, and the agent is yet to make it."""

    def answered(self) -> Sequence[Step]:
        """This replay's model calls so far, each with the request that the agent built and the response that it got."""

    def upcoming(self) -> Sequence[Step]:
        """The recorded model calls that the agent has not come to."""

    def ended(self, span: "Span", error: BaseException | None) -> None: ...

    def halt(self, reason: BaseException) -> NoReturn:
        """Stop the replay. Whoever started it gets `reason`."""


class Recording:
    def __init__(self, run_id: str, store: Path, started_ns: int) -> None:
        self.id, self.store = run_id, store
        self.writer = RunWriter(run_path(store, run_id, started_ns))
        self.counts: Counter[StepKind] = Counter()
        self.open_streams: dict[str, Callable[[], None]] = {}
        """By span id, functions that write down what an unfinished stream has given so far."""
        self.ended = False
        self.process = os.getpid()
        self.playback: Playback | None = None
        """Set when this run is a replay of another."""
        self.declared: set[str] = set()
        """Names of tools that are known to come through the tool seam."""
        self.asked_for: set[str] = set()
        """Names of the tools that its model has asked for."""
        self.tools_run: set[str] = set()
        self.conversation: str | None = None
        """The id of its conversation, before any redaction."""
        self.failed_steps: set[str] = set()
        self.open_calls = 0
        self.recovery = 0
        """Above 0 when this process goes on with a run that another began."""
        self.recognise: Callable[[Span], None] | None = None
        """In a recovery, it is shown each step that runs again in any case: a sub-agent, or a hand-off."""
        self.recall: Callable[[str, str | None], tuple[Any] | None] | None = None
        """In a replay that is kept apart from the agent's memory, it gives what the recorded run read there."""
        self.forks: dict[int, Span] = {}
        """In a forked process, by its id, the root of the run that takes this one's place there."""

    @property
    def is_inherited(self) -> bool:
        """Whether this process got it by a fork. A replay holds there too, or real tools would run."""
        return self.process != os.getpid() and self.playback is None

    def settle(self) -> None:
        """Keep and export a real run that has ended, or hold it."""
        if self.writer.refusal:
            reason = self.writer.refusal.strerror or self.writer.refusal
            warn_once(self.store, f"cannot write to {self.store}: {reason}. Runs go to the collector alone.")
        if self.writer.kept:
            failed, busy = bool(self.failed_steps), self.open_calls > 0
            settle(self.writer, self.store, self.conversation or self.id, failed=failed, busy=busy)


class Span:
    """An open step. No method raises into the agent."""

    substitute: Substitute | None = None
    """In a replay, what happens in place of a tool's body."""
    hooked: tuple[Any] | None = None
    """A framework's hook opened this tool step with these arguments, and no decorated function has joined it yet."""
    vacant = False
    """A replay's root, until the agent's own `trace` has taken it."""
    interferer: Interferer | None = None
    """Asked for a fault at each attempt at a tool's body."""
    meters: tuple[Meter, ...] = ()
    """Those of its guards' meters that began with this step."""
    admitted = False
    """Its guards have let this model call through."""
    announced = False
    durable = False
    """Its start was synced to disk, and so will its end be."""
    silent = False
    """It is not written: a recovery has it in the file already, or it began after its replay had ended."""
    holds_mutation = False
    """A mutating tool that is not idempotent has run inside this step."""
    state_hook: StateHook | None = None
    """Returns the state of the world, which is hashed after each tool step inside this one."""
    _failed_within: tuple[int, type, Failure] | None = None

    def __init__(self, kind: StepKind, name: str, parent: "Span | None", store: Path | None = None) -> None:
        self.kind, self.name, self.parent = kind, name, parent
        self.outside = parent
        """The span that was current before this one, which differs from the parent when that run had ended."""
        self.attributes: Json = {}
        self.request: Json | None = None
        self.started_ns = time.time_ns()
        self._otel: OtelSpan = _start(
            f"{names.OPERATIONS[kind]} {name}", parent._otel if parent else None, kind, self.started_ns
        )
        ids = self._otel.get_span_context()
        self.id = f"{ids.span_id:016x}"
        self.recording: Recording = (
            parent.recording if parent else Recording(f"{ids.trace_id:032x}", store or store_root(), self.started_ns)
        )
        self.ended, self.opened_in = False, running_in()
        if self.recording.ended:
            self.silent = True
        self.guards: Guards | None = parent.guards if parent else None
        with self.recording.writer.lock:
            self.recording.counts[kind] += 1
            self.recording.open_calls += kind != "agent"
        if parent:
            self._note_node()
        if parent and parent.kind == "tool" and not (parent.announced or parent.ended):
            parent.write_start()  # after a crash, this step would have no place in the run without it

    def _note_node(self) -> None:
        with LogErrors("reading a graph's node"):
            for source in NODE_SOURCES:
                if node := source():
                    self.attributes[names.NODE] = redact_text(node)

    @property
    def is_recording(self) -> bool:
        """False once a real run has ended. A replay never lets go of its work, or real tools would run."""
        return not self.recording.ended or self.recording.playback is not None

    def unrecorded(self) -> "Span":
        self.recording.writer = NoWriter(self.recording.writer.path)
        return self

    def take_place_of(self, step: Step) -> None:
        """From here on this is the recorded step, and what it writes replaces what the file has of it."""
        self._start_as(step.span_id, step.started_ns)

    def reopen(self) -> bool:
        """Go on with a step that has failed. Its next end replaces the first. False if that is too late."""
        with self.recording.writer.lock:
            if self.recording.ended or not self.ended:
                return False
            self.ended = False
            self.recording.open_calls += 1
            self.recording.failed_steps.discard(self.id)
        for key in (names.ERROR_TYPE, names.FAILURE, names.EXCEPTION, names.RESPONSE, names.NOTES):
            self.attributes.pop(key, None)
        self._start_as(self.id, self.started_ns)
        return True

    def _start_as(self, span_id: str, started_ns: int) -> None:
        token = _RECORDED_IDS.set((int(self.recording.id, 16), int(span_id, 16)))
        try:
            name, above = f"{names.OPERATIONS[self.kind]} {self.name}", self.parent._otel if self.parent else None
            self._otel = _start(name, above, self.kind, started_ns)
        finally:
            _RECORDED_IDS.reset(token)
        self.id, self.started_ns = span_id, started_ns

    def note_fork(self, origin: "Span") -> None:
        self.attributes[names.FORKED_FROM] = origin.recording.id
        self.note(f"This run's process was forked from step {origin.id} of run {origin.recording.id}.")

    def log_errors(self, doing: str) -> LogErrors:
        return LogErrors(doing, self.recording.store)

    def set_content(self, key: str, value: Any) -> None:
        """Store a value as it is now, redacted, as JSON text."""
        with self.log_errors(f"storing {key}"):
            self._set_json(key, plain(value))

    def _set_json(self, key: str, stored: Any) -> None:
        clean, redacted = self.recording.writer.clean(stored)
        self.attributes[key] = compact(clean)
        if redacted:
            self.attributes[names.REDACTED] = True

    def set_typed(self, key: str, shape_key: str, value: Any) -> None:
        """Store a value with what a replay needs to give it its types back."""
        with self.log_errors(f"storing {key}"):
            stored, shape = typed(value)
            self._set_json(key, stored)
            self.set_shape(shape_key, shape)

    def set_shape(self, key: str, shape: Shape) -> None:
        if shape:
            self.attributes[key] = compact(redact_value(shape))

    def set_metadata(self, metadata: Json | None) -> None:
        if metadata:
            self.set_content(names.METADATA, metadata)

    @property
    def root(self) -> "Span":
        return self.parent.root if self.parent else self

    def set_conversation(self, given: str) -> None:
        """Make this step's run a turn of a conversation, unless it is one already: the first to be named holds."""
        root = self.root
        with self.recording.writer.lock:
            if root.ended or CONVERSATION_ID in root.attributes:
                return
            root.attributes[CONVERSATION_ID], self.recording.conversation = stored_id(given), given
            if root.announced:
                root.write_start()

    def note(self, text: str) -> None:
        self.attributes[names.NOTES] = list(dict.fromkeys([*self.attributes.get(names.NOTES, ()), text]))

    def add_to(self, key: str, item: str, note: str | None = None) -> None:
        """Add to a list on this step, or on the nearest that is still open, and write that down at once."""
        with self.recording.writer.lock:
            if self.ended and self.parent:
                self.parent.add_to(key, item, note)
            elif not self.ended and item not in (known := self.attributes.get(key, ())):
                self.attributes[key] = [*known, item]
                if note:
                    self.note(note)
                self.write_start()

    def append(self, key: str, item: str) -> None:
        """Add to a list on this step, or on the nearest that is still open. It is written when that step ends."""
        with self.recording.writer.lock:
            if self.ended and self.parent:
                self.parent.append(key, item)
            elif item not in (known := self.attributes.get(key, ())):
                self.attributes[key] = [*known, item]

    def record_state(self, key: str) -> None:
        """Store a hash of what the nearest state hook returns, if this step or one above it has a hook."""
        watched: Span | None = self
        while watched is not None and watched.state_hook is None:
            watched = watched.parent
        if watched is None or watched.state_hook is None:
            return
        try:
            with Within(None):  # a hook may read the state through a tool, and that is no step of the run
                self.attributes[key] = state_hash(watched.state_hook())
        except Exception as error:
            if from_signal_handler(error):
                raise
            # Only our own message is quoted: another could hold content that has not been redacted.
            why = str(error) if isinstance(error, BadOption) else f"The hook raised {type(error).__name__}."
            self.note(f"The state was not recorded. {why}")
            warn_once(("state", type(error)), f"the state= hook gave no state. {why}")

    def write_start(self, *, durable: bool = False) -> bool:
        """Put on record that this step has begun, in case its end never gets there. False if that failed."""
        self.announced, self.durable = True, self.durable or durable
        with self.log_errors("recording the start of a step"):
            record = _start(f"started {self.name}", self._otel, None, self.started_ns)
            about = {"operation": names.OPERATIONS[self.kind], "parent": self.parent and self.parent.id}
            self._write(record, {names.STARTED: compact(about)}, self.started_ns, durable)
            return True
        return False

    def end(self, result: Any = NO_RESULT, error: BaseException | None = None) -> None:
        with self.recording.writer.lock:
            if self.ended:
                return
            self.ended = True
            self.recording.open_calls -= self.kind != "agent"
        if self.parent is None:
            REAL_RUNS.pop(self.recording.id, None)
        try:
            self._record_end(result, error)
        except Exception as interruption:
            if from_signal_handler(interruption):  # the caller gets this, in place of the step's own outcome
                self.note("The step had ended, and was being recorded, when a signal handler raised this error.")
                self._start_as(self.id, self.started_ns)
                self._record_end(NO_RESULT, interruption)
            raise
        if self.parent:
            self.parent.step_ended()

    def step_ended(self) -> None:
        """Called when a step directly within this one has been written."""

    def _record_end(self, result: Any, error: BaseException | None) -> None:
        if self.kind == "model" and self.recording.open_calls and self.recording.open_calls > self._calls_above():
            self.attributes[names.OVERLAPPED] = True
        if self.kind == "tool" and not self.silent:
            self.record_state(STATE_AFTER)
        if result is not NO_RESULT and self.kind == "tool":
            self.set_typed(names.TOOL_RESULT, names.RESULT_SHAPE, result)
        elif result is not NO_RESULT:
            self.set_content(names.RESULT_OF[self.kind], result)
        if error is not None and self.kind != "agent" and not isinstance(error, Halt):
            with self.log_errors("storing an exception"):
                self.set_shape(names.EXCEPTION, describe_error(error))
        if error is not None and is_pause(error):
            self.attributes[names.PAUSED], error = True, None
            self.note("It paused here, to wait for a person.")
        if self.recording.playback:
            self.recording.playback.ended(self, error)
        with self.log_errors("recording a step"):
            if self.parent is None:
                self._end_run()
            if error is not None:
                self._classify(error)
                self.attributes[names.ERROR_TYPE] = type(error).__qualname__
                self._otel.set_status(StatusCode.ERROR, error_text(error))
                self.recording.failed_steps.add(self.id)
            if self.meters:
                self._note_spending()
            if self.durable:
                self.attributes[names.CHECKPOINT] = True
            self._write(self._otel, {names.OPERATION: names.OPERATIONS[self.kind]}, time.time_ns(), self.durable)
        recording = self.recording
        if recording.ended and not (recording.playback or recording.is_inherited or self.silent):
            with self.log_errors("keeping a run"), recording.writer.lock:
                recording.settle()

    def _note_spending(self) -> None:
        priced = (meter for meter in self.meters if meter.budget.money is not None)
        self.attributes[names.SPENT] = next(priced, self.meters[0]).spent.model_dump_json(exclude_defaults=True)
        if any(meter.overspent for meter in self.meters):
            self.attributes.setdefault(names.FAILURE, Failure.BUDGET_EXCEEDED.value)

    def _calls_above(self) -> int:
        return self.parent._calls_above() + (self.parent.kind != "agent") if self.parent else 0

    def _classify(self, error: BaseException) -> None:
        """An error that came up from a step within keeps that step's class, even if a framework has wrapped it."""
        within = self._failed_within
        came_up = within and any((id(cause), type(cause)) == within[:2] for cause in causes(error))
        failure = within[2] if within and came_up and isinstance(error, Exception) else failure_of(error, self.kind)
        failure = Failure(self.attributes.setdefault(names.FAILURE, failure.value))
        if self.parent:
            self.parent._failed_within = id(error), type(error), failure  # the error itself would keep its frames alive

    def _end_run(self) -> None:
        recording = self.recording
        recording.ended = True
        for write_so_far in list(recording.open_streams.values()):
            write_so_far()
        self._note_totals()

    def _note_totals(self) -> None:
        recording = self.recording
        self.attributes |= {names.MODEL_CALLS: recording.counts["model"], names.TOOL_CALLS: recording.counts["tool"]}
        self.attributes[names.TOOLS_CALLED] = sorted({*map(redact_text, {*recording.asked_for}), *recording.tools_run})
        if recording.declared:
            self.attributes[names.DECLARED_TOOLS] = sorted(recording.declared)

    def _write(self, span: OtelSpan, heading: Json, ended_ns: int, durable: bool) -> None:
        writer = self.recording.writer
        if self.silent or not writer.kept or self.recording.is_inherited:
            return
        attributes = heading | self.attributes
        if self.recording.recovery:
            attributes[names.RECOVERY] = self.recording.recovery
        # One lock over both steps, so that no line refers to an item that is not yet in the file.
        with writer.lock:
            if names.TOOL_NAME in attributes:
                self.recording.tools_run.add(attributes[names.TOOL_NAME])
            try:
                if self.request is not None:
                    packed = writer.packer.pack(self.request)
                    attributes[names.REQUEST] = compact(packed.request)
                    attributes |= {names.ITEMS: compact(packed.new_items)} if packed.new_items else {}
                    attributes |= {names.REDACTED: True} if packed.redacted else {}
                span.set_attributes(attributes)
                span.end(ended_ns)
                assert isinstance(span, ReadableSpan)
                writer.write(span, durable=durable)
                writer.has_ended |= self.parent is None and names.STARTED not in heading
            except BaseException:
                writer.packer.forget()
                raise


class ForkedRoot(Span):
    """The root of a run for the calls that a forked process makes outside any `trace` of its own.

    Such a process mostly exits without a hook being run, so the run's end is written again after each step.
    """

    def __init__(self, origin: Span) -> None:
        super().__init__("agent", f"{origin.name} (forked)", None, origin.recording.store)
        self.attributes |= {names.AGENT_NAME: redact_text(self.name), names.PROCESS: this_process()}
        self.guards = origin.guards
        self.note_fork(origin)
        self.write_start()

    def step_ended(self) -> None:
        with self.log_errors("recording a step"), self.recording.writer.lock:
            self._note_totals()
            self._write(self._otel, {names.OPERATION: names.OPERATIONS[self.kind]}, time.time_ns(), False)
            self._start_as(self.id, self.started_ns)


class Within:
    """Makes a span current, and can be entered again, as a generator is, to go on where it was.

    It restores by value: a token could not be reset when a generator is closed from another context.
    """

    def __init__(self, span: Span | None) -> None:
        self._inside = span
        self._outside: Span | None = None

    def __enter__(self) -> None:
        self._outside = CURRENT.get()
        CURRENT.set(self._inside)

    def __exit__(self, *_: object) -> None:
        self._inside = CURRENT.get()
        CURRENT.set(self._outside)


def current_playback() -> Playback | None:
    span = CURRENT.get()
    return span.recording.playback if span else None


def halt_replay(reason: BaseException) -> None:
    """Stop a replay, so that whoever started it gets the error `reason`. In a real run, do nothing.

    It raises a `BaseException`, which a hook must let through.
    """
    if playback := current_playback():
        playback.halt(reason)


def running_span() -> Span | None:
    """The running code's span: `CURRENT`, unless that is only the span of whoever drives a generator's block."""
    span = CURRENT.get()
    if GENERATOR_BLOCKS.frames and (block := GENERATOR_BLOCKS.running(apart=Span.record_state.__code__)):
        is_drivers = span is None or span is block.outside or not span.is_recording or span in GENERATOR_BLOCKS.frames
        return block if is_drivers else span
    return span


def current_span() -> Span | None:
    """The step to which a new one belongs. Work that outlives a real run is outside it, though under its guards."""
    span = running_span()
    if span is not None and not span.is_recording and span.recording.writer.kept:
        return outside_any_run(span.guards) if span.guards else None
    if span is not None and span.recording.is_inherited and span.recording.writer.kept:
        forks = span.recording.forks
        return forks.get(os.getpid()) or forks.setdefault(os.getpid(), ForkedRoot(span))
    return span


def outside_any_run(guards: Guards) -> Span:
    span = Span("agent", "run", None).unrecorded()
    span.guards, span.recording.ended = guards, True
    return span


def running_in() -> tuple[int, int]:
    """The running thread, and the `id` of its running task or greenlet, or else 0."""
    loop = asyncio._get_running_loop()
    inner = asyncio.current_task(loop) if loop else None
    if inner is None and (greenlet := sys.modules.get("greenlet")) and greenlet.getcurrent().parent is not None:
        inner = greenlet.getcurrent()
    return threading.get_ident(), id(inner) if inner is not None else 0


def error_text(error: BaseException) -> str:
    text = ""
    with LogErrors("reading an exception's text"):
        text = redact_text(str(error))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class _SystemIds(IdGenerator):
    """The default draws from `random`, which would shift a seeded agent's numbers and repeat our ids."""

    def generate_span_id(self) -> int:
        return ids[1] if (ids := _RECORDED_IDS.get()) else int.from_bytes(os.urandom(8)) or 1

    def generate_trace_id(self) -> int:
        return ids[0] if (ids := _RECORDED_IDS.get()) else int.from_bytes(os.urandom(16)) or 1


@cache
def _tracer() -> Tracer:
    """A private tracer, which the user's own set-up of OpenTelemetry neither changes nor sees."""
    # Any limit left at its default is read from OTEL_* variables, and would cut recorded content.
    unlimited = SpanLimits(**dict.fromkeys(inspect.signature(SpanLimits).parameters, SpanLimits.UNSET))
    provider = TracerProvider(
        sampler=ALWAYS_ON,
        resource=Resource.get_empty(),
        shutdown_on_exit=False,
        id_generator=_SystemIds(),
        span_limits=unlimited,
    )
    provider._disabled = False  # OTEL_SDK_DISABLED is about the user's telemetry; ours has RUNTAPE_DISABLED
    return provider.get_tracer(names.SCOPE)


def _start(name: str, parent: OtelSpan | None, kind: StepKind | None, started_ns: int) -> OtelSpan:
    context = set_span_in_context(parent, Context()) if parent else Context()
    span_kind = SpanKind.CLIENT if kind == "model" else SpanKind.INTERNAL
    return _tracer().start_span(redact_text(name), context, span_kind, start_time=started_ns)
