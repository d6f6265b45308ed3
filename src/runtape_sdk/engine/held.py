"""Looks for the history that a provider held: in the step's run, in the runs before it, and at the provider."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from runtape_sdk.capture.integrations import Reader
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import ProviderError, UnreadableFile
from runtape_sdk.core.resumed import ORIGIN
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store import blobs
from runtape_sdk.store.folder import run_files, run_id_in, store_root
from runtape_sdk.store.importers import read_file
from runtape_sdk.wire.base import Rebuilt, WireFormat
from runtape_sdk.wire.history import added_before, turns
from runtape_sdk.wire.openai_responses_history import items_before, listed_items


def rebuild(wire: WireFormat, request: Json, run: Run, step: Step) -> Rebuilt:
    """A chat service often traces each of the user's turns as a run of its own, all on one history."""
    wanted = set(wire.held_ids(request))
    if not wanted:
        return Rebuilt(request)
    found = list(takewhile(lambda other: other.span_id != step.span_id, run.steps))
    earlier = list(found)
    older, newer = (_runs_naming(wanted, paths) for paths in _files_around(run))
    while True:
        rebuilt = wire.rebuild(request, turns(earlier), added_before(step))
        if not (rebuilt.missing or rebuilt.unseen_start):
            break
        wanted.update(name for turn in turns(found) for name in wire.held_ids(turn.sent() or {}))
        # A run that began later may have overlapped this one, but mostly it is the future, so it is a last resort.
        if (other := next(older, None) or (next(newer, None) if rebuilt.missing else None)) is None:
            break
        found = [one for one in other.steps if one.started_ns < step.started_ns]
        earlier = sorted(found + earlier, key=lambda one: one.started_ns)
    if blobs.REFERENCE.search(compact(rebuilt.request)):
        return rebuilt._replace(missing=(*rebuilt.missing, "an attachment in its history"))
    return rebuilt


def _files_around(run: Run) -> tuple[list[Path], list[Path]]:
    """The run files before this run's, and those after it."""
    origin = run.metadata.get(ORIGIN)
    if isinstance(origin, dict) and "run_id" in origin:
        # A resumed run goes on from what came before its origin. Other resumed runs never reached the provider's store.
        return list(takewhile(lambda path: run_id_in(path) != origin["run_id"], run_files(store_root()))), []
    if (own := run.path) is None:
        return [], []
    paths = sorted(own.parent.glob("*.jsonl"))
    return [path for path in paths if path < own], [path for path in paths if path > own]


def _runs_naming(wanted: set[str], paths: list[Path]) -> Iterator[Run]:
    """The runs that hold one of the ids, newest first. The set may grow meanwhile."""
    for path in reversed(paths):
        with suppress(OSError, UnreadableFile):
            data = path.read_bytes()
            if any(name.encode(errors="replace") in data for name in wanted):
                yield from read_file(path)


def read_start(connection: object, conversation: str, request: Json, step: Step) -> list[Json] | None:
    """What a conversation held before recording began, or None if the provider does not say."""
    if isinstance(connection, Reader):
        with suppress(ProviderError):
            return items_before(listed_items(connection.read, conversation), request, step.result or {})
    return None
