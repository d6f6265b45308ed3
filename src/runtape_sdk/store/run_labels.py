"""Keeps the verdicts and notes that users attach to a run, in a file beside the run's own.

The file has one line of JSON for each label, and only grows, so any number of processes may add to it.
"""

import json
import os
from datetime import datetime
from pathlib import Path

from runtape_sdk.core.errors import RuntapeError, UnreadableFile
from runtape_sdk.core.run import RunLabel
from runtape_sdk.store.folder import labels_file, mark_changed, write_private
from runtape_sdk.store.text import read_marked

FORMAT, VERSION = "runtape.label", 1


def add_label(run_file: Path, label: RunLabel) -> None:
    path = labels_file(run_file)
    line = json.dumps({"format": FORMAT, "version": VERSION} | dict(label), default=datetime.isoformat)
    try:
        held = path.read_bytes() if path.exists() else b""
        if json.detect_encoding(held) not in ("utf-8", "utf-8-sig"):
            raise UnreadableFile(f"{path} was saved as UTF-16 or UTF-32, so it cannot be added to. Save it as UTF-8.")
        # A write that failed, or an editor, may have left the last line open.
        start = "\n" if held and not held.endswith(b"\n") else ""
        write_private(path, f"{start}{line}\n".encode(), durable=True)
    except OSError as error:
        raise RuntapeError(f"Cannot write the label to {path}: {error.strerror or error}.") from error
    mark_changed(run_file)


def read_labels(run_file: Path) -> tuple[tuple[RunLabel, ...], list[str]]:
    """A run's labels in the order in which they were given, and what in their file could not be read."""
    path = labels_file(run_file)
    try:
        lines = read_marked(path).split("\n") if os.path.isfile(path) else []  # noqa: PTH113 (never raises)
    except UnreadableFile as error:
        return (), [str(error)]
    labels, problems = [], []
    for number, line in enumerate(lines, 1):
        try:
            if not line.strip():
                continue
            stored = json.loads(line)
            if stored["format"] != FORMAT:
                raise ValueError("it names another format")
            if stored["version"] == VERSION:
                labels.append(RunLabel(**{name: stored[name] for name in RunLabel.model_fields}))
            else:
                newer = f"is in label format {stored['version']!r}, and this runtape-sdk reads format {VERSION}"
                problems.append(f"line {number} of {path.name} {newer}")
        except (KeyError, TypeError, ValueError, RecursionError):
            problems.append(f"line {number} of {path.name} is not a label")
    return tuple(sorted(labels, key=lambda label: label.time)), problems  # an import may have added earlier ones
