"""Diagnose the refund agent of demo.py on a real model, then grade fixes for it."""

import argparse
import os
import sys
from contextlib import nullcontext

from demo import TRIES, refund_agent
from local_model import NAME, local_model
from openai import OpenAI

import runtape_sdk as runtape

OWN = {"paid_amount": "Refund exactly the amount that the customer paid."}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="your model; without it, a small local one is started")
    parser.add_argument("--base-url", help="its endpoint; the key is OPENAI_API_KEY")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    key = os.environ.get("OPENAI_API_KEY", "none") if args.model else "none"
    with (
        nullcontext(args.base_url) if args.model else local_model() as url,
        OpenAI(base_url=url, api_key=key) as client,
    ):
        for _ in range(TRIES):
            refund_agent(client, args.model or NAME)
            step = runtape.load().steps[-1]
            if step.name == "issue_refund" and str(step.arguments["amount"]) == "400":
                report = runtape.replay(step.span_id).ablate(concurrency=2)
                print(report, report.fix(OWN), sep="\n\n")
                return
    sys.exit(f"This model did not overpay in {TRIES} runs, so there is nothing to fix.")


if __name__ == "__main__":
    main()
