"""The requests under test with the replies drawn for each, and whether a fix keeps what the agent did without it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from runtape_sdk.analysis.usable import WITHHELD, ReplyScreen
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, ProviderError
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resend, Resender, Resending
from runtape_sdk.features.ablate.options import sampling_settings
from runtape_sdk.features.fix.bug import Bug, Rollout
from runtape_sdk.features.fix.candidates import Fix, as_edits
from runtape_sdk.features.fix.lookups import RecordedResults
from runtape_sdk.features.fix.results import GoodRunEvidence
from runtape_sdk.stats.exact import fisher_p, lower_bound, rate_of
from runtape_sdk.wire.context import Context

T = TypeVar("T")

_MOST_FURTHER_REPLIES = 3
_BAD_REQUEST = (400, 413, 422)


class CutShort(Exception):
    """The samples that were asked for did not all come."""


@dataclass(eq=False)
class Arm:
    trial: Resend
    point: Point
    resender: Resender
    results: RecordedResults
    rollouts: list[Rollout] = field(default_factory=list)
    error: ProviderError | None = None
    """Why the provider would not answer this request."""

    @property
    def replies(self) -> list[Reply]:
        """The first of each sample."""
        return [rollout.replies[0] for rollout in self.rollouts]

    def afresh(self) -> "Arm":
        """The same request with no samples. The engine hands out each once, so those that it gets are new."""
        return replace(self, rollouts=[], error=None)


class _Unfinished(NamedTuple):
    arm: Arm
    rollout: Rollout
    request: Json
    """The one that its last reply answered."""


class Arms(ExitStack):
    """Opens and samples requests, and closes them on exit. Candidates that need the same request share it."""

    def __init__(self, engine: Engine, resending: Resending, bug: Bug, temperature: float | None) -> None:
        super().__init__()
        self.engine, self.resending, self.bug, self._temperature = engine, resending, bug, temperature
        self._resenders: dict[tuple[int, int], Resender] = {}
        self._arms: dict[tuple[int, str], Arm] = {}
        self.refusal_to_go_on: ProviderError | None = None
        """Set once the provider has refused a request that goes on after a reply. No more of those are sent."""

    def resender(self, point: Point, model: Any = None) -> Resender:
        key = id(point), id(model)
        if key not in self._resenders:
            self._resenders[key] = self.enter_context(self.resending.resender(point, model))
        return self._resenders[key]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The first of each kind, over all the requests and models that were tried."""
        found: dict[str, str] = {}
        for resender in self._resenders.values():
            found = resender.fidelity.warnings | found
        return tuple(found.values())

    def context(self, point: Point) -> Context:
        return self.resender(point).context

    def arm(self, point: Point, fix: Fix | None = None) -> Arm:
        resender = self.resender(point, fix.model if fix else None)
        recorded = resender.context.request
        request = fix.apply(resender.context) if fix else recorded
        trial = resender.trial(
            [*as_edits(recorded, request), *sampling_settings(resender.wire, request, self._temperature)],
            again=point is self.bug.point,  # a good run is mostly settled in one round
        )
        arm = Arm(trial, point, resender, RecordedResults(point, trial.request, fix))
        return self._arms.setdefault((id(resender), json.dumps(trial.request)), arm)

    def draw(self, arms: Sequence[Arm], total: int) -> None:
        """Bring each arm up to `total` samples, as far as the budget and the provider allow."""
        short = [arm for arm in dict.fromkeys(arms) if len(arm.rollouts) < total and not arm.error]
        if not short:
            return
        try:
            drawn = self.engine.sample([(arm.trial, total - len(arm.rollouts)) for arm in short], "fixes")
        except Stopped:
            return
        begun = [
            _Unfinished(arm, Rollout([reply]), arm.trial.request)
            for arm, replies in zip(short, drawn, strict=True)
            for reply in self._labelled(arm, replies)
        ]
        lost = self._go_on(begun)
        for arm, rollout, _ in begun:
            arm.rollouts += [] if rollout in lost else [rollout]
        for arm in short:
            if len(arm.rollouts) < total and not self.engine.stopped:
                arm.error = self.engine.last_error

    def need(self, arm: Arm, total: int) -> list[Rollout]:
        self.draw([arm], total)
        if len(arm.rollouts) < total:
            raise CutShort(f"The provider refused the request. {arm.error}" if arm.error else "")
        return arm.rollouts

    def _labelled(self, arm: Arm, replies: list[Reply]) -> list[Reply]:
        return self.bug.labelled(replies) if arm.point is self.bug.point else replies

    def _go_on(self, going: list[_Unfinished]) -> set[Rollout]:
        """Adds to each sample the replies that follow. Gives those for which one did not come: they are no outcome."""
        lost: set[Rollout] = set()
        for _ in range(_MOST_FURTHER_REPLIES):
            batches: dict[tuple[int, str], list[_Unfinished]] = {}
            for each in going:
                if request := self._next_request(*each):
                    key = id(each.arm.resender), json.dumps(request)
                    batches.setdefault(key, []).append(each._replace(request=request))
            going, waiting = [], list(batches.values())
            for batch, replies in zip(waiting, self._further_replies(waiting), strict=True):
                try:
                    replies = self._labelled(batch[0].arm, replies)
                except BadOption:
                    continue  # the check was written for the first reply, and cannot read a later one
                for each, reply in zip(batch, replies, strict=False):
                    rollout, looked_up = each.rollout, self.bug.only_looks_up(each.rollout.replies[-1])
                    rollout.lookups += rollout.decision is rollout.replies[-1] and looked_up
                    rollout.replies.append(reply)
                    going.append(each)
                lost |= set() if self.refusal_to_go_on else {each.rollout for each in batch[len(replies) :]}
        return lost

    def _next_request(self, arm: Arm, rollout: Rollout, request: Json) -> Json | None:
        reply, bug = rollout.replies[-1], self.bug
        if self.refusal_to_go_on or not (following := arm.results.after(request, reply)):
            return None
        if arm.point is bug.point:
            return following if bug.goes_on_after(reply) else None
        return following if bug.only_looks_up(reply) and not arm.point.default_check()(reply) else None

    def _further_replies(self, batches: list[list[_Unfinished]]) -> list[list[Reply]]:
        drawn: list[list[Reply]] = [[] for _ in batches]
        before = self.engine.last_error
        trials = [(Resend(batch[0].arm.resender, batch[0].request), len(batch)) for batch in batches]
        with suppress(Stopped):
            drawn = self.engine.sample(trials, "fixes") if trials else []
        if (error := self.engine.last_error) and error is not before and error.status in _BAD_REQUEST:
            self.refusal_to_go_on = None if all(drawn) else error
        return drawn


_KEPT_SHARE = 2 / 3
_SMALL_DROP = 0.1
_SUSPICIOUS = 0.1


def count(test: Callable[[T], object], samples: Sequence[T]) -> Rate:
    return rate_of(sum(bool(test(sample)) for sample in samples), len(samples))


def compare(with_fix: Rate, usual: Rate | None, level: float) -> Literal["kept", "lost", "unsure"]:
    """Says whether something happens about as often with a fix. `usual` is None where it should happen every time.

    Kept means that the counts show no real drop, and that they rule out a drop by a third.
    """
    hits, samples = (usual.hits, usual.samples) if usual else (with_fix.samples, with_fix.samples)
    if not hits:
        return "unsure"
    if with_fix.rate < hits / samples - _SMALL_DROP:
        p_value = fisher_p(hits, samples, with_fix.hits, with_fix.samples)
        if p_value < _SUSPICIOUS:
            return "lost" if p_value < level else "unsure"
    return "kept" if lower_bound(with_fix.hits, with_fix.samples, level) >= _KEPT_SHARE * hits / samples else "unsure"


_ROUNDS = (4, 8, 16, 32, 64)


def good_points(good: Sequence[Run | Step], failing: Point, tool: str | None) -> list[Point]:
    """Finds the calls in good runs that a fix must leave working: those of the tool at issue, or else of any."""
    points: dict[tuple[str, str], Point] = {}
    for given in good:
        run = given if isinstance(given, Run) else run_of(given)
        found = list(_calls_in(run, tool)) if isinstance(given, Run) or given.kind == "agent" else [Point(run, given)]
        if not found or not found[0].calls:
            raise BadOption(
                f"The good run {run.id} has no call of {tool or 'a tool'} there, so it cannot show that a fix leaves "
                "such calls working. Give a run in which the tool is rightly used, or one of its tool steps."
            )
        for point in found:
            if (run.id, point.model_step.span_id) == (failing.run.id, failing.model_step.span_id):
                raise BadOption(f"Run {run.id} holds the bad call itself, so it cannot be a good run.")
            points[point.model_step.span_id, str(point.calls)] = point
    return list(points.values())


def _calls_in(run: Run, tool: str | None) -> Iterator[Point]:
    for step in run.steps:
        yield from (Point(run, step, c) for c in (step.reply.calls if step.reply else ()) if tool in (None, c.name))


def try_good_run(arms: Arms, point: Point, fix: Fix, level: float) -> tuple[str, GoodRunEvidence | None]:
    """Says whether the recorded call is kept, lost or unsure. A fix that does not touch the request costs nothing."""
    fixed, plain, made_again = arms.arm(point, fix), arms.arm(point), point.default_check()
    if fixed is plain:
        return "kept", None

    def makes_it(rollout: Rollout) -> bool:
        return made_again(rollout.decision)

    for total in _ROUNDS:
        with_fix = count(makes_it, arms.need(fixed, total))
        usual = count(makes_it, arms.need(plain, max(total, 8))) if with_fix.hits < with_fix.samples else None
        outcome = compare(with_fix, usual, level)
        if outcome != "unsure" or (usual and not usual.hits and not with_fix.hits and total >= 16):
            break
    screen = ReplyScreen(made_again, made_again.tool, point.model_step.reply)
    withheld = sum(screen.flaw(rollout.decision) in WITHHELD for rollout in fixed.rollouts)
    if outcome == "lost" and 2 * withheld > with_fix.samples - with_fix.hits:
        outcome = "unsure"
    looking = sum(arms.bug.only_looks_up(r.decision) and not makes_it(r) for r in fixed.rollouts)
    if outcome == "lost" and 2 * looking > with_fix.samples - with_fix.hits:
        outcome = "unsure"  # the call may come after a lookup that the run cannot answer
    return outcome, GoodRunEvidence(span_id=point.model_step.span_id, with_fix=with_fix, without_fix=usual)
