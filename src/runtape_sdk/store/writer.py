"""Appends one run's spans to its file."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.version import __version__
from runtape_sdk.store import names
from runtape_sdk.store.blobs import is_blob, store_blob
from runtape_sdk.store.folder import make_private_folder, write_private
from runtape_sdk.store.otlp import encode_line
from runtape_sdk.store.packing import Packer

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_RESOURCE = {"service.name": "runtape-sdk", "service.version": __version__, names.FORMAT: names.FORMAT_VERSION}


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Re-entrant, because the garbage collector can finish an abandoned stream's span at any moment.
        self.lock = threading.RLock()
        self.packer = Packer(self.clean)
        self._begun = False
        self._torn = False

    def clean(self, value: Any) -> tuple[Any, bool]:
        """A JSON value with its secrets replaced and its blobs moved out, and whether it held a secret."""
        blobs: dict[str, str] = {}

        def spare_blobs(text: str) -> str:
            return blobs.setdefault(text, text) if is_blob(text) else redact_text(text)

        redacted = redact_value(value, spare_blobs)
        changed = redacted != value
        if blobs:
            redacted = redact_value(redacted, lambda text: store_blob(self.path, text) if text in blobs else text)
        return redacted, changed

    def write(self, span: "ReadableSpan", *, durable: bool = False) -> None:
        with self.lock:
            line = encode_line(span, {} if self._begun else _RESOURCE)
            try:
                if not self._begun:
                    make_private_folder(self.path.parent)
                # A write that failed may have left half a line, which must not spoil this one.
                write_private(self.path, b"\n" + line if self._torn else line, durable=durable)
            except OSError:
                self._torn = self.path.parent.is_dir()
                raise
            self._begun, self._torn = True, False
