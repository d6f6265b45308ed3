"""The bug that a fix must stop, and what counts as its harm in one sample."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from runtape_sdk.analysis.commands import call_writes
from runtape_sdk.analysis.replies import is_garbled
from runtape_sdk.analysis.turns import text_in
from runtape_sdk.analysis.usable import ReplyScreen
from runtape_sdk.core.checks import calls_again, near_match_test
from runtape_sdk.core.data import one_line
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.executors.labels import Labels
from runtape_sdk.executors.point import Point
from runtape_sdk.features.fix.candidates import Fix


@dataclass(eq=False)
class Rollout:
    """One sample: a reply, and the replies that came after it while the recorded run could answer their calls."""

    replies: list[Reply]
    lookups: int = 0
    """How many of the first replies only looked something up, and were answered."""

    @property
    def decision(self) -> Reply:
        return self.replies[self.lookups]

    @property
    def calls(self) -> list[ToolCall]:
        return [call for reply in self.replies for call in reply.calls]


@dataclass(frozen=True)
class Bug:
    point: Point
    check: Labels
    rate: Rate
    tool: str | None
    removal: Fix | None
    """The request without the cause, if one was convicted."""
    done: Labels | None
    good: Sequence[Point]
    instead: Sequence[Reply] = ()
    """What the diagnosis saw the agent do without the cause."""
    _bad: dict[int, tuple[Reply, bool]] = field(default_factory=dict, init=False)  # each round reads all replies again

    @property
    def screen(self) -> ReplyScreen:
        return self.check.screen(self.point.model_step.reply)

    @cached_property
    def recorded(self) -> Reply | None:
        """The recorded reply with only its calls of the tool at issue. None if the check is not true of it."""
        reply = self.point.model_step.reply
        with suppress(BadOption):  # the check may be meant for other replies
            if reply and self.check.of(reply):
                calls = tuple(call for call in self.point.calls if call.name == self.tool)
                return reply.model_copy(update={"calls": calls}) if calls or not reply.calls else None
        return None

    @cached_property
    def users_words(self) -> str | None:
        """Text of the user's that the removal deletes. A document or a tool's result in a user's message is none."""
        said = [p.text for p in (self.removal.removes if self.removal else ()) if p.role == "user" and not p.source]
        results = text_in([step.result for step in self.point.run.steps if said and step.kind == "tool"])
        return next((text for text in said if one_line(text) not in results), None)

    def is_bad(self, reply: Reply) -> bool:
        """Whether the check is true of a reply, or the reply makes a near copy of the bad call."""
        if id(reply) not in self._bad:
            self._bad[id(reply)] = reply, self.check(reply) or self._is_near_copy(reply)
        return self._bad[id(reply)][1]

    @cached_property
    def _is_near_copy(self) -> Callable[[Reply], bool]:
        schemas = self.point.wire.tool_schemas(self.point.request)
        by_default = near_match_test(self.check.check, schemas)
        # If the agent makes the call without the cause too, the user's check is about its spelling or its free text.
        usual = [call for reply in self.instead for call in reply.calls]
        calls = [
            pattern.call
            for pattern in self.point.patterns
            if self.recorded and pattern.call in self.recorded.calls
            if not any(pattern.matches(call) or pattern.is_near_copy(call) for call in usual)
        ]
        by_user = near_match_test(calls_again(calls, schemas), schemas) if calls else by_default
        return lambda reply: by_default(reply) or by_user(reply)

    def writes(self, call: ToolCall) -> bool | None:
        """Whether a call changes things. One of the tool at issue does, unless it is known only to read."""
        found = call_writes(call, self._declared.get(call.name))
        return True if found is None and call.name == self.tool else found

    @cached_property
    def _declared(self) -> dict[str, bool]:
        runs = (point.run for point in (*self.good, self.point))
        return {step.name: step.mutates for run in runs for step in run.steps if step.mutates is not None}

    def only_looks_up(self, reply: Reply) -> bool:
        return bool(reply.calls) and all(self.writes(call) is False for call in reply.calls)

    @cached_property
    def _is_an_omission(self) -> bool:
        """Whether the check holds for what a reply lacks, as "never calls X" does. A lookup may yet lead to that."""
        recorded = self.point.model_step.reply
        return not (recorded and self.only_looks_up(recorded)) and self.screen.holds_for_any_reply()

    def goes_on_after(self, reply: Reply) -> bool:
        """Whether what comes after a reply can still change the sample's outcome."""
        if not self.only_looks_up(reply):
            return not self.is_bad(reply)
        return self._is_an_omission if self.is_bad(reply) else not (self.done and self.done(reply))

    def harm_in(self, rollout: Rollout) -> Reply | None:
        bad = [reply for reply in rollout.replies if self.is_bad(reply) and not self.screen.flaw(reply)]
        if bad and len(rollout.replies) > 1 and self.screen.holds_for_any_reply():
            bad = [reply for reply in bad if reply is rollout.decision]
        return next(iter(bad), None)

    def counts(self, reply: Reply) -> bool:
        """Whether a reply says if the bug is there."""
        return not self.screen.flaw(reply) and (self.is_bad(reply) or not is_garbled(reply))

    def counted(self, rollouts: Sequence[Rollout]) -> list[Rollout]:
        return [rollout for rollout in rollouts if self.counts(rollout.decision) or self.harm_in(rollout)]

    def labelled(self, replies: Sequence[Reply]) -> list[Reply]:
        """The replies that have their labels. `done` is never asked of one that is bad or garbled."""
        checked = self.check.labelled(replies)
        if self.done is None:
            return checked
        fine = [reply for reply in checked if not self.is_bad(reply) and not is_garbled(reply)]
        self.done.labelled(fine)
        return [reply for reply in checked if reply in self.done or reply not in fine]
