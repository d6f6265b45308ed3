"""The changes that can be tried: each gives, for a recorded request, the one that would be sent in its place."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption, CannotReplay, problem_of
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, RunEdit
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import Agent, calls_of
from runtape_sdk.executors.live import LiveEdits
from runtape_sdk.executors.options import Ending, Played, ReplayOptions
from runtape_sdk.executors.point import Point, lone_call
from runtape_sdk.executors.rerun import Rerun, read_interventions
from runtape_sdk.features.compare.prompts import PromptSwap, RecordedPrompt
from runtape_sdk.store import names
from runtape_sdk.wire.base import WireFormat

RequestEditor = Callable[[WireFormat, Json], Json]


class AgentFailed(CannotReplay):
    """Today's agent did not come to a recorded model call. Unlike a gap in the record, the change may be why."""


class Proposed(NamedTuple):
    request: Json
    elsewhere: Point | None = None
    """The call as today's agent makes it, if that goes to another endpoint than the recorded one."""


class Change(ABC):
    description = "an edit"

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def prepare(self, calls: Sequence[tuple[Run, Step]]) -> None:  # noqa: B027
        """Looks at all the model calls first, if it must. Nothing is sent."""

    @abstractmethod
    def propose(self, point: Point, proposed: Proposed) -> Proposed:
        """Changes the request that the changes before it have proposed, which at first is the recorded one."""


class EditedRequests(Change):
    def __init__(self, edit: RequestEditor) -> None:
        super().__init__()
        self._edit = edit

    def propose(self, point: Point, proposed: Proposed) -> Proposed:
        return proposed._replace(request=self._edit((proposed.elsewhere or point).wire, proposed.request))


class Intervened(Change):
    """Interventions. A piece is named by its id in the first request that has it, and known by its text in the rest."""

    def __init__(self, interventions: Sequence[RunEdit]) -> None:
        super().__init__()
        self._interventions = interventions
        self.description = f"interventions: {', '.join(edit.kind for edit in interventions)}"

    def prepare(self, calls: Sequence[tuple[Run, Step]]) -> None:
        for run, step in calls:
            with suppress(BadOption, CannotReplay):
                self._edits = LiveEdits(self._interventions, Point(run, step))
                return
        raise BadOption("None of these model calls has the pieces that the interventions name. Include their own run.")

    def propose(self, point: Point, proposed: Proposed) -> Proposed:
        return proposed._replace(request=self._edits.apply((proposed.elsewhere or point).wire, proposed.request))


class NewPrompt(Change):
    description = "a new system prompt"

    def __init__(self, new: str, old: str | None) -> None:
        super().__init__()
        self._new, self._old = new, old

    def prepare(self, calls: Sequence[tuple[Run, Step]]) -> None:
        recorded: dict[Hashable, RecordedPrompt] = {}
        for run, step in calls:
            with suppress(CannotReplay):
                point = Point(run, step)
                caller = next((each.name for each in run.steps if each.span_id == step.parent_id), run.name)
                request = point.wire.for_resend(point.request)
                recorded[run.id, step.span_id] = RecordedPrompt.of(run.id, caller, point.wire, request)
        self._swap = PromptSwap(self._new, self._old, recorded)
        self.notes, self.warnings = self._swap.notes, self._swap.warnings

    def propose(self, point: Point, proposed: Proposed) -> Proposed:
        return Proposed(self._swap.apply((point.run.id, point.model_step.span_id), point.wire, proposed.request))


class TodaysAgent(Change):
    """Has today's code build each request. It plays each run once, wholly from the tape, and sends nothing."""

    def __init__(self, agent: Agent, args: Mapping[str, Any], results: Sequence[RunEdit]) -> None:
        """`results` are interventions that replace a tool's result."""
        super().__init__()
        self._agent, self.description = agent, f"today's {getattr(agent, '__name__', 'agent')}()"
        self._options = ReplayOptions(live=False, args=args, interventions=results, stop_at_requests=True)
        self._today: dict[tuple[str, str], tuple[Run, Step] | str] = {}
        """By recorded model call: today's, or why the agent did not come to it. Other agents' calls are not in it."""

    def prepare(self, calls: Sequence[tuple[Run, Step]]) -> None:
        runs = list({run.id: run for run, _ in calls}.values())
        own = [run for run in runs if calls_of(self._agent, run)] or runs
        if troubled := [(run, problem) for run in own if (problem := self._play(run))]:
            (run, problem), more = troubled[0], f" and {len(troubled) - 1} more" * (len(troubled) > 1)
            self.warnings.append(f"After its last recorded model call in run {run.id}{more}, today's agent {problem}")
        if others := len(runs) - len(own):
            self.notes.append(f"Runs of another agent were left as they are: {others:,} of them.")

    def propose(self, point: Point, proposed: Proposed) -> Proposed:
        found = self._today.get((point.run.id, point.model_step.span_id))
        if found is None:
            return proposed
        if isinstance(found, str):
            raise AgentFailed(found)
        today = Point(*found)
        request = today.wire.for_resend(today.request)
        before, now = point.wire.tool_schemas(proposed.request).keys(), today.wire.tool_schemas(request).keys()
        if before and not before & now:  # comparing with some other call would prove nothing
            raise AgentFailed("In its place, today's agent makes a model call that offers none of the same tools.")
        was, goes = ((each.endpoint.format, each.endpoint.base_url) for each in (point, today))
        return Proposed(request, None if was == goes else lone_call(today.model_step, request))

    def _play(self, run: Run) -> str | None:
        """Says what went wrong after the last model call, of which no decision's verdict would tell."""
        try:
            rerun = Rerun(run, self._agent, self._options, Ledger(Budget(samples=0)))
        except (CannotReplay, BadOption) as refusal:
            self._today |= {(run.id, step.span_id): problem_of(refusal)[0] for step in run.steps}
            return None
        self.warnings += [note for note in rerun.memory_notes if note not in self.warnings]
        played = rerun.play()
        if played.ending is Ending.INTERRUPTED:
            raise KeyboardInterrupt
        # A call inside a tool is not made again, since the tool's result comes from the tape.
        due = rerun.tape.unused(None, ())
        why = f"In replay {played.run.id[:12]}, before it came to this model call, today's agent {_ending_of(played)}"
        self._today |= {(run.id, step.span_id): why for step in due}
        for step in played.run.steps:
            if step.kind == "model" and (source := step.attributes.get(names.SOURCE_STEP)):
                self._today[run.id, source] = played.run, step
        is_new = played.failure or (played.exception and not run.failure)
        return _ending_of(played) if is_new and not due else None


def _ending_of(played: Played) -> str:
    problem = played.failure or played.exception
    return f"stopped with {type(problem).__name__}: {shorten(problem_of(problem)[0], 600)}" if problem else "returned."


def changes_of(
    prompt: str | None,
    old_prompt: str | None,
    agent: Agent | None,
    args: Mapping[str, Any],
    interventions: Sequence[RunEdit | Json],
) -> list[Change]:
    """Reads the arguments of a comparison as changes, in the order in which they apply."""
    for name, text in (("prompt", prompt), ("old_prompt", old_prompt)):
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise BadOption(f"{name} must be text that is not empty, not {text!r:.80}.")
    edits = read_interventions(interventions)
    results = [edit for edit in edits if isinstance(edit, ReplaceResult)]
    of_requests = [edit for edit in edits if not isinstance(edit, ReplaceResult)]
    problems = {
        "old_prompt says which prompt the new one replaces, so it needs prompt=.": old_prompt and not prompt,
        "Give prompt= or agent=, not both: today's agent brings its own prompt.": prompt and agent,
        f"agent must be a function, not {agent!r:.80}.": agent is not None and not callable(agent),
        "args and ReplaceResult need agent=, since only its code can use them.": (args or results) and not agent,
        "A Fault changes no request. Test faults with a suite.": any(isinstance(edit, Fault) for edit in edits),
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise BadOption(problem)
    changes: list[Change] = [TodaysAgent(agent, args, results)] if agent else []
    changes += [NewPrompt(prompt, old_prompt)] if prompt else []
    return [*changes, Intervened(of_requests)] if of_requests else changes


def described(changes: Sequence[Change], model: object) -> str:
    name = model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)
    return " and ".join(
        [*(change.description for change in changes), *([] if model is None else [f"the model {name}"])]
    )
