"""Runs a regression test: builds the request, samples it, and counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runtape_sdk.ablation.settings import sampling_settings
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import Check, as_check
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resend, Resender
from runtape_sdk.engine.sampling import raise_if_refused
from runtape_sdk.fixes.case import Case
from runtape_sdk.fixes.changes import as_edits, without
from runtape_sdk.fixes.job import Job
from runtape_sdk.fixes.manner import is_garbled
from runtape_sdk.fixes.rebuild import todays_call
from runtape_sdk.fixes.session import Session

_ROUND = 16


class CouldNotTell(RuntapeError):
    """The test could not be carried out. This is neither a pass nor a regression."""


class Offline(Exception):
    """Live requests are needed, and forbidden."""


class Reruns(Frozen):
    samples: int
    bad: int
    undone: int
    """Replies that are not bad, and do not get the job done either."""
    bill: Bill
    summary: str

    def __str__(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        return f"Reruns(samples={self.samples}, bad={self.bad}, undone={self.undone})"


def request_point(case: Case, agent: Callable[..., Any] | None, *, offline: bool) -> Point:
    run = case.run()
    return Point(run, run.steps[-1]) if agent is None else todays_call(run, agent, offline=offline)


@dataclass(frozen=True)
class Retest:
    case: Case
    session: Session
    check: Any
    done: Any
    model: Any
    base_url: str | None
    allow_hosted_tools: bool

    def sample(self, point: Point, count: int, stop_above: int | None, concurrency: int, *, from_agent: bool) -> Reruns:
        case, session = self.case, self.session
        if not session.reuse and session.left.samples is not None and session.left.samples < count:
            raise CouldNotTell(f"It needs {count} samples, and --runtape-budget has {session.left.samples} left.")
        base_url = self.base_url if self.model is None else None
        with (
            Resender(
                point, model=self.model, base_url=base_url, allow_hosted_tools=self.allow_hosted_tools
            ) as resender,
            Engine(
                Budget(samples=0) if session.offline else session.left, concurrency=concurrency, cache=session.reuse
            ) as engine,
        ):
            context = resender.context
            if self.check is not None:
                check = as_check(self.check)
            elif case.check:
                check = case.check.build(context.wire.tool_schemas(context.request))
            else:
                raise BadOption("The data file holds no check, so the test must name one with check=.")
            cleaned = without(context, case.fix.removes) if from_agent else context.request
            trial = resender.trial([*as_edits(context.request, cleaned), *sampling_settings(cleaned, case.temperature)])
            try:
                replies = self._draw(engine, resender, trial, check, count, stop_above)
            finally:
                session.pay(engine.bill)
        job = Job(case.examples, context) if self.done is None else as_check(self.done)
        bad = list(filter(check, replies))
        undone = [reply for reply in replies if not check(reply) and not job(reply)]
        source = "today's agent" if from_agent else "the recording, with the fix applied"
        lines = [
            f"{len(bad)} of {len(replies)} replies of {resender.model} were bad ({check}).",
            *([f"Such as: {bad[0]}"] if bad else []),
            *([f"{len(undone)} did not do the job, such as: {undone[0]}"] if undone else []),
            f"When the test was written: {case.without_fix} without the fix, {case.with_fix} with it.",
            f"The request came from {source}. The fix was {case.fix.name}. {case.fix.how}\n{case.fix.text}",
        ]
        summary = "\n".join(lines)
        return Reruns(samples=len(replies), bad=len(bad), undone=len(undone), bill=engine.bill, summary=summary)

    def _draw(
        self, engine: Engine, resender: Resender, trial: Resend, check: Check, count: int, stop_above: int | None
    ) -> list[Reply]:
        """The test is sized for `count` replies that could have shown the bug, so garbled ones do not count."""
        replies: list[Reply] = []
        garbled = 0
        while True:
            wanted = min(_ROUND, count - len(replies))
            (drawn,) = engine.sample([(trial, wanted)], "regression")
            if engine.stopped is StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            usable = [reply for reply in drawn if check(reply) or not is_garbled(reply)]
            replies += usable
            garbled += len(drawn) - len(usable)
            if len(replies) >= count or (stop_above is not None and sum(map(check, replies)) > stop_above):
                return replies
            if len(drawn) < wanted or engine.stopped:
                raise self._unfinished(engine, resender, len(replies), count)
            if garbled >= count:
                raise CouldNotTell(
                    f"{garbled} of {garbled + len(replies)} replies of {resender.model} were empty or had malformed "
                    "arguments, or were cut short. Check the provider, and the request's limit on tokens."
                )

    def _unfinished(self, engine: Engine, resender: Resender, got: int, count: int) -> Exception:
        if engine.stopped is StopReason.BUDGET:
            return (
                Offline() if self.session.offline else CouldNotTell(f"The budget ran out at {got} of {count} samples.")
            )
        raise_if_refused(engine, resender)
        return CouldNotTell(f"The provider stopped answering at {got} of {count} samples. {engine.last_error}")
