"""Turns runs into a transcript: the user's turns, and the model's reasoning, calls and replies, in order.

Every request repeats the history, perhaps trimmed, so a message is shown only if nothing before accounts for it.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from runtape_sdk.analysis.sources import retrieved_by
from runtape_sdk.core.data import compact, scalars
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store import names
from runtape_sdk.store.unsent import unsent_after
from runtape_sdk.wire.base import attachment_text
from runtape_sdk.wire.formats import wire_of
from runtape_sdk.wire.messages import Message, MessagePool, Part, shared_request
from runtape_sdk.wire.serving import reasoning_in

Said = Literal["system", "new_system", "earlier", "user", "reasoning", "reply"]
Happened = Literal["input", "call", "result", "document", "agent", "error", "paused", "output"]


@dataclass(eq=False)
class Entry:
    kind: Said | Happened
    step: Step
    """The step that holds it."""
    values: list[Any] = field(default_factory=list)
    """Its content. For a call that is the result, and for `earlier` the entries that are folded away."""
    call: ToolCall | None = None
    made_by: Step | None = None
    """The recorded model call that wrote it, and so can be diagnosed."""
    remark: str = ""
    """Why a call has no result, or a document's id."""
    depth: int = 0
    """How many tool calls it happened within."""


class Transcriber:
    """Transcribes one run, or the turns of a conversation one after another."""

    def __init__(self) -> None:
        self._pool = MessagePool()
        self._shown: set[tuple[str, str]] = set()
        self._said_in_this_run: set[str] = set()
        self._replies: list[str] = []
        self._unanswered = ""
        self._has_system_prompt = False
        self._known_calls: dict[tuple[str, str], Step | None] = {}  # each with the model call that asked for it
        self._latest_calls: Sequence[ToolCall] = ()
        self._waiting: list[Entry] = []  # calls with no step of their own, whose results a later request may hold

    def entries(self, run: Run) -> list[Entry]:
        asked, root = link_tools(run), run.steps[0]
        carried_out = {id(each.call) for each in asked.values()}
        held_over = list(self._waiting)
        self._said_in_this_run.clear()
        opening: list[Entry] | None = None
        entries: list[Entry] = []
        depths: dict[str | None, int] = {}
        for step in run.steps:
            depth = depths.get(step.parent_id, 0)
            depths[step.span_id] = depth + (step.kind == "tool")
            if step.kind == "model":
                new = self._request(step)
                if opening is None and not depth:  # the question stands first, though a search came before the model
                    opening, new = new, []
                new += self._reply(step, carried_out)
            elif step.kind == "agent":
                new = [] if step is root else [Entry("agent", step)]
            else:
                link = asked.get(step.span_id)
                new = [self._carried_out(step, link.step if link else None, () if link else held_over)]
            new += [Entry("document", step, [found.text], remark=found.id) for found in retrieved_by(step)]
            new += _unsent(step)
            for entry in new:
                entry.depth = depth
            entries += new
        opening = opening or []
        if root.kind != "agent":
            return opening + entries
        if root.arguments and all(entry.kind != "user" for entry in opening):
            opening.append(Entry("input", root, [root.arguments]))
        return [*opening, *entries, *_ending(root, entries)]

    def _request(self, step: Step) -> list[Entry]:
        """What a request holds that is news: a system prompt, history from before, and what the model is to answer."""
        wire, request, known = wire_of(step), shared_request(step), len(self._pool.messages)
        if wire is None or request is None:
            return []
        fields, pooled = self._pool.add(wire, request).fields, self._pool.messages
        numbers = fields.get(wire.history_field, [])
        start = _after_last_reply(numbers, pooled)
        answered = [_text(part) for part in pooled[numbers[start - 1]].parts] if start else []
        if self._unanswered and (wire.held_ids(request) or any(t and t in self._unanswered for t in answered)):
            self._said_in_this_run.clear()  # an answer to the last reply is news, even if it is "yes" once more
        self._unanswered = ""

        system = [part for each in pooled[known:] for part in each.parts if part.slot.role == "system"]
        entries = []
        if system := [part for part in system if self._is_news(part)]:
            entries.append(Entry("new_system" if self._has_system_prompt else "system", step, [*map(_value, system)]))
            self._has_system_prompt = True
        before = [pooled[number] for number in numbers[:start] if number >= known]
        if earlier := [entry for message in before for entry in self._message(step, message, False)]:
            entries.append(Entry("earlier", step, earlier))
        return entries + [entry for number in numbers[start:] for entry in self._message(step, pooled[number], True)]

    def _message(self, step: Step, message: Message, is_latest: bool) -> Iterator[Entry]:
        def grouping(part: Part) -> tuple[str, Any]:
            return "reasoning" if part.slot.is_reasoning else part.slot.role, part.slot.exchange

        for (role, exchange), group in groupby(message.parts, grouping):
            parts = list(group)
            if role == "result":
                yield from self._result(step, message, parts, exchange.call if exchange else None)
            elif role == "user":
                said = "\n".join(map(_text, parts))
                is_unseen = any([self._is_news(part) for part in parts])  # noqa: C419, as each must be noted
                if is_unseen or (is_latest and said not in self._said_in_this_run):
                    self._said_in_this_run.add(said)
                    yield Entry("user", step, [*map(_value, parts)])
            elif role == "assistant":
                # A reply that came in several blocks is on record as one text.
                parts = [part for part in parts if not any(_text(part) in reply for reply in reversed(self._replies))]
                if parts := [part for part in parts if self._is_news(part)]:
                    yield Entry("reply", step, [*map(_value, parts)])

    def _result(self, step: Step, message: Message, parts: list[Part], call: ToolCall | None) -> Iterator[Entry]:
        """Gives a result to the call that waits for it. Only a result whose call was never shown is an entry."""
        values = [*map(_value, parts)]
        # Where the provider holds the history, the request has the call's id and not the call.
        call = call or next((each for each in self._latest_calls if each.id and each.id in scalars(message.item)), None)
        if call is None:
            if news := [part for part in parts if self._is_news(part)]:
                yield Entry("result", step, [*map(_value, news)])
        elif waiting := self._waiting_for(call):
            waiting.values, waiting.remark = values, ""
            self._waiting.remove(waiting)
        elif self._known_calls.keys().isdisjoint(_keys(call)):
            yield Entry("call", step, values, call)

    def _waiting_for(self, call: ToolCall) -> Entry | None:
        """The call with this id. Where the id is missing or is no reply's, the first with these arguments."""
        by_id = (call.name, call.id or "")
        wanted = {by_id} if by_id in self._known_calls else _keys(call)
        return next((entry for entry in self._waiting if entry.call and wanted & _keys(entry.call)), None)

    def _reply(self, step: Step, carried_out: set[int]) -> Iterator[Entry]:
        if reasoning := reasoning_in(step.result):
            yield Entry("reasoning", step, list(reasoning))
        if reply := step.reply:
            self._latest_calls = reply.calls
            if reply.text.strip() or not (reply.calls or step.error):
                self._replies.append(reply.text)
                self._unanswered = reply.text
                yield Entry("reply", step, [reply.text], made_by=step)
            for call in reply.calls:
                self._known_calls |= dict.fromkeys(_keys(call), step)
                if id(call) not in carried_out:
                    self._waiting.append(Entry("call", step, call=call, made_by=step, remark="no result on record"))
                    yield self._waiting[-1]
        elif step.result is not None:  # of an API that is not known
            yield Entry("result", step, [step.result])
        if step.error or not step.finished:
            yield Entry("error", step, [step.error or "This model call started, and its end is not on record."])

    def _carried_out(self, step: Step, made_by: Step | None, held_over: Sequence[Entry]) -> Entry:
        """A tool's step. It may carry out a call of an earlier turn, as after an approval."""
        call = ToolCall.parse(step.name, step.arguments, step.call_id)
        made_by = made_by or self._known_calls.get((call.name, call.id or ""))
        self._known_calls |= dict.fromkeys(_keys(call), made_by)
        for entry in held_over:
            if entry in self._waiting and entry.call and not _keys(entry.call).isdisjoint(_keys(call)):
                entry.remark, made_by = "carried out in a later turn", entry.made_by
                self._waiting.remove(entry)
                break
        values = [] if step.result is None else [step.result]
        remark = "paused for approval" if step.attributes.get(names.PAUSED) else "" if step.finished else "never ended"
        return Entry("call", step, values, call, made_by, remark)

    def _is_news(self, part: Part) -> bool:
        """Whether this text has yet to be shown. From here on it counts as shown."""
        key = (part.slot.role, _text(part))
        is_news = bool(key[1]) and key not in self._shown
        self._shown.add(key)
        return is_news


def _after_last_reply(numbers: Sequence[int], pooled: Sequence[Message]) -> int:
    """Where the messages begin that a request asks the model to answer. A reply that it is to finish is among them."""
    for position in reversed(range(len(numbers) - 1)):
        if any(part.slot.role in ("assistant", "arguments") for part in pooled[numbers[position]].parts):
            return position + 1
    return 0


def _unsent(step: Step) -> Iterator[Entry]:
    """The messages of an imported log that followed the step and are in no request."""
    kinds: dict[str, Said] = {"user": "user", "system": "new_system", "assistant": "reply"}
    for message in unsent_after(step):
        for role, parts in groupby(message.parts, lambda part: part.slot.role):
            yield Entry(kinds.get(role, "result"), step, [*map(_value, parts)])


def _ending(root: Step, entries: Sequence[Entry]) -> Iterator[Entry]:
    """How the run ended, unless it only handed on the last reply."""
    last = next((entry.values[0].strip() for entry in reversed(entries) if entry.kind == "reply"), None)
    if root.error or not root.finished:
        yield Entry("error", root, [root.error or "This run started, and its end is not on record."])
    elif root.attributes.get(names.PAUSED):
        yield Entry("paused", root)
    elif root.result is not None and all(str(value).strip() != last for value in scalars(root.result)):
        yield Entry("output", root, [root.result])


def _value(part: Part) -> Any:
    return attachment_text(part.value) if part.slot.form == "attachment" else part.value


def _text(part: Part) -> str:
    return part.value.strip() if isinstance(part.value, str) else compact(part.value)


def _keys(call: ToolCall) -> set[tuple[str, str]]:
    """What a call is known by. Some providers give no ids, and some frameworks change ids or arguments."""
    arguments = call.malformed or json.dumps(call.arguments, sort_keys=True)
    return {(call.name, key) for key in (call.id, arguments) if key}
