"""A step, and the model call that it leads to."""

from dataclasses import dataclass
from functools import cached_property

from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.redaction import PLACEHOLDER
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Endpoint, Run, Step
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.formats import wire_format


@dataclass(frozen=True)
class Point:
    run: Run
    step: Step
    named_call: ToolCall | None = None

    @cached_property
    def _target(self) -> tuple[Step, ToolCall | None]:
        step = self.step
        if step.kind == "model":
            return step, self.named_call
        if step.kind == "tool":
            if asked := link_tools(self.run).get(step.span_id):
                return asked
            raise CannotReplay(
                f"No recorded model call asked for {step.name} (step {step.span_id}). If the model knows the tool by "
                "another name, give that name: @runtape.tool(name=...). Or replay a model step by its own id."
            )
        within, last = {step.span_id}, None
        for other in self.run.steps:
            if other.parent_id in within:
                within.add(other.span_id)
                last = other if other.kind == "model" else last
        if last is None:
            raise CannotReplay(f"{step.name} (step {step.span_id}) made no model call that was recorded.")
        return last, None

    @property
    def model_step(self) -> Step:
        """The step itself; for a tool step, the call that asked for it; for an agent step, its last model call."""
        return self._target[0]

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The recorded call that was referred to, or else all the calls in the reply."""
        step, call = self._target
        return (call,) if call else step.reply.calls if step.reply else ()

    @property
    def endpoint(self) -> Endpoint:
        if self.model_step.endpoint is None:
            raise CannotReplay(f"Step {self.model_step.span_id} does not say which API it called.")
        return self.model_step.endpoint

    @property
    def wire(self) -> WireFormat:
        return wire_format(self.endpoint.format)

    @cached_property
    def request(self) -> Json:
        request = self.model_step.arguments
        if not isinstance(request, dict):
            raise self.lacking(self.model_step.missing or ("its request",))
        return request

    @cached_property
    def redacted(self) -> bool:
        return self.model_step.redacted or PLACEHOLDER.search(compact(self.request)) is not None

    def lacking(self, missing: tuple[str, ...]) -> CannotReplay:
        return CannotReplay(f"Step {self.model_step.span_id} cannot be replayed: it lacks {' and '.join(missing)}.")

    @cached_property
    def patterns(self) -> list[CallPattern]:
        schemas = self.wire.tool_schemas(self.request)
        return [CallPattern(call, schemas) for call in self.calls]

    def default_check(self) -> Check:
        """The recorded call happens again."""
        step, patterns = self.model_step, self.patterns
        if not patterns:
            what = f"answered in {step.reply}" if step.reply else f"has no reply ({step.error or 'it never ended'})"
            raise BadOption(
                f"Step {step.span_id} {what}, so there is no safe default check. Say what a bad reply is, as with "
                'check=runtape.says("a pattern") or check=runtape.never_called("a_tool") '
                "(--says and --never-called on the command line)."
            )
        return Check(
            "the recorded call happens again: " + " and ".join(map(str, patterns)),
            lambda reply: all(any(map(pattern.matches, reply.calls)) for pattern in patterns),
            patterns[0].call.name,
        )
