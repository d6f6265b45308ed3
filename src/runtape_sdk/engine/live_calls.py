"""The model calls that a replayed agent really makes: what is sent, and what it costs."""

import json
from contextlib import closing

from runtape_sdk.capture.recording import Span
from runtape_sdk.capture.scope import Within
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.engine.held import rebuild
from runtape_sdk.engine.ledger import Amounts, Ledger, amounts
from runtape_sdk.engine.live_edits import LiveEdits
from runtape_sdk.engine.models import drive
from runtape_sdk.engine.script import Script
from runtape_sdk.engine.sizes import CHARACTERS_PER_TOKEN, USUAL_REPLY_TOKENS, size_of
from runtape_sdk.engine.trial import Cost
from runtape_sdk.wire.base import Rebuilt, WireFormat, without
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.history import ADDED, added_before
from runtape_sdk.wire.prices import Prices

_AGENTS_CHOICE = ("stream", "stream_options", "n")


class OutOfBudget(Exception):
    """The next live call would cost more than is left."""


def refuse_hosted_tools(wire: WireFormat, request: Json) -> None:
    if hosted := wire.hosted_tools(request):
        raise CannotReplay(
            f"A live request would let the provider really run {', '.join(hosted)}. "
            "To allow that, pass allow_hosted_tools=True (--allow-hosted-tools on the command line)."
        )


def cost_of(endpoint: Endpoint, request: Json, usage: Usage | None) -> Cost:
    """An estimate, where the usage is not known."""
    estimated = not (usage and usage.tokens)
    if usage is None or estimated:
        tokens = size_of(request, json.dumps(request)) // CHARACTERS_PER_TOKEN
        usage = Usage(input_tokens=tokens, output_tokens=USUAL_REPLY_TOKENS)
    prices = Prices(str(request.get("model")), endpoint.base_url or "", wire_format(endpoint.format).provider)
    return Cost(usage, prices.of(usage), estimated)


def own_name(model: object, format_name: str) -> str:
    with closing(drive(model, wire_format(format_name))) as driven:
        return driven.name


def ask_own(model: object, format_name: str, request: Json) -> Json:
    """Outside the replay, since the function may well use a vendor's client itself."""
    with Within(None), closing(drive(model, wire_format(format_name))) as driven:
        return driven.respond(without(request, *_AGENTS_CHOICE))


class LiveCalls:
    def __init__(self, run: Run, script: Script, edits: LiveEdits, ledger: Ledger) -> None:
        self._run = run
        self._script, self._edits, self._ledger = script, edits, ledger
        self._held: dict[str, Amounts] = {}
        self.history: list[Step] = []
        """Each request as the agent built it, with the response that it got."""
        self.begun = 0
        self.partly_known: set[str] = set()
        """Conversations that began before any recording did."""
        self._calls: dict[str, Step] = {}

    def note(self, span: Span, asked: Json, recorded: Step | None) -> None:
        """Every model call, taped or live, is part of the history that a provider would be holding."""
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
        request = self._edits.apply(wire, wire.for_resend(whole.request))
        request = request | {key: asked[key] for key in _AGENTS_CHOICE if key in asked}
        if not self._script.allow_hosted_tools:
            refuse_hosted_tools(wire, request)
        if self._script.before_live:
            self._script.before_live(endpoint.format, request)
        if span_id not in self._held:
            cost = cost_of(endpoint, request, None)
            wanted = amounts("samples", request.get("n") or 1, cost)
            if not self._ledger.hold(wanted, cost.money is not None):
                raise OutOfBudget(f"The budget of {self._ledger.budget} has no room for the next model call.")
            self._held[span_id] = wanted
            self.begun += 1
        return request

    def pay(self, span_id: str, endpoint: Endpoint, request: Json, response: Json) -> None:
        wire = wire_format(endpoint.format)
        self._ledger.pay("samples", len(wire.replies(response)) or 1, cost_of(endpoint, request, wire.usage(response)))
        if held := self._held.pop(span_id, None):
            self._ledger.release(held)

    def abandon(self, span_id: str) -> bool:
        """Whether this was a live call that had not been answered."""
        if held := self._held.pop(span_id, None):
            self._ledger.release(held)
            self._ledger.count(errors=1, requests=1)
        return held is not None

    def close(self) -> None:
        for span_id in list(self._held):
            self.abandon(span_id)
