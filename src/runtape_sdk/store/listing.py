"""What a run file is about, from its first and last lines alone."""

import json
import mmap
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.store import names
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.native import MALFORMED, check_version
from runtape_sdk.store.otlp import STATUS_ERROR, spans_in

# Work that outlives its run, such as a stream that the caller goes on reading, is written after the root span.
_LATE_SPANS = 32


def summarise_file(path: Path) -> list[RunSummary]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            first = _span(data.readline())
            check_version(first, path)
            roots = (line for line in islice(_lines_from_end(data), _LATE_SPANS) if _is_root(line))
            root = _span(line) if (line := next(roots, None)) else None
            last = _span(next(_lines_from_end(data))) if root and root.get("status") else root
            if root and last and last["attributes"].get(names.RECOVERY) != root["attributes"].get(names.RECOVERY):
                root = None  # it failed, and a recovery has taken it up again
            return [_summary(first, root, path)]
    except (OSError, *MALFORMED):
        return [summarise(run) for run in read_file(path)]


def summarise(run: Run) -> RunSummary:
    root, kinds = run.steps[0], [step.kind for step in run.steps]
    return RunSummary(
        id=run.id,
        name=run.name,
        status="unfinished" if not root.finished else "error" if root.error else "ok",
        started_ns=root.started_ns,
        model_calls=kinds.count("model"),
        tool_calls=kinds.count("tool"),
        path=run.path,
    )


def _summary(first: Json, root: Json | None, path: Path) -> RunSummary:
    totals = root["attributes"] if root else {}
    return RunSummary(
        id=first["traceId"],
        name=first["attributes"][names.AGENT_NAME],
        status="unfinished" if not root else "error" if root.get("status", {}).get("code") == STATUS_ERROR else "ok",
        started_ns=int(first["startTimeUnixNano"]),
        model_calls=totals.get(names.MODEL_CALLS),
        tool_calls=totals.get(names.TOOL_CALLS),
        path=path,
    )


def _span(line: bytes) -> Json:
    (span,) = spans_in(json.loads(line))
    return span


def _is_root(line: bytes) -> bool:
    return b'"parentSpanId"' not in line and bool(line.strip())


def _lines_from_end(data: mmap.mmap) -> Iterator[bytes]:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end - 1) + 1
        yield data[start:end]
        end = start
