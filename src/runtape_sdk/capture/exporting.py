"""Sends finished runs to the user's OTLP collector. Spans are made from the run's own lines, so they are redacted."""

import atexit
import os
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan

from runtape_sdk.capture.own_errors import LogErrors, warn_once
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.run import Run, Step

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

WAIT_AT_EXIT = 5.0
_MOST_WAITING = 1000
_MOST_BYTES_WAITING = 2**27  # of runs that are in memory alone
_BATCH_CHARACTERS = 2**20  # collectors refuse large bodies, and every model span holds its whole history


def collector_setting() -> str | None:
    """RUNTAPE_OTLP, if it asks for runs to be exported."""
    setting = os.environ.get("RUNTAPE_OTLP", "").strip()
    return None if setting.lower() in ("", "0", "false", "no") else setting


def export_run(path: Path, unsaved: Sequence[bytes] | None = None) -> None:
    """Queue a run's steps that have not been sent: those in its file, and those that the disk refused.

    Does nothing unless RUNTAPE_OTLP asks for it.
    """
    if (setting := collector_setting()) is None:
        return
    with LogErrors("exporting a run"):
        if sender := _sender(setting, os.getpid()):
            sender.offer(path, tuple(unsaved or ()))


def flush(timeout: float = WAIT_AT_EXIT) -> bool:
    """Wait until the runs that have ended are exported. False if some are still waiting after `timeout` seconds."""
    return all([sender.flush(timeout) for sender in _senders if sender.process == os.getpid()])  # noqa: C419


def open_exporter(address: str | None) -> "SpanExporter":
    """Without an address, and for headers and time-outs, the OTEL_EXPORTER_OTLP_* variables decide."""
    if address is not None:
        parts = urlsplit(address)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise BadOption("A collector's address starts with http or https, as in http://localhost:4318.")
        address = address if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    except ImportError:
        raise RuntapeError("Export to a collector needs an extra: pip install 'runtape-sdk[otlp]'.") from None
    return OTLPSpanExporter(address)


@cache
def _resource() -> Resource:
    resource = Resource.create()
    is_unnamed = str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service")
    return resource.merge(Resource({SERVICE_NAME: "runtape-sdk"})) if is_unnamed else resource


def spans_of(run: Run, steps: Iterable[Step]) -> Iterator[ReadableSpan]:
    from runtape_sdk.store.genai import genai_span  # with all the importers, which recording alone never needs

    return (genai_span(run, step, _resource()) for step in steps)


def send(exporter: "SpanExporter", spans: Iterable[ReadableSpan]) -> bool:
    """Whether the collector took them all."""
    return all(exporter.export(batch).name == "SUCCESS" for batch in _batches(spans))


def _batches(spans: Iterable[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    batch: list[ReadableSpan] = []
    size = 0
    for span in spans:
        values = (value if isinstance(value, tuple | list) else (value,) for value in (span.attributes or {}).values())
        length = sum(len(text) for each in values for text in each if isinstance(text, str))
        if batch and size + length > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
        batch.append(span)
        size += length
    if batch:
        yield batch


class _BackgroundExporter:
    """Exports runs on one thread, so that a slow or absent collector never holds up the agent."""

    def __init__(self, exporter: "SpanExporter") -> None:
        self.process = os.getpid()
        self._exporter = exporter
        _resource()  # it needs a thread pool, which cannot be started once Python is exiting
        import_module("runtape_sdk.store.genai")  # here, since a fork must not catch the thread within an import
        self._waiting: queue.Queue[tuple[Path, Sequence[bytes]]] = queue.Queue(_MOST_WAITING)
        self._sent: dict[Path, set[str]] = {}
        """A step can outlive its run, which is then offered again."""
        threading.Thread(target=self._work, name="runtape-sdk export", daemon=True).start()

    def offer(self, path: Path, unsaved: Sequence[bytes]) -> None:
        with self._waiting.mutex:
            held = sum(len(line) for _, lines in self._waiting.queue for line in lines) if unsaved else 0
        with suppress(queue.Full):
            if held < _MOST_BYTES_WAITING:
                return self._waiting.put_nowait((path, unsaved))
        fate = "are lost, since they could not be written either" if unsaved else "are on disk only"
        return warn_once(("export queue", fate), f"the collector is not keeping up, so some runs {fate}.")

    def flush(self, timeout: float) -> bool:
        with self._waiting.all_tasks_done:
            return self._waiting.all_tasks_done.wait_for(lambda: not self._waiting.unfinished_tasks, timeout)

    def _work(self) -> None:
        while True:
            path, unsaved = self._waiting.get()
            try:
                self._export(path, unsaved)
            except Exception as error:  # its text is left out, as it could quote a header
                warn_once(("export", type(error)), f"{type(error).__name__} while exporting {path.name}.")
            finally:
                self._waiting.task_done()

    def _export(self, path: Path, unsaved: Sequence[bytes]) -> None:
        from runtape_sdk.store.native import read_written

        sent = self._sent.setdefault(path, set())
        for oldest in list(self._sent)[:-_MOST_WAITING]:
            del self._sent[oldest]
        for run in read_written(path, unsaved):
            steps = [step for step in run.steps if step.finished and step.span_id not in sent]
            sent.update(step.span_id for step in steps)
            if not send(self._exporter, spans_of(run, steps)):
                advice = "It is still on disk, and `runtape-sdk export` sends it again."
                advice = "It could not be written either, so it is lost." if unsaved else advice
                warn_once(("export refused", advice), f"the collector did not take run {run.id[:12]}. {advice}")


_senders: list[_BackgroundExporter] = []


@cache
def _sender(setting: str, _process: int) -> _BackgroundExporter | None:
    """A forked process has none of its parent's threads, so it gets a sender of its own."""
    try:
        exporter = open_exporter(None if setting.lower() in ("1", "true", "yes") else setting)
    except (RuntapeError, ValueError) as error:
        warn_once(("export", setting), f"RUNTAPE_OTLP is set, but runs are not exported. {error}")
        return None
    _senders.append(sender := _BackgroundExporter(exporter))
    return sender


@atexit.register
def _flush_at_exit() -> None:
    if not flush():
        warn_once("export at exit", "some runs had not reached the collector. `runtape-sdk export` sends them again.")
