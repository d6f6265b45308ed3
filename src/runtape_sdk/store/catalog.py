"""Finds runs, in the store or wherever a user points."""

import difflib
import logging
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from runtape_sdk.core.errors import UnknownReference, UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.store.folder import run_files, run_id_in, runs_folder, store_root
from runtape_sdk.store.importers import Supplied, read_file

Source = str | PathLike[str]
_LOG = logging.getLogger("runtape_sdk")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz")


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


def read_runs(source: Source | None, supplied: Supplied | None = None) -> list[Run]:
    """In a folder, a file that holds no run is named in a warning and the rest still load."""
    if source is not None and Path(source).expanduser().is_file():
        return read_file(Path(source).expanduser(), supplied)
    return list(readable_runs(files_in(source), supplied))


def readable_runs(files: list[Path], supplied: Supplied | None = None) -> Iterator[Run]:
    for file in files:
        try:
            yield from read_file(file, supplied)
        except UnreadableFile as error:
            _LOG.warning("Skipped: %s", error)


def stored_files() -> list[Path]:
    """Newest first."""
    files = run_files(store_root())[::-1]
    if not files:
        raise UnknownReference(
            f"No run has been recorded in {store_root()}. Add @runtape.trace to your agent and run it, "
            "or set RUNTAPE_DIR to the folder that holds your runs."
        )
    return files


def find_run(reference: Source | None, supplied: Supplied | None = None) -> Run:
    """The latest run, or the one with this id, prefix of an id, or path. In a path with several, the last."""
    if reference is None:
        return read_file(stored_files()[0])[-1]
    if is_path(reference):
        if runs := read_runs(reference, supplied):
            return runs[-1]
        raise UnknownReference(f"There is no run in {reference}.")
    files = {run_id_in(file): file for file in stored_files()}
    return read_file(files[only_match(str(reference), list(files))])[-1]


def is_path(reference: Source) -> bool:
    if not isinstance(reference, str):
        return True
    return not reference.startswith("tool:") and ("/" in reference or reference.lower().endswith(_SUFFIXES))


def only_match(prefix: str, run_ids: list[str]) -> str:
    matches = [run_id for run_id in run_ids if prefix and run_id.startswith(prefix.lower())]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UnknownReference(f"{prefix!r} fits {len(matches)} runs. Give more of the id:{bullets(matches)}")
    raise UnknownReference(f"No run has the id {prefix!r}. The nearest:{bullets(nearest(prefix, run_ids))}")


def nearest(wanted: str, names: list[str], count: int = 5) -> list[str]:
    def likeness(name: str) -> float:
        return max(difflib.SequenceMatcher(None, wanted, part).ratio() for part in (name, name[: len(wanted)]))

    return sorted(names, key=likeness, reverse=True)[:count]


def bullets(lines: list[str], most: int = 8) -> str:
    more = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *more])
