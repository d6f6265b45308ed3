#!/usr/bin/env python3
"""How time and memory grow with the input, and whether a long-lived worker holds steady. Linux only.

Each size runs in a process of its own. The model is a stand-in on a mock transport.
"""

import argparse
import gc
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx2
import openai

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply

WINDOW = 10


def make_client() -> openai.OpenAI:
    choice = {"index": 0, "finish_reason": "tool_calls", "message": call_reply("read", page=1)}
    reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "stand-in", "choices": [choice]}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1:9/v1", http_client=http)


@runtape.tool
def read(page: int, size: int) -> str:
    lines = (f"Line {line:07} of page {page:05} of the shipping log is fine." for line in range(size // 56))
    return "".join(line + ("\n" if number % 8 == 7 else " ") for number, line in enumerate(lines))


@runtape.trace
def agent(client: openai.OpenAI, steps: int, size: int) -> None:
    """It keeps a window of its history, as what it sends would otherwise grow with the square of its steps."""
    messages = [{"role": "user", "content": "Read the log."}]
    for page in range(steps // 2):
        client.chat.completions.create(model="stand-in", messages=messages[:1] + messages[1:][-WINDOW:])
        asked = call_reply("read", page=page)
        asked["tool_calls"][0]["id"] = f"call_{page}"
        messages += [asked, {"role": "tool", "tool_call_id": f"call_{page}", "content": read(page, size)}]


OPERATIONS: dict[str, Callable[[openai.OpenAI, int, int], object]] = {
    "record": agent,
    "load": lambda *_: runtape.load(),
    "pieces": lambda *_: runtape.replay(runtape.load()).pieces,
    "resume": lambda client, *_: runtape.replay(runtape.load()).resume(agent, live=False, args={"client": client}),
}


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name: str, steps: int, size: int, store: str) -> tuple[float, float]:
    client = make_client()
    with tempfile.TemporaryDirectory() as os.environ["RUNTAPE_DIR"]:  # so that imports are not counted
        for warm_up in OPERATIONS.values():
            warm_up(client, 4, 100)
    os.environ["RUNTAPE_DIR"] = store
    before, started = megabytes("VmRSS"), time.process_time()
    OPERATIONS[name](client, steps, size)
    return time.process_time() - started, megabytes("VmHWM") - before


def growth(label: str, sizes: list[tuple[int, int]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in OPERATIONS:
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                small, large = (pool.apply(measure, (name, *size, f"{folder}/{i}")) for i, size in enumerate(sizes))
            row = {"seconds": [round(small[0], 2), round(large[0], 2)], "mb": [round(small[1]), round(large[1])]}
            print(json.dumps({"input": label, "operation": name, "time_ratio": round(large[0] / small[0], 1)} | row))


def worker(runs: int) -> None:
    client = make_client()
    with tempfile.TemporaryDirectory() as os.environ["RUNTAPE_DIR"]:
        for number in range(1, runs + 1):
            agent(client, 2, 1000)
            if number in (runs // 10, runs):
                gc.collect()
                open_files = len(list(Path("/proc/self/fd").iterdir()))
                print(json.dumps({"runs": number, "mb": round(megabytes("VmRSS"), 1), "open_files": open_files}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["steps", "results", "worker"])
    parser.add_argument("--steps", type=int, nargs=2, default=[500, 5000], help="the two lengths of run")
    args = parser.parse_args()
    if args.what == "worker":
        worker(10_000)
    elif args.what == "steps":
        growth("{:,} and {:,} steps".format(*args.steps), [(steps, 1000) for steps in args.steps])
    else:
        growth("results of 1 and 10 MB", [(4, 10**6), (4, 10**7)])


if __name__ == "__main__":
    main()
