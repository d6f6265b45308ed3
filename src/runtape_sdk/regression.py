"""What a generated regression test calls."""

import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from runtape_sdk.api.base import require_count
from runtape_sdk.core.errors import BadOption, CannotReplay, RuntapeError
from runtape_sdk.core.importing import import_object
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY
from runtape_sdk.executors.keys import origin_of
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resending
from runtape_sdk.features.fix.regression.data_file import read_case
from runtape_sdk.features.fix.regression.run import CouldNotTell, Offline, Reruns, Retest
from runtape_sdk.features.fix.regression.session import current_session
from runtape_sdk.features.fix.regression.todays_request import todays_call
from runtape_sdk.report.terminal import visible

__all__ = ["CouldNotTell", "Reruns", "rerun"]


def rerun(
    data: str | PathLike[str],
    count: int,
    *,
    stop_above: int | None = None,
    agent: str | None = None,
    check: str | None = None,
    done: str | None = None,
    model_function: str | None = None,
    base_url: str | None = None,
    paths: Sequence[str] = (),
    concurrency: int = DEFAULT_CONCURRENCY,
    allow_hosted_tools: bool = False,
    tier: str | None = None,
    check_judge: str | None = None,
    done_judge: str | None = None,
) -> Reruns:
    """Sample the model call that a test's data file holds, and count the bad replies. No tool runs.

    Functions are named as `module:function`, and `paths` (relative to the data file) are searched for them. Sampling
    ends early once more than `stop_above` replies are bad. An empty or malformed reply is drawn again. If sampling
    cannot be finished, CouldNotTell is raised. `check_judge` and `done_judge` give the address or the function of the
    judge of a stored check.
    """
    __tracebackhide__ = True
    require_count("count", count)
    session, case = current_session(), read_case(Path(data))
    for folder in (str((Path(data).parent / path).resolve()) for path in paths):
        if folder not in sys.path:
            sys.path.insert(0, folder)
    try:
        if session.offline and not session.reuse:
            raise Offline
        named = (agent, check, done, model_function)
        run, is_bad, is_done, model = (None if name is None else import_object(name) for name in named)
        url = (session.base_url or base_url) if model is None else None
        resending = Resending(model, url, concurrency, session.reuse, allow_hosted_tools, tier)
        judges = (
            each if each is None or origin_of(each) else import_object(each) for each in (check_judge, done_judge)
        )
        retest = Retest(case, session, is_bad, is_done, resending, *judges)
        tape = case.run()
        point = (
            Point(tape, tape.steps[-1])
            if run is None
            else todays_call(case, run, Path(data).parent, offline=session.offline)
        )
        found = retest.sample(point, count, stop_above, from_agent=agent is not None)
    except Offline:
        import pytest  # only its plugin can have asked for this

        pytest.skip("--runtape-offline forbids the live requests that this test needs.")
    except RuntapeError as error:
        cause = error.__cause__ if isinstance(error, CannotReplay | BadOption) else None
        raise CouldNotTell(visible(error)) from cause
    return found.model_copy(update={"summary": visible(found.summary)})
