"""Gives a replayed turn the history that it really had, wherever the agent keeps its memory.

What was read from a framework's memory is on the tape, and is handed out again. An application's own memory is not: by
now it has moved on, or it is empty. So the earlier turns in each request are replaced by the recorded ones.

The tape holds one LangGraph checkpoint, so `get_state_history` begins at the replayed turn. A read of the store that
the turn did not make sees today's store, and a direct `batch()` of writes stops the replay. A run that was imported has
no checkpoint, so its messages are put back as an application's own are. A recovery uses the real memory, and so does a
suite's task unless its model is `Recorded`.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from runtape_sdk.analysis.calls import parsed
from runtape_sdk.analysis.turns import (
    FIRST_CALLS,
    HistoryItem,
    earlier_turns,
    history_end,
    history_start,
    items_of,
    items_sent,
    text_in,
)
from runtape_sdk.core.data import Json, scalars
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.run import Run, Step
from runtape_sdk.executors.tape import Tape, as_stored
from runtape_sdk.store import names
from runtape_sdk.wire.base import WireFormat


def memory_reads(run: Run) -> dict[str, deque[Json]]:
    """By key, what a run read from memory, in order."""
    reads: defaultdict[str, deque[Json]] = defaultdict(deque)
    try:
        entries = [json.loads(stored) for step in run.steps for stored in step.attributes.get(names.MEMORY, ())]
        for entry in sorted(entries, key=lambda entry: entry["at"]):
            reads[entry["key"]].append({"value": entry["value"], "shape": None} | entry)
    except (ValueError, TypeError, KeyError):
        raise CannotReplay(f"Run {run.id} is damaged: its {names.MEMORY} cannot be read.") from None
    return dict(reads)


class RecordedHistory:
    """The earlier turns in a run's requests, as far as the tape does not account for them."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._spans: dict[str, range] = {}

    @cached_property
    def taped_text(self) -> str:
        """All the text that a replay hands to the agent, apart from the model's replies."""
        given = [self.run.steps[0].arguments, *(step.result for step in self.run.steps if step.kind == "tool")]
        given += [read["value"] for reads in memory_reads(self.run).values() for read in reads]
        return text_in([given, _unescaped(given)])

    @cached_property
    def _turns(self) -> list[Run]:
        return earlier_turns(self.run)

    def span_in(self, step: Step) -> range:
        """Which items of a recorded request came from the application's own memory. If none, where they would be."""
        if step.span_id not in self._spans:
            items = items_sent(step)
            start = end = history_end(items, step, self.run)
            if isinstance(stored := step.attributes.get(names.HISTORY_START), int):
                start = min(max(stored, 0), end)
            elif end and not self._is_taped(items[:end]):
                start = history_start(items, end, self._turns, named=self.run.conversation is not None)
            self._spans[step.span_id] = range(start, end) if end else range(_leading(items), _leading(items))
        return self._spans[step.span_id]

    def _is_taped(self, items: list[HistoryItem]) -> bool:
        """A short reply may be on the tape by chance, so the last question must be there too."""
        last = {item.role: item for item in items if item.role in ("user", "assistant")}
        return all(text in self.taped_text for item in last.values() for text in item.texts or item.calls)

    @cached_property
    def is_carried(self) -> bool:
        """Whether the run's requests hold earlier turns from the application's own memory."""
        calls = [step for step in self.run.steps if step.kind == "model" and step.given is not None]
        return any(map(self.span_in, calls[:FIRST_CALLS]))

    @cached_property
    def may_be_written(self) -> bool:
        """Whether the agent seems to keep a memory from which a replay cannot be kept apart."""
        if self.is_carried or self.run.conversation is None or memory_reads(self.run):
            return self.is_carried
        # A first turn has no history to tell by. An agent may be handed its history, or save it with a tool, which
        # its own code calls after the last reply. One that it calls earlier may only be a search.
        given, asked = self.run.steps[0].arguments, link_tools(self.run)
        is_handed = isinstance(given, dict) and any(isinstance(value, list) for value in given.values())
        replied = max((step.started_ns for step in self.run.steps if step.kind == "model"), default=0)
        later = (step for step in self.run.steps if step.kind == "tool" and step.started_ns > replied)
        return not is_handed and all(step.span_id in asked for step in later)


def _leading(items: list[HistoryItem]) -> int:
    return next((position for position, item in enumerate(items) if item.role != "system"), len(items))


class _Swap(NamedTuple):
    start: int
    found: list[Json]
    """What the agent's memory gave, and then the first item of the turn itself."""
    recorded: list[Json]

    def apply(self, wire: WireFormat, request: Json) -> Json | None:
        entries, stop = request[wire.history_field], self.start + len(self.found)
        if entries[self.start : stop] != self.found:
            return None
        return request | {wire.history_field: [*entries[: self.start], *self.recorded, *entries[stop - 1 :]]}


class HistoryRestorer:
    """Puts the recorded history into the requests of one replay. `notes` say what it did, or could not do."""

    def __init__(self, history: RecordedHistory, tape: Tape, notes: dict[str, str]) -> None:
        self._history, self._tape, self._notes = history, tape, notes
        self._swaps: list[_Swap] = []
        self._compared = 0

    def restored(self, wire: WireFormat, request: Json, tools_above: tuple[str, ...], *, diverged: bool) -> Json:
        """Until a live reply has come, a request is lined up with the recorded one. After it, with an earlier one."""
        is_settled = self._compared >= FIRST_CALLS and not (self._swaps or self._history.is_carried)
        if is_settled or not isinstance(request.get(wire.history_field), list):
            return request
        if diverged and (again := next(self._as_before(wire, request), None)):
            return again
        stored = as_stored(request)
        same = self._tape.same_request(wire.name, stored, tools_above)
        nearest = None if same else self._tape.next_request(wire.name, stored, tools_above)
        self._compared += bool(same or (nearest and nearest.step.given is not None))
        if nearest is None or nearest.step.given is None or (swap := self._swap(wire, request, nearest.step)) is None:
            if nearest and not diverged and _replies_in(wire, request) < _replies_in(wire, nearest.step.arguments):
                self._notes["history"] = (
                    f"The agent's request lacks earlier messages that step {nearest.step.span_id} had. If they come "
                    "from its memory, load that in a function with @runtape.tool, and record the turn again."
                )
            return request
        self._swaps.append(swap)
        self._notes["history"] = (
            "The agent's memory is not as it was at this turn, so the recorded history was put into its requests."
        )
        return swap.apply(wire, request) or request

    def _as_before(self, wire: WireFormat, request: Json) -> Iterator[Json]:
        return filter(None, (swap.apply(wire, request) for swap in reversed(self._swaps)))

    def _swap(self, wire: WireFormat, request: Json, step: Step) -> _Swap | None:
        span, then, now = self._history.span_in(step), items_sent(step), items_of(wire, as_stored(request))
        if span.start >= len(then) or (opening := _opening(now, then[span.stop :])) is None:
            return None
        # Memory that has moved on still begins as it did. One that is empty, or is a window, has only its place.
        start = next((i for i, item in enumerate(now[:opening]) if item == then[span.start]), None)
        if not span and (start is None or len(now) <= len(then)):
            return None
        start = min(_leading(now) + span.start - _leading(then), opening) if start is None else start
        found = request[wire.history_field][start : opening + 1]
        recorded = step.arguments[wire.history_field][span.start : span.stop]
        return None if as_stored(found[:-1]) == recorded else _Swap(start, found, recorded)


def _opening(now: list[HistoryItem], own: list[HistoryItem]) -> int | None:
    """Where the turn's own part begins in today's request. `own` is that part of the recorded one."""
    asked = sum(item.role == "user" for item in own)
    users = [position for position, item in enumerate(now) if item.role == "user"]
    if len(users) < asked or not own or (not asked and len(now) < len(own)):
        return None
    if not asked:  # a turn that goes on after an approval
        return len(now) - len(own)
    opening = users[-asked]
    for _ in range(_leading(own)):  # such as retrieved documents, in a system message before the question
        opening -= opening > 0 and now[opening - 1].role == "system"
    return opening


def _replies_in(wire: WireFormat, request: Json | None) -> int:
    """History that the provider holds counts as one."""
    request = request or {}
    return sum(item.role == "assistant" for item in items_of(wire, request)) + bool(wire.held_ids(request))


def _unescaped(value: Any) -> list[Any]:
    """What the JSON texts in a value say, since they spell a line break, a quote or an accent as an escape."""
    inner = [found for each in scalars(value) if (found := parsed(each)) is not each]
    return [inner, _unescaped(inner)] if inner else []
