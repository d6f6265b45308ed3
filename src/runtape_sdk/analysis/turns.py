"""Reads a run as a turn of a conversation: the turns before it, and the part of its requests that they left."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json, get_at, one_line, scalars
from runtape_sdk.core.resumed import ORIGIN, is_replay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.selection import Selection
from runtape_sdk.store.catalog import read_runs, readable_runs
from runtape_sdk.store.folder import run_names, runs_folder, store_root
from runtape_sdk.wire.base import Slot, WireFormat
from runtape_sdk.wire.formats import wire_of

FIRST_CALLS = 4
"""A run that is given earlier turns shows them within this many model calls. Reading all would take quadratic time."""
_RUNS_SEARCHED = 50
"""How far back the turns of a conversation that has no id are looked for."""
_ROLES = ("assistant", "result", "user", "system")


class HistoryItem(NamedTuple):
    """One entry of a request's list of messages."""

    role: str
    """One of `_ROLES`, or empty for an entry that holds no text."""
    texts: tuple[str, ...]
    calls: frozenset[str]
    """The ids and the names of the tool calls that it makes. Some providers give no ids."""

    def is_from(self, step: Step) -> bool:
        """Whether it is a model call's reply. An application may store a reply with more or less around it."""
        if (reply := step.reply) is None or self.role != "assistant":
            return False
        said = one_line(reply.text)
        if self.calls or not said:
            return any((call.id or call.name) in self.calls for call in reply.calls) or (not said and not self.texts)
        return any(text in said or said in text for text in self.texts)


def items_of(wire: WireFormat, request: Json) -> list[HistoryItem]:
    entries = request.get(wire.history_field)
    slots: list[list[Slot]] = [[] for _ in entries] if isinstance(entries, list) else []
    for slot in wire.slots(request) if slots else ():
        if slot.path[0] == wire.history_field and not slot.is_reasoning:
            slots[int(slot.path[1])].append(slot)
    items = []
    for own in slots:
        roles = {"assistant" if slot.role == "arguments" else slot.role for slot in own}
        texts = (one_line(get_at(request, s.path)) for s in own if s.form == "text" and s.role != "arguments")
        made = [slot.exchange.call for slot in own if slot.role == "arguments" and slot.exchange]
        calls = (mark for call in made for mark in (call.id, call.name) if mark)
        role = next((role for role in _ROLES if role in roles), "")
        items.append(HistoryItem(role, tuple(filter(None, texts)), frozenset(calls)))
    return items


def items_sent(step: Step) -> list[HistoryItem]:
    wire, request = wire_of(step), step.arguments
    return items_of(wire, request) if wire and isinstance(request, dict) else []


def history_end(items: Sequence[HistoryItem], step: Step, run: Run) -> int:
    """How many of a request's items stand before the run's own part. They end in a reply that is not the run's."""
    own = [other for other in run.steps if other.reply and other.started_ns < step.started_ns]
    for position in reversed(range(len(items))):
        if items[position].role != "assistant":
            continue
        if (author := next((other for other in reversed(own) if items[position].is_from(other)), None)) is None:
            rest = (i for i in range(position + 1, len(items)) if items[i].role in ("user", "assistant"))
            following = next(rest, None)
            return following if following is not None and items[following].role == "user" else position + 1
        # One reply may take several items, but an equal reply before the user's message is an earlier turn's.
        if position == 0 or items[position - 1].role != "assistant":
            own.remove(author)
    return 0


def history_start(items: Sequence[HistoryItem], end: int, turns: Sequence[Run], *, named: bool) -> int:
    """Where the earlier turns begin in a request, or `end` if none is there. Worked examples stand before them.

    Without a `named` conversation, a run is an earlier turn only if it has both the question and the answer.
    """
    replies = [step for turn in turns for step in turn.steps if step.reply]
    asked = None
    for position, item in enumerate(items[:end]):
        asked = position if item.role == "user" else asked
        for step in (step for step in replies if item.is_from(step)):
            if named or (asked is not None and _answers(step, items[asked])):
                return position if asked is None else asked
    return end


def _answers(step: Step, question: HistoryItem) -> bool:
    last = next((item for item in reversed(items_sent(step)) if item.role == "user"), None)
    return last is not None and all(any(text in whole for whole in last.texts) for text in question.texts)


def earlier_turns(run: Run) -> list[Run]:
    """The turns before a run, oldest first. With no conversation id, the recent runs whose replies it was given."""
    if run.conversation is not None:
        source = store_root() if is_replay(run) else run.path and run.path.parent.parent
        found = read_runs(source, None, Selection(conversation=run.conversation)) if _is_store(run) else []
        before = [other for other in found if other.steps[0].started_ns < run.steps[0].started_ns]
        ids = [other.id for other in before]
        origin = run.metadata[ORIGIN]["run_id"] if is_replay(run) else None
        return before[: ids.index(origin)] if origin in ids else before
    for step in [step for step in run.steps if step.kind == "model"][:FIRST_CALLS]:
        items = items_sent(step)
        if end := history_end(items, step, run):
            return [other for other in _runs_before(run) if history_start(items, end, [other], named=False) < end]
    return []


def _is_store(run: Run) -> bool:
    return run.path is not None and run.path.parent == runs_folder(run.path.parent.parent) and run.path.exists()


def _runs_before(run: Run) -> Iterator[Run]:
    if run.path and _is_store(run):
        earlier = [name for name in run_names(run.path.parent.parent) if name < run.path.name]
        for path in map(run.path.with_name, earlier[-_RUNS_SEARCHED:]):
            with suppress(OSError):
                yield from _read(path, path.stat().st_size)


@lru_cache(maxsize=_RUNS_SEARCHED + 1)
def _read(path: Path, _size: int) -> list[Run]:
    """Runs that are replayed in a batch have mostly the same runs before them."""
    return list(readable_runs([path]))


def text_in(value: Any) -> str:
    """The strings in a JSON value, as one line."""
    return one_line(" ".join(text for text in scalars(value) if isinstance(text, str)))
