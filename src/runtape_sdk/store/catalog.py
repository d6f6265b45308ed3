"""Finds and lists runs, in the store or wherever a user points."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

from runtape_sdk.core.errors import UnknownReference, UnreadableFile
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.core.selection import EVERY_RUN, Selection, start_of
from runtape_sdk.store.folder import (
    RUN_SUFFIX,
    FileStamp,
    files_by_id,
    resumed_root,
    run_files,
    run_id_in,
    run_names,
    runs_folder,
    stamp_of,
    store_root,
    suite_files,
)
from runtape_sdk.store.held import held_file
from runtape_sdk.store.importers import SpansWithoutCalls, Supplied, read_file, read_split_traces
from runtape_sdk.store.importers.transcripts.claude_code import subagent_files
from runtape_sdk.store.index import RunIndex, ask_index
from runtape_sdk.store.names import LINE_START
from runtape_sdk.store.summaries import summarise_file

Source = str | PathLike[str]
Listed = TypeVar("Listed", Run, RunSummary)
_LOG = logging.getLogger("runtape_sdk")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".eval")
_MOST_LEVELS = 3  # year, month and day
_MOST_BULLETS = 8
_MOST_COMPARED = 500  # for an id that is not there, the nearest are sought among the latest
_TRACE_ID = re.compile("[0-9a-f]{32}")


def files_in(source: Source | None) -> list[Path]:
    if root := _store_at(source):
        return run_files(root)
    path = Path(source or "").expanduser()
    if not path.exists():
        raise UnreadableFile(f"There is no file or folder named {path}.")
    return _logs_in(path, _MOST_LEVELS) if path.is_dir() else [path]


def _logs_in(folder: Path, levels: int) -> list[Path]:
    """A folder's own logs. If it has none, those of its subfolders, as coding agents keep them by project or day."""
    entries = sorted(folder.iterdir())
    files = [entry for entry in entries if entry.suffix.lower() in _SUFFIXES and entry.is_file()]
    for entry in entries if levels and not files else ():
        with suppress(PermissionError):
            files += _logs_in(entry, levels - 1) if entry.is_dir() and not entry.name.startswith(".") else []
    return files


def _store_at(source: Source | None) -> Path | None:
    if source is None:
        return store_root()
    path = Path(source).expanduser()
    return next((root for root in (path, path / ".runtape") if runs_folder(root).is_dir()), None)


def _is_indexed(source: Source | None) -> bool:
    """Only the user's own store is. Another may be a stranger's, to be neither written to nor believed."""
    root = _store_at(source)
    return source is None or (root is not None and root.resolve() == store_root().resolve())


def _skip(problem: str) -> None:
    _LOG.warning("Skipped: %s", problem)


def list_runs(
    source: Source | None,
    selection: Selection = EVERY_RUN,
    limit: int | None = None,
    skipped: Callable[[str], None] = _skip,
) -> list[RunSummary]:
    """Summaries of the selected runs, or of the latest `limit` of them, oldest first.

    `skipped` is told why each file that holds no run could not be read.
    """
    if _is_indexed(source):
        found, problems = ask_index(store_root(), lambda index: (index.summaries(selection, limit), index.problems()))
    else:
        every, problems = _summarise_each(files_in(source))
        found = _in_order(filter(selection.matches, every), selection)[-(limit or 0) :]
    for problem in problems:
        skipped(problem)
    return found


def count_runs(source: Source | None, selection: Selection = EVERY_RUN) -> int:
    if _is_indexed(source):
        return ask_index(store_root(), lambda index: index.count(selection))
    return sum(map(selection.matches, _summarise_each(files_in(source))[0]))


def agent_names(source: Source | None) -> list[str]:
    if _is_indexed(source):
        return ask_index(store_root(), RunIndex.agent_names)
    return sorted({run.name for run in _summarise_each(files_in(source))[0]})


def _summarise_each(files: list[Path]) -> tuple[list[RunSummary], list[str]]:
    found: list[RunSummary] = []
    problems = []
    for file in files:
        try:
            found += _summaries_at(file, stamp_of(file))
        except UnreadableFile as error:
            problems.append(str(error))
    turns: Counter[str] = Counter()
    for at, run in sorted(enumerate(found), key=lambda pair: pair[1].started_ns):
        if run.conversation is not None:
            turns[run.conversation] += 1
            found[at] = run.model_copy(update={"turn": turns[run.conversation]})
    return found, problems


@lru_cache(maxsize=2**14)
def _summaries_at(file: Path, _stamp: FileStamp | None) -> list[RunSummary]:
    """The viewer lists a folder for each page, and reads again only what has changed."""
    return summarise_file(file)


def _in_order(runs: Iterable[Listed], selection: Selection) -> list[Listed]:
    """A conversation goes by time, since the files of imported runs are in the order in which they arrived."""
    return list(runs) if selection.conversation is None else sorted(runs, key=start_of)


def _files_for(source: Source | None, selection: Selection) -> list[Path]:
    """The files that may hold selected runs."""
    if selection and _store_at(source):
        return list(dict.fromkeys(run.path for run in list_runs(source, selection) if run.path))
    return files_in(source)


def read_runs(source: Source | None, supplied: Supplied | None = None, selection: Selection = EVERY_RUN) -> list[Run]:
    """Reads a file, a folder or the store. A file that holds no run is named in a warning, and the rest load."""
    if source is not None and Path(source).expanduser().is_file():
        runs = read_file(Path(source).expanduser(), supplied)
    else:
        runs, refusals = _read_together(_files_for(source, selection), supplied)
        for refusal in refusals:
            _skip(refusal)
    by_file: dict[Path | None, dict[str, None]] = {}
    for run in filter(lambda run: run.problems, runs):
        by_file.setdefault(run.path, {}).update(dict.fromkeys(run.problems))
    for path, problems in by_file.items():
        _LOG.warning("Not all of %s could be read:%s", path, bullets(list(problems)))
    return _in_order(filter(selection.matches, runs), selection)


def read_paths(paths: Sequence[Path], supplied: Supplied) -> tuple[list[Run], list[str]]:
    """The runs in these files and folders, and why each file that holds none does not.

    A folder's files go by when their first run started, since their names may be random.
    """
    places = {file: place for place, path in enumerate(paths) for file in files_in(path)}
    runs, refusals = _read_together(places, supplied)
    starts = {run.path: start_of(run) for run in reversed(runs)}
    return sorted(runs, key=lambda run: (places.get(run.path or Path(), 0), starts[run.path])), refusals


def _read_together(files: Iterable[Path], supplied: Supplied | None) -> tuple[list[Run], list[str]]:
    """A trace that is met in several files becomes one run, even if one of them holds only its root."""
    runs: list[Run] = []
    refused: list[UnreadableFile] = []
    for file in files:
        try:
            runs += read_file(file, supplied)
        except UnreadableFile as error:
            refused.append(error)
    held = {file for run in runs for file in subagent_files(run)}  # those are steps of their parent's run
    runs = [run for run in runs if run.path not in held]
    counts = Counter(run.id for run in runs)
    parts = [each for each in refused if isinstance(each, SpansWithoutCalls) and each.trace_ids & counts.keys()]
    counts.update(trace_id for part in parts for trace_id in part.trace_ids if trace_id in counts)
    split = {run_id for run_id, count in counts.items() if count > 1}
    paths = [*dict.fromkeys(run.path for run in runs if run.id in split and run.path), *(part.path for part in parts)]
    whole = {run.id: run for run in read_split_traces(paths, supplied) if run.id in split} if paths else {}
    joined = {run.id if run.id in whole else id(run): whole.get(run.id, run) for run in runs}
    used = set(map(id, parts))
    return list(joined.values()), [str(each) for each in refused if id(each) not in used]


def readable_runs(files: Iterable[Path], supplied: Supplied | None = None) -> Iterator[Run]:
    for file in files:
        try:
            yield from read_file(file, supplied)
        except UnreadableFile as error:
            _skip(str(error))


def require_runs() -> None:
    """Raise if the store is empty, which is more likely the wrong folder than an answer."""
    with suppress(OSError), os.scandir(runs_folder(store_root())) as entries:
        if any(entry.name.endswith(RUN_SUFFIX) for entry in entries):
            return
    raise UnknownReference(
        f"No run has been recorded in {store_root()}. Add @runtape.trace to your agent and run it, "
        "or set RUNTAPE_DIR to the folder that holds your runs."
    )


def stored_files() -> list[Path]:
    """Lists the store's run files, newest first. An empty store is an error."""
    require_runs()
    return run_files(store_root())[::-1]


def latest_files(count: int) -> list[Path]:
    """The store's latest run files, newest first."""
    return [run.path for run in list_runs(None, limit=count, skipped=lambda _: None)[::-1] if run.path]


def files_calling(tool: str) -> Iterator[Path]:
    """The store's files in which this tool ran or was asked for, newest first."""
    file = None
    while file := ask_index(store_root(), partial(RunIndex.latest_calling, tool=tool, before=file)):
        yield file


def unfinished_files() -> list[Path]:
    """The store's files whose runs have no end, oldest first."""
    return ask_index(store_root(), RunIndex.unfinished_files)


def resumed_files() -> list[Path]:
    """Lists the files of replays, newest first. They are not the user's own runs, so only an id finds them."""
    return run_files(resumed_root())[::-1]


def suite_runs(root: Path) -> dict[str, Path]:
    """The file of each run that a suite made, by the run's id. Like replays, they are in no listing."""
    found: dict[str, Path] = {}
    for file in suite_files(root):
        with suppress(UnreadableFile):  # a suite that is running replaces its files
            found |= {each.id: file for each in summarise_file(file)}
    return found


def find_run(reference: Source | None, supplied: Supplied | None = None) -> Run:
    """The latest run, or the one that `find_file` finds, or the one at a path. In a path with several, the last."""
    if reference is None:
        require_runs()
        return read_file(runs_folder(store_root()) / run_names(store_root())[-1])[-1]
    if is_path(reference):
        if runs := read_runs(reference, supplied):
            return runs[-1]
        raise UnknownReference(f"There is no run in {reference}.")
    return read_file(find_file(str(reference)))[-1]


def find_file(reference: str) -> Path:
    """The file of the run with this id or prefix of an id, or of the run within the trace that has this id."""
    if file := file_named(reference):
        return file
    require_runs()
    latest = run_names(store_root())[: -_MOST_COMPARED - 1 : -1]
    return by_prefix(reference, {run_id_in(name): runs_folder(store_root()) / name for name in latest}, "run")


def file_named(reference: str) -> Path | None:
    """As `find_file`, but None if no run fits."""
    wanted = reference.strip().lower()
    for root in (store_root(), resumed_root()):
        if fitting := files_by_id(root, wanted):
            return by_prefix(reference, fitting, "run")
    if fitting := {run_id: file for run_id, file in suite_runs(store_root()).items() if run_id.startswith(wanted)}:
        return by_prefix(reference, fitting, "run")
    if not _TRACE_ID.fullmatch(wanted):
        return None
    if held := held_file(store_root(), wanted):
        return held
    within = ask_index(store_root(), lambda index: index.files_within(wanted))
    if len(within) > 1:
        ids = bullets(list(map(run_id_in, within)))
        raise UnknownReference(f"{len(within)} runs began within the trace {wanted}. Give the id of one:{ids}")
    return next(iter(within), None)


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


def runs_that_may_hold(source: Source | None, text: str, selection: Selection = EVERY_RUN) -> Iterator[Run | None]:
    """The selected runs that may hold a text, oldest first. With no selection, those of a store's suites come first.

    None stands for one whose bytes rule that out, unparsed.
    """
    files = _files_for(source, selection)
    roots = [store_root()] if source is None else [Path(source).expanduser() / name for name in ("", ".runtape")]
    # Letters and digits are stored as they are, however often the text around them is escaped.
    # Zeros at the end are left out, since 34.50 is stored as 34.5, and 1002 may be written as 1,002.
    word = max(re.findall(r"[A-Za-z0-9]+", text), key=lambda word: len(word.rstrip("0")), default="").lower()
    grouped = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", word)
    forms = {word.rstrip("0"), grouped.rstrip("0,")}
    is_store = len(files) > 1 and files[0].parent == runs_folder(files[0].parent.parent)
    for file in [
        *(file for root in roots for file in suite_files(root) if not selection),
        *(files if is_store else ()),
    ]:
        yield from readable_runs([file]) if may_hold(file, *forms, any_case=True) else [None]
    if not is_store:
        yield from read_runs(source, selection=selection)


def may_hold(file: Path, *texts: str, any_case: bool = False) -> bool:
    """False only for a run file whose bytes have none of the texts, which is far quicker to tell than by parsing."""
    with suppress(OSError):
        data = file.read_bytes()
        searched = data.lower() if any_case else data
        return not data.startswith(LINE_START) or any(text.encode(errors="replace") in searched for text in texts)
    return True
