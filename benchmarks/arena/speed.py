#!/usr/bin/env python3
"""Time to an answer against the peer's, on the same cases in one run, when each request takes half a second."""

import argparse
import json

from cases import FAMILIES, Case
from run import ours, peer, play, summarise
from scenarios import SCENARIOS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10, help="cases per family")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    for name in ("loud", "quiet"):
        rows = {ours: [], peer: []}
        for i in range(args.cases):
            for tool, played in rows.items():
                played.append(play(tool, Case(SCENARIOS[i % 2], FAMILIES[name], f"{args.seed}/{name}/{i}"), 0.5))
        seconds = {tool.__name__: summarise(name, played)["seconds"] for tool, played in rows.items()}
        print(json.dumps({"family": name, **seconds, "ratio": round(seconds["ours"] / seconds["peer"], 2)}), flush=True)


if __name__ == "__main__":
    main()
