"""Finds the earlier model call that wrote a cause, which is the next thing to diagnose."""

from runtape_sdk.analysis.turns import items_sent
from runtape_sdk.analysis.words import argument_values, words
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import one_line, scalars, shorten
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Step
from runtape_sdk.executors.point import Point
from runtape_sdk.features.ablate.results import AGENT_ROLES, WORDLESS_KINDS, Cause

SAME_GIST = 0.6
_SHORTEST_QUOTE = 12  # anything shorter could be in an earlier reply by chance


def written_piece(point: Point, cause: Cause) -> tuple[Step, Piece] | None:
    """The latest earlier model call of the run whose reply holds a piece of the cause, or its source."""
    steps = point.run.steps
    earlier = steps[: next(i for i, step in enumerate(steps) if step.span_id == point.model_step.span_id)]
    pieces = () if cause.kind in WORDLESS_KINDS else cause.pieces[:1] if cause.restated else cause.pieces
    for step in reversed(earlier):
        for piece in pieces if step.reply else ():
            text = one_line(piece.text)
            is_telling = len(text) >= _SHORTEST_QUOTE or piece.role in AGENT_ROLES
            if step.reply and is_telling and text in _written(step.reply) and not _was_told(step, point, piece):
                return step, piece
    return None


def _was_told(step: Step, point: Point, piece: Piece) -> bool:
    """Whether the piece is in a user's message that this step was sent too. Its reply then only echoes the user."""
    if piece.role != "user":
        return False
    text, later = one_line(piece.text), items_sent(point.model_step)
    return any(item.role == "user" and text in " ".join(item.texts) and item in later for item in items_sent(step))


def says_it_again(point: Point, piece: Piece) -> Check:
    """Builds a check that a reply holds the piece's values, or else its gist, since a model rewords."""
    values = [value for value in argument_values(point.patterns) if value.search(piece.text)]
    gist = words(piece.text)

    def test(reply: Reply) -> bool:
        text = _written(reply)
        if values:
            return all(value.search(text) for value in values)
        return len(gist & words(text)) >= SAME_GIST * len(gist) if gist else piece.text in text

    quoted = [found[0] for value in values if (found := value.search(piece.text))]
    what = f"mentions {' and '.join(quoted)}" if quoted else f'has most of the words of "{shorten(piece.text, 80)}"'
    return Check(f"the reply {what}", test)


def _written(reply: Reply) -> str:
    parts = [reply.text, *(str(value) for call in reply.calls for value in scalars(call.arguments))]
    return one_line(" ".join(parts))
