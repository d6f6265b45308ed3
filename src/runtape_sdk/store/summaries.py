"""Says in brief what a run is about, for a listing, without parsing all of its file."""

import json
import mmap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from runtape_sdk.core.conversation import CONVERSATION_ID, conversation_in
from runtape_sdk.core.data import Json, compact, get_at, one_line, shorten
from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.store import names
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.native import MALFORMED, check_version
from runtape_sdk.store.otlp import STATUS_ERROR, spans_in
from runtape_sdk.store.packing import unpack
from runtape_sdk.store.run_labels import read_labels
from runtape_sdk.wire.formats import find_format

# Work that outlives its run, such as a stream that the caller goes on reading, is written after the root span.
_LATE_SPANS = 32
_LONGEST_INPUT = 200
_MESSAGE_NAMES = ("message", "text", "content", "question", "query", "prompt", "input", "user_input", "task")


def summarise(run: Run) -> RunSummary:
    root, kinds = run.steps[0], [step.kind for step in run.steps]
    call = next((step for step in run.steps if step.kind == "model" and step.endpoint), None)
    said = _message_in(root.arguments, run.conversation)
    if said is None and call and call.endpoint:
        said = _last_user_text(call.endpoint.format, call.arguments)
    return RunSummary(
        id=run.id,
        name=run.name,
        status="unfinished" if not root.finished else "error" if root.error else "ok",
        started_ns=root.started_ns,
        model_calls=kinds.count("model"),
        tool_calls=kinds.count("tool"),
        path=run.path,
        conversation=run.conversation,
        input=_brief(said, root.arguments),
        metadata=run.metadata,
        labels=run.labels,
        enclosing_trace=_enclosing_trace(root.attributes),
        tools=tools_called(run),
    )


def tools_called(run: Run) -> tuple[str, ...]:
    """The names of the tools that ran or that a model asked for."""
    asked = {call.name for step in run.steps if step.reply for call in step.reply.calls}
    return tuple(sorted(asked | {step.name for step in run.steps if step.kind == "tool"}))


def summarise_file(path: Path) -> list[RunSummary]:
    """What a file's runs are about. Of a run file as we wrote it, only a few lines are parsed."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return [_summary(data, path)]
    except (OSError, *MALFORMED):
        return [summarise(run) for run in read_file(path)]


def _summary(data: mmap.mmap, path: Path) -> RunSummary:
    first = _span(data.readline())
    check_version(first, path)
    name, begun = first["attributes"][names.AGENT_NAME], first["attributes"]
    root, is_last = _root(data)
    totals = root["attributes"] if root else {}
    metadata = _metadata(data)
    # A framework names the conversation after the run has begun, and a run that never ended has it further down.
    named = totals or next(_spans_with(data, CONVERSATION_ID), first)["attributes"]
    conversation = conversation_in(named, metadata)
    arguments = json.loads(begun.get(names.ARGUMENTS, "null"))
    said = _message_in(arguments, conversation)
    is_complete = is_last and names.TOOLS_CALLED in totals and names.RECOVERY not in totals
    return RunSummary(
        id=first["traceId"],
        name=name,
        status="unfinished" if not root else "error" if root.get("status", {}).get("code") == STATUS_ERROR else "ok",
        started_ns=int(first["startTimeUnixNano"]),
        model_calls=totals.get(names.MODEL_CALLS),
        tool_calls=totals.get(names.TOOL_CALLS),
        path=path,
        conversation=conversation,
        input=_brief(_first_question(data) if said is None else said, arguments),
        metadata=metadata,
        labels=read_labels(path)[0],
        enclosing_trace=_enclosing_trace(begun | totals),
        tools=totals[names.TOOLS_CALLED] if is_complete else None,
    )


def _root(data: mmap.mmap) -> tuple[Json | None, bool]:
    """The run's own span, if it has ended, and whether nothing was written after it."""
    lines = islice(_lines_from_end(data), _LATE_SPANS)
    late, line = next(((i, line) for i, line in enumerate(lines) if _is_root(line)), (0, None))
    if line is None:
        return None, False
    root = _span(line)
    if late and root.get("status"):
        last = _span(next(_lines_from_end(data)))
        if last["attributes"].get(names.RECOVERY) != root["attributes"].get(names.RECOVERY):
            return None, False  # it failed, and a recovery has taken it up again
    return root, not late


def _metadata(data: mmap.mmap) -> Json:
    """That of every agent step, as the step was last written."""
    by_step = {
        span["parentSpanId" if names.STARTED in span["attributes"] else "spanId"]: span["attributes"][names.METADATA]
        for span in sorted(_spans_with(data, names.METADATA), key=lambda span: int(span["startTimeUnixNano"]))
    }
    return {key: value for stored in by_step.values() for key, value in (json.loads(stored) or {}).items()}


def _enclosing_trace(attributes: Json) -> str | None:
    return found if isinstance(found := attributes.get(names.ENCLOSING_TRACE), str) else None


def _first_question(data: mmap.mmap) -> str | None:
    with suppress(StopIteration, *MALFORMED):
        attributes = next(_spans_with(data, names.REQUEST))["attributes"]
        items = {int(number): item for number, item in json.loads(attributes.get(names.ITEMS, "{}")).items()}
        request = unpack(json.loads(attributes[names.REQUEST]), items)
        return _last_user_text(json.loads(attributes[names.ENDPOINT])["format"], request)
    return None


def _last_user_text(format_name: str, request: Any) -> str | None:
    wire = find_format(format_name)
    with suppress(*MALFORMED):  # the run is listed all the same
        slots = wire.slots(request) if wire and isinstance(request, dict) else ()
        texts = [get_at(request, slot.path) for slot in slots if slot.role == "user" and slot.form == "text"]
        return next((text for text in reversed(texts) if isinstance(text, str)), None)
    return None


def _message_in(arguments: Any, conversation: str | None) -> str | None:
    """The argument that is most like what a user said: the last with such a name, or else the last of many words."""
    texts = [(name, text) for name, text in _texts(arguments, "") if text.strip() and text != conversation]
    likely = [text for name, text in texts if name in _MESSAGE_NAMES] or [text for _, text in texts if " " in text]
    return likely[-1] if likely else None


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _texts(item, key)


def _brief(said: str | None, arguments: Any) -> str:
    text = said or (compact(arguments) if arguments else "")
    return shorten(one_line(text[: 4 * _LONGEST_INPUT]), _LONGEST_INPUT)


def _spans_with(data: mmap.mmap, attribute: str) -> Iterator[Json]:
    """Within recorded text a quotation mark is escaped, so only a real attribute is found."""
    key, end = f'{{"key":"{attribute}"'.encode(), 0
    while (at := data.find(key, end)) >= 0:
        end = data.find(b"\n", at) % (len(data) + 1)
        yield _span(data[data.rfind(b"\n", 0, at) + 1 : end])


@lru_cache(maxsize=4)  # a run's first and last lines are each met more than once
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
