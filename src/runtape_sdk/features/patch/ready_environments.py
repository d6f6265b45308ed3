"""Ready-made environments: a user's tool functions over a folder, a SQLite database or plain Python state."""

import copy
import hashlib
import inspect
import os
import pickle
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runtape_sdk.capture.decorators import TOOL_MARK
from runtape_sdk.core.awaiting import wait_here
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.state_hash import fingerprint
from runtape_sdk.store.folder import store_root

Tool = Callable[..., Any]
Tools = Mapping[str, Tool] | Iterable[Tool]
_MOST_BYTES = 500_000_000
_CLOCK_TICK_NS = 2_000_000_000
"""On the coarsest file systems, two writes this close together may get the same time."""


class Toolbox:
    """Calls tools by name. One whose first parameter has a name in `handles` is given `resource` there."""

    def __init__(self, tools: Tools, resource: Any, handles: tuple[str, ...]) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise BadOption(f"tools must be a list of functions, or a dict of them by name, not {tools!r:.80}.")
        self._tools = dict(tools) if isinstance(tools, Mapping) else {_name_of(tool): tool for tool in tools}
        for name, tool in self._tools.items():
            if not callable(tool):
                raise BadOption(
                    f"The tool {name} must be a function, not a {type(tool).__name__}. "
                    "For a framework's tool, give the function that it was made from."
                )
        self._resource = resource
        self._handles = {name: first for name, tool in self._tools.items() if (first := _first(tool)) in handles}

    def call(self, name: str, arguments: Json) -> Any:
        """Run a tool, and return its result."""
        if name not in self._tools:
            raise LookupError(f"The environment has no tool {name}. It has: {', '.join(self._tools)}.")
        if name not in self._handles:
            return wait_here(self._tools[name](**arguments))
        # A traced tool's record holds the resource too, as it was then.
        rest = {key: value for key, value in arguments.items() if key != self._handles[name]}
        return wait_here(self._tools[name](self._resource, **rest))


def _name_of(tool: Any) -> str:
    function = getattr(tool, "func", tool)
    return str(getattr(function, TOOL_MARK, None) or getattr(function, "__name__", None) or _label(tool))


def _label(tool: Any) -> str:
    return str(getattr(tool, "name", None) or f"{tool!r:.80}")


def _first(tool: Tool) -> str | None:
    try:
        return next(iter(inspect.signature(tool).parameters), None)
    except (TypeError, ValueError):
        return None


class _FolderEntry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    mode: int
    digest: str
    content: bytes


class FolderEnvironment(Toolbox):
    """Tools over the files in `folder`, which are really written and deleted: give a copy, not the original.

    The tools may know the folder, or take it as a first parameter named `folder` or `root`. Links are saved as links
    and never followed. Snapshots are kept in memory, so the folder may hold at most 500 MB.
    Nothing confines a tool to the folder, and what it does outside is not undone.
    """

    def __init__(self, folder: str | PathLike[str], tools: Tools) -> None:
        self.folder = Path(folder).resolve()
        if not self.folder.is_dir():
            raise BadOption(f"There is no folder at {folder}.")
        if Path.home().resolve().is_relative_to(self.folder):
            raise BadOption(f"A search rewrites its folder, and {self.folder} holds your home. Give a scratch copy.")
        super().__init__(tools, self.folder, ("folder", "root"))
        self._read: dict[str, tuple[tuple[int, ...], _FolderEntry]] = {}
        self.snapshot()

    def snapshot(self) -> dict[str, _FolderEntry]:
        """Return a copy of the files. One that has not changed is not read again, and all snapshots share its bytes."""
        found: dict[str, _FolderEntry] = {}
        waiting, size, store = [""], 0, str(store_root().resolve())
        self.folder.mkdir(exist_ok=True)
        while waiting:
            prefix = waiting.pop()
            for item in sorted(os.scandir(self.folder / prefix), key=lambda item: item.name):
                name, status = prefix + item.name, item.stat(follow_symlinks=False)
                if item.is_symlink():
                    target = os.fsencode(Path(item.path).readlink())
                    found[name] = _FolderEntry("link", 0, target.hex(), target)
                elif item.is_dir() and item.path != store:
                    found[name] = _FolderEntry("folder", stat.S_IMODE(status.st_mode), "", b"")
                    waiting.append(name + "/")
                elif item.is_file():
                    if (size := size + status.st_size) > _MOST_BYTES:
                        raise BadOption(f"{self.folder} holds over 500 MB, and snapshots are kept in memory.")
                    found[name] = self._file(name, status)
        return found

    def restore(self, snapshot: dict[str, _FolderEntry]) -> None:
        """Go back to a snapshot."""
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
        """Return each file's text, by its path within the folder."""
        return {name: _text(entry) for name, entry in sorted(self.snapshot().items()) if entry.kind != "folder"}

    def fingerprint(self) -> str:
        """Return a value that is equal for equal states."""
        return str(fingerprint({name: entry[:3] for name, entry in self.snapshot().items()}))

    def _file(self, name: str, status: os.stat_result) -> _FolderEntry:
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode
        known_stamp, known = self._read.get(name, ((), None))
        if known and known_stamp == stamp:
            return known
        recent = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS
        content = (self.folder / name).read_bytes()
        entry = _FolderEntry("file", stat.S_IMODE(status.st_mode), hashlib.sha256(content).hexdigest(), content)
        self._read[name] = (() if recent else stamp), (known if known and known == entry else entry)
        return self._read[name][1]


def _text(entry: _FolderEntry) -> str:
    if entry.kind == "link":
        return f"<link to {os.fsdecode(entry.content)}>"
    try:
        return entry.content.decode()
    except UnicodeDecodeError:
        return f"<{len(entry.content):,} bytes, sha256 {entry.digest[:16]}>"


class SQLiteEnvironment(Toolbox):
    """Tools over a SQLite connection or file, which is really written to: give a copy, not the original.

    The tools may use that connection, open that file, or take a first parameter named `connection`, `conn` or `db`.
    What a tool leaves uncommitted is committed after the call, or rolled back if it raised.
    """

    def __init__(self, database: sqlite3.Connection | str | PathLike[str], tools: Tools) -> None:
        if isinstance(database, str | PathLike):
            if not Path(database).is_file():
                raise BadOption(f"There is no SQLite database at {database}.")
            database = sqlite3.connect(database, check_same_thread=False)
        if not isinstance(database, sqlite3.Connection):
            raise BadOption(f"database must be a sqlite3 connection or a file's path, not {database!r:.80}.")
        self.connection = database
        super().__init__(tools, database, ("connection", "conn", "db"))
        self._fingerprinted: tuple[Any, str] | None = None
        self._restores = 0
        try:
            self._rows("SELECT name FROM sqlite_master")
        except sqlite3.Error as error:
            raise BadOption(f"Cannot read the SQLite database: {error}.") from error

    def call(self, name: str, arguments: Json) -> Any:
        """Run a tool, and return its result."""
        with self.connection:
            return super().call(name, arguments)

    def snapshot(self) -> "_DatabaseCopy":
        """Return a copy of the present state."""
        self.connection.commit()
        copy = _DatabaseCopy()
        self.connection.backup(copy.connection)
        return copy

    def restore(self, snapshot: "_DatabaseCopy") -> None:
        """Go back to a snapshot."""
        self.connection.rollback()
        snapshot.connection.backup(self.connection)
        self._restores += 1

    def state(self) -> dict[str, Any]:
        """Return each table's rows: by primary key if it has one, and else as a list."""
        tables: dict[str, Any] = {}
        for table in self._tables():
            if not table.startswith("sqlite_"):
                columns = self._rows("SELECT name, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", table)
                rows = [dict(zip((name for name, _ in columns), row, strict=True)) for row in self._all(table)]
                keys = [name for name, place in sorted(columns, key=lambda column: column[1]) if place]
                tables[table] = {",".join(str(row[key]) for key in keys): row for row in rows} if keys else rows
        return tables

    def fingerprint(self) -> str:
        """Return a hash of the rows, since equal rows may lie in different pages. It is kept until a write."""
        versions = self._rows("SELECT * FROM pragma_data_version, pragma_schema_version")
        stamp = self.connection.total_changes, versions, self._restores
        if self._fingerprinted is None or self._fingerprinted[0] != stamp:
            contents = [self._rows("SELECT sql FROM sqlite_master"), *map(self._all, self._tables())]
            self._fingerprinted = stamp, str(fingerprint(contents))
        return self._fingerprinted[1]

    def close(self) -> None:
        """Close the connection."""
        self.connection.close()

    def _tables(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")]

    def _all(self, table: str) -> list[Any]:
        return self._rows('SELECT * FROM "{}"'.format(table.replace('"', '""')))

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with closing(self.connection.cursor()) as cursor:
            cursor.row_factory = None
            return cursor.execute(query, values).fetchall()


class _DatabaseCopy:
    """A database in memory, which is closed when nothing holds it."""

    def __init__(self) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)

    def __del__(self) -> None:
        self.connection.close()


class PythonEnvironment(Toolbox):
    """Tools over `state`: a dict, list, set or object that they change. It is restored in place.

    The tools may close over it, be its methods, or take it as a first parameter named `state`.
    """

    def __init__(self, state: Any, tools: Tools) -> None:
        if not isinstance(state, dict | list | set) and not isinstance(getattr(state, "__dict__", None), dict):
            raise BadOption(f"The state must be a dict, a list, a set or an object with attributes, not {state!r:.80}.")
        self._state = state
        super().__init__(tools, state, ("state",))
        # A tool may hold one of the state's own containers, as in `state = {"orders": ORDERS}`, so those stay too.
        self._parts = {key: part for key, part in _fields(state).items() if type(part) in (dict, list, set)}
        try:
            self.snapshot()
        except Exception as error:
            raise BadOption(
                f"The state cannot be copied ({type(error).__name__}: {error}). Keep locks, files and connections "
                "out of it, or write an environment with its own snapshot() and restore()."
            ) from error

    def snapshot(self) -> Any:
        """Return a copy of the present state."""
        contents = _contents(self._state)
        try:
            return pickle.dumps(contents)  # several times faster than deepcopy
        except (pickle.PicklingError, TypeError, AttributeError):
            return [copy.deepcopy(contents)]

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot."""
        contents = pickle.loads(snapshot) if isinstance(snapshot, bytes) else copy.deepcopy(snapshot[0])
        for key, part in self._parts.items():
            if type(contents.get(key)) is type(part):
                _refill(part, contents[key])
                contents[key] = part
        _refill(self._state if isinstance(self._state, dict | list | set) else vars(self._state), contents)

    def state(self) -> Any:
        """Return the state itself."""
        return self._state

    def fingerprint(self) -> str | None:
        """Return a value that is equal for equal states."""
        return fingerprint(_contents(self._state))


def _contents(state: Any) -> Any:
    for kind in (dict, list, set):
        if isinstance(state, kind):
            return kind(state)
    return dict(vars(state))


def _fields(state: Any) -> dict[Any, Any]:
    return {} if isinstance(state, list | set) else _contents(state)


def _refill(holder: Any, contents: Any) -> None:
    holder.clear()
    if isinstance(holder, list):
        holder.extend(contents)
    elif isinstance(holder, dict):
        for key, value in contents.items():  # not update(), which adds in a Counter
            holder[key] = value
    else:
        holder.update(contents)
