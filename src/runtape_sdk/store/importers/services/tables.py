"""Reads a service's rows from a CSV file. A cell that holds JSON stays text, which the service's reader parses."""

import csv
import io
from contextlib import suppress

from runtape_sdk.store.documents import MAX_LINE_LENGTH, Document
from runtape_sdk.store.importers.services import service_of
from runtape_sdk.store.text import Damaged, is_all_text

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 10


def read_table(text: str) -> list[Document] | None:
    """The rows, with `Damaged` for each that is not whole. None if the text is no table of a known service."""
    limit = csv.field_size_limit(MAX_LINE_LENGTH)
    try:
        return next(filter(None, (_rows(text, delimiter) for delimiter in _DELIMITERS)), None)
    finally:
        csv.field_size_limit(limit)


def _rows(text: str, delimiter: str) -> list[Document]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    filled = (cells for cells in reader if any(map(str.strip, cells)))
    documents: list[Document] = []
    header: list[str] = []
    with suppress(csv.Error):
        for number, cells in enumerate(filled):
            row = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
            line = reader.line_num - sum(cell.count("\n") for cell in cells)
            if not documents and not service_of(row):
                if number > _MOST_TITLE_ROWS:
                    break
                header = list(map(str.strip, cells))
            elif not all(map(is_all_text, cells)):
                documents.append(Document(line, Damaged(line, "is not UTF-8 or UTF-16 text (save the file as UTF-8)")))
            elif any(cells[len(header) :]) or len(cells) <= max(i for i, name in enumerate(header) if name):
                documents.append(Document(line, Damaged(line, f"has {len(cells)} cells for {len(header)} columns")))
            else:
                documents.append(Document(line, row))
    return documents
