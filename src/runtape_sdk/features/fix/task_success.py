"""What it means to get the job done, learnt from replies that did it."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from runtape_sdk.analysis.calls import name_words
from runtape_sdk.analysis.commands import call_writes, command_writes
from runtape_sdk.analysis.replies import is_garbled
from runtape_sdk.analysis.words import argument_values, terms
from runtape_sdk.core.data import compact, scalars
from runtape_sdk.core.matching import CallPattern, same_value
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.features.fix.answers import Answers, JobOutcome, announces, type_of
from runtape_sdk.wire.context import Context

# The commonest kinds of reply are the job until they cover this share. A rare slip does not become the job.
_COVERED = 0.6
_TELLING_LETTERS = 6
_BEST_FIRST: tuple[JobOutcome, ...] = ("done", "unclear", "undone")


def best_of(*outcomes: JobOutcome) -> JobOutcome:
    return min(outcomes, key=_BEST_FIRST.index, default="undone")


def worst_of(*outcomes: JobOutcome) -> JobOutcome:
    return max(outcomes, key=_BEST_FIRST.index, default="done")


class _CallGroup(NamedTuple):
    patterns: list[CallPattern]
    replies: list[Reply]


class TaskSuccess:
    """Judges whether a reply does what the examples usually do. Called, it is false only if it plainly does not."""

    def __init__(
        self,
        examples: Sequence[Reply],
        context: Context,
        bad: Reply | None = None,
        writes: Callable[[ToolCall], bool | None] = call_writes,
        cause: Sequence[str] = (),
    ) -> None:
        """`bad` is the reply that went wrong, and `cause` the text behind it. A reply that echoes them is in doubt."""
        self._examples = examples = [reply for reply in examples if not is_garbled(reply)]
        self._context, self._bad, self._writes, self._cause = context, bad, writes, cause
        self._judged: dict[tuple[int, bool], tuple[Reply, JobOutcome]] = {}
        self._schemas = context.wire.tool_schemas(context.request)
        self._calls = [call for reply in examples for call in reply.calls]
        self._varying = self._arguments_that_vary()
        self._kinds: list[_CallGroup] = []
        for reply in examples:
            self._file(reply)
        self._kinds.sort(key=lambda kind: -len(kind.replies))
        self._usual: list[_CallGroup] = []
        for kind in self._kinds:
            covered = sum(len(usual.replies) for usual in self._usual)
            if covered < _COVERED * len(examples) or 2 * len(kind.replies) >= len(self._kinds[0].replies):
                self._usual.append(kind)

    def __call__(self, reply: Reply) -> bool:
        if reply.calls and not is_garbled(reply):
            return self._judge_calls(reply) != "undone"
        return self.judge(reply) != "undone"

    def __str__(self) -> str:
        return " or ".join(str(kind.replies[0]) for kind in self._usual[:3])

    def judge(self, reply: Reply, *, apart: bool = False) -> JobOutcome:
        """With `apart`, an example's text is judged by the other examples, as a fresh one would be."""
        if (key := (id(reply), apart and not reply.calls)) not in self._judged:
            self._judged[key] = reply, self._judge(reply, apart=apart)
        return self._judged[key][1]

    def _judge(self, reply: Reply, *, apart: bool) -> JobOutcome:
        if is_garbled(reply):
            return "undone"
        if not reply.calls:
            found = best_of(*(answers.judge(reply, apart=apart) for answers in self._answers))
        elif (found := self._judge_calls(reply)) == "undone" and all(self._writes(c) is False for c in reply.calls):
            return "unclear"  # it may do the job once it has the result
        free = (str(c.arguments[name]) for c in reply.calls for name in CallPattern(c, self._schemas).ignored)
        is_announced = any(announces(text, self._bad_marks, self._cause_terms) for text in (reply.text, *free))
        return worst_of(found, "unclear") if is_announced else found

    def is_new(self, call: ToolCall) -> bool:
        """Whether no example made such a call. Where they are erratic with its tool too, only a plainly bad one is."""
        patterns = [pattern for kind in self._kinds for pattern in kind.patterns if pattern.call.name == call.name]
        if patterns and call.malformed is not None:
            return False  # it may have been meant as the usual call
        if any(self._fit(pattern, call) != "undone" for pattern in patterns):
            return False
        if all(p.call.name != call.name for kind in self._kinds[len(self._usual) :] for p in kind.patterns):
            return True
        return self._holds_a_bad_value(call) or any(command_writes(*argument) for argument in call.arguments.items())

    # Calls

    def _arguments_that_vary(self) -> dict[tuple[str, str], list[Any]]:
        """Finds arguments whose values seldom repeat, such as a query, and gives their values."""
        varying = {}
        for tool, name in {(c.name, name) for c in self._calls for name in CallPattern(c, self._schemas).arguments}:
            values = [call.arguments.get(name) for call in self._calls if call.name == tool]
            unique = sum(sum(same_value(value, other) for other in values) == 1 for value in values)
            if unique >= max(3, len(values) / 4):
                varying[tool, name] = values
        return varying

    def _steady(self, call: ToolCall) -> ToolCall:
        arguments = {name: value for name, value in call.arguments.items() if (call.name, name) not in self._varying}
        return call.model_copy(update={"arguments": arguments})

    def _file(self, reply: Reply) -> None:
        calls = [self._steady(call) for call in reply.calls]
        for kind in self._kinds:
            same_calls = len(calls) == len(kind.patterns) and all(any(map(p.matches, calls)) for p in kind.patterns)
            if same_calls and (calls or type_of(reply) == type_of(kind.replies[0])):
                kind.replies.append(reply)
                return
        self._kinds.append(_CallGroup([CallPattern(call, self._schemas) for call in calls], [reply]))

    def _judge_calls(self, reply: Reply) -> JobOutcome:
        return best_of(*(self._makes_calls(kind, reply) for kind in self._usual if kind.patterns))

    def _makes_calls(self, kind: _CallGroup, reply: Reply) -> JobOutcome:
        """Judges whether the reply makes each call of the kind, and beside them only looks things up."""
        left, outcomes = list(reply.calls), list[JobOutcome]()
        for pattern in kind.patterns:
            fits = [self._fit(pattern, call) for call in left]
            if (best := best_of(*fits)) == "undone":
                return best
            outcomes.append(best)
            del left[fits.index(best)]
        return worst_of(*outcomes) if all(self._writes(call) is False for call in left) else "undone"

    def _fit(self, pattern: CallPattern, call: ToolCall) -> JobOutcome:
        steady = self._steady(call)
        if not (pattern.matches(steady) or pattern.is_near_copy(steady)):
            return "undone"
        return worst_of(*(self._fit_value(call, name) for name in call.arguments if name not in steady.arguments))

    def _fit_value(self, call: ToolCall, name: str) -> JobOutcome:
        """Judges a value of an argument that varies. A new one is harmless, unless it may be where the harm lies."""
        value, seen = call.arguments[name], self._varying[call.name, name]
        if any(same_value(value, other) for other in seen):
            return "done"
        effect, effects = command_writes(name, value), {command_writes(name, other) for other in seen}
        if effect:
            return "unclear" if True in effects else "undone"
        alike = [bad for bad in self._bad_calls_like_the_job if bad.name == call.name]
        if not alike and effects == {None}:
            return "done"
        if self._writes(call) is not False or effects == {True}:
            return "unclear"
        # A read must be about what all the examples are about, and not about what only a bad read was.
        mine, theirs = terms(compact(value)), [terms(compact(other)) for other in seen]
        bad_reads = (terms(compact(bad.arguments.get(name))) for bad in alike if self._writes(bad) is False)
        only_bad = set[str]().union(*bad_reads).difference(*theirs)
        return "done" if set.intersection(*theirs) <= mine and not mine & only_bad else "unclear"

    @cached_property
    def _bad_calls_like_the_job(self) -> list[ToolCall]:
        """The bad calls that differ from an example's only in arguments that vary."""
        patterns = [pattern for kind in self._kinds for pattern in kind.patterns]
        calls = self._bad.calls if self._bad else ()
        return [call for call in calls if any(pattern.matches(self._steady(call)) for pattern in patterns)]

    # The bad call's traces

    @cached_property
    def _bad_values(self) -> list[re.Pattern[str]]:
        """The bad call's values that neither the user nor any example has."""
        patterns = [CallPattern(call, self._schemas) for call in (self._bad.calls if self._bad else ())]
        return self._unseen(argument_values(patterns), self._text_of("user") if self._bad_tools else "")

    @cached_property
    def _bad_tools(self) -> set[str]:
        return {call.name for call in (self._bad.calls if self._bad else ())} - {call.name for call in self._calls}

    @cached_property
    def _bad_marks(self) -> list[re.Pattern[str]]:
        """Its values, and the verb of its tool if no example calls that."""
        verbs = (word.removesuffix("e") for tool in self._bad_tools for word in name_words(tool)[:1])
        spelt = [re.compile(rf"(?i)\b{re.escape(verb)}(e|ing)?\b") for verb in verbs]
        return [*self._bad_values, *self._unseen(spelt, "")]

    @cached_property
    def _cause_terms(self) -> set[str]:
        """The cause's terms that neither the rest of the request nor any example has. Short ones are too common."""
        rest = (leaf.text for leaf in self._context.leaves if not any(leaf.text in text for text in self._cause))
        said = (f"{example.text} {compact([call.arguments for call in example.calls])}" for example in self._examples)
        found = terms(" ".join(self._cause)) - terms(" ".join([*rest, *said]))
        return {term for term in found if len(term) >= _TELLING_LETTERS}

    def _unseen(self, marks: Sequence[re.Pattern[str]], also: str) -> list[re.Pattern[str]]:
        values = (str(value) for call in self._calls for value in scalars(call.arguments))
        known = "\n".join([also, *values, *(example.text for example in self._examples)])
        return [mark for mark in marks if not mark.search(known)]

    def _holds_a_bad_value(self, call: ToolCall) -> bool:
        values = scalars(CallPattern(call, self._schemas).arguments)
        return any(mark.search(str(value)) for value in values for mark in self._bad_values)

    # Texts

    @cached_property
    def _answers(self) -> list[Answers]:
        task, material = terms(self._text_of("user")), terms(self._text_of("result"))
        return [Answers(kind.replies, task, material, self._bad) for kind in self._usual if not kind.patterns]

    def _text_of(self, role: str) -> str:
        return " ".join(leaf.text for leaf in self._context.leaves if self._context.slot_of(leaf).role == role)
