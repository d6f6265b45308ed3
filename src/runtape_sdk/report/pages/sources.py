"""The runs and results that a viewer shows: those of the store, or of a file or folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.core.selection import EVERY_RUN, Selection
from runtape_sdk.store.catalog import list_runs, read_paths, suite_runs
from runtape_sdk.store.folder import files_by_id, resumed_root, run_id_in, runs_folder, store_root, suites_folder
from runtape_sdk.store.importers import Supplied, read_file
from runtape_sdk.store.index import ask_index
from runtape_sdk.store.results import ResultSummary, kept_results


class Sources:
    def __init__(self, source: Path | None = None, also: ResultSummary | None = None) -> None:
        """Read from `source`, by default the store. `also` is a further result, whose file may lie anywhere."""
        if also and source is None and runs_folder(also.path.parent.parent).is_dir():
            source = also.path.parent.parent  # it lies in a store, which need not be this one
        self.source, self._also = source, also
        stores = (root for root in ((source, source / ".runtape") if source else ()) if runs_folder(root).is_dir())
        self._own_store = next(stores, None)
        self.root = self._own_store or store_root()

    def summaries(self, selection: Selection = EVERY_RUN, limit: int | None = None) -> list[RunSummary]:
        """A summary of each selected run, or of the latest `limit` of them, the latest first."""
        return list_runs(self.source, selection, limit)[::-1]

    def turns(self, conversation: str | None) -> list[RunSummary]:
        """The turns of a conversation, in order."""
        turns = [] if conversation is None else list_runs(self.source, Selection(conversation=conversation))
        return sorted(turns, key=lambda each: each.turn or 0)

    def results(self, *run_ids: str) -> list[ResultSummary]:
        """The kept results, the latest first: all of them, or those about any of these runs."""
        found = kept_results(self.root)
        if self._also and all(each.id != self._also.id for each in found):
            found.append(self._also)
        if not run_ids and (self.source is None or self._own_store):
            return found[::-1]
        wanted = set(run_ids) or {each.id for each in self.summaries()}
        return [each for each in reversed(found) if not wanted.isdisjoint(each.run_ids)]

    def run(self, run_id: str) -> Run | None:
        for files in self._files(run_id):
            if run_id in files:
                runs, _ = read_paths(files[run_id], Supplied())
                return next((run for run in runs if run.id == run_id), None)
        return None

    def run_ids(self, prefix: str) -> list[str]:
        """The ids that begin so, or else those of the runs that began within the application's trace of this id."""
        if fitting := next(filter(None, self._files(prefix)), None):
            return list(fitting)
        return list(map(run_id_in, ask_index(self.root, lambda index: index.files_within(prefix))))

    def read(self, summaries: Sequence[RunSummary]) -> list[tuple[Run, RunSummary]]:
        runs, _ = read_paths([each.path for each in summaries if each.path and each.path.is_file()], Supplied())
        by_id = {run.id: run for run in runs}
        return [(by_id[each.id], each) for each in summaries if each.id in by_id]

    def _files(self, prefix: str) -> Iterator[dict[str, list[Path]]]:
        """For each place where runs lie, the files of those whose id begins so. A trace may be split over several."""
        for place in self._places(prefix):
            found: dict[str, list[Path]] = {}
            for run_id, path in place:
                if run_id.startswith(prefix) and path and os.path.isfile(path):  # noqa: PTH113, as it never raises
                    found.setdefault(run_id, []).append(path)
            yield found

    def _places(self, prefix: str) -> Iterator[Iterable[tuple[str, Path | None]]]:
        if self.source and not self._own_store:
            yield ((each.id, each.path) for each in self.summaries())
        yield [*files_by_id(self.root, prefix).items(), *files_by_id(resumed_root(), prefix).items()]
        yield suite_runs(self.root).items()
        yield ((run_id, Path(file)) for each in self.results() for run_id, file in each.sources.items())

    def tape_of(self, run: Run) -> str | None:
        """Where a suite's run lies, as the suite's result names it. None for any other run."""
        file, root = run.path and run.path.resolve(), self.root.resolve()
        return file.relative_to(root).as_posix() if file and file.is_relative_to(suites_folder(root)) else None

    def tape(self, relative: str) -> Run | None:
        """The run of a suite's task. Nothing outside the store is read."""
        with suppress(UnreadableFile, OSError, ValueError):
            file = (self.root / relative).resolve()
            if file.is_relative_to(self.root.resolve()) and file.suffix == ".jsonl":
                return read_file(file)[-1]
        return None


def by_run(results: Sequence[ResultSummary]) -> dict[str, list[ResultSummary]]:
    about: dict[str, list[ResultSummary]] = {}
    for result in results:
        for run_id in result.run_ids:
            about.setdefault(run_id, []).append(result)
    return about
