"""`Replay.sample`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from runtape_sdk.api.arguments import require_count
from runtape_sdk.api.handle import AtPoint, Result
from runtape_sdk.core.budget import Budget, as_budget
from runtape_sdk.core.checks import CheckLike
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Engine, Progress
from runtape_sdk.engine.models import ModelLike
from runtape_sdk.engine.resend import Resender
from runtape_sdk.engine.sampling import SampleSet, draw_samples
from runtape_sdk.report.samples import render_samples

if TYPE_CHECKING:
    from rich.console import RenderableType


class Samples(Result[SampleSet]):
    """What the model does at a step, and how often. Iterating gives the replies."""

    def __iter__(self) -> Iterator[Reply]:
        return iter(self.data.replies)

    def __len__(self) -> int:
        return len(self.data.replies)

    def __rich__(self) -> "RenderableType":
        return render_samples(self.data)


class Sampling(AtPoint):
    def sample(
        self,
        count: int = 20,
        *,
        check: CheckLike | None = None,
        interventions: Sequence[RequestEdit] = (),
        budget: Budget | int | None = None,
        model: ModelLike | None = None,
        base_url: str | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        cache: bool = True,
        allow_hosted_tools: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Samples:
        """Resend this model call `count` times, at its recorded settings. No tool runs."""
        require_count("count", count)
        point = self._point
        chosen = point.chosen_check(check) if check is not None or point.calls else None
        limit = as_budget(count if budget is None else budget, "samples")
        with (
            Resender(point, model=model, base_url=base_url, allow_hosted_tools=allow_hosted_tools) as resender,
            Engine(limit, concurrency=concurrency, cache=cache, progress=progress) as engine,
        ):
            return Samples(draw_samples(engine, resender, interventions, count, chosen, dry_run=dry_run))

    sample_async = awaitable(sample)
