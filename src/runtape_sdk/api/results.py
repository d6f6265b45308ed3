"""`results` and `load_result`: what was found earlier, opened again without paying again."""

from typing import TYPE_CHECKING, Any

from runtape_sdk.api.handle import Result
from runtape_sdk.api.loading import load
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.report.kinds import KINDS, Shown, open_data
from runtape_sdk.store.catalog import Source
from runtape_sdk.store.results import ResultSummary, find_result, kept_results

if TYPE_CHECKING:
    from rich.console import RenderableType


class KeptResult(Result[Any]):
    """A result from the store. It has every field of its `data`, and its line of the listing is `listing`."""

    def __init__(self, listing: ResultSummary) -> None:
        super().__init__(open_data(listing))
        self.listing, self.result_id = listing, listing.id

    def _shown(self) -> Shown:
        return Shown(self.listing, self.data)

    def __rich__(self) -> "RenderableType":
        return KINDS[self.listing.kind].render(self.data)


def results(run: Run | LiveRun | Source | None = None, *, kind: str | None = None) -> list[ResultSummary]:
    """The kept results, oldest first: all of them, or those about one run, or of one kind."""
    if kind is not None and kind not in KINDS:
        raise BadOption(f"There is no kind of result named {kind!r}. There are: {', '.join(KINDS)}.")
    run_id = None if run is None else (run if isinstance(run, Run | LiveRun) else load(run)).id
    return [each for each in kept_results() if kind in (None, each.kind) and run_id in (None, *each.run_ids)]


def load_result(reference: ResultSummary | Source | None = None) -> KeptResult:
    """The latest kept result, or the one with this id, prefix of an id, or path. Nothing is sent."""
    return KeptResult(reference if isinstance(reference, ResultSummary) else find_result(reference))
