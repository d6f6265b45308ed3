"""Whether the step that a diff names is one where a single splice makes the failed run pass.

Every failed run is set against every passing run of its task. Only `confirmed_with_grader` gives the diff the grader,
which then chooses by the same kind of splice that confirms a step, so that figure holds almost by construction.
"""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from splices import Call, Write, any_splice_passes, calls_of, confirms, named_by, writes_alone
from tau_envs import Case, DatabaseOnly, Domain
from tau_envs.common import TRANSFER

import runtape_sdk as runtape


def diff_benchmark(data: Path, domain: str, runs_file: Path | None) -> dict[str, Any]:
    world = Domain(data, domain)
    cases = world.cases(runs_file)
    pairs = [(g, b) for b in cases if not b.passed for g in cases if g.passed and g.task_id == b.task_id]
    counts: Counter[str] = Counter()
    for good, bad in pairs:
        diff, passes, calls = partial(runtape.diff, good.run, bad.run), partial(_passes, bad), calls_of(bad.run)
        result = diff(environment=DatabaseOnly(world.environment()))
        others = {
            "confirmed_by_state_key": diff(key="state", environment=DatabaseOnly(world.environment())),
            "confirmed_without_state": diff(),
            "confirmed_with_grader": _graded_diff(good, bad),
        }
        found = result.divergence
        confirmed = confirms(named_by(found, bad.run), passes)
        same_state = _final_database(good) == _final_database(bad)
        end = len(calls) - sum(name == TRANSFER for name, _ in calls)
        counts.update(
            named=found is not None,
            confirmed=confirmed,
            spliceable=any_splice_passes(calls_of(good.run), len(calls), passes),
            unaligned=result.verdict == "unaligned",
            same_state=same_state,
            same_state_blamed=same_state and found is not None,
            writes_alone=confirms(writes_alone(_writes(good), _writes(bad), end), passes),
            **{way: confirms(named_by(other.divergence, bad.run), passes) for way, other in others.items()},
        )
        outcome = "confirmed" if confirmed else "not confirmed" if found else "same state" if same_state else ""
        print(f"{bad!s:<26} against trial {good.record['trial']}  {outcome:<14} {found or result.verdict}")
    if not pairs:
        print(f"No task of {domain} has both a passing and a failed run.")
    return {"pairs": len(pairs), **{key: int(count) for key, count in counts.items()}}


def _graded_diff(good: Case, bad: Case) -> Any:
    """Whether a run finished and said its outputs lies in its conversation, so each run has its own grader."""
    whole = bad.domain.environment()
    return runtape.diff(
        good.run,
        bad.run,
        environment=DatabaseOnly(whole),
        grader=lambda run: (good if run.id == good.run.id else bad).grader(whole),
    )


def _writes(case: Case) -> list[Write]:
    steps = [step for step in case.run.steps if step.kind == "tool"]
    return [
        Write(position, (step.name, step.arguments), step.arguments)
        for position, step in enumerate(steps)
        if step.name in case.domain.writes and not str(step.result).startswith("Error")
    ]


def _played(case: Case, calls: list[Call]) -> Any:
    environment = case.domain.environment()
    for name, arguments in calls:
        environment.call(name, arguments)
    return environment


def _final_database(case: Case) -> Any:
    return _played(case, calls_of(case.run)).database_fingerprint()


def _passes(bad: Case, position: int, dropped: int, inserted: list[Call]) -> bool:
    calls = calls_of(bad.run)
    return bad.grader(_played(bad, calls[:position] + inserted + calls[position + dropped :]))
