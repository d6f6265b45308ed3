"""Holds the runs that fall outside the share that is kept, for a while, in case their conversation goes wrong.

Each conversation has a folder in `held/`. One that has gone wrong has an empty file in `held/kept/` instead, which
tells every process to keep its later turns.
"""

import hashlib
import logging
import os
import time
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

from runtape_sdk.core.selection import age_of
from runtape_sdk.store.folder import RUN_SUFFIX, blob_folder, make_private_folder, runs_folder, write_private

_USUAL_HOLD = timedelta(hours=1)
_DIGEST = "[0-9a-f]" * 32  # exact, since the store may lie among files of the user's own
_KEPT_FOR = timedelta(days=30)  # after its last turn


def held_root(root: Path) -> Path:
    return root / "held"


def conversation_folder(root: Path, conversation: str) -> Path:
    return held_root(root) / hashlib.sha256(conversation.encode(errors="replace")).hexdigest()[:32]


def is_held(run_file: Path) -> bool:
    return run_file.parent.parent == held_root(run_file.parent.parent.parent) and run_file.parent.name != "runs"


def released_path(run_file: Path) -> Path:
    """Where a held run's file lies once its conversation is kept."""
    return runs_folder(run_file.parent.parent.parent) / run_file.name


def hold(run_file: Path, folder: Path) -> Path:
    """Move a run out of the store's runs, into its conversation's folder."""
    make_private_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    return _move(run_file, folder)


def release(folder: Path) -> list[Path]:
    """Keep a conversation from now on, and move its held turns back among the store's runs. Gives their files."""
    make_private_folder(folder.parent)
    make_private_folder(_kept_mark(folder).parent)
    write_private(_kept_mark(folder), b"", os.O_TRUNC)
    runs, moved = runs_folder(folder.parent.parent), []
    for file in sorted(folder.glob(f"*{RUN_SUFFIX}")):
        with suppress(FileNotFoundError):  # another process was quicker
            moved += [] if (runs / file.name).exists() else [_move(file, runs)]
    return moved


def is_released(folder: Path) -> bool:
    return _kept_mark(folder).exists()


def held_file(root: Path, run_id: str) -> Path | None:
    return next(held_root(root).glob(f"*/*-{run_id}{RUN_SUFFIX}"), None)


def expired_folders(root: Path) -> list[Path]:
    """The conversations that have had no turn for as long as runs are held, and the marks that have served."""
    conversations = [path for path in held_root(root).glob(_DIGEST) if _is_older(path, hold_time())]
    return conversations + [path for path in held_root(root).glob(f"kept/{_DIGEST}") if _is_older(path, _KEPT_FOR)]


def hold_time() -> timedelta:
    return _hold_time(os.environ.get("RUNTAPE_HOLD", "").strip())


@cache
def _hold_time(setting: str) -> timedelta:
    age = age_of(setting)
    if setting and age is None:
        logging.getLogger("runtape_sdk").warning("runtape-sdk: RUNTAPE_HOLD takes an age such as 2h or 7d. 1h is used.")
    return _USUAL_HOLD if age is None else age


def _is_older(path: Path, age: timedelta) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.lstat().st_mtime >= age.total_seconds()
    return False


def _kept_mark(folder: Path) -> Path:
    return folder.parent / "kept" / folder.name


def _move(run_file: Path, folder: Path) -> Path:
    moved = folder / run_file.name
    with suppress(FileNotFoundError):  # most runs have no attachments
        blob_folder(run_file).rename(blob_folder(moved))
    return run_file.rename(moved)
