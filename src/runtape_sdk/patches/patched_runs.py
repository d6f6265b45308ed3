"""A replay as a Run, for graders and for users."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from runtape_sdk.core.run import Run, Step
from runtape_sdk.patches.calls import Answer, Call
from runtape_sdk.patches.edits import Edit


class Played(NamedTuple):
    """A call in a replay, and what came of it."""

    origin: int | None
    call: Call
    edits: tuple[Edit, ...]
    answer: Answer
    wrote: bool
    """Whether the state changed."""
    complaint: str | None
    """The tool's error, if it turned the call down."""


class RunBuilder:
    """The replay's tool steps, among the recorded agent and model steps, which stay as they were."""

    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self._run, self._steps = run, steps
        self._around: list[list[Step]] = []
        self._within: list[list[Step]] = [[] for _ in steps]
        self._unedited: dict[int, tuple[Answer, Call, Step]] = {}

    def __call__(self, played: Sequence[Played]) -> Run:
        if not self._around:
            self._sort_steps()
        steps, reached = [*self._around[0]], 0
        for number, step in enumerate(played):
            if step.origin is not None and not any(edit.kind == "move" for edit in step.edits):
                steps += (other for group in self._around[reached + 1 : step.origin + 1] for other in group)
                reached = step.origin
            steps.append(self._tool_step(step, number))
            if step.origin is not None and not step.edits:
                steps += self._within[step.origin]
        rest = [other for group in self._around[reached + 1 :] for other in group]
        return Run(id=self._run.id, name=self._run.name, steps=(*steps, *rest), metadata=self._run.metadata)

    def _sort_steps(self) -> None:
        """A step belongs to one run, so these are copies."""
        self._around = [[]]
        outer = {step.span_id: at for at, step in enumerate(self._steps)}
        for step in self._run.steps:
            if step.parent_id in outer:
                outer[step.span_id] = outer[step.parent_id]
                self._within[outer[step.span_id]].append(copy_of(step))
            elif step.span_id in outer:
                self._around.append([])
            else:
                self._around[-1].append(copy_of(step))

    def _tool_step(self, played: Played, number: int) -> Step:
        origin, call, answer = played.origin, played.call, played.answer
        if origin is not None and (kept := self._unedited.get(origin)) and kept[0] is answer and kept[1] is call:
            return kept[2]
        fields = {"name": call.name, "given": call.arguments, "result": answer.result, "error": answer.error}
        if origin is None:
            root = self._around[0][0].span_id if self._around[0] else None
            return Step(span_id=f"{number + 1:016x}", parent_id=root, kind="tool", mutates=played.wrote, **fields)
        step = copy_of(self._steps[origin], **fields)
        self._unedited[origin] = answer, call, step
        return step


def copy_of(step: Step, **changes: Any) -> Step:
    return Step(**(step.__dict__ | changes))
