"""Which step of each run is diagnosed, and whether it can be."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from runtape_sdk.core.checks import Check, Claim
from runtape_sdk.core.errors import BadOption, CannotReplay, UnknownReference
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.judging import with_judge
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resender, Resending
from runtape_sdk.features.ablate.results import Cause
from runtape_sdk.features.triage.matching import Contents
from runtape_sdk.features.triage.results import RunVerdict
from runtape_sdk.store.references import TOOL_PREFIX, find_step

At = str | Callable[[Run], Step | None]


@dataclass(eq=False)
class FailedRun:
    """One run on its way through a triage."""

    run: Run
    verdict: RunVerdict = "not_reached"
    point: Point | None = None
    labels: Labels | None = None
    contents: Contents | None = None
    cause: Cause | None = None
    searched: bool = False
    samples: int = 0
    smallest_effect: float | None = None
    reason: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.verdict == "not_reached"

    @property
    def may_be_tried(self) -> bool:
        """Whether a known cause is worth trying here. A run's own search can miss one that another's finds later."""
        return self.is_open or (self.searched and self.verdict in ("no_cause", "inconclusive"))


class Intake:
    """Finds the step to diagnose in each run."""

    def __init__(
        self,
        at: At | None,
        check: Check | None,
        resender: Callable[[Point], Resender],
        resending: Resending,
        engine: Engine | None,
    ) -> None:
        """A check that costs money is paid for on the engine. Without one, any reply may be the bad one."""
        check_at(at)
        self._at, self._check, self._resender, self._resending, self._engine = at, check, resender, resending, engine
        self._checks: dict[tuple[str, str | None, str], Check] = {}

    @property
    def rule(self) -> str:
        if self._at:
            return rule_of(self._at)
        if self._check:
            return "the last model call whose reply the check is true of"
        return "the last call of a tool that mutates, or else of any tool"

    def admit_all(self, given: Sequence[Run | Step]) -> list[FailedRun]:
        """A judge gets the likeliest reply of every run first, since it can take those side by side."""
        by_judge: dict[int, tuple[Labels, list[Reply]]] = {}
        for each in given if self._check and isinstance(self._check.test, Claim) and not self._at else ():
            with suppress(CannotReplay):  # `admit` meets the same, and reports it
                point = Point(run_of(each), each) if isinstance(each, Step) else next(_answered(each), None)
                if point and (reply := point.model_step.reply) and (labels := self._labels(point)):
                    by_judge.setdefault(id(labels.judge), (labels, []))[1].append(reply)
        for labels, replies in by_judge.values():
            labels.try_on(replies[0])
            labels.judge_all(replies)
        return list(map(self.admit, given))

    def admit(self, given: Run | Step) -> FailedRun:
        failure = FailedRun(given if isinstance(given, Run) else run_of(given))
        try:
            point, labels = self._chosen(given)
            if point is None or not (labels or point.has_default_check):
                failure.verdict = "no_step"
                failure.reason = "Its reply calls no tool, so it needs a check." if point else None
                return failure
            if labels:
                point.refuse_a_sentence(labels.check)
                labels.try_on(point.model_step.reply)
            if labels and (isinstance(given, Run) or labels.judge) and not _may_be_bad(point, labels):
                failure.verdict, failure.reason = "no_step", "The check is false of the reply that was recorded there."
                return failure
            failure.point, failure.labels = point, labels or Labels(point.default_check(), None)
            with self._resender(point) as resender:
                if not resender.context.leaves:
                    raise CannotReplay("The request holds no text that could be removed.")
                failure.contents = Contents(resender.context)
        except CannotReplay as error:
            failure.verdict, failure.reason = "cannot_replay", str(error)
        return failure

    def _chosen(self, given: Run | Step) -> tuple[Point | None, Labels | None]:
        point: Point | None
        if isinstance(given, Step):
            point = Point(run_of(given), given)
        elif self._at:
            point = point_at(given, self._at)
        elif self._check is None:
            point = last_action(given) or _last_structured(given)
        else:
            labels = None
            for point in _answered(given):
                if (labels := labels or self._labels(point)) and _may_be_bad(point, labels):
                    return point, labels
            point = None
        point = point and point.decision
        return point, self._labels(point) if point else None

    def _labels(self, point: Point) -> Labels | None:
        """Runs on one model share its judge, and so the answers that were paid for."""
        if (check := self._check) and isinstance(check.test, Claim):
            key = point.endpoint.format, point.endpoint.base_url, point.model_step.name
            check = self._checks[key] = self._checks.get(key) or with_judge(check, point, self._resending)
        return Labels(check, self._engine) if check else None


def _answered(run: Run) -> Iterator[Point]:
    """The run's model calls that have a reply, the last first."""
    return (Point(run, step) for step in reversed(run.steps) if step.reply)


def _may_be_bad(point: Point, labels: Labels) -> bool:
    """Whether the check is true of the recorded reply, or could not be asked."""
    reply = point.model_step.reply
    return reply is None or bool(labels.of(reply)) or reply not in labels


def _last_structured(run: Run) -> Point | None:
    return next((point for point in _answered(run) if point.fields), None)


def check_at(at: At | None) -> None:
    is_tool = isinstance(at, str) and at.startswith(TOOL_PREFIX) and at.removeprefix(TOOL_PREFIX).strip()
    if not (at is None or is_tool or callable(at)):
        raise BadOption(f'at must be "tool:NAME", or a function from a run to one of its steps, not {at!r}.')


def rule_of(at: At) -> str:
    """Says in words which step of a run `at` names."""
    return (
        f"the last call of {at.removeprefix(TOOL_PREFIX)}"
        if isinstance(at, str)
        else "the step that your function chose"
    )


def point_at(run: Run, at: At) -> Point | None:
    if isinstance(at, str):
        return _last_call(run, at)
    step = at(run)
    if not isinstance(step, Step | None):
        raise BadOption(f"The function given as at= must return a Step or None, not {step!r}.")
    return Point(run, step) if step else None


def last_action(run: Run) -> Point | None:
    """The run's last call of a tool that mutates, or else of any tool."""
    names = [step.name for step in reversed(run.steps) if step.kind == "tool" and step.mutates]
    names += [call.name for step in reversed(run.steps) if step.reply for call in reversed(step.reply.calls)]
    return _last_call(run, TOOL_PREFIX + names[0]) if names else None


def _last_call(run: Run, reference: str) -> Point | None:
    try:
        return Point(*find_step(reference, [run]))
    except UnknownReference:
        return None
