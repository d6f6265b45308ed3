"""What every continuation does first: check that the run reproduces and fails, rank the suspects, gather proposals."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from runtape_sdk.core.budget import Bill
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.state_hash import STATE_AFTER, STATE_BEFORE, state_hash
from runtape_sdk.engine.engine import Engine
from runtape_sdk.patches.asking import Asking, ask
from runtape_sdk.patches.calls import Answer, Call, call_of, tool_steps
from runtape_sdk.patches.case import Case, sounds_active
from runtape_sdk.patches.describing import suspects_of
from runtape_sdk.patches.edits import Edit, Planned, Proposal, plan
from runtape_sdk.patches.environment import Environment, state_of
from runtape_sdk.patches.families import FAMILIES
from runtape_sdk.patches.findings import Continuation, Findings, Mismatch, Patch, Verdict, Work
from runtape_sdk.patches.following import Flows
from runtape_sdk.patches.graders import Judge
from runtape_sdk.patches.live import LiveAgent
from runtape_sdk.patches.options import Options
from runtape_sdk.patches.patched_runs import Played
from runtape_sdk.patches.replayer import Outcome, Replayer
from runtape_sdk.patches.transcript import read_transcript


class Investigation:
    case: Case
    unpatched: Outcome

    def __init__(
        self,
        engine: Engine,
        run: Run,
        environment: Environment,
        judge: Judge,
        continuation: Continuation,
        options: Options,
    ) -> None:
        self.engine, self.run, self.continuation, self.options = engine, run, continuation, options
        self.steps = tool_steps(run)
        self._said, self._schemas = read_transcript(run, self.steps)
        told = [(utterance.position, utterance.text) for utterance in self._said if utterance.role != "assistant"]
        flows = Flows([call_of(step) for step in self.steps], [step.result for step in self.steps], told)
        self.replayer = Replayer(engine, run, environment, judge, flows)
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
                each._replace(call=call_of(step), answer=Answer(step.result, step.error))
                for each, step in zip(played, self.steps, strict=True)
            ]
        self._open_case(played, self._played)
        return None

    def _was_handed_the_end(self) -> bool:
        """Tools whose results do not show the state would reproduce the run all the same, and no patch would pass."""
        began = next(
            (step.attributes[STATE_BEFORE] for step in self.run.steps if STATE_BEFORE in step.attributes), None
        )
        ended = self.steps[-1].attributes.get(STATE_AFTER) if self.steps else None
        if began is None or ended in (None, began):
            return False
        try:
            return bool(state_hash(state_of(self.replayer.environment)) == ended)
        except BadOption:  # it is no plain data, so it is not what the run's hook saw
            return False

    def preview(self) -> None:
        """For a dry run, in which no tool runs: the record stands in for a replay."""
        self._open_case([_unplayed(call_of(step), step) for step in self.steps], lambda calls: [*map(_unplayed, calls)])

    def _open_case(self, played: list[Played], play: Callable[[list[Call]], list[Played]]) -> None:
        references = [[call_of(step) for step in tool_steps(good)] for good in self.options.good]
        references += [] if self.options.truth is None else [list(self.options.truth)]
        tried = [play(calls) for calls in references]
        self.case = Case(
            played,
            self._said,
            self._schemas,
            self.replayer.flows,
            declared={step.name: step.mutates for step in self.steps if step.mutates is not None},
            reads_matter=self.replayer.judge.reads_run or self.continuation == "agent",
            references=tried,
            start=self.options.start,
        )
        if self.options.truth and (failed := next((each for each in tried[-1] if each.complaint), None)):
            self.notes.append(
                f"A call in truth fails, so this may be no upper bound: {failed.call.public()} gave {failed.complaint}"
            )

    def _played(self, calls: list[Call]) -> list[Played]:
        """Another run's calls are replayed here, to learn which of them change the state."""
        return self.replayer.explore([Planned(None, call) for call in calls]).played

    def propose(self, asking: Asking) -> None:
        self.engine.stage = "gathering proposals"
        for name, family in self.options.families.items():
            label = "truth" if name == "good_run" and self.options.truth is not None else name
            self._take(label, family(self.case), trusted=family in FAMILIES.values())
        if asking.samples and not self.options.dry_run:
            self._take("model", ask(self.engine, asking, self.run, self.steps, self.case, self.options.only), True)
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
                grades=replayer.grades + (live.grades if live else 0),
            ),
            bill=bill or self.engine.bill,
        )


def _unplayed(call: Call, step: Step | None = None) -> Played:
    answer = Answer(step.result, step.error) if step else Answer(None)
    acts = step.mutates if step and step.mutates is not None else sounds_active(call.name)
    return Played(None, call, (), answer, acts and not answer.complaint, answer.complaint)
