"""The environments against the real runs, and the parts of their specification that no run reaches."""

import importlib
import json
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT, outside_data


def figures(benchmark, domain, *more):
    script = PROJECT / "benchmarks" / "tau.py"
    command = [sys.executable, script, benchmark, "--data", outside_data("tau"), "--domain", domain, *more]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1])


@pytest.mark.parametrize(("domain", "runs", "calls"), [("airline", 100, 577), ("retail", 102, 818)])
def test_every_recorded_result_and_reward_is_reproduced(domain, runs, calls):
    assert figures("replay", domain).items() >= {"runs": runs, "calls": calls, "mismatches": 0}.items()


def test_an_altered_result_and_an_altered_reward_are_both_noticed(tmp_path):
    record = json.loads((outside_data("tau") / "retail" / "runs.json").read_text())[0]
    next(message for message in record["traj"] if message["role"] == "tool")["content"] += "!"
    (tmp_path / "runs.json").write_text(json.dumps([record | {"reward": 1 - record["reward"]}]))
    assert figures("replay", "retail", "--runs", tmp_path / "runs.json")["mismatches"] == 2


def test_a_diff_names_steps_that_one_splice_mends():
    found = figures("diff", "airline")
    assert found.items() >= {"pairs": 31, "same_state": 7, "same_state_blamed": 0}.items()
    assert found["confirmed"] >= 19


@pytest.fixture
def airline(tmp_path, monkeypatch):
    """One flight and one customer."""
    day = {"status": "available", "available_seats": {"economy": 3}, "prices": {"economy": 100}}
    wallet = {"cert": {"source": "certificate", "amount": 100}, "card": {"source": "credit_card"}}
    tables = {
        "flights": {"F1": {"origin": "SFO", "destination": "JFK", "dates": {"2024-05-20": day}}},
        "users": {"ann": {"payment_methods": wallet, "reservations": []}},
        "reservations": {},
    }
    (tmp_path / "db").mkdir()
    for name, records in tables.items():
        (tmp_path / "db" / f"{name}.json").write_text(json.dumps(records))
    (tmp_path / "tools.json").write_text("[]")
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    return importlib.import_module("tau_envs").Domain(tmp_path, "airline").environment()


def book(environment, *payments):
    trip = {"user_id": "ann", "origin": "SFO", "destination": "JFK", "flight_type": "one_way", "cabin": "economy"}
    trip |= {"flights": [{"flight_number": "F1", "date": "2024-05-20"}], "passengers": [{}], "insurance": "no"}
    paid = [{"payment_id": method, "amount": amount} for method, amount in payments]
    return environment.call(
        "book_reservation", trip | {"payment_methods": paid, "total_baggages": 0, "nonfree_baggages": 0}
    )


def test_a_snapshot_is_untouched_by_later_calls(airline):
    start, fresh = airline.snapshot(), airline.fingerprint()
    booked = [json.loads(book(airline, ("card", 100)))["reservation_id"] for _ in range(4)]
    assert booked == ["HATHAT", "HATHAU", "HATHAV", "HATHAV"]
    assert airline.fingerprint() != fresh
    airline.restore(start)
    assert (airline.fingerprint(), airline.state()["reservations"]) == (fresh, {})


def test_a_certificate_that_is_listed_twice_is_lost(airline):
    assert book(airline, ("cert", 50), ("cert", 50)) == "Error: 'cert'"
    assert airline.state()["users"]["ann"] == {
        "payment_methods": {"card": {"source": "credit_card"}},
        "reservations": [],
    }


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        (" 2 ** 3 + 7 // 2", "11.0"),
        ("1 / 0", "Error: division by zero"),
        ("9 ** 9 ** 9", "Error: int too large to convert to float"),
        ("abs(1)", "Error: invalid characters in expression"),
    ],
)
def test_the_calculator(airline, expression, result):
    assert airline.call("calculate", {"expression": expression}) == result
