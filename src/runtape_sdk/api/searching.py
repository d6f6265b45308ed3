"""`grep`."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from runtape_sdk.alignment.mentions import Matches, Trail, search
from runtape_sdk.api.handle import Result
from runtape_sdk.api.loading import load
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.report.mentions import render_matches
from runtape_sdk.store.catalog import Source, is_path_or_folder, stored_files
from runtape_sdk.store.sifting import runs_that_may_hold

if TYPE_CHECKING:
    from rich.console import RenderableType


class Found(Result[Matches]):
    """Iterating gives one trail for each run that holds the text: where it `entered`, and what `used` it."""

    def __iter__(self) -> Iterator[Trail]:
        return iter(self.data.trails)

    def __len__(self) -> int:
        return len(self.data.trails)

    def __rich__(self) -> "RenderableType":
        return render_matches(self.data)


def grep(
    text: str,
    run: Run | LiveRun | Source | Sequence[Run] | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
) -> Found:
    """Find where a text or a value first entered each run, and which calls then used it. Nothing is sent.

    `run` is a run, its id, a file, a folder or a list of runs; by default, the whole store.
    """
    return Found(search(_runs(run, "" if regex else str(text)), text, regex=regex, ignore_case=ignore_case))


def _runs(given: object, text: str) -> Iterable[Run | None]:
    if given is None:
        stored_files()  # an empty store is more likely the wrong folder than an answer
        return runs_that_may_hold(None, text)
    if isinstance(given, str | PathLike):
        return runs_that_may_hold(given, text) if is_path_or_folder(given) else [load(given)]
    if isinstance(given, Run | LiveRun):
        return [given if isinstance(given, Run) else given.load()]
    if isinstance(given, Sequence) and all(isinstance(each, Run) for each in given):
        return given
    raise BadOption(f"grep looks in a run, a run's id, a path or a list of runs, not in {given!r:.80}.")
