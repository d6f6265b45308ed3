"""Decides at a run's end whether it is kept and exported: a share of conversations are, and all that had an error.

A run that never ended is always kept. Without a disk nothing can be held, so outside the share only the turn that
failed is sent, with that process's later turns.
"""

import hashlib
import os
import shutil
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from runtape_sdk.capture.exporting import export_run
from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.core.conversation import stored_id
from runtape_sdk.store.folder import labels_file, runs_folder, write_private
from runtape_sdk.store.held import conversation_folder, expired_folders, held_root, hold, is_held, is_released, release
from runtape_sdk.store.writer import RunWriter

_SWEEP_SECONDS = 60
_MOST_REMEMBERED = 10_000
_gone_wrong: dict[str, None] = {}
"""The conversations to keep, in a process that has no disk on which to mark them."""


def settle(writer: RunWriter, store: Path, conversation: str, *, failed: bool, busy: bool) -> None:
    """Keep and export a run that has ended, or hold it. It is called again when a step outlives the run.

    `conversation` is the id as the user gave it, or else the run's own. `busy` says that a step is still open.
    """
    if _is_in_share(conversation):
        export_run(writer.path, writer.unsaved)
    elif writer.is_in_memory:
        _settle_in_memory(writer, conversation, failed)
    else:
        folder = conversation_folder(store, stored_id(conversation))
        keeps = failed or labels_file(writer.path).exists()
        if not (keeps or busy or is_held(writer.path) or is_released(folder)):
            writer.path = hold(writer.path, folder)
        if keeps or is_released(folder):  # asked again, since another process may have released it meanwhile
            writer.path = runs_folder(store) / writer.path.name
            try:
                keep_conversation(folder)
            finally:  # on a full disk too
                export_run(writer.path, writer.unsaved)
        _sweep_if_due(store)


def keep_conversation(folder: Path) -> None:
    """Keep and export the turns that are held in this folder, and those to come."""
    for file in release(folder):
        export_run(file)


def _settle_in_memory(writer: RunWriter, conversation: str, failed: bool) -> None:
    if failed:
        _gone_wrong[conversation] = None
        for oldest in list(_gone_wrong)[:-_MOST_REMEMBERED]:
            _gone_wrong.pop(oldest, None)
    if conversation in _gone_wrong:
        export_run(writer.path, writer.unsaved)


def _is_in_share(conversation: str) -> bool:
    """By the id's hash, so that every process decides alike, and a larger share holds all of a smaller one."""
    share = _share(os.environ.get("RUNTAPE_KEEP_SHARE", "").strip())
    return (
        share == 1 or int.from_bytes(hashlib.sha256(conversation.encode(errors="replace")).digest()[:6]) < share * 2**48
    )


@cache
def _share(setting: str) -> float:
    with suppress(ValueError):
        share = float(setting[:-1]) / 100 if setting.endswith("%") else float(setting or 1)
        if 0 <= share <= 1:
            return share
    warn_once(("share", setting), "RUNTAPE_KEEP_SHARE takes a share from 0 to 1, such as 0.1. Every run is kept.")
    return 1


def _sweep_if_due(store: Path) -> None:
    """One process deletes what has expired, once a minute, on a thread that does not hold up the agent."""
    mark = held_root(store) / "swept"
    with suppress(FileNotFoundError):
        if abs(time.time() - mark.stat().st_mtime) < _SWEEP_SECONDS:
            return
    with suppress(FileNotFoundError, RuntimeError):  # nothing is held yet, or Python is exiting
        write_private(mark, b"", os.O_TRUNC)
        threading.Thread(target=_sweep, args=(store,), name="runtape-sdk sweep").start()


def _sweep(store: Path) -> None:
    with suppress(OSError):
        for path in expired_folders(store):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
