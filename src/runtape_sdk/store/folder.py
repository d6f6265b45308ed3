"""Names the store's folders and files, and writes to them privately."""

import logging
import os
import re
import time
from contextlib import suppress
from functools import cache, lru_cache, reduce
from operator import xor
from pathlib import Path
from typing import NamedTuple

from runtape_sdk.core.redaction import KEY_BYTES, take_key_from
from runtape_sdk.core.signals import from_signal_handler

RUN_SUFFIX, LABELS_SUFFIX = ".jsonl", ".labels"
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700
_DEFAULT_STORE = ".runtape"
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+://)")


def store_root() -> Path:
    if problem := url_problem():
        _warn_of_url(problem)
    given = None if problem else os.environ.get("RUNTAPE_DIR")
    return Path(given or _DEFAULT_STORE).expanduser().absolute()


def url_problem() -> str | None:
    """What is wrong if RUNTAPE_DIR is a URL. Only its scheme is quoted, since the rest may hold a password."""
    if not (url := _URL.match(os.environ.get("RUNTAPE_DIR", ""))):
        return None
    return (
        f"RUNTAPE_DIR is a URL ({url[1]}...), and the store must be a folder on this machine, so {_DEFAULT_STORE} is "
        "used instead. Name a folder, such as a mounted volume, or send runs to a collector with RUNTAPE_OTLP."
    )


@cache
def _warn_of_url(problem: str) -> None:
    logging.getLogger("runtape_sdk").warning("runtape-sdk: %s", problem)


def resumed_root() -> Path:
    """A store within the store for replays, which are not the user's own runs."""
    return store_root() / "resumed"


def runs_folder(root: Path) -> Path:
    return root / "runs"


def run_path(root: Path, run_id: str, started_ns: int) -> Path:
    """Names a run's file. Names sort by starting time, so the latest run is found without opening a file."""
    seconds, nanoseconds = divmod(started_ns, 10**9)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    return runs_folder(root) / f"{stamp}.{nanoseconds // 1000:06d}Z-{run_id}{RUN_SUFFIX}"


def run_id_in(file: Path | str) -> str:
    """The id in a run file's path or name."""
    return (file.stem if isinstance(file, Path) else file.removesuffix(RUN_SUFFIX)).rpartition("-")[2]


def run_names(root: Path) -> list[str]:
    """Lists the names of a store's run files, oldest first. That is many times quicker than making their paths."""
    try:
        return sorted(name for name in os.listdir(runs_folder(root)) if name.endswith(RUN_SUFFIX))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def run_files(root: Path) -> list[Path]:
    """Lists a store's run files, oldest first."""
    folder = runs_folder(root)
    return [folder / name for name in run_names(root)]


def files_by_id(root: Path, prefix: str) -> dict[str, Path]:
    """A store's run files whose ids begin so, by id."""
    names = (name for name in run_names(root) if prefix in name and run_id_in(name).startswith(prefix))
    return {run_id_in(name): runs_folder(root) / name for name in names}


def suites_folder(root: Path) -> Path:
    return root / "suites"


def suite_files(root: Path) -> list[Path]:
    """Lists the files of the runs that suites made. They are named by suite and task, and not by id."""
    return sorted(suites_folder(root).glob("*/*/*.jsonl"))


def blob_folder(run_file: Path) -> Path:
    return run_file.with_suffix(".blobs")


def labels_file(run_file: Path) -> Path:
    return run_file.with_suffix(LABELS_SUFFIX)


def index_folder(root: Path) -> Path:
    return root / "index"


def marks_folder(root: Path) -> Path:
    return index_folder(root) / "changed"


def mark_changed(run_file: Path) -> None:
    """Tell the store's index, if it has one, that a finished run or its labels have grown. The folder's time won't."""
    try:
        write_private(marks_folder(run_file.parent.parent) / run_file.name, b"")
    except OSError as error:
        if from_signal_handler(error):
            raise


class FileStamp(NamedTuple):
    """Tells one state of a run's file and its labels from another."""

    inodes: int
    state: str


def stamp_of(run_file: Path) -> FileStamp | None:
    """None if the run's file is gone."""
    found = []
    with suppress(OSError):
        found.append(run_file.stat())
        found.append(labels_file(run_file).stat())
    state = " ".join(f"{each.st_ino} {each.st_size} {each.st_mtime_ns}" for each in found)
    return FileStamp(reduce(xor, (each.st_ino for each in found)), state) if found else None


def make_private_folder(folder: Path) -> None:
    """Makes a folder for its owner alone. Git ignores it, and not the store's root, which may be the user's own."""
    ignore = folder / ".gitignore"
    if not ignore.exists():
        folder.parent.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
        folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)
        write_private(ignore, b"*\n", os.O_TRUNC)


def write_private(path: Path, data: bytes, mode: int = os.O_APPEND, *, durable: bool = False) -> None:
    """Write to a file that only its owner can read.

    Nothing is buffered and no file stays open, so a killed or long-lived process loses and leaks nothing.
    """
    _write(path, data, mode, _PRIVATE_FILE, durable)


def replace_file(path: Path, data: bytes, *, private: bool = True, durable: bool = True) -> None:
    """Write a file atomically: a reader sees the old file or the new one, and never a part of either."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        _write(partial, data, os.O_EXCL, _PRIVATE_FILE if private else 0o666, durable)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def _write(path: Path, data: bytes, mode: int, permissions: int, durable: bool) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | mode | getattr(os, "O_BINARY", 0), permissions)
    try:
        view = memoryview(data)
        while view:
            view = view[os.write(descriptor, view) :]
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=16)
def _redaction_key(root: Path) -> bytes | None:
    """The key of a store's placeholders, made when first needed. It lies apart from the runs, which get shared."""
    path = root / "cache" / "redaction.key"
    try:
        if not path.is_file() or path.stat().st_size < KEY_BYTES:
            make_private_folder(path.parent)
            write_private(path, os.urandom(KEY_BYTES))  # of processes that append at once, the first one's key holds
        return path.read_bytes()[:KEY_BYTES]
    except OSError as error:
        if from_signal_handler(error):
            raise
        return None


# Redaction lies beneath the store, and whatever reads or writes a run imports this module.
take_key_from(lambda: _redaction_key(store_root()))
