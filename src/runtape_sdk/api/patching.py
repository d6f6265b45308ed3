"""`Replay.patch`."""

from collections.abc import Mapping, Sequence
from typing import Any

from runtape_sdk.api.handle import AtPoint, keep
from runtape_sdk.api.patched import PatchReport, Setting
from runtape_sdk.api.run_lists import Runs, runs_in
from runtape_sdk.core.budget import Bill, Budget, StopReason, as_budget
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Step
from runtape_sdk.engine.agent_call import Agent
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress, Stopped
from runtape_sdk.engine.inline import InlineEngine
from runtape_sdk.engine.rerun import most_samples
from runtape_sdk.patches.asking import Asking
from runtape_sdk.patches.continued import AgentSearch
from runtape_sdk.patches.environment import Environment, checked
from runtape_sdk.patches.families import Family
from runtape_sdk.patches.findings import Continuation, Findings
from runtape_sdk.patches.graders import Grader, Judge
from runtape_sdk.patches.investigation import Investigation
from runtape_sdk.patches.options import (
    DEFAULT_AGENT_REPLAYS,
    DEFAULT_REPLAYS,
    MOST_EDITS,
    Options,
    chosen_families,
    position_of,
    positions_of,
    truth_calls,
)
from runtape_sdk.patches.recorded import search_recorded


class Patching(AtPoint):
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

        The environment's tools really run. It must be in the state that the run began in, or `snapshot` must be of
        that state, and it is left as it was found. If this is the replay of one step, the search starts there.
        An integer `budget` counts replays: by default 1,000, or 200 when the live agent goes on from each patch.
        """
        run, step = self._point.run, self._point.step
        _check_continuation(continuation, truth, agent, alpha)
        options = Options(
            families=chosen_families(families),
            max_edits=max_edits,
            good=[] if good in (None, (), []) else runs_in(good, "good"),
            truth=None if truth is None else truth_calls(truth),
            start=None if step.kind == "agent" else position_of(run, step),
            only=None if only is None else positions_of(run, only),
            exact=exact,
            dry_run=dry_run,
        )
        asking = Asking(ask_model, model, base_url, allow_hosted_tools)
        limit = _limit(budget, DEFAULT_AGENT_REPLAYS if agent else DEFAULT_REPLAYS)
        judge = Judge(grader, checked(environment))
        setting = Setting(run, environment, judge, snapshot, agent, args or {}, allow_hosted_tools)
        with setting.started(), InlineEngine(limit, cache=cache, progress=progress) as engine:
            inquiry = Investigation(engine, run, environment, judge, continuation, options)
            if agent:
                inquiry.live = setting.live(engine, inquiry.replayer.start)
            try:
                found = _search(inquiry, asking, alpha)
            except Stopped:
                found = inquiry.findings("inconclusive")
            except KeyboardInterrupt:
                engine.stop(StopReason.INTERRUPTED)
                found = inquiry.findings("inconclusive")
        return keep(PatchReport(found, setting, inquiry.patched_run), run)

    patch_async = awaitable(patch)


def _search(inquiry: Investigation, asking: Asking, alpha: float) -> Findings:
    if inquiry.options.dry_run:
        inquiry.preview()
        inquiry.propose(asking)
        limit = inquiry.engine.ledger.budget
        replays = limit.replays or 0
        samples = asking.samples + (replays * most_samples(inquiry.run) if inquiry.live else 0)
        most = Bill(replays=replays, samples=samples if limit.samples is None else min(samples, limit.samples))
        return inquiry.findings("inconclusive", bill=most)
    if verdict := inquiry.reproduce():
        return inquiry.findings(verdict)
    inquiry.propose(asking)
    return AgentSearch(inquiry, inquiry.live, alpha).run() if inquiry.live else search_recorded(inquiry)


def _limit(budget: Budget | int | None, usual: int) -> Budget:
    limit = as_budget(usual if budget is None else budget, "replays")
    return limit if limit.replays is not None else limit.model_copy(update={"replays": usual})


def _check_continuation(continuation: str, truth: Any, agent: Any, alpha: float) -> None:
    if continuation not in ("strict", "agent", "oracle"):
        raise BadOption(f'continuation must be "strict", "agent" or "oracle", not {continuation!r}.')
    if (continuation == "oracle") != (truth is not None):
        raise BadOption(
            'Only the oracle may see the ground truth, and it needs it: give both continuation="oracle" and truth=.'
        )
    if (continuation == "agent") != (agent is not None) or not (agent is None or callable(agent)):
        raise BadOption(
            'To let the live agent go on from a patch, give both continuation="agent" and agent=, its function.'
        )
    if type(alpha) is not float or not 0 < alpha < 1:
        raise BadOption(f"alpha must be a number between 0 and 1, not {alpha!r}.")
