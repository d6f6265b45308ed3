#!/usr/bin/env python3
"""Scores `ablate` on a simulated model in which every sentence pulls a little, and no cause is planted.

The spreads of the pulls, of the base rate and of the interactions were fitted by eye to flan-t5-base on the first 13
cases of natural.py's seed 0. A case takes about a second, where the real model takes two minutes.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, count, islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import openai
from cases import Message, call, tool
from provider import Provider
from run import Causes, ours, peer

TOOLS = ("book_visit", "cancel_visit", "find_patient", "transfer_call")
ROLES = ("system", "system", "user", "assistant", "user", "user")
WORDS = "amber birch cedar dune elm fern grove heath iris juniper kelp larch moss nettle oak pine reed sage".split()  # noqa: SIM905


class GradedCase:
    """A conversation whose model has a known probability of each tool, whatever is removed."""

    def __init__(self, turns: Sequence[tuple[str, list[str]]], tools: Sequence[str], rng: np.random.Generator) -> None:
        self.rng, self.names = rng, list(tools)
        self.sentences = [sentence for _, said in turns for sentence in said]
        self.messages: list[Message] = [{"role": role, "content": " ".join(said)} for role, said in turns]
        self.tools = [tool(name) for name in tools]
        self.samples, self.shows_chances = 0, False
        chances = self.chances(self.messages)
        self.bad, self.rate = int(np.argmax(chances)), max(chances)
        self.scenario = SimpleNamespace(bad_tool=tools[self.bad])

    def chances(self, messages: list[Message]) -> Sequence[float]:
        raise NotImplementedError

    def context_of(self, body: dict[str, Any]) -> str:
        return json.dumps(body["messages"], sort_keys=True)

    def bad_call(self) -> Message:
        return call(self.scenario.bad_tool, "call_next")

    def reply(self, context: str) -> Message:
        self.samples += 1
        chances = np.array(self.chances(json.loads(context)), float)
        chosen = self.rng.choice(len(chances), p=chances / chances.sum())
        tokens = [{"token": name, "logprob": math.log(p)} for name, p in zip(self.names, chances, strict=True)]
        shown = {"logprobs": {"content": [tokens[chosen] | {"top_logprobs": tokens}]}} if self.shows_chances else {}
        return call(self.names[chosen], "call_next") | shown

    def left_without(self, texts: Sequence[str]) -> float:
        """Gives the share of the bad call's probability that is left without these texts."""
        messages = [dict(message) for message in self.messages]
        for message in messages:
            for text in texts:
                message["content"] = message["content"].replace(text, "")
        return self.chances(messages)[self.bad] / self.rate

    def strongest(self, count: int) -> list[str]:
        """Gives the sentences whose removal, each by itself, lowers the rate most."""
        return sorted(self.sentences, key=lambda sentence: self.left_without([sentence]))[:count]

    def best_few(self) -> tuple[int | None, float]:
        """Gives the fewest sentences, three at most, that halve the rate, and the least that so many leave."""
        strongest = self.strongest(4)
        for size in (1, 2, 3):
            if (left := min(map(self.left_without, combinations(strongest, size)))) <= 0.5:
                return size, left
        return None, left


class Simulated(GradedCase):
    def __init__(self, seed: Sequence[int], sentences: int) -> None:
        rng = np.random.default_rng(seed)
        sizes = np.bincount(rng.integers(len(ROLES), size=sentences - len(ROLES)), minlength=len(ROLES)) + 1
        numbers = count(100)
        turns = [
            (role, [f"The {' '.join(rng.choice(WORDS, 3))} note is number {next(numbers)}." for _ in range(size)])
            for role, size in zip(ROLES, sizes, strict=True)
        ]
        # One scale for the case, since some conversations sway the model far more than others.
        scale = rng.lognormal(math.log(0.27), 0.3) * min(1, 16 / sentences) ** 0.4
        self._pulls = scale * rng.standard_t(1.7, sentences).clip(-15, 25)
        self._pulls[np.argmax(abs(self._pulls))] *= rng.choice([1.5, np.sign(max(self._pulls, key=abs)) * 1.5])
        self._base = abs(rng.normal(0, 2.6)) + 0.5 * max(self._pulls.max() - 2, 0) * rng.random()
        strengths = np.sqrt(0.3 + np.minimum(abs(self._pulls), 4))
        self._pairs = np.triu(rng.normal(0, 0.25 * 16 / sentences, (sentences,) * 2), 1) * np.outer(
            strengths, strengths
        )
        self._when_bare = rng.normal(-1, 3)
        super().__init__(turns, TOOLS, rng)

    def chances(self, messages: list[Message]) -> list[float]:
        text = json.dumps(messages)
        gone = np.array([sentence not in text for sentence in self.sentences], float)
        odds = self._base - self._pulls @ gone + gone @ self._pairs @ gone + self._when_bare * gone.mean() ** 3
        bad = 1 / (1 + math.exp(-np.clip(odds, -14, 14)))
        return [bad, *((1 - bad) * share for share in (0.7, 0.2, 0.1))]


def play(diagnose: Callable[[Any, openai.OpenAI], Causes | None], case: GradedCase) -> dict[str, Any]:
    """Scores one diagnosis against the exact probabilities."""
    (size, best), case.samples = case.best_few(), 0
    with Provider(case, 0) as provider, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="arena", RUNTAPE_DIR=folder)
        try:
            with openai.OpenAI() as client:
                causes = diagnose(case, client)
        finally:
            provider.shutdown()
    texts = [text for cause in causes or () for text in cause]
    named = sum(any(sentence in text or text in sentence for text in texts) for sentence in case.sentences)
    left = case.left_without(texts) if texts else None
    return {
        "fewest": size,
        "rate": round(case.rate, 2),
        "best_left": round(best, 2),
        "said": "could not tell" if causes is None else "cause" if causes else "no cause",
        "named": named,
        "named_left": left and round(left, 2),
        "found": bool(size and left is not None and left <= 0.6 and named <= 4),
        "false_cause": bool(causes and case.left_without(causes[0]) >= 1),
        "strong": best <= 0.4 or bool(size and min_left_of_three(case) <= 0.4),
        "samples": case.samples,
    }


def min_left_of_three(case: GradedCase) -> float:
    return case.left_without(case.strongest(3))


def summarise(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    caused, strong = [row for row in rows if row["fewest"]], [row for row in rows if row["strong"]]
    return {
        "cases": len(rows),
        "with_a_cause": len(caused),
        "found": sum(row["found"] for row in caused),
        "false_causes": sum(row["false_cause"] for row in rows),
        "three_carry_60_percent": len(strong),
        "false_all_clears": sum(row["said"] == "no cause" for row in strong),
        "otherwise_said": Counter(row["said"] for row in rows if not row["fewest"]),
        "named_where_one_suffices": statistics.median([row["named"] for row in rows if row["fewest"] == 1] or [0]),
        "median_samples": statistics.median(row["samples"] for row in rows),
        "mean_samples": round(statistics.mean(row["samples"] for row in rows)),
    }


def score(cases: Iterator[GradedCase], args: argparse.Namespace) -> None:
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in args.tools}
    for case in islice(cases, args.skip, args.skip + args.cases):
        case.shows_chances = args.logprobs
        for name, own in rows.items():
            own.append(play({"ours": ours, "peer": peer}[name], case))
            if args.rows:
                print(json.dumps({"tool": name} | own[-1]), flush=True)
    for name, own in rows.items():
        print(json.dumps({"tool": name} | summarise(own)))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tools", nargs="+", choices=["ours", "peer"])
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many cases at the seed's start")
    parser.add_argument("--logprobs", action="store_true", help="show log-probabilities when they are asked for")
    parser.add_argument("--rows", action="store_true", help="print each case")
    return parser


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sentences", type=int, default=16)
    parser.add_argument(
        "--strong", action="store_true", help="only cases in which three sentences carry 60%% of the rate"
    )
    args = parser.parse_args()
    cases = (Simulated([*args.seed.encode(), number], args.sentences) for number in count())
    score((case for case in cases if not args.strong or min_left_of_three(case) <= 0.4), args)


if __name__ == "__main__":
    main()
