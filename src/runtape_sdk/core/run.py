"""A recorded execution, and the steps in it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field, PrivateAttr, computed_field

from runtape_sdk.core.budget import Spent
from runtape_sdk.core.conversation import conversation_in
from runtape_sdk.core.data import Frozen, shorten
from runtape_sdk.core.failures import Failure, stored_failure
from runtape_sdk.core.reply import Reply, ToolCall, Usage

StepKind = Literal["agent", "model", "tool"]


class Endpoint(Frozen):
    """Where a model call went. It never holds a credential."""

    format: str
    """The name of the wire format, such as `openai.chat`."""
    base_url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    query: dict[str, str] = Field(default_factory=dict)
    client: str | None = None
    """A random name for the client object that made the call. It means something only in that process."""


class Deferred:
    """A value that is built when it is read. Holding every request whole would take quadratic memory."""

    def __init__(self, build: Callable[[], Any], peek: Callable[[], Any] | None = None) -> None:
        self.build = build
        self.peek = peek or build
        """Builds it with parts that other steps share, which is far quicker. The value must not be changed."""

    def __eq__(self, other: object) -> bool:
        return bool(self.build() == (other.build() if isinstance(other, Deferred) else other))


class _Owner:
    """A step's link back to its run, which stays out of comparisons."""

    run: "Run | None" = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Owner)


class Step(Frozen):
    """One agent, model or tool span. A model step's `arguments` and `result` are the provider's own JSON."""

    span_id: str
    """The step's id, by which `replay` and the commands find it."""
    parent_id: str | None = None
    kind: StepKind
    name: str
    """The name of the agent, the model or the tool."""
    given: Any = Field(default=None, exclude=True, repr=False)
    """The arguments, or a `Deferred` that builds them."""
    result: Any = Field(default=None, repr=False)
    """What the agent or the tool returned, or the model's response."""
    error: str | None = None
    """The exception's type and text."""
    started_ns: int = Field(default=0, repr=False)
    """When it began, in nanoseconds since the Unix epoch."""
    ended_ns: int | None = Field(default=None, repr=False)
    finished: bool = Field(default=True, repr=False)
    """False when the step is known to have started and its end is not on record."""
    call_id: str | None = Field(default=None, repr=False)
    """The id of the model's tool call that a tool step answers."""
    mutates: bool | None = Field(default=None, repr=False)
    """Whether the tool changes something, if that was declared."""
    endpoint: Endpoint | None = Field(default=None, repr=False)
    reply: Reply | None = Field(default=None, repr=False)
    """A model step's text and tool calls."""
    usage: Usage | None = Field(default=None, repr=False)
    redacted: bool = Field(default=False, repr=False)
    """Whether a secret in it was replaced by a placeholder."""
    notes: tuple[str, ...] = Field(default=(), repr=False)
    """What could not be captured, such as the rest of a stream that was left early."""
    missing: tuple[str, ...] = Field(default=(), repr=False)
    """What a replay of this step would need and the record lacks."""
    attributes: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The span's attributes, apart from those that hold content."""
    _owner: _Owner = PrivateAttr(default_factory=_Owner)

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def arguments(self) -> Any:
        """The arguments of the agent or the tool, or the model's request."""
        return self.given.build() if isinstance(self.given, Deferred) else self.given

    @property
    def failure(self) -> Failure | None:
        """The class of its failure, if it failed."""
        if not self.finished:
            return Failure.IN_DOUBT if self.mutates else Failure.CRASHED
        stored = self.attributes.get("runtape.failure")
        return stored_failure(stored, self.kind) if stored or self.error is not None else None

    @property
    def retries(self) -> tuple[str, ...]:
        """The error of each attempt after which the tool was tried again."""
        return tuple(self.attributes.get("runtape.retries", ()))

    @property
    def checkpoint(self) -> bool:
        """Whether the run up to this step's end was synced to disk, as it is after each mutating call."""
        return bool(self.attributes.get("runtape.checkpoint"))

    @property
    def recovery(self) -> int:
        """Which recovery of the run made this step. 0 is the process that began the run."""
        number = self.attributes.get("runtape.recovery")
        return number if isinstance(number, int) else 0

    def __str__(self) -> str:
        if self.kind == "model":
            what = f"{self.name} -> {self.reply or 'no reply'}"
        else:
            what = str(ToolCall.parse(self.name, self.arguments))
        return f"{self.span_id}  {self.kind}  {shorten(what, 160)}"


class RunLabel(Frozen):
    """What someone said of a run afterwards: a verdict, a note or both."""

    passed: bool | None = None
    note: str | None = None
    time: AwareDatetime


def latest_verdict(labels: Sequence[RunLabel]) -> bool | None:
    return next((label.passed for label in reversed(labels) if label.passed is not None), None)


class Run(Frozen):
    """One recorded execution of an agent."""

    id: str
    name: str
    """The agent's name."""
    steps: tuple[Step, ...] = Field(repr=False)
    """Its steps, in the order in which they started. The first is the agent's own."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    path: Path | None = None
    """The file that it was read from."""
    problems: tuple[str, ...] = ()
    """Parts of the file that could not be read."""
    labels: tuple[RunLabel, ...] = ()
    """The labels that it had when it was loaded, oldest first."""

    def model_post_init(self, _context: Any) -> None:
        for step in self.steps:
            step._owner.run = self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def conversation(self) -> str | None:
        """The id of the conversation in which this run is a turn."""
        return conversation_in(self.steps[0].attributes if self.steps else {}, self.metadata)

    @property
    def passed(self) -> bool | None:
        """The latest verdict among its labels, if any has one."""
        return latest_verdict(self.labels)

    @property
    def failure(self) -> Failure | None:
        """The class of what ended the run. A run that is still going on looks crashed."""
        root = self.steps[0].failure if self.steps else None
        in_doubt = root is Failure.CRASHED and any(step.failure is Failure.IN_DOUBT for step in self.steps)
        return Failure.IN_DOUBT if in_doubt else root

    @property
    def recoveries(self) -> int:
        """How often it has been recovered."""
        return max((step.recovery for step in self.steps), default=0)

    @property
    def spent(self) -> Spent | None:
        """What the run used of its budget. None if it had no budget, or has not ended."""
        stored = self.steps[0].attributes.get("runtape.spent") if self.steps else None
        return Spent.model_validate_json(stored) if stored else None

    def __str__(self) -> str:
        return "\n".join([f"run {self.id}  {self.name}", *(f"  {step}" for step in self.steps)])


def run_of(step: Step) -> Run:
    return step._owner.run or Run(id=step.span_id, name=step.name, steps=(step,))


class RunSummary(Frozen):
    """A run as a listing shows it. The counts are None for a run that has not finished."""

    id: str
    name: str
    status: Literal["ok", "error", "unfinished"]
    started_ns: int = 0
    model_calls: int | None = None
    tool_calls: int | None = None
    path: Path | None = None
    conversation: str | None = None
    turn: int | None = None
    """Its place among the conversation's stored runs, from 1. Only a listing sets it."""
    input: str = ""
    """The start of what the user said, or else of the arguments, on one line."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    labels: tuple[RunLabel, ...] = ()
    enclosing_trace: str | None = None
    """The id of the application's own OpenTelemetry trace, within which the run began."""
    tools: tuple[str, ...] | None = Field(default=None, exclude=True, repr=False)
    """The tools that ran or were asked for. None if only the whole file would tell."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool | None:
        """The latest verdict among its labels, if any has one."""
        return latest_verdict(self.labels)
