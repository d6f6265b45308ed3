"""Puts runs from elsewhere into the store, as run files like any other."""

import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from runtape_sdk.core.data import Frozen, Json, compact
from runtape_sdk.core.errors import RuntapeError, UnreadableFile
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store import names
from runtape_sdk.store.documents import lines_of, scan
from runtape_sdk.store.folder import (
    blob_folder,
    labels_file,
    make_private_folder,
    run_files,
    run_id_in,
    run_path,
    store_root,
    write_private,
)
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.importers.steps import digest
from runtape_sdk.store.importers.supplied import NO_TOOLS
from runtape_sdk.store.native import IMPORTED_FROM, MALFORMED, MISSING, PROBLEMS, is_native
from runtape_sdk.store.otlp import finished_span, spans_in
from runtape_sdk.store.packing import BLOB_REFERENCE, GrowingRequest, Packed, Packer, load_blob, store_blob
from runtape_sdk.store.run_labels import add_label, read_labels
from runtape_sdk.store.summaries import tools_called
from runtape_sdk.store.writer import RunWriter

_ONCE_STORED = {NO_TOOLS: "the tools' definitions (import the file again with --tools)"}
_LinesIn = Callable[[Path], dict[str, list[str]]]


class Imported(Frozen):
    id: str
    name: str
    outcome: Literal["added", "replaced", "already there"]
    source: Path | None
    path: Path
    model_calls: int
    tool_calls: int
    replayable: int
    """How many of the model calls can be resent as they are."""
    lacks: dict[str, int]
    """What a replay would need, and how many model calls lack it."""
    problems: tuple[str, ...]
    approximated: dict[str, int] = Field(default_factory=dict)
    """How a rebuilt request differs from the one that was sent, and in how many model calls."""


def import_runs(runs: Sequence[Run]) -> list[Imported]:
    """Stores the runs. An earlier import of one is replaced, and a run that was recorded here is never touched."""
    root = store_root()
    stored = {run_id_in(file): file for file in run_files(root)}
    arrived_ns, imported = 0, []
    lines_in = lru_cache(maxsize=1)(_lines_by_run)  # a file may hold many runs, which come one after another
    for run in runs:
        # Files are named by when they arrive, so that what was just imported is "the latest run".
        arrived_ns = max(time.time_ns(), arrived_ns + 1000)
        earlier, path = stored.get(_file_id(run)), run_path(root, _file_id(run), arrived_ns)
        outcome: Literal["added", "replaced", "already there"] = "replaced" if earlier else "added"
        if earlier and (_is_run_file(run) or not _was_imported(earlier)):
            outcome, path = "already there", earlier
        else:
            _save(run, path, earlier, lines_in)
        known = read_labels(path)[0]
        for label in run.labels:
            if label not in known:
                add_label(path, label)
        stored[_file_id(run)] = path
        imported.append(_account(run, outcome, path))
    return imported


def _file_id(run: Run) -> str:
    """Gives the run's id as it may stand in a path.

    An id comes from someone else's file, and becomes part of a path.
    """
    return run.id if run.id.isascii() and run.id.isalnum() and len(run.id) <= 64 else digest(run.id, 32)


def _is_run_file(run: Run) -> bool:
    return names.OPERATION in run.steps[0].attributes


def _was_imported(path: Path) -> bool:
    try:
        return IMPORTED_FROM in read_file(path)[0].steps[0].attributes
    except UnreadableFile:
        return False


def _save(run: Run, path: Path, earlier: Path | None, lines_in: _LinesIn) -> None:
    unfinished = path.with_suffix(".importing")  # so that an import that is stopped leaves no half of a run
    try:
        if _is_run_file(run):
            _copy(run, unfinished, lines_in)
        else:
            _write(run, unfinished)
        if earlier and labels_file(earlier).exists():
            shutil.copy(labels_file(earlier), labels_file(path))
        unfinished.replace(path)
        if earlier:
            earlier.unlink()
            labels_file(earlier).unlink(missing_ok=True)
            shutil.rmtree(blob_folder(earlier), ignore_errors=True)
    except OSError as error:
        raise RuntapeError(f"Cannot write to {store_root()}: {error.strerror or error}. Set RUNTAPE_DIR.") from error


def _lines_by_run(source: Path) -> dict[str, list[str]]:
    """The lines of one of our own files, marked as imported, under the id of each run that they hold."""
    lines = defaultdict(list)
    for _, value in lines_of(scan(source)[0]):
        with suppress(*MALFORMED):  # reported when the run was read
            if is_native(value):
                run_ids, line = {span["traceId"] for span in spans_in(value)}, compact(_marked(value, source.name))
                for run_id in run_ids:
                    lines[run_id].append(line + "\n")
    return lines


def _copy(run: Run, path: Path, lines_in: _LinesIn) -> None:
    """Copies a run from one of our own files. It keeps its lines, and with them all that a whole-run replay needs."""
    assert run.path is not None
    text = "".join(lines_in(run.path)[run.id])
    make_private_folder(path.parent)
    write_private(path, text.encode(errors="backslashreplace"), os.O_TRUNC)
    for name in set(BLOB_REFERENCE.findall(text)):
        if blob := load_blob(run.path, name):
            store_blob(path, blob)


def _marked(document: Json, source: str) -> Json:
    """Marks each span as imported.

    It must not pass for a run of the user's own, which a recovery would carry on with real tools.
    """
    mark = {"key": IMPORTED_FROM, "value": {"stringValue": source}}
    for batch in document["resourceSpans"]:
        for scope in batch.get("scopeSpans", []):
            for span in scope.get("spans", []):
                span["attributes"] = [*span.get("attributes", []), mark]
    return document


def _write(run: Run, path: Path) -> None:
    writer = RunWriter(path)
    root, *steps = run.steps
    kinds = [step.kind for step in steps]
    about: Json = {
        names.METADATA: compact(writer.clean(run.metadata)[0]),
        names.MODEL_CALLS: kinds.count("model"),
        names.TOOL_CALLS: kinds.count("tool"),
        names.TOOLS_CALLED: list(tools_called(run)),
        IMPORTED_FROM: run.path.name if run.path else "",
        PROBLEMS: list(run.problems),
    }
    # As when recording: the root's start comes first and the root itself last, which is all that a listing reads.
    _write_step(writer, run, root.model_copy(update={"finished": False}), about)
    for step in steps:
        _write_step(writer, run, step, {})
    if root.finished:
        _write_step(writer, run, root, about)


def _write_step(writer: RunWriter, run: Run, step: Step, about: Json) -> None:
    attributes = step.attributes | about
    attributes |= {names.TOOL_CALL_ID: step.call_id, names.MUTATES: step.mutates, names.NOTES: list(step.notes) or None}
    attributes |= {
        names.REDACTED: step.redacted or None,
        names.RESULT_OF[step.kind]: compact(writer.clean(step.result)[0]),
    }
    if step.kind != "model":
        attributes[names.TOOL_NAME if step.kind == "tool" else names.AGENT_NAME] = step.name
        attributes[names.ARGUMENTS_OF[step.kind]] = compact(writer.clean(step.arguments)[0])
    elif step.endpoint:
        attributes[names.REQUEST_MODEL] = step.name
        attributes[names.ENDPOINT] = step.endpoint.model_dump_json(exclude_defaults=True)
        attributes[MISSING] = [_ONCE_STORED.get(lack, lack) for lack in step.missing] or None
        if packed := _packed(writer.packer, step):
            attributes |= {names.REQUEST: compact(packed.request), names.ITEMS: compact(packed.new_items)}
    if step.finished:
        attributes[names.OPERATION] = names.OPERATIONS[step.kind]
    else:
        attributes[names.STARTED] = compact({"operation": names.OPERATIONS[step.kind], "parent": step.parent_id})
        step = step.model_copy(update={"span_id": digest(step.span_id, 16), "parent_id": step.span_id})
    writer.write(finished_span(run.id, step, {key: value for key, value in attributes.items() if value is not None}))


def _packed(packer: Packer, step: Step) -> Packed | None:
    if isinstance(step.given, GrowingRequest):
        return packer.pack_growing(step.given)
    return packer.pack(request) if isinstance(request := step.arguments, dict) else None


def _account(run: Run, outcome: Literal["added", "replaced", "already there"], path: Path) -> Imported:
    calls = [step for step in run.steps if step.kind == "model"]
    return Imported(
        id=run.id,
        name=run.name,
        outcome=outcome,
        source=run.path,
        path=path,
        model_calls=len(calls),
        tool_calls=sum(step.kind == "tool" for step in run.steps),
        replayable=sum(not step.missing for step in calls),
        lacks=Counter(lack for step in calls for lack in step.missing),
        problems=run.problems,
        approximated=Counter(how for step in calls for how in step.attributes.get(names.APPROXIMATED, ())),
    )
