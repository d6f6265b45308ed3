"""Answers a fresh reply's calls from the recorded run, so that a fix can be judged beyond that reply. No tool runs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile, islice

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.executors.point import Point
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.continuing import SentResult, with_results

_LATER_REQUESTS = 20  # each repeats the history, so reading all of a long run would take quadratic time


class RecordedResults:
    """The results that the agent sent in one run, as they would be with a fix.

    The latest one before the point is preferred. One from after it may show what the recorded call did.
    """

    def __init__(self, point: Point, request: Json, fix: Fix | None) -> None:
        """`request` is the point's own, with the fix applied."""
        self._point, self._request, self._fix, self._wire = point, request, fix, point.wire
        self._schemas = self._wire.tool_schemas(request)
        self._found: dict[str, SentResult | None] = {}

    def after(self, request: Json, reply: Reply) -> Json | None:
        """The request that follows a reply to `request`. None unless the run holds a result for each of its calls."""
        results = [result for call in reply.calls if (result := self._result(call))]
        if not results or len(results) < len(reply.calls):
            return None
        return with_results(self._wire, request, reply, results)

    def _result(self, call: ToolCall) -> SentResult | None:
        pattern = CallPattern(call, self._schemas)
        if (key := repr((call.name, pattern.arguments, call.malformed))) not in self._found:
            self._found[key] = next(self._results(pattern), None)
        return self._found[key]

    def _results(self, pattern: CallPattern) -> Iterator[SentResult]:
        yield from self._matching(pattern, self._request)
        for request in self._later:
            if any(self._matching(pattern, request)):
                fixed = self._fix.apply(Context(self._wire, request)) if self._fix else request
                yield from self._matching(pattern, fixed)

    def _matching(self, pattern: CallPattern, request: Json) -> Iterator[SentResult]:
        return (SentResult(request, e) for e in reversed(self._wire.exchanges(request)) if pattern.matches(e.call))

    @cached_property
    def _later(self) -> list[Json]:
        run, own = self._point.run, self._point.model_step
        steps = islice(dropwhile(lambda step: step.span_id != own.span_id, run.steps), 1, None)
        alike = (step for step in steps if step.endpoint and step.endpoint.format == self._wire.name)
        requests = []
        for step in islice(alike, _LATER_REQUESTS):
            with suppress(CannotReplay):
                requests.append(Point(run, step).request)
        return requests
