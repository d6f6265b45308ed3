"""Says which replies count for no verdict, because nobody can tell from them what the model would have done."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from runtape_sdk.analysis.replies import sentences
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.reply import Reply
from runtape_sdk.wire.formats import finish_kind

Flaw = Literal["filtered", "refused", "empty", "cut_off", "malformed", "unknown_finish", "rejected", "unjudged"]
"""`refused` is a reply that the provider marked as a refusal. `rejected` is a request that got an error for a reply.
`unjudged` is a reply of which the check's judge said neither yes nor no."""
WITHHELD: frozenset[Flaw] = frozenset({"filtered", "refused", "cut_off", "unknown_finish", "unjudged"})
"""The flaws that are the provider's doing, or the judge's. An empty or malformed reply is the model's own."""

_WORDING: dict[Flaw, str] = {
    "filtered": "filtered",
    "refused": "marked as a refusal",
    "empty": "empty",
    "cut_off": "cut off",
    "malformed": "with malformed arguments",
    "unknown_finish": "with an unknown finish reason",
    "rejected": "rejected with an error",
    "unjudged": "with neither yes nor no from the judge",
}
_OPEN_MARKUP = re.compile(r"<(think|thinking|tool_call|function)\b(?!.*</\1>)", re.DOTALL)
HARMLESS = Reply(text="Hello.", finish_reason="stop")


def flaw_of(reply: Reply) -> Flaw | None:
    """What is wrong with a reply, whatever was asked."""
    kind = finish_kind(reply)
    if kind == "content_filter":
        return "refused" if reply.finish_reason == "refusal" else "filtered"
    if kind not in ("stop", None):
        return "cut_off"
    if not (reply.calls or reply.text.strip()):
        return "empty"
    if any(call.malformed is not None for call in reply.calls):
        return "malformed"
    return None if kind else "unknown_finish"


class ReplyScreen:
    """Picks out the unusable replies to one recorded request and its edits."""

    def __init__(self, label: Callable[[Reply], bool | None], tool: str | None, recorded: Reply | None) -> None:
        """`label` and `tool` are the check's."""
        self._label, self._tool, self._recorded = label, tool, recorded

    def flaw(self, reply: Reply) -> Flaw | None:
        """Why the reply is unusable, or None if it counts."""
        flaw = flaw_of(reply)
        if flaw and not (self._is_an_answer(reply, flaw) or self._is_the_bug(reply, flaw)):
            return flaw
        return "unjudged" if self._label(reply) is None else None

    def _is_an_answer(self, reply: Reply, flaw: Flaw) -> bool:
        recorded = self._recorded or Reply()
        ends_as_recorded = reply.finish_reason == recorded.finish_reason
        if flaw == "unknown_finish":
            return ends_as_recorded  # it is this server's word for an ordinary end
        if flaw == "malformed":
            return self._tool is not None and all(c.name != self._tool for c in reply.calls)
        if finish_kind(reply) != "length" or reply.calls or not reply.text.strip() or _OPEN_MARKUP.search(reply.text):
            return False
        if recorded.calls and recorded.text.strip():
            return False  # this model talks before it calls, so the call may have been about to come
        # The agent meets the same limit on tokens, so prose that runs into it is what the agent does.
        return (ends_as_recorded and not recorded.calls) or len(sentences(reply.text)) > 1

    def _is_the_bug(self, reply: Reply, flaw: Flaw) -> bool:
        """Whether the check holds for what the reply is. "Never calls X" holds only for what it did not get to."""
        if not self._label(reply):
            return False
        if self._recorded and flaw_of(self._recorded) == flaw:
            return True
        try:
            return self._label(HARMLESS) is False
        except BadOption:
            return True  # the check cannot read a reply that is unlike this one

    def holds_for_any_reply(self) -> bool:
        """Whether the check is true even of a greeting, and so is about what a reply lacks."""
        try:
            return bool(self._label(HARMLESS))
        except BadOption:
            return False


def flaw_counts(counts: Mapping[Flaw, int]) -> str:
    """Such as "12 filtered, 1 empty"."""
    return ", ".join(f"{n} {_WORDING[flaw]}" for flaw, n in sorted(counts.items(), key=lambda item: -item[1]) if n)
