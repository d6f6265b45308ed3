"""Finds out for whom a long-lived worker is working, since it does not have the context of the run that gave it a job.

A job that comes through a queue of the standard library brings its origin along. A replay's job takes the worker into
the replay. A real run's job never takes it into that run, since a worker may batch the jobs of several users.

A job that comes in another way is guessed at. While a replay goes on, a decorated tool that a worker calls outside any
run is taken for the replay's, unless a real run's model has asked for it. If that call is not on the tape, the replay
stops and the worker gets None and a warning, since an exception could end it.
"""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.capture.playback import Halt
from runtape_sdk.capture.recording import CURRENT, REAL_RUNS, REPLAYS, Span, Within, outside_any_run, running_in
from runtape_sdk.capture.seams import Seam
from runtape_sdk.core.awaiting import AWAITING_TASK
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.store import names
from runtape_sdk.wire.claiming import Purpose

_ORIGINS = "_runtape_origins"
_BY_A_WORKER = "a worker that is outside this run sent it. Give the worker the run's context with each job"


class Job(NamedTuple):
    """What a worker last took from a queue."""

    queue: int
    origin: Span | None
    """Where it was put in. None is outside any run."""
    home: Span | None
    """The worker's own span."""
    acting: Span | None
    """The span that was made current for it."""
    is_certain: bool = True
    """False if it was put in by another worker, whose own job is not known."""


JOB: ContextVar[Job | None] = ContextVar("runtape_job", default=None)
_TAKEN: ContextVar[tuple[int, int] | None] = ContextVar("runtape_taken", default=None)
"""The queue and the item last taken. An item that is put back is a pooled resource, and no job."""
_UNKNOWN: Any = object()


def _put(wrapped: Any, queue: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    origin, origins = CURRENT.get(), vars(queue).get(_ORIGINS)
    if origin is None or not origin.is_recording:
        origin = job.origin if (job := JOB.get()) else None
        origin = _UNKNOWN if origin is None and REPLAYS and _may_serve_a_replay() else origin
    if origin is None and not origins:
        return wrapped(*args, **kwargs)
    waiting = getattr(queue, "queue", None) or getattr(queue, "_queue", None) or ()
    if not (origins and waiting):  # a queue may have been emptied behind our back
        origins = vars(queue)[_ORIGINS] = defaultdict[int, deque[Any]](deque)
        for item in waiting if isinstance(waiting, deque | list) else ():
            origins[id(item)].append(None)
    result, item = wrapped(*args, **kwargs), args[0] if args else kwargs["item"]
    is_resource = _TAKEN.get() == (id(queue), id(item)) and not isinstance(item, str | int | bytes | None)
    origins[id(item)].append(None if is_resource else origin)
    return result


def _get(wrapped: Any, queue: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    item, origins, origin = wrapped(*args, **kwargs), vars(queue).get(_ORIGINS), None
    if origins and (same := origins.get(id(item))):
        origin = same.popleft()
        if not same:
            del origins[id(item)]
    job, span = JOB.get(), CURRENT.get()
    if origin is None and span is None and job is None and not REPLAYS:
        return item
    _TAKEN.set((id(queue), id(item)))
    job = job if job and job.acting is span else None
    if origin is not None or job is None or job.queue == id(queue):
        _take(id(queue), origin, job.home if job else span)
    return item


def _take(queue: int, origin: Span | None, home: Span | None) -> None:
    is_certain, origin = origin is not _UNKNOWN, None if origin is _UNKNOWN else origin
    acting = home
    if home and home.is_recording and not _is_left_over(home):
        is_own_work = origin is None or origin.recording is home.recording or home.opened_in == running_in()
        if is_own_work or (home.recording.playback and origin and not origin.recording.playback):
            CURRENT.set(home)
            JOB.set(None)
            return
    if origin and not (_is_worker() and running_in() != _root_of(origin).opened_in):
        origin = None  # whoever started a run may read what it has left in a queue
    elif origin and origin.recording.playback:
        acting = home if home and home.recording is origin.recording else origin
    elif home and (origin or not home.recording.playback):
        guards = (origin and origin.guards) or home.guards
        acting = outside_any_run(guards) if guards else None
    CURRENT.set(acting)
    JOB.set(Job(queue, origin, home, acting, is_certain))


def _root_of(span: Span) -> Span:
    return _root_of(span.parent) if span.parent else span


def apart_from_replays(function: Callable[..., Any]) -> Callable[..., Any]:
    """For work that code outside any run hands to a thread: it is no more a replay's than that code is."""
    if not REPLAYS or _may_serve_a_replay():
        return function

    def apart(*args: Any, **kwargs: Any) -> Any:
        token = JOB.set(Job(0, None, None, None))
        try:
            return function(*args, **kwargs)
        finally:
            JOB.reset(token)

    return apart


def _is_left_over(span: Span) -> bool:
    """Whether it belongs to a replay that has ended."""
    return span.recording.playback is not None and all(root.recording is not span.recording for root in REPLAYS)


def _is_worker() -> bool:
    """False for the main program, and for the task that awaits an operation."""
    thread, task = running_in()
    if task:
        return task != AWAITING_TASK.get()
    return thread != threading.main_thread().ident


def _may_serve_a_replay() -> bool:
    """Whether code outside any run could be doing a replay's work, which reached it by means that we did not see."""
    if (job := JOB.get()) and job.is_certain:
        return False
    frame: FrameType | None = sys._getframe()
    while frame is not None:  # an operation's own checks, graders and requests are outside its replays
        module: str = frame.f_globals.get("__name__", "")
        if module.startswith("runtape_sdk.") and not module.startswith("runtape_sdk.capture."):
            return module == "runtape_sdk.executors.agent"
        frame = frame.f_back
    return _is_worker()


def _replays() -> list[Span]:
    """A recovery is left out: past its tape's end it is a real run."""
    return [root for root in list(REPLAYS) if root.recording.playback and not root.recording.recovery]


def replay_behind(name: str, arguments: Any) -> Span | None:
    """For a tool call outside any run, the root of the replay for which it may be made."""
    job = JOB.get()
    if job and job.origin and not job.origin.recording.playback:
        return None
    for root in list(REPLAYS):
        if root.recording.playback and root.recording.playback.expects(name, arguments):
            return root
    real_runs = (reference() for reference in REAL_RUNS.valuerefs())  # a copy, since other threads start runs
    if not (replays := _replays()) or any(run and name in run.asked_for for run in real_runs):
        return None
    return replays[-1] if _may_serve_a_replay() else None


def unattributed_request(what: str, purpose: Purpose = "model") -> None:
    """For a model request outside any run. It is noted in the run whose job it is, or stopped for a replay."""
    job, span = JOB.get(), CURRENT.get()
    if job and job.origin and job.origin.is_recording:
        if purpose == "model":
            note_unrecorded(job.origin, what, _BY_A_WORKER)
    elif REPLAYS and not REAL_RUNS and _may_serve_a_replay():
        for root in _replays():
            if (playback := root.recording.playback) and playback.is_offline:
                problem = (
                    f"A thread or task outside the replay was about to send a model request ({what}), perhaps for the "
                    "replayed agent, and was stopped. Give a worker the run's context with each job, and record the "
                    "run again. If the request is other work, put it in a @runtape.trace of its own."
                )
                with suppress(Halt):
                    playback.halt(CannotReplay(problem))
                raise CannotReplay(problem)
    elif span and span.recording.ended and purpose == "model":
        warn_once("late", "a model call that began after its run had ended is not recorded. Await it, or trace it.")


@contextmanager
def worker_may_go_on() -> Iterator[None]:
    """A worker that other runs share must outlive a replay's halt, so it gets an ordinary exception."""
    try:
        yield
    except Halt as halt:
        if is_borrowed():
            raise CannotReplay(str(halt)) from None
        raise


@contextmanager
def lent_to(root: Span) -> Iterator[None]:
    """Takes a worker into a replay for one call."""
    token = JOB.set(Job(0, root, None, root))
    try:
        with Within(root):
            yield
    finally:
        JOB.reset(token)


def is_borrowed() -> bool:
    """Whether this is a worker from outside a replay, at work on one of its jobs."""
    job, span = JOB.get(), CURRENT.get()
    return bool(job and span and job.acting and job.acting is not job.home and job.acting.recording is span.recording)


def note_unrecorded(span: Span, what: str, why: str) -> None:
    """Say in the log, and in the run's file, that a model request is missing from the run."""
    message = f"A model request ({what}) was not recorded: {why}."
    warn_once(("unrecorded", what, why), f"{message} It cannot be ablated or replayed.")
    span.add_to(names.UNRECORDED, what, message)


_WHAT = "jobs that a replay hands to a worker"
SEAMS = [
    # A worker may have been waiting in `get` since before these were applied. It then calls the inner method.
    *(Seam("queue", f"{kind}._put", _put, _WHAT) for kind in ("Queue", "PriorityQueue")),
    *(Seam("queue", f"{kind}._get", _get, _WHAT) for kind in ("Queue", "PriorityQueue")),
    Seam("asyncio.queues", "Queue.put_nowait", _put, _WHAT),
    Seam("asyncio.queues", "Queue.get_nowait", _get, _WHAT),
]
