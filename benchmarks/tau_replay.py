"""Whether the environments reproduce every recorded result and reward."""

from pathlib import Path
from typing import Any

from tau_envs import Domain


def replay_benchmark(data: Path, domain: str, runs_file: Path | None) -> dict[str, Any]:
    cases = Domain(data, domain).cases(runs_file)
    calls = wrong_results = wrong_rewards = 0
    for case in cases:
        environment = case.domain.environment()
        for step in case.run.steps:
            if step.kind == "tool":
                calls += 1
                result = environment.call(step.name, step.arguments)
                if (result or "") != (step.result or ""):  # a null result is logged as no text
                    wrong_results += 1
                    print(f"{case}, {step.name}: recorded {step.result!r:.200}, replayed {result!r:.200}")
        if case.grader(environment) != case.passed:
            wrong_rewards += 1
            print(f"{case}: the recorded reward, {case.record['reward']}, is not reproduced")
    return {
        "runs": len(cases),
        "calls": calls,
        "mismatches": wrong_results + wrong_rewards,
        "result_mismatches": wrong_results,
        "reward_mismatches": wrong_rewards,
    }
