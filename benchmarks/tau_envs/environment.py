"""One domain's tools over its database, as an environment for patches and diffs."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .common import TRANSFER
from .database import Changes, Database, Json, Tables

Tool = Callable[..., str | None]


class TauEnvironment:
    """It starts from the fresh database. After a transfer to a human the run is over, and no tool runs."""

    def __init__(self, tables: Tables, tools: Mapping[str, Tool]) -> None:
        self._db, self._tools = Database(tables), tools
        self.transferred = False
        self._fingerprinted: Changes | None = None
        self._fingerprint: Hashable = None

    def call(self, name: str, arguments: Json) -> str | None:
        if self.transferred:
            return "Error: the run has ended"
        if name not in self._tools:
            return f"Unknown action {name}"
        try:
            result = self._tools[name](self._db, **arguments)
        except Exception as fault:  # a refusal, or a fault, whose Python text the agent gets to see
            return f"Error: {fault}"
        self.transferred = name == TRANSFER
        return result

    def snapshot(self) -> tuple[Changes, bool]:
        return self._db.changes, self.transferred

    def restore(self, snapshot: tuple[Changes, bool]) -> None:
        self._db.changes, self.transferred = snapshot

    def state(self) -> dict[str, Any]:
        return {table: self._db.current(table) for table in self._db.tables.records}

    def database_fingerprint(self) -> Hashable:
        if self._fingerprinted is not self._db.changes:
            self._fingerprinted, self._fingerprint = self._db.changes, self._db.fingerprint(self._db.changes)
        return self._fingerprint

    def fingerprint(self) -> Hashable:
        return self.database_fingerprint(), self.transferred


class DatabaseOnly:
    """An environment whose state is the database alone, so that a transfer is no write."""

    def __init__(self, whole: TauEnvironment) -> None:
        self.call, self.snapshot, self.restore = whole.call, whole.snapshot, whole.restore
        self.fingerprint = whole.database_fingerprint
