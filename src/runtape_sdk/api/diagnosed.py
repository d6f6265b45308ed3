"""What a report remembers, so that its next step goes to the same model in the same way."""

from dataclasses import dataclass

from runtape_sdk.ablation.results import Diagnosis
from runtape_sdk.ablation.settings import Options
from runtape_sdk.api.handle import Result
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check
from runtape_sdk.engine.engine import Engine, Progress
from runtape_sdk.engine.models import ModelLike
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resender


@dataclass(frozen=True)
class Resending:
    model: ModelLike | None
    base_url: str | None
    concurrency: int
    cache: bool
    allow_hosted_tools: bool

    def resender(self, point: Point, other_model: ModelLike | None = None) -> Resender:
        model = self.model if other_model is None else other_model
        base_url = self.base_url if other_model is None or isinstance(other_model, str) else None
        return Resender(point, model=model, base_url=base_url, allow_hosted_tools=self.allow_hosted_tools)

    def engine(self, budget: Budget, progress: Progress | None) -> Engine:
        return Engine(budget, concurrency=self.concurrency, cache=self.cache, progress=progress)


class Diagnosed(Result[Diagnosis]):
    """The base of each group of methods that a Report has."""

    def __init__(self, data: Diagnosis, point: Point, check: Check, resending: Resending, options: Options) -> None:
        super().__init__(data)
        self._point, self._check, self._resending, self._options = point, check, resending, options
