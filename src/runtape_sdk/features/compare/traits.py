"""Reads a reply as the traits whose rates are compared: the tools that it calls, their arguments, and a check's label.

Each argument is a trait of its own, so one that varies in every reply does not hide a change in another. Free text and
spelling are no traits.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from runtape_sdk.analysis.usable import flaw_of
from runtape_sdk.core.data import Json
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.reply import Reply, ToolCall, brief_arguments
from runtape_sdk.core.structured import object_in
from runtape_sdk.core.written_calls import plain_actions
from runtape_sdk.executors.labels import Labels

TraitKind = Literal["check", "flaw", "tool", "text", "repeat", "argument"]
"""In the order of preference, among traits that tell the two sides apart equally well."""
_KINDS = get_args(TraitKind)
ANSWER = ""
"""The tool's name under which the fields of a structured answer are read, as if they were arguments."""
_FLAWS = {"cut_off": "cut off", "refused": "marked as a refusal"}


class Trait(NamedTuple):
    kind: TraitKind
    name: str = ""
    """Of the tool or the flaw."""
    argument: str = ""
    number: int = 0
    """Which of the argument's values, in the order in which they were met; or the least number of calls."""

    @property
    def preference(self) -> int:
        return _KINDS.index(self.kind)


CHECK, TEXT = Trait("check"), Trait("text")


class TraitReader:
    """Reads the replies of one decision."""

    def __init__(self, schemas: Mapping[str, Json], instructions: str, labels: Labels | None) -> None:
        """`instructions` is the system prompt, which may offer tools that the model calls in its text."""
        self._schemas, self._instructions, self.labels = schemas, instructions, labels
        self._values: dict[tuple[str, str], list[CallPattern]] = {}

    @property
    def reads_text(self) -> bool:
        """Whether there is a check that may read what a text says. One that is about a tool does not."""
        return self.labels is not None and self.labels.check.tool is None

    def of(self, reply: Reply) -> frozenset[Trait]:
        """Raises Stopped if the check cannot be asked."""
        found = self.apart_from_the_check(reply)
        return found | {CHECK} if self.labels and self.labels(reply) else found

    def apart_from_the_check(self, reply: Reply) -> frozenset[Trait]:
        calls, flaw = self._calls(reply), flaw_of(reply)
        counts = Counter(call.name for call in calls)
        found = {Trait("tool", name) for name in counts} or {TEXT}
        found |= {Trait("repeat", name, number=n) for name, count in counts.items() for n in range(2, count + 1)}
        found |= {self._value(call.name, *item) for call in calls for item in self._deciding(call).items()}
        # A finish reason that we do not know may be this server's word for an ordinary end.
        return frozenset(found | {Trait("flaw", flaw)} if flaw and flaw != "unknown_finish" else found)

    def values_seen(self, trait: Trait) -> int:
        return len(self._values.get((trait.name, trait.argument), ()))

    def describe(self, trait: Trait, *, has_it: bool) -> str:
        """Says what a reply does that has the trait, or that lacks it."""
        if trait == CHECK:
            return f"is {'bad' if has_it else 'not bad'} by the check"
        if trait.kind == "flaw":
            return f"is {'' if has_it else 'not '}{_FLAWS.get(trait.name, trait.name)}"
        if trait == TEXT:
            return "answers in text" if has_it else "does not answer in text"
        verb, rest = ("answer", "in JSON") if trait.name == ANSWER else ("call", trait.name)
        if trait.kind == "repeat":
            rest += f" {trait.number} times or more"
        elif trait.kind == "argument":
            rest += f" with {brief_arguments(self._values[trait.name, trait.argument][trait.number].call)}"
        return f"{verb}s {rest}" if has_it else f"does not {verb} {rest}"

    def kind_of(self, trait: Trait, before: Reply, after: Reply, *, rises: bool) -> str:
        """Names a change in words that leave out its values, so that it reads the same in other runs."""
        if (old := self._gist(before)) != (new := self._gist(after)):
            return f"{old} became {new}"
        if trait.kind == "argument":
            return f"{trait.name or 'the answer'} has another {trait.argument}"
        return f"{old} became one that {self.describe(trait, has_it=rises)}"

    def _gist(self, reply: Reply) -> str:
        traits = self.apart_from_the_check(reply)
        if flaw := next((trait for trait in traits if trait.kind == "flaw"), None):
            return f"a reply that {self.describe(flaw, has_it=True)}"
        counts = sorted(Counter(call.name or "a JSON answer" for call in self._calls(reply)).items())
        return " + ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts) or "a text answer"

    def _calls(self, reply: Reply) -> list[ToolCall]:
        if reply.calls:
            return list(reply.calls)
        if (answer := object_in(reply.text)) is not None:
            return [ToolCall(name=ANSWER, arguments=answer)]
        return [ToolCall(name=name) for name in plain_actions(reply.text, lambda: self._instructions)]

    def _deciding(self, call: ToolCall) -> Json:
        """The arguments that matter. One that is left out has its default."""
        declared = self._schemas.get(call.name, {}).get("properties")
        parts = declared.items() if isinstance(declared, dict) else ()
        defaults = {name: part["default"] for name, part in parts if isinstance(part, dict) and "default" in part}
        given = call.model_copy(update={"arguments": defaults | call.arguments})
        return {k: given.arguments[k] for k, v in CallPattern(given, self._schemas).arguments.items() if v is not None}

    def _value(self, tool: str, argument: str, value: Any) -> Trait:
        alone, known = ToolCall(name=tool, arguments={argument: value}), self._values.setdefault((tool, argument), [])
        fits = (one.call == alone or one.matches(alone) or one.is_near_copy(alone) for one in known)
        number = next((i for i, is_same in enumerate(fits) if is_same), len(known))
        if number == len(known):
            known.append(CallPattern(alone, self._schemas))
        return Trait("argument", tool, argument, number)
