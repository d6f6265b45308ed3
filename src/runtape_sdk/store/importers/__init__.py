"""Reads runs from any file that we know the format of. The content decides, and never the file's name."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document, lines_of, scan
from runtape_sdk.store.importers import conversations, events, inspect_archives, inspect_logs, tau2, unsupported
from runtape_sdk.store.importers.services.tables import read_table
from runtape_sdk.store.importers.spans import holds_spans
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.traces import SpansWithoutCalls, read_span_file, read_traces
from runtape_sdk.store.importers.transcripts import claude_code, codex, gemini_cli
from runtape_sdk.store.native import is_native, read_native
from runtape_sdk.store.text import Damaged, read_available

__all__ = ["SpansWithoutCalls", "Supplied", "read_file"]


class _FileLayout(NamedTuple):
    name: str
    recognises: Callable[[list[Document]], bool]
    read: Callable[[list[Document], Path, list[str], Supplied], list[Run]]
    """It appends to the list what it cannot read."""
    without_runs: str = "it holds no model call and no tool call"


def _has_native(documents: list[Document]) -> bool:
    return any(is_native(value) for _, value in lines_of(documents))


def _read_native(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    lines = lines_of(documents)
    foreign = [each for each in lines if not is_native(each.value) and holds_spans(each.value)]
    taken = set(map(id, foreign))
    others = read_traces(foreign, path, problems, supplied) if foreign else []
    return read_native([each for each in lines if id(each) not in taken], path, problems) + others


def _has_spans(documents: list[Document]) -> bool:
    return any(holds_spans(value) for _, value in documents)


_NO_KNOWN_SPAN = "none of its spans is a model call, a tool call or an agent"
_SPAN_FILES = (
    "OTLP JSON, OpenTelemetry span dumps, the downloads of Langfuse, LangSmith, Phoenix, MLflow, Braintrust, Logfire, "
    "Jaeger and Tempo"
)
# The first that recognises a file reads it.
_LAYOUTS = (
    _FileLayout("runtape-sdk run files", _has_native, _read_native, _NO_KNOWN_SPAN),
    _FileLayout("the runtape package's files", events.recognises, events.read),
    _FileLayout(_SPAN_FILES, _has_spans, read_span_file),
    _FileLayout("Claude Code transcripts", claude_code.recognises, claude_code.read, claude_code.WITHOUT_RUNS),
    _FileLayout("Codex CLI rollouts", codex.recognises, codex.read, codex.WITHOUT_RUNS),
    _FileLayout("Gemini CLI recordings", gemini_cli.recognises, gemini_cli.read, gemini_cli.WITHOUT_RUNS),
    _FileLayout("Inspect AI logs", inspect_logs.recognises, inspect_logs.read, inspect_logs.WITHOUT_RUNS),
    _FileLayout("tau2-bench results", tau2.recognises, tau2.read, tau2.WITHOUT_RUNS),
)
# Many formats hold something like a list of messages, so this comes after those that are refused by name.
_MESSAGE_LOGS = _FileLayout(
    "the requests and message lists of OpenAI, Anthropic, Gemini, Bedrock Converse and Ollama",
    conversations.recognises,
    conversations.read,
    "no message in it is a reply of the model. Log each response beside its request",
)


def _documents_in(path: Path) -> tuple[list[Document], list[str]]:
    """The JSON values in a file, the rows of a tracing service's CSV, or an Inspect AI archive, and the damage."""
    try:
        documents, damage = scan(path)
    except UnreadableFile:
        if archived := inspect_archives.scan(path):
            return archived
        raise
    if documents and isinstance(documents[0].value, Damaged) and (rows := read_table(read_available(path)[0])):
        documents, damage = rows, [value for _, value in rows if isinstance(value, Damaged)]
    return documents, list(map(str, damage))


def read_file(path: Path, supplied: Supplied | None = None) -> list[Run]:
    """The runs in a file. One that holds none is refused, with the cause."""
    documents, problems = _documents_in(path)
    layout = next((layout for layout in _LAYOUTS if layout.recognises(documents)), None)
    if layout is None and (refusal := unsupported.refusal(path, documents)):
        raise UnreadableFile(f"{path} {refusal}")
    if layout is None and _MESSAGE_LOGS.recognises(documents):
        layout = _MESSAGE_LOGS
    if layout and (runs := layout.read(documents, path, problems, supplied or Supplied())):
        return runs
    if problems:
        raise UnreadableFile(f"{path} holds no run that can be read: {problems[0]}.")
    if layout:
        raise UnreadableFile(f"{path} holds no run that can be read: {layout.without_runs}.")
    if not documents:
        raise UnreadableFile(f"{path} is empty.")
    known = ", ".join(layout.name for layout in _LAYOUTS)
    raise UnreadableFile(f"{path} holds JSON, but no run. Known formats: {known}, and {_MESSAGE_LOGS.name}.")


def read_split_traces(paths: Sequence[Path], supplied: Supplied | None = None) -> list[Run]:
    """The traces whose spans are spread over these files, as when a collector has begun a new file."""
    documents, problems = [], []
    for path in paths:
        found, damage = _documents_in(path)
        documents += [each for each in found if holds_spans(each.value) and not is_native(each.value)]
        problems += [f"{path.name}: {each}" for each in damage]
    return read_traces(documents, paths[0], problems, supplied or Supplied())
