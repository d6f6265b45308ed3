"""The playback of a recovery: what is on the tape is served from it, and everything else really happens."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from runtape_sdk.capture.playback import Halt, Live, Substitute, Taped
from runtape_sdk.capture.recording import Span
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.loaded_classes import NAMESAKE, LoadedClasses
from runtape_sdk.core.resumed import is_replay
from runtape_sdk.core.run import Endpoint, Step
from runtape_sdk.engine.aftermath import Aftermath
from runtape_sdk.engine.interception import Interception, placeholder_in
from runtape_sdk.engine.live_calls import LiveCalls
from runtape_sdk.engine.misses import changed_call, changed_request
from runtape_sdk.engine.player import Player, raise_or_return, tools_above
from runtape_sdk.engine.script import Script
from runtape_sdk.engine.tape import as_stored, is_real_tool
from runtape_sdk.store import names
from runtape_sdk.wire.anthropic_threads import in_new_thread, previous_message


class RecoveryPlayer(Player):
    def __init__(
        self,
        script: Script,
        left: Aftermath,
        interception: Interception,
        live: LiveCalls,
        classes: LoadedClasses,
        cancel: threading.Event,
    ) -> None:
        super().__init__(script, left.tape, interception, live, classes, cancel)
        self._left = left
        self._on_file = {step.span_id for step in left.run.steps}
        self._within: defaultdict[str | None, list[Step]] = defaultdict(list)
        self._frames: defaultdict[tuple[str, str, str | None], list[Step]] = defaultdict(list)
        for step in left.tape.steps:
            self._within[step.parent_id].append(step)
            if step.kind != "model" and not is_real_tool(step):
                self._frames[step.kind, step.name, step.parent_id].append(step)

    def tool(self, span: Span, arguments: Any, function: Callable[..., Any] | None) -> Substitute | None:
        with self._deciding():
            name, stored, left = span.name, as_stored(arguments), self._left
            self._asked_for.holds(name, stored, take=True)
            call_id = span.attributes.get(names.TOOL_CALL_ID)
            step = self._tape.same_call(name, stored, function, tools_above(span), call_id)
            if step is None:
                self._refuse_a_changed_call(span, stored)
            else:
                self._tape.use(step)
                span.take_place_of(step)
                is_open = left.was_cut_short(step) or (step.error is not None and step.span_id in left.rerun)
                span.silent = not is_open
                if not left.runs_again(step):
                    return self._as_it_was(span, step)
                if step.mutates and step.span_id not in left.rerun:
                    self.notes[step.span_id] = f"This call had no end, and ran again as it is idempotent: {step}"
            self._refuse_what_is_not_real(span, arguments)
            span.attributes[names.SOURCE] = "live"
            return None

    def recognise(self, span: Span) -> None:
        """A sub-agent or a hand-off runs again, as the step that it was."""
        with self._lock:
            given = json.loads(span.attributes.get(names.ARGUMENTS_OF[span.kind], "null"))
            if alike := self._frames[span.kind, span.name, span.parent.id if span.parent else None]:
                step = alike.pop(next((i for i, step in enumerate(alike) if step.arguments == given), 0))
                span.take_place_of(step)
                span.silent = step.finished and step.error is None

    def ended(self, span: Span, error: BaseException | None) -> None:
        span.silent |= isinstance(error, Halt)  # what a stop unwinds stays on the tape as it was
        with span.recording.writer.lock:
            span.recording.counts[span.kind] -= span.silent or span.id in self._on_file
        super().ended(span, error)

    def _as_it_was(self, span: Span, step: Step) -> Substitute:
        inside = list(self._within[step.span_id])
        for inner in inside:  # the budget is the whole run's
            inside += self._within[inner.span_id]
            if span.guards and (inner.kind == "model" or is_real_tool(inner)):
                span.guards.carry_over(inner)
        awaited = bool(step.attributes.get(names.AWAITED))
        if step.span_id not in self._left.results:
            return self._recorded(step, awaited)
        span.attributes[names.SOURCE], span.durable = "user", True
        return Substitute(partial(raise_or_return, self._left.results[step.span_id]), awaited=awaited)

    def _refuse_a_changed_call(self, span: Span, stored: Any) -> None:
        """With a fresh id or the time among its arguments, a finished call would pass for a new one."""
        if span.name in self._script.live_tools:
            return
        # So would one that the tape missed, as in a bare thread. It shows by coming before model calls that did finish.
        later = list(self._tape.unused(None, tools_above(span))) if span.attributes.get(names.MUTATES) else []
        if later and not any(step.attributes.get(names.OVERLAPPED) for step in later):
            raise changed_call(span.name, stored, self._tape.nearest_call(span.name, stored))
        for step in self._tape.unused(span.name, tools_above(span)):
            may_have_acted = step.mutates or (step.mutates is None and step.finished)
            if may_have_acted and not self._asked_for.holds(step.name, step.arguments):  # else it is a parallel call's
                raise changed_call(span.name, stored, self._tape.nearest_call(span.name, stored))

    def _refuse_what_is_not_real(self, span: Span, arguments: Any) -> None:
        ways = "Supply it with args= (--arg) or results= (--result), or name the step that gave it in rerun= (--rerun)."
        if found := placeholder_in(arguments):
            raise CannotReplay(f"{span.name} was not run: {found} in its arguments stands for a secret. {ways}")
        for value in arguments.values() if isinstance(arguments, dict) else ():
            if NAMESAKE in vars(type(value)) and not isinstance(value, BaseException):
                raise CannotReplay(f"{span.name} was not run: it needs a {value!r}, which could not be stored. {ways}")
        if names.POLICY in self._left.run.steps[0].attributes and not (span.guards and span.guards.permits):
            raise CannotReplay(f"{span.name} was not run: the run had a policy, and this agent has none. Give it one.")

    def _recorded_call(self, span: Span, format_name: str, request: Json) -> Step | None:
        tape, stored, above = self._tape, as_stored(request), tools_above(span)
        step = tape.same_request(format_name, stored, above)
        if step is None and (nearest := tape.next_request(format_name, stored, above)):
            if nearest.differences and self._script.strict:
                # Of calls that ran side by side, one that had not finished may now come before one that had.
                if any(waiting.attributes.get(names.OVERLAPPED) for waiting in tape.upcoming()):
                    return None
                raise changed_request(nearest)
            step = nearest.step
            if nearest.differences:
                what = f"Step {step.span_id} gave its recorded reply to a request that has changed"
                self.notes.setdefault("changed", f"{what} ({nearest.differences[0]}).")
        if step:
            tape.use(step)
            span.silent = True
        return step

    def _ask_model(self, span: Span, endpoint: Endpoint, request: Json) -> Taped | Live | None:
        """A real run's request goes out untouched. A replay that was killed goes on as a replay."""
        if is_replay(self._left.run):
            return super()._ask_model(span, endpoint, request)
        # One of Anthropic's threads can be continued once, and the dead process may have done that. So it starts anew.
        with self._deciding():
            continued = previous_message(request)
            if continued is None or all(step.result.get("id") != continued for step in self.answered()):
                return None
            whole = self._live.whole(span.id, endpoint, request)

        def keep_as_asked(_response: Json) -> None:
            span.request = request  # which is what the agent will ask again, in a replay or another recovery

        return None if whole.missing else Live(in_new_thread(whole.request), keep_as_asked)
