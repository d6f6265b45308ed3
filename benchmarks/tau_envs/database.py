"""A JSON database that is copied on write, so that a snapshot costs nothing."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Changes = dict[tuple[str, str], str]
"""By table and id, the JSON text of each record that was written. Once made, it is never changed."""


class Tables:
    """The fresh database. One is shared by every environment of its domain, and nothing writes to it."""

    def __init__(self, folder: Path) -> None:
        self.records: dict[str, Json] = {
            file.stem: json.loads(file.read_text(encoding="utf-8")) for file in sorted(folder.glob("*.json"))
        }
        self._texts: dict[tuple[str, str], str] = {}

    def text(self, table: str, key: str) -> str | None:
        if (table, key) not in self._texts:
            if key not in self.records[table]:
                return None
            self._texts[table, key] = json.dumps(self.records[table][key])
        return self._texts[table, key]


class Refusal(Exception):
    """A tool's check failed."""


class Database:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.changes: Changes = {}

    def text(self, table: str, key: str) -> str | None:
        return self.changes.get((table, key)) or self.tables.text(table, key)

    def show(self, table: str, key: str, missing: str) -> str:
        text = self.text(table, key)
        if text is None:
            raise Refusal(missing)
        return text

    def get(self, table: str, key: str, missing: str) -> Json:
        """A copy, which counts for nothing until it is `put`."""
        return json.loads(self.show(table, key, missing))

    def put(self, table: str, key: str, record: Json) -> str:
        text = json.dumps(record)
        if text != self.text(table, key):
            self.changes = self.changes | {(table, key): text}
        return text

    def current(self, table: str) -> Json:
        """A whole table in file order, to be read only."""
        written = {key: json.loads(text) for (name, key), text in self.changes.items() if name == table}
        return self.tables.records[table] | written if written else self.tables.records[table]

    def fingerprint(self, changes: Changes) -> frozenset[tuple[str, str, str]]:
        """Equal for two sets of changes exactly when the databases that they give are equal."""
        return frozenset(
            (table, key, _canonical(text))
            for (table, key), text in changes.items()
            if _canonical(text) != _canonical(self.tables.text(table, key) or "null")
        )


@lru_cache(maxsize=20_000)
def _canonical(text: str) -> str:
    """Key order does not count, and 5.0 equals 5."""
    return json.dumps(json.loads(text, parse_float=_whole_if_it_can_be), sort_keys=True)


def _whole_if_it_can_be(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
