"""Builds the steps of a log that holds one growing conversation. Each reply is a model step, each result a tool step.

A reader feeds a `History` the messages in the order of the log, in a wire format's own form. The steps share one list
of messages, so the work is in step with the log. All that goes in is redacted here.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.conversation import CONVERSATION_ID, stored_id
from runtape_sdk.core.data import Json, compact, shorten
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Endpoint, Run, RunLabel, Step
from runtape_sdk.store import names
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import ANTHROPIC, CHAT, NO_CALL, as_chat, as_text, no_result
from runtape_sdk.store.importers.steps import NO_MAX_TOKENS, Redactor, digest, response_fields
from runtape_sdk.store.importers.supplied import NO_MODEL, NO_TOOLS, Supplied
from runtape_sdk.store.packing import GrowingRequest
from runtape_sdk.wire.base import objects, text_of, without
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.logged import LoggedFormat

NO_SYSTEM_PROMPT = "The log never held the system prompt, so reruns go without it."
PART_OF_SYSTEM_PROMPT = "The log holds only a part of the system prompt, so reruns go without the rest."
TOOLS_FROM_CALLS = (
    "The log never held the tools' definitions, so reruns offer only the tools that were called, without "
    "descriptions. Import it with --tools for the real ones."
)
Inference = Callable[[Sequence[ToolCall]], list[Json]]
_MOST_MARKS = 5  # every later step repeats them


@dataclass
class _LoggedUse:
    call: ToolCall
    position: int | str
    is_step: bool = True
    """False for a call in a message that was given to the model, and that it did not say in this run."""
    arrival: int | None = None
    """The place of its result among all results."""
    fields: Json = field(default_factory=dict)
    children: list["History"] = field(default_factory=list)


@dataclass
class _LoggedTurn:
    """A reply, and what came between it and the next."""

    position: int
    request: GrowingRequest | None = None
    """None for the messages before the first reply."""
    said: list[Json] = field(default_factory=list)
    response: Json | None = None
    fields: Json = field(default_factory=dict)
    approximated: list[str] = field(default_factory=list)
    uses: list[_LoggedUse] = field(default_factory=list)
    children: list["History"] = field(default_factory=list)
    unsent: list[Json] = field(default_factory=list)


class Bookmark(NamedTuple):
    """The history as it was at some point of the log."""

    messages: list[Json]
    length: int
    gaps: tuple[str, ...]
    holds_secret: bool


class History:
    """One agent's conversation.

    Args:
        run_id: 32 hex digits that are the same each time the log is read. The steps' ids are made from it.
        name: The agent's name.
        wire: The name of the wire format that the messages are in.
        supplied: What the user supplied. It replaces what the log says.
        infer_tools: For a layout that never holds the tools' definitions. Bare ones are made from the calls, and
            the steps say so. Otherwise a step without them names them in `missing`. A function makes them its own way.
    """

    def __init__(
        self, run_id: str, name: str, wire: str, supplied: Supplied, *, infer_tools: bool | Inference = False
    ) -> None:
        self.id, self.name = run_id, name
        self.agent: Json = {}
        """Fields of the agent's own step, such as `given`, `result`, `error` and `finished`."""
        self._wire, self._supplied, self._infer_tools = wire_format(wire), supplied, infer_tools
        self._redact = Redactor()
        self._logged_settings: Json = {}
        self._settings = self._completed({})
        self._messages: list[Json] = []
        self._holds_secret = False
        self._turns = [_LoggedTurn(0)]
        self._fed = self._results = self._children = 0
        self._since_reply: list[tuple[Json, int | None]] = []
        self._unsent: list[Json] = []
        self._latest: dict[str | None, _LoggedUse] = {}
        self._waiting: dict[str | None, deque[_LoggedUse]] = {}
        self._gaps: list[str] = []
        self._lacks: list[str] = []
        self._notes: list[str] = []
        self._approximated: list[str] = []

    def configure(self, settings: Json) -> None:
        """Sets fields of the later requests, such as `model`, `system` or `tools`. None takes a field out.

        An empty list of `tools` says that the request is known to have had none.
        """
        changed = {k: v for k, v in (self._logged_settings | settings).items() if v is not None}
        if changed != self._logged_settings:
            self._logged_settings, self._settings = changed, self._completed(self._redact(changed))

    def add(self, message: Json, at_ns: int | None = None) -> None:
        """Appends a message that the model was given, such as a user's or one that holds results."""
        message = self._kept(message)
        self._messages.append(message)
        self._since_reply.append((message, at_ns))
        self._fed += 1

    def reply(
        self,
        messages: Sequence[Json],
        *,
        model: str | None = None,
        usage: Json | None = None,
        response: Json | None = None,
        started_ns: int | None = None,
        ended_ns: int | None = None,
        error: str | None = None,
        missing: Sequence[str] = (),
        notes: Sequence[str] = (),
        approximated: Sequence[str] = (),
    ) -> None:
        """Appends what the model said in one call, which becomes a model step.

        A call that failed has an `error` and no messages. `response` is the provider's whole response. Without it one
        is made from the messages and `usage`, the provider's own object. `model` holds for later calls too, while the
        last three arguments mark this step alone.
        """
        self.configure({"model": model} if model else {})
        turn = self._begin()
        turn.said = [self._kept(message) for message in messages]
        turn.response = self._redact(response) or self._response(turn.said, usage)
        fields = turn.fields
        fields |= {"missing": (*fields["missing"], *missing), "notes": (*fields["notes"], *notes)}
        fields |= {"started_ns": started_ns, "ended_ns": ended_ns or None}
        fields |= {"error": self._redact(error)} if error else {}
        turn.approximated += approximated
        for number, call in enumerate(self._calls_in(turn.response)):
            turn.uses.append(self._expect(_LoggedUse(call, f"{turn.position}/call {number}")))
        self._messages += turn.said
        self._fed += len(messages) or 1  # a call that failed needs a place of its own too

    def replace(self, messages: Sequence[Json]) -> None:
        """Makes these the whole history, as a compaction does. They become no steps, and earlier gaps stop counting."""
        self._settle()
        self._holds_secret, self._gaps = False, []
        self._messages = [self._kept(message) for message in messages]
        still_there = set(map(compact, self._messages)) if self._unsent else set()
        self._turns[-1].unsent += [message for message in self._unsent if compact(message) not in still_there]
        self._unsent = list(self._messages)

    def bookmark(self) -> Bookmark:
        """Where the history stands, for `rewind`."""
        return Bookmark(self._messages, len(self._messages), tuple(self._gaps), self._holds_secret)

    def rewind(self, to: Bookmark) -> None:
        """Sets the history back, as when a user edits an earlier message. The steps since then stay in the run."""
        if to.messages is self._messages and to.length == len(self._messages):
            return
        self._settle()
        self._messages, self._gaps, self._holds_secret = to.messages[: to.length], list(to.gaps), to.holds_secret
        still_there = set(map(id, self._messages))
        self._turns[-1].unsent += [message for message in self._unsent if id(message) not in still_there]
        self._unsent = [message for message in self._unsent if id(message) in still_there]

    def lack(self, what: str, *, lasting: bool = False) -> None:
        """Names in each later model step's `missing` what a replay needs. Unless `lasting`, `replace` ends that."""
        _mark(self._lacks if lasting else self._gaps, self._redact(what))

    def note(self, text: str) -> None:
        """Adds a sentence to the notes of each later model step. It does not stop a replay."""
        _mark(self._notes, self._redact(text))

    def approximate(self, how: str) -> None:
        """Says of each later request how it differs from the one that was sent. Reports on its reruns warn of that."""
        _mark(self._approximated, self._redact(how))

    def tool(self, call_id: str | None, call: ToolCall | None = None, **fields: Any) -> None:
        """Sets fields of the tool step of the latest call with this id, such as `started_ns`, `result` or `error`.

        The step then exists even if no message holds its result. `call` describes a call that no reply asked for.
        """
        if (use := self._latest.get(call_id)) is None or not use.is_step:
            if call is None:
                return
            turn, call = self._turns[-1], ToolCall(**self._redact(call.model_dump()))
            use = _LoggedUse(call, f"{turn.position}/{len(self._turns)}/call {len(turn.uses)}")
            turn.uses.append(use)
            self._latest |= {call_id: use} if call_id else {}
        use.fields |= self._redact({key: value for key, value in fields.items() if value is not None})

    def child(self, name: str, call_id: str | None = None, wire: str | None = None) -> "History":
        """Begins a subagent's conversation, under the tool step of that call, or else under this agent."""
        self._children += 1
        child_id = f"{self.id}/agent {self._children}"
        child = History(child_id, name, wire or self._wire.name, self._supplied, infer_tools=self._infer_tools)
        child._redact = self._redact
        use = self._latest.get(call_id) if call_id else None
        (use if use and use.is_step else self._turns[-1]).children.append(child)
        return child

    def run(
        self,
        path: Path,
        problems: Sequence[str],
        metadata: Json | None = None,
        *,
        conversation: str | None = None,
        labels: Sequence[RunLabel] = (),
    ) -> Run:
        """The run, once the whole log has been fed."""
        described = self._described(None)
        times = [time for each in described for key in ("started_ns", "ended_ns") if (time := each.get(key))]
        _fill_times(described, min(times, default=0))
        if conversation:
            described[0].setdefault("attributes", {})[CONVERSATION_ID] = stored_id(conversation)
        steps = sorted((Step(**each) for each in described), key=lambda step: step.started_ns)
        return Run(
            id=self.id,
            name=steps[0].name,
            steps=tuple(steps),
            metadata=self._redact(metadata or {}),
            path=path,
            problems=tuple(problems),
            labels=tuple(labels),
        )

    def _kept(self, message: Json) -> Json:
        kept: Json = self._redact(message)
        self._holds_secret = self._holds_secret or bool(placeholder_in(kept))
        return kept

    def _completed(self, settings: Json) -> Json:
        wire, (model, tools) = self._wire, (self._supplied.model, self._supplied.tools)
        settings = wire.with_settings(settings, {"model": model}) if model else settings
        return providers.with_tools(wire, settings, self._redact(tools)) if tools else settings

    def _is_open(self, turn: _LoggedTurn) -> bool:
        return turn.request is not None and turn.request.messages is self._messages

    def _begin(self) -> _LoggedTurn:
        self._settle()
        self._unsent = []
        request = GrowingRequest(self._settings, self._wire.history_field, self._messages, len(self._messages))
        missing = (*self._lacks, *self._gaps) if self._messages else ("the messages that came before it",)
        fields = {"redacted": self._holds_secret, "missing": missing, "notes": tuple(self._notes)}
        self._turns.append(_LoggedTurn(self._fed, request, fields=fields, approximated=list(self._approximated)))
        return self._turns[-1]

    def _response(self, said: Sequence[Json], usage: Json | None = None) -> Json | None:
        """The response in which the model said these messages."""
        if not said:
            return None
        if isinstance(self._wire, LoggedFormat):
            return self._wire.response_of(said)
        return providers.response_of(self._wire.name, said) | ({"usage": usage} if usage else {})

    def _calls_in(self, response: Json | None) -> Sequence[ToolCall]:
        replies = self._wire.replies(response or {})
        return replies[0].calls if replies else ()

    def _expect(self, use: _LoggedUse) -> _LoggedUse:
        self._waiting.setdefault(use.call.id, deque()).append(use)
        self._latest[use.call.id] = use
        return use

    def _settle(self) -> None:
        """Gives each call its result among the messages since the last reply, and marks what is absent."""
        turn, since = self._turns[-1], self._since_reply
        self._since_reply = []
        if isinstance(self._wire, LoggedFormat):
            self._pair_by_format(self._wire, turn, [message for message, _ in since])
        else:
            self._pair_by_id(turn, since)
        unanswered = (use for use in turn.uses if use.arrival is None and self._waiting.get(use.call.id))
        if self._is_open(turn) and not self._gaps and (use := next(unanswered, None)):
            self.lack(no_result(use.call.name))

    def _pair_by_format(self, wire: LoggedFormat, turn: _LoggedTurn, since: list[Json]) -> None:
        """Has the format pair the calls with their results, which it does by their names or their order."""
        request = {wire.history_field: [*turn.said, *since]}
        open_uses: dict[str, deque[_LoggedUse]] = {}
        for use in turn.uses:
            open_uses.setdefault(repr(use.call), deque()).append(use)
        answers = set()
        for number, found in enumerate(wire.exchanges(request) if since else ()):
            if uses := open_uses.get(repr(found.call)):
                self._answer(uses.popleft(), f"{turn.position}/{number}", *wire.result_of(request, found), None)
                answers.add(found.result_path[1])
        others = {slot.path[1] for slot in wire.slots(request) if slot.role != "result" or slot.form == "attachment"}
        self._unsent += [m for i, m in enumerate(since, len(turn.said)) if i not in answers or i in others]

    def _pair_by_id(self, turn: _LoggedTurn, since: list[tuple[Json, int | None]]) -> None:
        place = len(as_chat(turn.said))  # ids count the messages as Chat Completions would have them
        for message, at_ns in since:
            if message.get("role", "assistant") == "assistant":
                for call in self._calls_in(self._response([message])):
                    self._expect(_LoggedUse(call, "", is_step=False))
            failed = {str(b.get("tool_use_id")) for _, b in objects(message.get("content")) if b.get("is_error")}
            parts = self._as_chat(message)
            is_in_steps = bool(parts)
            for part in parts:
                use = self._asker(part, turn) if part["role"] in ("tool", "function") else None
                if use:
                    position = turn.position + place if self._wire.name == CHAT else f"{turn.position}/{place}"
                    self._answer(use, position, text_of(part.get("content")), use.call.id in failed, at_ns)
                is_text = all("text" in each for _, each in objects(part.get("content")))
                is_in_steps = is_in_steps and use is not None and use.is_step and is_text
                place += 1
            self._unsent += [] if is_in_steps else [message]

    def _as_chat(self, message: Json) -> list[Json]:
        """Converts a message to the common form.

        Any Responses item that answers a call counts as a result, such as that of a shell or a computer.
        """
        if str(message.get("type")).endswith("_output") and self._waiting.get(str(message.get("call_id"))):
            output = message.get("output", without(message, "type", "id", "call_id"))
            message = message | {"type": "function_call_output", "output": output}
        return as_chat([message])

    def _asker(self, result: Json, turn: _LoggedTurn) -> _LoggedUse | None:
        """The call that a result answers. Some providers use one id in many turns, so this turn's calls come first."""
        call_id = None if result.get("tool_call_id") is None else str(result["tool_call_id"])
        if call_id is None:
            call_id = next((use.call.id for use in turn.uses if use.arrival is None), None)
        waiting = self._waiting.get(call_id, deque())
        while len(waiting) > 1 and not any(waiting[0] is use for use in turn.uses):
            waiting.popleft()
        if waiting:
            return waiting.popleft()
        if call_id not in self._latest and not self._gaps and not self._wire.held_ids(self._settings):
            self.lack(NO_CALL)
        return None

    def _answer(self, use: _LoggedUse, position: int | str, result: Any, failed: bool, at_ns: int | None) -> None:
        self._results += 1
        use.position, use.arrival = position, self._results
        use.fields = {"result": result, "error": as_text(result) if failed else None, "ended_ns": at_ns} | use.fields

    def _described(self, parent_id: str | None) -> list[Json]:
        """The fields of this agent's step, and of every step within it, in the order of the log."""
        self._settle()
        self._turns[-1].unsent += self._unsent
        self._unsent = []
        span_id = digest(self.id, 16)
        steps = [self._redact({"kind": "agent", "name": self.name, "given": {}} | self.agent)]
        steps[0] |= {"span_id": span_id, "parent_id": parent_id}
        calls = [use.call for turn in self._turns for use in turn.uses]
        infer = self._infer_tools if callable(self._infer_tools) else providers.tools_implied_by
        implied = infer(calls) if calls and self._infer_tools else []
        finished: dict[int, tuple[Json, Json]] = {}
        for turn in self._turns:
            last = steps[0]
            if request := turn.request:
                if id(request.settings) not in finished:
                    finished[id(request.settings)] = self._finished(request.settings, calls, implied)
                steps.append(last := self._model_step(turn, request, *finished[id(request.settings)]))
                last["parent_id"] = span_id
            for use in sorted(turn.uses, key=lambda use: use.arrival or self._results + 1):
                if use.fields or use.children:
                    steps.append(last := self._tool_step(use) | {"parent_id": span_id})
                    steps += [step for child in use.children for step in child._described(last["span_id"])]
            steps += [step for child in turn.children for step in child._described(span_id)]
            if turn.unsent:
                unsent = compact({"format": self._wire.name, "messages": turn.unsent})
                last["attributes"] = last.get("attributes", {}) | {names.UNSENT: unsent}
        steps[0].setdefault("ended_ns", max(step.get("ended_ns") or 0 for step in steps) or None)
        return steps

    def _finished(self, settings: Json, calls: Sequence[ToolCall], implied: list[Json]) -> tuple[Json, Json]:
        """The settings as they are resent, and the fields that they give a step."""
        wire, notes, approximated = self._wire, [], []
        missing = [] if wire.model(settings) else [NO_MODEL]
        has_tools = "tools" in settings or wire.tools(settings)
        settings = without(settings, "tools") if settings.get("tools") == [] else settings
        if implied and not has_tools:
            settings = providers.with_tools(wire, settings, implied)
            approximated.append(TOOLS_FROM_CALLS)
        elif implied and settings.get("tools"):
            known = {*wire.tool_schemas(settings), *(_tool_name(tool) for _, tool in wire.tools(settings))}
            if absent := [tool for tool in implied if _tool_name(tool) not in known]:
                settings = settings | {"tools": [*settings["tools"], *providers.with_tools(wire, {}, absent)["tools"]]}
                listed = shorten(", ".join(map(_tool_name, absent)), 200)
                approximated.append(
                    f"Reruns offer these tools without descriptions, as no definition is known: {listed}."
                )
        elif calls and not has_tools and not (isinstance(wire, LoggedFormat) and wire.held_ids(settings)):
            missing.append(NO_TOOLS)
        if wire.name == ANTHROPIC and "max_tokens" not in settings:
            settings = settings | {"max_tokens": providers.USUAL_MAX_TOKENS}
            notes.append(NO_MAX_TOKENS)
        marks = {"missing": missing, "notes": notes, "approximated": approximated}
        return settings, marks | {"redacted": bool(placeholder_in(settings))}

    def _model_step(self, turn: _LoggedTurn, request: GrowingRequest, settings: Json, marks: Json) -> Json:
        fields, approximated = turn.fields, list(dict.fromkeys([*turn.approximated, *marks["approximated"]]))
        return fields | {
            "attributes": {names.APPROXIMATED: approximated} if approximated else {},
            "span_id": digest(f"{self.id}/{turn.position}", 16),
            "kind": "model",
            "name": self._wire.model(settings) or "model",
            "given": GrowingRequest(settings, request.field, request.messages, request.count),
            "endpoint": Endpoint(format=self._wire.name),
            "redacted": fields["redacted"] or marks["redacted"],
            "missing": tuple(dict.fromkeys([*marks["missing"], *fields["missing"]])),
            "notes": tuple(dict.fromkeys([*fields["notes"], *marks["notes"]])),
            **response_fields(self._wire.name, turn.response),
        }

    def _tool_step(self, use: _LoggedUse) -> Json:
        call = {"name": use.call.name, "given": use.call.arguments, "call_id": use.call.id}
        finished = bool(use.fields.keys() & {"result", "error", "ended_ns"})
        place = {"span_id": digest(f"{self.id}/{use.position}", 16), "kind": "tool"}
        return place | call | {"finished": finished} | use.fields


def _tool_name(tool: Json) -> str:
    return str(tool.get("name") or tool.get("type"))


def _mark(marks: list[str], mark: str) -> None:
    if mark not in marks and len(marks) < _MOST_MARKS:
        marks.append(mark)


def _fill_times(steps: list[Json], first_ns: int) -> None:
    """Gives a start to each step that has none. A stored run is sorted by time, which must keep each agent's order."""
    clocks: dict[str | None, tuple[int, int, int]] = {None: (first_ns, first_ns, first_ns)}
    for step in steps:
        # A tool starts when the reply that asked for it ends, and a model call when all before it has.
        earliest, replied, idle = clocks[step["parent_id"]]
        given = step.get("started_ns") if step["parent_id"] else None
        started = step["started_ns"] = max(given or (idle if step["kind"] == "model" else replied), earliest)
        if step.get("ended_ns"):
            step["ended_ns"] = max(step["ended_ns"], started)
        ended = step.get("ended_ns") or started
        clocks[step["parent_id"]] = started, ended if step["kind"] == "model" else replied, max(idle, ended)
        clocks[step["span_id"]] = started, started, started
