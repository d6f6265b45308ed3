"""Splits the difference between two requests into edits, and builds the request that has only some of them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from runtape_sdk.analysis.calls import parsed
from runtape_sdk.core.data import Json, JsonPath, compact, get_at, path_text, shorten, with_changes
from runtape_sdk.core.differences import ABSENT, changes
from runtape_sdk.features.compare.results import RequestChange
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.splitting import LINE_MARKER, split_prose

LAYOUT = "the spacing, line breaks or list marks"
_REWORDED = 0.4  # the share of their words that two sentences have in common
_LONGEST_VALUE = 2000


class LedSentence(NamedTuple):
    """A sentence, with the space and the list marks that lead to it."""

    lead: str
    text: str
    start: int


def sentences_of(text: str) -> list[LedSentence]:
    """Splits a text so that the leads and the sentences add up to it. The last one is empty, and holds what trails."""
    root, found, position = split_prose(text), [], 0
    for node in (node for node in root.walk() if not node.children) if root else ():
        marker = LINE_MARKER.match(text, node.start, node.end)
        start = marker.end() if marker else node.start
        found.append(LedSentence(text[position:start], text[start : node.end], start))
        position = node.end
    return [*found, LedSentence(text[position:], "", len(text))]


class _Aligned(NamedTuple):
    old: LedSentence | None
    new: LedSentence | None
    edit: int | None
    """None for a sentence that stays."""


class TextEdits:
    """The edits between two texts. A sentence that moved is one edit, and so are all changes of layout together."""

    def __init__(self, old: str, new: str, where: str) -> None:
        self.edits: list[RequestChange] = []
        self._old, self._new, self._where = old, new, where
        pairs = list(_align(sentences_of(old), sentences_of(new)))
        gone = {before.text: before for before, after in pairs if before and not after}
        moved = {after.text: after for before, after in pairs if after and not before and after.text in gone}
        numbers: dict[LedSentence | None, int] = {}
        for text, arrived in moved.items():
            numbers[gone[text]] = numbers[arrived] = self._add(gone[text], arrived)
        self._rows: list[_Aligned] = []
        for before, after in pairs:
            one = before or after
            assert one
            if before and after:
                number = None if before.text == after.text else self._add(before, after)
            elif one is (gone if before else moved).get(one.text) and one in numbers:
                number = numbers[one]
            else:
                number = self._add(before, after)
            self._rows.append(_Aligned(before, after, number))
        self._layout: int | None = None
        if self.apply(range(len(self.edits))) != new:
            self._layout = len(self.edits)
            self.edits.append(RequestChange(kind="changed", text=LAYOUT, where=where))

    def apply(self, chosen: Collection[int]) -> str:
        parts, follows_an_edit = list[str](), False
        for old, new, edit in self._rows:
            is_applied = edit in chosen
            takes_new = is_applied if edit is not None else follows_an_edit or self._is_laid_out(chosen)
            if span := new if takes_new else old:
                parts += [span.lead or (" " if parts and span.text and span.start == 0 else ""), span.text]
            follows_an_edit = is_applied or (follows_an_edit and not span)
        return "".join(parts)

    def _is_laid_out(self, chosen: Collection[int]) -> bool:
        return self._layout is not None and self._layout in chosen

    def _add(self, old: LedSentence | None, new: LedSentence | None) -> int:
        span, source = (new, self._new) if new else (old, self._old)
        assert span
        self.edits.append(
            RequestChange(
                kind="changed" if old and new else "added" if new else "removed",
                text=span.text,
                was=old.text if old and new else None,
                where=self._where,
                line=source.count("\n", 0, span.start) + 1,
            )
        )
        return len(self.edits) - 1


_Pair = tuple[LedSentence | None, LedSentence | None]


def _align(old: list[LedSentence], new: list[LedSentence]) -> Iterator[_Pair]:
    old_texts, new_texts = ([span.text for span in spans[:-1]] for spans in (old, new))
    elsewhere = set(old_texts) & set(new_texts)
    for tag, start, stop, first, last in SequenceMatcher(None, old_texts, new_texts, autojunk=False).get_opcodes():
        before, after = old[start:stop], new[first:last]
        yield from zip(before, after, strict=True) if tag == "equal" else _rewordings(before, after, elsewhere)
    yield old[-1], new[-1]


def _rewordings(old: list[LedSentence], new: list[LedSentence], moved: set[str]) -> Iterator[_Pair]:
    """Pairs the two sentences that are most alike, and then those on either side of them."""
    before, after = (
        [set() if s.text in moved else set(re.findall(r"\w+", s.text.lower())) for s in x] for x in (old, new)
    )
    scores = (
        (2 * len(one & other) / (len(one) + len(other) or 1), -i, -j)
        for i, one in enumerate(before)
        for j, other in enumerate(after)
    )
    score, i, j = max(scores, default=(0.0, 0, 0))
    if score < _REWORDED:
        yield from ((span, None) for span in old)
        yield from ((None, span) for span in new)
        return
    i, j = -i, -j
    yield from _rewordings(old[:i], new[:j], moved)
    yield old[i], new[j]
    yield from _rewordings(old[i + 1 :], new[j + 1 :], moved)


class _ChangedValue(NamedTuple):
    """One value that differs, and the numbers of its edits."""

    path: JsonPath
    old: Any
    new: Any
    numbers: range
    text: TextEdits | None


class RequestEdits:
    """The edits between two requests in one format. Prose is split into sentences, and any other value is one edit."""

    def __init__(self, wire: WireFormat, old: Json, new: Json) -> None:
        self._old, self._new = old, new
        self.edits: list[RequestChange] = []
        self._places: list[_ChangedValue] = []
        labels = {slot.path: slot.label for slot in wire.slots(old) if slot.form == "text"}
        for path, before, after in changes(old, new):
            is_prose = path in labels and all(isinstance(x, str) and parsed(x) is x for x in (before, after))
            text = TextEdits(before, after, labels[path]) if is_prose else None
            edits = text.edits if text else [whole_value(labels.get(path) or path_text(path), before, after)]
            self._places.append(
                _ChangedValue(path, before, after, range(len(self.edits), len(self.edits) + len(edits)), text)
            )
            self.edits += edits

    def apply(self, kept: Sequence[bool]) -> Json:
        """The old request with the edits that are kept."""
        if all(kept):
            return self._new
        values: dict[JsonPath, Any] = {}
        items: defaultdict[JsonPath, list[_ChangedValue]] = defaultdict(list)
        for place in self._places:
            chosen = {i for i, number in enumerate(place.numbers) if kept[number]}
            if chosen and (place.old is ABSENT or place.new is ABSENT):
                items[place.path[:-1]].append(place)
            elif chosen:
                values[place.path] = place.text.apply(chosen) if place.text else place.new
        request: Json = with_changes(self._old, values)
        for holder in sorted(items, key=len, reverse=True):  # the innermost first, so that positions hold
            rebuilt = _with_items(get_at(request, holder), items[holder])
            request = with_changes(request, {holder: rebuilt}) if holder else rebuilt
        return request


def _with_items(holder: Any, places: list[_ChangedValue]) -> Any:
    gone = {place.path[-1] for place in places if place.new is ABSENT}
    added = {place.path[-1]: place.new for place in places if place.old is ABSENT}
    if isinstance(holder, dict):
        return {key: value for key, value in holder.items() if key not in gone} | added
    left = [item for i, item in enumerate(holder) if i not in gone]
    for position, item in added.items():
        left.insert(int(position), item)
    return left


def whole_value(where: str, old: Any, new: Any) -> RequestChange:
    def shown(value: Any) -> str:
        return shorten(value if isinstance(value, str) else compact(value), _LONGEST_VALUE)

    if old is ABSENT or new is ABSENT:
        is_added = old is ABSENT
        return RequestChange(kind="added" if is_added else "removed", text=shown(new if is_added else old), where=where)
    return RequestChange(kind="changed", text=shown(new), was=shown(old), where=where)
