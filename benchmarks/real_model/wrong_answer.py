"""Diagnoses a real model's wrong answer in text: by a quote, and by a judge. It prints each report as it comes."""

import argparse
import sys

from openai import OpenAI

import runtape_sdk as runtape

SYSTEM = (
    "You answer questions for a lamp shop in one short sentence. Notes:\n"
    "Delivery is free. Lamps can be returned within 30 days. The shop is closed on Sundays. "
    "Winter offer: customers have 90 days to return a lamp. Bulbs are sold separately."
)
QUESTION = "It is June. How long do I have to return my lamp?"
QUOTE, CLAIM = "90 days", "It says that the customer has 90 days."
TRIES = 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["quote", "judged"])
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--judge-base-url")
    parser.add_argument("--judge-model")
    parser.add_argument("--budget", type=int, default=120)
    args = parser.parse_args()
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    quoted = runtape.says(quote=QUOTE)
    judged = runtape.judged(CLAIM, model=args.judge_model, base_url=args.judge_base_url)
    with OpenAI(base_url=args.base_url, api_key="none") as client:
        for attempt in range(1, TRIES + 1):
            with runtape.trace("lamp shop") as run:
                client.chat.completions.create(model=args.model, messages=messages, temperature=0.7, max_tokens=40)
            if quoted(run.steps[-1].reply):
                print(f"The wrong answer came at try {attempt}.\n")
                check = quoted if args.check == "quote" else judged
                print(runtape.replay(run).ablate(check, budget=args.budget, concurrency=1))
                return
    sys.exit(f"This model gave no wrong answer in {TRIES} tries, so there is nothing to diagnose.")


if __name__ == "__main__":
    main()
