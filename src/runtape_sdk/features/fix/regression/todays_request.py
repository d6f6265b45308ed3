"""Has today's agent build the request that a regression test samples, and refuses one that would prove nothing."""

from pathlib import Path

from runtape_sdk.analysis.turns import history_end, items_sent
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json, one_line, shorten
from runtape_sdk.core.errors import BadOption, CannotReplay, problem_of
from runtape_sdk.core.interventions import Remove, Replace, RequestEdit
from runtape_sdk.core.run import Run
from runtape_sdk.engine.budget import Ledger
from runtape_sdk.executors.agent import Agent
from runtape_sdk.executors.options import Ending, Halted, ReplayOptions
from runtape_sdk.executors.point import Point, lone_call
from runtape_sdk.executors.rerun import Rerun
from runtape_sdk.executors.tape import as_stored
from runtape_sdk.features.fix.candidates import without
from runtape_sdk.features.fix.regression.data_file import FileExcerpt, RegressionData
from runtape_sdk.store import names
from runtape_sdk.store.literals import BREAK
from runtape_sdk.store.project import places_in, project_file
from runtape_sdk.wire.context import Context

RECORD_AGAIN = "Record the bug's case again with today's agent, and write the test again."
_IN_PLACE_OF = {"args": " As the agent, give a function that supplies it and calls yours."}
"""What to advise in place of an option of `resume`, which a written test does not have."""
_FEWEST_WORDS = 3  # fewer could stand anywhere in a file


class _Reached(Halted):
    def __init__(self, request: Json) -> None:
        super().__init__("The request was taken for a regression test.")
        self.request = request


def _take(_format: str, request: Json) -> None:
    raise _Reached(request)


def todays_call(case: RegressionData, agent: Agent, folder: Path, *, offline: bool = False) -> Point:
    """The call under test, as the test samples it. No tool runs. `folder` is the data file's."""
    tape = case.run()
    point = _built_by(agent, tape, offline)
    context = Context(point.wire, point.request)
    _refuse_what_is_lost(case, tape, point, context, folder)
    return lone_call(point.step, _with_todays_sources(case, context, folder))


def _built_by(agent: Agent, tape: Run, offline: bool) -> Point:
    if not callable(agent):
        raise BadOption(f"The agent must be a function, not a {type(agent).__name__}.")
    # Hosted tools are refused, or allowed, where the request is sent.
    script = ReplayOptions(start=tape.steps[-1], before_live=_take, allow_hosted_tools=True, allow_reads=not offline)
    try:
        rerun = Rerun(tape, agent, script, Ledger(Budget(samples=0)))
    except CannotReplay as error:
        problem, option = problem_of(error)
        raise CannotReplay(problem + _IN_PLACE_OF.get(option, "")) from None
    played = rerun.play()
    if played.ending is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    if not isinstance(played.failure, _Reached):
        cause = played.failure or played.exception
        what = f"stopped with {type(cause).__name__}: {cause}" if cause else "returned"
        raise CannotReplay(f"Before it came to the model call under test, the agent {what}") from played.exception
    live = next(s for s in played.run.steps if s.kind == "model" and s.attributes.get(names.SOURCE) == "live")
    point = lone_call(live, played.failure.request)
    recorded = Point(tape, tape.steps[-1])
    came_before, come_before = (sum(s.kind == "model" for s in run.steps) - 1 for run in (tape, played.run))
    if come_before < came_before and point.endpoint.format != recorded.endpoint.format:
        raise CannotReplay(
            f"The run was recorded on {recorded.endpoint.format}, and this agent calls {point.endpoint.format}. "
            + RECORD_AGAIN
        )
    before, now = (p.wire.tool_schemas(p.step.arguments or {}).keys() for p in (recorded, point))
    if before and not before & now:  # sampling some other call would pass, and prove nothing
        raise CannotReplay(
            "At the place of the model call under test, the agent now makes one that offers none of the same tools. "
            + RECORD_AGAIN
        )
    return point


def text_of(context: Context) -> str:
    """All the text of a request as one line, redacted as a recorded one is."""
    return one_line(" ".join(as_stored([leaf.text for leaf in (*context.leaves, *context.enum_values)])))


def _refuse_what_is_lost(case: RegressionData, tape: Run, point: Point, context: Context, folder: Path) -> None:
    # A search may find other documents today. That is no fix while the file still has the text.
    unmended = (e.piece.text for e in case.excerpts if not e.taped and _said_today(e, folder) is None)
    text, cause = text_of(context), (*case.cause, *map(one_line, unmended))
    for what, needed in (("the cause of the bug", cause), ("a part of the conversation's history", case.history)):
        if lost := next((each for each in needed if each not in text), None):
            raise CannotReplay(
                f'The request that the agent builds has lost {what}: "{shorten(lost, 120)}". A test of it would prove '
                "nothing. If that text comes from a memory or a search, get it in a function with @runtape.tool. "
                + RECORD_AGAIN
            )
    if case.version == 1 and all(piece.role != "assistant" for piece in case.fix.removes):  # it lists neither
        then, now = items_sent(tape.steps[-1]), items_sent(point.step)
        end = history_end(then, tape.steps[-1], tape)
        own = sum(item.role == "assistant" for item in then[end:])
        if end and sum(item.role == "assistant" for item in now) <= own:
            raise CannotReplay(f"The request that the agent builds has lost all the earlier turns. {RECORD_AGAIN}")


def _with_todays_sources(case: RegressionData, context: Context, folder: Path) -> Json:
    """The tape has a document as it was. This gives the request that a new conversation would have."""
    edits: list[RequestEdit] = []
    for excerpt in case.excerpts:
        if excerpt.taped and (now := _said_today(excerpt, folder)) is not None:
            ids = context.find(excerpt.piece)
            edits += [Replace(piece=each, text=now) if now else Remove(pieces=(each,)) for each in ids]
    context = Context(context.wire, context.edit(edits))
    is_mended = not any(context.find(piece) for piece in case.fix.once_gone)
    return without(context, case.fix.removes) if case.fix.removes and is_mended else context.request


def _said_today(excerpt: FileExcerpt, folder: Path) -> str | None:
    """What the file has between the excerpt's neighbours, or None if it still has the excerpt."""
    try:
        file = project_file((folder / excerpt.file).resolve())
    except OSError as error:
        raise CannotReplay(
            f"The test cannot read {folder / excerpt.file} ({error.strerror}), from which its cause came. If the file "
            "was deleted for good, delete the test too."
        ) from None
    if places_in(file, excerpt.piece.text):
        return None
    words = file.content.flat.replace(BREAK, " ").split()
    start = len(words) - _start_of(excerpt.before.split()[::-1], words[::-1])
    return " ".join(words[start : start + _start_of(excerpt.after.split(), words[start:])])


def _start_of(wanted: list[str], words: list[str]) -> int:
    """Where the most of the first words of `wanted` stand. With no such place, all of `words` lies before it."""
    for count in range(len(wanted), min(_FEWEST_WORDS, len(wanted) or 1) - 1, -1):
        for position in (position for position, word in enumerate(words) if word == wanted[0]):
            if words[position : position + count] == wanted[:count]:
                return position
    return len(words)
