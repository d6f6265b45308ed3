"""`view`, which makes a web page of runs or a result."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.api.base import Result
from runtape_sdk.api.replay import Replay, replay
from runtape_sdk.api.store import KeptResult, load, load_result, one_run, runs
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.report.kinds import kind_of
from runtape_sdk.report.pages.sources import Sources
from runtape_sdk.store.catalog import Source, is_path_or_folder
from runtape_sdk.store.folder import replace_file
from runtape_sdk.store.results import is_result_file, result_files

Viewable = Result[Any] | Run | LiveRun | Step | Replay | Source | Sequence[Run] | None
_SHORTEST_RESULT_ID = 4


class Page:
    """A web page that needs no other file and no network. A notebook shows it."""

    def __init__(self, html: str) -> None:
        self.html = html
        """The page's source."""

    def write(self, path: str | PathLike[str]) -> Path:
        """Write the page to a file that only its owner can read, since it holds recorded prompts and results."""
        file = Path(path).expanduser()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.is_file() and file.stat().st_size and not _is_html(file):
                raise BadOption(f"{file} exists and is not a web page, so it is left alone. Choose another name.")
            if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
                file.write_bytes(self.html.encode())
            else:
                replace_file(file.resolve(), self.html.encode())
        except OSError as error:
            raise BadOption(f"The page cannot be written to {file}: {error.strerror}.") from error
        return file

    def _repr_html_(self) -> str:
        from runtape_sdk.report.pages.single import framed

        return framed(self.html)

    def __repr__(self) -> str:
        return f"<Page of {len(self.html) / 1000:,.0f} kB: .write(path) saves it>"


class Subject(NamedTuple):
    """What a reference stands for: a result, or else runs and perhaps a step."""

    runs: Sequence[Run] = ()
    step: Step | None = None
    result: Result[Any] | None = None


def view(subject: Viewable = None) -> Page:
    """Make a page of a run with its kept results, or of a result with its runs. By default, of the latest run.

    It takes a result, a run, a step, a list of runs, or the id or path of one of those. Nothing is sent.

    The page of a result includes its runs unless there are more than 20, and that of a suite includes up to 100,
    failures first. It holds whole prompts and tool results, so read it before you share it. It needs a browser from
    2024 or later.
    """
    return page_of(subject_of(subject))


def subject_of(subject: Viewable) -> Subject:
    if isinstance(subject, Result):
        if kind_of(subject.data) is None:
            raise BadOption(f"A {type(subject).__name__} has no page. Print it, or view its run.")
        return Subject(result=subject)
    if isinstance(subject, Replay | Step):
        step = subject if isinstance(subject, Step) else subject.step
        return Subject([run_of(step)], step)
    if subject is None or isinstance(subject, Run | LiveRun):
        return Subject([load() if subject is None else one_run(subject)])
    if isinstance(subject, str | PathLike):
        return _referred_to(subject)
    if isinstance(subject, list | tuple) and subject and all(isinstance(each, Run) for each in subject):
        return Subject(subject[::-1])
    raise BadOption(f"view takes a result, a run, a step, a list of runs, an id or a path, not {subject!r:.80}.")


def sources_of(subject: Subject, source: Path | None) -> Sources:
    return Sources(source, subject.result.listing if isinstance(subject.result, KeptResult) else None)


def page_of(subject: Subject, source: Path | None = None) -> Page:
    from runtape_sdk.report.pages.single import page_of_result, page_of_runs  # jinja2 loads only when it is needed

    sources = sources_of(subject, source)
    if subject.result is not None:
        return Page(page_of_result(subject.result._shown(), subject.result._about, sources, with_runs=True))
    return Page(page_of_runs(subject.runs, sources, subject.step))


def _referred_to(reference: Source) -> Subject:
    if is_path_or_folder(reference):
        if is_result_file(Path(reference).expanduser()):
            return Subject(result=load_result(Path(reference)))
        if found := runs(reference):
            return Subject(found[::-1])
        raise BadOption(f"There is no run in {reference}.")
    if len(str(reference)) >= _SHORTEST_RESULT_ID and result_files(str(reference)):
        return Subject(result=load_result(reference))
    point = replay(reference)
    return Subject([point.run], None if point.step is point.run.steps[0] else point.step)


def _is_html(file: Path) -> bool:
    with file.open("rb") as opened:
        return file.suffix.lower() in (".html", ".htm") or opened.read(15).lower() == b"<!doctype html>"
