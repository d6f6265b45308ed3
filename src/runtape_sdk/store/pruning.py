"""Removes old runs from the store, with what is kept about them."""

import shutil
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from runtape_sdk.core.data import Frozen
from runtape_sdk.core.errors import RuntapeError, UnreadableFile
from runtape_sdk.store.cache import ResultCache
from runtape_sdk.store.catalog import resumed_files
from runtape_sdk.store.folder import blob_folder, index_folder, labels_file, run_files, run_id_in, store_root
from runtape_sdk.store.held import expired_folders
from runtape_sdk.store.index import ask_index
from runtape_sdk.store.results import kept_results
from runtape_sdk.store.summaries import summarise_file
from runtape_sdk.store.writer import gap_mark

_ABANDONED_AFTER = timedelta(days=1)


class Pruning(Frozen):
    """In a dry run, what would be removed."""

    runs: tuple[str, ...]
    results: tuple[str, ...]
    """Kept results that were about those runs alone."""
    cached_results: int
    freed_bytes: int
    """Of runs and results. The cache's share is not counted."""
    spared: tuple[str, ...]
    """Old runs that stay because they have not finished, or cannot be read."""
    dry_run: bool


def prune_store(
    older_than: timedelta | None, keep: int | None, *, unfinished: bool, cache: bool, dry_run: bool
) -> Pruning:
    stored = run_files(store_root()), resumed_files()[::-1]
    old = [path for files in stored for path in _old(files, older_than, keep)]
    doomed = [path for path in old if _is_removable(path, unfinished)]
    gone = set(map(run_id_in, doomed))
    left = {run_id_in(path) for files in stored for path in files} - gone
    kept = [r for r in kept_results() if r.kind != "audit"]  # an audit holds its own copies of its runs
    results = [r for r in kept if not gone.isdisjoint(r.run_ids) and left.isdisjoint(r.run_ids)]
    # Results and attachments go first, so that a prune that is cut short can be finished by the next.
    paths = [*(result.path for result in results), *_half_written(), *expired_folders(store_root())]
    paths += [each for path in doomed for each in (*_beside(path), path)]
    freed = sum(map(_size, paths))
    if not dry_run:
        for path in paths:
            _remove(path)
        if doomed and index_folder(store_root()).exists():
            ask_index(store_root(), lambda _: None)  # it holds what their users said, until it is brought up to date
    return Pruning(
        runs=tuple(map(run_id_in, doomed)),
        results=tuple(result.id for result in results),
        cached_results=ResultCache(store_root()).empty(dry_run=dry_run) if cache else 0,
        freed_bytes=freed,
        spared=tuple(run_id for path in old if (run_id := run_id_in(path)) not in gone),
        dry_run=dry_run,
    )


def _beside(run_file: Path) -> list[Path]:
    return [blob_folder(run_file), gap_mark(run_file), run_file.with_suffix(".lock"), labels_file(run_file)]


def _old(files: list[Path], older_than: timedelta | None, keep: int | None) -> list[Path]:
    if older_than is None and keep is None:
        return []
    cutoff = None if older_than is None else time.time() - older_than.total_seconds()
    found = []
    for path in files[: max(0, len(files) - (keep or 0))]:
        with suppress(FileNotFoundError):  # another prune was quicker
            found += [path] if cutoff is None or path.lstat().st_mtime <= cutoff else []
    return found


def _half_written() -> list[Path]:
    """What a process left behind when it was killed in the middle of writing a file."""
    folders = (store_root() / name for name in ("runs", "resumed/runs", "results"))
    return _old([path for folder in folders for path in folder.glob(".*.partial")], _ABANDONED_AFTER, None)


def _is_removable(path: Path, unfinished: bool) -> bool:
    """A run that has not finished may be running still, or be the checkpoint that a recovery needs."""
    with suppress(UnreadableFile):
        return unfinished or all(summary.status != "unfinished" for summary in summarise_file(path))
    return False


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(map(_size, path.iterdir())) if _is_folder(path) else path.lstat().st_size
    return 0


def _is_folder(path: Path) -> bool:
    """A link is removed as a link, so that nothing outside the store is touched."""
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if _is_folder(path) else path.unlink()
    except OSError as error:
        raise RuntapeError(f"Cannot remove {path}: {error.strerror or error}.") from error
