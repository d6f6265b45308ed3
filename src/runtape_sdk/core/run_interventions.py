"""Changes to a whole run, as data that can be stored. Each edit of a request is one too, for every live request."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationError, model_validator

from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.shapes import describe_error, shape_of
from runtape_sdk.core.values import plain


class ReplaceResult(Frozen):
    """Give the agent another result for every call of a `tool`, or for the one recorded `step`.

    If the value is an exception, it is raised.
    """

    kind: Literal["replace_result"] = "replace_result"
    tool: str | None = None
    step: str | None = None
    """A tool step's span id, or a prefix of one."""
    value: Any = None
    """Given as any value or exception, and kept as JSON."""
    shape: Json | None = None
    error: Json | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_data(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if (given.get("tool") is None) == (given.get("step") is None):
            raise ValueError("give either tool= or step=")
        value = given.get("value")
        if isinstance(value, BaseException):
            return given | {"value": str(value), "error": describe_error(value)}
        return given if given.get("shape") else given | {"value": plain(value), "shape": shape_of(value)}


class SetPrompt(Frozen):
    """Replace the system prompt with `text`."""

    kind: Literal["set_prompt"] = "set_prompt"
    text: str = Field(min_length=1)


FaultKind = Literal["error", "timeout", "rate_limit", "slow", "empty", "malformed", "kill"]
FAULT_KINDS: tuple[FaultKind, ...] = get_args(FaultKind)


class Fault(Frozen):
    """Something that goes wrong in a tool call or, with `model=True`, in a model call.

    A fault strikes one attempt, inside a tool's own timeout and retries, and beneath the retries of a vendor's client.
    `resume` takes any kind but `kill` among its interventions.
    """

    kind: FaultKind
    """What goes wrong.

    - `error`, `rate_limit`: a model answers with HTTP 503 or 429. A tool raises a `ConnectionError` with that
      `status_code`.
    - `timeout`: a tool raises `TimeoutError`, and a model call raises the HTTP client's timeout.
    - `slow`: the call waits first.
    - `empty`: a tool runs and gives the empty value of its type. A model's reply has no text.
    - `malformed`: a tool runs and gives the first half of its result. A model's reply breaks off.
    - `kill`: the process gets SIGKILL before the call starts, and the run is then recovered.
    """
    tool: str | None = None
    """None is any tool."""
    arguments: Json | None = None
    """Only calls that have these arguments."""
    model: bool = False
    call: int = Field(default=1, ge=1)
    """The first of those calls to strike, counted from 1."""
    times: int | None = Field(default=1, ge=1)
    """How many attempts to strike from there on. None is all."""
    chance: float = Field(default=1.0, gt=0, le=1)
    """The chance of striking each of those attempts."""
    seed: int = 0
    """The same seed strikes the same attempts each time, and other ones in each repeat of a live task."""
    seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """How long the call hangs first. By default 0.1 for `slow`, and otherwise no time."""
    late: bool = False
    """The tool runs first, so that its side effect has happened when the fault strikes."""
    error: Json | None = None
    """For `error` in a tool: what to raise. Given as an exception, and kept as JSON."""

    def __init__(self, kind: FaultKind, **options: Any) -> None:
        if isinstance(error := options.get("error"), BaseException):
            options["error"] = describe_error(error)
        try:
            super().__init__(kind=kind, **options)  # type: ignore[call-arg]
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            why = problem["msg"].removeprefix("Value error, ")
            where = f"{problem['loc'][0]}: " if problem["loc"] else ""
            raise BadOption(f"Fault({kind!r}) cannot be used: {where}{why}.") from None

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        if self.model and (self.tool or self.arguments or self.late or self.error):
            raise ValueError("tool=, arguments=, late= and error= are for tools, and do not go with model=True")
        if self.error and (self.kind != "error" or "classes" not in self.error):
            raise ValueError("error= takes an exception, and goes only with the kind 'error'")
        if self.kind == "kill" and self.times is None:
            raise ValueError("a run that is killed every time never ends, so give times= a number")
        return self

    def __str__(self) -> str:
        target = "model" if self.model else self.tool or "tool"
        return f"{'late ' if self.late else ''}{self.kind} at {target} #{self.call}"


RunEdit = Annotated[ReplaceResult | SetPrompt | Fault | RequestEdit, Field(discriminator="kind")]
