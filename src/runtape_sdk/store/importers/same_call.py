"""Tells when two spans are of one call, as when a framework and the client beneath it are both traced.

Nested spans are one call unless they show otherwise. Spans that are not nested are two calls, unless different
tracers wrote them at the same time and they agree. So a retry stays two calls, and so do parallel samples.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.calls import LoggedCall
from runtape_sdk.store.importers.dialects import as_text
from runtape_sdk.store.importers.spans import ForeignSpan
from runtape_sdk.wire.base import objects, text_of

_CLOCK_SLACK_NS = 5_000_000  # services round times to milliseconds, and a stream's two spans end a moment apart
_SLACK_SHARE = 0.02
# These bound the work for one span, so that the whole takes linear time.
_MOST_TRACERS, _MOST_AT_ONCE = 8, 128
_DATED = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d{4}|latest)$")
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_LANGCHAINS_OWN_IDS = ("run-", "lc_run")


@dataclass(eq=False)
class CallSpan:
    """What one span shows of a call. A fact that it does not show is None."""

    span: ForeignSpan
    kind: str
    names: frozenset[str]
    """The tool's name, or the names of the model."""
    call_id: str | None
    given: Any
    result: str | None
    tokens: tuple[int, int] | None = None
    others: list["CallSpan"] = field(default_factory=list)
    """The spans within or beside this one that are of the same call."""

    @classmethod
    def of_model(cls, span: ForeignSpan, call: LoggedCall) -> "CallSpan":
        response, reply = call.whole_response() or {}, call.reply
        models = (call.settings.get("model"), response.get("model"), span.attributes.get("gen_ai.response.model"))
        names = frozenset(_DATED.sub("", str(model).rpartition("/")[2].lower()) for model in models if model)
        call_id = str(call.response_id or response.get("id") or "")
        given = (
            _squeezed(text_of(m.get("content")) for m in call.chat()) if call.messages and not call.missing else None
        )
        asked = [each.get("function") or {} for _, each in objects((reply or {}).get("tool_calls"))]
        said = (
            [text_of(reply.get("content")), *(f"{f.get('name')}{f.get('arguments')}" for f in asked)] if reply else []
        )
        tokens = (call.usage.input_tokens, call.usage.output_tokens) if call.usage and call.usage.tokens else None
        is_providers = call_id and not call_id.startswith(_LANGCHAINS_OWN_IDS)
        return cls(span, "model", names, call_id if is_providers else None, given, _squeezed(said), tokens)

    @classmethod
    def of_tool(cls, span: ForeignSpan, fields: Json) -> "CallSpan":
        result = None if fields["result"] is None else _squeezed([as_text(fields["result"])])
        return cls(span, "tool", frozenset([fields["name"]]), fields["call_id"], fields["given"] or None, result)

    @cached_property
    def tracer(self) -> str:
        """Tells apart the code that wrote the span. Parallel samples may be numbered in their names."""
        return f"{self.span.scope} {_NOT_LETTERS.sub('', self.span.name)}"

    @cached_property
    def interval(self) -> tuple[int, int]:
        return self.span.started_ns, max(self.span.ended_ns or 0, self.span.started_ns)


def _squeezed(texts: Iterable[str]) -> str | None:
    """Joins the texts without white space. Layers space the same JSON differently."""
    return "".join("".join(text.split()) for text in texts) or None


def _differ(one: Any, other: Any) -> bool:
    return one is not None and other is not None and one != other


def _agree(one: Any, other: Any) -> bool:
    return one is not None and one == other


def is_layer_over(outer: CallSpan, inner: Sequence[CallSpan]) -> bool:
    """Whether a span stands for the calls within it, and for no call of its own."""
    if outer.kind == "tool":
        return any(_is_same_nested_tool(outer, each) for each in inner)
    written = [each.tokens[1] if each.tokens else None for each in inner]
    own_tokens = outer.tokens and None not in written and outer.tokens[1] not in (*written, sum(filter(None, written)))
    return not (own_tokens and all(_differ(outer.given, i.given) and _differ(outer.result, i.result) for i in inner))


def _is_same_nested_tool(outer: CallSpan, inner: CallSpan) -> bool:
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    # Layers name arguments differently, so only another value under the same name shows that a tool called itself.
    shared = (
        outer.given.keys() & inner.given.keys()
        if isinstance(outer.given, dict) and isinstance(inner.given, dict)
        else ()
    )
    return outer.names == inner.names and all(as_text(outer.given[key]) == as_text(inner.given[key]) for key in shared)


def pair_unnested(call_spans: Iterable[CallSpan]) -> list[CallSpan]:
    """One span for each call, with the rest of the call's in its `others`. They must come in order of starting."""
    calls = []
    waiting: dict[tuple[Any, ...], dict[frozenset[str], dict[CallSpan, None]]] = {}
    for call_span in call_spans:
        candidates = [
            earlier
            for key in _match_keys(call_span)
            for tracers, queue in islice(reversed(waiting.get(key, {}).items()), _MOST_TRACERS)
            if call_span.tracer not in tracers or key[1] == "id"
            for earlier in islice(reversed(queue), _MOST_AT_ONCE)
            if earlier.interval[1] >= call_span.span.started_ns or earlier.result is None
        ]
        fitting = [earlier for earlier in dict.fromkeys(candidates) if _is_same(earlier, call_span)]
        if call := min(fitting, key=lambda earlier: _distance(earlier, call_span), default=None):
            for key in _match_keys(call):
                del waiting[key][_tracers(call)][call]
            call.others.append(call_span)
        else:
            calls.append(call := call_span)
        for key in _match_keys(call):
            waiting.setdefault(key, {}).setdefault(_tracers(call), {})[call] = None
    return calls


def _match_keys(call_span: CallSpan) -> list[tuple[Any, ...]]:
    """The facts of which two spans of one call share at least one."""
    if call_span.kind == "tool":
        facts: Json = {"id": call_span.call_id, "name": call_span.names}
    else:
        facts = {"id": call_span.call_id, "given": call_span.given, "result": call_span.result}
    facts |= {"tokens": call_span.tokens}
    return [(call_span.kind, name, fact) for name, fact in facts.items() if fact is not None]


def _tracers(call: CallSpan) -> frozenset[str]:
    return frozenset(each.tracer for each in (call, *call.others))


def _distance(one: CallSpan, other: CallSpan) -> int:
    return sum(abs(a - b) for a, b in zip(one.interval, other.interval, strict=True))


def _is_same(earlier: CallSpan, later: CallSpan) -> bool:
    if any(_differ(each.call_id, later.call_id) for each in (earlier, *earlier.others)):
        return False
    one, other = earlier.span, later.span
    by_one_tracer = later.tracer in _tracers(earlier) or (
        bool(one.scope) and one.scope == other.scope and one.attributes.keys() == other.attributes.keys()
    )
    if _agree(earlier.call_id, later.call_id):
        # Some servers give every response the same id, and a cache or a retried tool repeats one.
        (start, end), (later_start, later_end) = earlier.interval, later.interval
        at_once = later_start < end or (start == end == later_end == 0)
        is_sample = by_one_tracer and (one.parent_id == other.parent_id or _differ(earlier.given, later.given))
        return at_once and not is_sample and (earlier.kind == "tool" or not _differ(earlier.result, later.result))
    if _is_streamed_reply(earlier, later):
        return not by_one_tracer
    if by_one_tracer or not _one_holds_the_other(earlier, later) or bool(one.error) != bool(other.error):
        return False
    if earlier.names and later.names and not earlier.names & later.names:
        return False
    return _same_tool_call(earlier, later) if earlier.kind == "tool" else _same_model_call(earlier, later)


def _is_streamed_reply(earlier: CallSpan, later: CallSpan) -> bool:
    """Whether the later span holds the earlier one's reply.

    Logfire ends a streamed call's span at once, and logs the request again with the reply.
    """
    unanswered = earlier.kind == "model" and earlier.result is None and not earlier.span.error and not earlier.others
    return unanswered and later.span.name.startswith("streaming response") and _agree(earlier.given, later.given)


def _one_holds_the_other(earlier: CallSpan, later: CallSpan) -> bool:
    (start, end), (later_start, later_end) = earlier.interval, later.interval
    slack = max(_CLOCK_SLACK_NS, _SLACK_SHARE * (end - start))
    return (later_start < end or (start, end) == (later_start, later_end) != (0, 0)) and (
        later_end <= end + slack or later_start <= start + slack
    )


def _same_tool_call(one: CallSpan, other: CallSpan) -> bool:
    # One layer may wrap the result that the other shows bare.
    results = sorted(filter(None, (one.result, other.result)), key=len)
    same_result = len(results) < 2 or results[0] in results[1]
    return same_result and not _differ(one.given, other.given)


def _same_model_call(one: CallSpan, other: CallSpan) -> bool:
    if _differ(one.result, other.result) or (one.tokens and other.tokens and one.tokens[1] != other.tokens[1]):
        return False
    # A framework may show its own view of the messages. The counts of tokens then tell.
    return _agree(one.tokens, other.tokens) or not _differ(one.given, other.given)
