"""Stops reading a long reply once nothing that could follow would make the check false.

Only "this is the bad reply" can be known early: until its end, a good reply may still go wrong.

A stopped reply has the finish reason `decided`, and is cached for that check alone. The provider does not say what it
cost, and may finish it anyway, so it is billed as a whole reply, and nothing is stopped under a limit on tokens or
money. OpenAI reports no usage at all for it, so there the unread output must be worth more than the input.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple, Self

from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Step
from runtape_sdk.executors.prompt_cache import Prices
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.bundled import DECIDED, BundledFormat
from runtape_sdk.wire.formats import finish_kind
from runtape_sdk.wire.watching import IS_ENOUGH

Send = Callable[[Json], tuple[Json, int]]

_LEAST_UNREAD = 2000  # characters
# The text must go on this far past a match, so that a secret around it has arrived whole and been redacted.
_MARGIN = 200
_ESCAPED = re.compile(r"\\[^Zz]", re.DOTALL)
# An end anchor, a look ahead, an atomic group and a possessive repeat can each undo a match when more text comes.
_LOOKS_AHEAD = re.compile(r"\$|\\|\(\?[=!>]|[*+?}]\+")


def decided_part(check: Check, reply: Reply) -> Reply | None:
    """The start of an unfinished reply, if the check is true of it and of every reply that starts so."""
    recipe, part = check.recipe or {}, None
    if recipe.get("kind") == "says" and not _LOOKS_AHEAD.search(_ESCAPED.sub("x", recipe["pattern"])):
        match = re.search(recipe["pattern"], reply.text, recipe["flags"])
        if match and match.end() + _MARGIN <= len(reply.text):
            part = Reply(text=reply.text[: match.end() + 1])
    elif recipe.get("kind") in ("called", "calls_again") and reply.calls:
        *calls, last = reply.calls
        # A name may come in fragments, and is whole once the arguments have begun. These are whole at the next call.
        if recipe["kind"] == "called" and not recipe["arguments"] and (last.arguments or last.malformed):
            calls.append(ToolCall(name=last.name, id=last.id))
        part = Reply(text=reply.text, calls=tuple(calls))
    return part.model_copy(update={"finish_reason": DECIDED}) if part and check(part) else None


def _length(reply: Reply) -> int:
    return len(reply.text) + sum(len(call.malformed or compact(call.arguments)) for call in reply.calls)


def _is_unfinished(reply: Reply) -> bool:
    return reply.finish_reason is None or finish_kind(reply) == "unfinished"


class EarlyStop:
    """Streams one step's reruns for one check."""

    def __init__(self, wire: WireFormat, check: Check) -> None:
        self._wire, self._check = wire, check
        self.name = json.dumps(check.recipe, sort_keys=True, default=repr)
        """Goes into a sample's key, so that the start of a reply never serves another check."""
        self.reads_text = (check.recipe or {}).get("kind") == "says"
        self._can_stream: bool | None = None

    @classmethod
    def if_worth_it(cls, wire: WireFormat, check: Check, step: Step, get_prices: Callable[[], Prices]) -> Self | None:
        """None unless the recorded reply went on long after it had decided the check."""
        recorded = step.reply if isinstance(wire, BundledFormat) else None  # the others' connections read it all
        if recorded is None or _length(recorded) < _LEAST_UNREAD or not (part := decided_part(check, recorded)):
            return None
        unread = _length(recorded) - _length(part)
        if unread < max(_LEAST_UNREAD, _length(part)):
            return None
        # Most streams report usage last. A stopped one is then billed by estimate, which knows of no cached input.
        opening, _ = wire.assemble([next(wire.events(step.result))])
        is_metered = (usage := wire.usage(opening)) is not None and usage.input_tokens > 0
        prices = get_prices()
        return cls(wire, check) if is_metered or prices.output * unread / _length(recorded) >= prices.tokens else None

    def send(self, send: Send, count: int, stops: list[Json] | None, request: Json) -> tuple[Json, int]:
        """Sends the request as a stream. One that is stopped goes into `stops`. With None, all of it is read."""
        if self._can_stream is False:
            return send(request)

        def is_enough(response: Json) -> bool:
            replies = self._wire.replies(redact_value(response))
            going_on = list(filter(_is_unfinished, replies))
            if stops is None or len(replies) < count or not going_on:
                return False
            if enough := all(decided_part(self._check, reply) for reply in going_on):
                stops.append(response)
            return enough

        token = IS_ENOUGH.set(None if stops is None else is_enough)
        try:
            answer = send(self._wire.with_settings(request, {"stream": True, **self._wire.usage_in_stream}))
        except ProviderError as error:
            if self._can_stream or error.transient or error.status not in (400, 422):
                raise
            answer = send(request)  # if this is refused too, the stream was not at fault
            self._can_stream = False
            return answer
        finally:
            IS_ENOUGH.reset(token)
        self._can_stream = True
        return answer

    def kept(self, replies: list[Reply]) -> list[Reply]:
        """The replies of a stopped stream, each unfinished one as the part that decided the check."""
        return [(_is_unfinished(reply) and decided_part(self._check, reply)) or reply for reply in replies]


class Reading(NamedTuple):
    """How a trial's replies are read. Arms that may not stop are streamed too, to differ only by their edits."""

    stop: EarlyStop
    may_stop: bool
