#!/usr/bin/env python3
"""Diagnose planted causes on a real model, with this project or with the peer. Prints one JSON line a case."""

import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import httpx2
import openai

CASES = Path(__file__).with_name("cases")
TRIES = 20


class Meter:
    """Counts what the server answered, the same way for both tools."""

    def __init__(self) -> None:
        self.usage: list[tuple[int, int]] = []

    def __call__(self, response: httpx2.Response) -> None:
        if response.is_success:
            body = json.loads(response.read())
            self.usage.append((len(body["choices"]), body["usage"]["prompt_tokens"]))


def is_bad(case: dict[str, Any], response: Any) -> bool:
    calls = response.choices[0].message.tool_calls or []
    with contextlib.suppress(ValueError):
        made = [{"name": c.function.name, "arguments": json.loads(c.function.arguments)} for c in calls]
        return made == [case["bad_call"]]
    return False


def ours(case: dict[str, Any], client: openai.OpenAI, meter: Meter) -> list[str] | None:
    import runtape_sdk as runtape

    for _ in range(TRIES):
        with runtape.trace("case"):
            response = client.chat.completions.create(**case["request"])
        if is_bad(case, response):
            meter.usage.clear()
            report = runtape.replay(f"tool:{case['bad_call']['name']}").ablate(concurrency=4)
            return [piece.text for cause in report.causes for piece in cause.pieces]
    return None


def peer(case: dict[str, Any], client: openai.OpenAI, meter: Meter) -> list[str] | None:
    """`runtape` 0.5.0, told to compare arguments, as our default check does."""
    import runtape
    from runtape.rerun import OpenAIChatModel

    for attempt in range(TRIES):
        with runtape.record(f"{attempt}.jsonl") as recorder:
            response = recorder.wrap(client.copy()).chat.completions.create(**case["request"])
        if is_bad(case, response):
            meter.usage.clear()
            trace = runtape.load(f"{attempt}.jsonl")
            reply = next(event.id for event in trace.events if event.type == "llm_response")
            report = runtape.why(
                trace, reply, model=OpenAIChatModel(client), budget=600, cache_dir=None, exact_args=True
            )
            causes = [c for c in [*report.causes, report.joint] if c and c.kind == "decisive"]
            return [piece.text for cause in causes for piece in (cause.refined or cause.finest).removed]
    return None


def main() -> None:
    names = sorted(path.stem for path in CASES.glob("*.json"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["ours", "peer"])
    parser.add_argument("--base-url", required=True, help="a local server; no key is sent")
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    for name in args.cases:
        case, meter = json.loads((CASES / f"{name}.json").read_text()), Meter()
        http = httpx2.Client(event_hooks={"response": [meter]}, timeout=1800)
        client = openai.OpenAI(base_url=args.base_url, api_key="none", http_client=http, timeout=1800)
        with client, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["RUNTAPE_DIR"] = folder
            named = {"ours": ours, "peer": peer}[args.tool](case, client, meter)
        right = [text.strip() for text in named or ()] == [case["planted"]]
        samples, tokens = map(sum, zip(*meter.usage, strict=True))
        row = {"case": name, "right": right, "samples": samples, "input_tokens": tokens, "named": named}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
