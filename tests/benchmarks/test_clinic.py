"""The second domain's benchmark, on a few tasks, and the baseline that it is set against."""

import importlib

import pytest

from tests.support.paths import PROJECT


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    return importlib.import_module


def test_a_diff_does_as_well_as_comparing_writes_alone(benchmark_module):
    clinic = benchmark_module("clinic")
    found = clinic.diff_figures(clinic.clinic_cases(0, 4))
    assert found["spliceable"] >= found["with_grader"] >= found["with_environment"] >= found["writes_alone"] > 0


def test_the_baseline_ignores_order_and_sets_a_write_against_one_of_its_tool(benchmark_module):
    splices = benchmark_module("splices")

    def writes(*calls):
        return [splices.Write(at, (tool, {"id": id_}), id_) for at, (tool, id_) in enumerate(calls)]

    good = writes(("pay", 1), ("book", 2), ("cancel", 3))
    assert splices.writes_alone(good, good[::-1], 3) is None
    assert splices.writes_alone(good, writes(("book", 2), ("cancel", 4)), 2) == (1, ("cancel", {"id": 3}), True)
    assert splices.writes_alone(good, good[:2], 2) == (2, ("cancel", {"id": 3}), False)
