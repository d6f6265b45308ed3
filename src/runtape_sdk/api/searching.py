"""`grep`."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TYPE_CHECKING

from runtape_sdk.alignment.mentions import Matches, Trail, search
from runtape_sdk.api.handle import Result
from runtape_sdk.api.run_lists import Runs, runs_in
from runtape_sdk.core.run import Run
from runtape_sdk.report.mentions import render_matches
from runtape_sdk.store.catalog import is_path_or_folder, stored_files
from runtape_sdk.store.sifting import runs_that_may_hold

if TYPE_CHECKING:
    from rich.console import RenderableType


class GrepReport(Result[Matches]):
    """Iterating gives one trail for each run that holds the text: where it `entered`, and what `used` it."""

    def __iter__(self) -> Iterator[Trail]:
        return iter(self.data.trails)

    def __len__(self) -> int:
        return len(self.data.trails)

    def __rich__(self) -> "RenderableType":
        return render_matches(self.data)


def grep(
    text: str,
    runs: Runs | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
) -> GrepReport:
    """Find where a text or a value first entered each run, and which calls then used it. Nothing is sent.

    `runs` is a run, its id, a file, a folder or a list of those; by default, the whole store.
    """
    return GrepReport(search(_runs(runs, "" if regex else str(text)), text, regex=regex, ignore_case=ignore_case))


def _runs(given: object, text: str) -> Iterable[Run | None]:
    if given is None:
        stored_files()  # an empty store is more likely the wrong folder than an answer
        return runs_that_may_hold(None, text)
    if isinstance(given, str | PathLike) and is_path_or_folder(given):
        return runs_that_may_hold(given, text)
    return runs_in(given, "runs")
