"""Finds a known cause in another run, where its ids, amounts or a few of its words may differ.

The closest version in a run is the one that is tested: the same text, else one that differs in values, else one that
shares 80% of its words. Equally close versions are removed together. A bare value must stand in a field of the same
name, and a cause of several pieces needs them all.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from runtape_sdk.core.data import one_line
from runtape_sdk.core.interventions import Piece
from runtape_sdk.wire.context import Context

_VALUE = re.compile(r"\S+@\S+|\w+://\S+|\[REDACTED:\S+\]|[\w.,:/#-]*\d[\w.,:/#-]*", re.ASCII)
# Scripts that are written without spaces are compared by the character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u9fff]+")
_ANY_VALUE = "0"
_FEWEST_WORDS = 3
_ALIKE = 0.8
_EXACT = 2.0


class Text(NamedTuple):
    """A piece, as far as comparing needs it."""

    text: str
    field: str
    """For a bare value, which means nothing by itself, the name of its field."""

    @classmethod
    def of(cls, text: str, label: str) -> "Text":
        is_bare = sum(word != _ANY_VALUE for word in _shape(text)) < _FEWEST_WORDS
        return cls(one_line(text), label if is_bare and label.startswith("field ") else "")

    @classmethod
    def of_piece(cls, piece: Piece) -> "Text":
        return cls.of(piece.text, piece.trail[-1] if piece.trail else "")


@lru_cache(maxsize=50_000)
def _shape(text: str) -> tuple[str, ...]:
    spaced = (_VALUE.sub(f" {_ANY_VALUE} ", word) if len(word) < 500 else word for word in text.lower().split())
    return tuple(_WORD.findall(" ".join(spaced)))


def likeness(one: Text, other: Text) -> float:
    """Scores two texts: 0 if they are not versions of each other, 1 if only values differ, and 2 if nothing does."""
    if one == other:
        return _EXACT
    first, second = _shape(one.text), _shape(other.text)
    if one.field != other.field or not (one.field or set(first) - {_ANY_VALUE}):
        return 0.0
    if first == second:
        return 1.0 if first else 0.0
    if len(set(first) & set(second)) < _ALIKE / 2 * len(set(first)):
        return 0.0
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    ratio = matcher.ratio() if matcher.real_quick_ratio() >= _ALIKE and matcher.quick_ratio() >= _ALIKE else 0.0
    return ratio if ratio >= _ALIKE else 0.0


class Contents:
    """The pieces of one request, kept so that it need not be split again for each new cause."""

    def __init__(self, context: Context) -> None:
        self._ids: dict[bool, dict[Text, list[str]]] = {False: {}, True: {}}
        self._words: set[str] = set()
        for node in {node.leaves: node for node in context.nodes()}.values():
            is_passage = len(node.leaves) > 1
            text = Text(one_line(node.text), "") if is_passage else Text.of(node.text, node.label)
            self._ids[is_passage].setdefault(text, []).append(context.id_of(node))
            self._words.update(() if is_passage else _shape(node.text))

    def versions(self, wanted: Text, passage: bool) -> dict[Text, float]:
        shape = set(_shape(wanted.text))
        if not passage and len(shape & self._words) < _ALIKE / 2 * len(shape):
            return {}
        return {text: score for text in self._ids[passage] if (score := likeness(wanted, text))}

    def is_passage(self, text: Text) -> bool:
        return text not in self._ids[False]

    def find(self, wanted: Text, passage: bool, exactly: bool) -> tuple[str, ...]:
        """The ids of the closest version of a text, wherever it stands."""
        if wanted in self._ids[passage] or exactly:
            return tuple(self._ids[passage].get(wanted, ()))
        scores = self.versions(wanted, passage)
        best = max(scores.values(), default=0.0)
        return tuple(name for text, score in scores.items() if score == best for name in self._ids[passage][text])


class Pattern:
    """A cause, apart from the run in which it was found."""

    def __init__(self, pieces: Sequence[Piece], joint: bool, origin: Contents) -> None:
        self.joint = joint
        self.texts = list(dict.fromkeys(map(Text.of_piece, pieces)))
        self._passages = [origin.is_passage(text) for text in self.texts]
        # Where look-alikes stood beside it and were innocent, what sets it apart from them is the point.
        self._exactly = [
            not origin.versions(text, passage).keys() <= set(self.texts)
            for text, passage in zip(self.texts, self._passages, strict=True)
        ]

    def places_in(self, contents: Contents) -> list[tuple[str, ...]] | None:
        """For each of its texts, the ids of the pieces that hold it. None unless all of them are there."""
        places = []
        for text, passage, exactly in zip(self.texts, self._passages, self._exactly, strict=True):
            if not (ids := contents.find(text, passage, exactly)):
                return None
            places.append(ids)
        return list(dict.fromkeys(places))

    def is_like(self, other: "Pattern") -> bool:
        return self.joint == other.joint and self._covers(other) and other._covers(self)

    def _covers(self, other: "Pattern") -> bool:
        return all(
            any(text == theirs if exactly else likeness(text, theirs) for theirs in other.texts)
            for text, exactly in zip(self.texts, self._exactly, strict=True)
        )
