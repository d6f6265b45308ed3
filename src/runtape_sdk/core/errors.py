"""Errors that a user can act on. Each message says what happened, where, and what to do next."""

from typing import TypeVar

E = TypeVar("E", bound=Exception)


class RuntapeError(Exception):
    """The base of every error that runtape-sdk raises on purpose."""


class BadOption(RuntapeError, ValueError):
    """An argument or flag has a value that cannot be used."""


class UnknownReference(RuntapeError, LookupError):
    """A reference matches no run or step, or more than one."""


class UnreadableFile(RuntapeError):
    """A file is missing, damaged, or in a format that is not known."""


class CannotReplay(RuntapeError):
    """A step lacks something that a rerun needs, or a rerun would not be safe."""


class ProviderError(RuntapeError):
    """A model request failed. A function that you give as `model` may raise it too."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        retry_after: float | None = None,
        should_retry: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or None if no usable answer came."""
        self.retry_after = retry_after
        """The seconds that the provider asked us to wait, if it did."""
        self.should_retry = should_retry
        """What the provider said of asking again, if anything."""

    @property
    def transient(self) -> bool:
        """Whether this is an outage, which says nothing about the request."""
        return bool(self.should_retry) or self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Lost(ProviderError):
    """A request may have been answered, but the answer never arrived. It is charged at its estimate."""


class Garbled(ProviderError):
    """The model wrote a reply that its provider could not parse. That is chance, and no outage whatever the status."""

    @property
    def transient(self) -> bool:
        return False


def advise(error: E, advice: str, option: str = "") -> E:
    """Adds to an error's message the advice to use an option, which a caller without that option can take off again."""
    vars(error)["_problem"] = str(error), option
    error.args = (f"{error}{advice}",)
    return error


def problem_of(error: BaseException) -> tuple[str, str]:
    """An error's message without its advice, and the option that was advised."""
    problem: tuple[str, str] = vars(error).get("_problem", (str(error), ""))
    return problem
