"""Confirms a fix that holds on the user's other runs, by comparing their decisions with and without it."""

from collections.abc import Sequence

from runtape_sdk.analysis.calls import tool_schemas
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.features.compare.batch import compare_runs
from runtape_sdk.features.compare.results import ChangedDecision, Compared
from runtape_sdk.features.fix.arms import Arms
from runtape_sdk.features.fix.grading import Entry
from runtape_sdk.features.fix.results import OtherRunsEvidence
from runtape_sdk.store.catalog import list_runs, readable_runs
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.context import Context

USUAL_A_DECISION = 6
# Unasked, the comparison stays within about a third of the default budget.
_RECENT_RUNS, _RECENT_DECISIONS = 10, 30
_SORT_THEM = "If it has the same bug, label it as failed (runtape.label), and run this again."


class OtherRuns:
    def __init__(self, arms: Arms, runs: Sequence[Run] | None, alpha: float) -> None:
        """Without `runs`, it takes the same agent's latest in the store."""
        self._arms, self._bug, self._alpha = arms, arms.bug, alpha
        self.steps = (
            self._decisions(self._recent_runs())[-_RECENT_DECISIONS:] if runs is None else self._decisions(runs)
        )
        if runs and not self.steps:
            raise BadOption(
                "The runs to compare on have no model call that a fix would reach. Give other runs of the agent that "
                "made the bad call, which offer the same tools."
            )
        self.notes: list[str] = []

    def _recent_runs(self) -> list[Run]:
        own = self._bug.point.run
        alike = [run for run in list_runs(None) if run.name == own.name and run.id != own.id]
        return list(readable_runs([run.path for run in alike[-_RECENT_RUNS:] if run.path]))

    def _decisions(self, runs: Sequence[Run]) -> list[Step]:
        """A call that offers none of the same tools is another agent's, which the fix would not reach."""
        point = self._bug.point
        tools = tool_schemas(point.model_step).keys()
        steps = (step for run in runs if run.id != point.run.id for step in run.steps if step.reply)
        return [step for step in steps if (tools & tool_schemas(step).keys() if tools else not tool_schemas(step))]

    def confirm_the_best(self, entries: Sequence[Entry]) -> None:
        """Confirms the fixes that hold, in their order, until one still does."""
        for entry in (entry for entry in entries if entry.verdict == "holds"):
            self.confirm(entry)
            if entry.verdict == "holds":
                return

    def confirm(self, entry: Entry) -> None:
        """Adds what the other runs show to a fix that holds, and takes back that verdict if they speak against it."""
        if not self.steps:
            return
        try:
            compared = self._compare(entry)
        except CannotReplay as error:
            self.notes.append(f"{entry.fix.name} was not tried on the other runs. {error}")
            return
        except Stopped:
            compared = None
        changes = compared.changed if compared else []
        against = [change for change in changes if self._speaks_against(change)]
        if compared:
            counts = compared.counts
            entry.other_runs = OtherRunsEvidence(
                runs=len({decision.run_id for decision in compared.decisions}),
                decisions=len(compared.decisions),
                compared=counts["changed"] + counts["same"] + counts["unaffected"],
                changed=tuple(changes),
                missed=compared.missed,
            )
        if broken := next((change for change in against if not self._may_be_the_bug(change)), None):
            entry.verdict, entry.reason = "breaks_task", f"It stops the bug, but {_described(broken)}."
        elif against:
            entry.verdict, entry.reason = (
                "inconclusive",
                f"It stops the bug, but {_described(against[0])}. {_SORT_THEM}",
            )
        elif compared is None or not compared.is_finished:
            entry.verdict = "inconclusive"
            entry.reason = f"{entry.reason} Its comparison on the other runs was not finished."

    def _compare(self, entry: Entry) -> Compared:
        def edit(wire: WireFormat, request: Json) -> Json:
            if isinstance(entry.fix.model, str):
                return wire.with_settings(request, {"model": entry.fix.model})
            return entry.fix.apply(Context(wire, request))

        if not isinstance(entry.fix.model, str | None):
            raise CannotReplay("A function or a model object is no edit of a request. Use runtape.compare(model=...).")
        engine = self._arms.engine
        engine.raise_if_stopped()
        engine.stage = f"comparing {entry.fix.name} on other runs"
        return compare_runs(
            engine.child("other runs"),
            self.steps,
            edit,
            self._arms.resending,
            check=self._bug.check.check,
            alpha=self._alpha,
        )

    def _speaks_against(self, change: ChangedDecision) -> bool:
        """A change that was not asked for does, unless the agent only looks something up where it acted at once."""
        looks_first = self._bug.only_looks_up(change.after) and not self._bug.only_looks_up(change.before)
        return (
            change.effect != "mended"
            and not looks_first
            and (change.sorted_by, change.effect) != ("label", "different")
        )

    def _may_be_the_bug(self, change: ChangedDecision) -> bool:
        """Whether the decision may have been the same bug with other values, of which the check is not true."""
        return change.effect != "broken" and any(call.name == self._bug.tool for call in change.before.calls)


def _described(change: ChangedDecision) -> str:
    return f"in the run {change.run_id[:8]}, {change.before} becomes {change.after}"
