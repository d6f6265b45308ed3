"""`replay`, which finds a recorded step, and `Replay`, from which every experiment on it starts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

from rich.console import RenderableType

from runtape_sdk.analysis.sources import SourceFinder
from runtape_sdk.api import fields
from runtape_sdk.api.ablate import Report
from runtape_sdk.api.base import Result, checked_mappings, checked_names, keep, limited, require_count
from runtape_sdk.api.patch import PatchReport
from runtape_sdk.api.store import Runs, one_run, opened_runs, runs_in
from runtape_sdk.capture.decorators import LiveRun
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.budget import Budget, as_budget
from runtape_sdk.core.checks import CheckLike
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import Piece, RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.resumed import Resumed
from runtape_sdk.core.run import Run, Step, run_of
from runtape_sdk.core.run_interventions import Fault, RunEdit
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY, Progress
from runtape_sdk.executors.agent import Agent
from runtape_sdk.executors.faults import Injector
from runtape_sdk.executors.judging import MOST_ASKED, with_judge
from runtape_sdk.executors.options import ReplayOptions
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.rerun import edits_of, most_samples, resume_run
from runtape_sdk.executors.resend import Resending
from runtape_sdk.executors.sampling import SampleSet, draw_samples
from runtape_sdk.executors.transport import ModelLike
from runtape_sdk.features.ablate.options import DEFAULT_ALPHA, DEFAULT_SAMPLES, AblateOptions
from runtape_sdk.features.patch.environments import Environment, EnvironmentDriver, Grader, GraderCaller
from runtape_sdk.features.patch.families import Family
from runtape_sdk.features.patch.find import SearchSetting, check_continuation, find_patch
from runtape_sdk.features.patch.results import Continuation
from runtape_sdk.features.patch.run import (
    MOST_EDITS,
    PatchOptions,
    chosen_families,
    position_of,
    positions_of,
    truth_calls,
)
from runtape_sdk.report.ablate import render_samples
from runtape_sdk.report.runs import render_resumed
from runtape_sdk.report.terminal import plain_text
from runtape_sdk.store.catalog import Source, is_path
from runtape_sdk.store.references import find_step
from runtape_sdk.wire.context import Context


class Samples(Result[SampleSet], fields.SampleSet):
    """What the model does at a step, and how often. Iterating gives the replies."""

    def __iter__(self) -> Iterator[Reply]:  # type: ignore[override]
        return iter(self.data.replies)

    def __len__(self) -> int:
        return len(self.data.replies)

    def __rich__(self) -> RenderableType:
        return render_samples(self.data)


class ResumedRun(Resumed):
    """A Run that names its `origin`, with the agent's `value` or `exception`, and a `bill`.

    It is kept in the store's `resumed/` folder, where `load` finds it by id. `runs()` leaves it out, and it is never
    the latest run. Each step's attribute `runtape.source` is `tape`, `live`, `stub` or `intervention`.
    """

    def __rich__(self) -> RenderableType:
        return render_resumed(self)

    def __repr__(self) -> str:
        return plain_text(self.__rich__())

    __str__ = __repr__


class Replay:
    """A recorded step with everything that came before it, ready to `sample`, `ablate`, `resume` or `patch`."""

    def __init__(self, point: Point) -> None:
        self._point = point

    @property
    def run(self) -> Run:
        """The run that holds the step."""
        return self._point.run

    @property
    def step(self) -> Step:
        """The step that was referred to."""
        return self._point.step

    @property
    def model_step(self) -> Step:
        """The model call that is resent: for a tool step the one that asked for it, for an agent step its last.

        For a call that ran after an approval, it is a step of the earlier turn.
        """
        return self._point.decision.model_step

    @property
    def request(self) -> Json:
        """The request of `model_step`, as the provider's own JSON."""
        return self._point.decision.request

    @property
    def redacted(self) -> bool:
        """Whether the request holds placeholders where the model saw secrets."""
        return self._point.decision.redacted

    @property
    def pieces(self) -> list[Piece]:
        """The smallest pieces of the request, in reading order, and then the values of its enums."""
        point = self._point.decision
        context = Context(point.wire, point.wire.for_resend(point.request))
        pieces = map(context.piece, (*context.leaves, *context.enum_values))
        return list(map(SourceFinder(point.run).located_on_demand, pieces))

    def sample(
        self,
        count: int = 20,
        *,
        check: CheckLike | None = None,
        interventions: Sequence[RequestEdit] = (),
        budget: Budget | int | None = None,
        model: ModelLike | None = None,
        base_url: str | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        cache: bool = True,
        allow_hosted_tools: bool = False,
        tier: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Samples:
        """Resend this model call `count` times, at its recorded settings. No tool runs.

        `interventions` edit the request first. Each is a `Remove`, a `Replace`, an `AddRule` or a `SetOption`.
        """
        require_count("count", count)
        point = self._point.decision
        chosen = point.chosen_check(check) if check is not None or point.has_default_check else None
        # The recorded reply is checked too.
        usual = count if chosen is None or chosen.cost is None else 2 * count + MOST_ASKED
        limit = as_budget(usual if budget is None else budget, "samples")
        resending = Resending(model, base_url, concurrency, cache, allow_hosted_tools, tier)
        with resending.resender(point) as resender, resending.engine(limit, progress) as engine:
            chosen = chosen and with_judge(chosen, point, resending)
            return Samples._of(draw_samples(engine, resender, interventions, count, chosen, dry_run=dry_run))

    sample_async = awaitable(sample)

    def ablate(
        self,
        check: CheckLike | None = None,
        *,
        budget: Budget | int = DEFAULT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        model: ModelLike | None = None,
        base_url: str | None = None,
        temperature: float | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        seed: int | None = None,
        cache: bool = True,
        allow_hosted_tools: bool = False,
        tier: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Find the pieces of this model call's context that cause the bad reply. Only the model is rerun.

        `check` says what a bad reply is; by default, that the recorded call happens again. `alpha` bounds the chance
        of naming an innocent piece. `seed` steers the search, and is not sent to the model.
        """
        from runtape_sdk.features.ablate.diagnose import diagnose  # numpy is not loaded by an agent that only records

        point, options = self._point.decision, AblateOptions(alpha, seed, temperature, dry_run)
        resending = Resending(model, base_url, concurrency, cache, allow_hosted_tools, tier)
        with resending.resender(point) as resender, resending.engine(limited(budget), progress) as engine:
            chosen = with_judge(point.chosen_check(check), point, resending)
            data = diagnose(engine, resender, point, chosen, options)
        return keep(Report(data, point, chosen, resending, options), point.run)

    ablate_async = awaitable(ablate)

    def resume(
        self,
        agent: Agent,
        *,
        live: bool = True,
        args: Mapping[str, Any] | None = None,
        results: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        model: ModelLike | None = None,
        interventions: Sequence[RunEdit | Json] = (),
        stubs: Mapping[str, Any] | None = None,
        live_tools: Collection[str] = (),
        strict: bool | None = None,
        stop_at_requests: bool = False,
        allow_hosted_tools: bool = False,
        budget: Budget | int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> ResumedRun:
        """Run the agent's code again: on the tape up to this step, then with a live model and recorded tools.

        The first live call is this step if it is a model call, the next model call after a tool step, and the first
        model call within an agent step. Live calls go through the agent's own client. They store nothing at the
        provider, and a live stream reaches the agent only once it is complete. The agent's current policy applies.

        Equal tool calls get their recorded results in order. Once the model is live, a tool without `mutates=True` may
        be called again, and gives its last result.

        Values are rebuilt as their own types, without pickle and without running `__init__`, so import your classes
        first. An object that could not be stored, such as a connection, comes back as a placeholder that can only be
        passed to other tools. Secrets come back redacted.

        Args:
            agent: The agent's function, sync or async. A bound method, a partial or a lambda around it also works.
            live: With `False`, the whole run comes from the tape.
            args: Arguments for the agent, by name, that override or supply the recorded ones.
            results: Other results for tool calls, by tool name or span id. A result that is an exception is raised.
            prompt: Another system prompt for every live request.
            model: Another model's name, a function from request to reply, or a LangChain model.
            interventions: Objects from `runtape_sdk.interventions`, or their JSON.
            stubs: By tool name, the answer to calls that are not on the tape: a value, an exception, or a function of
                the tool's arguments.
            live_tools: Tools that really run for calls that are not on the tape. A tool with no decorator or framework
                hook runs every time. Name a tool here also to resume from a step inside it.
            strict: Whether a taped request must equal the recorded one. By default this holds only with `live=False`.
            stop_at_requests: Stop at any network request of the agent's own code, instead of sending and listing it.
                Even without it, a write through the `openai` or `anthropic` client, such as an upload, stops the
                replay. With `live=False`, so do those clients' reads, and any request for embeddings or moderation.
            budget: An integer counts live replies. The default is twice the run's model calls, plus 25.

        Raises:
            ReplayMiss: The agent made a call that is not on the tape.
            CannotReplay: The replay would not be safe. For example, the run used a tool that cannot be intercepted,
                started a process or sent an unrecorded model request outside its tools, or would give a real tool a
                redacted secret. The message says what to do.
        """
        run = self._point.run
        if not callable(agent):
            raise BadOption(f"resume takes the agent's function, not {agent!r:.80}.")
        checked_mappings(args=args, results=results, stubs=stubs)
        named = checked_names("live_tools", live_tools)
        own = None if isinstance(model, str) else model
        edits = edits_of(run, interventions, results or {}, prompt, model, live)
        faults = [edit for edit in edits if isinstance(edit, Fault)]
        options = ReplayOptions(
            start=self._point.step,
            live=live,
            strict=not live if strict is None else strict,
            args=args or {},
            interventions=edits,
            model=own,
            stubs=stubs or {},
            live_tools=named,
            stop_at_requests=stop_at_requests,
            allow_hosted_tools=allow_hosted_tools,
            around=Injector(faults).around if faults else None,
        )
        limit = limited(budget, otherwise=most_samples(run))
        return ResumedRun(**dict(resume_run(self._point, agent, options, limit, dry_run=dry_run, progress=progress)))

    resume_async = awaitable(resume)

    def patch(
        self,
        environment: Environment,
        grader: Grader,
        *,
        budget: Budget | int | None = None,
        continuation: Continuation = "strict",
        snapshot: Any = None,
        good: Runs = (),
        truth: Any = None,
        agent: Agent | None = None,
        args: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        families: Sequence[str | Family] | None = None,
        only: Sequence[Step | str] | None = None,
        max_edits: int = MOST_EDITS,
        exact: bool = True,
        ask_model: int = 0,
        model: str | None = None,
        base_url: str | None = None,
        cache: bool = True,
        allow_hosted_tools: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> PatchReport:
        """Find the smallest change to this run's tool calls that makes the grader pass it.

        The environment's tools really run, and it is left as it was found. If this is the replay of one step, the
        search starts there. The run's recorded policy judges each edited call, but does not confine a tool while it
        runs. `patch_async` works in another thread, so give it a SQLite database as a file.

        Args:
            environment: The tools and their state, as it was when the run began.
            grader: A function, sync or async, that is true when a run passed. It gets `state`, `environment` and `run`
                by those names, and a first parameter of another name gets the run. Text, `None` and a fraction are
                refused as answers, and an exception is an error and not a failure.
            budget: An integer counts replays. The default is 1,000, or 200 with the live agent.
            continuation: What follows an edit. `strict` replays the recorded calls, and `agent` lets the live agent
                continue from a single edit. `oracle` is like `strict` but may also use `truth`, so it gives an upper
                bound.
            snapshot: The state in which the run began, if the environment is no longer in it.
            good: Passing runs to take steps from.
            truth: For the oracle, the right calls as `(name, arguments)` pairs.
            agent: The agent's function, for the `agent` continuation.
            args: The agent's arguments that could not be stored, by name.
            alpha: With the live agent, the most chance of crediting a patch that does nothing. Each patch is tested
                against no patch in up to 40 fresh pairs of replays.
            families: The kinds of edit to try: `delete`, `argument`, `list`, `swap_tool`, `insert`, `reorder`, `lookup`
                and `good_run`, or `default` for all of them. Your own family is a function that takes a `Case` and
                yields `Edit` or `Proposal` objects.
            only: The only steps that may be edited. `"end"` allows a call after the last one.
            max_edits: The most edits in a patch: 1, 2 or 3.
            exact: Whether the unedited calls must give the recorded results. Turn it off if results hold fresh ids.
            ask_model: The number of edits to ask of the model, which is told that the run failed.
        """
        run, step = self._point.run, self._point.step
        check_continuation(continuation, truth, agent, alpha)
        options = PatchOptions(
            families=chosen_families(families),
            max_edits=max_edits,
            good=[] if good in (None, (), []) else runs_in(good, "good"),
            truth=None if truth is None else truth_calls(truth),
            start=None if step.kind == "agent" else position_of(run, step),
            only=None if only is None else positions_of(run, only),
            exact=exact,
            dry_run=dry_run,
            ask_model=ask_model,
            resending=Resending(model, base_url, cache=cache, allow_hosted_tools=allow_hosted_tools),
        )
        driver = EnvironmentDriver(environment)
        setting = SearchSetting(
            run, driver, GraderCaller(grader, driver), snapshot, agent, args or {}, allow_hosted_tools
        )
        found, patched_run = find_patch(setting, continuation, options, alpha, budget, progress)
        return keep(PatchReport(found, setting, patched_run, _ablate_at), run)

    patch_async = awaitable(patch)

    def __repr__(self) -> str:
        return f"<Replay of {self.step}{', with a redacted context' if self.step.redacted else ''}>"


def _ablate_at(point: Point, check: CheckLike | None, **options: Any) -> Report:
    return Replay(point).ablate(check, **options)


def replay(
    reference: Step | Run | LiveRun | Source, *, run: Run | LiveRun | Source | Sequence[Run] | None = None
) -> Replay:
    """Find a step to replay: by its span id, a prefix of that, a tool call's id, or "tool:NAME" for the latest.

    A run, or its id or path, stands for its root step. `run` says where to look; by default, in the whole store.
    """
    if isinstance(reference, Step):
        return Replay(Point(run_of(reference), reference))
    if not isinstance(reference, str | PathLike | Run | LiveRun):
        raise BadOption(f'replay takes a span id, "tool:NAME", a Step or a Run, not {reference!r}.')
    if not isinstance(reference, str) or is_path(reference):
        whole = one_run(reference)
        return Replay(Point(whole, whole.steps[0]))
    if run is None:
        return Replay(Point(*find_step(reference, also=opened_runs())))
    within = [one_run(run)] if isinstance(run, str | PathLike | Run | LiveRun) else run
    return Replay(Point(*find_step(reference, within)))
