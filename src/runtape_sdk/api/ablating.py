"""`Replay.ablate`, and the report that it returns."""

from dataclasses import replace
from typing import TYPE_CHECKING

from runtape_sdk.ablation.results import Cause, Diagnosis, NeededInput, Verdict
from runtape_sdk.ablation.settings import DEFAULT_ALPHA, DEFAULT_SAMPLES, Options
from runtape_sdk.ablation.upstream import says_it_again, written_piece
from runtape_sdk.api.arguments import limited
from runtape_sdk.api.diagnosed import Resending
from runtape_sdk.api.fixing import Fixing
from runtape_sdk.api.handle import AtPoint, keep
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import CheckLike
from runtape_sdk.core.errors import BadOption
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Progress
from runtape_sdk.engine.models import ModelLike
from runtape_sdk.engine.point import Point
from runtape_sdk.report.diagnosis import render_diagnosis

if TYPE_CHECKING:
    from rich.console import RenderableType


class Report(Fixing):
    """A diagnosis. It has every field of its `data`."""

    @property
    def verdict(self) -> Verdict:
        return self.data.verdict

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.data.causes

    @property
    def needed(self) -> tuple[NeededInput, ...]:
        return self.data.needed

    def follow(
        self, *, budget: Budget | int = DEFAULT_SAMPLES, dry_run: bool = False, progress: Progress | None = None
    ) -> "Report":
        """Diagnose the earlier model call that wrote the cause, and so on to the source, within one budget.

        The result is this report with the chain in `upstream`. Each link's bill is the total so far.
        """
        from runtape_sdk.ablation.diagnosis import diagnose

        point, link, chain = self._point, self.data, list[Diagnosis]()
        options = replace(self._options, dry_run=dry_run)
        with self._resending.engine(limited(budget), progress) as engine:
            while found := next(filter(None, (written_piece(point, cause) for cause in link.causes)), None):
                check, point = says_it_again(point, found[1]), Point(point.run, found[0])
                with self._resending.resender(point) as resender:
                    chain.append(link := diagnose(engine, resender, point, check, options))
        if not chain:
            raise BadOption(
                "There is nothing to follow: no cause here was written by an earlier model call of the run."
            )
        data = self.data.model_copy(update={"upstream": tuple(chain)})
        return keep(Report(data, self._point, self._check, self._resending, self._options), point.run)

    follow_async = awaitable(follow)

    def __rich__(self) -> "RenderableType":
        return render_diagnosis(self.data)


class Ablating(AtPoint):
    def ablate(
        self,
        check: CheckLike | None = None,
        *,
        budget: Budget | int = DEFAULT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        model: ModelLike | None = None,
        base_url: str | None = None,
        temperature: float | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        seed: int | None = None,
        cache: bool = True,
        allow_hosted_tools: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Find the pieces of this model call's context that cause the bad reply. Only the model is rerun.

        `check` says what a bad reply is; by default, that the recorded call happens again. `alpha` bounds the chance
        of naming an innocent piece. `seed` steers the search, and is not sent to the model.
        """
        from runtape_sdk.ablation.diagnosis import diagnose  # numpy is not loaded by an agent that only records

        point, options = self._point, Options(alpha, seed, temperature, dry_run)
        resending = Resending(model, base_url, concurrency, cache, allow_hosted_tools)
        with resending.resender(point) as resender, resending.engine(limited(budget), progress) as engine:
            chosen = point.chosen_check(check)
            data = diagnose(engine, resender, point, chosen, options)
        return keep(Report(data, point, chosen, resending, options), point.run)

    ablate_async = awaitable(ablate)
