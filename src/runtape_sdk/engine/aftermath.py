"""What a crash has left on a tape: the steps that stand, those that must run again, and those in doubt."""

from collections.abc import Collection, Mapping
from typing import Any

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.recorded_values import has_no_end
from runtape_sdk.engine.tape import Tape, is_real_tool
from runtape_sdk.store import names


class Aftermath:
    def __init__(self, run: Run, results: Mapping[str, Any], rerun: Collection[str]) -> None:
        """`results` and `rerun` are what the user says of steps, by id or a prefix of one."""
        self.run = run
        self._last_start = {step.recovery: step.started_ns for step in run.steps if step.kind != "agent"}
        self.results = {self._named(reference).span_id: value for reference, value in results.items()}
        self.rerun = {self._named(reference).span_id for reference in rerun}
        for step in (step for step in run.steps if step.span_id in self.rerun):
            if step.span_id in self.results:
                raise BadOption(f"Step {step.span_id} is in both results and rerun. It took effect, or it did not.")
            if step.mutates and step.error is None and step.finished:
                raise BadOption(f"This call has finished, so running it again would repeat its effect:\n  {step}")
        standing = tuple(step for step in run.steps if not self._is_void(step))
        self.tape = Tape(run.model_copy(update={"steps": standing}), run.steps[0], None)

    def in_doubt(self) -> list[Step]:
        """A call inside a tool that has finished is never reached again, and so needs no answer."""
        settled = {step.span_id for step in self.tape.tools if not self.runs_again(step)}
        open_calls = (s for s in self.tape.tools if s.span_id not in settled and s.span_id not in self.rerun)
        return [step for step in open_calls if _is_risky(step) and settled.isdisjoint(self.tape.ancestors(step))]

    def runs_again(self, step: Step) -> bool:
        return step.span_id in self.rerun or (self.was_cut_short(step) and step.span_id not in self.results)

    def was_cut_short(self, step: Step) -> bool:
        """A cancelled call is an outcome like any other if the agent went on after it, as after its own timeout."""
        cancelled = step.attributes.get(names.ERROR_TYPE) in ("CancelledError", "SystemExit")
        return has_no_end(step) or (cancelled and self._was_last(step))

    def _is_void(self, step: Step) -> bool:
        """Nothing came of it that the agent has built on, so the call can simply be made anew."""
        if step.kind == "model" and (has_no_end(step) or (step.error is not None and self._was_last(step))):
            return True
        never_ran = step.kind == "model" or (is_real_tool(step) and not step.checkpoint and not self._has_inner(step))
        return step.failure is Failure.BUDGET_EXCEEDED and never_ran

    def _has_inner(self, step: Step) -> bool:
        return any(other.parent_id == step.span_id for other in self.run.steps)

    def _was_last(self, step: Step) -> bool:
        return self._last_start[step.recovery] <= (step.ended_ns or step.started_ns)

    def _named(self, reference: str) -> Step:
        tools = [step for step in self.run.steps if is_real_tool(step)]
        fits = [step for step in tools if reference and step.span_id.startswith(reference)]
        if len(fits) != 1:
            likely = [step for step in tools if step.name == reference] or [s for s in tools if not s.finished]
            hint = "".join(f"\n  {step}" for step in likely[-5:])
            raise BadOption(
                f"{reference!r} must be the id of one tool step of this run, and it fits {len(fits)}.{hint}"
            )
        return fits[0]


def _is_risky(step: Step) -> bool:
    """Nothing is known of a framework's tool that is not decorated, so it is taken to mutate."""
    undeclared = step.mutates is None and not step.attributes.get(names.DECORATED)
    return bool(step.mutates or undeclared) and not step.attributes.get(names.IDEMPOTENT)
