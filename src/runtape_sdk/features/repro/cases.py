"""Gathers cases, and packs them for a file. A case is a run or a reply as JSON, with the verdict that it should get.

They come from an audit, from runs that a grader fails, or from replies that a check finds bad.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from runtape_sdk.analysis.answers import FinalAnswer
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Deferred, Run, Step
from runtape_sdk.core.scoring import score
from runtape_sdk.core.values import plain
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resender
from runtape_sdk.features.repro.bundle import Scorer
from runtape_sdk.features.repro.standalone.main import selects, verdict_of

Probes = str | Sequence[str] | None
"""Each is CODE or CODE/variant."""

_SERIES = ("samples", "search")  # where `sample` and `ablate` keep theirs
_AT_ONCE = 256
_WORTH_SHARING = 160


@dataclass(frozen=True)
class ScoredCase:
    probe: str
    variant: str
    name: str
    change: str
    wanted: bool
    """What the grader or check should return. The case fails while it returns the other."""
    subject: Any


def selectors(probes: Probes) -> list[str]:
    given = [probes] if isinstance(probes, str) else probes or ()
    return [part.strip() for probe in given for part in probe.split(",") if part.strip()]


def only(cases: Sequence[ScoredCase], probes: Probes) -> list[ScoredCase]:
    wanted = selectors(probes)
    for selector in wanted:
        if not any(selects(selector, case.probe, case.variant) for case in cases):
            known = ", ".join(dict.fromkeys(f"{case.probe}/{case.variant}" for case in cases))
            raise BadOption(f"No failing case is of the probe {selector!r}. There are: {known}.")
    return [case for case in cases if not wanted or any(selects(s, case.probe, case.variant) for s in wanted)]


def run_as_json(run: Run) -> Json:
    """The run as JSON, without its path, which means nothing elsewhere and would not lead to a changed run."""
    fields: Json = plain(run.model_dump(exclude={"steps"}))
    return fields | {"path": None, "steps": [plain(step.model_dump()) for step in run.steps]}


def run_from_json(run: Json) -> Run:
    """Builds a run from a copy, so that a grader which changes what it is given does not change the next case."""
    steps = []
    for step in run["steps"]:
        fields = copy.deepcopy({name: value for name, value in step.items() if name != "arguments"})
        steps.append(Step(**fields, given=Deferred(partial(copy.deepcopy, step["arguments"]))))
    given = {name: value for name, value in run.items() if name != "steps" and name not in Run.model_computed_fields}
    return Run.model_validate(copy.deepcopy(given) | {"steps": tuple(steps)})


def pack(cases: Sequence[ScoredCase]) -> tuple[list[Json], list[Any]]:
    """The cases, and the values that they share. Each request repeats the last, and each case its run."""
    packer = _ValuePacker()
    subjects = [packer.number(case.subject) for case in cases]
    packer.uses.update(subjects)
    packed = [vars(case) | {"subject": packer.written(n)} for case, n in zip(cases, subjects, strict=True)]
    return packed, packer.shared


class _ValuePacker:
    """Numbers each distinct value, then writes the large ones that are used twice as references."""

    def __init__(self) -> None:
        self.uses: Counter[int] = Counter()
        self.shared: list[Any] = []
        self._values: list[tuple[Any, list[int], int]] = []
        self._by_content: dict[object, int] = {}
        self._by_identity: dict[int, int] = {}
        self._places: dict[int, int] = {}

    def number(self, value: Any) -> int:
        if id(value) in self._by_identity:
            return self._by_identity[id(value)]
        parts: list[int] = []
        content: object = value if isinstance(value, str) else None
        if isinstance(value, dict | list):
            parts = [self.number(item) for item in (value.values() if isinstance(value, dict) else value)]
            content = (tuple(value) if isinstance(value, dict) else None, tuple(parts))
        elif content is None:
            content = (repr(value),)  # 1, 1.0 and True are equal, and are not the same
        if content not in self._by_content:
            self._by_content[content] = len(self._values)
            size = len(value) if isinstance(value, str) else 4 + sum(self._values[part][2] + 8 for part in parts)
            self._values.append((value, parts, size))
            self.uses.update(parts)
        if parts:
            self._by_identity[id(value)] = self._by_content[content]
        return self._by_content[content]

    def written(self, number: int) -> Any:
        if number in self._places:
            return {"$": self._places[number]}
        value, parts, size = self._values[number]
        items = [self.written(part) for part in parts]
        if isinstance(value, dict):
            pairs = [list(pair) for pair in zip(value, items, strict=True)]
            value = {"$": pairs} if "$" in value else dict(pairs)
        elif isinstance(value, list):
            value = items
        if self.uses[number] < 2 or size < _WORTH_SHARING:
            return value
        self._places[number] = len(self.shared)
        self.shared.append(value)
        return {"$": self._places[number]}


def failing_runs(runs: Sequence[Run], scorer: Scorer, grader: Callable[[Run], Any]) -> list[ScoredCase]:
    """The runs that the grader fails. One on which it gives no verdict is a case too, of its own kind."""
    cases = []
    for run in runs:
        subject = run_as_json(run)
        passed = verdict_of(score(grader, run_from_json(subject)))
        if not passed:
            told = f"the answer is {shorten(FinalAnswer(subject).text, 160)!r}"
            probe = "grader-error" if passed is None else "failed-run"
            cases.append(ScoredCase(probe, run.id[:8], run.name, told, True, subject))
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


def bad_replies(point: Point, check: Check, samples: Iterable[Reply]) -> list[ScoredCase]:
    step = point.model_step
    replies = [("recorded", "reply", step.reply)] if step.reply else []
    replies += [("sample", str(number), reply) for number, reply in enumerate(samples, 1)]
    cases = [
        ScoredCase(probe, variant, f"step {step.span_id[:8]}", str(reply), False, plain(reply.model_dump()))
        for probe, variant, reply in replies
        if check(reply)
    ]
    if not cases:
        raise BadOption(
            f"The check ({check}) is true of none of the {len(replies)} replies at hand for step {step.span_id}, so "
            "there is nothing to reproduce. A check is true when a reply is bad. To draw more replies, use `sample`."
        )
    return cases
