#!/usr/bin/env python3
"""Scores `compare` on a real model and real conversations, against the model's exact probabilities.

The model and the conversations are those of arena/natural.py: flan-t5-base picks one of four tools after one of
Sierra's tau-bench conversations. Here they all have the same six sentences of the policy, those on cancelling. One is
reworded, and two are removed in turn. It needs torch, transformers and sentencepiece, and about four minutes.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import runtape_sdk as runtape

sys.path.insert(0, str(Path(__file__).with_name("arena")))
from natural import RULES, Model, Natural, draw, whole_sentences

FIRST_RULE = 30
REMOVED = (4, 0)  # the two that name an action: a transfer, and a cancellation
REWORDED, REWORDING = 4, "Hand the customer over to a human agent whenever part of the trip has been flown."
BANDS = {"under 0.05": 0.0, "0.05 to 0.2": 0.05, "0.2 to 0.5": 0.2, "0.5 or more": 0.5}
"""By how far the likeliest-moved tool's probability moves."""


class Sampled:
    """Answers each conversation's requests with a draw from the model."""

    __name__ = "flan-t5"

    def __init__(self, cases: list[Natural]) -> None:
        self._cases = cases

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        case = self._cases[int(request["tools"][0]["function"]["description"])]
        return case.reply(json.dumps([request["messages"][0], *case.messages[1:]]))

    def log(self, number: int) -> str:
        """The tools' descriptions, which the model never sees, say which conversation a request is from."""
        case = self._cases[number]
        tools = [{"type": "function", "function": {"name": name, "description": str(number)}} for name in case.names]
        request = {"model": self.__name__, "messages": case.messages, "tools": tools}
        return json.dumps(request | {"messages": [*case.messages, self(request)]})


def score(cases: list[Natural], steps: list[runtape.Step], prompt: str, **options: Any) -> dict[str, Any]:
    result = runtape.compare(steps, prompt=prompt, old_model=Sampled(cases), concurrency=1, cache=False, **options)
    changes, bands, wrong_way, largest = {c.run_id: c for c in result.changed}, {b: Counter() for b in BANDS}, 0, 0.0
    for case, decision in zip(cases, result.decisions, strict=True):
        old, new = (
            case.chances(case.messages),
            case.chances([{"role": "system", "content": prompt}, *case.messages[1:]]),
        )
        shifts = {name: after - before for name, before, after in zip(case.names, old, new, strict=True)}
        largest = max(largest, shift := max(map(abs, shifts.values())))
        bands[[band for band, least in BANDS.items() if shift >= least][-1]][decision.verdict] += 1
        if change := changes.get(decision.run_id):
            name = change.counted.split()[-1]
            wrong_way += (shifts[name] > 0) != change.counted.startswith("calls")
    return {
        "largest_shift": round(largest, 2),
        "by_shift": {band: dict(counts) for band, counts in bands.items() if counts},
        "wrong_way": wrong_way,
        "samples_a_decision": round(result.bill.samples / len(cases), 1),
        "said_missed": round(result.missed, 2),
        "stopped": result.stopped,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="holds tau-bench's airline/runs.json")
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    conversations = [run["traj"] for run in json.loads((args.data / "airline" / "runs.json").read_bytes())]
    rules = whole_sentences(conversations[0][0]["content"])[FIRST_RULE : FIRST_RULE + RULES]
    # Drawn without asking the model, so that conversations in which it wavers are not left out.
    drawn = draw(SimpleNamespace(chances=lambda _, tools: [1.0] * len(tools)), conversations, args.seed)
    model, cases = Model(args.model), []
    for number, case in enumerate(islice(drawn, args.cases)):
        turns = [("system", rules), *((message["role"], [message["content"]]) for message in case.messages[1:])]
        cases.append(Natural(model, turns, case.names, [*args.seed.encode(), number]))
    print(json.dumps({"model": args.model, "usual_tool_rates": sorted(round(case.rate, 2) for case in cases)}))
    prompts = {
        f"reworded {REWORDED + 1}": [*rules[:REWORDED], REWORDING, *rules[REWORDED + 1 :]],
        **{f"removed {i + 1}": [*rules[:i], *rules[i + 1 :]] for i in REMOVED},
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNTAPE_DIR"] = folder
        (logs := Path(folder, "runs.jsonl")).write_text("\n".join(map(Sampled(cases).log, range(len(cases)))))
        steps = [run.steps[-1] for run in runtape.runs(logs)]  # the earlier turns were another model's
        for name, sentences in prompts.items():
            for effect, budget in ((0.5, None), (0.2, 200 * args.cases)):
                row = score(cases, steps, " ".join(sentences), smallest_effect=effect, budget=budget)
                print(json.dumps({"edit": name, "smallest_effect": effect, **row}), flush=True)


if __name__ == "__main__":
    main()
