"""Test an agent under faults, and gate CI on the result."""

from runtape_sdk.api.running_suites import SuiteReport, run_suite, run_suite_async
from runtape_sdk.api.suite_tests import as_tests
from runtape_sdk.core.run_interventions import Fault
from runtape_sdk.harness.tasks import Fail, Live, Outcome, Recorded, Task

__all__ = [
    "Fail",
    "Fault",
    "Live",
    "Outcome",
    "Recorded",
    "SuiteReport",
    "Task",
    "as_tests",
    "run_suite",
    "run_suite_async",
]
