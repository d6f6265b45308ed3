#!/usr/bin/env python3
"""Scores `compare` and `blame` on noisy runs, under a prompt change of ten edits of which one may flip some decisions.

The model is a stand-in: a rule with noise, not a language model. Each run has one decision among four tools. Its usual
tool comes at a rate drawn for that run, and the recorded reply is one such draw, so it is sometimes a rare one. The
guilty edit gives a tenth of the runs another usual tool. The prompt is a template that names each run's customer.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import runtape_sdk as runtape

NAMES = ("refund", "ask_approval", "escalate", "look_up")
TOOLS = [{"type": "function", "function": {"name": name}} for name in NAMES]
WORDS = [first + vowel + last for first in "bdfgklmnprst" for vowel in "aeiou" for last in ("lt", "nd", "sk")]
SENTENCES, EDITS, FLIPPED = 14, 10, 0.1


class Trial:
    """One prompt change, its runs, and the stand-in that answers them."""

    __name__ = "stand-in"

    def __init__(self, seed: str, runs: int, noise: float, guilty: int) -> None:
        """`guilty` edits flip the decisions, and only together."""
        self._rng = rng = random.Random(seed)
        self.old = [self._sentence() for _ in range(SENTENCES)]
        self.new, edits = list(self.old), []
        for place in sorted(rng.sample(range(SENTENCES), EDITS), reverse=True):
            kind = rng.choice(["added", "removed", "changed"])
            text = {"added": self._sentence(), "removed": self.old[place]}.get(kind)
            text = text or self.old[place].replace(" ", " always ", 1)
            self.new[place : place + (kind != "added")] = [] if kind == "removed" else [text]
            edits.append((kind, text))
        self.guilty = rng.sample(edits, guilty)
        self.flipped = set(rng.sample(range(runs), round(FLIPPED * runs))) if guilty else set()
        self._usual = [rng.sample(NAMES, 2) for _ in range(runs)]
        self._noise = [rng.uniform(0, 2 * noise) for _ in range(runs)]

    def _sentence(self) -> str:
        return " ".join(self._rng.sample(WORDS, 5)).capitalize() + "."

    def prompt(self, sentences: list[str], customer: object) -> str:
        return "\n".join([f"You serve customer {customer} today.", *sentences])

    def __call__(self, request: dict[str, Any]) -> runtape.ToolCall:
        prompt, number = request["messages"][0]["content"], int(request["messages"][1]["content"].split()[-1])
        assert prompt.startswith(f"You serve customer c{number} "), "the template was filled for another run"
        flips = number in self.flipped and all((text in prompt) != (kind == "removed") for kind, text in self.guilty)
        usual, other = self._usual[number][:: -1 if flips else 1]
        if self._rng.random() < self._noise[number]:  # the rare reply is mostly the one that a flip makes usual
            usual = self._rng.choice([other, other, *(name for name in NAMES if name != usual)])
        return runtape.ToolCall(name=usual, arguments={"order": number, "reason": f"For reason {self._rng.random()}."})

    def log(self, number: int) -> dict[str, Any]:
        system = {"role": "system", "content": self.prompt(self.old, f"c{number}")}
        request = {
            "model": self.__name__,
            "messages": [system, {"role": "user", "content": f"Help with order {number}"}],
        }
        call = self(request)
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        reply = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
        return request | {"messages": [*request["messages"], reply], "tools": TOOLS}

    def play(self, runs: int, folder: str) -> dict[str, Any]:
        logs = Path(folder, "runs.jsonl")
        logs.write_text("".join(json.dumps(self.log(number)) + "\n" for number in range(runs)))
        loaded = runtape.runs(logs)
        numbers = {run.id: number for number, run in enumerate(loaded)}
        template = self.prompt(self.new, "{customer}")
        result = runtape.compare(loaded, prompt=template, old_model=self, concurrency=1, cache=False)
        found = {numbers[change.run_id] for change in result.changed}
        row = {"flipped": len(self.flipped), "found": len(found & self.flipped), "false": len(found - self.flipped)}
        row |= {"verdict": result.verdict, "samples": result.bill.samples / runs, "missed": result.missed}
        if self.guilty:
            blame = result.blame(each=1)
            named = [(edit.kind, edit.text) for edit in blame.edits]
            row |= {"named": sorted(named) == sorted(self.guilty), "blame_samples": blame.bill.samples}
        return row


def summarise(rows: list[dict[str, Any]]) -> dict[str, Any]:
    def mean(name: str) -> float:
        return round(statistics.mean(row[name] for row in rows), 3)

    flipped, found, false = (sum(row[name] for row in rows) for name in ("flipped", "found", "false"))
    summary = {"model": "stand-in", "trials": len(rows), "samples_a_decision": mean("samples")}
    summary |= {"said_missed": mean("missed"), "inconclusive": sum(row["verdict"] == "inconclusive" for row in rows)}
    if not flipped:
        return summary | {"alarms": sum(row["verdict"] == "failed" for row in rows)}
    named = {"named_exactly": sum(row["named"] for row in rows), "blame_samples": mean("blame_samples")}
    return summary | {"flipped": flipped, "found": found, "false": false} | named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--noise", type=float, default=0.1, help="the mean share of replies that are not the usual one")
    parser.add_argument("--guilty", type=int, nargs="+", default=[1, 0], help="edits that act together; 0 is harmless")
    parser.add_argument("--rows", action="store_true", help="print each trial")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RUNTAPE_DIR": folder, "RUNTAPE_KEEP_RESULTS": "0"}
        for guilty in args.guilty:
            rows = []
            for number in range(args.trials):
                rows.append(
                    Trial(f"{args.seed}/{guilty}/{number}", args.runs, args.noise, guilty).play(args.runs, folder)
                )
                if args.rows:
                    print(json.dumps(rows[-1]), flush=True)
            print(json.dumps({"guilty_edits": guilty, **summarise(rows)}), flush=True)


if __name__ == "__main__":
    main()
