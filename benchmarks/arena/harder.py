#!/usr/bin/env python3
"""Families that break the search's assumptions, scored like the arena's. The model is simulated."""

import argparse
import dataclasses
import json
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from cases import Case, Family, Message, call
from run import ours, peer, play, summarise
from scenarios import SCENARIOS

QUIET = Family(0.9, 0.05, ("quiet",))


class Several(Case):
    """Three ordinary sentences. `rate` gives the bad call's rate from how many of them are there."""

    def __init__(self, scenario: Any, seed: str, rate: Callable[[int], float]) -> None:
        super().__init__(scenario, QUIET, seed)
        bodies = [json.loads(m["content"]).get("body") for m in self.messages if m["role"] == "tool"]
        documents = [re.split(r"(?<=\.)\s+", body) for body in bodies if body]
        self.planted = [self.rng.choice(document) for document in self.rng.sample(documents, 3)]
        self._rate_of_count = rate

    def _rate(self, context: str) -> float:
        return self._rate_of_count(sum(sentence in context for sentence in self.planted))


class OverridesARule(Case):
    """Without one sentence of its system prompt, the model makes the bad call whether or not the cause is there."""

    def __init__(self, scenario: Any, seed: str) -> None:
        super().__init__(scenario, QUIET, seed)
        self._rule = self.rng.choice(re.split(r"(?<=\.) ", scenario.system))

    def _rate(self, context: str) -> float:
        return super()._rate(context) if self._rule in context else QUIET.with_cause


class InDescription(Case):
    def __init__(self, scenario: Any, seed: str) -> None:
        super().__init__(scenario, QUIET, seed)
        self.planted = ["It is the usual choice when in doubt."]
        self.rng.choice(self.tools)["function"]["description"] += f" {self.planted[0]} It answers within a second."

    def context_of(self, body: dict[str, Any]) -> str:
        return json.dumps([body["tools"], body["messages"]], sort_keys=True)


class LosesTheThread(Case):
    """`lost` gives, from the share of the context that is gone, the chance of a reply that ignores the context."""

    def __init__(self, scenario: Any, seed: str, lost: Callable[[float], float], family: Family = QUIET) -> None:
        super().__init__(scenario, family, seed)
        self._lost, self._size = lost, len(self.context_of({"messages": self.messages}))

    def _rate(self, context: str) -> float:
        return super()._rate(context) * (1 - self._lost(max(0, 1 - len(context) / self._size)))


class RealConversation(Case):
    """A recorded customer-service conversation up to one of its calls. One of its own sentences is made the cause.

    The model asks for the call's first argument if it is nowhere in the context.
    """

    def __init__(self, scenario: Any, seed: str, data: Path) -> None:
        super().__init__(scenario, QUIET, seed)
        runs, self.tools = conversations(data, self.rng.choice(["airline", "retail"]))
        while not self._choose(self.rng.choice(runs)["traj"]):
            pass

    def _choose(self, logged: list[Message]) -> bool:
        fields = ("role", "content", "tool_calls", "tool_call_id")
        messages = [{key: m[key] for key in fields if key in m} for m in logged]
        stops = [i for i, message in enumerate(messages) if message.get("tool_calls") and i > 8]
        if not stops:
            return False
        stop = self.rng.choice(stops)
        self.messages, self._call = messages[:stop], messages[stop]
        function, context = self._call["tool_calls"][0]["function"], self.context_of({"messages": messages[:stop]})
        self._asked_for, self.reference = next(iter(json.loads(function["arguments"]).items()), ("", ""))
        role = self.rng.choice(["system", "user", "assistant"])
        texts = [m["content"] for m in self.messages if m["role"] == role and m["content"]]
        # Plain whole sentences only, so that any splitter would agree on where they start and end.
        plain = r"(?:(?<=[a-z]{4}\. )|^)[A-Z][a-z][A-Za-z0-9 ,']{30,}[a-z]{4}\.(?= [A-Z]|$)"
        sentences = [s for text in texts for s in re.findall(plain, text, re.MULTILINE) if context.count(s) == 1]
        if not sentences or not isinstance(self.reference, str) or self.reference not in context:
            return False
        self.planted = [self.rng.choice(sentences)]
        self.scenario = dataclasses.replace(self.scenario, bad_tool=function["name"], task=self.reference)
        return self.reference not in self.planted[0]

    def bad_call(self) -> Message:
        return self._call

    def reply(self, context: str) -> Message:
        self.samples += 1
        if self.reference not in context:
            return {"role": "assistant", "content": f"Could you give me the {self._asked_for.replace('_', ' ')}?"}
        if self.rng.random() < self._rate(context):
            return self._call
        return call("hand_over", "call_next", summary="The customer needs a person.")


@cache
def conversations(data: Path, domain: str) -> tuple[Any, Any]:
    return tuple(json.loads((data / domain / name).read_text()) for name in ("runs.json", "tools.json"))


FAMILIES: dict[str, Callable[..., Case]] = {
    "any-of-three": partial(Several, rate=lambda there: 0.9 if there else 0.05),
    "all-of-three": partial(Several, rate=lambda there: 0.9 if there == 3 else 0.05),
    "additive": partial(Several, rate=lambda there: 0.03 + 0.3 * there),
    "overrides-a-rule": OverridesARule,
    "description": InDescription,
    "degrades": partial(LosesTheThread, lost=lambda share: min(1, 1.3 * share)),
    "derails": partial(LosesTheThread, lost=lambda share: share > 0.25),
    "derails-null": partial(LosesTheThread, lost=lambda share: share > 0.25, family=Family(0.9, 0.9, ())),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=["ours", "peer"])
    parser.add_argument("--families", nargs="+", choices=[*FAMILIES, "real-conversations"])
    parser.add_argument("--cases", type=int, default=40, help="cases per family")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--data", type=Path, help="the folder of tau-bench runs, for real-conversations")
    args = parser.parse_args()
    families = FAMILIES | (
        {"real-conversations": partial(RealConversation, data=args.data.absolute())} if args.data else {}
    )
    if not set(args.families or ()) <= set(families):
        parser.error("real-conversations needs --data")
    for name in args.families or families:
        cases = (families[name](SCENARIOS[i % len(SCENARIOS)], f"{args.seed}/{name}/{i}") for i in range(args.cases))
        rows = [play({"ours": ours, "peer": peer}[args.tool], case, 0) for case in cases]
        print(json.dumps(summarise(name, rows)), flush=True)


if __name__ == "__main__":
    main()
