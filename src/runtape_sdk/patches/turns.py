"""An edit as the agent would meet it: the model's reply at that turn, with other calls in it."""

from collections.abc import Sequence
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.patches.calls import Call, call_of
from runtape_sdk.patches.patched_runs import copy_of
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.other_calls import with_calls

_NEW_CALL = "call_runtape_patch"


class Turn(NamedTuple):
    step: Step
    """The model step."""
    asked: ToolCall | None
    """The call in its reply that the edit is about. None for the last reply, where a call is missing."""
    next: Step
    """The agent is live from here."""


class Turns:
    def __init__(self, run: Run, calls: Sequence[Step]) -> None:
        self._calls = calls
        # The last reply has no step after it to go live from, so one is added.
        marker = Step(span_id="f" * 16, parent_id=run.steps[0].span_id, kind="agent", name="after the last step")
        steps = (*map(copy_of, run.steps), marker)
        self.run = Run(id=run.id, name=run.name, steps=steps, metadata=run.metadata, path=run.path)
        self._links = link_tools(self.run)
        self._places = {step.span_id: place for place, step in enumerate(steps)}

    def at(self, index: int) -> Turn | None:
        """None if no recorded model call led to that place."""
        if index < len(self._calls):
            step, asked = self._links.get(self._calls[index].span_id, (None, None))
        else:
            step, asked = next((s for s in reversed(self.run.steps) if s.kind == "model"), None), None
        if step is None or not isinstance(step.result, dict) or step.endpoint is None or step.reply is None:
            return None
        return Turn(step, asked, self.run.steps[self._places[step.span_id] + 1])

    def response(self, index: int, turn: Turn, new: Call | None) -> Json | None:
        """With `new` in the place of the call at `index`, or with that call left out."""
        step, asked = turn.step, turn.asked
        assert step.reply and step.endpoint
        made = [] if new is None else [self._as_asked(index, asked, new)]
        calls = [each for call in step.reply.calls for each in (made if call is asked else [call])]
        calls += made if asked is None else []
        if calls:
            return with_calls(wire_format(step.endpoint.format), step.result, calls)
        # Nothing is left of this turn, so the model says what it said next.
        later = self.run.steps[self._places[step.span_id] + 1 :]
        same_model = (s for s in later if s.kind == "model" and s.parent_id == step.parent_id and s.endpoint)
        following = next(same_model, None)
        return following.result if following and isinstance(following.result, dict) else None

    def _as_asked(self, index: int, asked: ToolCall | None, new: Call) -> ToolCall:
        """A tool's function may have another name, and more arguments, than the model knows of."""
        if asked is None or new.name != self._calls[index].name:
            return ToolCall(name=new.name, arguments=new.arguments, id=(asked and asked.id) or _NEW_CALL)
        old = call_of(self._calls[index]).arguments
        arguments = {k: v for k, v in new.arguments.items() if k in asked.arguments or k not in old or v != old[k]}
        return ToolCall(name=asked.name, arguments=arguments, id=asked.id or _NEW_CALL)
