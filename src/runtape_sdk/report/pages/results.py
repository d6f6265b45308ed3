"""Builds a result's page: its rows of tool calls and its marked context, in the words of the text report."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from runtape_sdk.core.data import path_text
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run
from runtape_sdk.executors.point import Point
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.features.diff.align import align
from runtape_sdk.features.diff.calls import Action
from runtape_sdk.features.diff.results import ComparedCall, Key, PairComparison
from runtape_sdk.features.diff.run import read_trajectories
from runtape_sdk.features.patch.calls import tool_steps
from runtape_sdk.features.patch.results import Patch
from runtape_sdk.report import ablate, audit, compare, diff, fix, judging, patch, triage
from runtape_sdk.report.pages.content import Content, Mark, laid_out
from runtape_sdk.report.pages.rendering import Links, render
from runtape_sdk.report.pages.suite_runs import typical
from runtape_sdk.report.pages.timeline import is_conversation, reading_order
from runtape_sdk.store.results import ResultSummary
from runtape_sdk.wire.base import attachment_text
from runtape_sdk.wire.messages import Part, messages_in

_AROUND, _FEWEST_FOLDED = 4, 6
_SHOWN_WHOLE = 24
_WORDS = {
    "audit": audit,
    "compare": compare,
    "diagnosis": ablate,
    "diff": diff,
    "fixes": fix,
    "patch": patch,
    "triage": triage,
}
FindRun = Callable[[str], Run | None]


class AlignedRow(NamedTuple):
    good: Action | None
    bad: Action | None
    state: str
    """first, source, later or healed. Empty where the runs agree."""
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


class Passage(NamedTuple):
    label: str
    role: str
    content: Content
    marks: set[str]


class Stretch(NamedTuple):
    passages: list[Passage]
    folded: bool


def result_view(
    summary: ResultSummary, data: Any, find_run: FindRun, links: Links, others: Sequence[ResultSummary]
) -> Markup:
    """Render a result. A run is read only if the template asks for it: a triage is about thousands."""
    return render(
        summary.kind,
        summary=summary,
        data=data,
        links=links,
        find_run=cache(find_run),
        counterparts=counterparts(summary, others),
        typical=typical,
        words=_WORDS.get(summary.kind),
        judge_words=judging,
        marked_context=marked_context,
        aligned_rows=aligned_rows,
        folded=folded,
        patched_rows=patched_rows,
    )


def counterparts(summary: ResultSummary, others: Sequence[ResultSummary]) -> list[ResultSummary]:
    """The fixes that were tried at a diagnosis's step, or the diagnoses of the step of some fixes."""
    wanted = ({"diagnosis": "fixes", "fixes": "diagnosis"}.get(summary.kind), summary.run_ids[:1], summary.span_id)
    return [each for each in others if (each.kind, each.run_ids[:1], each.span_id) == wanted]


def folded(rows: Sequence[AlignedRow | PatchedRow]) -> Iterator[AlignedRow | PatchedRow | int]:
    """The rows, with each long stretch that is far from any finding replaced by its length."""
    near = {i + offset for i, row in enumerate(rows) if row.state for offset in range(-_AROUND, _AROUND + 1)}
    for shown, places in groupby(range(len(rows)), lambda i: i in near or not near):
        stretch = [rows[i] for i in places]
        yield from stretch if shown or len(stretch) < _FEWEST_FOLDED else [len(stretch)]


def aligned_rows(pair: PairComparison, key: Key, good: Run | None, bad: Run | None) -> list[AlignedRow] | None:
    """A good run's calls beside a bad one's, aligned afresh and marked with what the diff found."""
    if good is None or bad is None:
        return None
    findings: dict[tuple[str, int], tuple[str, str, set[str]]] = {}

    def note(good: ComparedCall | None, bad: ComparedCall | None, state: str, remark: str, arguments: set[str]) -> None:
        for side, call in (("good", good), ("bad", bad)):
            if call:
                findings[side, call.number] = (state, remark, arguments)

    for healed in pair.healed:
        note(healed.good, healed.bad, "healed", healed.why, set())
    for found in filter(None, (*pair.later, pair.leads_to, pair.source, pair.divergence)):
        arguments = {difference.argument for difference in found.differences if difference.argument}
        state = "first" if found is pair.divergence else "source" if found is pair.source else "later"
        note(found.good, found.bad, state, found.direction, arguments)

    runs, rows = read_trajectories([good, bad], None).trajectories, []
    for row in align(runs[0].counted, runs[1].counted, key):
        places = [(side, call.number) for side, call in (("bad", row.bad), ("good", row.good)) if call]
        finding = next((findings[place] for place in places if place in findings), ("", "", set[str]()))
        rows.append(AlignedRow(row.good, row.bad, *finding))
    return rows


def patched_rows(patch: Patch, run: Run | None) -> list[PatchedRow] | None:
    """A failed run's calls, with its patch's edits in place. None if the run is gone."""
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


def marked_context(diagnosis: Diagnosis, run: Run | None) -> list[Stretch] | None:
    """The context that a diagnosis was made on, with its findings marked in place. None if the run is gone.

    Descriptions of tools, and most of a long context, are folded unless they are marked.
    """
    step = next((step for step in run.steps if step.span_id == diagnosis.span_id), None) if run else None
    if run is None or step is None:
        return None
    try:
        point = Point(run, step)
        request = point.wire.for_resend(point.request)
    except CannotReplay:
        return None
    marks: dict[str, list[Mark]] = {}
    for kind, piece in _findings(diagnosis):
        marks.setdefault(piece.path, []).append(Mark(piece.start, piece.end, kind))
    fields = {name: messages_in(point.wire, name, value) for name, value in request.items()}
    order = sorted(fields, key=lambda name: reading_order(name, is_conversation(fields[name], name)))
    parts = [part for name in order for message in fields[name] for part in message.parts]
    passages = [_passage(part, marks.get(path_text(part.slot.path), [])) for part in parts]
    long = sum(passage.role != "description" for passage in passages) > _SHOWN_WHOLE
    stretches: list[Stretch] = []
    for passage in passages:
        folded = not passage.marks - {"untested"} and (long or passage.role == "description")
        if not stretches or stretches[-1].folded != folded:
            stretches.append(Stretch([], folded))
        stretches[-1].passages.append(passage)
    return stretches


def _findings(diagnosis: Diagnosis) -> Iterator[tuple[str, Piece]]:
    yield from (("cause", piece) for cause in diagnosis.causes for piece in cause.pieces)
    yield from (("needed", piece) for needed in diagnosis.needed for piece in needed.pieces)
    yield from (
        ("suspect", piece) for suspect in diagnosis.suspects for piece in suspect.pieces if not diagnosis.causes
    )
    yield from (("untested", piece) for piece in diagnosis.untested)


def _passage(part: Part, marks: list[Mark]) -> Passage:
    value = part.value
    if part.slot.form == "attachment":
        value = attachment_text(value)
    elif part.slot.form == "json":
        value = json.dumps(value, ensure_ascii=False)
    return Passage(part.slot.label, part.slot.role, laid_out(value, marks), {mark.kind for mark in marks})
