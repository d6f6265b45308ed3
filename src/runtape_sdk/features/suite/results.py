"""What a suite gives. Only the fields named `seconds` differ between two runs of an offline suite."""

from typing import Any, Literal

from pydantic import computed_field, model_validator

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.evidence import Rate

REPORT_VERSION = 1

ModelKind = Literal["script", "tape", "live"]
Status = Literal["passed", "failed", "unknown", "skipped"]
"""`unknown` is no outcome: an outage, a spent budget, or a fault in the task's own set-up or grader."""
ChangeKind = Literal[
    "regressed", "changed_class", "disappeared", "costlier", "slower", "new_failure", "new", "improved"
]
Verdict = Literal["passed", "failed", "inconclusive"]

_HARMLESS = ("new", "improved")


class Execution(Frozen):
    """One run of a task's agent, with its recovery if it was killed."""

    status: Status
    failure_class: str | None = None
    """Why the run failed: the grader's own class, the `Failure` that ended the agent, or one of these.

    - `wrong_result`: the grader failed it.
    - `off_script`, `off_tape`: the agent made a call that the list or the tape has no answer for.
    - `fault_missed`: it passed, but no call met one of its faults.
    - `too_slow`: it took more than `max_seconds`.

    An agent that asks a script more than 200 times fails with `budget_exceeded`.
    """
    detail: str = ""
    tokens: int = 0
    money: float | None = None
    """In US dollars at list prices, whether or not the model was really asked. None when the price is not known."""
    round_trips: int = 0
    """Model requests and tool attempts: the part of latency that is the same on every machine."""
    faults_struck: int = 0
    seconds: float = 0.0
    tape: str | None = None
    """The run's file, relative to the store. The next run of the same task replaces it."""


class SweepRow(Frozen):
    """The outcome of each fault at one step."""

    step: str
    """Such as `model #2` or `read_file #1`: the second model call, the first call of that tool."""
    cells: dict[str, Execution]
    """By fault. A cell has `passed` if the agent survived."""


class SweepTable(Frozen):
    """The outcome of each fault at each step of a task."""

    faults: tuple[str, ...]
    rows: tuple[SweepRow, ...]
    live: bool = False
    """Each cell is one sample of a live model, and so stays out of the baseline."""

    @property
    def cells(self) -> dict[str, Execution]:
        """By names such as `timeout at read_file #1`."""
        return {f"{fault} at {row.step}": cell for row in self.rows for fault, cell in row.cells.items()}

    @property
    def survived(self) -> int:
        return sum(cell.status == "passed" for cell in self.cells.values())


class TaskResult(Frozen):
    """The result of one task, over all its `executions`."""

    name: str
    model: ModelKind
    status: Status
    failure_class: str | None = None
    """For a live task, the commonest."""
    detail: str = ""
    executions: tuple[Execution, ...] = ()
    rate: Rate | None = None
    """Live tasks only: passes among the executions that had an outcome."""
    k: int | None = None
    pass_k: float | None = None
    """The estimated chance that `k` runs in a row all pass."""
    tokens: float = 0
    """This, `money` and `round_trips` are means over the executions that had an outcome."""
    money: float | None = None
    round_trips: float = 0
    seconds: float = 0.0
    sweep: SweepTable | None = None
    notes: tuple[str, ...] = ()


class BaselineChange(Frozen):
    """One way in which a task differs from the baseline."""

    task: str
    kind: ChangeKind
    """What changed. Every kind but `new` and `improved` fails the gate.

    - `regressed`: a task or a sweep's cell passed, and now fails.
    - `changed_class`: it fails in another way.
    - `new_failure`: a new task fails, or a new cell of a sweep that the baseline has.
    - `disappeared`: a task, its sweep or a kind of fault in that sweep is gone.
    - `costlier`, `slower`: the cost or the round trips grew by more than their margin.
    """
    before: str
    after: str
    where: str | None = None
    """The cell of the task's sweep, if it is one."""
    p_value: float | None = None
    """For a live task."""

    @property
    def fails(self) -> bool:
        return self.kind not in _HARMLESS

    def __str__(self) -> str:
        where = f" ({self.where})" if self.where else ""
        test = f", p = {self.p_value:.2g}" if self.p_value is not None else ""
        return f"{self.task}{where}: {self.kind.replace('_', ' ')}, from {self.before} to {self.after}{test}"


class BaselineComparison(Frozen):
    """How a suite's results differ from its baseline."""

    baseline: str
    """The file's path."""
    before: dict[str, str]
    """By task, how it stood in the baseline, such as `passed`, `failed (timeout)` or `9/10 passed`."""
    changes: tuple[BaselineChange, ...] = ()
    cost_margin: float
    latency_margin: float | None = None
    alpha: float
    updated: bool = False
    """The results have become the baseline, so the changes are accepted."""
    notes: tuple[str, ...] = ()


class SuiteResult(Frozen):
    format: Literal["runtape-suite-report"] = "runtape-suite-report"
    version: int = REPORT_VERSION
    name: str
    tasks: tuple[TaskResult, ...]
    comparison: BaselineComparison | None = None
    bill: Bill = Bill()
    """What was really paid for, which is live tasks alone. A dry run counts only the live `replays` to come."""
    stopped: StopReason | None = None
    dry_run: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_verdict(cls, given: Any) -> Any:
        """It is written for other programs to read, and is worked out again here."""
        return {key: value for key, value in given.items() if key != "verdict"} if isinstance(given, dict) else given

    def problems(self, task: str) -> list[str]:
        """Say why this task fails the gate. Against a baseline, a failure that the baseline has too is no problem."""
        if self.comparison:
            changes = () if self.comparison.updated else self.comparison.changes
            return [str(change) for change in changes if change.task == task and change.fails]
        failed = (each for each in self.tasks if each.name == task and each.status == "failed")
        return [f"{each.name}: failed ({each.failure_class})" for each in failed]

    def doubts(self, task: str) -> list[str]:
        """Say what could not be told of this task."""
        found = []
        for each in (each for each in self.tasks if each.name == task):
            cells = each.sweep.cells.items() if each.sweep else ()
            found += [each.detail] if each.status == "unknown" else []
            found += [f"{name}: {cell.detail}" for name, cell in cells if cell.status == "unknown"]
        return found

    @property
    def names(self) -> list[str]:
        """Of the tasks, with those that have disappeared since the baseline."""
        changed = (change.task for change in self.comparison.changes) if self.comparison else ()
        return list(dict.fromkeys([*(task.name for task in self.tasks), *changed]))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        if any(map(self.problems, self.names)):
            return "failed"
        return "inconclusive" if self.stopped or any(map(self.doubts, self.names)) else "passed"
