#!/usr/bin/env python3
"""What the search itself costs: CPU per sample on `long`, and peak memory on a context of 10,000 sentences."""

import argparse
import dataclasses
import itertools
import json
import resource
import sys
import time
from typing import Any
from unittest import mock

import openai
from cases import FAMILIES, Case, Family
from run import Causes, ours, play
from scenarios import SCENARIOS

from runtape_sdk.features.ablate.loop import DiagnosisLoop


class Huge(Case):
    """The arena's 9,000 distinct numbers run out, so its documents are lengthened with further sentences."""

    def __init__(self, sentences: int, seed: str) -> None:
        super().__init__(SCENARIOS[0], dataclasses.replace(FAMILIES["long"], documents=500), seed)
        numbers = itertools.count(10_000)
        documents = [m for m in self.messages if m["role"] == "tool" and '"body"' in m["content"]]
        self.sentences = sum(m["content"].count(".") for m in documents)
        for message in itertools.cycle(documents):
            if self.sentences >= sentences:
                break
            result = json.loads(message["content"])
            result["body"] += "\n\n" + " ".join(self._sentence(next(numbers)) for _ in range(4))
            message["content"] = json.dumps(result)
            self.sentences += 4


def measure(case: Case) -> dict[str, object]:
    """`search` plans, builds requests and weighs replies. `own` adds recording, splitting and the report.

    `all` adds the HTTP client and the simulated provider, which work in other threads.
    """
    spent = searching = 0.0

    def timed_search(loop: DiagnosisLoop, *arguments: Any) -> object:
        nonlocal searching
        started = time.thread_time()
        verdict = search(loop, *arguments)
        searching = time.thread_time() - started
        return verdict

    def timed(case: Case, client: openai.OpenAI) -> Causes | None:
        nonlocal spent
        started = time.thread_time()
        answer = ours(case, client)
        spent = time.thread_time() - started
        return answer

    started = time.process_time()
    search = DiagnosisLoop.run
    with mock.patch.object(DiagnosisLoop, "run", timed_search):
        row = play(timed, case, 0)
    return row | {"search_seconds": searching, "own_seconds": spent, "all_seconds": time.process_time() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--sentences", type=int, default=10_000)
    args = parser.parse_args()
    measure(Case(SCENARIOS[0], Family(1, 0, ("loud",)), "warm-up"))  # so that imports are not counted
    rows = [measure(Case(SCENARIOS[i % 2], FAMILIES["long"], f"scale/{i}")) for i in range(args.cases)]
    samples = sum(row["samples"] for row in rows)
    figures = {
        f"{part}_ms_per_sample": round(1000 * sum(row[f"{part}_seconds"] for row in rows) / samples, 1)
        for part in ("search", "own", "all")
    }
    print(json.dumps({"family": "long", **figures}), flush=True)

    huge = Huge(args.sentences, "scale/huge")
    row = measure(huge)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        json.dumps(
            {"sentences": huge.sentences, "verdict": row["verdict"], "samples": row["samples"], "peak_mb": round(peak)}
        )
    )


if __name__ == "__main__":
    main()
