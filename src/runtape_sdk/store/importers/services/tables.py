"""Reads a service's rows from a CSV file. A cell that holds JSON stays text, which the service's reader parses."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import MAX_LINE_LENGTH, Document
from runtape_sdk.store.importers.services import service_of
from runtape_sdk.store.text import OTHER_ENCODING, Damaged, is_all_text

_DELIMITERS = ",;\t"
_MOST_ROWS_ABOVE = 12
_LINE = re.compile(r".*\n|.+")
_TOO_LONG = "too long\n"  # one cell, so that the row is reported as damaged


def read_table(text: str) -> list[Document] | None:
    """The rows, with `Damaged` for each that is not whole. None if the text is no table of a known service."""
    limit = csv.field_size_limit(MAX_LINE_LENGTH)
    try:
        return next(filter(None, (_rows(text, delimiter) for delimiter in _DELIMITERS)), None)
    finally:
        csv.field_size_limit(limit)


def _rows(text: str, delimiter: str) -> list[Document]:
    """The rows below the header. The header is the row under which a service's reader first knows a later one."""
    lines = _lines(text, delimiter)
    head = list(islice(lines, _MOST_ROWS_ABOVE))
    for at, (_, cells) in enumerate(head):
        header = list(map(str.strip, cells))
        if any(service_of(_named(header, below)) for _, below in head[at + 1 :]):
            return [Document(line, _row(header, below, line)) for line, below in chain(head[at + 1 :], lines)]
    return []


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not blank, with the line on which it starts."""
    # Any file that is no JSON comes here, so it is not copied whole, and neither is a line that is past the limit.
    lines = (line[0] if line.end() - line.start() <= MAX_LINE_LENGTH else _TOO_LONG for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # only a cell past the limit raises it
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num - sum(cell.count("\n") for cell in cells), cells


def _named(header: list[str], cells: list[str]) -> Json:
    return {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}


def _row(header: list[str], cells: list[str], line: int) -> Json | Damaged:
    if not all(map(is_all_text, cells)):
        return Damaged(line, OTHER_ENCODING)
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        return Damaged(line, f"has {len(cells)} cells for {len(header)} columns")
    return _named(header, cells)
