"""The pytest plugin. Pytest loads it in every project, so it does nothing, and imports nothing, until it is used."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from runtape_sdk.fixes.suite import Suite

_SUITE = pytest.StashKey["Suite"]()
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
    for name in ("budget", "max_money"):
        if (limit := config.getoption(f"runtape_{name}")) is not None and not limit >= 0:
            raise pytest.UsageError(f"--runtape-{name.replace('_', '-')} must not be negative, and is {limit}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    options = {name: item.config.getoption(f"runtape_{name}") for name in _OPTIONS}
    if item.get_closest_marker("runtape") is None and all(value is None for value in options.values()):
        return (yield)
    from runtape_sdk.fixes.suite import activated

    if _SUITE not in item.config.stash:
        item.config.stash[_SUITE] = _suite(item.config, options)
    with activated(item.config.stash[_SUITE]):
        return (yield)


def _suite(config: pytest.Config, options: dict[str, Any]) -> "Suite":
    from runtape_sdk.core.budget import Budget
    from runtape_sdk.fixes.suite import Suite

    # The workers of pytest-xdist share no memory, so each gets an equal part of the budget.
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    samples, money = options["budget"], options["max_money"]
    budget = Budget(samples=samples and samples // workers, money=money and money / workers)
    return Suite(budget, bool(options["offline"]), bool(options["reuse"]), options["base_url"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if suite := item.config.stash.get(_SUITE, None):
        from runtape_sdk.regression import CouldNotTell

        # On the report, these reach the summary from another process too.
        report.runtape_bills = [bill.model_dump() for bill in suite.bills]
        report.runtape_untold = call.excinfo is not None and call.excinfo.errisinstance(CouldNotTell)
        suite.bills.clear()
        if report.runtape_untold and call.excinfo and report.failed:
            report.longrepr = f"Could not tell: {call.excinfo.value}"
    return report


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
    terminalreporter.line(f"Bill for {counted(len(bills), 'test')}: {bill_text(Bill(**total))}")
    if untold:
        terminalreporter.line(f"{counted(untold, 'test')} could not tell. That is neither a pass nor a regression.")
