"""Tools over a SQLite database."""

import hashlib
import sqlite3
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.patches.environments.toolbox import Toolbox, Tools


class SQLiteEnvironment:
    """`database` is a connection or a file, and is really written to: give a copy of the data, not the original.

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
        self._tools = Toolbox(tools, database, ("connection", "conn", "db"))
        self._fingerprinted: tuple[Any, str] | None = None
        self._restores = 0
        try:
            self._rows("SELECT name FROM sqlite_master")
        except sqlite3.Error as error:
            raise BadOption(f"Cannot read the SQLite database: {error}.") from error

    def call(self, name: str, arguments: Json) -> Any:
        with self.connection:
            return self._tools.call(name, arguments)

    def snapshot(self) -> "_Copy":
        self.connection.commit()
        copy = _Copy()
        self.connection.backup(copy.connection)
        return copy

    def restore(self, snapshot: "_Copy") -> None:
        self.connection.rollback()
        snapshot.connection.backup(self.connection)
        self._restores += 1

    def state(self) -> dict[str, Any]:
        """Each table's rows: by primary key if it has one, and else as a list."""
        tables: dict[str, Any] = {}
        for table in self._tables():
            if not table.startswith("sqlite_"):
                columns = self._rows("SELECT name, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", table)
                rows = [dict(zip((name for name, _ in columns), row, strict=True)) for row in self._all(table)]
                keys = [name for name, place in sorted(columns, key=lambda column: column[1]) if place]
                tables[table] = {",".join(str(row[key]) for key in keys): row for row in rows} if keys else rows
        return tables

    def fingerprint(self) -> str:
        """Of the rows, not the pages, which differ with the way there. It is worked out again only after a write."""
        versions = self._rows("SELECT * FROM pragma_data_version, pragma_schema_version")
        stamp = self.connection.total_changes, versions, self._restores
        if self._fingerprinted is None or self._fingerprinted[0] != stamp:
            contents = [self._rows("SELECT sql FROM sqlite_master"), *map(self._all, self._tables())]
            self._fingerprinted = stamp, hashlib.blake2b(repr(contents).encode(), digest_size=16).hexdigest()
        return self._fingerprinted[1]

    def close(self) -> None:
        self.connection.close()

    def _tables(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")]

    def _all(self, table: str) -> list[Any]:
        return self._rows('SELECT * FROM "{}"'.format(table.replace('"', '""')))

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with closing(self.connection.cursor()) as cursor:
            cursor.row_factory = None
            return cursor.execute(query, values).fetchall()


class _Copy:
    """A database in memory, which is closed when nothing holds it."""

    def __init__(self) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)

    def __del__(self) -> None:
        self.connection.close()
