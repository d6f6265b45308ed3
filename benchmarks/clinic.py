"""`diff` and `patch` on a clinic's SQLite database. The agent is a scripted stand-in, not a language model.

python benchmarks/clinic.py {diff,patch} [--seed N] [--tasks N]

The last line printed is one JSON object. Seed 0 was in view while `diff` was developed, so report another.
"""

import argparse
import json
import os
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from clinic_desk import ClinicCase, clinic_cases
from clinic_desk.store import PROSE, WRITES
from splices import Write, any_splice_passes, calls_of, confirms, named_by, writes_alone

import runtape_sdk as runtape

REPLAYS = 1000
_WRITES = frozenset(tool.__name__ for tool in WRITES)


def diff_figures(tasks: Iterable[list[ClinicCase]]) -> Counter[str]:
    """Sets every failed run against every passing run of its task, and counts the confirmed steps.

    The grader chooses by the same kind of splice that confirms a step, so `with_grader` holds almost by construction.
    """
    counts: Counter[str] = Counter()
    for good, bad in ((g, b) for cases in tasks for b in cases if not b.passed for g in cases if g.passed):
        results = {
            "without_state": runtape.diff(good.run, bad.run),
            "with_environment": runtape.diff(good.run, bad.run, environment=bad.environment),
            "with_grader": runtape.diff(good.run, bad.run, environment=bad.environment, grader=bad.grader),
        }
        named = {way: named_by(result.divergence, bad.run) for way, result in results.items()}
        named["writes_alone"] = writes_alone(_writes(good), _writes(bad), len(bad.made))
        confirmed = {way: confirms(step, bad.passes_with) for way, step in named.items()}
        writes = [write.call for write in _writes(good)]
        counts.update(
            pairs=1,
            spliceable=int(any(confirmed.values()) or any_splice_passes(writes, len(bad.made), bad.passes_with)),
            unaligned=int(results["with_environment"].verdict == "unaligned"),
            **{way: int(holds) for way, holds in confirmed.items()},
            only_diff=int(confirmed["with_environment"] and not confirmed["writes_alone"]),
            only_writes_alone=int(confirmed["writes_alone"] and not confirmed["with_environment"]),
        )
    return counts


def _writes(case: ClinicCase) -> list[Write]:
    return [
        Write(position, call, {name: value for name, value in call[1].items() if name not in PROSE})
        for position, (call, made) in enumerate(zip(calls_of(case.run), case.made, strict=True))
        if made.name in _WRITES and not made.failed
    ]


def patch_figures(tasks: Iterable[list[ClinicCase]]) -> Counter[str]:
    """Searches each failed run alone, and then with a passing run of its task, beside the baseline's one splice."""
    counts: Counter[str] = Counter()
    for cases in tasks:
        good = next((case for case in cases if case.passed), None)
        for bad in (case for case in cases if not case.passed):
            alone = _search(bad)
            counts.update(
                failures=1,
                strict=int(bool(alone.patch)),
                delete_all=int(bool(alone.patch and alone.patch.deletes_every_action)),
                not_reproduced=int(alone.verdict == "not_reproduced"),
            )
            if good:
                baseline = writes_alone(_writes(good), _writes(bad), len(bad.made))
                counts.update(
                    have_good_run=1,
                    with_good_run=int(bool(_search(bad, good=good.run).patch)),
                    writes_alone=int(confirms(baseline, bad.passes_with)),
                )
    print(f"Strict recovers {counts['strict']} of {counts['failures']} failed runs,", end=" ")
    print(f"{counts['delete_all']} of them only by deleting every action.")
    return counts


def _search(case: ClinicCase, **options: runtape.Run) -> Any:
    report = runtape.replay(case.run).patch(case.environment, case.grader, budget=REPLAYS, **options)
    if report.patch and not case.passes_as(report.patched_run):  # the count does not rest on the search's word
        raise AssertionError(f"The patch for run {case.run.id} does not pass on a fresh database.")
    return report


def main() -> None:
    benchmarks = {"diff": diff_figures, "patch": patch_figures}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument("--tasks", type=int, default=100, metavar="N", help="each is tried four times")
    given = parser.parse_args()
    os.environ["RUNTAPE_KEEP_RESULTS"] = "0"  # hundreds of reports would crowd the user's store
    cpu = time.process_time()
    counts = benchmarks[given.benchmark](clinic_cases(given.seed, given.tasks))
    print(json.dumps({"agent": "scripted stand-in", **counts, "cpu_seconds": round(time.process_time() - cpu, 1)}))


if __name__ == "__main__":
    main()
