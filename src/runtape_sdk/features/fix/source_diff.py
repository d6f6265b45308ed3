"""Writes a fix as a unified diff of the user's own files.

It compares the failing request with the fixed one, so it serves any kind of fix. A diff is the whole fix or is not
given: a part of one was never graded.

Nor is there a diff for a file that is not UTF-8, for a rewrite of a sentence that has a template's field, for new text
that its file could misread, or for an edit on or beside a line that redaction would change.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from runtape_sdk.analysis.sources import PROMPT_ROLES, SourceFinder
from runtape_sdk.core.data import Json, get_at, one_line
from runtape_sdk.executors.point import Point
from runtape_sdk.features.ablate.results import AGENT_ROLES
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.features.fix.results import Candidate
from runtape_sdk.store.project import Place, ProjectFile
from runtape_sdk.store.rewriting import TextEdit, rewritten, unified_diff
from runtape_sdk.wire.base import EMPTY
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.splitting import MARKUP, Node

_Edits = Iterator[tuple[ProjectFile, TextEdit]]


class _NotInFiles(Exception):
    pass


def with_diff(candidate: Candidate, fix: Fix, point: Point) -> Candidate:
    """A fix that does not hold gets none, so that nobody applies it."""
    return candidate.model_copy(update={"diff": diff_of(fix, point)}) if candidate.verdict == "holds" else candidate


def diff_of(fix: Fix, point: Point) -> str | None:
    """None unless all that the fix changes is text that is written in the project, each part at one known place."""
    if fix.model is not None:
        return None
    failing, sources = Context(point.wire, point.wire.for_resend(point.request)), SourceFinder(point.run)
    by_file: defaultdict[ProjectFile, list[TextEdit]] = defaultdict(list)
    try:
        for file, edit in _RequestDiff(failing, Context(point.wire, fix.apply(failing)), sources).edits():
            by_file[file].append(edit)
    except _NotInFiles:
        return None
    diffs = []
    for file, edits in sorted(by_file.items(), key=lambda pair: pair[0].path):
        new = rewritten(file, edits)
        if new is None or (diff := unified_diff(sources.project.name_of(file), file.raw, new)) is None:
            return None
        diffs.append(diff)
    return "".join(diffs) or None


class _RequestDiff:
    def __init__(self, old: Context, new: Context, sources: SourceFinder) -> None:
        self._old, self._new, self._sources = old, new, sources

    def edits(self) -> _Edits:
        if _all_but_text(self._old) != _all_but_text(self._new):
            raise _NotInFiles
        old, new = ([root for root in each.roots if root.kind != "enum"] for each in (self._old, self._new))
        keys = (
            [(c.slot_of(root).role, root.text) for root in roots] for c, roots in ((self._old, old), (self._new, new))
        )
        for _, gone, come in _changes(old, new, *keys):
            # Whole messages go only with a call of which nothing is left, and a description when it is emptied.
            waiting = list(come)
            for root in gone:
                is_twin = waiting and self._new.slot_of(waiting[0]).role == self._old.slot_of(root).role
                yield from self._in_slot(root, waiting.pop(0) if is_twin else None)
            if waiting:
                raise _NotInFiles

    def _in_slot(self, root: Node, twin: Node | None) -> _Edits:
        old = self._old.leaves[root.leaves.start : root.leaves.stop]
        new = [leaf for leaf in (self._new.leaves[i] for i in (twin.leaves if twin else ())) if leaf.text != EMPTY]
        for position, gone, come in _changes(old, new, *([one_line(n.text) for n in each] for each in (old, new))):
            if come and (twin is None or _markup(root) != _markup(twin)):
                raise _NotInFiles
            if not gone:
                yield self._inserted(old[max(0, position - 1)], come, new)
            elif come or self._old.slot_of(root).role not in AGENT_ROLES:  # its own words go with their source
                yield from self._replaced(gone, come)

    def _replaced(self, gone: Sequence[Node], come: Sequence[Node]) -> _Edits:
        places, text = [self._place(leaf) for leaf in gone], self._between(come[0], come[-1]) if come else ""
        first, old = places[0], gone[0].text
        if len(gone) == 1 and text.startswith(old):
            yield first.file, TextEdit(first.end, first.end, text.removeprefix(old))
            return
        if text and any(place.fixed < len(one_line(leaf.text)) for place, leaf in zip(places, gone, strict=True)):
            raise _NotInFiles  # the new text would have to say where the template's fields go
        yield first.file, TextEdit(first.start, first.end, text)
        yield from ((place.file, TextEdit(place.start, place.end)) for place in places[1:])

    def _inserted(self, beside: Node, come: Sequence[Node], new: list[Node]) -> tuple[ProjectFile, TextEdit]:
        """New text goes beside its neighbour, and only into a prompt: a document is no place for a rule."""
        piece, place, position = self._old.piece(beside), self._place(beside), new.index(come[0])
        source = self._sources.of(piece)
        if piece.role not in (*PROMPT_ROLES, "user") or (source and source.document):
            raise _NotInFiles
        if position == 0:
            following = new[len(come)]
            text = self._between(come[0], following).removesuffix(following.text)
            return place.file, TextEdit(place.start, place.start, text)
        text = self._between(new[position - 1], come[-1]).removeprefix(new[position - 1].text)
        gap = text.removesuffix(self._between(come[0], come[-1]))
        end, flat, marks = place.end, place.file.content.flat, one_line(gap)
        if marks:  # such as the closing tag that ends a prompt
            end = flat.find(marks, place.end, place.end + len(marks) + 1) + len(marks)
            if end < place.end + len(marks):
                raise _NotInFiles
        return place.file, TextEdit(end, end, text.removeprefix(gap.rstrip()))

    def _between(self, first: Node, last: Node) -> str:
        """The fixed request's text from one leaf to another."""
        whole = get_at(self._new.request, self._new.slot_of(first).path)
        if isinstance(whole, str) and not any(node.escapes or node.quoted for node in (first, last)):
            return whole[first.start : last.end]
        return " ".join(leaf.text for leaf in self._new.leaves[first.leaves.start : last.leaves.stop])

    def _place(self, leaf: Node) -> Place:
        if (place := self._sources.place_of(self._old.piece(leaf))) is None:
            raise _NotInFiles
        return place


def _changes(
    old: Sequence[Node], new: Sequence[Node], old_keys: Sequence[object], new_keys: Sequence[object]
) -> Iterator[tuple[int, Sequence[Node], Sequence[Node]]]:
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, old_keys, new_keys, False).get_opcodes():
        if tag != "equal":
            yield start, old[start:stop], new[new_start:new_stop]


def _markup(root: Node) -> list[str]:
    return [node.text for node in root.walk() if node.kind == MARKUP]


def _all_but_text(context: Context) -> tuple[Json, list[str], list[str]]:
    """A request's settings, tools and allowed values, which no edit of a text can change."""
    holders = {slot.path[0] for slot in context.wire.slots(context.request)}
    settings = {key: value for key, value in context.request.items() if key not in holders}
    return settings, list(context.wire.tool_schemas(context.request)), [node.text for node in context.enum_values]
