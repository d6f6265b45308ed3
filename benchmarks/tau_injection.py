"""Faults to put into passing runs: one kind for each patch family that needs no model.

Wrong values are drawn from the database and the schemas, by rules that share nothing with the search.
"""

import copy
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tau_envs import Case

Json = dict[str, Any]


@dataclass
class Turn:
    """A call, and the messages that come before it."""

    before: list[Json]
    name: str
    arguments: Json


@dataclass
class Fault:
    turns: list[Turn]
    steps: set[int] = field(default_factory=set)
    """The calls at which it lies. Of two equal or exchanged calls, either is right."""
    missing: str | None = None
    """The tool of a call that was left out."""
    after: list[Json] = field(default_factory=list)


class Injector:
    def __init__(self, case: Case, others: list[Case], draw: random.Random) -> None:
        self.case, self.others, self.draw = case, others, draw
        self.turns, self.tail, self.results = split(case)
        writes = case.domain.writes
        self.writes = [
            at for at, turn in enumerate(self.turns) if turn.name in writes and not self.results[at].startswith("Error")
        ]
        self.schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case.domain.tools}

    def messages(self, fault: Fault) -> list[Json]:
        """The conversation as recorded, with the faulty calls and what they really return."""
        environment, messages = self.case.domain.environment(), []
        for number, turn in enumerate(fault.turns):
            function = {"name": turn.name, "arguments": json.dumps(turn.arguments)}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages += [*turn.before, {"role": "assistant", "content": None, "tool_calls": [call]}]
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": environment.call(turn.name, turn.arguments)}
            )
        return [*messages, *fault.after, *self.tail]

    def extra_call(self) -> Fault | None:
        """An action is repeated, or also done to something else."""
        at, turns = self._a_write()
        extra = Turn([], turns[at].name, copy.deepcopy(turns[at].arguments))
        key = next(iter(extra.arguments))
        if self.draw.random() < 0.6:
            extra.arguments[key] = self._rival(key, extra.arguments[key], at)
        turns.insert(at + 1, extra)
        return Fault(turns, {at, at + 1} if extra.arguments == turns[at].arguments else {at + 1})

    def wrong_argument(self) -> Fault | None:
        at, turns = self._a_write()
        holder, key, name = self.draw.choice([place for place in _places(turns[at].arguments) if type(place[1]) is str])
        allowed = self.schemas[turns[at].name]["properties"].get(name, {}).get("enum")
        holder[key] = self.draw.choice(allowed) if allowed else self._rival(name, holder[key], at)
        return Fault(turns, {at})

    def wrong_list(self) -> Fault | None:
        """An item is left out, listed twice, or exchanged for another."""
        at, turns = self._a_write()
        lists = {name: items for name, items in turns[at].arguments.items() if isinstance(items, list) and items}
        if not lists:
            return None
        name = self.draw.choice(list(lists))
        i, how = self.draw.randrange(len(lists[name])), self.draw.choice(("drop", "repeat", "exchange"))
        side_by_side = [items for other, items in lists.items() if other.endswith(name) or name.endswith(other)]
        if how == "exchange" and isinstance(lists[name][i], str):
            lists[name][i] = self._rival(name, lists[name][i], at)
        else:
            for items in side_by_side:
                items[i : i + 1] = [] if how == "drop" and len(items) > 1 else [items[i]] * 2
        return Fault(turns, {at})

    def wrong_tool(self) -> Fault | None:
        at, turns = self._a_write()
        given = turns[at].arguments
        fitting = [
            name
            for name in sorted(self.case.domain.writes - {turns[at].name})
            if set(self.schemas[name]["required"]) <= given.keys()
        ]
        if not fitting:
            return None
        turns[at].name = name = self.draw.choice(fitting)
        turns[at].arguments = {key: given[key] for key in self.schemas[name]["required"]}
        return Fault(turns, {at})

    def missing_call(self) -> Fault | None:
        at, turns = self._a_write()
        gone = turns.pop(at)
        if at == len(turns):
            return Fault(turns, missing=gone.name, after=gone.before)
        turns[at].before = gone.before + turns[at].before
        return Fault(turns, missing=gone.name)

    def wrong_order(self) -> Fault | None:
        if len(self.writes) < 2:
            return None
        turns, place = copy.deepcopy(self.turns), self.draw.randrange(len(self.writes) - 1)
        i, j = self.writes[place : place + 2]
        turns[i], turns[j] = (Turn(turns[a].before, turns[b].name, turns[b].arguments) for a, b in ((i, j), (j, i)))
        return Fault(turns, {i, j})

    def wrong_identity(self) -> Fault | None:
        """The first lookup finds another customer, whose id the later calls then use."""
        user = self.case.record["info"]["task"]["user_id"]
        at = next((i for i, t in enumerate(self.turns) if user in (self.results[i], t.arguments.get("user_id"))), None)
        if at is None or at in self.writes:
            return None
        other, record = self.draw.choice(sorted(self.case.domain.environment().state()["users"].items()))
        theirs = {"user_id": other, "email": record["email"], **record["name"], "zip": record["address"]["zip"]}
        turns = copy.deepcopy(self.turns)
        turns[at].arguments = {key: theirs[key] for key in turns[at].arguments}
        for turn in turns[at + 1 :]:
            turn.arguments = {key: other if value == user else value for key, value in turn.arguments.items()}
        return Fault(turns, {at})

    def foreign_call(self) -> Fault | None:
        """An action is replaced whole by one from another run, so that the run may keep no trace of the right one."""
        at, turns = self._a_write()
        foreign = [turn for turn in split(self.draw.choice(self.others))[0] if turn.name in self.case.domain.writes]
        if not foreign:
            return None
        taken = self.draw.choice(foreign)
        turns[at] = Turn(turns[at].before, taken.name, taken.arguments)
        return Fault(turns, {at})

    def _a_write(self) -> tuple[int, list[Turn]]:
        return self.draw.choice(self.writes), copy.deepcopy(self.turns)

    def _rival(self, name: str, value: Any, at: int) -> Any:
        """Another value of a field that held this one in an earlier result. Failing that, a slip of one character."""
        if not isinstance(value, str):
            return value + self.draw.choice((1, 2)) if value < 10 else value * 2
        fields = [(field, holder[key]) for text in self.results[:at] for holder, key, field in _places(_parsed(text))]
        names = {field for field, held in fields if held == value} or {name}
        rivals = sorted({held for field, held in fields if field in names and isinstance(held, str)} - {value})
        if rivals and self.draw.random() < 0.8:
            return self.draw.choice(rivals)
        return value[:-1] + ("7" if value[-1:] != "7" else "3")


KINDS: dict[str, Callable[[Injector], Fault | None]] = {
    "delete": Injector.extra_call,
    "argument": Injector.wrong_argument,
    "list": Injector.wrong_list,
    "swap_tool": Injector.wrong_tool,
    "insert": Injector.missing_call,
    "reorder": Injector.wrong_order,
    "lookup": Injector.wrong_identity,
    "good_run": Injector.foreign_call,
}
"""By the family that is meant to mend each."""


def split(case: Case) -> tuple[list[Turn], list[Json], list[str]]:
    """A run's calls, the messages after the last, and each call's result."""
    turns, waiting, results = [], [], []
    for message in case.record["traj"]:
        if message["role"] == "tool":
            results.append(message["content"] or "")
        elif calls := message.get("tool_calls"):
            waiting += [{"role": "assistant", "content": message["content"]}] if message["content"] else []
            turns.append(Turn(waiting, calls[0]["function"]["name"], json.loads(calls[0]["function"]["arguments"])))
            waiting = []
        else:
            waiting.append(message)
    return turns, waiting, results


def _parsed(text: str) -> Any:
    return json.loads(text) if text[:1] in ("{", "[") else None


def _places(value: Any, name: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each scalar's holder, its key there, and its field's name."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        inner = key if isinstance(key, str) else name
        if isinstance(item, dict | list):
            yield from _places(item, inner)
        else:
            yield value, key, inner
