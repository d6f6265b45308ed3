"""Records one of the cases on a real model, diagnoses it, and has a real model write repairs for it."""

import argparse
import json
import sys
from pathlib import Path

from openai import OpenAI

import runtape_sdk as runtape

CASES = Path(__file__).parent / "cases"
TRIES = 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=sorted(path.stem for path in CASES.glob("*.json")))
    parser.add_argument("--base-url", required=True, help="the agent's model")
    parser.add_argument("--writer", help="the model that writes the repairs; by default, the agent's")
    parser.add_argument("--writer-url", help="its endpoint")
    parser.add_argument("--budget", type=int, default=120, help="samples for the fixes")
    args = parser.parse_args()
    case = json.loads((CASES / f"{args.case}.json").read_text())
    is_bad = runtape.called(case["bad_call"]["name"], **case["bad_call"]["arguments"])
    with OpenAI(base_url=args.base_url, api_key="none") as client:
        for _ in range(TRIES):
            with runtape.trace(args.case) as run:
                client.chat.completions.create(**case["request"])
            if is_bad(run.steps[-1].reply):
                break
        else:
            sys.exit(f"This model did not make the bad call in {TRIES} tries.")
        report = runtape.replay(run.steps[-1]).ablate(is_bad, seed=0, concurrency=1)
        print(report, end="\n\n", flush=True)
        print(
            report.fix(repair=args.writer or True, repair_base_url=args.writer_url, compare_on=[], budget=args.budget)
        )


if __name__ == "__main__":
    main()
