"""`load` and `runs`."""

from weakref import WeakValueDictionary

from runtape_sdk.core.run import Run
from runtape_sdk.store.catalog import Source, find_run, read_runs
from runtape_sdk.store.importers.supplied import Supplied, Tools

_opened: WeakValueDictionary[str, Run] = WeakValueDictionary()


def load(reference: Source | None = None, *, tools: Tools | None = None, model: str | None = None) -> Run:
    """The latest run, or the one with this id, prefix of an id, or path."""
    run = find_run(reference, Supplied.of(model, tools))
    _opened[run.id] = run
    return run


def runs(source: Source | None = None, *, tools: Tools | None = None, model: str | None = None) -> list[Run]:
    """Every run in a folder or a file, by default the store, oldest first.

    `tools` (definitions, or a JSON file of them) and `model` supply what a plain log lacks for a replay.
    """
    found = read_runs(source, Supplied.of(model, tools))
    if source is not None:
        _opened.update({run.id: run for run in found})
    return found


def opened_runs() -> list[Run]:
    """Runs that this process has loaded and still holds, so that their span ids work outside the store too."""
    return list(_opened.values())
