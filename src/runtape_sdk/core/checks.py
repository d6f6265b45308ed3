"""Checks: small callables that are true when a reply is the bad one."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runtape_sdk.core.awaiting import wait
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.matching import CallPattern, same_value, value_key
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.scoring import read_answer, score
from runtape_sdk.core.stated import stated_by, values_of_quote
from runtape_sdk.core.structured import ABSENT, field_at, object_in


@dataclass(frozen=True)
class Check:
    """A function that returns true for a bad reply, with a description for reports.

    The test may be async. It may answer as a grader does, or with anything that is true or false in Python, such as a
    match or a list. Text is refused, because "no" is true. One operation checks each distinct reply once.
    """

    description: str
    """The words by which a report names the check."""
    test: Callable[[Reply], object]
    """A function that gets the `Reply`, and returns true if it is bad."""
    tool: str | None = None
    """The tool that the check is about, if it is about one."""
    recipe: Json | None = field(default=None, compare=False)
    """How to build it again, when it is plain data."""
    cost: float | None = None
    """US dollars for one call, for a test that asks a model. Each call is then budgeted, retried and billed as a
    sample. It is also cached if the function has a `cache_key` string."""

    def __post_init__(self) -> None:
        if self.cost is not None and not (type(self.cost) in (int, float) and 0 <= self.cost < math.inf):
            raise BadOption(f"A check's cost is the US dollars that one call takes, such as 0.002, not {self.cost!r}.")

    def __call__(self, reply: Reply) -> bool:
        found = score(lambda: _truth(self.test(reply)))
        if found.error:
            raise BadOption(
                f"The check ({self.description}) raised {found.reason}. The reply was {reply}. "
                "A check gets a Reply with .text and .calls, and must answer for every reply, also one with no call."
            ) from found.error
        if found.value is None:
            raise BadOption(
                f"The check ({self.description}) cannot be used: {found.reason}. Any text is true in Python, "
                '"no" included. Have it return True when the reply is the bad one, as in answer == "yes".'
            )
        return found.value

    def __str__(self) -> str:
        return self.description


CheckLike = Check | str | re.Pattern[str] | Callable[[Reply], object]


def called(tool: str, where: Callable[[dict[str, Any]], object] | None = None, /, **arguments: Any) -> Check:
    """Check that the reply calls `tool`.

    Each keyword is a value that the argument must have, or a function that tests it.

    `where` is a test of all the arguments together.
    """

    def fits(call: ToolCall) -> bool:
        return (
            call.name == tool
            and all(key in call.arguments and _holds(call.arguments[key], want) for key, want in arguments.items())
            and (where is None or (call.malformed is None and _holds(call.arguments, where)))
        )

    terms = _terms(arguments) + ([f"arguments passing {_name(where)}"] if where else [])
    description = f"calls {tool}" + (f" with {', '.join(terms)}" if terms else "")
    is_data = where is None and not any(map(callable, arguments.values()))
    recipe = {"kind": "called", "tool": tool, "arguments": arguments} if is_data else None
    return Check(description, lambda reply: any(map(fits, reply.calls)), tool, recipe)


def never_called(tool: str) -> Check:
    """Check that the reply does not call `tool`."""
    recipe = {"kind": "never_called", "tool": tool}
    return Check(f"does not call {tool}", lambda reply: all(call.name != tool for call in reply.calls), tool, recipe)


def answered(where: Callable[[dict[str, Any]], object] | None = None, /, **fields: Any) -> Check:
    """Check that the reply is a JSON object with these fields. Each keyword is a value, or a function that tests it.

    An inner field is named by its path, as in `**{"customer.tier": "gold"}`. A list may come in any order. `where` is a
    test of the whole object.
    """
    if not (callable(where) or (fields and where is None)):
        raise BadOption('answered takes the fields of the bad reply, as in answered(priority="low"), or a function.')

    def has(found: Any, wanted: Any) -> bool:
        if isinstance(found, list) and isinstance(wanted, list | tuple):
            return Counter(map(value_key, found)) == Counter(map(value_key, wanted))
        return found is not ABSENT and _holds(found, wanted)

    def test(reply: Reply) -> bool:
        if (answer := object_in(reply.text)) is None:
            return False
        return all(has(field_at(answer, name), w) for name, w in fields.items()) and (
            not where or _holds(answer, where)
        )

    terms = _terms(fields) + ([f"an object passing {_name(where)}"] if where else [])
    is_data = where is None and not any(map(callable, fields.values()))
    recipe = {"kind": "answered", "fields": fields} if is_data else None
    return Check(f"answers with {', '.join(terms)}", test, recipe=recipe)


def says(pattern: str | re.Pattern[str] | None = None, *, quote: str | None = None) -> Check:
    """Check that the reply's text matches a regular expression. A pattern given as a string ignores case.

    With `quote`, a span of the wrong answer, the reply states that span's numbers, dates, ids and names, in any words.
    That cannot see a negation, and it reads number words, months and units only in English. A quote is refused if it
    has no such value, or only repeats the user's ids and names.
    """
    if quote is not None and pattern is None:
        return _states(quote)
    if pattern is None or quote is not None:
        raise BadOption('says takes either a regular expression, or quote="a span of the answer".')
    try:
        compiled = re.compile(pattern, re.IGNORECASE) if isinstance(pattern, str) else pattern
    except re.error as error:
        raise BadOption(f"{pattern!r} is not a regular expression: {error}.") from error
    recipe = {"kind": "says", "pattern": compiled.pattern, "flags": compiled.flags}
    return Check(f"says /{compiled.pattern}/", lambda reply: compiled.search(reply.text), recipe=recipe)


def _states(quote: str) -> Check:
    if not isinstance(quote, str):
        raise BadOption(f"quote must be text from the answer, not {quote!r}.")
    if not (values := values_of_quote(quote)):
        raise BadOption(
            f"The quote {quote!r} holds no number, date, id or name by which to know it in other words. If its first "
            'word is a name, quote that alone. Otherwise have a model judge it: runtape.judged("It says that ...") '
            "(--judged on the command line)."
        )
    description = "states " + " and ".join(f'"{value.text}"' for value in values) + ", in any form"
    return Check(
        description, lambda reply: all(stated_by(reply.text, values)), recipe={"kind": "quotes", "quote": quote}
    )


@dataclass(frozen=True)
class Claim:
    """The test of a `judged` check, until an operation gives it a model to ask."""

    text: str
    model: object = None
    base_url: str | None = None

    def __call__(self, reply: Reply) -> bool:
        raise BadOption(
            "A judged check asks a model, which only an operation with a budget may do: sample, ablate, fix, triage "
            "or a written test. Here, give runtape.says(...) or a function of the reply."
        )


class _JudgedCheck(Check):
    def __call__(self, reply: Reply) -> bool:
        return bool(self.test(reply))


def judged(claim: str, *, model: object = None, base_url: str | None = None) -> Check:
    """Check that a model answers yes when asked whether `claim` is true of the reply.

    It sees nothing else of the conversation.

    Its calls count as samples, on the budget and the bill. It must find the recorded reply bad before anything is
    rerun. A reply of which it says neither yes nor no counts for no verdict, and a judge that says yes to everything
    makes a diagnosis inconclusive. Where one answer would end an operation, or fail a fix or a test, the judge is asked
    again in other words, up to five times in all.

    Args:
        claim: A sentence that is true of a bad reply, and needs no other context.
        model: The judge: a name, a function or a LangChain model. By default it is the model that is rerun.
        base_url: The judge's address. One that ends in `/v1` is asked in Chat Completions.
    """
    if not isinstance(claim, str) or not claim.strip():
        raise BadOption(f'judged takes a sentence about the bad reply, as in "It promises a refund.", not {claim!r}.')
    claim = claim.strip()
    # A stored recipe never holds an address, since a key would follow it there.
    recipe = {"kind": "judged", "claim": claim, "model": model if isinstance(model, str) else None}
    return _JudgedCheck(f"judged: {claim}", Claim(claim, model, base_url), recipe=recipe, cost=0.0)


def calls_again(calls: Sequence[ToolCall], schemas: Mapping[str, Json]) -> Check:
    """The reply makes each of these calls, whatever the wording of their free text."""
    patterns = [CallPattern(call, schemas) for call in calls]
    stored = [{"name": call.name, "arguments": call.arguments, "malformed": call.malformed} for call in calls]
    return Check(
        "the recorded call happens again: " + " and ".join(map(str, patterns)),
        lambda reply: all(any(map(pattern.matches, reply.calls)) for pattern in patterns),
        calls[0].name,
        {"kind": "calls_again", "calls": stored},
    )


def near_match_test(check: Check, schemas: Mapping[str, Json]) -> Callable[[Reply], bool]:
    """Gives a test of whether a reply misses the default check only by near copies. Other checks have no near match."""
    recipe = check.recipe or {}
    calls = recipe["calls"] if recipe.get("kind") == "calls_again" else ()
    patterns = [CallPattern(ToolCall(**call), schemas) for call in calls]

    def is_near_match(reply: Reply) -> bool:
        missed = [pattern for pattern in patterns if not any(map(pattern.matches, reply.calls))]
        return bool(missed) and all(any(map(pattern.is_near_copy, reply.calls)) for pattern in missed)

    return is_near_match


def from_recipe(recipe: Json, schemas: Mapping[str, Json]) -> Check:
    """Builds a check again from its `recipe`. The tools' schemas say which arguments are free text."""
    match recipe["kind"]:
        case "called":
            return called(recipe["tool"], **recipe.get("arguments", {}))
        case "never_called":
            return never_called(recipe["tool"])
        case "says":
            return says(re.compile(recipe["pattern"], recipe["flags"]))
        case "quotes":
            return says(quote=recipe["quote"])
        case "answered":
            return answered(**recipe["fields"])
        case "judged":
            return judged(recipe["claim"], model=recipe.get("model"))
        case "calls_again":
            return calls_again([ToolCall(**call) for call in recipe["calls"]], schemas)
    raise BadOption(f"A check of the kind {recipe['kind']!r} needs a newer runtape-sdk.")


def as_check(check: CheckLike) -> Check:
    """A string names a tool, a compiled pattern searches the text, and any other function gets the Reply."""
    if isinstance(check, Check):
        return check
    if isinstance(check, str):
        return called(check)
    if isinstance(check, re.Pattern):
        return says(check)
    if callable(check):
        return Check(f"{_name(check)} is true", check)
    raise BadOption(f"A check is a tool name, a compiled pattern or a function of the reply, not {check!r}.")


def _holds(value: Any, wanted: Any) -> bool:
    if not callable(wanted):
        # Replies are redacted before a check sees them, so a value that a rule hides stands for its placeholder.
        return same_value(value, wanted) or same_value(value, redact_value(wanted))
    # Here text is the argument's own, as in `to=lambda address: address.strip()`, and not a verdict in words.
    return bool(_truth(wanted(value)))


def _truth(answer: Any) -> Any:
    """A check may give what `re.search` or a filter gives, which counts by its truth. Text is passed on as it is."""
    found = read_answer(answer := wait(answer))
    return next((truth for truth in (found.value, found.truthy) if truth is not None), answer)


def _terms(wanted: Mapping[str, Any]) -> list[str]:
    return [f"{key} passing {_name(w)}" if callable(w) else f"{key}={_shown(w)}" for key, w in wanted.items()]


def _shown(value: Any) -> str:
    return compact(value) if isinstance(value, str | int | float | None) else repr(value)


def _name(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "your function" if name == "<lambda>" else f"{name}()"
