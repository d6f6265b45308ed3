"""Builds a run's page. Each message is in it once, and a model call names its messages by number."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from runtape_sdk.analysis.sources import RetrievedText, retrieved_by
from runtape_sdk.core.data import Json, compact, ranges
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.reply import ToolCall, brief_arguments, brief_text
from runtape_sdk.core.run import Run, RunSummary, Step
from runtape_sdk.executors.point import Point
from runtape_sdk.report.pages.rendering import Links, render
from runtape_sdk.report.pages.suite_runs import SuiteVerdict
from runtape_sdk.report.pages.transcript import Transcriber
from runtape_sdk.report.runs import Event, events_of
from runtape_sdk.store.names import APPROXIMATED
from runtape_sdk.store.results import ResultSummary
from runtape_sdk.store.summaries import summarise
from runtape_sdk.store.unsent import unsent_after
from runtape_sdk.wire.formats import wire_of
from runtape_sdk.wire.messages import Message, MessagePool, is_history, shared_request
from runtape_sdk.wire.serving import reasoning_in

_DEEPEST = 4


class Field(NamedTuple):
    name: str
    size: int
    ranges: str
    is_conversation: bool


class ShownContext(NamedTuple):
    settings: Json
    fields: list[Field]
    note: str | None


class TimelineRow(NamedTuple):
    step: Step
    depth: int
    gist: str
    context: ShownContext | None
    asked_by: Step | None
    results: list[ResultSummary]
    events: list[Event]
    reasoning: list[str]
    documents: list[RetrievedText]
    unsent: list[Message]
    new_messages: range
    """The numbers of the messages that no earlier step was given."""

    @property
    def approximated(self) -> Sequence[str]:
        return tuple(self.step.attributes.get(APPROXIMATED, ()))


def run_view(
    run: Run,
    results: Sequence[ResultSummary],
    links: Links,
    chosen: Step | None,
    turns: Sequence[RunSummary],
    verdict: SuiteVerdict | None,
) -> Markup:
    """Render a run, open at the chosen step or else at its transcript. `turns` are those of its conversation."""
    pool, asked, rows = MessagePool(), link_tools(run), []
    depths: dict[str | None, int] = {}
    for step in run.steps:
        depth = depths[step.span_id] = depths.get(step.parent_id, -1) + 1
        known = len(pool.messages)
        context = _context(run, step, pool) if step.kind == "model" else None
        reasoning = reasoning_in(step.result) if step.kind == "model" else []
        asker = asked[step.span_id].step if step.span_id in asked else None
        about = [result for result in results if result.span_id in (step.span_id, asker.span_id if asker else "")]
        held = (
            events_of(step),
            reasoning,
            list(retrieved_by(step)),
            unsent_after(step),
            range(known, len(pool.messages)),
        )
        rows.append(TimelineRow(step, min(depth, _DEEPEST), _gist(step), context, asker, about, *held))
    tokens = sum(step.usage.tokens for step in run.steps if step.usage)
    values = {"summary": summarise(run), "rows": rows, "messages": pool.messages, "tokens": tokens}
    values |= {"entries": Transcriber().entries(run), "turns": turns, "verdict": verdict}
    return render("run", run=run, results=results, links=links, chosen=chosen, **values)


def is_conversation(messages: Sequence[Message], field: str) -> bool:
    """Whether a request's field holds the conversation. Other fields, such as the tools, are folded away."""
    return is_history(field) or any(part.slot.role != "description" for each in messages for part in each.parts)


def reading_order(field: str, conversation: bool) -> tuple[bool, bool]:
    return conversation, is_history(field)


def _gist(step: Step) -> str:
    if step.kind != "model":
        return brief_arguments(ToolCall.parse(step.name, step.arguments))
    return "no reply" if step.reply is None else str(step.reply) if step.reply.calls else brief_text(step.reply)


def _context(run: Run, step: Step, pool: MessagePool) -> ShownContext | None:
    wire, request, note = wire_of(step), shared_request(step), None
    if request is None:
        return None
    if wire and wire.held_ids(request):
        try:
            point = Point(run, step)
            request, note = point.request, "The history that the provider held is written out, from earlier calls."
            if point.unseen_start:
                note = f"{note} The conversation began before recording did, so the model may have seen more."
        except CannotReplay:
            note = "The provider held earlier history, which is not on record. This is only what was sent."
    layout = pool.add(wire, request)
    fields = [
        Field(
            name, len(numbers), compact(ranges(numbers)), is_conversation([pool.messages[n] for n in numbers[:1]], name)
        )
        for name, numbers in layout.fields.items()
    ]
    return ShownContext(layout.settings, sorted(fields, key=lambda f: reading_order(f.name, f.is_conversation)), note)
