"""Applies a run's interventions to each live request."""

from collections.abc import Sequence
from typing import Any

from runtape_sdk.core.data import Json, JsonPath, get_at, shorten, with_changes
from runtape_sdk.core.interventions import AddRule, Piece, Remove, Replace, RequestEdit, SetOption
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, RunEdit, SetPrompt
from runtape_sdk.engine.point import Point
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.context import Context


class LiveEdits:
    def __init__(self, interventions: Sequence[RunEdit], point: Point) -> None:
        """A piece is named by its id in the request at `point`, and is known in later requests by its text."""
        self._edits = [edit for edit in interventions if not isinstance(edit, ReplaceResult | Fault)]
        self._pieces: list[tuple[Piece, str | None]] = []
        self._found: set[str] = set()
        named: list[tuple[str, str | None]] = []
        for edit in self._edits:
            named += [(piece, None) for piece in edit.pieces] if isinstance(edit, Remove) else []
            named += [(edit.piece, edit.text)] if isinstance(edit, Replace) else []
        if named:
            context = Context(point.wire, point.wire.for_resend(point.request))
            self._pieces = [(context.piece(context.node(piece)), text) for piece, text in named]

    def apply(self, wire: WireFormat, request: Json) -> Json:
        if self._pieces:
            context = Context(wire, request)
            request = context.edit([edit for piece in self._pieces for edit in self._in(context, *piece)])
        for edit in self._edits:
            if isinstance(edit, SetPrompt):
                request = _with_prompt(wire, request, edit.text)
        last = [edit for edit in self._edits if isinstance(edit, AddRule | SetOption)]
        request = Context(wire, request).edit(last) if last else request
        return wire.tidy(request) if self._edits else request

    def never_found(self) -> list[str]:
        return [shorten(piece.text, 80) for piece, _ in self._pieces if piece.id not in self._found]

    def _in(self, context: Context, piece: Piece, text: str | None) -> list[RequestEdit]:
        alike = (node for node in context.nodes() if node.text == piece.text)
        ids = list(dict.fromkeys(context.id_of(node) for node in alike if context.slot_of(node).role == piece.role))
        if ids:
            self._found.add(piece.id)
        ids = [piece.id] if piece.id in ids else ids
        return [Remove(pieces=(each,)) if text is None else Replace(piece=each, text=text) for each in ids]


def _with_prompt(wire: WireFormat, request: Json, text: str) -> Json:
    paths = [slot.path for slot in wire.slots(request) if slot.role == "system" and slot.form == "text"]
    if not paths:
        return wire.with_rule(request, text)
    edited: Json = with_changes(request, {paths[0]: text})
    # The prompt's other blocks and messages go, the last first so that positions hold.
    for *holder, position in reversed(dict.fromkeys(filter(None, (_own_item(p, paths[0]) for p in paths[1:])))):
        items: list[Any] = get_at(edited, tuple(holder))
        edited = with_changes(edited, {tuple(holder): [item for i, item in enumerate(items) if i != position]})
    return edited


def _own_item(path: JsonPath, kept: JsonPath) -> JsonPath:
    """The largest list item that holds `path` and not `kept`."""
    ends = (end for end, key in enumerate(path, 1) if isinstance(key, int) and path[:end] != kept[:end])
    return path[: next(ends, 0)]
