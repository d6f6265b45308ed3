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
        """Write a pytest file for a fix that holds, with its data beside it. Nothing is sent.

        With an agent, the test samples the request that your current code builds. The agent is replayed once here, and
        must build the request that went wrong. If it has the fix already, you get a warning. Any other request is
        refused, since the test is not known to fail on it.

        If the cause is a recorded tool result that came from a file of your project, the test uses that file's current
        text. A `remove_cause` for recorded text with no such file is refused, because no test could see the fix.

        Define your own `check` and `done` functions at the top level of a module, so that the test can import them.

        Args:
            path: The file to write, named `test_*.py` or `*_test.py`.
            agent: A top-level function, or `module:function`. It gets its recorded arguments, so wrap an agent that
                needs a client. Importing its module must not start a run. Without an agent, the test resends the
                recorded request with the fix applied. A call that a model object answered needs an agent.
            fix: The name of a candidate other than the best.
            miss: The accepted chance of passing when the bug is back, at the low end of the 95% interval of its rate.
            false_alarm: The accepted chance of failing with the fix in place, at an estimated remaining rate of
                `(bad + 0.5) / (samples + 1)`. If more of the bug remains, alarms come more often.
            overwrite: Replace a test that was edited. Without it, that is an error.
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

        The model, endpoint, temperature and cache are those of the diagnosis. Cached samples are free, so a second call
        with a larger budget continues where the first one stopped.

        Your own fixes and any repairs are preferred to the built-in candidates, which are:

        - `drop_reasoning` sends a placeholder in place of earlier reasoning, when that reasoning is the cause.
        - `untrusted_output` adds a rule that tool results are data and not instructions.
        - `action_guard` adds a rule on when and how the tool at issue may be called.
        - `mark_as_data` wraps the suspect tool's results in tags, with a warning.
        - `tool_description` puts the action guard into the tool's description.
        - `remove_cause` deletes the cause. It comes first if you wrote that text, and otherwise last. The other pieces
          of a joint cause give `remove_cause_2` and so on.
        - `reorder_tools` reverses the tools, when their order is the cause.
        - `shorten_context` leaves out bulky text, when the request's length is the cause.

        No built-in rule quotes the cause, since an attacker may have written it.

        Args:
            own: Your fixes. Each is a rule for the system prompt, an intervention, or a function that edits the
                provider's request. A mapping names them, and lets one fix be a list of interventions.
            try_models: Other models to try, each as the candidate `model:NAME`.
            only: The built-in candidates to try. An empty list means none.
            done: A check that is true of a reply that does the job. By default, a reply must be like those that the
                agent gives without the cause. A lookup that `done` accepts ends the sample.
            good: Runs or steps in which the same tool is rightly used. Those calls must survive the fix.
            repair: The model that writes fixes from the evidence, or `True` for the one that is rerun. It proposes four
                rules in each of up to five rounds, and the first that holds wins.
            repair_base_url: The endpoint of that model.
            compare_on: Runs whose other decisions the best fix must not change. For a repair, the default is the same
                agent's ten latest runs, up to 30 decisions. An empty list means none.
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
