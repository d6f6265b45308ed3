"""Labels replies with a check, each reply once. A check that costs money runs on the engine like any other sample."""

import contextvars
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from runtape_sdk.analysis.usable import HARMLESS, ReplyScreen
from runtape_sdk.core.awaiting import CALLERS_LOOP
from runtape_sdk.core.checks import Check
from runtape_sdk.core.errors import BadOption, ProviderError
from runtape_sdk.core.evidence import Behaviour, Judging, Rate
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.engine.trial import Attempt, Cost, Trial
from runtape_sdk.executors.judging import Judge
from runtape_sdk.executors.transport import failure_of_call
from runtape_sdk.stats.exact import rate_of

_SHOWN = 3


class Labels:
    """What a check said of each reply in one operation. Features count these labels, and never call the check.

    Replies that differ only in their calls' ids are one reply. A reply whose label could not be had, as when the budget
    ran out, is no outcome. Nor is one of which a judge said neither yes nor no: `screen` finds it unusable.
    """

    def __init__(self, check: Check, engine: Engine | None) -> None:
        """Without an engine, as in a dry run, a check that costs money gives no label."""
        self.check, self._engine = check, engine
        self.judge = check.test if isinstance(check.test, Judge) else None
        self._loop = CALLERS_LOOP.get()  # the engine's threads do not inherit it
        self._known: dict[str, bool | None] = {}
        self._sightings: dict[str, dict[int, Reply]] = {}  # by identity, since a caller may bring a sample twice

    def on(self, engine: Engine | None) -> Self:
        """Pays for further labels on another engine."""
        self._engine = engine
        return self

    def __call__(self, reply: Reply) -> bool:
        """Says whether the check is true of the reply. Raises Stopped if it cannot be asked."""
        if (label := self.of(reply)) is None and reply not in self:
            raise Stopped
        return bool(label)

    def __contains__(self, reply: Reply) -> bool:
        return _content(reply) in self._known

    def __str__(self) -> str:
        return self.check.description

    def of(self, reply: Reply) -> bool | None:
        if (key := _content(reply)) not in self._known:
            self._score({key: reply})
        return self._known.get(key)

    def labelled(self, replies: Iterable[Reply]) -> list[Reply]:
        """Labels samples, side by side if that takes requests, and gives those that the check was asked about."""
        keyed = [(_content(reply), reply) for reply in replies]
        for key, reply in keyed if self.judge else ():
            self._sightings.setdefault(key, {})[id(reply)] = reply
        self._score({key: reply for key, reply in keyed if key not in self._known})
        return [reply for key, reply in keyed if key in self._known]

    def screen(self, recorded: Reply | None) -> ReplyScreen:
        """Gives what tells the unusable replies to a recorded request from those that count."""
        return ReplyScreen(self.of, self.check.tool, recorded)

    def rate(self, replies: Sequence[Reply]) -> Rate:
        return rate_of(sum(map(self, replies)), len(replies))

    def try_on(self, reply: Reply | None) -> None:
        """Refuses a check that answers in text, or whose model is out of reach, before any rerun is paid for."""
        try:
            is_unasked = reply and self.of(reply) is None and reply not in self
        except BadOption as error:
            if error.__cause__ is None:
                raise
            return  # it may be meant only for replies that are unlike this one
        if is_unasked and self._engine and (failure := self._engine.last_error) and not failure.transient:
            advice = f" {self.judge.advice(failure)}" if self.judge else ""
            raise ProviderError(f"The check ({self.check}) could not ask its model. {failure}{advice}", failure.status)

    def judge_all(self, replies: Iterable[Reply], doubted: bool | None = None) -> None:
        """Has the judge, if there is one, label replies that are no samples, and asks again where it says `doubted`."""
        if self.judge:
            self._known |= self.judge.settle(self._engine, {_content(reply): reply for reply in replies}, doubted)

    def require_bad(self, recorded: Reply | None) -> None:
        """Like `try_on`, and refuses a judge that does not find the recorded reply bad."""
        self.try_on(recorded)
        if not (self.judge and self._engine and recorded):
            return
        if recorded in self and not self(recorded):
            self.judge_all([recorded], doubted=False)  # the user takes it for bad, so a no may well be a slip
        if (label := self._known.get(_content(recorded))) or self._engine.stopped:
            return
        if recorded not in self:
            raise ProviderError(f"The check ({self.check}) could not ask its model. {self._engine.last_error}")
        said = "no" if label is False else "neither yes nor no"
        raise BadOption(
            f"The judge ({self.judge.model}) answered {said} when asked whether {self.judge.claim.text!r} is true of "
            f"the recorded reply, {recorded}. So nothing else was paid for. Say what the bad reply does, in a sentence "
            "that needs no other context, or name a stronger judge with model= (--judge-model)."
        )

    def judge_never_says_no(self) -> bool:
        """Whether a judge has said no of no reply. Before that is concluded, it is asked about a harmless one."""
        if not (self.judge and self._sightings) or False in self._known.values():
            return False
        self.judge_all([HARMLESS])
        return self._known.get(_content(HARMLESS)) is not False

    def warnings(self) -> list[str]:
        """Warns of a judge that says yes to anything, as small models do. To it, no removal ever helps."""
        if not (self.judge and self.judge_never_says_no()):
            return []
        also = f', nor of "{HARMLESS.text}"' if HARMLESS in self else ""
        return [
            f"The judge ({self.judge.model}) did not say no of any reply{also}. Read those that are shown. If it says "
            "yes to anything, this result is void: name a stronger judge with model= (--judge-model)."
        ]

    def ask(self, reply: Reply) -> bool:
        """Calls the check itself. An async one runs on the loop that awaits the operation, if one does."""
        context = contextvars.copy_context()
        context.run(CALLERS_LOOP.set, self._loop)
        return context.run(self.check, reply)

    def _score(self, replies: dict[str, Reply]) -> None:
        if self.judge:
            self.judge_all(replies.values(), self.judge.doubted)
        elif self.check.cost is None:
            self._known |= {key: self.ask(reply) for key, reply in replies.items()}
        elif self._engine and replies:
            try:
                found = self._engine.sample([(_Labelling(self, reply), 1) for reply in replies.values()], "labels")
            except Stopped:
                return
            self._known |= {key: labels[0] for key, labels in zip(replies, found, strict=True) if labels}


def judging_of(*operation: Labels | None) -> Judging | None:
    """Sums up what the judge of one check said of an operation's samples. None if it judged none."""
    judged = [(labels, labels.judge) for labels in operation if labels and labels.judge]
    counts, found = Counter[str](), dict[str, tuple[Reply, bool | None, bool]]()
    for labels, judge in judged:
        for key, samples in labels._sightings.items():
            if key in labels._known:
                counts[key] += len(samples)
                found[key] = (reply := next(iter(samples.values()))), labels._known[key], judge.is_split_on(reply)
    if not found:
        return None

    def side(label: bool | None) -> tuple[Behaviour, ...]:
        commonest = [(found[key][0], count) for key, count in counts.most_common() if found[key][1] is label]
        return tuple(Behaviour(reply=reply, count=count) for reply, count in commonest[:_SHOWN])

    return Judging(
        claim=judged[0][1].claim.text,
        model=", ".join(dict.fromkeys(judge.model for _, judge in judged)),
        yes=side(True),
        no=side(False),
        neither=side(None),
        distinct=len(found),
        split=sum(is_split for _, _, is_split in found.values()),
    )


class _Labelling(Trial[bool]):
    """One call of a check that costs money."""

    unit = "samples"

    def __init__(self, labels: Labels, reply: Reply) -> None:
        self._labels, self._reply = labels, reply

    @property
    def key(self) -> str | None:
        # A function's name and code do not say what it would answer, so only its owner can vouch for a cache.
        identity = getattr(self._labels.check.test, "cache_key", None)
        return json.dumps([identity, _content(self._reply)]) if isinstance(identity, str) else None

    def estimate(self, count: int) -> Cost:
        return Cost(money=self._labels.check.cost)

    def attempt(self, count: int) -> Attempt[bool]:
        try:
            return Attempt([self._labels.ask(self._reply)], self.estimate(1))
        except BadOption as error:
            if error.__cause__ and (failure := failure_of_call(f"The check ({self._labels})", error.__cause__)):
                raise failure from error.__cause__
            raise


def _content(reply: Reply) -> str:
    calls = [(call.name, call.arguments, call.malformed) for call in reply.calls]
    return hashlib.sha256(json.dumps([reply.text, calls, reply.finish_reason], default=repr).encode()).hexdigest()
