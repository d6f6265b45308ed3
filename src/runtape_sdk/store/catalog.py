"""Finds and lists runs, in the store or wherever a user points."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from runtape_sdk.core.errors import UnknownReference, UnreadableFile
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.core.selection import EVERY_RUN, Selection
from runtape_sdk.store.folder import resumed_root, run_files, run_id_in, runs_folder, store_root, suite_files
from runtape_sdk.store.importers import Supplied, read_file, read_split_traces
from runtape_sdk.store.names import LINE_START
from runtape_sdk.store.summaries import summarise as summarise
from runtape_sdk.store.summaries import summarise_file as summarise_file

Source = str | PathLike[str]
_LOG = logging.getLogger("runtape_sdk")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz")
_MOST_BULLETS = 8


def files_in(source: Source | None) -> list[Path]:
    if source is None:
        return run_files(store_root())
    path = Path(source).expanduser()
    if not path.exists():
        raise UnreadableFile(f"There is no file or folder named {path}.")
    if not path.is_dir():
        return [path]
    for root in (path, path / ".runtape"):
        if runs_folder(root).is_dir():
            return run_files(root)
    return sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and file.is_file())


def list_runs(source: Source | None, selection: Selection = EVERY_RUN, limit: int | None = None) -> list[RunSummary]:
    """Summaries of the selected runs, or of the latest `limit` of them, oldest first."""
    found: list[RunSummary] = []
    for file in files_in(source):
        try:
            found += summarise_file(file)
        except UnreadableFile as error:
            _LOG.warning("Skipped: %s", error)
    turns: Counter[str | None] = Counter()
    for at, each in sorted(enumerate(found), key=lambda pair: pair[1].started_ns):
        turns[each.conversation] += 1
        found[at] = each.model_copy(update={"turn": turns[each.conversation] if each.conversation else None})
    return list(filter(selection.matches, found))[-(limit or 0) :]


def count_runs(source: Source | None, selection: Selection = EVERY_RUN) -> int:
    return len(list_runs(source, selection))


def read_runs(source: Source | None, supplied: Supplied | None = None, selection: Selection = EVERY_RUN) -> list[Run]:
    """Reads a file, a folder or the store. A file that holds no run is named in a warning, and the rest load."""
    if source is not None and Path(source).expanduser().is_file():
        runs = read_file(Path(source).expanduser(), supplied)
    else:
        runs = _joined(list(readable_runs(files_in(source), supplied)), supplied)
    for path, problems in {run.path: run.problems for run in runs if run.problems}.items():
        _LOG.warning("Not all of %s could be read:%s", path, bullets(list(problems)))
    runs = list(filter(selection.matches, runs))
    return runs if selection.conversation is None else sorted(runs, key=lambda run: run.steps[0].started_ns)


def read_paths(paths: Sequence[Path], supplied: Supplied) -> tuple[list[Run], list[str]]:
    """The runs in these files and folders, and why each file that holds none does not."""
    runs, refusals = [], []
    for file in dict.fromkeys(file for path in paths for file in files_in(path)):
        try:
            runs += read_file(file, supplied)
        except UnreadableFile as error:
            refusals.append(str(error))
    return _joined(runs, supplied), refusals


def _joined(runs: list[Run], supplied: Supplied | None) -> list[Run]:
    """A trace that was met in several files becomes one run."""
    split = {run_id for run_id, count in Counter(run.id for run in runs).items() if count > 1}
    paths = list(dict.fromkeys(run.path for run in runs if run.id in split and run.path))
    whole = {run.id: run for run in read_split_traces(paths, supplied) if run.id in split} if paths else {}
    return list({run.id if run.id in whole else id(run): whole.get(run.id, run) for run in runs}.values())


def readable_runs(files: list[Path], supplied: Supplied | None = None) -> Iterator[Run]:
    for file in files:
        try:
            yield from read_file(file, supplied)
        except UnreadableFile as error:
            _LOG.warning("Skipped: %s", error)


def stored_files() -> list[Path]:
    """Lists the store's run files, newest first. An empty store is an error."""
    files = run_files(store_root())[::-1]
    if not files:
        raise UnknownReference(
            f"No run has been recorded in {store_root()}. Add @runtape.trace to your agent and run it, "
            "or set RUNTAPE_DIR to the folder that holds your runs."
        )
    return files


def resumed_files() -> list[Path]:
    """Lists the files of replays, newest first. They are not the user's own runs, so only an id finds them."""
    return run_files(resumed_root())[::-1]


def suite_runs(root: Path) -> dict[str, Path]:
    """The file of each run that a suite made, by the run's id. Like replays, they are in no listing."""
    found = {}
    for file in suite_files(root):
        with suppress(UnreadableFile):  # a suite that is running replaces its files
            found |= {each.id: file for each in summarise_file(file)}
    return found


def find_run(reference: Source | None, supplied: Supplied | None = None) -> Run:
    """The latest run, or the one with this id, prefix of an id, or path. In a path with several, the last."""
    if reference is None:
        return read_file(stored_files()[0])[-1]
    if is_path(reference):
        if runs := read_runs(reference, supplied):
            return runs[-1]
        raise UnknownReference(f"There is no run in {reference}.")
    wanted = str(reference).lower()
    fitting = (f for f in (run_files(store_root()), resumed_files()) if any(run_id_in(x).startswith(wanted) for x in f))
    files = {run_id_in(file): file for file in next(fitting, ())}
    files = files or {run_id: file for run_id, file in suite_runs(store_root()).items() if run_id.startswith(wanted)}
    files = files or {run_id_in(file): file for file in stored_files()}
    return read_file(by_prefix(str(reference), files, "run"))[-1]


def is_path(reference: Source) -> bool:
    if not isinstance(reference, str):
        return True
    if reference.startswith("tool:"):
        return False
    return "/" in reference or reference.lower().endswith(_SUFFIXES) or ("." in reference and os.path.isfile(reference))  # noqa: PTH113


def is_path_or_folder(reference: Source) -> bool:
    """Where several runs will do, a bare name may also be a folder's."""
    return is_path(reference) or os.path.isdir(reference)  # noqa: PTH112


def only_match(prefix: str, ids: list[str], noun: str = "run") -> str:
    """The one id that starts with the prefix."""
    wanted = prefix.strip().lower()
    matches = [each for each in ids if wanted and each.startswith(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UnknownReference(f"{prefix!r} fits {len(matches)} {noun}s. Give more of the id:{bullets(matches)}")
    known = f"The nearest:{bullets(nearest(prefix, ids))}" if ids else "The store holds none."
    raise UnknownReference(f"No {noun} has the id {prefix!r}. {known}")


def by_prefix(prefix: str, paths: dict[str, Path], noun: str) -> Path:
    return paths[only_match(prefix, list(paths), noun)]


def nearest(wanted: str, names: list[str], count: int = 5) -> list[str]:
    def likeness(name: str) -> float:
        return max(difflib.SequenceMatcher(None, wanted, part).ratio() for part in (name, name[: len(wanted)]))

    return sorted(names, key=likeness, reverse=True)[:count]


def bullets(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_BULLETS} more"] if len(lines) > _MOST_BULLETS else []
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_BULLETS], *more])


def runs_that_may_hold(source: Source | None, text: str) -> Iterator[Run | None]:
    """The runs that may hold a text, oldest first, after those of a store's suites.

    None stands for one whose bytes rule that out, unparsed.
    """
    files = files_in(source)
    roots = [store_root()] if source is None else [Path(source).expanduser() / name for name in ("", ".runtape")]
    # Letters and digits are stored as they are, however often the text around them is escaped.
    # Zeros at the end are left out, since 34.50 is stored as 34.5, and 1002 may be written as 1,002.
    word = max(re.findall(r"[A-Za-z0-9]+", text), key=lambda word: len(word.rstrip("0")), default="").lower()
    grouped = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", word)
    forms = {word.rstrip("0"), grouped.rstrip("0,")}
    is_store = len(files) > 1 and files[0].parent == runs_folder(files[0].parent.parent)
    for file in [*(file for root in roots for file in suite_files(root)), *(files if is_store else ())]:
        yield from readable_runs([file]) if may_hold(file, *forms, any_case=True) else [None]
    if not is_store:
        yield from read_runs(source)


def may_hold(file: Path, *texts: str, any_case: bool = False) -> bool:
    """False only for a run file whose bytes have none of the texts, which is far quicker to tell than by parsing."""
    with suppress(OSError):
        data = file.read_bytes()
        searched = data.lower() if any_case else data
        return not data.startswith(LINE_START) or any(text.encode(errors="replace") in searched for text in texts)
    return True
