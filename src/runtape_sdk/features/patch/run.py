"""Sets a search up: reads its options, checks that the run reproduces and fails, and gathers proposals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runtape_sdk.analysis.calls import writes_by_name
from runtape_sdk.core.budget import Bill
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import AddRule
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.state_hash import STATE_AFTER, state_hash
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resending
from runtape_sdk.features.patch import weights as w
from runtape_sdk.features.patch.agent import LiveAgent
from runtape_sdk.features.patch.calls import (
    CallResult,
    Flows,
    ReplayCall,
    call_of,
    call_positions,
    read_transcript,
    state_at_start,
    tool_steps,
)
from runtape_sdk.features.patch.case import Case
from runtape_sdk.features.patch.edits import Edit, Planned, PlayedCall, Proposal, plan
from runtape_sdk.features.patch.environments import EnvironmentDriver, GraderCaller
from runtape_sdk.features.patch.families import FAMILIES, Family
from runtape_sdk.features.patch.replayer import EnvironmentOutcome, Replayer
from runtape_sdk.features.patch.results import Continuation, Findings, Mismatch, Patch, Verdict, Work, suspects_of
from runtape_sdk.features.patch.suspects import rank

MOST_EDITS = 3
DEFAULT_REPLAYS = 1000
DEFAULT_AGENT_REPLAYS = 200
_STEPS_ASKED_ABOUT = 3
_REVIEW = (
    "A review found that this task was not completed correctly. At this point you {did}, which may be the mistake. "
    "Check the request, the rules and the tool results again, and then make the tool call that is right."
)


@dataclass(frozen=True)
class PatchOptions:
    """What a search was asked to do."""

    families: dict[str, Family]
    max_edits: int = MOST_EDITS
    good: Sequence[Run] = ()
    truth: Sequence[ReplayCall] | None = None
    start: int | None = None
    only: frozenset[int] | None = None
    exact: bool = True
    dry_run: bool = False
    ask_model: int = 0
    """How many proposals to ask a model for."""
    resending: Resending = field(default_factory=Resending)

    def __post_init__(self) -> None:
        if type(self.max_edits) is not int or not 1 <= self.max_edits <= MOST_EDITS:
            raise BadOption(f"max_edits must be 1, 2 or 3, not {self.max_edits!r}.")
        if type(self.ask_model) is not int or self.ask_model < 0:
            raise BadOption(f"ask_model is the number of proposals to pay for, not {self.ask_model!r}.")


def chosen_families(families: Sequence[str | Family] | str | None) -> dict[str, Family]:
    """By name or as functions. "default" stands for all that are built in."""
    chosen: dict[str, Family] = {}
    given = ["default"] if families is None else families
    for family in [given] if isinstance(given, str) or callable(given) else given:
        if callable(family):
            name = getattr(family, "__name__", type(family).__name__)
            chosen[name if name not in chosen else f"{name} {len(chosen)}"] = family
        elif family == "default":
            chosen |= FAMILIES
        elif family in FAMILIES:
            chosen[family] = FAMILIES[family]
        else:
            raise BadOption(
                f"There is no patch family {family!r}. Give a function, or: default, {', '.join(FAMILIES)}."
            )
    return chosen


def truth_calls(truth: Any) -> list[ReplayCall]:
    """From a Run, or a list of ToolCalls, of (name, arguments) pairs, or of objects with `name` and `arguments`."""
    if isinstance(truth, Run):
        return [call_of(step) for step in tool_steps(truth)]
    calls = []
    for item in truth if isinstance(truth, list | tuple) else [None]:
        match item:
            case (
                ToolCall(name=name, arguments=arguments)
                | (str(name), dict(arguments))
                | {"name": str(name), "arguments": dict(arguments)}
                | {"name": str(name), "kwargs": dict(arguments)}
            ):
                calls.append(ReplayCall(name, arguments))
            case _:
                wrong = truth if item is None else item
                raise BadOption(f"truth must be a list of the right calls, each (name, arguments), not {wrong!r:.120}.")
    return calls


def position_of(run: Run, step: Step) -> int:
    """The index of the tool call that a step is, lies within, or comes next before."""
    positions, following = call_positions(run), 0
    for other in run.steps:
        if other.span_id == step.span_id:
            return positions.get(other.span_id, following)
        following = max(following, positions.get(other.span_id, -1) + 1)
    raise BadOption(f"Step {step.span_id} is not in run {run.id}.")


def positions_of(run: Run, only: Sequence[Step | str] | Step | str) -> frozenset[int]:
    found = set()
    for each in [only] if isinstance(only, Step | str) else only:
        if each == "end":
            found.add(len(tool_steps(run)))
            continue
        wanted = each.span_id if isinstance(each, Step) else str(each)
        matches = [step for step in run.steps if step.span_id.startswith(wanted)]
        if len(matches) != 1:
            raise BadOption(f'{wanted!r} matches {len(matches)} steps of run {run.id}. Give a step, its id, or "end".')
        found.add(position_of(run, matches[0]))
    return frozenset(found)


def ask(engine: Engine, options: PatchOptions, run: Run, steps: Sequence[Step], case: Case) -> Iterator[Proposal]:
    """Asks a model for proposals: it is sent the run's own request at a step, and told that the run failed.

    The samples are spread over the likeliest suspects and the last reply, where a call may be missing.
    """
    links, only = link_tools(run), options.only
    ranked = sorted(range(len(steps)), key=lambda at: -case.suspicions[at].share)
    places = [(at, links[steps[at].span_id].step) for at in ranked if steps[at].span_id in links]
    places = [(at, step) for at, step in places if (case.suspicions[at].share if only is None else at in only)]
    places = places[:_STEPS_ASKED_ABOUT]
    last = next((step for step in reversed(run.steps) if step.kind == "model"), None)
    if last and last.reply and not last.reply.calls and (only is None or len(steps) in only):
        places.append((len(steps), last))
    if not places:
        raise CannotReplay(f"Run {run.id} has no recorded model call to ask for a proposal. Leave out ask_model.")
    left = options.ask_model
    if (limit := engine.ledger.budget.samples) is not None:
        left = min(left, limit - engine.bill.samples)
    for number, (at, step) in enumerate(places):
        count = -(-left // (len(places) - number))
        left -= count
        if not count:
            return
        did = f"called {case.calls[at].name} with {case.calls[at].text}" if at < len(steps) else "called no tool"
        with options.resending.resender(Point(run, step)) as resender:
            [replies] = engine.sample([(resender.trial([AddRule(text=_REVIEW.format(did=did))]), count)])
        for call in (call for reply in replies for call in reply.calls if call.malformed is None):
            if at < len(steps):
                yield Proposal((Edit.replace(at, call.name, call.arguments),), w.MODEL_REPLACE)
            yield Proposal((Edit.insert(at, call.name, call.arguments),), w.MODEL_INSERT)


class PatchSession:
    """One search's run, case and proposals, and the counts and notes that go into its findings."""

    case: Case
    unpatched: EnvironmentOutcome

    def __init__(
        self,
        engine: Engine,
        run: Run,
        environment: EnvironmentDriver,
        grader: GraderCaller,
        continuation: Continuation,
        options: PatchOptions,
    ) -> None:
        self.engine, self.run, self.continuation, self.options = engine, run, continuation, options
        self.steps = tool_steps(run)
        self._said, self._schemas = read_transcript(run, self.steps)
        told = [(utterance.position, utterance.text) for utterance in self._said if utterance.role != "assistant"]
        flows = Flows([call_of(step) for step in self.steps], [step.result for step in self.steps], told)
        self.replayer = Replayer(engine, run, environment, grader, flows)
        self.notes: list[str] = []
        self.proposals: list[Proposal] = []
        self.tried = self.doubts = 0
        self.patched_run: Run | None = None
        self.live: LiveAgent | None = None
        self._mismatches: list[Mismatch] = []

    def reproduce(self) -> Verdict | None:
        """A verdict, if there is nothing to search for."""
        self.engine.stage = "replaying the run as it was"
        if self._was_handed_the_end():
            raise BadOption(
                "The environment is in the state that the run ended in. Hand it over in the state that the run "
                "began in, or pass snapshot=."
            )
        self.unpatched = self.replayer.unpatched()
        self._mismatches = [
            Mismatch(
                index=at,
                span_id=step.span_id,
                call=played.call.public(),
                recorded=step.error or step.result,
                replayed=played.answer.error or played.answer.result,
            )
            for at, (step, played) in enumerate(zip(self.steps, self.unpatched.played, strict=True))
            if step.finished and not played.answer.matches(step)
        ]
        if self._mismatches and self.options.exact:
            return "not_reproduced"
        if self._mismatches:
            self.replayer.expect_new_results()
        if self.unpatched.passed:
            return "already_passes"
        played = self.unpatched.played
        if self._mismatches:  # this replay's fresh ids would mean nothing in the next, so patches speak of the recorded
            played = [
                each._replace(call=call_of(step), answer=CallResult(step.result, step.error))
                for each, step in zip(played, self.steps, strict=True)
            ]
        self._open_case(played, self._played)
        return None

    def _was_handed_the_end(self) -> bool:
        """Tools whose results do not show the state would reproduce the run all the same, and no patch would pass."""
        began = state_at_start(self.run)
        ended = self.steps[-1].attributes.get(STATE_AFTER) if self.steps else None
        if began is None or ended in (None, began):
            return False
        try:
            return bool(state_hash(self.replayer.environment.state()) == ended)
        except BadOption:  # it is no plain data, so it is not what the run's hook saw
            return False

    def preview(self) -> None:
        """For a dry run, in which no tool runs: the record stands in for a replay."""
        self._open_case([_unplayed(call_of(step), step) for step in self.steps], lambda calls: [*map(_unplayed, calls)])

    def _open_case(self, played: list[PlayedCall], play: Callable[[list[ReplayCall]], list[PlayedCall]]) -> None:
        references = [[call_of(step) for step in tool_steps(good)] for good in self.options.good]
        references += [] if self.options.truth is None else [list(self.options.truth)]
        tried = [play(calls) for calls in references]
        self.case = Case(
            played,
            self._said,
            self._schemas,
            self.replayer.flows,
            declared={step.name: step.mutates for step in self.steps if step.mutates is not None},
            reads_matter=self.replayer.grader.reads_run or self.continuation == "agent",
            references=tried,
            start=self.options.start,
        )
        self.case.suspicions = rank(self.case)
        if self.options.truth and (failed := next((each for each in tried[-1] if each.complaint), None)):
            self.notes.append(
                f"A call in truth fails, so this may be no upper bound: {failed.call.public()} gave {failed.complaint}"
            )

    def _played(self, calls: list[ReplayCall]) -> list[PlayedCall]:
        """Another run's calls are replayed here, to learn which of them change the state."""
        return self.replayer.explore([Planned(None, call) for call in calls]).played

    def propose(self) -> None:
        self.engine.stage = "gathering proposals"
        for name, family in self.options.families.items():
            label = "truth" if name == "good_run" and self.options.truth is not None else name
            self._take(label, family(self.case), trusted=family in FAMILIES.values())
        if self.options.ask_model and not self.options.dry_run:
            self._take("model", ask(self.engine, self.options, self.run, self.steps, self.case), True)
            if self.engine.last_error:
                self.notes.append(f"Asking the model failed: {self.engine.last_error}")

    def _take(self, family: str, offered: Iterable[Edit | Proposal], trusted: bool) -> None:
        only, end = self.options.only, len(self.steps)
        for each in offered or ():
            edits, chance = each if trusted and isinstance(each, Proposal) else self._checked(family, each)
            # A call that goes before the one that closes the run is at the end too.
            places = ({e.at, end} if e.kind == "insert" and e.at == self.case.end else {e.at} for e in edits)
            if chance > 0 and len(edits) <= self.options.max_edits and (only is None or all(p & only for p in places)):
                self.proposals.append(Proposal(tuple(replace(edit, family=family) for edit in edits), chance))

    def _checked(self, family: str, offer: Any) -> Proposal:
        proposal = Proposal((offer,)) if isinstance(offer, Edit) else offer
        if not isinstance(proposal, Proposal) or not all(isinstance(edit, Edit) for edit in proposal.edits):
            raise BadOption(f"The patch family {family} must give Edits or Proposals, and gave {offer!r:.80}.")
        for edit in proposal.edits:
            if not (0 <= edit.at < len(self.steps) + (edit.kind == "insert") and 0 <= edit.to <= len(self.steps)):
                raise BadOption(f"The patch family {family} edits call {edit.at}, in a run of {len(self.steps)} calls.")
        try:
            plan(self.case.calls, proposal.edits)
        except (LookupError, TypeError, AttributeError) as error:
            raise BadOption(f"The patch family {family} changes an argument that is not there: {error}.") from error
        return Proposal(tuple(proposal.edits), min(1.0, proposal.chance) if proposal.edits else 0.0)

    def findings(self, verdict: Verdict, patch: Patch | None = None, bill: Bill | None = None) -> Findings:
        replayer, notes = self.replayer, list(self.notes)
        live = self.live
        if errors := [*replayer.grader_errors, *(live.errors if live else ())]:
            notes.append(f"{len(errors)} replays have no grade. The first: {errors[0]}")
        if self._mismatches and not self.options.exact:
            notes.append(f"Results that differ from the record were let through: {len(self._mismatches)}.")
        return Findings(
            run_id=self.run.id,
            continuation=self.continuation,
            good_runs=tuple(good.id for good in self.options.good),
            verdict=verdict,
            patch=patch,
            suspects=suspects_of(self.case, self.steps) if hasattr(self, "case") else (),
            mismatches=tuple(self._mismatches),
            stopped=self.engine.stopped,
            notes=tuple(notes),
            dry_run=self.options.dry_run,
            work=Work(
                proposals=len(self.proposals),
                tried=self.tried + replayer.tried,
                skipped=replayer.skipped,
                tool_calls=replayer.tool_calls + (live.tool_calls if live else 0),
                grades=replayer.grader.calls,
            ),
            bill=bill or self.engine.bill,
        )


def _unplayed(call: ReplayCall, step: Step | None = None) -> PlayedCall:
    answer = CallResult(step.result, step.error) if step else CallResult(None)
    acts = step.mutates if step and step.mutates is not None else writes_by_name(call.name) is not False
    return PlayedCall(None, call, (), answer, acts and not answer.complaint, answer.complaint)
