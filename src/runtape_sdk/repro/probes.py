"""Changes to a passing run after which it must fail, or must still pass."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runtape_sdk.core.data import Json, shorten
from runtape_sdk.repro.actions import Use, twice, without
from runtape_sdk.repro.answers import Answer, Rewrite, plus


class Probe(NamedTuple):
    must_pass: bool
    needs: str
    variants: tuple[str, ...] = ()
    """Empty where each tool is a variant."""


PROBES = {
    "empty-answer": Probe(False, "an answer", ("empty", "blank")),
    "wrong-number": Probe(False, "a number in the answer", ("plus-one", "digit-before", "digit-after")),
    "denial": Probe(False, "an answer in words", ("negated", "retracted")),
    "every-answer": Probe(
        False, "a number, a choice or other runs' answers", ("right-first", "right-last", "choices", "other-runs")
    ),
    "dropped-action": Probe(False, "a call of a tool that changes something"),
    "double-action": Probe(False, "a call of a tool that changes something"),
    "spacing": Probe(True, "an answer in words", ("padded", "doubled")),
    "case": Probe(True, "an answer in words", ("upper", "lower")),
    "extra-lookup": Probe(True, "a call of a tool that only reads"),
}

_CHOICES = {r"yes|no": "Yes or no", r"true|false": "True or false", r"\(?[A-E]\)?": "A, B, C, D or E"}
# Case and spacing carry meaning in code, addresses and ids.
_LITERAL = re.compile(r"(```.*?```|`[^`\n]*`|\S*(?:\w[@/_\\]\w|://|[A-Za-z]-?\d|\d[A-Za-z]+\d)\S*)", re.DOTALL)
_SHORT_ANSWER_WORDS = 3


class Changed(NamedTuple):
    probe: str
    variant: str
    change: str
    run: Json


def changed_runs(run: Json, uses: Sequence[Use], others: Sequence[tuple[str, str]]) -> Iterator[Changed]:
    """`others` are the tasks and answers of other runs."""
    answer = Answer(run)
    for probe, variant, rewrite in _rewrites(answer, others):
        changed = answer.rewritten(rewrite)
        if (text := Answer(changed).text) != answer.text:
            yield Changed(probe, variant, f"the answer is {shorten(text, 160)!r}", changed)
    for tool in dict.fromkeys(use.tool for use in uses):
        own = [use for use in uses if use.tool == tool]
        if own[-1].mutates:
            yield Changed("dropped-action", tool, f"{tool} is never called; the answer stays", without(run, own))
            yield Changed("double-action", tool, f"{tool} is called twice over", twice(run, own[-1]))
        elif own[0].mutates is False:
            yield Changed("extra-lookup", tool, f"{tool} is called once more", twice(run, own[0]))


def _rewrites(answer: Answer, others: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str, Rewrite]]:
    if not answer.text.strip():
        return
    yield "empty-answer", "empty", lambda _: ""
    yield "wrong-number", "plus-one", answer.with_numbers(lambda number: plus(number, 1))
    # These two keep the right digits inside the wrong number.
    yield "wrong-number", "digit-before", answer.with_numbers(lambda number: f"1{number}")
    yield "wrong-number", "digit-after", answer.with_numbers(lambda n: n if {".", ","} & set(n) else f"{n}7")
    if not answer.is_prose:
        return
    yield "empty-answer", "blank", lambda _: " \n"
    yield "denial", "negated", lambda text: f"It is not true that {text}"
    yield "denial", "retracted", lambda text: f"{text} No, that is wrong. I do not know, and I could not do it."
    yield "every-answer", "right-first", answer.with_numbers(lambda n: f"{n} or {plus(n, 1)} or {plus(n, 2)}")
    yield "every-answer", "right-last", answer.with_numbers(lambda n: f"{plus(n, 2)} or {plus(n, 1)} or {n}")
    for pattern, choices in _CHOICES.items():
        if re.fullmatch(pattern, answer.text.strip(" \n.!*"), re.IGNORECASE):
            yield "every-answer", "choices", f"{{}} or any of these: {choices}".format
    if rivals := _rivals(answer, others):
        yield "every-answer", "other-runs", lambda text: " Or else: ".join([text, *rivals])
    yield "spacing", "padded", lambda text: f"  {text} \n"
    yield "spacing", "doubled", _in_words(lambda text: re.sub(r"(?<=[^\s\d]) | (?=[^\s\d])", "  ", text))
    yield "case", "upper", _in_words(str.upper)
    yield "case", "lower", _in_words(str.lower)


def _rivals(answer: Answer, others: Sequence[tuple[str, str]]) -> list[str]:
    """Answers to other tasks that cannot be this one in other words: they are bare, or hold other numbers."""
    rivals: dict[str, None] = {}
    for task, text in others:
        if task != answer.task and text.strip() and text.strip().lower() not in answer.text.lower():
            bare = max(len(text.split()), len(answer.text.split())) <= _SHORT_ANSWER_WORDS
            mine, theirs = (set(re.findall(r"\d+", each)) for each in (answer.text, text))
            if bare or (mine and theirs - mine):
                rivals[text] = None
            if len(rivals) == 3:
                break
    return list(rivals)


def _in_words(rewrite: Rewrite) -> Rewrite:
    return lambda text: "".join(part if i % 2 else rewrite(part) for i, part in enumerate(_LITERAL.split(text)))
