"""The baselines: what the same spending buys if the agent is only run again."""

from runtape_sdk.core.budget import Bill
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.engine.rerun import most_samples
from runtape_sdk.patches.findings import Retry
from runtape_sdk.patches.live import LiveAgent
from runtape_sdk.stats.exact import rate_of


def retry(live: LiveAgent, run: Run, start: Step | None, dry_run: bool) -> Retry:
    """Until the budget is spent. Before `start`, the recorded calls bring the environment to that snapshot."""
    engine, trial = live.engine, live.trial(run, start)
    budget, grades = engine.ledger.budget, list[bool]()
    engine.stage = "retrying from the snapshot" if start else "retrying from scratch"
    try:
        while not dry_run:
            grades += [result.passed for result in engine.sample([(trial, 1)])[0] if result.passed is not None]
    except Stopped:
        pass
    replays = budget.replays or 0
    most = Bill(replays=replays, samples=replays * most_samples(run) if budget.samples is None else budget.samples)
    return Retry(
        span_id=start.span_id if start else None,
        passes=rate_of(sum(grades), len(grades)),
        first_pass=grades.index(True) + 1 if True in grades else None,
        tool_calls=live.tool_calls,
        stopped=engine.stopped,
        bill=most if dry_run else engine.bill,
    )
