"""Edits, sends and pays for the model calls that a replayed agent really makes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from runtape_sdk.capture.recording import Span, Within
from runtape_sdk.core.data import Json, JsonPath, get_at, shorten, with_changes
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.interventions import AddRule, Piece, Remove, Replace, RequestEdit, SetOption
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, RunEdit, SetPrompt
from runtape_sdk.engine.budget import Ledger, amounts
from runtape_sdk.engine.in_flight import NoRoom
from runtape_sdk.engine.trial import Amounts, Cost
from runtape_sdk.executors.options import OutOfBudget, ReplayOptions
from runtape_sdk.executors.point import Point, rebuild
from runtape_sdk.executors.pricing import UNSEEN, Pricing
from runtape_sdk.executors.transport import drive
from runtape_sdk.wire.base import Rebuilt, WireFormat
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.costs import size_of, usage_of
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.history import ADDED, added_before
from runtape_sdk.wire.prices import note_answer
from runtape_sdk.wire.tiers import at_own_price, premiums

_CANNOT_WAIT = (
    " A sync client made it inside an event loop, where it cannot wait for the async calls in flight. Use an async "
    "client there, give the requests a lower output limit, or raise the budget."
)


class LiveEdits:
    """Applies a run's interventions to each live request."""

    def __init__(self, interventions: Sequence[RunEdit], point: Point) -> None:
        """A piece is named by its id in the request at `point`, and is known in later requests by its text."""
        self._edits = [edit for edit in interventions if not isinstance(edit, ReplaceResult | Fault)]
        self._pieces: list[tuple[Piece, str | None]] = []
        self._found: set[str] = set()
        named: list[tuple[str, str | None]] = []
        for edit in self._edits:
            named += [(piece, None) for piece in edit.pieces] if isinstance(edit, Remove) else []
            named += [(edit.piece, edit.text)] if isinstance(edit, Replace) else []
        if named:
            context = Context(point.wire, point.wire.for_resend(point.request))
            self._pieces = [(context.piece(context.node(piece)), text) for piece, text in named]

    def apply(self, wire: WireFormat, request: Json) -> Json:
        if self._pieces:
            context = Context(wire, request)
            request = context.edit([edit for piece in self._pieces for edit in self._in(context, *piece)])
        for edit in self._edits:
            if isinstance(edit, SetPrompt):
                request = with_prompt(wire, request, edit.text)
        last = [edit for edit in self._edits if isinstance(edit, AddRule | SetOption)]
        request = Context(wire, request).edit(last) if last else request
        return wire.tidy(request) if self._edits else request

    def never_found(self) -> list[str]:
        return [shorten(piece.text, 80) for piece, _ in self._pieces if piece.id not in self._found]

    def _in(self, context: Context, piece: Piece, text: str | None) -> list[RequestEdit]:
        if ids := context.find(piece):
            self._found.add(piece.id)
        return [Remove(pieces=(each,)) if text is None else Replace(piece=each, text=text) for each in ids]


def prompt_paths(wire: WireFormat, request: Json) -> list[JsonPath]:
    """Where each block or message of the system prompt stands."""
    return [slot.path for slot in wire.slots(request) if slot.role == "system" and slot.form == "text"]


def with_prompt(wire: WireFormat, request: Json, text: str) -> Json:
    """The request with this text as its whole system prompt."""
    paths = prompt_paths(wire, request)
    if not paths:
        return wire.with_rule(request, text)
    edited: Json = with_changes(request, {paths[0]: text})
    # The prompt's other blocks and messages go, the last first so that positions hold.
    for *holder, position in reversed(dict.fromkeys(filter(None, (_own_item(p, paths[0]) for p in paths[1:])))):
        items: list[Any] = get_at(edited, tuple(holder))
        edited = with_changes(edited, {tuple(holder): [item for i, item in enumerate(items) if i != position]})
    return edited


def _own_item(path: JsonPath, kept: JsonPath) -> JsonPath:
    """The largest list item that holds `path` and not `kept`."""
    ends = (end for end, key in enumerate(path, 1) if isinstance(key, int) and path[:end] != kept[:end])
    return path[: next(ends, 0)]


def refuse_hosted_tools(wire: WireFormat, request: Json) -> None:
    if hosted := wire.hosted_tools(request):
        raise CannotReplay(
            f"A live request would let the provider really run {', '.join(hosted)}. "
            "To allow that, pass allow_hosted_tools=True (--allow-hosted-tools on the command line)."
        )


def cost_of(endpoint: Endpoint, request: Json, response: Json | None = None) -> Cost:
    """What a call cost or, without its response, what it is likely to."""
    wire = wire_format(endpoint.format)
    pricing = Pricing(wire, request, wire.model(request), endpoint.base_url)
    if response is not None:
        pricing.hear(response)
    usage, estimated = usage_of(wire, request, response)
    return pricing.cost(usage, estimated=estimated, response=response)


def hear_recorded(run: Run) -> None:
    """Notes which models answered in a run, so that a deployment has its price before the first live call."""
    for step in run.steps:
        if step.endpoint and (answered := step.attributes.get("gen_ai.response.model")):
            note_answer(step.name, step.endpoint.base_url, str(answered))


def own_name(model: object, format_name: str) -> str:
    with closing(drive(model, wire_format(format_name))) as driven:
        return driven.name


def ask_own(model: object, format_name: str, request: Json) -> Json:
    """Asks the user's model function, outside the replay, since it may well use a vendor's client itself."""
    wire = wire_format(format_name)
    with Within(None), closing(drive(model, wire)) as driven:
        return driven.respond(wire.without_settings(request, *wire.stream_settings, "n"))


@dataclass
class _OpenCall:
    """A live call that has not been answered."""

    pricing: Pricing
    replies: int
    likely: Cost
    held: Amounts
    in_flight: Cost | None = None
    """Its worst case, while that counts against the budget."""


class LiveCalls:
    """Builds each live request, and holds and pays its cost on the ledger."""

    def __init__(self, run: Run, options: ReplayOptions, edits: LiveEdits, ledger: Ledger) -> None:
        self._run = run
        self._options, self.edits, self._ledger = options, edits, ledger
        self._open: dict[str, _OpenCall] = {}
        hear_recorded(run)
        self.history: list[Step] = []
        """Each request as the agent built it, with the response that it got."""
        self.begun = 0
        self.partly_known: set[str] = set()
        """Conversations that began before any recording did."""
        self._calls: dict[str, Step] = {}

    def note(self, span: Span, asked: Json, recorded: Step | None) -> None:
        """Adds a model call, taped or live, to the history that a provider would be holding."""
        # The calls are dated to the recorded run's start, so that only the runs before it can add to their history.
        call = Step(span_id=span.id, kind="model", name=span.name, given=asked, attributes=dict(span.attributes))
        if recorded and (added_before(recorded) or {}).get("created") and not (added_before(call) or {}).get("created"):
            call.attributes[ADDED] = recorded.attributes[ADDED]  # the conversation was set up before the run began
        self._calls[span.id] = call.model_copy(update={"started_ns": self._run.steps[0].started_ns + len(self._calls)})

    def answer(self, span_id: str, response: Json) -> None:
        self.history.append(self._calls[span_id].model_copy(update={"result": response}))

    def whole(self, span_id: str, endpoint: Endpoint, asked: Json) -> Rebuilt:
        """The request with the history that the provider holds written out."""
        so_far = self._run.model_copy(update={"steps": self.history})
        return rebuild(wire_format(endpoint.format), asked, so_far, self._calls[span_id])

    def begin(self, span_id: str, endpoint: Endpoint, asked: Json) -> Json:
        """The request to send. It stands alone and leaves nothing at the provider, as any resend does."""
        wire = wire_format(endpoint.format)
        whole = self.whole(span_id, endpoint, asked)
        if whole.missing:
            raise CannotReplay(f"The agent's next request cannot be sent: it lacks {' and '.join(whole.missing)}.")
        self.partly_known |= {whole.unseen_start} if whole.unseen_start else set()
        request = self.edits.apply(wire, at_own_price(wire.for_resend(whole.request), premiums(whole.request)))
        request = wire.with_settings(request, wire.settings(asked, *wire.stream_settings, "n"))
        if not self._options.allow_hosted_tools:
            refuse_hosted_tools(wire, request)
        if self._options.before_live:
            self._options.before_live(endpoint.format, request)
        if span_id not in self._open:
            pricing = Pricing(wire, request, wire.model(request), endpoint.base_url, self._options.model is not None)
            replies, usage = wire.settings(request, "n").get("n") or 1, usage_of(wire, request)[0]
            likely = pricing.likely(usage.model_copy(update={"output_tokens": usage.output_tokens * replies}), replies)
            self._ledger.require_price(likely)
            if not self._ledger.hold(wanted := amounts("samples", replies, likely)):
                raise self._out_of_budget()
            self._open[span_id] = _OpenCall(pricing, replies, likely, wanted)
            self.begun += 1
        return request

    def may_send(self, span_id: str, *, blocking: bool) -> bool:
        """Whether a call may go now. If not, it must wait until others have ended. A `blocking` wait holds a thread."""
        call = self._open.get(span_id)
        if call is None or call.in_flight or not self._ledger.room():
            return True
        self._ledger.require_price(call.pricing.cost(call.likely.usage))
        worst = call.pricing.worst_case(call.likely.usage, size_of(call.pricing.request), call.replies)
        try:
            call.in_flight = worst if self._ledger.in_flight.start(self._ledger.room, call.likely, worst) else None
        except NoRoom:
            self._close(span_id)
            raise self._out_of_budget() from None
        if not call.in_flight and blocking and self._ledger.in_flight.needs_this_thread:
            self._close(span_id)
            raise self._out_of_budget(_CANNOT_WAIT)
        return call.in_flight is not None

    def pay(self, span_id: str, endpoint: Endpoint, request: Json, response: Json) -> None:
        replies = len(wire_format(endpoint.format).replies(response)) or 1
        cost = cost_of(endpoint, request, response)
        if cost.estimated and (call := self._open.get(span_id)):
            cost = call.pricing.unreported(cost.usage, size_of(request), replies)
        self._ledger.pay("samples", replies, cost)
        self._close(span_id)

    def lose(self, span_id: str) -> None:
        """Counts an attempt whose answer never came against tokens and money. The client's next one needs new room."""
        if (call := self._open.get(span_id)) and call.in_flight:
            lost = call.pricing.unreported(call.likely.usage, size_of(call.pricing.request), call.replies, lost=True)
            self._ledger.add_unseen((lost.at_most or lost).amounts)
            self._ledger.in_flight.end(call.in_flight)
            call.in_flight = None

    def abandon(self, span_id: str) -> bool:
        """Whether this was a live call that had not been answered."""
        if was_open := self._close(span_id):
            self._ledger.count(errors=1, requests=1)
        return was_open

    def close(self) -> None:
        for span_id in list(self._open):
            self.abandon(span_id)

    def _close(self, span_id: str) -> bool:
        if call := self._open.pop(span_id, None):
            self._ledger.release(call.held)
            if call.in_flight:
                self._ledger.in_flight.end(call.in_flight)
        return call is not None

    def _out_of_budget(self, why: str = "") -> OutOfBudget:
        why += f" {UNSEEN}" if self._ledger.has_unseen else ""
        return OutOfBudget(f"The budget of {self._ledger.budget} has no room for the next model call.{why}")
