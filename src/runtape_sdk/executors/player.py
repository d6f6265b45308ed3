"""The playback of one replay: it decides how each model call and each tool call is answered."""

import asyncio
import inspect
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from runtape_sdk.capture.active_run import ActiveRun
from runtape_sdk.capture.playback import Halt, LiveRequest, Substitute, Taped
from runtape_sdk.capture.recording import Span
from runtape_sdk.core.awaiting import CANCEL
from runtape_sdk.core.data import Json, compact, shorten
from runtape_sdk.core.errors import CannotReplay, ProviderError
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.matching import value_key
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.core.run_interventions import ReplaceResult
from runtape_sdk.core.values import plain
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import Agent, arguments_for
from runtape_sdk.executors.history import HistoryRestorer, RecordedHistory, memory_reads
from runtape_sdk.executors.live import LiveCalls, LiveEdits, ask_own
from runtape_sdk.executors.options import ReplayOptions
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.safety import Interception, reach_of, refuse_missing_seams, refuse_placeholders
from runtape_sdk.executors.tape import (
    RecordedValues,
    Tape,
    as_stored,
    events_of,
    has_no_end,
    headers_of,
    in_doubt,
    model_miss,
    tool_miss,
    wait_of,
)
from runtape_sdk.store import names
from runtape_sdk.wire.claiming import Purpose
from runtape_sdk.wire.formats import wire_format


class AskedCalls:
    """The tool calls that the model has asked for and the agent has not yet made, indexed since they can pile up."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[frozenset[str], Counter[Hashable]]] = defaultdict(dict)

    def add(self, calls: Iterable[ToolCall]) -> None:
        for call in calls:
            self._counts[call.name].setdefault(frozenset(call.arguments), Counter())[value_key(call.arguments)] += 1

    def holds(self, name: str, arguments: Any, *, take: bool = False) -> bool:
        """Whether such a call is waiting. The agent may add arguments of its own."""
        given = arguments if isinstance(arguments, dict) else {}
        for keys, counts in self._counts[name].items():
            if counts[key := value_key({each: given.get(each) for each in keys})]:
                counts[key] -= take
                return True
        return False


class ReplaySetup:
    """What a rerun and a recovery both start from. Making it runs none of the agent's code."""

    def __init__(self, run: Run, agent: Agent, options: ReplayOptions, ledger: Ledger, top: Step) -> None:
        """`top` is the recorded call of the agent."""
        refuse_missing_seams()
        self.run, self.agent, self.options, self.ledger, self.top = run, agent, options, ledger, top
        self.start = options.start or run.steps[0]
        self.reach = reach_of(agent, options.args.values())
        self.interception = Interception(run, self.reach, options.live_tools)
        self.history = RecordedHistory(run)
        self.cancel = CANCEL.get() or threading.Event()

    def arguments(self) -> inspect.BoundArguments:
        """Builds the agent's arguments afresh, since it may change them."""
        return arguments_for(self.agent, self.top, self.options.args, LoadedClasses(self.reach.classes))

    def edits(self) -> LiveEdits:
        return LiveEdits(self.options.interventions, Point(self.run, self.start))


class Player:
    """Answers the seams from the tape, an intervention, a stub or the live model, or else stops the replay."""

    def __init__(self, setup: ReplaySetup, tape: Tape) -> None:
        self._options, self._interception, self._tape = setup.options, setup.interception, tape
        self.live = LiveCalls(setup.run, setup.options, setup.edits(), setup.ledger)
        self._values = RecordedValues(LoadedClasses(setup.reach.classes), self.halt)
        self._taped: dict[str, Taped] = {}
        self._asked_for = AskedCalls()
        self._lock = threading.RLock()
        self.failure: BaseException | None = None
        """Why the replay stopped."""
        self.provider_error: ProviderError | None = None
        """Set while the latest live call is one that failed."""
        self.notes: dict[str, str] = {}
        """By topic, so that each is said once."""
        self.replaced: list[ReplaceResult] = []
        self.requests: dict[str, None] = {}
        """What the agent's own code has sent, in order."""
        self.is_offline = not setup.options.live
        self._closed, self._cancel = False, setup.cancel
        self._reads = memory_reads(setup.run)
        self._history = None if setup.options.real_memory else HistoryRestorer(setup.history, tape, self.notes)

    def has_stopped(self) -> bool:
        if self._cancel.is_set():
            self.stop(KeyboardInterrupt("The replay was cancelled."))
        return self.failure is not None

    def stop(self, reason: BaseException) -> None:
        with self._lock:
            self.failure = self.failure or reason

    def halt(self, reason: BaseException) -> NoReturn:
        self.stop(reason)
        raise Halt(str(self.failure).partition("\n")[0])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.live.close()

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """Guards one decision. Nothing is answered after a stop, and a fault of ours is a stop too."""
        with self._lock:
            if self.has_stopped() and self.failure:
                self.halt(self.failure)
            if self._closed:
                raise Halt("This work was started by a replay, which has ended.")
            try:
                yield
            except Exception as error:
                self.halt(error)

    def tool(self, span: Span, arguments: Any, function: Callable[..., Any] | None) -> Substitute | None:
        with self._deciding():
            name, options, stored = span.name, self._options, as_stored(arguments)
            self._asked_for.holds(name, stored, take=True)
            step, awaited = self._claim(span, stored, function), name in self._tape.awaited

            def instead(source: str, produce: Callable[[], Any]) -> Substitute:
                span.attributes[names.SOURCE] = source
                return Substitute(produce, awaited=awaited)

            if step:
                span.attributes[names.SOURCE_STEP] = step.span_id
            if edit := self._replacement(name, step):
                value = self._values.replacement(name, edit)
                return instead("intervention", partial(raise_or_return, value))
            if options.tools:
                return instead("environment", partial(options.tools, name, plain(arguments)))
            if step and not has_no_end(step) and all(step is not outer for outer in self._tape.around_start):
                span.attributes[names.SOURCE] = "tape"
                return self._recorded(step, awaited)
            if name in options.stubs:
                return instead("stub", partial(_from_stub, options.stubs[name], arguments))
            if name not in options.live_tools:
                raise in_doubt(step) if step else tool_miss(name, stored, self._tape.nearest_call(name, stored))
            refuse_placeholders(name, arguments)
            span.attributes[names.SOURCE] = "live"
            return None

    def _recorded(self, step: Step, awaited: bool) -> Substitute:
        error, result = self._values.error(step), self._values.result(step)
        yielded = tuple(result) if error is not None and isinstance(result, list) else ()
        outcome = partial(raise_or_return, error) if error is not None else lambda: result
        return Substitute(outcome, wait_of(step), yielded, awaited)

    def recall(self, key: str, otherwise: str | None) -> tuple[Any] | None:
        """It answers after a stop too, since a framework saves its state as it unwinds."""
        with self._lock:
            if not (reads := self._reads.get(key)):
                self.notes |= {otherwise: otherwise} if otherwise else {}
                return None
            read = reads.popleft() if len(reads) > 1 else reads[0]
            if read.get("redacted"):
                self.notes["redacted"] = "The agent's memory was redacted: it held placeholders in place of secrets."
            return (self._values.remembered(read),)

    def expects(self, name: str, arguments: Any) -> bool:
        with self._lock:
            return self._asked_for.holds(name, as_stored(arguments))

    def _claim(self, span: Span, stored: Any, function: Callable[..., Any] | None) -> Step | None:
        # A live model may look something up once more than the recorded one did. A write is never taken as repeated.
        again = bool(self.live.begun) and span.name not in self._options.live_tools
        call_id = span.attributes.get(names.TOOL_CALL_ID)
        step = self._tape.same_call(span.name, stored, function, tools_above(span), call_id, or_used=again)
        if step and self._tape.is_used(step):
            if step.mutates:
                return None
            self.notes[step.span_id] = f"The result of step {step.span_id} ({step.name}) was given more than once."
        elif step:
            self._tape.use(step)
        return step

    def _replacement(self, name: str, step: Step | None) -> ReplaceResult | None:
        edits = [edit for edit in reversed(self._options.interventions) if isinstance(edit, ReplaceResult)]
        by_step = (edit for edit in edits if step and edit.step and step.span_id.startswith(edit.step))
        found = next(by_step, None) or next((edit for edit in edits if edit.tool == name), None)
        self.replaced += [found] if found else []
        return found

    def model(self, span: Span, request: Json) -> Taped | LiveRequest | None:
        if span.request is None:  # so that a call which is stopped is on record too
            span.request = request
        with self._deciding():
            if span.id in self._taped:
                return self._taped[span.id]
            refuse_missing_seams()  # again, since the agent may have imported a library by now
            endpoint = Endpoint.model_validate_json(span.attributes[names.ENDPOINT])
            if self._history:
                wire, is_retry = wire_format(endpoint.format), names.SOURCE in span.attributes
                diverged = is_retry or bool(self.live.begun)
                if (
                    restored := self._history.restored(wire, request, tools_above(span), diverged=diverged)
                ) is not request:
                    span.request = request = restored
            step = None
            if names.SOURCE not in span.attributes:  # else it is a live call's retry
                step = self._recorded_call(span, endpoint.format, request)
                self.live.note(span, request, step)
            if step and self._tape.is_before_start(step):
                if not step.result and (step.error is None or has_no_end(step)):
                    raise in_doubt(step)
                span.attributes |= {names.SOURCE: "tape", names.SOURCE_STEP: step.span_id}
                response = self._options.responses.get(step.span_id, step.result) or None
                if response:
                    self._admit(span, endpoint, request, response, "The recorded reply asks for")
                events = events_of(step, request) if response is step.result else []
                self._taped[span.id] = Taped(
                    response, self._values.error(step), wait_of(step), headers_of(step), events
                )
                return self._taped[span.id]
            self._values.refuse_stand_ins(request)
            span.attributes[names.SOURCE] = "live"
        return self._ask_model(span, endpoint, request)

    def _ask_model(self, span: Span, endpoint: Endpoint, request: Json) -> Taped | LiveRequest | None:
        with self._deciding():
            sent = self.live.begin(span.id, endpoint, request)
        accept, lose = partial(self._accept, span, endpoint, sent), partial(self._lose, span)
        live = LiveRequest(sent, accept, partial(self._may_send, span), lose)
        if self._options.model is None:
            return live
        live.wait_for_turn()
        span.request, span.attributes[names.REQUEST_MODEL] = sent, wire_format(endpoint.format).model(sent)
        try:
            response = ask_own(self._options.model, endpoint.format, sent)
        except Exception as error:
            self.halt(error)
        self._accept(span, endpoint, sent, response)
        return Taped(response)

    def _may_send(self, span: Span, blocking: bool = False) -> bool:
        with self._deciding():
            return self.live.may_send(span.id, blocking=blocking)

    def _lose(self, span: Span) -> None:
        with self._lock:
            self.live.lose(span.id)

    def _recorded_call(self, span: Span, format_name: str, request: Json) -> Step | None:
        """The step that this call stands for, if any."""
        tape, options, stored, above = self._tape, self._options, as_stored(request), tools_above(span)
        step = tape.same_request(format_name, stored, above)
        if step is None:
            nearest = tape.next_request(format_name, stored, above)
            due = nearest is not None and tape.is_before_start(nearest.step)
            changed = nearest is not None and nearest.differences
            if (due and changed and options.strict) or not (due or options.live):
                raise model_miss(nearest, live=options.live)
            if nearest is None:
                return None
            step = nearest.step
            if due and changed and not (self.replaced or options.tools or options.responses):
                what = f"Step {step.span_id} gave its recorded reply to a request that has changed"
                self.notes.setdefault("changed", f"{what} ({nearest.differences[0]}).")
        tape.use(step)
        return step

    def _accept(self, span: Span, endpoint: Endpoint, sent: Json, response: Json) -> None:
        with self._lock:
            self.live.pay(span.id, endpoint, sent, response)
            error = wire_format(endpoint.format).error(response)
            self.provider_error = ProviderError(compact(as_stored(error))) if error else None
        try:
            with self._deciding():
                self._admit(span, endpoint, sent, response, "The model's live reply asks for")
        except Halt:
            span.set_content(names.RESPONSE, response)  # it was paid for, though the agent never sees it
            raise

    def _admit(self, span: Span, endpoint: Endpoint, sent: Json, response: Json, who: str) -> None:
        wire = wire_format(endpoint.format)
        for reply in wire.replies(response):
            self._interception.admit(who, reply, wire, sent, span.recording.declared)
            self._asked_for.add(reply.calls)
        self.live.answer(span.id, response)

    def answered(self) -> list[Step]:
        return list(self.live.history)

    def upcoming(self) -> list[Step]:
        return self._tape.upcoming()

    def other_request(self, what: str, *, harmless: bool) -> None:
        with self._deciding():
            if not (harmless and self._options.live and self._options.allow_reads):
                raise CannotReplay(
                    f"The agent was about to send {what}, which is not a model call and so is not on the tape. "
                    "Make that request in a function with @runtape.tool, and record the run again."
                )

    def unrecorded_request(self, span: Span, what: str, purpose: Purpose) -> None:
        # The caller has vouched for a live tool, and has written each stub and environment.
        vouched = ActiveRun(span).may_send or span.attributes.get(names.SOURCE) in ("stub", "environment")
        if (purpose != "other" and self.is_offline) or (purpose == "model" and not vouched):
            problem = f"a model request ({what}) that cannot be answered from the tape"
        elif vouched:
            return
        elif self._options.stop_at_requests:
            problem = f"{what}, which is not a model call and so is not on the tape"
        else:
            self.requests[what] = None
            return
        with self._deciding():
            raise CannotReplay(
                f"The agent was about to send {problem}. "
                "Make that request in a function with @runtape.tool, and record the run again."
            )

    def ended(self, span: Span, error: BaseException | None) -> None:
        with self._lock:
            if self.live.abandon(span.id) and error and not isinstance(error, Halt | asyncio.CancelledError):
                status = getattr(error, "status_code", None)
                message = f"A live model call failed. {type(error).__name__}: {shorten(redact_text(str(error)), 400)}"
                self.provider_error = ProviderError(message, status if isinstance(status, int) else None)


def tools_above(span: Span) -> tuple[str, ...]:
    above = tools_above(span.parent) if span.parent else ()
    inside = span.parent and span.parent.kind == "tool" and not span.parent.attributes.get(names.PASSES)
    return (*above, span.parent.name) if span.parent and inside else above


def raise_or_return(value: Any) -> Any:
    if isinstance(value, BaseException):
        raise value
    return value


def _from_stub(stub: Any, arguments: Any) -> Any:
    if isinstance(stub, type) and issubclass(stub, BaseException):
        raise stub
    if callable(stub):
        return stub(**arguments) if isinstance(arguments, dict) else stub(arguments)
    return raise_or_return(stub)
