"""`Report.fix`, and the graded fixes that it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtape_sdk.ablation.settings import DEFAULT_SAMPLES
from runtape_sdk.api.arguments import limited
from runtape_sdk.api.diagnosed import Diagnosed
from runtape_sdk.api.handle import AtPoint, Result, keep
from runtape_sdk.api.run_lists import runs_in
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import CheckLike, as_check
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress
from runtape_sdk.engine.models import ModelLike
from runtape_sdk.fixes.results import Candidate, Grades
from runtape_sdk.report.fixes import render_fixes

if TYPE_CHECKING:
    from rich.console import RenderableType

    from runtape_sdk.fixes.changes import OwnFix
    from runtape_sdk.fixes.keeping import Proof

GoodRun = Run | Step | LiveRun | AtPoint | str | PathLike[str]
DEFAULT_CHANCE = 0.01


class Fixes(Result[Grades]):
    """Graded fixes. It has every field of its `data`, and `fixes["action_guard"]` gives one candidate."""

    def __init__(self, data: Grades, proofs: Mapping[str, "Proof"]) -> None:
        super().__init__(data)
        self._proofs = proofs

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.data.candidates

    @property
    def best(self) -> Candidate | None:
        """The first candidate that holds."""
        return self.data.best

    def __iter__(self) -> Iterator[Candidate]:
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

        With `agent` (a function, or `module:function`) the test samples the request that today's code builds.
        Without it, the recorded request with the fix applied. A file that was edited is kept unless `overwrite`.
        """
        from runtape_sdk.fixes.keeping import write_test

        chosen = self.best if fix is None else self[fix]
        if chosen is None or chosen.verdict != "holds":
            found = "; ".join(f"{c.name}: {c.verdict}" for c in ([chosen] if chosen else self.candidates))
            raise BadOption(f"A test needs a fix that holds, and there is none to write it for ({found}).")
        write_test(self._proofs[chosen.name], Path(path), agent, miss, false_alarm, overwrite)
        return Path(path)

    def __rich__(self) -> "RenderableType":
        return render_fixes(self.data)


class Fixing(Diagnosed):
    def fix(
        self,
        own: "OwnFix | Mapping[str, OwnFix] | Sequence[OwnFix] | None" = None,
        *,
        try_models: ModelLike | Sequence[ModelLike] = (),
        only: str | Sequence[str] | None = None,
        done: CheckLike | None = None,
        good: GoodRun | Sequence[GoodRun] = (),
        budget: Budget | int = DEFAULT_SAMPLES,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Fixes:
        """Try fixes on the failing request, and grade each by counting. Only the model is rerun.

        `own` adds your fixes, by name if it is a mapping: each a rule for the system prompt, interventions, or a
        function that edits the request. `try_models` adds models, and `only` limits the built-in candidates.
        `done` is true of a reply that does the job; by default, one like the agent's without the cause.
        `good` are runs in which the same tool is rightly used, and which must keep working.
        """
        from runtape_sdk.fixes.arms import Arms
        from runtape_sdk.fixes.verdicts import Choices, grade_fixes

        choices = Choices(
            own=_by_name(own),
            models=_listed(try_models),
            only=None if only is None else _listed(only),
            done=None if done is None else as_check(done),
            good=[found for each in _listed(good) for found in _recorded(each)],
            dry_run=dry_run,
        )
        resending = self._resending
        with ExitStack() as stack, resending.engine(limited(budget), progress) as engine:
            arms = Arms(engine, resending.resender, self._options.temperature, stack)
            fixes = Fixes(*grade_fixes(arms, self.data, self._point, self._check, choices, resending))
        return keep(fixes, self._point.run)

    fix_async = awaitable(fix)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _by_name(own: Any) -> dict[str, Any]:
    if isinstance(own, Mapping):
        return {str(name): change for name, change in own.items()}
    changes = [] if own is None else _listed(own)
    return {"own" if len(changes) == 1 else f"own_{i}": change for i, change in enumerate(changes, 1)}


def _recorded(good: Any) -> Sequence[Run | Step]:
    if isinstance(good, Step | AtPoint):
        return [good if isinstance(good, Step) else good._point.step]
    if isinstance(good, Run | LiveRun | str | PathLike):
        return runs_in(good, "good")
    raise BadOption(f"A good run is a Run, a Step, a run's id or a path, not {good!r}.")
