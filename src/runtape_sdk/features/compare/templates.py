"""Fills a new prompt with the values that each recorded prompt had, such as a customer's name or the day's date.

It is a three-way merge, word by word. The base is the old prompt, if it is given, and else the recorded prompt that is
most like the new one. A *hole* is a stretch of the base in which recorded prompts differ. The new prompt is searched
for each hole's place: a placeholder, a value that the hole is known to take, or the same words on either side.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from runtape_sdk.features.compare.edits import sentences_of

PLACEHOLDER = re.compile(
    r"\{\{ *[A-Za-z_][\w.]* *\}\}|\$?\{[A-Za-z_][\w.]*(?:![rs])?(?::[^{}\s\"']{1,12})?\}|\$[A-Za-z_]\w*|%\(\w+\)s"
)
# Scripts that are written without spaces go by the character. A date, an amount or an address is one word.
_WORD = re.compile(rf"{PLACEHOLDER.pattern}|[\u0e00-\u0e7f\u3040-\u9fff]|\w+(?:[-.,:/@']\w+)*|\S")
_FEWEST_VALUES = 3  # two wordings of a long stretch are more likely two versions of the prompt
_SHORT_VALUE = 3  # in words
_MOST_COMPARED = 1_000_000  # pairs of words in one stretch, beyond which it counts as wholly different


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


class Worded:
    """A text as words. Position -1 stands for its start, and the number of words for its end."""

    def __init__(self, text: str) -> None:
        found = list(_WORD.finditer(text))
        self.text, self.words = text, [word[0] for word in found]
        self._starts, self._ends = [*(word.start() for word in found), len(text)], [*(word.end() for word in found), 0]
        cuts = {bisect_left(self._starts, span.start) for span in sentences_of(text)}
        self.cuts = sorted({0, *cuts})
        """The first word of each sentence, and the end."""

    def span(self, left: int, right: int) -> tuple[int, int]:
        """The offsets of all that lies between two words, with its space."""
        return self._ends[left], self._starts[right]

    def between(self, left: int, right: int) -> str:
        return self.text[slice(*self.span(left, right))]

    def ends_line(self, word: int) -> bool:
        return word < 0 or "\n" in self.between(word, word + 1)

    def matched(self, other: "Worded") -> dict[int, int]:
        """For each word that the other text has too, its position there. Whole sentences are matched first."""
        ours, theirs = ([tuple(x.words[a:b]) for a, b in pairwise(x.cuts)] for x in (self, other))
        found = {-1: -1, len(self.words): len(other.words)}
        for _, start, stop, first, last in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
            a, b = self.cuts[start], other.cuts[first]
            same = _same_words(self.words[a : self.cuts[stop]], other.words[b : other.cuts[last]])
            found |= {a + i: b + j for i, j in same}
        return found


def _same_words(one: list[str], other: list[str]) -> Iterator[tuple[int, int]]:
    # The ends are matched first, so that a last full stop is not taken for one inside a value.
    most = min(len(one), len(other))
    head = next((i for i in range(most) if one[i] != other[i]), most)
    tail = next((i for i in range(most - head) if one[-1 - i] != other[-1 - i]), most - head)
    yield from ((i, i) for i in range(head))
    yield from ((len(one) - 1 - i, len(other) - 1 - i) for i in range(tail))
    one, other = one[head : len(one) - tail], other[head : len(other) - tail]
    if 0 < len(one) * len(other) <= _MOST_COMPARED:
        for a, b, size in SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks():
            yield from ((head + a + i, head + b + i) for i in range(size))


class Hole(NamedTuple):
    """The words of the base on either side of a stretch that varies."""

    left: int
    right: int


class _Filling(NamedTuple):
    """Where a hole's value goes in the new prompt: between these two of its words."""

    left: int
    right: int
    hole: Hole


class Template:
    """A new prompt, with the places in which each recorded prompt keeps its own words."""

    def __init__(self, new: str, base: str, recorded: Iterable[str], *, is_inferred: bool) -> None:
        """With `is_inferred`, the base is a recorded prompt, so a difference may be an older version and no value."""
        self._new, self._base, self._is_inferred = Worded(new), Worded(base), is_inferred
        self._recorded = {text: (worded := Worded(text), self._base.matched(worded)) for text in recorded}
        self._literal = {word for worded, _ in self._recorded.values() for word in worded.words}
        self._fixed = sorted(set.intersection(*(set(places) for _, places in self._recorded.values())))
        holes = [
            Hole(left, right)
            for left, right in pairwise(self._fixed)
            if right - left > 1 or any(at[right] - at[left] > 1 for _, at in self._recorded.values())
        ]
        self.examples: list[str] = []
        """Words of the new prompt that were taken for one more value of a hole, and so are not tried."""
        self.constants: list[str] = []
        """Passages that fill a placeholder though they do not vary. They may hold a sentence that the edit removes."""
        self._has_placeholders = any(map(self._is_placeholder, self._new.words))
        self._in_new = self._base.matched(self._new)
        self._fillings = [
            filling
            for left, right in pairwise(word for word in self._fixed if word in self._in_new)
            for filling in self._place(left, right, [hole for hole in holes if left <= hole.left < right])
        ]

    def filled_for(self, recorded: str) -> str:
        new, parts, position = self._new, list[str](), 0
        named = {new.between(left, right).strip(): self._value(recorded, hole) for left, right, hole in self._fillings}

        def written(start: int, end: int | None) -> str:
            """The new prompt's own text. A placeholder that is filled elsewhere has the same value here."""
            return PLACEHOLDER.sub(lambda found: named.get(found[0], found[0]).strip(), new.text[start:end])

        for left, right, hole in self._fillings:
            start, end = new.span(left, right)
            here, value = new.text[start:end], self._value(recorded, hole)
            if here.strip() and value.strip():
                value = here.replace(here.strip(), value.strip(), 1)
            # Two holes may meet, and the space between them is then in both.
            parts += [written(position, start), value.lstrip() if start < position else value]
            position = end
        return "".join([*parts, written(position, None)])

    def kept_from(self, recorded: str) -> list[str]:
        return [value for filling in self._fillings if (value := self._value(recorded, filling.hole).strip())]

    def unfilled(self, filled: str) -> list[str]:
        return list(filter(self._is_placeholder, words_of(filled)))

    def _value(self, recorded: str, hole: Hole) -> str:
        worded, places = self._recorded[recorded]
        return worded.between(places[hole.left], places[hole.right])

    def _is_placeholder(self, word: str) -> bool:
        return word not in self._literal and PLACEHOLDER.fullmatch(word) is not None

    def _place(self, left: int, right: int, holes: Sequence[Hole]) -> Iterator[_Filling]:
        """Finds the holes that lie between two words of the base which every prompt has, the new one too."""
        cursor, end = self._in_new[left], self._in_new[right]
        words = self._new.words[cursor + 1 : end]
        if self._is_inferred and words and all(map(self._is_placeholder, words)) and (holes or right - left > 1):
            if not holes and any(left + 1 < cut < right for cut in self._base.cuts):
                self.constants.append(self._base.between(left, right).strip())
            yield _Filling(cursor, end, self._widened(holes, left, right) if holes else Hole(left, right))
            return
        for hole in holes:
            # A value that ends its line does so in the new prompt too, whatever was edited in the lines after it.
            ends_line = hole.left == left and not self._base.ends_line(left) and self._base.ends_line(hole.right - 1)
            stop = next((i + 1 for i in range(cursor, end) if self._new.ends_line(i)), end) if ends_line else end
            is_alone = ends_line or hole == (left, right)
            if found := self._find(hole, cursor, end, stop if is_alone else None):
                yield found
                cursor = found.right - 1

    def _widened(self, holes: Sequence[Hole], left: int, right: int) -> Hole:
        """Takes in the words beside some holes, within their sentences: a value may be partly the same in all runs."""
        cuts = self._base.cuts
        first = cuts[bisect_right(cuts, holes[0].left + 1) - 1] - 1
        last = cuts[bisect_left(cuts, holes[-1].right)]
        return Hole(
            min(word for word in self._fixed if word >= max(left, first)),
            max(word for word in self._fixed if word <= min(right, last)),
        )

    def _find(self, hole: Hole, left: int, right: int, alone_until: int | None) -> _Filling | None:
        """Looks for a hole's place between two words of the new prompt. Up to `alone_until`, nothing else belongs."""
        words, own = self._new.words[left + 1 : right], self._base.words[hole.left + 1 : hole.right]
        if self._is_inferred and (at := next((i for i, w in enumerate(words) if self._is_placeholder(w)), -1)) >= 0:
            return _Filling(left + at, left + at + 2, hole)
        values = {tuple(own), *(tuple(words_of(self._value(text, hole))) for text in self._recorded)}
        is_sure = not self._is_inferred or len(values) >= _FEWEST_VALUES
        if is_sure or all(0 < len(value) <= _SHORT_VALUE for value in values):
            for value in sorted(filter(None, values), key=lambda value: (-len(value), value)):
                at = next((i for i in range(len(words)) if tuple(words[i : i + len(value)]) == value), -1)
                if at >= 0:
                    return _Filling(left + at, left + at + len(value) + 1, hole)
        if not is_sure:
            return None
        # A prompt with placeholders says for itself where its values go.
        may_be_an_example = self._is_inferred and not self._has_placeholders
        if may_be_an_example and alone_until is not None and alone_until - left - 1 <= max(map(len, values)) + 1:
            self.examples += filter(None, [self._new.between(left, alone_until).strip()])
            return _Filling(left, alone_until, hole)
        return None if own else _Filling(left, left + 1, hole)


def with_named_values(new: str, old: str, recorded: str) -> tuple[str, str]:
    """Fills the placeholders of both prompts with what stands for them in a recorded one, so that they may move."""
    base, filled = Worded(old), Worded(recorded)
    places, values = base.matched(filled), dict[str, str]()
    for left, right in pairwise(sorted(places)):
        if right - left == 2 and PLACEHOLDER.fullmatch(name := base.words[left + 1]):
            values.setdefault(name, filled.between(places[left], places[right]).strip())
    new, old = (PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), text) for text in (new, old))
    return new, old
