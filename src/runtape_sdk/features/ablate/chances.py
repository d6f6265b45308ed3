"""Estimates the probability of the bad call from the tokens of any one reply, good or bad.

A reply shows what else was likely at each of its tokens. The estimate walks along the bad call: the choice to call at
all, the tool's name, and each deciding argument. At each token it takes the share of the alternatives that stay on the
way, at the request's temperature, and it multiplies the shares. What stands between those parts is taken as given,
since servers force it by a grammar, of which their log-probabilities know nothing.

A reply that turns off shows nothing of what would have come later. If something was still to be decided there, the
product is only an upper bound. Estimates guide the search, and never convict.

The estimate leaves out `top_p`, `top_k` and `min_p`. There is none for a check that is a function or is about text,
or where text or reasoning comes before the call.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Json, JsonPath
from runtape_sdk.core.matching import CallPattern, as_number, is_free_text, same_value
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.wire.base import WireFormat, field_of
from runtape_sdk.wire.logprobs import Token, must_call

_SMALL_BOUND = 0.05  # an upper bound this low is off by little, and says much more than one more good reply
_MOST_UNREAD = 0.2  # of the bad replies. Beyond it, the bad call mostly comes by a way that the estimate does not see.
_CERTAIN = 1e-6
_LONGEST_OPENING = 80
_PROSE = re.compile(r"\w+[,.]? \w+[,.]? \w+")
_AFTER_NAME, _AFTER_NUMBER, _AFTER_TEXT = re.compile(r"[^\w.-]"), re.compile(r"[^\w]"), re.compile(r'["<\n]')


class _Share(NamedTuple):
    value: float
    is_exact: bool
    """False for an upper bound."""


class _Spelling:
    """A reply's tokens as one text, in which to follow a wanted word."""

    def __init__(self, tokens: Sequence[Token], temperature: float) -> None:
        self._tokens, self._temperature = tokens, temperature
        self._starts = [0, *accumulate(len(token.text) for token in tokens)]
        self.text = "".join(token.text for token in tokens)

    def _weights(self, token: Token) -> dict[str, float]:
        top = max(token.options.values())
        return {text: math.exp((logprob - top) / self._temperature) for text, logprob in token.options.items()}

    def opening(self, name_at: int) -> float | None:
        """The share of replies that open a call as this one does. None if the name itself comes first."""
        for token, end in zip(self._tokens, self._starts[1:], strict=True):
            if end <= name_at and (mark := token.text.strip()):
                weights = self._weights(token)
                alike = (
                    w for text, w in weights.items() if mark.startswith(text.strip()) or text.strip().startswith(mark)
                )
                return sum(alike) / sum(weights.values())
        return None

    def follow(self, at: int, wanted: str, end: re.Pattern[str], rivals: Sequence[str], *, closed: bool) -> _Share:
        """The share of replies that spell `wanted` from `at` on. If `closed`, only it or a rival can stand there."""

        def spells(text: str, word: str) -> bool:
            return word.startswith(text) or (text.startswith(word) and end.match(text, len(word)) is not None)

        product = 1.0
        for token, start in zip(self._tokens, self._starts, strict=False):
            if start + len(token.text) <= at:
                continue
            before, so_far = self.text[start:at], self.text[at:start]
            weights = self._weights(token)
            unlisted = min(weights.values()) / 2
            # A server that gives a name as one token has nothing after it, and neither have the alternatives.
            last = "\n" if len(self._tokens) == 1 else ""
            ways = {
                so_far + text[len(before) :] + last: weight
                for text, weight in weights.items()
                if text.startswith(before) and (text != before or text == token.text)
            }
            taken = so_far + token.text[len(before) :] + last
            staying = shared = total = 0.0
            for way, weight in ways.items():
                others = sum(spells(way, rival) for rival in rivals)
                if spells(way, wanted):
                    # Where the reply goes on along the way, its next tokens tell the wanted word from its rivals.
                    is_open = others and not (spells(taken, wanted) and any(spells(taken, r) for r in rivals))
                    staying += weight
                    shared += weight if is_open else 0.0
                total += weight if others or not closed or way == taken or spells(way, wanted) else 0.0
            if not staying:
                staying, total = unlisted, total + unlisted
            product *= staying / total
            if not spells(taken, wanted):
                # The first digits of a number do not settle the rest, as the start of a word nearly does.
                is_settled = end is not _AFTER_NUMBER or len(so_far) + 1 >= len(wanted)
                return _Share(product, is_settled and shared <= 0.2 * staying)
            if len(taken) > len(wanted):
                return _Share(product, True)
        return _Share(product, self.text[at:] == wanted)


class ChanceReader:
    """Reads one check's chance from the replies of one search, in the order in which the search notes them."""

    def __init__(self, wire: WireFormat, request: Json, check: Check, recorded: Reply | None) -> None:
        """`request` has the settings at which the search samples."""
        self._schemas, self._must_call = wire.tool_schemas(request), must_call(wire, request)
        temperature = wire.settings(request, "temperature").get("temperature")
        self._temperature = temperature if isinstance(temperature, int | float) and temperature > 0 else 1.0
        self._call, self._is_absence = _call_of(check, self._schemas)
        self.applies = self._call is not None and not (recorded and recorded.calls and recorded.text.strip())
        """Whether tokens are worth asking for."""
        self._exact: dict[bytes, list[float]] = {}
        self._made = self._unread = 0

    def chance(self, request_id: bytes, reply: Reply, tokens: Sequence[Token], *, is_bad: bool) -> float | None:
        """The probability of the bad reply to the request that gave this one, or None where that would be unsound."""
        if not (self._call and self.applies and tokens):
            return None
        is_one_call = len(reply.calls) == 1 and not reply.text.strip() and reply.calls[0].malformed is None
        share = self._read(self._call, reply.calls[0], _Spelling(tokens, self._temperature)) if is_one_call else None
        if is_bad != self._is_absence:
            self._made += 1
            self._unread += not (share and share.is_exact)
        if share is None or self._unread > _MOST_UNREAD * self._made:
            return None
        value, known = share.value, self._exact.setdefault(request_id, [])
        if share.is_exact:
            known.append(value)
        elif known:
            value = min(value, fmean(known))
        elif value > _SMALL_BOUND:
            return None
        return min(max(1 - value if self._is_absence else value, _CERTAIN), 1 - _CERTAIN)

    def _read(self, wanted: ToolCall, made: ToolCall, spelling: _Spelling) -> _Share | None:
        name = re.search(rf"(?<![\w-]){re.escape(made.name)}(?![\w-])", spelling.text)
        if not name or name.start() > _LONGEST_OPENING or _PROSE.search(spelling.text, 0, name.start()):
            return None
        opening = 1.0 if self._must_call else spelling.opening(name.start())
        rivals = [tool for tool in self._schemas if tool != wanted.name]
        share = spelling.follow(name.start(), wanted.name, _AFTER_NAME, rivals, closed=opening is not None)
        product, left = share.value * (opening or 1.0), dict(_values(wanted.arguments))
        if made.name != wanted.name or not share.is_exact:
            return _Share(product, share.is_exact and not left)
        at = name.end()
        for path, value in _values(made.arguments):
            if not left:
                break
            key = next(step for step in reversed(path) if isinstance(step, str))
            schema = field_of(field_of(self._schemas.get(made.name, {}), "properties", {}), key, {})
            spelled = re.compile(rf"{re.escape(key)}\W+?({re.escape(_spelled(value))})").search(spelling.text, at)
            if not spelled or (path not in left and is_free_text(key, value, schema)):
                break  # after free text, what follows is likely or not by what the model happened to write
            at = spelled.end()
            if path in left:
                want = left.pop(path)
                is_same = same_value(value, want)
                share = _follow_value(spelling, spelled.start(1), value if is_same else want, schema)
                product *= share.value
                if not (is_same and share.is_exact):
                    return _Share(product, share.is_exact and not left)
        return _Share(product, not left)


def _follow_value(spelling: _Spelling, at: int, wanted: Any, schema: Json) -> _Share:
    choices = [True, False] if isinstance(wanted, bool) else field_of(schema, "enum", list[Any]())
    rivals = [_spelled(choice) for choice in choices if not same_value(choice, wanted)]
    end = _AFTER_NUMBER if as_number(wanted) is not None else _AFTER_TEXT if isinstance(wanted, str) else _AFTER_NAME
    return spelling.follow(at, _spelled(wanted), end, rivals, closed=bool(choices))


def _call_of(check: Check, schemas: dict[str, Json]) -> tuple[ToolCall | None, bool]:
    """The one call that a check is about, with its deciding arguments, and whether its absence is what is bad."""
    match check.recipe:
        case {"kind": "called" | "never_called" as kind, "tool": tool}:
            return ToolCall(name=tool, arguments=(check.recipe or {}).get("arguments", {})), kind == "never_called"
        case {"kind": "calls_again", "calls": [call]} if not call.get("malformed"):
            return ToolCall(name=call["name"], arguments=CallPattern(ToolCall(**call), schemas).arguments), False
    return None, False


def _values(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Each value in a call's arguments, in order. A list of several stays whole, since its order is free."""
    if isinstance(value, dict) or (isinstance(value, list) and len(value) == 1):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(item, (*path, key))
    else:
        yield path, value


def _spelled(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text[1:-1] if isinstance(value, str) else text
