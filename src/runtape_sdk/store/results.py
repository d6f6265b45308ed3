"""Keeps results beside their runs, so that they can be opened again without paying again.

A file has two lines of JSON: a summary, which is all that a listing reads, and then the result's own data.
An audit has a third, its attachment, which only `repro` reads.

The id is a hash of the kind and the data, so the same result is kept once.
"""

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from runtape_sdk.core.data import Frozen, one_line, shorten
from runtape_sdk.core.errors import UnknownReference, UnreadableFile
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.run import Run
from runtape_sdk.core.switches import switch
from runtape_sdk.core.values import plain
from runtape_sdk.store.catalog import Source, by_prefix, is_path
from runtape_sdk.store.folder import make_private_folder, replace_file, runs_folder, store_root
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import decode

FORMAT, VERSION = "runtape.result", 2
"""Version 2 only adds optional fields and kinds of cause, so version 1 is read as it is."""
_LOG = logging.getLogger("runtape_sdk")
_LONGEST_HEADLINE = 240


class ResultSummary(Frozen):
    """What a listing shows of a kept result."""

    id: str = Field(pattern=r"^[0-9a-f]{16}$")
    kind: str
    verdict: str
    headline: str
    created_ns: int = Field(ge=0, lt=2**63)
    run_ids: tuple[str, ...] = ()
    span_id: str | None = None
    """The step that it is about, if it is about one."""
    sources: dict[str, str] = Field(default_factory=dict, repr=False)
    """The file of each of those runs that is not in the store."""
    path: Path = Field(repr=False)


def keeping_is_on() -> bool:
    return switch("RUNTAPE_KEEP_RESULTS", default=True)


def results_folder(root: Path | None = None) -> Path:
    return (root or store_root()) / "results"


def prepare(kind: str, verdict: str, headline: str, data: Any, runs: Sequence[Run]) -> tuple[ResultSummary, str]:
    """The summary, and the data as JSON. The id comes from the content, so the same result is kept once."""
    # Fresh replies and an environment's state never passed through the recorder, so they are redacted here.
    body = json.dumps(redact_value(plain(data)), separators=(",", ":"))
    # An audit has an id of its own. The result's id begins with it, so that either finds both.
    result_id = (getattr(data, "id", "") + hashlib.sha256(f"{kind}\n{body}".encode()).hexdigest())[:16]
    stored = runs_folder(store_root())
    summary = ResultSummary(
        id=result_id,
        kind=kind,
        verdict=verdict,
        headline=shorten(one_line(redact_text(headline)), _LONGEST_HEADLINE),
        created_ns=time.time_ns(),
        run_ids=tuple(dict.fromkeys(run.id for run in runs)),
        span_id=getattr(data, "span_id", None),
        sources={run.id: str(run.path.absolute()) for run in runs if run.path and run.path.parent != stored},
        path=results_folder() / f"{result_id}.jsonl",
    )
    return summary, body


def write_result(summary: ResultSummary, body: str, attachment: Any = None) -> str:
    head = json.dumps({"format": FORMAT, "version": VERSION} | summary.model_dump(exclude={"path"}))
    make_private_folder(summary.path.parent)
    lines = [head, body] if attachment is None else [head, body, json.dumps(attachment, separators=(",", ":"))]
    replace_file(summary.path, "".join(f"{line}\n" for line in lines).encode())
    return summary.id


def read_summary(path: Path) -> ResultSummary:
    with _reading(path), path.open("rb") as raw, decode(raw, "strict") as file:
        head = json.loads(next(filter(str.strip, file), ""))
        if head.pop("format") != FORMAT:
            raise ValueError("it names another format")
        if (version := head.pop("version")) not in (1, VERSION):
            raise UnreadableFile(
                f"{path} is in result format {version!r}, and this runtape-sdk reads format {VERSION}. "
                "Upgrade runtape-sdk to open it."
            )
        is_own = path.resolve().parent == results_folder().resolve()  # someone else's must not point at your files
        return ResultSummary(**head | ({} if is_own else {"sources": {}}), path=path)


def read_data(summary: ResultSummary, *, attachment: bool = False) -> Any:
    with _reading(summary.path), summary.path.open("rb") as raw, decode(raw, "strict") as file:
        _, body, *rest = filter(str.strip, file)
        return json.loads("".join(rest) if attachment else body)


def is_result_file(path: Path) -> bool:
    try:
        with path.open("rb") as raw, decode(raw) as file:
            return f'"{FORMAT}"' in file.readline(64)
    except OSError:
        return False


def kept_results(root: Path | None = None) -> list[ResultSummary]:
    """Lists the kept results, oldest first. A file that cannot be read is named in a warning."""
    found = []
    for path in results_folder(root).glob("*.jsonl"):
        try:
            found.append(read_summary(path))
        except UnreadableFile as error:
            _LOG.warning("Skipped: %s", error)
    return sorted(found, key=lambda summary: summary.created_ns)


def result_files(prefix: str) -> list[Path]:
    return sorted(path for path in results_folder().glob("*.jsonl") if prefix and path.stem.startswith(prefix.lower()))


def find_result(reference: Source | None) -> ResultSummary:
    """The latest result, or the one with this id, prefix of an id, or path."""
    if reference is None:
        if kept := kept_results():
            return kept[-1]
        raise UnknownReference(f"No result is kept in {store_root()}. `ablate`, `fix`, `patch` and `diff` keep theirs.")
    if is_path(reference):
        return read_summary(Path(reference).expanduser())
    if files := result_files(str(reference)):
        return read_summary(by_prefix(str(reference), {file.stem: file for file in files}, "result"))
    raise UnknownReference(f"No kept result has the id {reference!r}. List them with `runtape-sdk results`.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableFile(f"{path} cannot be read: {error.strerror}.") from error
    except MALFORMED as error:
        raise UnreadableFile(
            f"{path} is damaged, or is not a kept result. Run the experiment again: cached samples cost nothing."
        ) from error
