"""Runs a suite of tasks, from Python or as pytest tests."""

from collections.abc import Callable, Collection
from pathlib import Path

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result, keep, limited
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget
from runtape_sdk.engine.engine import Progress
from runtape_sdk.features.fix.regression.session import current_session
from runtape_sdk.features.suite.baseline import Margins, read_baseline, write_text
from runtape_sdk.features.suite.results import SuiteResult
from runtape_sdk.features.suite.runner import SuiteOptions, run_tasks
from runtape_sdk.features.suite.tasks import Suite, SuiteSource, live_of, load_suite
from runtape_sdk.report.suite import junit_xml, markdown

DEFAULT_SAMPLES = 500


class SuiteReport(Result[SuiteResult], fields.SuiteResult):
    """A suite's results. `verdict` is the gate's: "passed", "failed" or "inconclusive"."""

    def write_junit(self, path: str | Path) -> None:
        """Write the result to a file as JUnit XML, with a test case for each task."""
        write_text(Path(path), junit_xml(self.data))

    def write_markdown(self, path: str | Path) -> None:
        """Write a Markdown summary to a file, as for a pull request."""
        write_text(Path(path), markdown(self.data))


def run_suite(
    source: SuiteSource | Suite,
    *,
    baseline: str | Path | None = None,
    update_baseline: bool = False,
    only: Collection[str] = (),
    sweep: bool = False,
    offline: bool = False,
    budget: Budget | int | None = None,
    cost_margin: float = 0.1,
    latency_margin: float | None = None,
    alpha: float = 0.05,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> SuiteReport:
    """Run the tasks of a suite, and compare them with a baseline.

    Offline tasks are compared exactly. Live tasks are compared by one-sided tests: Fisher's exact test for the pass
    rate and the failure classes, and Mann-Whitney for cost and round trips. Each run is kept in the store's `suites/`
    folder until its task runs again.

    Args:
        source: The path of a Python file with a list named `TASKS`, or the tasks themselves.
        baseline: The path of the baseline. A failure that the baseline has too passes the gate.
        update_baseline: Make the results the baseline, and report what that changed. Tasks that were not run keep their
            entries. Nothing is written if a task has no outcome.
        only: The names of the tasks to run.
        sweep: Also sweep the tasks that do not ask for it. In a live sweep, the replies before the fault come from the
            tape, and are not paid for again.
        offline: Skip the live tasks.
        budget: The limit for all live tasks together. An integer counts model replies, and the default is 500.
        cost_margin: How much tokens and money may grow. 0.1 is 10%.
        latency_margin: How much the number of round trips may grow, if it should be gated. Round trips are model
            requests and tool attempts, so they do not show that a tool became slow. Use `max_seconds` for that.
        alpha: The most chance that an unchanged agent fails the gate, over all live tasks together.
        dry_run: Run no live task, and estimate their cost from the baseline.
    """
    margins = Margins(cost_margin, latency_margin, alpha)
    limit = limited(budget, otherwise=DEFAULT_SAMPLES)
    path, names = None if baseline is None else Path(baseline), [only] if isinstance(only, str) else only
    options = SuiteOptions(path, update_baseline, margins, names, sweep, offline, dry_run)
    return keep(SuiteReport._of(run_tasks(source, options, limit, progress)))


run_suite_async = awaitable(run_suite)


def as_tests(
    source: SuiteSource,
    *,
    baseline: str | Path | None = None,
    cost_margin: float = 0.1,
    latency_margin: float | None = None,
    alpha: float = 0.05,
) -> Callable[[str], None]:
    """Make a pytest test of each task, with the same gate. Assign the result to a name such as `test_suite`.

    A failure that the baseline has too is an expected failure. Live tasks have the marker `runtape`, and obey
    `--runtape-offline`, `--runtape-budget` and `--runtape-max-money`.
    """
    import pytest

    suite = load_suite(source)
    path = None if baseline is None else Path(baseline).absolute()  # a test may change the working directory
    live = {task.name for task in suite.tasks if live_of(task)}
    names = dict.fromkeys([*(task.name for task in suite.tasks), *(read_baseline(path).tasks if path else ())])

    def test_task(task: str) -> None:
        __tracebackhide__ = True
        session = current_session()
        report = run_suite(
            suite,
            baseline=path,
            only=[task],
            offline=session.offline,
            budget=session.left,
            cost_margin=cost_margin,
            latency_margin=latency_margin,
            alpha=alpha,
        )
        if report.bill.samples:
            session.pay(report.bill)
        if report.verdict != "passed":
            pytest.fail(repr(report), pytrace=False)
        for result in report.tasks:
            if result.status == "skipped":
                pytest.skip(result.detail)
            if result.status == "failed":
                pytest.xfail(f"no worse than the baseline: {result.failure_class}")

    cases = [pytest.param(name, marks=[pytest.mark.runtape] if name in live else []) for name in names]
    return pytest.mark.parametrize("task", cases)(test_task)
