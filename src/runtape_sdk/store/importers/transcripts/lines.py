"""What the transcripts' readers share: the time of a line, and what becomes of a line that is not understood."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers.history import History
from runtape_sdk.store.importers.steps import lost_line
from runtape_sdk.store.importers.times import logged_time
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged

NO_START = "the start of the conversation, which the file does not hold"
UNKNOWN_LINE = "An earlier line is of a type that is not known, and reruns go without whatever it added."
HOSTED_TOOLS = "The provider ran tools of its own, such as web search, which reruns do not offer."
UNKNOWN_PART = "The history holds {kind!r:.40}, which is not known and is sent as it was logged."


def objects_in(documents: list[Document]) -> Iterator[Json]:
    return (value for _, value in lines_of(documents) if isinstance(value, dict))


def numbered(documents: list[Document]) -> list[Document]:
    """The lines. Where they were saved as one list, each is numbered by its place in it."""
    lines = lines_of(documents)
    return lines if lines is documents else [Document(number, each.value) for number, each in enumerate(lines, 1)]


def time_of(line: Json) -> int | None:
    return logged_time(line.get("timestamp"))


class LineProblems:
    """Reports what cannot be read in one file. An unknown type is reported once, however many lines have it."""

    def __init__(self, problems: list[str], prefix: str = "") -> None:
        self._problems, self._prefix = problems, prefix
        self._types: set[str] = set()

    def unknown(self, number: int, kind: Any) -> None:
        if (shown := f"{kind!r:.40}") not in self._types:
            self._types.add(shown)
            self._problems.append(f"{self._prefix}line {number} has the unknown type {shown}")

    def check_time(self, line: Json) -> None:
        logged_time(line.get("timestamp"), self._problems)

    def damaged(self, number: int, value: Any, error: Exception) -> None:
        if not isinstance(value, Damaged):  # those were reported when the file was scanned
            why = f"{type(error).__name__}: {error}" if isinstance(value, dict) else "it is no object"
            self._problems.append(f"{self._prefix}line {number} is not in the form of its type ({why})")

    @contextmanager
    def reading(self, number: int, value: Any, history: History) -> Iterator[None]:
        """Goes on past a line that cannot be read, which the later model calls then lack."""
        try:
            yield
            self.check_time(value)
        except MALFORMED as error:
            self.damaged(number, value, error)
            history.lack(lost_line(number))
