"""A suite as pytest tests."""

from collections.abc import Callable
from pathlib import Path

from runtape_sdk.api.running_suites import run_suite
from runtape_sdk.fixes.session import current_session
from runtape_sdk.harness.loading import SuiteSource, load_suite
from runtape_sdk.harness.stored import read_baseline
from runtape_sdk.harness.tasks import live_of


def as_tests(
    source: SuiteSource,
    *,
    baseline: str | Path | None = None,
    cost_margin: float = 0.1,
    latency_margin: float | None = None,
    alpha: float = 0.05,
) -> Callable[[str], None]:
    """Assign it to a name such as `test_suite` in a test module. Each task becomes a test, with the same gate."""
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
