"""How many of a domain's failed runs a patch recovers. No model is called."""

import statistics
import time
from pathlib import Path
from typing import Any

from tau_envs import Case, Domain
from tau_envs.common import TRANSFER
from tau_labels import agreement

import runtape_sdk as runtape

REPLAYS = 1000


def patch_benchmark(data: Path, domain: str, runs_file: Path | None = None) -> dict[str, Any]:
    started, cpu = time.monotonic(), time.process_time()
    world = Domain(data, domain)
    cases = world.cases(runs_file)
    failures = [case for case in cases if not case.passed]
    strict, helped, oracle, retried = {}, [], [], []
    for case in failures:
        others = [other for other in cases if other.task_id == case.task_id and other is not case]
        good = [other.run for other in others if other.passed]
        strict[case] = alone = search(case)
        if others:  # a retry from scratch, as recorded: any one of the task's other trials
            retried.append(len(good) / len(others))
        # No call mends a run that was cut off or left an answer unsaid. Strict cannot know that, and pays in full.
        if case.finished and case.outputs_said:
            helped.append(search(case, good=good) if good else alone)
            oracle.append(search(case, continuation="oracle", truth=[c for c in case.truth if c[0] != TRANSFER]))
        found = (
            "; ".join(f"{edit.family}: {edit.kind} {edit.index + 1}" for edit in alone.patch.edits)
            if alone.patch
            else ""
        )
        print(f"{case!s:28} {alone.verdict:14} {alone.bill.replays:5} replays  {found}")

    patched = {case: report for case, report in strict.items() if report.patch}
    every = [*strict.values(), *oracle, *(r for r in helped if r.good_runs)]
    delete_all = sum(report.patch.deletes_every_action for report in patched.values())
    print(f"Strict recovers {len(patched)} of {len(failures)} failed runs, {delete_all} only by deleting every action.")
    return {
        "failures": len(failures),
        "strict": len(patched),
        "delete_all": delete_all,
        "with_good_runs": sum(report.verdict == "patched" for report in helped),
        "oracle": sum(report.verdict == "patched" for report in oracle),
        "retry": round(sum(retried)),
        "have_retry": len(retried),
        "have_good_run": sum(share > 0 for share in retried),
        "beyond_calls": sum(not (case.finished and case.outputs_said) for case in failures),
        "strict_within": {n: sum(r.bill.replays <= n for r in patched.values()) for n in (10, 100, REPLAYS)},
        "median_replays": statistics.median([report.bill.replays for report in patched.values()] or [0]),
        "most_replays": max((report.bill.replays for report in every), default=0),
        "replays": sum(report.bill.replays for report in every),
        "tool_calls": sum(report.work.tool_calls for report in every),
        "model_calls": sum(report.bill.samples for report in every),
        **agreement(world, patched),
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
    }


def search(case: Case, **options: Any) -> Any:
    report = runtape.replay(case.run).patch(case.domain.environment(), case.grader, budget=REPLAYS, **options)
    if report.patch:  # the count does not rest on the search's word
        environment = case.domain.environment()
        for step in report.patched_run.steps:
            if step.kind == "tool":
                environment.call(step.name, step.arguments)
        if not case.grader(environment):
            raise AssertionError(f"The patch for {case} does not pass on a fresh database.")
    return report
