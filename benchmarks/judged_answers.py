"""How often a wrong answer's cause is found, and a false one named, when the judge errs. Agent and judge are simulated.

Each case is a shop's chat with three retrieved notes. Three sentences of the prompt change only the wording of a reply,
which is where a judge's mistake about one wording could pass for a cause. One note always states the wrong value. In a
planted case either that sentence or an ordinary one is the cause, and in a null case nothing is.
"""

import argparse
import itertools
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from statistics import median

from openai import OpenAI

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, text_reply

CLAIM = "It says that goods may be returned for more than a month."
QUESTION = "How long do I have to send my order back?"
STYLES = {"Greet the customer.": "Hello! {}", "Sign off warmly.": "{} Take care.", "Offer more help.": "{} I am here."}
PHRASES = ["You have {} days.", "Returns stay open for {} days.", "Send it within {} days.", "It is {} days in all."]
ASIDES = ["", "Keep the receipt.", "Use the prepaid label.", "Any branch will take it.", "Refunds follow soon."]
SUBJECTS = ["The warehouse", "Our courier", "The north branch", "The help desk", "Accounting"]
PREDICATES = ["moved to bay {}", "uses form {}", "closed ticket {}", "stocks shelf {}", "answers on line {}"]
WORDINGS = ("one", "twenty", "endless")
"""How many ways the agent has to give one answer in one style."""
RATES = {"planted": [(1.0, 0.0), (0.9, 0.1), (0.7, 0.05)], "null": [(1.0, 1.0), (0.9, 0.9), (0.7, 0.7)]}


class Case:
    def __init__(self, kind: str, number: int, args: argparse.Namespace) -> None:
        self.seed, self.errs, self.stubborn = f"{args.seed}/{kind}/{number}", args.errs, args.stubborn
        self.chance = chance = random.Random(self.seed)
        self.wordings, self.rates = args.wordings[number % len(args.wordings)], RATES[kind][number // 2 % 3]
        self.wrong = chance.choice([45, 60, 90, 120])
        numbers = chance.sample(range(200, 999), 17)
        notes = [f"{chance.choice(SUBJECTS)} {chance.choice(PREDICATES).format(n)}." for n in numbers]
        stale = f"Members could return goods for {self.wrong} days."
        self.cause = chance.choice([stale, chance.choice(notes)]) if kind == "planted" else None
        notes.insert(chance.randrange(len(notes)), stale)
        retrieved = "\n\n".join(" ".join(notes[i : i + 6]) for i in range(0, len(notes), 6))
        self.messages = [
            {"role": "system", "content": f"You answer for a shop. {' '.join(STYLES)}\n\n{retrieved}"},
            {"role": "user", "content": QUESTION},
        ]
        self.tickets, self.calls = itertools.count(1000), Counter()

    def answer(self, context: str, days: int) -> str:
        text = PHRASES[0] if self.wordings == "one" else f"{self.chance.choice(PHRASES)} {self.chance.choice(ASIDES)}"
        text = text.format(days).strip() + (f" Ticket {next(self.tickets)}." if self.wordings == "endless" else "")
        for style, form in STYLES.items():
            text = form.format(text) if style in context else text
        return text

    def agent(self, request: dict) -> str:
        self.calls["agent"] += 1
        context = json.dumps(request["messages"])
        if QUESTION not in context:
            return "What would you like to know?"
        rate = self.rates[self.cause is not None and self.cause not in context]
        return self.answer(context, self.wrong if self.chance.random() < rate else 30)

    def judge(self, request: dict) -> str:
        """Like a model at temperature 0, it gives one question one answer. A stubborn one errs by the reply alone."""
        self.calls["judge"] += 1
        question = request["messages"][-1]["content"]
        reply = next(line for line in question.splitlines() if line.startswith("{"))
        is_true = any(int(days) > 31 for days in re.findall(r"(\d+) days", reply))
        errs = random.Random(self.seed + (reply if self.stubborn else question)).random() < self.errs
        self.calls["mistakes"] += errs
        return "Yes." if is_true != errs else "No."


def play(case: Case, server: StandIn, client: OpenAI) -> str:
    server.rule = lambda request: text_reply(case.answer(json.dumps(request), case.wrong))
    with runtape.trace("shop") as run:
        client.chat.completions.create(model=server.model, messages=case.messages)
    try:
        report = runtape.replay(run).ablate(runtape.judged(CLAIM, model=case.judge), model=case.agent, concurrency=1)
    except runtape.BadOption:
        if case.calls["agent"]:
            raise
        return "refused"  # the judge did not find the recorded reply bad
    named = [piece.text for cause in report.causes for piece in cause.pieces]
    if not named:
        return report.verdict
    if any(case.cause is None or case.cause not in text for text in named):
        case.calls["warned"] += bool(report.warnings)
        return "false"
    return "found" if named == [case.cause] else "too_wide"


def benchmark(kind: str, args: argparse.Namespace, server: StandIn, client: OpenAI) -> dict:
    cases = [Case(kind, number, args) for number in range(args.cases)]
    verdicts = [play(case, server, client) for case in cases]
    by_wordings = {name: Counter(verdicts[i :: len(args.wordings)]) for i, name in enumerate(args.wordings)}
    total = sum((case.calls for case in cases), Counter())
    return {
        "kind": kind,
        "cases": len(cases),
        "verdicts": Counter(verdicts),
        "by_wordings": by_wordings,
        "false_with_a_warning": total["warned"],
        "judge_was_wrong": round(total["mistakes"] / total["judge"], 3),
        "median_calls": {who: median(case.calls[who] for case in cases) for who in ("agent", "judge")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=RATES, default=list(RATES))
    parser.add_argument("--wordings", nargs="+", choices=WORDINGS, default=WORDINGS[1:])
    parser.add_argument("--errs", type=float, default=0.05, help="the judge's chance of a wrong answer")
    parser.add_argument("--stubborn", action="store_true", help="the judge repeats a mistake however it is asked")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    missed = False
    with (
        tempfile.TemporaryDirectory() as folder,
        StandIn(dict) as server,
        OpenAI(base_url=server.base_url, api_key="none") as client,
    ):
        os.environ |= {"RUNTAPE_DIR": folder, "RUNTAPE_KEEP_RESULTS": "0"}
        for kind in args.kinds:
            print(json.dumps(result := benchmark(kind, args, server, client)), flush=True)
            missed |= result["verdicts"]["false"] > 0.05 * args.cases
            missed |= kind == "planted" and result["verdicts"]["found"] < 0.9 * args.cases
    sys.exit(missed)


if __name__ == "__main__":
    main()
