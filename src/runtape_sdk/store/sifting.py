"""Passes over the run files that cannot hold a text, without parsing them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runtape_sdk.core.run import Run
from runtape_sdk.store.catalog import Source, files_in, read_runs, readable_runs
from runtape_sdk.store.folder import runs_folder

_NATIVE_START = b'{"resourceSpans":['


def runs_that_may_hold(source: Source | None, text: str) -> Iterator[Run | None]:
    """One at a time, oldest first. None stands for a run that was passed over."""
    files = files_in(source)
    if len(files) < 2 or files[0].parent != runs_folder(files[0].parent.parent):
        yield from read_runs(source)
        return
    # Letters and digits are stored as they are, however often the text around them is escaped.
    # Zeros at the end are left out, since 34.50 is stored as 34.5.
    word = max((word.rstrip("0") for word in re.findall(r"[A-Za-z0-9]+", text)), key=len, default="").lower().encode()
    for file in files:
        yield from readable_runs([file]) if _may_hold(file, word) else [None]


def _may_hold(file: Path, word: bytes) -> bool:
    with suppress(OSError):
        data = file.read_bytes()
        return not data.startswith(_NATIVE_START) or word in data.lower()
    return True
