"""The classes of failure that the tape knows, and the errors that guards raise into an agent."""

from enum import StrEnum
from typing import ClassVar

from runtape_sdk.core.errors import RuntapeError


class Failure(StrEnum):
    """Why a step or a run did not end well. A run has the class of the step whose exception ended it.

    - `blocked`, `invalid_arguments`: a guard refused the call.
    - `budget_exceeded`: a budget refused a call or was overspent, even if the agent then returned.
    - `timeout`, `rate_limited`: a tool or a model took too long, or answered with HTTP 429.
    - `tool_error`, `model_error`, `agent_error`: any other exception.
    - `interrupted`: it was cancelled, or stopped by Ctrl-C.
    - `crashed`, `in_doubt`: it has no end. The latter is for a mutating call, and for a run that holds one.
    """

    BLOCKED = "blocked"
    INVALID_ARGUMENTS = "invalid_arguments"
    TIMEOUT = "timeout"
    TOOL_ERROR = "tool_error"
    BUDGET_EXCEEDED = "budget_exceeded"
    RATE_LIMITED = "rate_limited"
    MODEL_ERROR = "model_error"
    AGENT_ERROR = "agent_error"
    INTERRUPTED = "interrupted"
    CRASHED = "crashed"
    IN_DOUBT = "in_doubt"


PAUSES: set[str] = set()
"""The exception classes that the integrations name as pauses, each as `module:name`."""
_OTHERWISE = {"tool": Failure.TOOL_ERROR, "model": Failure.MODEL_ERROR, "agent": Failure.AGENT_ERROR}


class GuardError(RuntapeError):
    """A guard stopped a call. The agent may catch it, and tell its model.

    The budget is checked first, then the policy, the arguments and the timeout. A framework treats this error as it
    treats any tool's exception.
    """

    failure: ClassVar[Failure]


# Not a PermissionError: HTTP clients and tools take any OSError for a passing fault, and try again.
class Blocked(GuardError):
    """The policy does not allow this call, or something that the call was about to do."""

    failure = Failure.BLOCKED


class InvalidArguments(GuardError, ValueError):
    """The arguments do not fit the tool's schema, so it was not run."""

    failure = Failure.INVALID_ARGUMENTS


class ToolTimeout(GuardError, TimeoutError):
    """The tool did not answer in time. It may still take effect."""

    failure = Failure.TIMEOUT


class BudgetExceeded(GuardError):
    """The run has spent its budget, so this call was not made."""

    failure = Failure.BUDGET_EXCEEDED


def is_pause(error: BaseException | None) -> bool:
    """Whether a framework raises this to wait for a person, as for an approval. It is then no failure."""
    return any(f"{kind.__module__}:{kind.__qualname__}" in PAUSES for kind in type(error).__mro__)


def failure_of(error: BaseException, kind: str) -> Failure:
    """The class of an error that ended a step of this kind."""
    if not isinstance(error, Exception):
        return Failure.INTERRUPTED
    if guard := next((cause for cause in causes(error) if isinstance(cause, GuardError)), None):
        return guard.failure
    if any(vars(error).get(name) == 429 for name in ("status_code", "status", "code")):
        return Failure.RATE_LIMITED
    if any("Timeout" in base.__name__ for base in type(error).__mro__):  # each HTTP library has its own
        return Failure.TIMEOUT
    return _OTHERWISE[kind]


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those that it wraps, also where a runner hides one with `from None`."""
    found = [error]
    for each in found:
        wrapped = each.__cause__ or (each.__context__ if each.__suppress_context__ else None)
        inner = [wrapped, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        found += [cause for cause in inner if cause is not None and all(cause is not seen for seen in found)]
    return found


def stored_failure(stored: object, kind: str) -> Failure:
    """Read a step's stored class of failure, or else give the general one for its kind.

    An imported or older step has no class, and a newer one may have a class that is not known here.
    """
    return Failure(str(stored)) if stored in tuple(Failure) else _OTHERWISE[kind]
