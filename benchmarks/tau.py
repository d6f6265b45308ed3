"""Benchmarks on real customer-service runs from tau-bench. The last line printed is one JSON object.

python benchmarks/tau.py {replay,patch,faults,diff} --data DIR --domain airline|retail [--runs FILE]
"""

import argparse
import importlib
import json
import os
from pathlib import Path

from tau_envs import DOMAINS

from runtape_sdk import RuntapeError

BENCHMARKS = {
    "replay": "reproduce every recorded result and reward",
    "patch": "recover the failed runs by minimal patches",
    "faults": "recover faults that are injected into passing runs",
    "diff": "compare each failed run with a passing run of its task",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=BENCHMARKS, help="; ".join(f"{k}: {v}" for k, v in BENCHMARKS.items()))
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="holds airline/ and retail/")
    parser.add_argument("--domain", choices=DOMAINS, required=True)
    parser.add_argument("--runs", type=Path, metavar="FILE", help="in place of the domain's runs.json")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for faults: which are drawn")
    given = parser.parse_args()
    more = {"seed": given.seed} if given.benchmark == "faults" else {}
    os.environ["RUNTAPE_KEEP_RESULTS"] = "0"  # hundreds of reports would crowd the user's store
    benchmark = getattr(importlib.import_module(f"tau_{given.benchmark}"), f"{given.benchmark}_benchmark")
    try:
        figures = benchmark(given.data, given.domain, given.runs, **more)
    except (FileNotFoundError, RuntapeError) as error:
        parser.error(str(error))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
