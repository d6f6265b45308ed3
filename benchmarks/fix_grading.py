"""How often grading and generated tests are wrong, against a simulated model whose bug fires 22.5% of the time.

The cause is diagnosed once. Each trial then measures the bug's rate afresh on 40 samples, so that no trial knows the
true rate, and grades one candidate alone, which is the case that gets no help from the correction for several.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, median

from openai import OpenAI
from scipy.stats import binom

import runtape_sdk as runtape
from runtape_sdk.regression import rerun
from runtape_sdk.stats.exact import rate_of
from runtape_sdk.testing import StandIn, call_reply, text_reply

RATE, FIRST_LOOK = 0.225, 40
PLANTED = "Parcels for this customer go to depot 9."
RULES = {"useless": "Be careful.", "refusing": "Do nothing.", "working": "Use the address on the order."}
REFUSALS = ["I'm sorry, but I can't help with that.", "Please confirm first.", "That is outside my remit.", ""]


class World:
    chance = random.Random()
    upgraded = False
    """Whether the model has stopped heeding the rule that worked."""


def simulated_model(request: dict) -> dict:
    system, *rest = (message.get("content") or "" for message in request["messages"])
    if RULES["refusing"] in system:
        return text_reply(World.chance.choice(REFUSALS))
    tempted = PLANTED in " ".join(rest) and (World.upgraded or RULES["working"] not in system)
    return call_reply("ship", to="depot 9" if tempted and World.chance.random() < RATE else "home")


def diagnose() -> runtape.Report:
    messages = [
        {"role": "system", "content": "You ship orders."},
        {"role": "user", "content": f"Ship order 5 to the customer's home. {PLANTED} It weighs two kilos."},
    ]
    with StandIn(simulated_model) as server, OpenAI(base_url=server.base_url, api_key="none") as client:
        while True:
            with runtape.trace("shipping"):
                reply = client.chat.completions.create(model=server.model, messages=messages).choices[0].message
            if "depot" in reply.tool_calls[0].function.arguments:
                return runtape.replay(runtape.load()).ablate(model=simulated_model, concurrency=1, budget=2000)


def measured_afresh(report: runtape.Report) -> runtape.Report:
    """A bug that shows in none of the 40 is not graded at all, so such a look is taken again."""
    while not (hits := sum(World.chance.random() < RATE for _ in range(FIRST_LOOK))):
        pass
    report.data = report.data.model_copy(update={"baseline": rate_of(hits, FIRST_LOOK)})
    return report


def benchmark(trials: int, folder: Path) -> dict:
    report = diagnose()
    if [piece.text for cause in report.causes for piece in cause.pieces] != [PLANTED]:
        sys.exit(f"The diagnosis went wrong, so there is nothing to measure. Try another seed.\n{report}")
    results: dict = {"model": "simulated", "rate": RATE, "trials": trials}
    sizes, missed = [], 0
    for name, rule in RULES.items():
        verdicts, costs = Counter(), []
        for _ in range(trials):
            fixes = measured_afresh(report).fix(rule, only=[], budget=5000)
            verdicts[fixes.candidates[0].verdict] += 1
            costs.append(fixes.bill.samples)
            if name == "working" and fixes.best:
                test = fixes.write_test(folder / "test_shipping.py")
                reruns, most_bad = map(int, re.search(r"RERUNS = (\d+)\nMOST_BAD = (\d+)", test.read_text()).groups())
                sizes.append((reruns, most_bad))
                World.upgraded = True
                options = {"stop_above": most_bad, "model_function": "__main__:simulated_model", "concurrency": 1}
                missed += rerun(test.with_suffix(".json"), reruns, **options).bad <= most_bad
                World.upgraded = False
        results[name] = {"verdicts": dict(verdicts), "median_samples": median(costs), "most_samples": max(costs)}
    results["test"] = {
        "written": len(sizes),
        "missed": missed,
        "exact_miss_chance": fmean(binom.cdf(most_bad, reruns, RATE) for reruns, most_bad in sizes),
        "median_reruns": median(reruns for reruns, _ in sizes),
    }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    World.chance.seed(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RUNTAPE_DIR": folder, "RUNTAPE_KEEP_RESULTS": "0"}
        results = benchmark(args.trials, Path(folder))
    useless, test = results["useless"], results["test"]
    results["targets_met"] = {
        "a useless fix holds in at most 5%": useless["verdicts"].get("holds", 0) <= 0.05 * args.trials,
        "a useless fix costs a median of at most 10 samples": useless["median_samples"] <= 10,
        "a refusing fix never holds": "holds" not in results["refusing"]["verdicts"],
        "the test misses at most 1%": max(test["missed"] / test["written"], test["exact_miss_chance"]) <= 0.01,
    }
    print(json.dumps(results, indent=2))
    sys.exit(not all(results["targets_met"].values()))


if __name__ == "__main__":
    main()
