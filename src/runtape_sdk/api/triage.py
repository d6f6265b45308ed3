"""`triage`, which groups many failed runs by cause, and the handle that it returns."""

from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result, keep, limited, require_count
from runtape_sdk.api.replay import Replay
from runtape_sdk.api.store import load
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import CheckLike, as_check
from runtape_sdk.core.errors import BadOption, UnknownReference
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Engine, Progress
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.transport import ModelLike, Relay
from runtape_sdk.features.ablate.options import DEFAULT_ALPHA, DEFAULT_SAMPLES, AblateOptions
from runtape_sdk.features.triage.dask import Cluster
from runtape_sdk.features.triage.results import Triaged
from runtape_sdk.store.catalog import Source, bullets, is_path_or_folder, only_match, read_paths, stored_files
from runtape_sdk.store.importers.supplied import Supplied, Tools

Failed = Run | LiveRun | Step | Source
SAMPLES_A_RUN = 60


class Triage(Result[Triaged], fields.Triaged):
    """Failed runs, grouped by cause."""

    def __init__(self, data: Triaged, points: dict[str, Point]) -> None:
        super().__init__(data)
        self._points = points

    def replay(self, run_id: str) -> Replay:
        """Return the step that was diagnosed in the run with this id or prefix, to ablate in full and then fix."""
        exact = run_id if run_id in self._points else only_match(run_id, list(self._points))
        return Replay(self._points[exact])


def triage(
    runs: Failed | Iterable[Failed] | None = None,
    check: CheckLike | None = None,
    *,
    at: str | Callable[[Run], Step | None] | None = None,
    budget: Budget | int | None = None,
    run_budget: int = DEFAULT_SAMPLES,
    alpha: float = DEFAULT_ALPHA,
    model: ModelLike | None = None,
    base_url: str | None = None,
    temperature: float | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    requests_per_minute: float | None = None,
    scheduler: object = None,
    seed: int | None = None,
    cache: bool = True,
    allow_hosted_tools: bool = False,
    tier: str | None = None,
    tools: Tools | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Triage:
    """Diagnose many failed runs under one budget, and group them by cause. Only the model is rerun.

    A cause that is found in one run is tried first in the others that contain it. Ctrl-C lets the requests in flight
    finish, for up to ten seconds, and the same call then continues from the cache.

    Args:
        runs: Runs, steps, run ids, files or folders; by default, the whole store. A step stands for itself.
        check: True of a bad reply. Without it, every run is taken to have failed, and the bad reply is that the
            recorded call happens again.
        at: The step to diagnose in each run: `"tool:NAME"` for its last call of that tool, or a function of the run
            that returns a step, or None to skip the run. By default it is the last model call whose reply `check` is
            true of. With no check, it is the last call of a tool that mutates, or else of any tool.
        budget: For the whole batch. By default it is 600 samples, and 60 more for each run.
        run_budget: The most samples for one run, cached ones included.
        alpha: Bounds the share of false confirmations over the batch.
        requests_per_minute: A steady pace for the requests. After a 429 they all wait in any case.
        scheduler: The address of a Dask cluster, or a `distributed.Client`, whose workers send the requests. A worker
            uses its own key, and only for a host that it has configured or that `base_url` names. A loopback address
            means the worker's own machine. With no worker for a minute, the batch stops as in an outage.
    """
    from runtape_sdk.features.triage.batch import RunBatch  # numpy is not loaded by an agent that only records

    require_count("run_budget", run_budget)
    options, chosen = AblateOptions(alpha, seed, temperature, dry_run), None if check is None else as_check(check)
    given, unreadable = gather(runs, Supplied.of(model if isinstance(model, str) else None, tools), "triage")
    given = _one_of_each_run(given)
    limit = limited(DEFAULT_SAMPLES + SAMPLES_A_RUN * len(given) if budget is None else budget)
    resending = Resending(model, base_url, concurrency, cache, allow_hosted_tools, tier)
    with (
        resending.engine(limit, progress, requests_per_minute) as engine,
        relay_for(model, None if dry_run else scheduler, engine) as relay,
    ):
        resender = partial(resending.resender, relay=relay)
        data, points = RunBatch(given, unreadable, at, chosen, options, run_budget, resending).triage(engine, resender)
    return keep(Triage(data, points), *(point.run for point in points.values()))


triage_async = awaitable(triage)


def gather(runs: Failed | Iterable[Failed] | None, supplied: Supplied, verb: str) -> tuple[list[Run | Step], list[str]]:
    """Read the `runs` of a batch as runs and steps, with the reason for each file that holds none."""
    if runs is None:
        runs = stored_files()[::-1]
    elif isinstance(runs, Run | LiveRun | Step | str | PathLike) or not isinstance(runs, Iterable):
        runs = [runs]
    found: list[Run | Step] = []
    paths: list[Path] = []
    for each in runs:
        if not isinstance(each, Run | LiveRun | Step | str | PathLike):
            raise BadOption(f"{verb} takes runs, steps, run ids, files and folders, not {each!r}.")
        if isinstance(each, Run | Step | LiveRun):
            found.append(each.load() if isinstance(each, LiveRun) else each)
        elif is_path_or_folder(each):
            paths.append(Path(each))
        else:
            found.append(load(each))
    from_files, unreadable = read_paths(paths, supplied)
    if not (found or from_files):
        raise UnknownReference(f"There is no run to {verb}.{bullets(unreadable)}")
    return [*found, *from_files], unreadable


def _one_of_each_run(given: list[Run | Step]) -> list[Run | Step]:
    by_run: dict[str, Run | Step] = {}
    for one in given:
        run_id = one.id if isinstance(one, Run) else run_of(one).id
        first = by_run.setdefault(run_id, one)
        if isinstance(one, Step) and isinstance(first, Step) and one.span_id != first.span_id:
            raise BadOption(f"Two steps of run {run_id} were given. A triage diagnoses one step of each run.")
    return list(by_run.values())


def relay_for(model: ModelLike | None, scheduler: object, engine: Engine) -> Relay:
    """What sends a batch's requests: this process, or with a scheduler the workers of its cluster."""
    return Relay(model) if scheduler is None else Cluster(scheduler, model, engine.abandoned)
