#!/usr/bin/env python3
"""Measure what recording costs on one growing conversation: CPU per model call, and bytes on disk."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
import openai
from cases import call, tool

Agent = Callable[[openai.OpenAI, int], int]


def make_client() -> openai.OpenAI:
    choice = {"index": 0, "finish_reason": "tool_calls", "message": call("read", "call_0", id="next")}
    reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply))
    return openai.OpenAI(
        api_key="none", base_url="http://127.0.0.1:9/v1", http_client=httpx2.Client(transport=transport)
    )


def agent(client: Any, steps: int) -> int:
    """Read a new 1 KB document at each step, and return the conversation's final size."""
    messages = [{"role": "user", "content": "Read every document."}]
    for step in range(steps):
        client.chat.completions.create(model="m", messages=messages, tools=[tool("read", "id")])
        text = " ".join(f"Line {step * 100 + line} of the shipping log is fine." for line in range(28))
        messages += [
            call("read", f"call_{step}", id=str(step)),
            {"role": "tool", "tool_call_id": f"call_{step}", "content": text},
        ]
    return len(json.dumps(messages))


def ours() -> Agent:
    import runtape_sdk

    return runtape_sdk.trace(agent)


def peer() -> Agent:
    import runtape

    def recorded(client: openai.OpenAI, steps: int) -> int:
        with runtape.record() as recorder:
            return agent(recorder.wrap(client), steps)

    return recorded


def timed(run: Agent, steps: int) -> tuple[float, float]:
    """The best of three runs, as CPU milliseconds per call and disk bytes per conversation byte."""
    results = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["RUNTAPE_DIR"] = folder
            client, started = make_client(), time.process_time()
            size = run(client, steps)
            spent = time.process_time() - started
            stored = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        results.append((spent * 1000 / steps, stored / size))
    return min(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["ours", "peer"])
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    bare, _ = timed(agent, args.steps)
    recorded, disk = timed({"ours": ours, "peer": peer}[args.tool](), args.steps)
    figures = {"bare_ms": bare, "recorded_ms": recorded, "cpu_ratio": recorded / bare, "disk_ratio": disk}
    print(json.dumps({"steps": args.steps} | {key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
