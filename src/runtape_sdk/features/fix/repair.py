"""The repair loop: a model proposes, the proposals are graded, and it tries again with what failed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.features.fix.arms import Arms
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.features.fix.grading import Entry, FixEvaluator
from runtape_sdk.features.fix.results import Repairing
from runtape_sdk.features.fix.writer import RepairWriter

MOST_ROUNDS = 5
_BARREN_ROUNDS = 2  # in a row without a new proposal, after which the writer has nothing more to say


class RepairLoop:
    """Tries each round's proposals from the shortest on, and ends at the first that holds."""

    def __init__(
        self, arms: Arms, evaluator: FixEvaluator, writer: RepairWriter, confirm: Callable[[Entry], None]
    ) -> None:
        """`confirm` may take back the verdict of a fix that holds."""
        self._arms, self._evaluator, self.writer, self._confirm = arms, evaluator, writer, confirm
        self.entries: list[Entry] = []
        self.notes: list[str] = []
        self._rounds = self._proofs = self._proposed = 0

    def run(self) -> None:
        engine, barren = self._arms.engine, 0
        with suppress(Stopped):
            while self._rounds < MOST_ROUNDS and barren < _BARREN_ROUNDS:
                proposals = self._ask(engine)
                barren = 0 if proposals else barren + 1
                for fix in proposals:
                    engine.raise_if_stopped()
                    if self._holds(fix):
                        return

    def _ask(self, engine: Engine) -> list[Fix]:
        engine.raise_if_stopped()
        self._rounds += 1
        engine.stage = f"writing repairs, round {self._rounds}"
        graded = (entry for entry in (*self._evaluator.entries, *self.entries) if entry.fix.is_wording)
        before = engine.last_error
        proposals = self.writer.propose(engine, [(e.fix, e.reason) for e in graded if e.verdict not in ("holds", None)])
        self._proposed += len(proposals)
        if not proposals and not self.notes and engine.last_error is not before:
            model = self.writer.questioner.resender.model
            self.notes.append(f"{model} could not be asked for repairs. Check its name, its endpoint and your key.")
        return proposals

    def _holds(self, fix: Fix) -> bool:
        evaluator = self._evaluator
        fix = replace(fix, name=f"repair_{len(self.entries) + 1}", written_by=self.writer.questioner.resender.model)
        entry = Entry(fix, self._arms.arm(self._arms.bug.point, fix), evaluator.level)
        self.entries.append(entry)
        evaluator.screen([entry])
        if entry.verdict is None and not entry.reason and not self._arms.engine.stopped:
            # The samples that chose it do not prove it. All proofs together stay within the repairs' share of alpha.
            self._proofs += 1
            entry.arm, entry.seen = entry.arm.afresh(), []
            entry.level /= self._proofs * (self._proofs + 1)
        evaluator.settle(entry)
        if entry.verdict == "holds":
            self._confirm(entry)
        return entry.verdict == "holds"

    @property
    def account(self) -> Repairing:
        rejected = self.writer.rejected
        return Repairing(
            model=self.writer.questioner.resender.model,
            rounds=self._rounds,
            proposed=self._proposed + rejected.total(),
            quoting=rejected["quotes"],
            unusable=rejected["unusable"],
            repeated=rejected["repeats"],
        )
