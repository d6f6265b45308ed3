"""The tool calls of runs, in rows: a good run beside a bad one, and a failed run with its patch."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from runtape_sdk.alignment.aligning import align
from runtape_sdk.alignment.moves import Move
from runtape_sdk.alignment.result import Call, Comparison, Key
from runtape_sdk.alignment.tracks import read_tracks
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run
from runtape_sdk.patches.calls import tool_steps
from runtape_sdk.patches.findings import Patch

_AROUND, _FEWEST_FOLDED = 4, 6


class AlignedRow(NamedTuple):
    good: Move | None
    bad: Move | None
    state: str
    """first, later or healed. Empty where the runs agree."""
    remark: str
    arguments: set[str]
    """Those that differ."""


class PatchedRow(NamedTuple):
    state: str
    """added or removed. Empty for a call that stays."""
    number: int | None
    span_id: str | None
    call: ToolCall | None
    remark: str = ""


def folded(rows: Sequence[AlignedRow | PatchedRow]) -> Iterator[AlignedRow | PatchedRow | int]:
    """A long stretch that is far from any finding gives way to its length."""
    near = {i + offset for i, row in enumerate(rows) if row.state for offset in range(-_AROUND, _AROUND + 1)}
    for shown, places in groupby(range(len(rows)), lambda i: i in near or not near):
        stretch = [rows[i] for i in places]
        yield from stretch if shown or len(stretch) < _FEWEST_FOLDED else [len(stretch)]


def aligned_rows(pair: Comparison, key: Key, good: Run | None, bad: Run | None) -> list[AlignedRow] | None:
    """The calls are lined up afresh, and what is marked among them is what the diff found."""
    if good is None or bad is None:
        return None
    findings: dict[tuple[str, int], tuple[str, str, set[str]]] = {}

    def note(good: Call | None, bad: Call | None, state: str, remark: str, arguments: set[str]) -> None:
        for side, call in (("good", good), ("bad", bad)):
            if call:
                findings[side, call.number] = (state, remark, arguments)

    for healed in pair.healed:
        note(healed.good, healed.bad, "healed", healed.why, set())
    for found in filter(None, (*pair.later, pair.leads_to, pair.divergence)):
        arguments = {difference.argument for difference in found.differences if difference.argument}
        note(found.good, found.bad, "first" if found is pair.divergence else "later", found.direction, arguments)

    tracks, rows = read_tracks([good, bad], None).tracks, []
    for row in align(tracks[0].counted, tracks[1].counted, key):
        places = [(side, move.number) for side, move in (("bad", row.bad), ("good", row.good)) if move]
        finding = next((findings[place] for place in places if place in findings), ("", "", set[str]()))
        rows.append(AlignedRow(row.good, row.bad, *finding))
    return rows


def patched_rows(patch: Patch, run: Run | None) -> list[PatchedRow] | None:
    if run is None:
        return None
    arriving: dict[int, list[PatchedRow]] = {}
    leaving: dict[int, list[PatchedRow]] = {}
    for edit in (*patch.edits, *patch.followers):
        remark = edit.kind if edit in patch.edits else "follows a changed id"
        added = PatchedRow("added", None, None, edit.after or edit.before, remark)
        removed = PatchedRow("removed", edit.index + 1, edit.span_id, edit.before, remark)
        if edit.kind in ("insert", "move"):
            arriving.setdefault(edit.index if edit.to is None else edit.to, []).append(added)
        if edit.kind != "insert":
            leaving[edit.index] = [removed] if edit.kind in ("delete", "move") else [removed, added]
    rows, steps = [], tool_steps(run)
    for index, step in enumerate(steps):
        stays = PatchedRow("", index + 1, step.span_id, ToolCall.parse(step.name, step.arguments))
        rows += [*arriving.get(index, ()), *leaving.get(index, [stays])]
    return rows + arriving.get(len(steps), [])
