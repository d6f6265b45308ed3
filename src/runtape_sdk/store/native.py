"""Reads the run files that runtape-sdk writes."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from runtape_sdk.core.data import Json, compact, map_strings
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Deferred, Endpoint, Run, Step, StepKind
from runtape_sdk.store import names
from runtape_sdk.store.documents import Document, scan
from runtape_sdk.store.otlp import STATUS_ERROR, spans_in
from runtape_sdk.store.packing import BLOB_PREFIX, BLOB_REFERENCE, item_ranges, load_blob, unpack
from runtape_sdk.store.run_labels import read_labels
from runtape_sdk.store.text import Damaged, too_deep
from runtape_sdk.wire.formats import find_format

# Only in the files of imported runs.
IMPORTED_FROM, MISSING, PROBLEMS = "runtape.imported_from", "runtape.missing", "runtape.problems"

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_KINDS: dict[str, StepKind] = {names.OPERATIONS[kind]: kind for kind in get_args(StepKind)}


def is_native(value: Any) -> bool:
    """Whether these are our spans as we store them. Exported ones are whole, and are read like anyone else's."""
    try:
        batch = value["resourceSpans"][0]
        return bool(batch["scopeSpans"][0]["scope"]["name"] == names.SCOPE)
    except MALFORMED:
        return False


def check_version(span: Json, path: Path) -> None:
    version = span["resource"].get(names.FORMAT, names.FORMAT_VERSION)
    if version != names.FORMAT_VERSION:
        raise UnreadableFile(
            f"{path} is in run format {version}, and this runtape-sdk reads format {names.FORMAT_VERSION}. "
            "Upgrade runtape-sdk to open it."
        )


def read_native(documents: Iterable[Document], path: Path, problems: list[str]) -> list[Run]:
    traces: dict[str, _StoredRun] = {}
    damaged: list[int] = []
    for line, value in documents:
        if isinstance(value, Damaged):
            damaged.append(value.line)
            continue
        try:
            for span in spans_in(value):
                check_version(span, path)
                if span["traceId"] not in traces:
                    traces[span["traceId"]] = _StoredRun(path, damaged)
                traces[span["traceId"]].add(line, span)
        except MALFORMED as error:
            problems.append(f"line {line} is not a span ({type(error).__name__}: {error})")
            damaged.append(line)
    return [run for run_id, trace in traces.items() if (run := trace.run(str(run_id), problems))]


def read_written(path: Path, unsaved: Sequence[bytes]) -> list[Run]:
    """Reads what a writer has of a run: its file, if there is one, and the lines that the disk refused."""
    documents = scan(path)[0] if os.path.exists(path) or not unsaved else []  # noqa: PTH110 (never raises)
    return read_native([*documents, *(Document(0, json.loads(line)) for line in unsaved)], path, [])


class _StoredRun:
    def __init__(self, path: Path, damaged: list[int]) -> None:
        self.path, self.damaged = path, damaged
        self.spans: dict[str, tuple[int, Json]] = {}
        self.items: dict[int, Any] = {}
        self.lost_blobs: set[int] = set()

    def add(self, line: int, span: Json) -> None:
        attributes = span["attributes"]
        stored = attributes.pop(names.ITEMS, "{}")
        if too_deep(items := json.loads(stored)):
            raise ValueError("its messages are nested too deeply")
        for number, item in items.items():
            self.items[int(number)] = self._with_blobs(item, int(number)) if BLOB_PREFIX in stored else item
        if names.STARTED not in attributes:
            self.spans[span["spanId"]] = (line, span)
            return
        # A start record stands in for its step until the step's own span is met.
        started = json.loads(attributes.pop(names.STARTED))
        span_id = span["parentSpanId"]
        attributes[names.OPERATION] = started["operation"]
        stand_in = span | {"spanId": span_id, "parentSpanId": started.get("parent"), "endTimeUnixNano": None}
        held = self.spans[span_id][1] if span_id in self.spans else None
        begun_again = held and attributes.get(names.RECOVERY, 0) > held["attributes"].get(names.RECOVERY, 0)
        if held is None or held["endTimeUnixNano"] is None or begun_again:
            self.spans[span_id] = (line, stand_in)

    def _with_blobs(self, value: Any, item: int | None = None) -> Any:
        def resolve(text: str) -> str:
            reference = BLOB_REFERENCE.fullmatch(text)
            blob = load_blob(self.path, reference[1]) if reference else text
            if blob is None and item is not None:
                self.lost_blobs.add(item)
            return text if blob is None else blob

        return map_strings(value, resolve)

    def _content(self, attributes: Json, key: str) -> Any:
        stored = attributes.get(key, "null")
        return self._with_blobs(json.loads(stored)) if BLOB_PREFIX in stored else json.loads(stored)

    def run(self, run_id: str, problems: list[str]) -> Run | None:
        usable = sorted(self.items.keys() - self.lost_blobs)
        steps = []
        metadata: Json = {}
        for line, span in self.spans.values():
            try:
                if span["attributes"].get(names.OPERATION) in _KINDS:
                    steps.append(self._step(span, usable))
                    metadata |= self._content(span["attributes"], names.METADATA) or {}
            except MALFORMED as error:
                problems.append(f"line {line} holds a damaged span ({type(error).__name__})")
        steps.sort(key=lambda step: (step.started_ns, step.parent_id is not None))
        if not steps:
            return None
        labels, unread = read_labels(self.path)
        return Run(
            id=run_id,
            name=steps[0].name,
            steps=tuple(steps),
            metadata=metadata,
            path=self.path,
            problems=(*map(str, steps[0].attributes.get(PROBLEMS, ())), *problems, *unread),
            labels=labels,
        )

    def _step(self, span: Json, usable: list[int]) -> Step:
        attributes = span["attributes"]
        kind = _KINDS[attributes[names.OPERATION]]
        status, ended = span.get("status", {}), span["endTimeUnixNano"]
        result = self._content(attributes, names.RESULT_OF[kind])
        if any(BLOB_PREFIX in read for read in attributes.get(names.MEMORY, ())):
            attributes[names.MEMORY] = [compact(self._with_blobs(json.loads(r))) for r in attributes[names.MEMORY]]
        if kind == "model":
            specific = self._model_fields(attributes, result, usable)
        else:
            name = attributes[names.TOOL_NAME if kind == "tool" else names.AGENT_NAME]
            specific = {"name": name, "given": self._content(attributes, names.ARGUMENTS_OF[kind])}
        return Step(
            span_id=span["spanId"],
            parent_id=span.get("parentSpanId"),
            kind=kind,
            result=result,
            error=status.get("message", "error") if status.get("code") == STATUS_ERROR else None,
            started_ns=int(span["startTimeUnixNano"]),
            ended_ns=None if ended is None else int(ended),
            finished=ended is not None,
            call_id=attributes.get(names.TOOL_CALL_ID),
            mutates=attributes.get(names.MUTATES),
            redacted=attributes.get(names.REDACTED, False),
            notes=tuple(attributes.get(names.NOTES, ())),
            attributes={key: value for key, value in attributes.items() if key not in names.CONTENT},
            **specific,
        )

    def _model_fields(self, attributes: Json, response: Any, usable: list[int]) -> Json:
        endpoint = Endpoint.model_validate_json(attributes[names.ENDPOINT])
        fields: Json = {"name": attributes.get(names.REQUEST_MODEL, "model"), "endpoint": endpoint}
        if isinstance(response, dict) and (wire := find_format(endpoint.format)):
            fields |= {"reply": next(iter(wire.replies(response)), None), "usage": wire.usage(response)}
        packed = json.loads(attributes.get(names.REQUEST, "null"))
        fields["missing"] = tuple(attributes.get(MISSING, ()))
        if packed is None:
            return fields | {"missing": fields["missing"] or ("its request, which was never built",)}
        if any(bisect_left(usable, r.stop) - bisect_left(usable, r.start) != len(r) for r in item_ranges(packed)):
            lines = f" (line {' or '.join(map(str, self.damaged[:3]))})" if self.damaged else ""
            lost = f"messages from a damaged line{lines}"
            lost = f"attachments from {self.path.stem}.blobs" if self.lost_blobs else lost
            return fields | {"missing": (lost,)}
        return fields | {"given": Deferred(partial(_request, packed, self.items), partial(unpack, packed, self.items))}


def _request(packed: Json, items: dict[int, Any]) -> Any:
    return map_strings(unpack(packed, items), str)  # a copy, since steps share their messages
