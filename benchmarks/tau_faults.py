"""Puts one fault into each of many passing runs, and checks that a patch mends it at the right step."""

import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tau_envs import Case, Domain
from tau_injection import KINDS, Fault, Injector
from tau_patch import search

import runtape_sdk as runtape

OF_EACH_KIND = 10
_DRAWS = 4
_COLUMNS = ("faults", "strict", "recovered", "right_step", "ranked", "suspected_first")


def faults_benchmark(data: Path, domain: str, runs_file: Path | None = None, seed: int = 0) -> dict[str, Any]:
    """A fault that strict leaves is searched again with the passing run at hand. `recovered` counts both.

    `right_step` is of the answer: all its edits are at the fault. `suspected_first` is of the ranking before any
    search, out of the `ranked` faults that lie in a call, as a missing call does not.
    """
    started, cpu = time.monotonic(), time.process_time()
    passing = [case for case in Domain(data, domain).cases(runs_file) if case.passed]
    table = {kind: Counter[str]() for kind in KINDS}
    for kind, counts in table.items():
        for source, case, fault in faulty_cases(passing, kind, random.Random(f"{seed} {kind}")):
            report = alone = search(case)
            if not report.patch:
                report = search(case, good=source.run)
            counts.update(
                faults=1,
                strict=int(bool(alone.patch)),
                recovered=int(bool(report.patch)),
                right_step=int(bool(report.patch) and _at_the_fault(report.patch, fault)),
                ranked=int(bool(fault.steps)),
                suspected_first=int(bool(alone.suspects) and alone.suspects[0].index in fault.steps),
            )
    print(f"{'family':10}", *(f"{column:>16}" for column in _COLUMNS))
    for kind, counts in table.items():
        print(f"{kind:10}", *(f"{counts[column]:16}" for column in _COLUMNS))
    return {
        **{column: sum(counts[column] for counts in table.values()) for column in _COLUMNS},
        "by_family": {kind: dict(counts) for kind, counts in table.items()},
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
    }


def faulty_cases(passing: list[Case], kind: str, draw: random.Random) -> Iterator[tuple[Case, Case, Fault]]:
    """At most one from each run. A fault is kept if it makes the run fail, whether or not it can be mended."""
    found = 0
    for source in draw.sample(passing, len(passing)):
        injector = Injector(source, passing, draw)
        for _ in range(_DRAWS if injector.writes else 0):
            fault = KINDS[kind](injector)
            if fault and _fails(source, fault):
                yield source, Case(source.domain, _run_of(source, injector.messages(fault)), source.record), fault
                found += 1
                break
        if found == OF_EACH_KIND:
            return


def _fails(source: Case, fault: Fault) -> bool:
    environment = source.domain.environment()
    for turn in fault.turns:
        environment.call(turn.name, turn.arguments)
    return not source.grader(environment)


def _run_of(source: Case, messages: list[dict[str, Any]]) -> runtape.Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "faulty.json")
        path.write_text(json.dumps({"messages": messages}), encoding="utf-8")
        return runtape.load(path, tools=source.domain.tools)


def _at_the_fault(patch: Any, fault: Fault) -> bool:
    if fault.missing:
        return all(edit.kind == "insert" and edit.after.name == fault.missing for edit in patch.edits)
    return all(edit.index in fault.steps for edit in patch.edits)
