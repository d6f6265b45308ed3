"""What the engine runs. An executor turns interventions into a Trial, and knows nothing of budgets or retries."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from runtape_sdk.core.budget import Unit
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.reply import Usage

T = TypeVar("T")


class Lost(ProviderError):
    """A request may have been answered, but the answer never arrived. It is charged at its estimate."""


@dataclass(frozen=True)
class Cost:
    usage: Usage = Usage()  # noqa: RUF009
    money: float | None = None
    estimated: bool = False


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """What one request gave. It may hold fewer results than were asked for."""

    results: list[T]
    cost: Cost = Cost()


class Trial(Protocol[T]):
    @property
    def unit(self) -> Unit: ...

    @property
    def key(self) -> str | None:
        """Equal for trials whose results are interchangeable. None keeps them out of the cache."""

    @property
    def most_at_once(self) -> int:
        """How many results one attempt can give."""

    def estimate(self, count: int) -> Cost:
        """What an attempt is likely to cost. It is held back from the budget until the attempt returns."""

    def attempt(self, count: int) -> Attempt[T]:
        """Try once. A ProviderError is retried if it is transient, and is never a result."""

    def dump(self, result: T) -> object:
        """The result as JSON, for the cache."""

    def load(self, stored: object) -> T: ...
