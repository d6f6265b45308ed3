"""Says where convicted text comes from: a schema, earlier reasoning, or a source that later text restates."""

from collections.abc import Sequence

from runtape_sdk.analysis.sources import SourceFinder
from runtape_sdk.analysis.words import words
from runtape_sdk.core.interventions import Piece
from runtape_sdk.executors.point import Point
from runtape_sdk.features.ablate.results import AGENT_ROLES, WORDLESS_KINDS, Cause
from runtape_sdk.features.ablate.upstream import SAME_GIST, written_piece
from runtape_sdk.wire.context import Context


def with_origins(causes: Sequence[Cause], context: Context, point: Point) -> tuple[Cause, ...]:
    """Gives each cause its kind and its pieces their sources, and makes one finding of a text and its restatements."""
    joined: list[Cause] = []
    for cause in causes:
        twin = next((i for i, other in enumerate(joined) if _say_the_same(other, cause)), None)
        if twin is None:
            joined.append(cause)
        else:
            joined[twin] = _joined(joined[twin], cause)
    placed = (_source_first(c, context, point) if len(c.pieces) > 1 else _by_place(c, context) for c in joined)
    sources = SourceFinder(point.run)
    return tuple(
        cause if cause.kind in WORDLESS_KINDS else cause.model_copy(update={"pieces": sources.located(cause.pieces)})
        for cause in placed
    )


def _alike(one: Piece, other: Piece) -> bool:
    fewer, more = sorted((words(one.text), words(other.text)), key=len)
    return one.text == other.text or (len(fewer) > 1 and len(fewer & more) >= SAME_GIST * len(fewer))


def _say_the_same(one: Cause, other: Cause) -> bool:
    each_alone = {one.kind, other.kind} <= {"single", "joint"}
    return each_alone and all(_repeats(a, b) or _repeats(b, a) for a in one.pieces for b in other.pieces)


def _repeats(piece: Piece, source: Piece) -> bool:
    """Records of one shape share most of their words, so text from outside repeats a source only by quoting it."""
    if piece.role in AGENT_ROLES:
        return _alike(piece, source)
    return source.text == piece.text or (len(words(source.text)) > 1 and source.text.lower() in piece.text.lower())


def _joined(one: Cause, other: Cause) -> Cause:
    """Each piece was convicted by removing it alone, which is what `joint` means."""
    evidence = (*(one.piece_evidence or [one.evidence]), *(other.piece_evidence or [other.evidence]))
    weakest = max(evidence, key=lambda each: each.p_value)
    return Cause(kind="joint", pieces=one.pieces + other.pieces, evidence=weakest, piece_evidence=evidence)


def _by_place(cause: Cause, context: Context) -> Cause:
    if cause.kind not in ("single", "passage"):
        return cause
    slot = context.slot_of(context.node(cause.pieces[0].id))
    # Programs rely on a tool's descriptions being `single` or `passage`.
    of_a_tool = any(slot.path[: len(path)] == path for path, _ in context.wire.tools(context.request))
    in_a_schema = slot.role == "description" and not (of_a_tool and slot.path[-1] == "description")
    kind = "reasoning" if slot.is_reasoning else "schema" if in_a_schema else cause.kind
    return cause.model_copy(update={"kind": kind})


def _source_first(cause: Cause, context: Context, point: Point) -> Cause:
    """The source is the piece that stands first. That is read from the request, and is not an experiment's result."""
    if cause.kind in ("length", "schema"):
        return cause
    order = sorted(range(len(cause.pieces)), key=lambda i: context.node(cause.pieces[i].id).leaves.start)
    source, *later = pieces = tuple(cause.pieces[i] for i in order)
    # What the agent wrote later, and has the source's effect by itself, may be in quite other words.
    in_any_words = cause.kind == "redundant"
    if not all(_repeats(piece, source) or (in_any_words and piece.role in AGENT_ROLES) for piece in later):
        return cause
    evidence = tuple(cause.piece_evidence[i] for i in order) if cause.piece_evidence else ()
    cause = cause.model_copy(update={"pieces": pieces, "piece_evidence": evidence, "restated": True})
    author = written_piece(point, cause)
    return cause.model_copy(update={"written_by": author and author[0].span_id})
