"""The handles of a diagnosis and of its graded fixes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result, keep, limited
from runtape_sdk.api.store import Runs, runs_in
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check, CheckLike, as_check
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Progress
from runtape_sdk.executors.judging import with_judge
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.transport import ModelLike
from runtape_sdk.features.ablate.options import DEFAULT_SAMPLES, AblateOptions
from runtape_sdk.features.ablate.results import Diagnosis
from runtape_sdk.features.fix.results import Candidate, Grades

if TYPE_CHECKING:
    from runtape_sdk.features.fix.candidates import OwnFix
    from runtape_sdk.features.fix.regression.write import Proof


DEFAULT_CHANCE = 0.01


@runtime_checkable
class AtStep(Protocol):
    """A Replay, as far as `fix` needs it. That class cannot be named here, since it is built on this module."""

    @property
    def run(self) -> Run: ...

    @property
    def step(self) -> Step: ...


GoodRun = Run | Step | LiveRun | AtStep | str | PathLike[str]


class Fixes(Result[Grades], fields.Grades):
    """Graded fixes. Iterating gives the candidates, and `fixes["action_guard"]` gives one."""

    def __init__(self, data: Grades, proofs: Mapping[str, "Proof"]) -> None:
        super().__init__(data)
        self._proofs = proofs

    def __iter__(self) -> Iterator[Candidate]:  # type: ignore[override]
        return iter(self.candidates)

    def __getitem__(self, name: str) -> Candidate:
        for candidate in self.candidates:
            if candidate.name == name:
                return candidate
        raise BadOption(f"No candidate is named {name!r}. There are: {', '.join(c.name for c in self.candidates)}.")

    def write_test(
        self,
        path: str | PathLike[str],
        agent: str | Callable[..., Any] | None = None,
        *,
        fix: str | None = None,
        miss: float = DEFAULT_CHANCE,
        false_alarm: float = DEFAULT_CHANCE,
        overwrite: bool = False,
    ) -> Path:
        """Write a pytest file for the best fix, or the one named, with its data beside it. Nothing is sent.

        With `agent` (a function, or `module:function`) the test samples the request that today's code builds. The
        agent is replayed once here, and a test that is not known to fail without the fix is refused.
        Without it, the recorded request with the fix applied. A file that was edited is kept unless `overwrite`.
        """
        from runtape_sdk.features.fix.regression.write import write_test

        chosen = self.best if fix is None else self[fix]
        if chosen is None or chosen.verdict != "holds":
            found = "; ".join(f"{c.name}: {c.verdict}" for c in ([chosen] if chosen else self.candidates))
            raise BadOption(f"A test needs a fix that holds, and there is none to write it for ({found}).")
        write_test(self._proofs[chosen.name], Path(path), agent, miss, false_alarm, overwrite)
        return Path(path)


class Report(Result[Diagnosis], fields.Diagnosis):
    """A diagnosis. `fix` grades fixes for it, and `follow` traces its cause upstream."""

    def __init__(
        self, data: Diagnosis, point: Point, check: Check, resending: Resending, options: AblateOptions
    ) -> None:
        super().__init__(data)
        self._point, self._check, self._resending, self._options = point, check, resending, options

    def fix(
        self,
        own: "OwnFix | Mapping[str, OwnFix] | Sequence[OwnFix] | None" = None,
        *,
        try_models: ModelLike | Sequence[ModelLike] = (),
        only: str | Sequence[str] | None = None,
        done: CheckLike | None = None,
        good: GoodRun | Sequence[GoodRun] = (),
        repair: ModelLike | bool = False,
        repair_base_url: str | None = None,
        compare_on: Runs | None = None,
        budget: Budget | int = DEFAULT_SAMPLES,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Fixes:
        """Try fixes on the failing request, and grade each by counting. Only the model is rerun.

        `own` adds your fixes, by name if it is a mapping: each a rule for the system prompt, interventions, or a
        function that edits the request. `try_models` adds models, and `only` limits the built-in candidates.
        `done` is true of a reply that does the job; by default, one like the agent's without the cause.
        `good` are runs in which the same tool is rightly used, and which must keep working.
        `repair` has a model write fixes from the evidence: True for the one that is rerun, or another, perhaps at
        `repair_base_url`. The best fix is confirmed on the runs in `compare_on`; a repair, by default, on the same
        agent's latest.
        """
        from runtape_sdk.features.fix.run import Choices, grade_fixes

        point, resending = self._point, self._resending
        is_bad = with_judge(self._check, point, resending, doubted=True)
        if repair_base_url and not repair:
            raise BadOption("repair_base_url says where repairs are written, so it needs repair= (--repair-model).")
        choices = Choices(
            own=_by_name(own),
            models=_listed(try_models),
            only=None if only is None else _listed(only),
            done=None if done is None else with_judge(as_check(done), point, resending, doubted=False),
            good=[found for each in _listed(good) for found in _recorded(each)],
            repair=False if repair is None else repair,
            repair_base_url=repair_base_url,
            compare_on=None if compare_on is None else runs_in(compare_on, "compare_on") if compare_on else (),
            temperature=self._options.temperature,
            dry_run=dry_run,
        )
        with self._resending.engine(limited(budget), progress) as engine:
            fixes = Fixes(*grade_fixes(engine, resending, self.data, point, is_bad, choices))
        return keep(fixes, self._point.run)

    fix_async = awaitable(fix)

    def follow(
        self, *, budget: Budget | int = DEFAULT_SAMPLES, dry_run: bool = False, progress: Progress | None = None
    ) -> "Report":
        """Diagnose the earlier model call that wrote the cause, and so on to the source, within one budget.

        The result is this report with the chain in `upstream`. Each link's bill is the total so far.
        """
        from runtape_sdk.features.ablate.diagnose import diagnose_upstream

        options = replace(self._options, dry_run=dry_run)
        with self._resending.engine(limited(budget), progress) as engine:
            chain = diagnose_upstream(engine, self._resending, self._point, self.data, options)
        data = self.data.model_copy(update={"upstream": chain})
        return keep(Report(data, self._point, self._check, self._resending, self._options), self._point.run)

    follow_async = awaitable(follow)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _by_name(own: Any) -> dict[str, Any]:
    if isinstance(own, Mapping):
        return {str(name): change for name, change in own.items()}
    changes = [] if own is None else _listed(own)
    return {"own" if len(changes) == 1 else f"own_{i}": change for i, change in enumerate(changes, 1)}


def _recorded(good: Any) -> Sequence[Run | Step]:
    if isinstance(good, Step | AtStep):
        return [good if isinstance(good, Step) else good.step]
    if isinstance(good, Run | LiveRun | str | PathLike):
        return runs_in(good, "good")
    raise BadOption(f"A good run is a Run, a Step, a run's id or a path, not {good!r}.")
