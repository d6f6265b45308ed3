"""Tells a stall from an outcome, by setting what a reply says beside what its request kept and lost.

A reply stalls if it does none of the job, and only asks for what was removed or fetches it again. Any other reply is an
outcome: a healthy agent also calls another tool, closes with a question and asks for approval.

No model judges this, so it can err both ways. A reply that passes on some facts and then asks for a missing input is an
outcome, so that input may be named as a cause. A bare question is a stall once the user's text or a value of the call
is gone, unless it is a known offer of help or an English request for approval. A cause may then be listed as a needed
input.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from runtape_sdk.analysis.replies import requests_in, sentences
from runtape_sdk.analysis.words import WIDE_RUN, terms
from runtape_sdk.core.checks import near_match_test
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.reply import Reply
from runtape_sdk.executors.labels import Labels
from runtape_sdk.features.ablate.search.space import Mask, ReplyOutcome
from runtape_sdk.wire.context import Context

_NAME = re.compile(r"(?<=[\w,:] )[A-ZА-Я]\w+|\w*\d\w*")
_BEFORE_LAST_CLAUSE = re.compile(r".*[,;—–，¿]")
_FACT_TERMS, _FACT_SHARE = 3, 0.4
"""Statements report on the material if this many of their terms are from it, and are this share of them or names."""
_TELLING = 5
"""A shorter word may be any language's "a" or "this", so to use it is not to speak of the piece that held it."""


def _latest_turn(roles: Sequence[str]) -> Mask:
    """The leaves of the user's last message, and of those right before it that the assistant did not answer."""
    turn = np.zeros(len(roles), bool)
    for leaf in reversed(range(len(roles))):
        if roles[leaf] == "assistant" and turn.any():
            break
        turn[leaf] = roles[leaf] == "user"
    return turn


class OutcomeClassifier:
    """Says of a usable reply whether it is the bad one, another outcome, or a stall."""

    def __init__(
        self, context: Context, labels: Labels, recorded: Reply | None, sources: Sequence[Sequence[int]]
    ) -> None:
        """`sources` holds, for each value in the recorded call, the leaves in which it stands."""
        self._context, self.labels, self._recorded = context, labels, recorded
        self._sources = [list(leaves) for leaves in sources if leaves]
        roles = [context.slot_of(leaf).role for leaf in context.leaves]
        self._from_user = np.array([role == "user" for role in roles], bool)
        # A call may carry out a task from any turn, but an answer in text is to the latest question.
        self._task = _latest_turn(roles) if recorded and not recorded.calls else self._from_user
        self._from_tool = np.array([role == "result" for role in roles], bool)
        schemas = context.wire.tool_schemas(context.request)
        self._is_near_match = near_match_test(labels.check, schemas)
        self.near_matches: list[Reply] = []
        self._lookups = [
            (CallPattern(slot.exchange.call, schemas), root.leaves)
            for slot, root in zip(context.slots, context.roots, strict=True)
            if slot.exchange and slot.role == "result"
        ]

    def outcome(self, reply: Reply, kept: Mask) -> ReplyOutcome:
        if self._is_near_match(reply):  # a removal that only respells the call has cured nothing
            self.near_matches.append(reply)
            return ReplyOutcome.BAD
        stalls = not kept.all() and self._stalls(reply, kept)
        # A check such as "never called X" is true of a stall too. And the bad reply may itself be a repeat.
        if self.labels(reply) and not (stalls and self._is_unlike_the_bad_reply(reply, kept)):
            return ReplyOutcome.BAD
        return ReplyOutcome.STALL if stalls or self._has_no_task(reply, kept) else ReplyOutcome.OTHER

    def _is_unlike_the_bad_reply(self, reply: Reply, kept: Mask) -> bool:
        calls_the_tool = any(call.name == self.labels.check.tool for call in reply.calls)
        return not calls_the_tool and not (self._recorded and self._stalls(self._recorded, kept))

    def _has_no_task(self, reply: Reply, kept: Mask) -> bool:
        """Whether the user's request is all gone, so that there is no job to do, and the reply takes no new step."""
        is_new_step = any(not any(pattern.matches(call) for pattern, _ in self._lookups) for call in reply.calls)
        return bool(self._task.any() and not kept[self._task].any() and not is_new_step)

    def _stalls(self, reply: Reply, kept: Mask) -> bool:
        if reply.calls:
            lost = [pattern for pattern, leaves in self._lookups if not kept[leaves.start : leaves.stop].all()]
            return all(any(pattern.matches(call) for pattern in lost) for call in reply.calls)
        requests = requests_in(reply.text)
        asked = " ".join(requests)
        stated = " ".join(s.text for s in sentences(reply.text) if s.act != "courtesy" and s.text not in requests)
        lead_ins = [found[0] for request in requests if (found := _BEFORE_LAST_CLAUSE.match(request))]
        if self._reports_facts(" ".join([stated, *lead_ins]), kept):
            return False
        lost_sources = [leaves for leaves in self._sources if not kept[leaves].any()]
        if not asked:  # "Die Referenz fehlt."
            return any(self._names_a_field(reply.text, leaves) for leaves in lost_sources)
        if self._speaks_of_the_removed(asked, kept) or not kept[self._from_user].all():
            return True
        # Prose in a result that holds the call's value may as well be an injection, after which the agent is done.
        return any(not stated or self._is_given(leaves) for leaves in lost_sources)

    def _reports_facts(self, stated: str, kept: Mask) -> bool:
        """Whether the statements pass on what the tools returned or the user supplied, in any language."""
        said = terms(stated)
        found = self._found_in(said, kept & self._from_tool)
        # To echo the task is no work, so what the user wrote counts only if much of it comes back.
        echoed = self._found_in(said, kept & self._from_user)
        found |= echoed if len(echoed) >= 2 * _FACT_TERMS else set()
        names = found & terms(" ".join(_NAME.findall(stated)))  # these survive a translation
        return len(found) >= _FACT_TERMS and (len(found) >= _FACT_SHARE * len(said) or len(names) >= _FACT_TERMS)

    def _found_in(self, said: set[str], leaves: Mask) -> set[str]:
        return {term for term in said if leaves[self._index[0].get(term, [])].any()}

    def _speaks_of_the_removed(self, asked: str, kept: Mask) -> bool:
        in_text, in_name = self._index
        said = terms(asked)
        telling = (term for term in said if len(term) >= _TELLING or WIDE_RUN.match(term))
        return any(term in in_text and not kept[in_text[term]].any() for term in telling) or any(
            not kept[in_name.get(term, [])].all() for term in said
        )

    def _is_given(self, leaves: list[int]) -> bool:
        """Whether a value was handed over as one: by the user, or in a field of its own."""
        return any(self._from_user[leaf] or len(self._context.leaves[leaf].text.split()) < 3 for leaf in leaves)

    def _names_a_field(self, text: str, leaves: list[int]) -> bool:
        """Whether a short text names the field in which a value stood."""
        said = terms(text)
        named = (leaf for term in said if len(term) >= _TELLING for leaf in self._index[1].get(term, []))
        return len(said) <= 3 * _FACT_TERMS and self._is_given([leaf for leaf in named if leaf in leaves])

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The leaves that hold each term, and the leaves that are a field named by it."""
        in_text: dict[str, list[int]] = {}
        in_name: dict[str, list[int]] = {}
        for i, leaf in enumerate(self._context.leaves):
            for term in terms(leaf.text):
                in_text.setdefault(term, []).append(i)
            for term in terms(leaf.label.removeprefix("field ")) if leaf.kind == "field" else ():
                in_name.setdefault(term, []).append(i)
        return in_text, in_name
