"""Makes sure that a test with an agent fails until the fix is in that agent. Nothing is sent.

The test is sized to fail on the recorded request, whose rate was measured. So it is enough to show that the unfixed
agent builds that request, and that the test cannot later pass by losing a part of it.
"""

import calendar
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtape_sdk.analysis.sources import PROMPT_ROLES, SourceFinder
from runtape_sdk.analysis.turns import history_end, items_of
from runtape_sdk.core.data import Json, one_line, shorten
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.executors.history import RecordedHistory, memory_reads
from runtape_sdk.executors.own_memory import OFF_THE_TAPE
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.tape import as_stored
from runtape_sdk.features.ablate.results import AGENT_ROLES
from runtape_sdk.features.fix.candidates import Fix
from runtape_sdk.features.fix.regression.data_file import FileExcerpt, RegressionData
from runtape_sdk.features.fix.regression.todays_request import RECORD_AGAIN, text_of
from runtape_sdk.store import names
from runtape_sdk.store.literals import BREAK
from runtape_sdk.wire.base import EMPTY
from runtape_sdk.wire.context import Context

FIXED_ALREADY = "The agent had the fix already when this test was written, so the test was not seen to fail on it."
_NEIGHBOURS = 200
_MONTHS = "|".join(filter(None, (*calendar.month_name, *calendar.month_abbr)))
_NEW_EACH_TIME = re.compile(
    rf"\d+(?:[-/:T]\d+){{2,}}[\d.:+Z]*|\d+:\d\d|\b(?=[a-f-]*\d)[0-9a-f-]{{16,}}\b|\b(?:{'|'.join(calendar.day_name)})\b"
    rf"|(?:\d\d? )?\b(?:{_MONTHS})\b(?: \d\d?\b)?,?(?: \d{{4}})?"
)
"""Dates, times and random ids, in which two requests of one agent may differ."""


class FailingRequest:
    """The request that went wrong, and what a test of today's agent must keep of it."""

    def __init__(self, point: Point, fix: Fix, causes: Sequence[Piece]) -> None:
        self._point, self._fix = point, fix
        self._failing = failing = Context(point.wire, point.wire.for_resend(point.request))
        self._fixed = Context(point.wire, fix.apply(failing))
        self._sources, self._history = SourceFinder(point.run), RecordedHistory(point.run)
        self._kept = text_of(self._fixed)
        leaves = [failing.piece(leaf) for leaf in (*failing.leaves, *failing.enum_values)]
        # A diagnosis says where a text was, even if its file has been edited since.
        convicted = {i: p.source for p in causes for name in failing.find(p) for i in failing.node(name).leaves}
        changed = [i for i, piece in enumerate(leaves) if one_line(piece.text) not in self._kept]
        for i in {*convicted, *changed}:
            leaves[i] = leaves[i].model_copy(update={"source": convicted.get(i) or self._sources.of(leaves[i])})
        self._causes, self._changed = [leaves[i] for i in sorted(convicted)], [leaves[i] for i in changed]
        self._earlier = [leaves[i] for i in self._of_earlier_turns()]

    @property
    def warnings(self) -> list[str]:
        return [OFF_THE_TAPE] if self._history.may_be_written else []

    def completed(self, case: RegressionData, folder: Path) -> RegressionData:
        """The test's data, with what the request must hold and where its recorded text is written today."""
        excerpts = [*filter(None, (self._excerpt(p, folder) for p in dict.fromkeys([*self._causes, *self._changed])))]
        restated = tuple(piece for piece in self._fix.removes if piece.role in AGENT_ROLES)
        origins = tuple(piece for piece in self._changed if piece.role not in AGENT_ROLES) if restated else ()
        if self._fix.removes:
            self._refuse_an_unseen_removal({excerpt.piece.id for excerpt in excerpts})
        recorded = {step.span_id: step for step in self._point.run.steps}
        starts = {
            s.span_id: self._history.span_in(recorded[s.span_id]).start for s in case.steps if s.endpoint and s.given
        }
        steps = (
            s.model_copy(update={"attributes": s.attributes | {names.HISTORY_START: starts[s.span_id]}})
            if s.span_id in starts
            else s
            for s in case.steps
        )
        return case.model_copy(
            update={
                "fix": case.fix.model_copy(update={"removes": restated, "once_gone": origins}),
                "cause": self._needed([piece for piece in self._causes if not self._is_a_prompts(piece)]),
                "history": self._needed(self._earlier),
                "excerpts": tuple(excerpts),
                "steps": tuple(steps),
            }
        )

    def _is_taped(self, piece: Piece) -> bool:
        """Whether the test gets the text from the recording, whatever has become of its source."""
        is_carried = self._history.is_carried and piece in self._earlier
        return piece.role in AGENT_ROLES or is_carried or one_line(piece.text) in self._history.taped_text

    def _is_a_prompts(self, piece: Piece) -> bool:
        """Whether the agent's owner may edit the text away. A system prompt may also hold memories and documents."""
        source, has_memory = piece.source, self._history.may_be_written or memory_reads(self._point.run)
        is_the_owners = piece.role == "description" or (piece.role == "system" and not has_memory)
        return is_the_owners and not (source and source.document)

    def _needed(self, pieces: list[Piece]) -> tuple[str, ...]:
        """Of these, the texts that neither the fix nor an edit of the project's files can rightly take away."""
        kept = (piece for piece in pieces if one_line(piece.text) in self._kept)
        return tuple(dict.fromkeys(one_line(piece.text) for piece in kept if self._sources.place_of(piece) is None))

    def _of_earlier_turns(self) -> Iterator[int]:
        wire, failing = self._point.wire, self._failing
        end = history_end(items_of(wire, failing.request), self._point.model_step, self._point.run)
        for position, slot in enumerate(map(failing.slot_of, failing.leaves)):
            field, *rest = slot.path
            if field == wire.history_field and rest and int(rest[0]) < end and slot.role not in PROMPT_ROLES:
                yield position

    def _excerpt(self, piece: Piece, folder: Path) -> FileExcerpt | None:
        """A prompt needs none, since the agent reads it itself. Nor does a document that its code is to filter out."""
        is_taped, is_filtered = self._is_taped(piece), piece in self._changed and not self._fix.removes
        is_searched_for = piece.source is not None and piece.source.document is not None and not is_filtered
        if piece.role in AGENT_ROLES or not (is_taped or is_searched_for):
            return None
        before, after = piece.before.removeprefix("…"), piece.after.removesuffix("…")
        if place := self._sources.place_of(piece):
            path, flat = place.file.path, place.file.content.flat.replace(BREAK, " ")
            before, after = _neighbours(flat[: place.start], flat[place.end :])
        elif piece.source and piece.source.file:
            path = self._sources.project.root / piece.source.file
        else:
            return None
        return FileExcerpt(piece=piece, file=relative(path, folder), before=before, after=after, taped=is_taped)

    def _refuse_an_unseen_removal(self, watched: set[str]) -> None:
        """A test that deleted the text itself would pass at once, and one that kept it could never pass."""
        outside = [piece for piece in self._changed if piece.role not in AGENT_ROLES]
        for piece in outside or self._changed:
            is_forgotten = self._history.may_be_written and not (piece.source or self._is_a_prompts(piece))
            if piece.id not in watched and (self._is_taped(piece) or is_forgotten):
                raise BadOption(
                    f'{self._fix.name} deletes "{shorten(piece.text, 80)}" at its source, which is no file of this '
                    "project. A test gets that text from the recording, so it cannot tell whether the fix was made. "
                    "Write the test for another fix that holds (fix=), or without an agent."
                )

    def is_fixed_in(self, today: Point) -> bool:
        """Whether today's request has the fix already. If it is not the failing request either, it is refused."""
        context = Context(today.wire, today.request)
        text, failing = text_of(context), text_of(self._failing)
        added = [each for leaf in self._fixed.leaves if (each := one_line(leaf.text)) not in failing and each != EMPTY]
        wanted, settings = self._settings(self._fixed, self._fix.model), self._settings(context)
        is_edited = all(one_line(piece.text) not in text for piece in self._changed)
        is_set = wanted == self._settings(self._failing) or wanted == settings
        changes = added or self._changed or wanted != self._settings(self._failing)
        if changes and is_edited and is_set and all(each in text for each in added):
            return True
        if difference := self._difference(context):
            raise CannotReplay(
                f"The agent builds neither the request that went wrong nor one with the fix: {difference}. So it is "
                f"not known that the test would fail without the fix. {RECORD_AGAIN}"
            )
        return False

    def _settings(self, context: Context, model: object = None) -> Json:
        """The model, the order of the tools, and whichever settings the fix changes."""
        wire, request, old, new = context.wire, context.request, self._failing.request, self._fixed.request
        holders = {slot.path[0] for each in (self._failing, self._fixed) for slot in each.slots}
        changed = {key: request.get(key) for key in old | new if key not in holders and old.get(key) != new.get(key)}
        name = model if isinstance(model, str) else wire.model(request)
        return changed | {"model": name, "list of tools": list(wire.tool_schemas(request))}

    def _difference(self, today: Context) -> str | None:
        then, now = self._settings(self._failing), self._settings(today)
        if key := next((key for key in then if then[key] != now[key]), None):
            return f"its {key} is {now[key]!r:.80}, and was {then[key]!r:.80}"
        for one, other, verb in ((self._failing, today, "lacks"), (today, self._failing, "adds")):
            held = _NEW_EACH_TIME.sub("#", text_of(other))
            for leaf in (*one.leaves, *one.enum_values):
                if _NEW_EACH_TIME.sub("#", text := one_line(as_stored(leaf.text))) not in held:
                    return f'it {verb} "{shorten(text, 120)}"'
        return None


def _neighbours(before: str, after: str) -> tuple[str, str]:
    """The text on either side of a place, up to anything that redaction hides.

    A placeholder would not do, since the test must find the text in the file again, under any key.
    """
    left = _shared_start(before[::-1], redact_text(before)[::-1])
    return left[::-1], _shared_start(after, redact_text(after))


def _shared_start(text: str, redacted: str) -> str:
    return os.path.commonprefix([text[:_NEIGHBOURS], redacted])  # noqa: RUF071 (they are no paths)


def relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()
