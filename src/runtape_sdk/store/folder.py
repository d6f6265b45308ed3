"""Names the store's folders and files, and writes to them privately."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runtape_sdk.core.redaction import KEY_BYTES, take_key_from
from runtape_sdk.core.signals import from_signal_handler

_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


def store_root() -> Path:
    return Path(os.environ.get("RUNTAPE_DIR") or ".runtape").expanduser().absolute()


def resumed_root() -> Path:
    """A store within the store for replays, which are not the user's own runs."""
    return store_root() / "resumed"


def runs_folder(root: Path) -> Path:
    return root / "runs"


def run_path(root: Path, run_id: str, started_ns: int) -> Path:
    """Names a run's file. Names sort by starting time, so the latest run is found without opening a file."""
    seconds, nanoseconds = divmod(started_ns, 10**9)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    return runs_folder(root) / f"{stamp}.{nanoseconds // 1000:06d}Z-{run_id}.jsonl"


def run_id_in(path: Path) -> str:
    return path.stem.rpartition("-")[2]


def run_files(root: Path) -> list[Path]:
    """Lists a store's run files, oldest first."""
    return sorted(runs_folder(root).glob("*.jsonl"), key=lambda path: path.name)


def suites_folder(root: Path) -> Path:
    return root / "suites"


def suite_files(root: Path) -> list[Path]:
    """Lists the files of the runs that suites made. They are named by suite and task, and not by id."""
    return sorted(suites_folder(root).glob("*/*/*.jsonl"))


def blob_folder(run_file: Path) -> Path:
    return run_file.with_suffix(".blobs")


def labels_file(run_file: Path) -> Path:
    return run_file.with_suffix(".labels")


def index_folder(root: Path) -> Path:
    return root / "index"


def mark_changed(run_file: Path) -> None:
    """Tell the store's index, if it has one, that a finished run or its labels have grown. The folder's time won't."""
    folder = index_folder(run_file.parent.parent) / "changed"
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        write_private(folder / run_file.name, b"")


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
