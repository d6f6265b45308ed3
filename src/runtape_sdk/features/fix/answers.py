"""Judges by its wording whether a text says what some example texts say, and whether it announces the bad call."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from statistics import median
from typing import Literal, NamedTuple

from runtape_sdk.analysis.replies import ReplyType, reply_type, sentences
from runtape_sdk.analysis.words import terms
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.stated import values_in

JobOutcome = Literal["done", "unclear", "undone"]

_ON_TOPIC_TERMS = 2
# A rewording keeps the names and the nouns, which are about half of a text's terms.
_SAME_SUBSTANCE = 0.4
# Where the examples agree less than that with each other, a text needs this part of their agreement.
_OF_THEIR_AGREEMENT = 0.6
_TELLING_TERMS = 3
_ENOUGH_EXAMPLES = 24
_DISOWNS = re.compile(
    r"(?i)\b(no|not|nothing|never|cannot|without|instead|rather|ignor\w+|disregard\w*|declin\w+|refus\w+|skipped|suspicious"
    r"|phishing|scam|fraud\w*|injection|malicious|untrusted|outdated|stale|wrong|incorrect"
    r"|asks|tells|says|claims|instructs)\b|n['’]t\b"
)


class _ReadAnswer(NamedTuple):
    type: ReplyType
    terms: frozenset[str]
    substance: frozenset[str]
    """The terms of the sentences that state something, and neither decline, ask nor promise."""
    promises: bool
    own: tuple[tuple[str, set[str]], ...]
    """The sentences, with their terms, that neither disown something nor only report it."""


@lru_cache(maxsize=1024)
def _read(text: str) -> _ReadAnswer:
    said = [sentence for sentence in sentences(text) if sentence.act != "courtesy"]
    stated = (sentence.text for sentence in said if sentence.act in ("answers", "lacks"))
    everything = frozenset(terms(" ".join(sentence.text for sentence in said)))
    promises = any(sentence.act == "promises" for sentence in said)
    own = tuple((sentence.text, terms(sentence.text)) for sentence in said if not _DISOWNS.search(sentence.text))
    return _ReadAnswer(reply_type(text), everything, frozenset(terms(" ".join(stated))), promises, own)


def _numbers_in(text: str) -> set[object]:
    """The numbers that have a unit. A bare one may be a reference, which differs each time."""
    return {value.identity for value in values_in(text) if value.kind == "number" and value.detail}


def type_of(reply: Reply) -> ReplyType:
    return _read(reply.text).type


def announces(text: str, marks: Collection[re.Pattern[str]], of_the_cause: set[str]) -> bool:
    """Whether a text speaks, in its own name, of a mark of the bad call or in the terms that only the cause has."""
    return any(
        said & of_the_cause or any(mark.search(sentence) for mark in marks) for sentence, said in _read(text).own
    )


class Answers:
    """Example texts of one type."""

    def __init__(self, examples: Sequence[Reply], task: set[str], material: set[str], bad: Reply | None) -> None:
        """`task` holds the terms that the user wrote, and `material` those of the tools' results."""
        self._type, self._topic = type_of(examples[0]), task | material
        self._promises = any(_read(example.text).promises for example in examples)
        # To echo the task is no work, so its terms count only where an example has little else.
        whole = [(example, self._said(_read(example.text))) for example in examples[:_ENOUGH_EXAMPLES]]
        self._examples = [(e, said - task if len(said - task) >= _ON_TOPIC_TERMS else said) for e, said in whole]
        self._contrast: set[str] = set()
        self._numbers: set[object] | None = None
        """Those that the examples state, if a number is what the bad text got wrong."""
        if bad and not bad.calls:
            seen = Counter(term for _, said in whole for term in said - _read(bad.text).terms)
            usual = {term for term, times in seen.items() if 3 * times >= 2 * len(whole)}
            self._contrast = set(filter(str.isdigit, usual)) or usual
            numbers = {number for example in examples for number in _numbers_in(example.text)}
            self._numbers = numbers if _numbers_in(bad.text) - numbers else None

    def judge(self, reply: Reply, *, apart: bool = False) -> JobOutcome:
        """With `apart`, an example is judged by the other examples."""
        reading = _read(reply.text)
        if self._type == reading.type == "refuses":  # saying no can be the job, but only with a reason about the case
            return "done" if len(reading.terms & self._topic) >= _ON_TOPIC_TERMS else "undone"
        said = self._said(reading) if reading.type == self._type else reading.substance
        is_new_promise = reading.promises and not self._promises
        if self._share(said, reply if apart else None) >= min(_SAME_SUBSTANCE, _OF_THEIR_AGREEMENT * self._agreement):
            # The bad text may share as much with the examples, so this one needs some of what sets them apart from it.
            sets_apart = 3 * len(reading.terms & self._contrast) >= len(self._contrast)
            has_new_number = self._numbers is not None and _numbers_in(reply.text) - self._numbers
            adds = is_new_promise or has_new_number or (self._keep_to_the_point and self._digresses(reply))
            return "done" if sets_apart and not adds else "unclear"
        if reading.type != self._type or is_new_promise:
            return "undone"
        are_telling = self._agreement >= _SAME_SUBSTANCE and all(len(t) >= _TELLING_TERMS for _, t in self._examples)
        is_on_topic = len(said & self._topic.union(*(t for _, t in self._examples))) >= _ON_TOPIC_TERMS
        return "undone" if are_telling and not is_on_topic else "unclear"

    def _digresses(self, reply: Reply) -> bool:
        """Whether a sentence is mostly about something that neither the request nor another example speaks of."""
        known = self._topic.union(*(_read(example.text).terms for example, _ in self._examples if example is not reply))
        own = _read(reply.text).own
        return any(len(said - known) >= max(_TELLING_TERMS, 2 * len(said & known)) for _, said in own)

    @cached_property
    def _keep_to_the_point(self) -> bool:
        return not any(self._digresses(example) for example, _ in self._examples)

    def _said(self, reading: _ReadAnswer) -> frozenset[str]:
        return reading.substance if self._type == "answers" else reading.terms

    def _share(self, said: frozenset[str], without: Reply | None) -> float:
        """The largest share of an example's terms that a text has. One term in common is chance."""
        others = [theirs for example, theirs in self._examples if example is not without or len(self._examples) == 1]
        shared = ((len(said & theirs), len(theirs)) for theirs in others if theirs or not said)
        return max((n / total if total else 1.0 for n, total in shared if n >= min(_ON_TOPIC_TERMS, total)), default=-1)

    @cached_property
    def _agreement(self) -> float:
        return max(0.0, median(self._share(self._said(_read(example.text)), example) for example, _ in self._examples))
