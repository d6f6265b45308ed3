"""The context that a diagnosis was made on, with its findings marked in place."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from runtape_sdk.ablation.results import Diagnosis
from runtape_sdk.core.data import path_text
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.run import Run
from runtape_sdk.engine.point import Point
from runtape_sdk.report.pages.content import Content, Mark, laid_out
from runtape_sdk.report.pages.timeline import is_conversation, reading_order
from runtape_sdk.wire.messages import Part, messages_in

_SHOWN_WHOLE = 24


class Passage(NamedTuple):
    label: str
    role: str
    content: Content
    marks: set[str]


class Stretch(NamedTuple):
    passages: list[Passage]
    folded: bool


def marked_context(diagnosis: Diagnosis, run: Run | None) -> list[Stretch] | None:
    """None if the run is gone. Descriptions of tools, and most of a long context, are folded unless they are marked."""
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
        value = f"[{value.get('type', 'attachment')}]"
    elif part.slot.form == "json":
        value = json.dumps(value, ensure_ascii=False)
    return Passage(part.slot.label, part.slot.role, laid_out(value, marks), {mark.kind for mark in marks})
