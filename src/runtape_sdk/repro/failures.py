"""Cases from what has already gone wrong: runs that a grader fails, and replies that a check finds bad."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Run
from runtape_sdk.core.values import plain
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resender
from runtape_sdk.repro.answers import Answer
from runtape_sdk.repro.cases import Case, run_as_json, run_from_json
from runtape_sdk.repro.scorers import Scorer
from runtape_sdk.repro.standalone.scoring import ask

_SERIES = ("samples", "search")  # where `sample` and `ablate` keep theirs
_AT_ONCE = 256


def failing_runs(runs: Sequence[Run], scorer: Scorer, grader: Callable[[Run], Any]) -> list[Case]:
    """A run on which the grader raises is a case too, of its own kind."""
    cases = []
    for run in runs:
        subject = run_as_json(run)
        passed, _ = ask(grader, run_from_json(subject))
        if not passed:
            told = f"the answer is {shorten(Answer(subject).text, 160)!r}"
            probe = "grader-error" if passed is None else "failed-run"
            cases.append(Case(probe, run.id[:8], run.name, told, True, subject))
    if not cases:
        raise BadOption(f"{scorer.name} fails none of the {len(runs)} runs, so there is nothing to reproduce.")
    return cases


def paid_samples(point: Point, model: str | None, base_url: str | None) -> list[Reply]:
    """The cached reruns of the unedited request. With a budget of nothing, the engine sends nothing."""
    replies: list[Reply] = []
    with Resender(point, model=model, base_url=base_url, allow_hosted_tools=True) as resender:
        for series in _SERIES:
            with Engine(Budget(samples=0)) as engine, suppress(Stopped):
                while found := engine.sample([(resender.trial(), _AT_ONCE)], series)[0]:
                    replies += found
    return replies


def bad_replies(point: Point, check: Check, samples: Iterable[Reply]) -> list[Case]:
    step = point.model_step
    replies = [("recorded", "reply", step.reply)] if step.reply else []
    replies += [("sample", str(number), reply) for number, reply in enumerate(samples, 1)]
    cases = [
        Case(probe, variant, f"step {step.span_id[:8]}", str(reply), False, plain(reply.model_dump()))
        for probe, variant, reply in replies
        if check(reply)
    ]
    if not cases:
        raise BadOption(
            f"The check ({check}) is true of none of the {len(replies)} replies at hand for step {step.span_id}, so "
            "there is nothing to reproduce. A check is true when a reply is bad. To draw more replies, use `sample`."
        )
    return cases


def recorded_call_again(point: Point) -> Scorer:
    """The default check, as data."""
    schemas = point.wire.tool_schemas(point.request)
    recipe = {
        "again": [call.model_dump() for call in point.calls],
        "schemas": {call.name: schemas.get(call.name, {}) for call in point.calls},
    }
    return Scorer(kind="check", name=point.default_check().description, recipe=recipe)
