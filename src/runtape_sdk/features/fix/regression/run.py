"""Samples the request of a regression test, and counts the bad replies."""

from dataclasses import dataclass
from typing import Any

from runtape_sdk.analysis.replies import is_garbled
from runtape_sdk.core.budget import Bill, Budget, StopReason
from runtape_sdk.core.checks import as_check, judged
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.judging import with_judge
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resend, Resender, Resending
from runtape_sdk.executors.sampling import raise_if_refused
from runtape_sdk.features.ablate.options import sampling_settings
from runtape_sdk.features.fix.regression.data_file import Judged, RegressionData, StoredCheck
from runtape_sdk.features.fix.regression.session import Session
from runtape_sdk.features.fix.task_success import TaskSuccess

_ROUND = 16


class CouldNotTell(RuntapeError):
    """The test could not be carried out. This is neither a pass nor a regression."""


class Offline(Exception):
    """Live requests are needed, and forbidden."""


class Reruns(Frozen):
    """The counts of one regression test, with a `summary` in words."""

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


@dataclass(frozen=True)
class Retest:
    case: RegressionData
    session: Session
    check: Any
    done: Any
    resending: Resending
    check_judge: Any = None
    done_judge: Any = None
    """For a stored check that is judged: the judge's address, or the function that it is."""

    def sample(self, point: Point, count: int, stop_above: int | None, *, from_agent: bool) -> Reruns:
        case, session = self.case, self.session
        if not session.reuse and session.left.samples is not None and session.left.samples < count:
            raise CouldNotTell(f"It needs {count} samples, and --runtape-budget has {session.left.samples} left.")
        budget = Budget(samples=0) if session.offline else session.left
        with self.resending.resender(point) as resender, self.resending.engine(budget) as engine:
            context = resender.context
            is_bad = self._labels(self.check, case.check, self.check_judge, point, doubted=True)
            done = self._labels(self.done, case.done, self.done_judge, point, doubted=False)
            if is_bad is None:
                raise BadOption("The data file holds no check, so the test must name one with check=.")
            trial = resender.trial(
                sampling_settings(resender.wire, context.request, case.temperature),
                again=count > _ROUND,
            )
            try:
                for labels in filter(None, (is_bad, done)):
                    labels.on(engine).try_on(None if labels.judge or not case.examples else case.examples[0])
                is_bad.require_bad(case.recorded)
                replies = self._draw(engine, resender, trial, is_bad, count, stop_above)
                fine = [reply for reply in replies if not is_bad(reply)]
                if done and len(done.labelled(fine)) < len(fine):
                    raise self._unfinished(engine, resender, len(replies), count)
                unclear = [reply for reply in fine if done and done.of(reply) is None]
                if 2 * len(unclear) > len(fine):
                    raise CouldNotTell(f"Of {len(unclear)} replies, the judge said neither yes nor no ({done}).")
            finally:
                session.pay(engine.bill)
        job = done or TaskSuccess(case.examples, context)
        bad, undone = (
            list(filter(is_bad, replies)),
            [reply for reply in fine if not job(reply) and reply not in unclear],
        )
        source = "today's agent" if from_agent else "the recording, with the fix applied"
        lines = [
            f"{len(bad)} of {len(replies)} replies of {resender.model} were bad ({is_bad}).",
            *([f"Such as: {bad[0]}"] if bad else []),
            *([f"{len(undone)} did not do the job, such as: {undone[0]}"] if undone else []),
            f"When the test was written: {case.without_fix} without the fix, {case.with_fix} with it.",
            f"The request came from {source}. The fix was {case.fix.name}. {case.fix.how}\n{case.fix.text}",
        ]
        summary = "\n".join(lines)
        return Reruns(samples=len(replies), bad=len(bad), undone=len(undone), bill=engine.bill, summary=summary)

    def _labels(self, given: Any, stored: StoredCheck | None, judge: Any, point: Point, doubted: bool) -> Labels | None:
        if given is not None:
            check = as_check(given)
        elif isinstance(stored, Judged) and judge is not None:
            model, base_url = (stored.model, judge) if isinstance(judge, str) else (judge, None)
            check = judged(stored.claim, model=model, base_url=base_url)
        elif stored:
            check = stored.build(point.wire.tool_schemas(point.request))
        else:
            return None
        return Labels(with_judge(check, point, self.resending, doubted), None)

    def _draw(
        self, engine: Engine, resender: Resender, trial: Resend, check: Labels, count: int, stop_above: int | None
    ) -> list[Reply]:
        """Draws `count` replies that could have shown the bug. The test is sized for those, not for garbled ones."""
        replies: list[Reply] = []
        garbled = 0
        while True:
            wanted = min(_ROUND, count - len(replies))
            drawn = [] if engine.stopped else check.labelled(engine.sample([(trial, wanted)], "regression")[0])
            if engine.stopped is StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            usable = [reply for reply in drawn if check(reply) or not (is_garbled(reply) or check.of(reply) is None)]
            replies += usable
            garbled += len(drawn) - len(usable)
            if len(replies) >= count or (stop_above is not None and sum(map(check, replies)) > stop_above):
                return replies
            if len(drawn) < wanted or engine.stopped:
                raise self._unfinished(engine, resender, len(replies), count)
            if garbled >= count:
                raise CouldNotTell(
                    f"{garbled} of {garbled + len(replies)} replies of {resender.model} were empty or had malformed "
                    f"arguments, or were cut short{' or not judged' if check.judge else ''}. Check the provider, and "
                    "the request's limit on tokens."
                )

    def _unfinished(self, engine: Engine, resender: Resender, got: int, count: int) -> Exception:
        if engine.stopped is StopReason.BUDGET:
            return (
                Offline() if self.session.offline else CouldNotTell(f"The budget ran out at {got} of {count} samples.")
            )
        raise_if_refused(engine, resender)
        return CouldNotTell(f"The provider stopped answering at {got} of {count} samples. {engine.last_error}")
