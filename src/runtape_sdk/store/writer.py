"""Appends one run's spans to its file."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtape_sdk.core.data import is_blob
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.signals import from_signal_handler
from runtape_sdk.core.version import __version__
from runtape_sdk.store import names
from runtape_sdk.store.folder import make_private_folder, mark_changed, replace_file, write_private
from runtape_sdk.store.otlp import encode_line
from runtape_sdk.store.packing import Packer, store_blob

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_RESOURCE = {"service.name": "runtape-sdk", "service.version": __version__, names.FORMAT: names.FORMAT_VERSION}


def gap_mark(run_file: Path) -> Path:
    """An empty file, which even a full disk usually has room for. It says that a step could not be written."""
    return run_file.with_suffix(".gap")


class RunWriter:
    kept = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unsaved: list[bytes] | None = None
        """Given a list, it keeps there the lines that the disk refuses, for a collector."""
        self.refusal: OSError | None = None
        """Why the file could not be begun, if `unsaved` holds the whole run."""
        self.has_ended = False
        """The run's end is in the file, so an index must be told of any further line."""
        # Re-entrant, because the garbage collector can finish an abandoned stream's span at any moment.
        self.lock = threading.RLock()
        self.packer = Packer(self.clean)
        self._begun = False
        self._torn = False
        self._listed = False

    @property
    def is_in_memory(self) -> bool:
        return self.refusal is not None

    def go_on(self) -> None:
        """Append to a file that another process began, and that may end in half a line."""
        self._begun = self.has_ended = True
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            self._torn = file.read() != b"\n"
        self.packer.number_from(self.path.stat().st_size)  # above any number that the file can hold

    def clean(self, value: Any) -> tuple[Any, bool]:
        """A JSON value with its secrets replaced and its blobs moved out, and whether it held a secret."""
        blobs: dict[str, str] = {}

        def spare_blobs(text: str) -> str:
            return blobs.setdefault(text, text) if is_blob(text) else redact_text(text)

        redacted = redact_value(value, spare_blobs)
        changed = redacted != value
        if blobs:
            redacted = redact_value(redacted, lambda text: self._blob(text) if text in blobs else text)
        return redacted, changed

    def _blob(self, text: str) -> str:
        try:
            return store_blob(self.path, text)
        except OSError as error:
            if self.unsaved is None or from_signal_handler(error):
                raise
            return text

    def write(self, span: "ReadableSpan", *, durable: bool = False) -> None:
        with self.lock:
            line = encode_line(span, {} if self._begun else _RESOURCE)
            if self.is_in_memory and self.unsaved is not None:
                self.unsaved.append(line)
                return
            try:
                if self._begun:
                    # A write that failed may have left half a line, which must not spoil this one.
                    write_private(self.path, b"\n" + line if self._torn else line, durable=durable)
                else:  # it appears with its first line, so that neither a reader nor a kill meets an empty run
                    make_private_folder(self.path.parent)
                    replace_file(self.path, line, durable=durable)
            except BaseException as error:
                self._torn = self._begun
                if isinstance(error, OSError) and not from_signal_handler(error):
                    if self.unsaved is not None:
                        self.unsaved.append(line)
                        if not self._begun:
                            self.refusal = error.with_traceback(None)
                            return
                    with suppress(OSError):
                        write_private(gap_mark(self.path), b"")
                raise
            self._begun, self._torn = True, False
            if self.has_ended:
                mark_changed(self.path)
            if durable and not self._listed:
                self._listed = True
                _sync_folder(self.path.parent)


class NoWriter(RunWriter):
    """For a run that has guards and is not to be recorded: its steps are opened, and kept nowhere."""

    kept = False

    def clean(self, value: Any) -> tuple[Any, bool]:
        return None, False


def _sync_folder(folder: Path) -> None:
    """A new file outlives a power cut only once its folder has been synced too."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # not every system can open a folder
        if from_signal_handler(error):
            raise
