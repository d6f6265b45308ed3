"""Which earlier results each call consumed."""

import re
from collections import Counter
from typing import Any

from runtape_sdk.alignment.actions import as_number, canonical, named_scalars, token, words
from runtape_sdk.alignment.moves import Move, Origin, Track
from runtape_sdk.alignment.observations import values_in
from runtape_sdk.core.state_hash import CONSUMES
from runtape_sdk.patches.calls import parsed

_ID_NAME = re.compile(r"ids?|uuid|ref|reference|key")
_HANDLE_NAME = re.compile(r"token|cursor|session|handle")
_TIME_NAME = re.compile(r"at|time|timestamp|ts|ms|latency|elapsed|duration")
_SHORTEST = 2


def trace_flows(track: Track) -> None:
    latest: dict[str, Move] = {}
    writes: Counter[str] = Counter()
    ordinals: dict[Move, int] = {}
    passed: set[str] = set()
    for move in track.moves:
        made: dict[str, str] = {}
        for name, value in named_scalars(move.deciding):
            text = token(value)
            # A lone digit or letter turns up in results by chance.
            if (origin := track.origins.get(text)) and (len(text) >= _SHORTEST or _named(name, _ID_NAME)):
                move.flows[text] = origin
                if _named(name, _HANDLE_NAME) or (origin.move.writes and _is_id(name, value)):
                    made[text] = f"<{origin.move.tool} {ordinals[origin.move]} {origin.path}>"
            passed.add(text)
        move.shape = _shape(move, made)
        if isinstance(sources := move.step.attributes.get(CONSUMES), list | tuple):
            move.declared = [latest[tool] for tool in sources if tool in latest]
        writes[move.tool] += move.writes
        ordinals[move] = writes[move.tool]
        if move.cosmetic != "thoughts":
            latest[move.tool] = move
            for path, value in values_in(parsed(move.result)):
                if (text := token(value)) not in passed:  # a result that echoes an argument is not its source
                    track.origins.setdefault(text, Origin(move, path))


def _shape(move: Move, made: dict[str, str]) -> str:
    return move.tool + canonical(move.deciding, lambda value: made.get(token(value), token(value)))


def differ_only_in_stamps(one: Move, other: Move) -> bool:
    """Whether two results differ, and only in ids and times, such as a tool makes afresh on every call."""
    first, second = (
        {(str(path[-1]) if path else "", value) for path, value in values_in(parsed(move.result))}
        for move in (one, other)
    )
    unlike = [(name, value) for name, value in first ^ second if " " not in str(value)]
    return bool(unlike) and all(_is_id(name, value) or _named(name, _TIME_NAME) for name, value in unlike)


def _named(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, words(name)[-1:]))


def _is_id(name: str, value: Any) -> bool:
    return _named(name, _ID_NAME) or (as_number(value) is None and any(map(str.isdigit, str(value))))
