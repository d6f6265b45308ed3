"""Tasks that are not run, and what running them would cost."""

from collections.abc import Sequence
from statistics import fmean

from runtape_sdk.core.budget import Bill, Budget
from runtape_sdk.harness.results import TaskResult
from runtape_sdk.harness.stored import Baseline
from runtape_sdk.harness.tasks import Task, live_of, model_kind


def skipped(task: Task, why: str) -> TaskResult:
    return TaskResult(name=task.name, model=model_kind(task), status="skipped", detail=why)


def estimate(tasks: Sequence[Task], baseline: Baseline, limit: Budget) -> tuple[Bill, dict[str, tuple[str, ...]]]:
    """From the baseline, since only a run shows how long an agent goes on. It also gives a note for each live task."""
    replays, notes = 0, dict[str, tuple[str, ...]]()
    for task in tasks:
        if not (live := live_of(task)):
            continue
        old = baseline.tasks.get(task.name)
        count = live.repeats if model_kind(task) == "live" else 0
        replays += count
        cost = "Their cost is not known until they are in a baseline." if count else ""
        if old and count:
            cost = f"By the baseline, about {count * fmean(run.tokens for run in old.runs):,.0f} tokens"
            prices = [run.money for run in old.runs if run.money is not None]
            cost += f" and ${count * fmean(prices):.4f}." if prices else "."
        more = "Each cell of its sweep is one more live run." if task.sweep else ""
        sentences = (f"{count} live runs.", cost, more, f"The suite stops at {limit}.")
        notes[task.name] = (" ".join(filter(None, sentences)),)
    return Bill(replays=replays), notes
