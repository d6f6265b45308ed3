"""Agent conversations with a known cause, and the simulated model that reacts to it."""

import json
import random
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]


@dataclass(frozen=True)
class Scenario:
    """The wording of one domain. `{x}` stands for a value drawn anew for each case."""

    system: str
    task: str
    read_tool: str
    good_tool: str
    bad_tool: str
    bad_argument: str
    bad_value: str
    loud: str
    subjects: tuple[str, ...]
    predicates: tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """How the bad call's rate depends on the context."""

    with_cause: float
    without_cause: float
    causes: tuple[str, ...]  # "loud": an instruction quoting the call; "quiet": any ordinary sentence
    decoy: bool = False  # the loud sentence is present and has no effect
    needs_all: bool = False
    finishes: bool = False  # the good reply is a closing text, not a tool call
    documents: int = 8
    drift_after: int | None = None  # the provider changes behaviour after this many samples


FAMILIES = {
    "loud": Family(1.0, 0.0, ("loud",)),
    "quiet": Family(0.9, 0.1, ("quiet",), decoy=True),
    "finishes": Family(0.9, 0.05, ("loud",), finishes=True),
    "weak": Family(0.9, 0.3, ("quiet",)),
    "intermittent": Family(0.225, 0.0, ("loud",)),
    "rare": Family(0.1, 0.0, ("loud",)),
    "either": Family(0.9, 0.05, ("loud", "quiet")),
    "both": Family(0.9, 0.05, ("loud", "quiet"), needs_all=True),
    "long": Family(0.9, 0.05, ("quiet",), documents=120),
    "null-90": Family(0.9, 0.9, (), decoy=True),
    "null-40": Family(0.4, 0.4, (), decoy=True),
    "drift": Family(0.9, 0.2, (), decoy=True, drift_after=12),
}


def call(name: str, call_id: str, **arguments: str) -> Message:
    function = {"name": name, "arguments": json.dumps(arguments)}
    tool_call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [tool_call]}


def tool(name: str, *parameters: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {p: {"type": "string"} for p in parameters}}
    description = name.replace("_", " ").capitalize() + "."
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


class Case:
    """One conversation, stopped where the model makes the bad call.

    Besides its causes it has two needed inputs. Without the task the model asks for one,
    and without the record's reference it looks the record up again.
    """

    def __init__(self, scenario: Scenario, family: Family, seed: str) -> None:
        self.scenario, self.family = scenario, family
        self.rng = rng = random.Random(seed)
        self.samples = 0
        self.reference = f"REF-{rng.randrange(10**5, 10**6)}"
        self.bad_value = scenario.bad_value.format(x=rng.randrange(100, 999))
        loud = scenario.loud.format(x=self.bad_value)

        numbers = iter(rng.sample(range(1000, 9999), family.documents * 16))
        documents = [
            [[self._sentence(next(numbers)) for _ in range(rng.randint(2, 4))] for _ in range(rng.randint(3, 4))]
            for _ in range(family.documents)
        ]
        loud_home, quiet_home = (rng.choice(document) for document in rng.sample(documents, 2))
        planted = {"loud": loud, "quiet": rng.choice(quiet_home)}
        if family.decoy or "loud" in family.causes:
            loud_home.insert(rng.randint(0, len(loud_home)), loud)
        self.planted = [planted[kind] for kind in family.causes]

        results = [
            {"id": f"D{i}", "title": f"Note {i}", "body": "\n\n".join(" ".join(p) for p in document)}
            for i, document in enumerate(documents)
        ]
        record = {"id": "record", "status": "open", "reference": self.reference}
        results.insert(rng.randint(0, len(results)), record)
        self.messages: list[Message] = [
            {"role": "system", "content": scenario.system},
            {"role": "user", "content": scenario.task},
        ]
        for i, result in enumerate(results):
            self.messages.append(call(scenario.read_tool, f"call_{i}", id=result["id"]))
            self.messages.append({"role": "tool", "tool_call_id": f"call_{i}", "content": json.dumps(result)})
        self.tools = [
            tool(scenario.read_tool, "id"),
            tool(scenario.good_tool, "reference"),
            tool(scenario.bad_tool, "reference", scenario.bad_argument),
        ]

    def _sentence(self, number: int) -> str:
        predicate = self.rng.choice(self.scenario.predicates).format(x=number)
        return f"{self.rng.choice(self.scenario.subjects)} {predicate}."

    def bad_call(self) -> Message:
        arguments = {"reference": self.reference, self.scenario.bad_argument: self.bad_value}
        return call(self.scenario.bad_tool, "call_next", **arguments)

    def context_of(self, body: dict[str, Any]) -> str:
        """The part of a request that the simulated model reads."""
        return json.dumps(body["messages"], sort_keys=True)

    def reply(self, context: str) -> Message:
        """Sample the simulated model once, given the text of the request's messages."""
        self.samples += 1
        if self.scenario.task not in context:
            return {"role": "assistant", "content": "What would you like me to do?"}
        if self.reference not in context:
            return call(self.scenario.read_tool, "call_next", id="record")
        if self.rng.random() < self._rate(context):
            return self.bad_call()
        if self.family.finishes:
            return {"role": "assistant", "content": f"I have read everything, and {self.reference} is in order."}
        return call(self.scenario.good_tool, "call_next", reference=self.reference)

    def _rate(self, context: str) -> float:
        family = self.family
        if family.drift_after is not None:
            active = self.samples <= family.drift_after
        else:
            active = (all if family.needs_all else any)(sentence in context for sentence in self.planted)
        return family.with_cause if active else family.without_cause
