"""An index of the store's runs in SQLite, so that a listing or a look-up does not read every run file.

The files are the truth, and the index holds nothing that they lack. The recorder never opens it. Whoever asks it a
question first brings it up to date, and learns of a change in one of four ways:

- A file that was added, deleted or replaced changes the folder's time, and the folder is then listed.
- A run that has not finished, or could not be read, is looked at every time.
- Whoever adds to a finished run or to its labels leaves a mark (`mark_changed`).
- The file of each run that is about to be returned is looked at, which finds an edit that was made in place.

A file is read only under the database's write lock, so of several processes the last to write has read last.

Deleting `index/` is always safe. A store other than RUNTAPE_DIR is read file by file, and nothing is written to it.
"""

import hashlib
import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import RunSummary
from runtape_sdk.core.selection import LATEST_NS, Selection, value_text
from runtape_sdk.store.folder import (
    LABELS_SUFFIX,
    RUN_SUFFIX,
    FileStamp,
    index_folder,
    make_private_folder,
    marks_folder,
    runs_folder,
    stamp_of,
    write_private,
)
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.summaries import summarise, summarise_file

T = TypeVar("T")

FILE_NAME = "runs-1.sqlite"
"""The number changes with the tables or with what a summary holds. An index is built anew, and never migrated."""
_LOG = logging.getLogger("runtape_sdk")
_BATCH = 200  # files read under one lock: about a tenth of a second, for which another process waits
_MANY_FILES = 2000  # reading this many takes long enough to deserve a word
_COMMON = 1000  # a term that so many runs have is not counted further
_SETTLED_NS, _SETTLED_COARSE_NS = 5 * 10**7, 2 * 10**9  # two changes within a file system's tick share a time
_LAST_NAME = b"\xff" * 256

# A term is the hash of a fact about a run, such as a tool that it called. Names are bytes, as the folder has them.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS folder (stamp TEXT);
CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, inodes INTEGER, stamp TEXT, unsettled INTEGER, problem TEXT
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS runs (
    name BLOB REFERENCES files ON DELETE CASCADE, position INTEGER,
    started INTEGER, conversation INTEGER, agent TEXT, summary TEXT
);
CREATE TABLE IF NOT EXISTS terms (
    term INTEGER, name BLOB REFERENCES files ON DELETE CASCADE, position INTEGER, PRIMARY KEY (term, name, position)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unsettled_files ON files (name) WHERE unsettled;
CREATE INDEX IF NOT EXISTS runs_in_order ON runs (name, position, started);
CREATE INDEX IF NOT EXISTS turns ON runs (conversation, started, name, position) WHERE conversation IS NOT NULL;
CREATE INDEX IF NOT EXISTS agents ON runs (agent);
CREATE INDEX IF NOT EXISTS terms_of_files ON terms (name);
PRAGMA user_version = 1;
COMMIT;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, None)
_FAILURES = (OSError, sqlite3.Error, json.JSONDecodeError, ValidationError)


def ask_index(root: Path, question: Callable[["RunIndex"], T]) -> T:
    """Answer a question from a store's index. A damaged one is built anew, and one that is read-only, in memory."""
    path = index_folder(root) / FILE_NAME
    for _ in range(2 if os.path.isdir(runs_folder(root)) else 0):  # noqa: PTH112 (never raises)
        try:
            with closing(_open(path)) as database:
                return question(RunIndex(root, database))
        except _FAILURES as error:
            code = getattr(error, "sqlite_errorcode", None)
            if isinstance(error, OSError) or (code and code & 0xFF) not in _DAMAGE:
                break
            with suppress(OSError):
                path.unlink()
    with suppress(*_FAILURES), closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as stored:
            stored.execute("BEGIN").execute("SELECT * FROM folder")  # `backup` would wait on a lock for ever
            stored.backup(copy)
        return question(RunIndex(root, copy, is_kept=False))
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
        return question(RunIndex(root, empty, is_kept=False))


def _open(path: Path) -> sqlite3.Connection:
    if not marks_folder(path.parent.parent).exists():
        path.unlink(missing_ok=True)  # without that folder, nobody could tell it of a change
        make_private_folder(path.parent)
        make_private_folder(marks_folder(path.parent.parent))
    if not path.exists():  # closing a descriptor would drop the locks of this process's other connections
        write_private(path, b"")
    return sqlite3.connect(path, timeout=30, isolation_level=None)


class RunIndex:
    """A store's index, brought up to date. `is_kept` is false for one in memory, which leaves the marks to others."""

    def __init__(self, root: Path, database: sqlite3.Connection, *, is_kept: bool = True) -> None:
        self._root, self._folder, self._database, self._is_kept = root, runs_folder(root), database, is_kept
        database.execute("PRAGMA foreign_keys = ON")
        database.execute("PRAGMA secure_delete = ON")  # a run that is pruned leaves no text behind
        if not self._value("PRAGMA user_version"):
            database.executescript(_SCHEMA)
        self._follow_folder()
        self._follow_marks()
        self._update(self._column("SELECT name FROM files WHERE unsettled"))

    def problems(self) -> list[str]:
        """Why each file that holds no run could not be read."""
        return list(map(json.loads, self._column("SELECT problem FROM files WHERE unsettled AND problem IS NOT NULL")))

    def count(self, selection: Selection) -> int:
        tables, _, values = self._query(selection)
        return int(self._value(f"SELECT count(*) FROM {tables}", *values))

    def summaries(self, selection: Selection, limit: int | None = None) -> list[RunSummary]:
        """The selected runs, or the latest `limit` of them, oldest first."""
        tables, order, values = self._query(selection)
        statement = f"SELECT r.name, r.position, r.started, r.conversation, r.summary FROM {tables} ORDER BY {order}"
        statement += f" LIMIT {min(limit or -1, LATEST_NS)}"
        rows = self._database.execute(statement, values).fetchall()
        if self._update({row[0] for row in rows}):
            rows = self._database.execute(statement, values).fetchall()
        turns = self._turns(rows)
        return [
            RunSummary.model_validate(json.loads(row[4]) | {"path": self._path(row[0]), "turn": turns.get(row[:2])})
            for row in reversed(rows)
        ]

    def agent_names(self) -> list[str]:
        return sorted(map(json.loads, self._column("SELECT DISTINCT agent FROM runs")))

    def files_within(self, trace_id: str) -> list[Path]:
        """The files of the runs that began within one of the application's own traces."""
        names = self._column("SELECT DISTINCT name FROM terms WHERE term = ?", _term("trace", trace_id))
        return list(map(self._path, names))

    def unfinished_files(self) -> list[Path]:
        names = self._column("SELECT name FROM files WHERE unsettled AND problem IS NULL ORDER BY name")
        return list(map(self._path, names))

    def latest_calling(self, tool: str, before: Path | None = None) -> Path | None:
        """The latest file in which this tool ran or was asked for. Later ones that list no tools are parsed, once."""
        latest = "SELECT name FROM terms WHERE term = ? AND name > ? AND name < ? ORDER BY name DESC LIMIT ?"
        end, count = os.fsencode(before.name) if before else _LAST_NAME, 1
        while True:
            found = self._value(latest, _term("tool", tool), b"", end, 1)
            unknown = self._column(latest, _term("tools unknown"), found or b"", end, count)
            if not unknown:
                return self._path(found) if found else None
            self._update(unknown, whole=True)
            count = min(2 * count, _BATCH)

    def _query(self, selection: Selection) -> tuple[str, str, list[int]]:
        """The tables and conditions that give a selection's runs, their order from the latest, and the values."""
        wanted = [[_term("metadata", key, text) for text in texts] for key, texts in selection.metadata_texts.items()]
        wanted += [] if selection.passed is None else [[_term("passed", selection.passed)]]
        wanted.sort(key=self._frequency)
        tables, order = "runs r", "r.name DESC, r.position DESC"
        conditions: list[tuple[str, list[int]]] = []
        if selection.conversation is not None:
            conditions.append(("r.conversation IN ({})", [_term(each) for each in selection.conversation_ids]))
            order = f"r.started DESC, {order}"
        elif wanted:  # the rarest term leads, and its rows are in order already
            tables, order = "terms t CROSS JOIN runs r USING (name, position)", "t.name DESC, t.position DESC"
            conditions.append(("t.term IN ({})", wanted.pop(0)))
        has_term = "EXISTS (SELECT 1 FROM terms WHERE term IN ({}) AND name = r.name AND position = r.position)"
        conditions += [(has_term, terms) for terms in wanted]
        if selection.since or selection.until:
            times = selection.started_ns
            conditions += [("r.started >= {}", [max(times.start, 1)]), ("r.started < {}", [times.stop])]
        where = " AND ".join(condition.format(_holes(values)) for condition, values in conditions) or "1"
        return f"{tables} WHERE {where}", order, [value for _, values in conditions for value in values]

    def _frequency(self, terms: list[int]) -> int:
        matching = f"SELECT 1 FROM terms WHERE term IN ({_holes(terms)}) LIMIT {_COMMON}"
        return int(self._value(f"SELECT count(*) FROM ({matching})", *terms))

    def _turns(self, rows: list[Any]) -> dict[tuple[bytes, int], int]:
        """Each run's place in its conversation, by its file and its position in that."""
        starts: dict[int, list[int]] = {}
        for _, _, started, conversation, _ in rows:
            if conversation is not None:
                starts.setdefault(conversation, []).append(started)
        among = "FROM runs WHERE conversation = ? AND started"
        turns = {}
        for conversation, times in starts.items():
            earlier = self._value(f"SELECT count(*) {among} < ?", conversation, min(times))
            shown = f"SELECT name, position {among} BETWEEN ? AND ? ORDER BY started, name, position"
            for turn, run in enumerate(self._database.execute(shown, (conversation, min(times), max(times))), 1):
                turns[run] = earlier + turn
        return turns

    def _follow_folder(self) -> None:
        now = time.time_ns()
        try:
            status = self._folder.stat()
            stamp = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
            if stamp == self._value("SELECT stamp FROM folder"):
                return
            listed = _inodes_in(self._folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise UnreadableFile(f"Cannot list {self._folder}: {error.strerror or error}.") from error
        known = dict(self._database.execute("SELECT name, inodes FROM files"))
        changed = [name for name, inodes in listed.items() if known.pop(name, None) != inodes]
        changed = sorted([*changed, *known])  # those that are left are gone
        if len(changed) > _MANY_FILES:
            why = "once" if self._is_kept else f"each time, since {index_folder(self._root)} cannot be written"
            _LOG.warning("Indexing %s run files. That is done %s.", f"{len(changed):,}", why)
        self._update(changed)
        changed_ns = status.st_ctime_ns if os.name == "posix" else status.st_mtime_ns
        if now - changed_ns > (_SETTLED_NS if changed_ns % 10**9 else _SETTLED_COARSE_NS):
            with self._writing():
                self._database.execute("DELETE FROM folder")
                self._database.execute("INSERT INTO folder VALUES (?)", (stamp,))

    def _follow_marks(self) -> None:
        marks: list[Path] = []
        with suppress(OSError):
            marks = list(marks_folder(self._root).glob(f"*{RUN_SUFFIX}"))
        names = [os.fsencode(mark.name) for mark in marks]
        self._update(names)
        if self._is_kept:
            for mark in marks:
                mark.unlink(missing_ok=True)
            self._update(names)  # a file may have grown again, under the mark that has just gone

    def _update(self, names: Iterable[bytes], *, whole: bool = False) -> bool:
        """Read again those of these files that have changed, or with `whole` parse them all. False if none was."""
        stale = (name for name in names if whole or self._is_stale(name, stamp_of(self._path(name))))
        updated = False
        while batch := list(islice(stale, _BATCH)):
            updated = True
            with self._writing():
                for name in batch:
                    stamp = stamp_of(self._path(name))  # before the read, so that a later write shows as a change
                    if whole or self._is_stale(name, stamp):  # else another process was quicker
                        self._database.execute("DELETE FROM files WHERE name = ?", (name,))
                        if stamp:
                            self._insert(name, stamp, whole)
        return updated

    def _is_stale(self, name: bytes, stamp: FileStamp | None) -> bool:
        return bool(self._value("SELECT stamp FROM files WHERE name = ?", name) != (stamp and stamp.state))

    def _insert(self, name: bytes, stamp: FileStamp, whole: bool) -> None:
        path, problem = self._path(name), None
        try:
            found = list(map(summarise, read_file(path))) if whole else summarise_file(path)
        except UnreadableFile as error:
            found, problem = [], json.dumps(str(error))
        unsettled = problem is not None or any(run.status == "unfinished" for run in found)
        file = (name, stamp.inodes & LATEST_NS, stamp.state, unsettled, problem)
        self._database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", file)
        for position, run in enumerate(found):
            summary = json.dumps(run.model_dump(exclude={"path", "passed"}, exclude_defaults=True), default=str)
            conversation = None if run.conversation is None else _term(run.conversation)
            started = min(max(run.started_ns, 0), LATEST_NS - 1)
            row = (name, position, started, conversation, json.dumps(run.name), summary)
            self._database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)
            terms = [(term, name, position) for term in _terms_of(run)]
            self._database.executemany("INSERT INTO terms VALUES (?, ?, ?)", terms)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def _path(self, name: bytes) -> Path:
        return self._folder / os.fsdecode(name)

    def _column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self._database.execute(statement, values)]

    def _value(self, statement: str, *values: object) -> Any:
        return next(iter(self._column(statement, *values)), None)


def _inodes_in(folder: Path) -> dict[bytes, int]:
    """Each run file's `FileStamp.inodes`, which a listing gives without a look at any file."""
    run, labels = RUN_SUFFIX.encode(), LABELS_SUFFIX.encode()
    with os.scandir(os.fsencode(folder)) as entries:
        listed = {entry.name: entry.inode() & LATEST_NS for entry in entries}
    for name in [name for name in listed if not name.endswith(run)]:
        inode = listed.pop(name)
        if name.endswith(labels) and (owner := name.removesuffix(labels) + run) in listed:
            listed[owner] ^= inode
    return listed


def _terms_of(run: RunSummary) -> set[int]:
    terms = {_term("metadata", key, value_text(value)) for key, value in run.metadata.items()}
    terms |= {_term("tools unknown")} if run.tools is None else {_term("tool", tool) for tool in run.tools}
    terms |= set() if run.passed is None else {_term("passed", run.passed)}
    return terms | (set() if run.enclosing_trace is None else {_term("trace", run.enclosing_trace)})


def _term(*fact: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(fact).encode(), digest_size=8).digest(), signed=True)


def _holes(values: list[int]) -> str:
    return ", ".join("?" * len(values))
