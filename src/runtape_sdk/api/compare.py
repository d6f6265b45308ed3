"""`compare`, which tries a change on recorded runs, and the handles that it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result, checked_mappings, keep, limited, require_count
from runtape_sdk.api.replay import Replay
from runtape_sdk.api.triage import Failed, gather, relay_for
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import CheckLike, as_check
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.run_interventions import RunEdit
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Engine, Progress
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.transport import ModelLike
from runtape_sdk.features.ablate.options import DEFAULT_ALPHA
from runtape_sdk.features.compare.results import Blamed, Compared, FailOn
from runtape_sdk.features.compare.weights import CompareWeights, scaled
from runtape_sdk.features.suite.baseline import write_text
from runtape_sdk.report.compare import junit_xml, markdown, render_blame
from runtape_sdk.store.catalog import only_match
from runtape_sdk.store.importers.supplied import Supplied, Tools

if TYPE_CHECKING:  # they load numpy, which an agent that only records should not
    from runtape_sdk.features.compare.decisions import Decision, Routes

BLAMED_A_GROUP = 4


@dataclass(frozen=True)
class _Sending:
    """How a comparison's requests go. Its result keeps this, so that `blame` goes the same way."""

    routes: "Routes"
    scheduler: object
    per_minute: float | None

    @contextmanager
    def open(self, budget: Budget, progress: Progress | None, *, dry_run: bool) -> Iterator[tuple[Engine, "Routes"]]:
        old, new, scheduler = self.routes.old, self.routes.new, None if dry_run else self.scheduler
        with old.engine(budget, progress, self.per_minute) as engine, ExitStack() as stack:
            relay = stack.enter_context(relay_for(old.model, scheduler, engine))
            has_own = new.model is not old.model and not isinstance(new.model, str)
            other = stack.enter_context(relay_for(new.model, scheduler, engine)) if has_own else relay
            yield engine, self.routes.through(relay, other)


class Blame(Result[Blamed], fields.Blamed):
    """The edits that brought about a comparison's changes."""

    def __rich__(self) -> RenderableType:
        return render_blame(self.data)


class CompareReport(Result[Compared], fields.Compared):
    """What a change does to recorded decisions. `verdict` is the gate's: "passed", "failed" or "inconclusive"."""

    def __init__(self, data: Compared, decisions: Sequence["Decision"], sending: _Sending) -> None:
        super().__init__(data)
        self._decisions, self._sending = decisions, sending

    def blame(
        self,
        *,
        each: int = BLAMED_A_GROUP,
        budget: Budget | int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Blame:
        """Find by experiment which edits cause each group of changes. This report then shows them too.

        It splits the change into sentences, tools and settings, and also finds edits that act only together.
        It examines up to `each` decisions of a group. `budget` is by default 300 samples a group and 60 a decision.
        """
        from runtape_sdk.features.compare.blame import Blaming, usual_budget

        require_count("each", each)
        if self.data.dry_run:
            raise BadOption("A dry run has found no change to blame. Compare without dry_run first.")
        limit = limited(budget, usual_budget(self.data.groups, each))
        with self._sending.open(limit, progress, dry_run=dry_run) as (engine, routes):
            result = Blame._of(Blaming(engine, routes, self.data, self._decisions, each).run(dry_run=dry_run))
        if self.data.groups and not dry_run:
            self.data = self.data.model_copy(update={"blamed": result.data})
            result.result_id = keep(self, *self._about).result_id
        return result

    blame_async = awaitable(blame)

    def replay(self, span_id: str) -> Replay:
        """Return the recorded model call with this id or prefix, to sample or to resume."""
        points = {decision.step.span_id: decision.point for decision in self._decisions}
        return Replay(points[span_id if span_id in points else only_match(span_id, list(points), "decision")])

    def write_junit(self, path: str | Path) -> None:
        """Write the result to a file as JUnit XML, with a test case for each run."""
        write_text(Path(path), junit_xml(self.data))

    def write_markdown(self, path: str | Path) -> None:
        """Write a Markdown summary to a file, as for a pull request."""
        write_text(Path(path), markdown(self.data))


def compare(
    runs: Failed | Iterable[Failed] | None = None,
    check: CheckLike | None = None,
    *,
    prompt: str | None = None,
    model: ModelLike | None = None,
    agent: Callable[..., Any] | None = None,
    interventions: Sequence[RunEdit | Json] = (),
    old_prompt: str | None = None,
    old_model: ModelLike | None = None,
    args: Mapping[str, Any] | None = None,
    at: str | Callable[[Run], Step | None] | None = None,
    budget: Budget | int | None = None,
    alpha: float = DEFAULT_ALPHA,
    smallest_effect: float = 0.5,
    fail_on: FailOn = "unsorted",
    base_url: str | None = None,
    old_base_url: str | None = None,
    temperature: float | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    requests_per_minute: float | None = None,
    scheduler: object = None,
    seed: int | None = None,
    cache: bool = True,
    allow_hosted_tools: bool = False,
    tier: str | None = None,
    tools: Tools | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> CompareReport:
    """Resample recorded decisions with and without a change, and show which of them it changes. No tool runs.

    The change is a new system `prompt`, another `model`, today's `agent`, `interventions`, or several of them. Reruns
    keep the recorded temperature and drop the seed.

    Args:
        runs: As for `triage`. Each run stands for all its model calls, unless `at` names one.
        check: True of a bad reply. It sorts changes into broken and mended. There is no default check.
        prompt: The new system prompt or template. It replaces the recorded prompts that resemble it.
        model: The new model, at `base_url` if that is given.
        agent: The agent's function. It builds each request from the recorded replies and tool results.
        interventions: Edits to apply, as for `resume`.
        old_prompt: The prompt or template that the new one replaces. By default it is inferred from the runs.
        old_model: Answers in place of the recorded model, at `old_base_url` if that is given.
        args: Arguments for `agent`, in place of the recorded ones.
        at: As for `triage`.
        budget: By default 200 samples and 16 for each decision, or more for a `smallest_effect` below one half.
        alpha: Bounds the share of false changes over the batch.
        smallest_effect: The smallest change to look for, as a share of a decision's replies.
        fail_on: Which changes fail the gate: `"broken"` ones, also `"unsorted"` ones that no check or label could
            sort, or `"any"`.
        requests_per_minute: As for `triage`.
        scheduler: As for `triage`.
    """
    from runtape_sdk.features.compare.batch import CompareOptions, DecisionBatch
    from runtape_sdk.features.compare.changes import changes_of, described
    from runtape_sdk.features.compare.decisions import Routes

    checked_mappings(args=args)
    options = CompareOptions(alpha, seed, temperature, dry_run, smallest_effect, fail_on)
    changes = changes_of(prompt, old_prompt, agent, args or {}, interventions)
    if not changes and model is None:
        raise BadOption(
            "Say what to try: a prompt with prompt= (--prompt-file FILE), a model with model= (--model NAME), "
            "your code with agent= (--agent MODULE:FUNCTION), or interventions= (--interventions FILE)."
        )
    given, unreadable = gather(runs, Supplied.of(old_model if isinstance(old_model, str) else None, tools), "compare")
    batch = DecisionBatch(given, at, None if check is None else as_check(check), options)
    recorded_at = {str(each.step.endpoint.base_url).rstrip("/") for each in batch.decisions if each.step.endpoint}
    # With another model, the address is that model's, unless the runs were recorded there too.
    is_for_both = model is None or (str(base_url).rstrip("/") in recorded_at and isinstance(old_model, str | None))
    old_url = old_base_url or (base_url if is_for_both else None)
    old = Resending(old_model, old_url, concurrency, cache, allow_hosted_tools, tier)
    new_url = base_url or (old_url if isinstance(model, str | None) else None)
    new = replace(old, model=old_model if model is None else model, base_url=new_url)
    sending = _Sending(Routes(changes, old, new, temperature), scheduler, requests_per_minute)
    usual = CompareWeights.BUDGET + scaled(CompareWeights.BUDGET_A_DECISION, smallest_effect) * len(batch.decisions)
    with sending.open(limited(budget, usual), progress, dry_run=dry_run) as (engine, routes):
        data = batch.compare(engine, routes, described(changes, model), unreadable)
    about = {decision.run.id: decision.run for decision in batch.decisions}
    return keep(CompareReport(data, batch.decisions, sending), *about.values())


compare_async = awaitable(compare)
