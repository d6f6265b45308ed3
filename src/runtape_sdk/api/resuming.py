"""`Replay.resume`."""

import asyncio
import functools
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from runtape_sdk.api.arguments import checked_mappings, checked_names, limited
from runtape_sdk.api.handle import AtPoint
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.interventions import SetOption
from runtape_sdk.core.resumed import Resumed
from runtape_sdk.core.run import Run
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, RunEdit, SetPrompt
from runtape_sdk.engine.agent_call import CALLERS_LOOP, Agent
from runtape_sdk.engine.awaiting import awaitable
from runtape_sdk.engine.engine import Progress
from runtape_sdk.engine.faults import Injector
from runtape_sdk.engine.live_calls import own_name
from runtape_sdk.engine.models import ModelLike
from runtape_sdk.engine.rerun import most_samples
from runtape_sdk.engine.resuming import resume_run
from runtape_sdk.engine.script import Script
from runtape_sdk.report.resumed import render_resumed
from runtape_sdk.report.terminal import plain_text

if TYPE_CHECKING:
    from rich.console import RenderableType

P = ParamSpec("P")
R = TypeVar("R")

_SHORTEST_ID = 4


class ResumedRun(Resumed):
    """A Run that names its `origin`, with the agent's `value` or `exception`, and a `bill`."""

    def __rich__(self) -> "RenderableType":
        return render_resumed(self)

    def __repr__(self) -> str:
        return plain_text(self.__rich__())

    __str__ = __repr__


def on_callers_loop(twin: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, Coroutine[Any, Any, R]]:
    @functools.wraps(twin)
    async def run(*args: P.args, **kwargs: P.kwargs) -> R:
        token = CALLERS_LOOP.set(asyncio.get_running_loop())
        try:
            return await twin(*args, **kwargs)
        finally:
            CALLERS_LOOP.reset(token)

    return run


class Resuming(AtPoint):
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
        allow_hosted_tools: bool = False,
        budget: Budget | int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> ResumedRun:
        """Run the agent's code again: on the tape up to this step, then with a live model and recorded tools.

        A model step is itself the first live call. With `live=False` the whole run comes from the tape.
        `args` supplies the agent's arguments that could not be stored, by name.
        `results` (by tool name or span id), `prompt` and `model` are short forms of `interventions`.
        `model` may also be a function from request to reply, or a LangChain model.
        A tool call that is not on the tape raises ReplayMiss, unless the tool is in `stubs` or `live_tools`.
        With `strict`, the default offline, so does a request that has changed. An integer `budget` counts live replies.
        """
        run = self._point.run
        if not callable(agent):
            raise BadOption(f"resume takes the agent's function, not {agent!r:.80}.")
        checked_mappings(args=args, results=results, stubs=stubs)
        named = checked_names("live_tools", live_tools)
        own = None if isinstance(model, str) else model
        if own is not None:
            formats = (step.endpoint.format for step in reversed(run.steps) if step.endpoint)
            model = own_name(own, next(formats, "openai.chat"))
        edits = [*_read(interventions), *_short_forms(run, results or {}, prompt, model)]
        if not live and not all(isinstance(edit, ReplaceResult | Fault) for edit in edits):
            raise BadOption("With live=False no request is sent, so another prompt or model would change nothing.")
        faults = [edit for edit in edits if isinstance(edit, Fault)]
        script = Script(
            start=self._point.step,
            live=live,
            strict=not live if strict is None else strict,
            args=args or {},
            interventions=edits,
            model=own,
            stubs=stubs or {},
            live_tools=named,
            allow_hosted_tools=allow_hosted_tools,
            around=Injector(faults).around if faults else None,
        )
        limit = limited(budget, otherwise=most_samples(run))
        return ResumedRun(**dict(resume_run(self._point, agent, script, limit, dry_run=dry_run, progress=progress)))

    resume_async = on_callers_loop(awaitable(resume))


def _read(interventions: Sequence[RunEdit | Json]) -> list[RunEdit]:
    try:
        return TypeAdapter(list[RunEdit]).validate_python(interventions)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadOption(f"interventions{f'[{where}]' if where else ''} cannot be used: {problem['msg']}.") from None


def _short_forms(run: Run, results: Mapping[str, Any], prompt: str | None, model: object) -> list[RunEdit]:
    for name, text in (("prompt", prompt), ("model", model)):
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise BadOption(f"{name} must be text that is not empty, not {text!r:.80}.")
    edits: list[RunEdit] = []
    for key, value in results.items():
        is_id = len(key) >= _SHORTEST_ID and any(step.span_id.startswith(key) for step in run.steps)
        is_id = is_id and all(step.name != key for step in run.steps)
        edits.append(ReplaceResult(step=key, value=value) if is_id else ReplaceResult(tool=key, value=value))
    edits += [SetPrompt(text=prompt)] if prompt else []
    return [*edits, SetOption(name="model", value=model)] if model else edits
