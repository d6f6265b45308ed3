"""Runs from other tracers' spans: one run to a trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from runtape_sdk.core.conversation import CONVERSATION_ID, conversation_in, stored_id
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.run import Run, Step, StepKind
from runtape_sdk.store import names
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers.call_steps import CallSteps
from runtape_sdk.store.importers.calls import LoggedCall, complete
from runtape_sdk.store.importers.conventions import (
    descriptive,
    error_of,
    kind_of,
    metadata_of,
    raw_result,
    work_fields,
)
from runtape_sdk.store.importers.dialects import as_text
from runtape_sdk.store.importers.held_history import follow_responses
from runtape_sdk.store.importers.model_spans import call_in
from runtape_sdk.store.importers.same_call import CallSpan, is_layer_over, pair_unnested
from runtape_sdk.store.importers.spans import ForeignSpan, damaged_span, download_advice, read_spans
from runtape_sdk.store.importers.steps import Redactor, digest, lost_line, with_problems
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.native import MALFORMED

_REBUILT = "Only the first request is on record. This one was rebuilt from the replies and results since."


class SpansWithoutCalls(UnreadableFile):
    """A file's spans hold no model or tool call. Other files may hold the rest of its traces."""

    path: Path
    trace_ids: frozenset[str]


def read_traces(documents: Sequence[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    grouped: dict[str, dict[str, ForeignSpan]] = {}
    for span in sorted(read_spans(documents, problems), key=lambda span: span.started_ns):
        grouped.setdefault(span.trace_id, {})[span.id] = span
    traces = _joined_by_call([_ForeignTrace(spans) for spans in grouped.values()])
    # A chain of responses can cross traces, since without a parent span each call is a trace of its own.
    follow_responses([call for trace in traces for call in trace.calls.values()])
    redact = Redactor()
    models = CallSteps(redact)
    built = [(trace, trace.steps(supplied, redact, models)) for trace in traces if trace.kinds]
    problems += [problem for trace in traces for problem in trace.problems]
    runs = [
        Run(id=trace.id, name=steps[0].name, steps=tuple(steps), metadata=redact(metadata_of(trace.top)), path=path)
        for trace, steps in built
    ]
    return with_problems(runs, problems)


def read_span_file(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    """The runs of a file that holds only spans, of which one at least must be a call."""
    runs = read_traces(documents, path, problems, supplied)
    if any(step.kind != "agent" for run in runs for step in run.steps):
        return runs
    why = problems[0] if problems else "none of its spans is a model call or a tool call"
    error = SpansWithoutCalls(f"{path} holds no run that can be read: {why}. {download_advice(documents)}".strip())
    error.path, error.trace_ids = path, frozenset(span.trace_id for span in read_spans(documents, []))
    raise error


def _parents_first(spans: dict[str, ForeignSpan]) -> dict[str, str | None]:
    """Each span's parent, with parents before their children. A span in a circle of parents loses its own."""
    children: dict[str | None, list[str]] = {}
    for span in spans.values():
        children.setdefault(span.parent_id if span.parent_id in spans else None, []).append(span.id)
    parents: dict[str, str | None] = {}
    for top in (*children.get(None, ()), *spans):
        waiting: list[tuple[str, str | None]] = [(top, None)]
        while waiting:
            span_id, parent = waiting.pop()
            if span_id not in parents:
                parents[span_id] = parent
                waiting += [(child, span_id) for child in reversed(children.get(span_id, ()))]
    return parents


class _ForeignTrace:
    def __init__(self, spans: dict[str, ForeignSpan]) -> None:
        self.spans, self.problems = spans, list[str]()
        self.parents = _parents_first(spans)
        self.kinds: dict[str, StepKind] = {}
        self.calls: dict[str, LoggedCall] = {}
        self.tools: dict[str, Json] = {}
        self.placed_at: dict[str, str] = {}
        """For a span that another tracer saw too, the span whose place in the tree its step takes."""
        self.call_spans = {span.id: seen for span in spans.values() if (seen := self._read(span))}
        self.is_ours = any(span.scope.startswith(names.SCOPE) for span in spans.values())
        if not self.is_ours:  # an export of ours has one span for each call
            self._merge_nested(self.call_spans)
            self._merge_unnested([each for each in self.call_spans.values() if each.span.id in self.kinds])
        tops = [span for span in spans.values() if span.parent_id not in spans] or list(spans.values())
        outermost = [span for span in tops if span.parent_id is None] or tops
        self.top = next((span for span in outermost if self.kinds.get(span.id) == "agent"), outermost[0])
        self.id = self.top.trace_id
        self.has_root = self.kinds.get(self.top.id, "agent") == "agent" and (len(tops) == 1 or not self.top.parent_id)
        self.root_id = self.top.id if self.has_root else digest(self.id, 16)
        # Some frameworks run a reply's tools before they end the model's span.
        self.holders = self._enclosing(i for i, kind in self.kinds.items() if kind != "model")

    def _read(self, span: ForeignSpan) -> CallSpan | None:
        if kind := kind_of(span):
            self.kinds[span.id] = kind
        if kind == "tool":
            self.tools[span.id] = work_fields(span, kind)
            return CallSpan.of_tool(span, self.tools[span.id])
        if kind != "model":
            return None
        try:
            self.calls[span.id] = call_in(span)
            return CallSpan.of_model(span, self.calls[span.id])
        except MALFORMED as error:
            self.calls[span.id] = LoggedCall(missing=[self._damaged(span, error)])
            return CallSpan.of_model(span, self.calls[span.id])

    @property
    def is_one_call(self) -> bool:
        return list(self.kinds.values()) == ["model"] and self.top.id in self.kinds and not self.is_ours

    def _damaged(self, span: ForeignSpan, error: Exception) -> str:
        self.problems.append(damaged_span(span.line, error))
        return f"the attributes on line {span.line}, which are damaged"

    def _enclosing(self, among: Iterable[str]) -> dict[str, str | None]:
        """For each span, the innermost of these that encloses it."""
        kept = set(among)
        found: dict[str, str | None] = {}
        for span_id, parent in self.parents.items():
            found[span_id] = parent if parent is None or parent in kept else found[parent]
        return found

    def _merge_nested(self, call_spans: dict[str, CallSpan]) -> None:
        """Merges from the inside. A span around one call is that call, and one around several is a loop or a retry."""
        enclosing = self._enclosing(self.kinds)
        within: dict[str | None, list[CallSpan]] = {}
        for outer in (call_spans[span_id] for span_id in reversed(self.parents) if span_id in call_spans):
            inner = [each for each in reversed(within.pop(outer.span.id, [])) if each.kind == outer.kind]
            if outer.kind == "tool":
                inner = [each for each in inner if is_layer_over(outer, [each])]
            if not inner or not is_layer_over(outer, inner):
                left = [outer]
            elif len(inner) == 1:
                left = [self._keep_one([outer, *inner])]
            else:
                left, is_retry = inner, all(error_of(each.span) for each in inner[:-1])
                for each in inner if is_retry else ():
                    self._fill(each, outer, with_outcome=each is inner[-1])
                self._drop(outer)
            within.setdefault(enclosing[outer.span.id], []).extend(reversed(left))

    def _merge_unnested(self, call_spans: list[CallSpan]) -> None:
        depths: dict[str | None, int] = {None: 0}
        for span_id, parent in self.parents.items():
            depths[span_id] = depths[parent] + 1
        for call in pair_unnested(call_spans):
            if call.others:
                layers = sorted([call, *call.others], key=lambda each: each.interval[0] - each.interval[1])
                # A client's tracer knows nothing of the framework's spans, and so has its own nearer to the root.
                deepest = max((each.span.id for each in layers), key=depths.__getitem__)
                self.placed_at[self._keep_one(layers).span.id] = deepest

    def _keep_one(self, layers: list[CallSpan]) -> CallSpan:
        """Of one call's spans, outermost first, keeps one and fills its gaps from the others.

        A model call's inner span is nearer to what was sent, and a tool call's outer span to what the model asked for.
        """
        kept = layers[0]
        if kept.kind == "model":
            calls = {each: self.calls[each.span.id] for each in reversed(layers)}
            kept = max(
                calls, key=lambda each: (calls[each].has_request, calls[each].has_request and not calls[each].missing)
            )
        for other in layers:
            if other is not kept:
                self._fill(kept, other, with_outcome=True)
                self._drop(other)
        return kept

    def _fill(self, kept: CallSpan, other: CallSpan, with_outcome: bool) -> None:
        if kept.kind == "model":
            self.calls[kept.span.id] = self.calls[kept.span.id].filled_from(self.calls[other.span.id], with_outcome)
            return
        fields, more = self.tools[kept.span.id], self.tools[other.span.id]
        if not fields["given"] and fields["result"] is None:
            fields["notes"] = more["notes"]
        fields["given"], fields["call_id"] = fields["given"] or more["given"], fields["call_id"] or more["call_id"]
        if with_outcome and fields["result"] is None:
            fields["result"] = more["result"]

    def _drop(self, call_span: CallSpan) -> None:
        del self.kinds[call_span.span.id]
        self.calls.pop(call_span.span.id, None)

    def _parent(self, span: ForeignSpan) -> str:
        holder = self.holders[self.placed_at.get(span.id, span.id)]
        return self.root_id if holder in (None, span.id) else str(holder)

    def _rebuild_requests(self) -> None:
        """Makes each call that has no messages follow the one before.

        any-agent writes the messages of an agent's first call only.
        """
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
            call.missing.append(lost_line(span.last_gap or previous.last_gap))
        elif not before.messages or before.missing:
            call.missing += dict.fromkeys(before.missing or ["the messages that came before it"])
        elif not reply or not reply.get("tool_calls"):
            call.missing.append("the messages that were added after the last reply")
        elif len(tools) > len(reply["tool_calls"]):
            call.missing.append("a model call that came before it")
        else:
            results = []
            for tool in tools:
                fields, said = self.tools[tool.id], raw_result(tool)
                content = as_text(tool.error or "" if said is None else said)
                results.append({"role": "tool", "name": fields["name"], "content": content})
                results[-1]["tool_call_id"] = fields["call_id"]
            call.follows, call.messages = before, [reply, *results]
            call.notes.append(_REBUILT)

    def steps(self, supplied: Supplied, redact: Redactor, models: CallSteps) -> list[Step]:
        self._rebuild_requests()
        complete(list(self.calls.values()), supplied)
        started = min(span.started_ns for span in self.spans.values())
        root: Json = {"kind": "agent", "name": redact(self.top.name), "given": {}}
        if self.has_root:
            root = self._fields(self.top, "agent", redact, models)
        root["ended_ns"] = root.get("ended_ns") or max(span.ended_ns or 0 for span in self.spans.values()) or None
        root |= {"span_id": self.root_id, "started_ns": started}
        # Some tracers name the conversation only on the spans of model calls.
        named = (conversation_in(span.attributes, span.attributes) for span in (self.top, *self.spans.values()))
        if conversation := next(filter(None, named), None):
            root["attributes"] = root.get("attributes", {}) | {CONVERSATION_ID: stored_id(conversation)}
        steps = [Step(**root)]
        for span_id, kind in self.kinds.items():
            if span_id != self.root_id:
                span = self.spans[span_id]
                fields = self._fields(span, kind, redact, models)
                steps.append(Step(span_id=span_id, parent_id=self._parent(span), **fields))
        return steps

    def _fields(self, span: ForeignSpan, kind: StepKind, redact: Redactor, models: CallSteps) -> Json:
        if kind != "model":
            read = self.tools[span.id] if kind == "tool" else work_fields(span, kind)
            fields: Json = redact(read) | {"notes": read["notes"]}
            fields["redacted"] = bool(placeholder_in(fields))
        else:
            try:
                fields = models.fields(self.calls[span.id])
            except MALFORMED as error:
                fields = models.fields(LoggedCall(missing=[self._damaged(span, error)]))
            fields["error"] = redact(error_of(span))
        return fields | {
            "started_ns": span.started_ns,
            "ended_ns": span.ended_ns,
            "attributes": redact(descriptive(span)),
        }


def _joined_by_call(traces: list[_ForeignTrace]) -> list[_ForeignTrace]:
    """Moves a client's span into the framework's trace, if it began a trace of its own for a call that is there too.

    That happens where the framework's tracer does not make its spans current, and the application has none.
    """
    by_id = {trace.id: trace for trace in traces}
    alone = {trace.id for trace in traces if trace.is_one_call}
    calls = [trace.call_spans[span_id] for trace in traces for span_id in trace.calls] if alone else []
    moved: dict[str, list[ForeignSpan]] = {}
    for call in pair_unnested(replace(each, others=[]) for each in sorted(calls, key=lambda each: each.interval[0])):
        home, *others = sorted((each.span for each in (call, *call.others)), key=lambda span: span.trace_id in alone)
        for span in others:
            if span.trace_id in alone and span.id not in by_id[home.trace_id].spans:
                moved.setdefault(home.trace_id, []).append(replace(span, trace_id=home.trace_id, parent_id=home.id))
                del by_id[span.trace_id]
    for trace_id, spans in moved.items():
        joined = sorted([*by_id[trace_id].spans.values(), *spans], key=lambda span: span.started_ns)
        by_id[trace_id] = _ForeignTrace({span.id: span for span in joined})
    return list(by_id.values())
