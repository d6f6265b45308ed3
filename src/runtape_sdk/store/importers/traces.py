"""Runs from other tracers' spans: one run to a trace."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from runtape_sdk.core.conversation import CONVERSATION_ID, conversation_in, stored_id
from runtape_sdk.core.data import Json
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.run import Run, Step, StepKind
from runtape_sdk.store import names
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers.calls import (
    LoggedCall,
    Redactor,
    Supplied,
    complete,
    digest,
    follow_responses,
    model_fields,
)
from runtape_sdk.store.importers.dialects import as_text
from runtape_sdk.store.importers.model_spans import call_in
from runtape_sdk.store.importers.spans import (
    ForeignSpan,
    descriptive,
    error_of,
    kind_of,
    metadata_of,
    raw_result,
    read_spans,
    work_fields,
)
from runtape_sdk.store.native import MALFORMED

_REBUILT = "Only the first request is on record. This one was rebuilt from the replies and results since."


def read_traces(documents: Sequence[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    grouped: dict[str, dict[str, ForeignSpan]] = {}
    for span in sorted(read_spans(documents, problems), key=lambda span: span.started_ns):
        grouped.setdefault(span.trace_id, {})[span.id] = span
    traces = [_ForeignTrace(spans, problems) for spans in grouped.values()]
    # A chain of responses can cross traces, since without a parent span each call is a trace of its own.
    follow_responses([call for trace in traces for call in trace.calls.values()])
    redact = Redactor()
    built = [(trace, trace.steps(supplied, redact)) for trace in traces if trace.kinds]
    return [
        Run(
            id=trace.id,
            name=steps[0].name,
            steps=tuple(steps),
            metadata=redact(metadata_of(trace.top)),
            path=path,
            problems=tuple(problems),
        )
        for trace, steps in built
    ]


class _ForeignTrace:
    def __init__(self, spans: dict[str, ForeignSpan], problems: list[str]) -> None:
        self.spans, self.problems = spans, problems
        self.kinds: dict[str, StepKind] = {}
        self.calls: dict[str, LoggedCall] = {}
        for span in spans.values():
            if kind := kind_of(span):
                self.kinds[span.id] = kind
            if kind == "model":
                try:
                    self.calls[span.id] = call_in(span)
                except MALFORMED as error:
                    self.calls[span.id] = LoggedCall(missing=[self._damaged(span, error)])
        self._merge_layers()
        tops = [span for span in spans.values() if span.parent_id not in spans] or list(spans.values())
        outermost = [span for span in tops if span.parent_id is None] or tops
        self.top = next((span for span in outermost if self.kinds.get(span.id) == "agent"), outermost[0])
        self.id = self.top.trace_id
        self.has_root = self.kinds.get(self.top.id, "agent") == "agent" and (len(tops) == 1 or not self.top.parent_id)
        self.root_id = self.top.id if self.has_root else digest(self.id, 16)

    def _damaged(self, span: ForeignSpan, error: Exception) -> str:
        self.problems.append(f"line {span.line} holds a damaged span ({type(error).__name__}: {error})")
        return f"the attributes on line {span.line}, which are damaged"

    def _above(self, span: ForeignSpan) -> Iterator[ForeignSpan]:
        """The kept spans that enclose this one, innermost first."""
        seen = {span.id}
        while span.parent_id in self.spans and span.parent_id not in seen:
            span = self.spans[span.parent_id]
            seen.add(span.id)
            if span.id in self.kinds:
                yield span

    def _merge_layers(self) -> None:
        """A framework and the client beneath it both trace one call. The inner span is nearer to what was sent."""
        layers = [(self.spans[i], next(self._above(self.spans[i]), None)) for i in self.kinds]
        for span, outer in layers:
            kind = self.kinds.get(span.id)
            if outer is None or kind != kind_of(outer):
                continue
            if kind == "model":
                fuller = self.calls[span.id].messages or not self.calls.get(outer.id, LoggedCall()).messages
                self.calls.pop(outer.id if fuller else span.id, None)
                self.kinds.pop(outer.id if fuller else span.id, None)
            elif kind == "tool" and len({work_fields(each, kind)["name"] for each in (span, outer)}) == 1:
                del self.kinds[span.id]

    def _parent(self, span: ForeignSpan) -> str:
        return next((outer.id for outer in self._above(span)), self.root_id)

    def _rebuild_requests(self) -> None:
        """any-agent writes the messages of an agent's first call only."""
        latest: dict[str, tuple[ForeignSpan, list[ForeignSpan]]] = {}
        for span in self.spans.values():
            kind = self.kinds.get(span.id)
            if kind == "tool" and (turn := latest.get(self._parent(span))):
                turn[1].append(span)
            elif kind == "model" and span.attributes.get(names.OPERATION) == "call_llm":
                call, turn = self.calls[span.id], latest.get(self._parent(span))
                if not call.messages and turn:
                    self._continue(span, *turn)
                latest[self._parent(span)] = span, []

    def _continue(self, span: ForeignSpan, previous: ForeignSpan, tools: list[ForeignSpan]) -> None:
        call, before = self.calls[span.id], self.calls[previous.id]
        reply = before.reply
        if span.last_gap != previous.last_gap:
            call.missing.append(f"what line {span.last_gap or previous.last_gap} held, which is damaged")
        elif not before.messages or before.missing:
            call.missing += before.missing or ["the messages that came before it"]
        elif not reply or not reply.get("tool_calls"):
            call.missing.append("the messages that were added after the last reply")
        elif len(tools) > len(reply["tool_calls"]):
            call.missing.append("a model call that came before it")
        else:
            results = []
            for tool in tools:
                fields, said = work_fields(tool, "tool"), raw_result(tool)
                content = as_text(tool.error or "" if said is None else said)
                results.append({"role": "tool", "name": fields["name"], "content": content})
                results[-1]["tool_call_id"] = fields["call_id"]
            call.messages = [*before.messages, reply, *results]
            call.notes.append(_REBUILT)

    def steps(self, supplied: Supplied, redact: Redactor) -> list[Step]:
        self._rebuild_requests()
        complete(list(self.calls.values()), supplied)
        started = min(span.started_ns for span in self.spans.values())
        root: Json = {"kind": "agent", "name": redact(self.top.name), "given": {}}
        root["ended_ns"] = max(span.ended_ns or 0 for span in self.spans.values()) or None
        if self.has_root:
            root = self._fields(self.top, "agent", redact)
        root |= {"span_id": self.root_id, "started_ns": started}
        # Some tracers name the conversation only on the spans of model calls.
        named = (conversation_in({}, span.attributes) for span in (self.top, *self.spans.values()))
        if conversation := next(filter(None, named), None):
            root["attributes"] = root.get("attributes", {}) | {CONVERSATION_ID: stored_id(conversation)}
        steps = [Step(**root)]
        for span_id, kind in self.kinds.items():
            if span_id != self.root_id:
                span = self.spans[span_id]
                steps.append(Step(span_id=span_id, parent_id=self._parent(span), **self._fields(span, kind, redact)))
        return steps

    def _fields(self, span: ForeignSpan, kind: StepKind, redact: Redactor) -> Json:
        if kind != "model":
            fields: Json = redact(work_fields(span, kind))
            fields["redacted"] = bool(placeholder_in(fields))
        else:
            try:
                fields = model_fields(self.calls[span.id], redact)
            except MALFORMED as error:
                fields = model_fields(LoggedCall(missing=[self._damaged(span, error)]), redact)
        return fields | {
            "started_ns": span.started_ns,
            "ended_ns": span.ended_ns,
            "error": redact(error_of(span)),
            "attributes": redact(descriptive(span)),
        }
