"""Opens, searches and prunes what is stored: runs, and kept results."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from rich.console import RenderableType

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.capture.keeping import keep_conversation
from runtape_sdk.capture.recording import running_span
from runtape_sdk.core.errors import BadOption, UnknownReference
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Run, RunLabel, Step
from runtape_sdk.core.selection import EVERY_RUN, Moment, Selection, age_of
from runtape_sdk.core.switches import switch
from runtape_sdk.features.grep import Matches, Trail, search
from runtape_sdk.report.kinds import KINDS, ShownResult, open_data
from runtape_sdk.report.store import render_matches, render_pruning
from runtape_sdk.store.catalog import (
    Source,
    file_named,
    find_file,
    find_run,
    is_path,
    is_path_or_folder,
    read_runs,
    require_runs,
    runs_that_may_hold,
)
from runtape_sdk.store.folder import runs_folder, store_root, suite_files, suites_folder
from runtape_sdk.store.held import is_held, released_path
from runtape_sdk.store.importers.supplied import Supplied, Tools
from runtape_sdk.store.pruning import Pruning, prune_store
from runtape_sdk.store.results import ResultSummary, find_result, kept_results
from runtape_sdk.store.run_labels import add_label

_opened: WeakValueDictionary[str, Run] = WeakValueDictionary()
OneRun = Run | LiveRun | Source
Runs = OneRun | Iterable[OneRun]


def load(reference: Source | None = None, *, tools: Tools | None = None, model: str | None = None) -> Run:
    """Load the latest run, or the one with this id, prefix of an id, or path.

    The id of an OpenTelemetry trace of your own also works, if exactly one run began within it.
    """
    run = find_run(reference, Supplied.of(model, tools))
    _opened[run.id] = run
    return run


def runs(
    source: Source | None = None,
    *,
    conversation: str | int | None = None,
    where: Mapping[str, Any] | None = None,
    passed: bool | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    tools: Tools | None = None,
    model: str | None = None,
) -> list[Run]:
    """Return the runs in a folder or a file, by default the store, oldest first.

    Args:
        source: A folder or a file in any importable format.
        conversation: Only the turns of the conversation with this id.
        where: Only runs whose metadata has these values, which are compared as text.
        passed: Only runs whose latest label has this verdict.
        since: Only runs that started at or after this time, day or age, such as "2h". A time with no zone is local.
        until: Only runs that started up to this time or age, or up to the end of this day.
        tools: Tool definitions in OpenAI's or Anthropic's form, or a JSON file of them, for a log that lacks them.
        model: The model's name, for a log that lacks it. In a message log, a transcript or tau2-bench results, `tools`
            and `model` replace what the log says. Elsewhere they fill in only what is absent.
    """
    found = read_runs(source, Supplied.of(model, tools), Selection.of(conversation, where, passed, since, until))
    if source is not None:
        _opened.update({run.id: run for run in found})
    return found


def opened_runs() -> list[Run]:
    """Runs that this process has loaded and still holds, so that their span ids work outside the store too."""
    return list(_opened.values())


def one_run(given: OneRun) -> Run:
    return given if isinstance(given, Run) else given.load() if isinstance(given, LiveRun) else load(given)


def runs_in(given: Any, option: str, **supplied: Any) -> list[Run]:
    """The runs that an argument stands for: a file or a folder gives all in it. `supplied` is as for `runs`."""
    if isinstance(given, str | PathLike) and is_path_or_folder(given):
        found = runs(given, **supplied)
    elif isinstance(given, Run | LiveRun | str):
        found = [one_run(given)]
    elif isinstance(given, Iterable) and not isinstance(given, Step | dict | bytes):
        found = [run for each in given for run in runs_in(each, option, **supplied)]
    else:
        raise BadOption(f"{option} takes a run, a run's id, a path, or a list of those, not {given!r:.80}.")
    if not found:
        raise BadOption(f"There is no {'' if option == 'runs' else f'{option} '}run in {given!s:.200}.")
    return found


def selected_runs(given: Any, selection: Selection, **supplied: Any) -> list[Run]:
    """The selected runs among those that an argument stands for, by default the store's. None at all is an error."""
    if given is None:
        found = runs(**dict(selection), **supplied)
    else:
        found = list(filter(selection.matches, runs_in(given, "runs", **supplied)))
    if not found:
        raise _none_fits(selection)
    return found


def _none_fits(selection: Selection) -> UnknownReference:
    return UnknownReference(f"No run fits the selection: {selection}. `runtape-sdk ls` shows what there is.")


def label(run: OneRun, *, passed: bool | None = None, note: str | None = None) -> RunLabel:
    """Attach a verdict, a note or both to a stored run, from any process. Of several verdicts the latest counts.

    `run.labels` holds every label, and `run.passed` is the latest verdict. The note is redacted like the run. Within a
    replay, `label` does nothing.
    """
    if not isinstance(passed, bool | None) or not isinstance(note, str | None):
        raise BadOption(f"passed is True or False, and note is a text. They are {passed!r:.40} and {note!r:.40}.")
    if passed is None and not note:
        raise BadOption("A label needs a verdict (passed=, --passed or --failed), a note (note=, --note) or both.")
    given = RunLabel(passed=passed, note=redact_text(note) if note else None, time=datetime.now(UTC))
    reference = run.id if isinstance(run, Run | LiveRun) else run
    if reference == "" and switch("RUNTAPE_DISABLED", default=False):
        return given  # the run was not recorded, and the application must go on as it would have
    if (span := running_span()) and span.recording.playback and not span.recording.recovery:
        return given  # a replay has no side effects
    file = _stored_file(run)
    if file.is_relative_to(suites_folder(store_root())):
        raise BadOption("A suite replaces its runs each time, so they take no label. `runtape-sdk import` keeps one.")
    if is_held(file):
        keep_conversation(file.parent)
        file = released_path(file)
    add_label(file, given)
    return given


def _stored_file(run: OneRun) -> Path:
    if isinstance(run, LiveRun) or (isinstance(run, str) and not is_path(run)):
        return find_file(run.id if isinstance(run, LiveRun) else run)
    if not isinstance(run, Run | str | PathLike):
        raise BadOption(f"label takes a run, a run's id or its file, not {run!r:.80}.")
    found = one_run(run)
    if found.path and found.path.parent == runs_folder(store_root()) and found.path.exists():
        return found.path
    if file := file_named(found.id):
        return file
    raise UnknownReference(
        f"Run {found.id} is not in {store_root()}. Add it with `runtape-sdk import`, and label it then."
    )


class KeptResult(Result[Any]):
    """A result from the store. It has every field of its `data`, and its line of the listing is `listing`."""

    def __init__(self, listing: ResultSummary) -> None:
        super().__init__(open_data(listing))
        self.listing, self.result_id = listing, listing.id

    if TYPE_CHECKING:  # its fields are known only once it is opened

        def __getattr__(self, name: str) -> Any: ...

    def _shown(self) -> ShownResult:
        return ShownResult(self.listing, self.data)


def results(run: Run | LiveRun | Source | None = None, *, kind: str | None = None) -> list[ResultSummary]:
    """List the kept results, oldest first: all of them, or those about one run, or of one kind."""
    if kind is not None and kind not in KINDS:
        raise BadOption(f"There is no kind of result named {kind!r}. There are: {', '.join(KINDS)}.")
    run_id = None if run is None else (run if isinstance(run, Run | LiveRun) else load(run)).id
    return [each for each in kept_results() if kind in (None, each.kind) and run_id in (None, *each.run_ids)]


def load_result(reference: ResultSummary | Source | None = None) -> KeptResult:
    """Load the latest kept result, or the one with this id, prefix of an id, or path. Nothing is sent.

    The result has every field of the original, but not its methods. For `.fix()`, run `ablate` again: its samples are
    cached.
    """
    return KeptResult(reference if isinstance(reference, ResultSummary) else find_result(reference))


class GrepReport(Result[Matches], fields.Matches):
    """What `grep` found. Iterating gives a trail for each run: where the text `entered`, and what `used` it."""

    def __iter__(self) -> Iterator[Trail]:  # type: ignore[override]
        return iter(self.data.trails)

    def __len__(self) -> int:
        return len(self.data.trails)

    def __rich__(self) -> RenderableType:
        return render_matches(self.data)


def grep(
    text: str,
    runs: Runs | None = None,
    *,
    regex: bool = False,
    ignore_case: bool = False,
) -> GrepReport:
    """Find where a text or a value first entered each run, and which calls then used it. Nothing is sent.

    `runs` is a run, its id, a file, a folder or a list of those; by default, the whole store.

    JSON escapes are undone first, and any white space matches any other. A number matches by value: `34.50` finds
    `34.5`, and `1002` finds `1,002`.
    """
    return GrepReport._of(search_selected(text, runs, EVERY_RUN, regex=regex, ignore_case=ignore_case))


def search_selected(text: str, runs: Runs | None, selection: Selection, *, regex: bool, ignore_case: bool) -> Matches:
    found = search(_runs(runs, "" if regex else str(text), selection), text, regex=regex, ignore_case=ignore_case)
    if selection and not found.searched:
        raise _none_fits(selection)
    return found


def _runs(given: object, text: str, selection: Selection) -> Iterable[Run | None]:
    if given is None:
        if not suite_files(store_root()):
            require_runs()
        return runs_that_may_hold(None, text, selection)
    if isinstance(given, str | PathLike) and is_path_or_folder(given):
        return runs_that_may_hold(given, text, selection)
    return filter(selection.matches, runs_in(given, "runs"))


class PruneReport(Result[Pruning], fields.Pruning):
    """What `prune` removed, or in a dry run would remove."""

    def __rich__(self) -> RenderableType:
        return render_pruning(self.data)


def prune(
    *,
    older_than: timedelta | str | None = None,
    keep: int | None = None,
    unfinished: bool = False,
    clear_cache: bool = False,
    dry_run: bool = False,
) -> PruneReport:
    """Remove runs that were last written more than `older_than` ago, such as "30d", apart from the latest `keep`.

    Runs that have not finished stay, unless `unfinished` is true. `clear_cache` also empties the cache of samples.

    A run's attachments and labels go with it, and so does a kept result once none of its runs is left. Audits, suite
    runs, jobs and all that is outside the store are left alone.
    """
    if older_than is None and keep is None and not clear_cache:
        raise BadOption(
            "Say what to remove: older_than (--older-than 30d), keep (--keep 100) or clear_cache (--clear-cache)."
        )
    if keep is not None and (type(keep) is not int or keep < 0):
        raise BadOption(f"keep must be a whole number that is not negative, not {keep!r}.")
    age = None if older_than is None else _age(older_than)
    return PruneReport._of(prune_store(age, keep, unfinished=unfinished, cache=clear_cache, dry_run=dry_run))


def _age(given: timedelta | str) -> timedelta:
    if (age := age_of(given)) is None:
        raise BadOption(f"An age is a number with h, d or w after it, such as 30d, not {given!r}.")
    return age
