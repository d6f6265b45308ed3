"""The pytest plugin. Pytest loads it in every project, so it does nothing, and imports nothing, until it is used.

It keeps to the hooks and names that pytest 6 already had, since the user's pytest may be old.

Under pytest-xdist each worker gets an equal part of the budget. With both `--runtape-offline` and `--runtape-reuse`, a
test whose samples are cached still runs.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from runtape_sdk.features.fix.regression.session import Session

_OPTIONS = ("budget", "max_money", "offline", "reuse", "base_url")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("runtape-sdk", "regression tests that sample a model (runtape-sdk)").addoption
    add("--runtape-budget", type=int, metavar="N", help="The most model samples that the whole run may pay for.")
    add("--runtape-max-money", type=float, metavar="USD", help="The most US dollars that the whole run may spend.")
    add("--runtape-offline", action="store_true", default=None, help="Send nothing. Skip the tests that need to.")
    add("--runtape-reuse", action="store_true", default=None, help="Pay only if the request or the model has changed.")
    add("--runtape-base-url", metavar="URL", help="Sample at this endpoint, with your key.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "runtape: a regression test that samples a model, and so costs money")
    options = {name: config.getoption(f"runtape_{name}", None) for name in _OPTIONS}
    for name in ("budget", "max_money"):
        if (limit := options[name]) is not None and not limit >= 0:
            raise pytest.UsageError(f"--runtape-{name.replace('_', '-')} must not be negative, and is {limit}.")
    config.pluginmanager.register(_Spending(options, getattr(config, "workerinput", {}).get("workercount", 1)))


class _Spending:
    """Gives the tests of one run their shared budget, and notes on each report what it cost."""

    def __init__(self, options: dict[str, Any], workers: int) -> None:
        self._options, self._workers = options, workers
        self._asked_for = any(value is not None for value in options.values())
        self._session: Session | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if not self._asked_for and item.get_closest_marker("runtape") is None:
            yield
            return
        from runtape_sdk.features.fix.regression.session import activated

        self._session = self._session or self._new_session()
        with activated(self._session):
            yield

    def _new_session(self) -> Session:
        from runtape_sdk.core.budget import Budget
        from runtape_sdk.features.fix.regression.session import Session

        # The workers of pytest-xdist share no memory, so each gets an equal part of the budget.
        samples, money, offline, reuse, base_url = (self._options[name] for name in _OPTIONS)
        budget = Budget(samples=samples and samples // self._workers, money=money and money / self._workers)
        return Session(budget, bool(offline), bool(reuse), base_url)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        outcome = yield
        if self._session is None or outcome.excinfo:
            return
        from runtape_sdk.regression import CouldNotTell

        # On the report, these reach the summary from another process too.
        report = outcome.get_result()
        report.runtape_bills = [bill.model_dump() for bill in self._session.bills]
        self._session.bills.clear()
        if call.excinfo and call.excinfo.errisinstance(CouldNotTell):
            report.runtape_untold = True
            if report.failed and call.excinfo.value.__cause__ is None:  # the traceback of the user's own code stays
                report.longrepr = f"Could not tell: {call.excinfo.value}"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [report for group in terminalreporter.stats.values() for report in group]
    bills = [bill for report in reports for bill in getattr(report, "runtape_bills", ())]
    untold = sum(getattr(report, "runtape_untold", False) for report in reports)
    if not bills and not untold:
        return
    from runtape_sdk.core.budget import Bill
    from runtape_sdk.report.terminal import bill_text, counted

    total: dict[str, Any] = {}
    for bill in bills:
        total |= {name: total.get(name, 0) + amount for name, amount in bill.items() if amount}
    total["tokens_estimated"] = bool(total.get("tokens_estimated"))
    terminalreporter.section("runtape-sdk")
    if bills:
        terminalreporter.line(f"Bill for {counted(len(bills), 'test')}: {bill_text(Bill(**total))}")
    if untold:
        terminalreporter.line(f"{counted(untold, 'test')} could not tell. That is neither a pass nor a regression.")
