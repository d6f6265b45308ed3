"""Tools over the files in a folder."""

import hashlib
import os
import shutil
import stat
import time
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.patches.environments.toolbox import Toolbox, Tools
from runtape_sdk.store.folder import store_root

_MOST_BYTES = 500_000_000
_CLOCK_TICK_NS = 2_000_000_000
"""On the coarsest file systems, two writes this close together may get the same time."""


class _Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    mode: int
    digest: str
    content: bytes


class FolderEnvironment:
    """The files in `folder` are really written and deleted: give a copy of the data, not the original.

    The tools may know the folder, or take it as a first parameter named `folder` or `root`. Links are saved as
    links and never followed. Nothing confines a tool to the folder, and what it does outside is not undone.
    """

    def __init__(self, folder: str | PathLike[str], tools: Tools) -> None:
        self.folder = Path(folder).resolve()
        if not self.folder.is_dir():
            raise BadOption(f"There is no folder at {folder}.")
        if Path.home().resolve().is_relative_to(self.folder):
            raise BadOption(f"A search rewrites its folder, and {self.folder} holds your home. Give a scratch copy.")
        self._tools = Toolbox(tools, self.folder, ("folder", "root"))
        self._read: dict[str, tuple[tuple[int, ...], _Entry]] = {}
        self.snapshot()

    def call(self, name: str, arguments: Json) -> Any:
        return self._tools.call(name, arguments)

    def snapshot(self) -> dict[str, _Entry]:
        """A file that has not changed is not read again, and all snapshots share its bytes."""
        found: dict[str, _Entry] = {}
        waiting, size, store = [""], 0, str(store_root().resolve())
        self.folder.mkdir(exist_ok=True)
        while waiting:
            prefix = waiting.pop()
            for item in sorted(os.scandir(self.folder / prefix), key=lambda item: item.name):
                name, status = prefix + item.name, item.stat(follow_symlinks=False)
                if item.is_symlink():
                    target = os.fsencode(Path(item.path).readlink())
                    found[name] = _Entry("link", 0, target.hex(), target)
                elif item.is_dir() and item.path != store:
                    found[name] = _Entry("folder", stat.S_IMODE(status.st_mode), "", b"")
                    waiting.append(name + "/")
                elif item.is_file():
                    if (size := size + status.st_size) > _MOST_BYTES:
                        raise BadOption(f"{self.folder} holds over 500 MB, and snapshots are kept in memory.")
                    found[name] = self._file(name, status)
        return found

    def restore(self, snapshot: dict[str, _Entry]) -> None:
        present = self.snapshot()
        for name, entry in present.items():
            if entry.kind == "folder" and not entry.mode & stat.S_IWUSR:
                (self.folder / name).chmod(entry.mode | stat.S_IRWXU)
        for name in sorted(present, reverse=True):  # what is in a folder goes before the folder
            wanted = snapshot.get(name)
            if present[name].kind != "folder":
                if wanted != present[name]:
                    (self.folder / name).unlink()
            elif wanted is None or wanted.kind != "folder":
                shutil.rmtree(self.folder / name)
        for name, entry in sorted(snapshot.items()):
            path = self.folder / name
            if entry.kind == "folder":
                path.mkdir(exist_ok=True)
            elif entry != present.get(name):
                if entry.kind == "link":
                    path.symlink_to(os.fsdecode(entry.content))
                else:
                    path.write_bytes(entry.content)
                    path.chmod(entry.mode)
        for name, entry in snapshot.items():
            if entry.kind == "folder" and (entry != present.get(name) or not entry.mode & stat.S_IWUSR):
                (self.folder / name).chmod(entry.mode)

    def state(self) -> dict[str, str]:
        """Each file's text, by its path within the folder."""
        return {name: _text(entry) for name, entry in sorted(self.snapshot().items()) if entry.kind != "folder"}

    def fingerprint(self) -> str:
        listing = sorted((name, *entry[:3]) for name, entry in self.snapshot().items())
        return hashlib.blake2b(repr(listing).encode(errors="backslashreplace"), digest_size=16).hexdigest()

    def _file(self, name: str, status: os.stat_result) -> _Entry:
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode
        known_stamp, known = self._read.get(name, ((), None))
        if known and known_stamp == stamp:
            return known
        recent = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS
        content = (self.folder / name).read_bytes()
        entry = _Entry("file", stat.S_IMODE(status.st_mode), hashlib.sha256(content).hexdigest(), content)
        self._read[name] = (() if recent else stamp), (known if known and known == entry else entry)
        return self._read[name][1]


def _text(entry: _Entry) -> str:
    if entry.kind == "link":
        return f"<link to {os.fsdecode(entry.content)}>"
    try:
        return entry.content.decode()
    except UnicodeDecodeError:
        return f"<{len(entry.content):,} bytes, sha256 {entry.digest[:16]}>"
