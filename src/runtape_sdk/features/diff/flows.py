"""Traces which earlier results each call of a run consumed."""

import re
from collections import Counter
from typing import Any

from runtape_sdk.analysis.calls import (
    is_id,
    last_name,
    name_words,
    names_an_id,
    parsed,
)
from runtape_sdk.analysis.flows import origins, shown_in, token
from runtape_sdk.core.matching import as_number
from runtape_sdk.core.state_hash import CONSUMES
from runtape_sdk.features.diff.calls import Action, FirstResult, Trajectory, canonical, named_scalars

_HANDLE_NAME = re.compile(r"token|cursor|session|handle")
_TIME_NAME = re.compile(r"at|time|timestamp|ts|ms|latency|elapsed|duration")
_SHORTEST = 2


def trace_flows(trajectory: Trajectory) -> None:
    """Fills in what each call consumed, and its shape."""
    passed = [[value for _, value in named_scalars(action.deciding)] for action in trajectory.actions]
    shown = [() if action.cosmetic == "thoughts" else shown_in(parsed(action.result)) for action in trajectory.actions]
    trajectory.origins = {
        text: FirstResult(trajectory.actions[o.at], o.shown.path) for text, o in origins(passed, shown).items()
    }
    latest: dict[str, Action] = {}
    writes: Counter[str] = Counter()
    ordinals: dict[Action, int] = {}
    for action in trajectory.actions:
        made: dict[str, str] = {}
        for name, value in named_scalars(action.deciding):
            text = token(value)
            # A lone digit or letter turns up in results by chance.
            if (origin := trajectory.origins.get(text)) and (len(text) >= _SHORTEST or names_an_id(name)):
                action.flows[text] = origin
                if _named(name, _HANDLE_NAME) or (origin.action.writes and _may_be_fresh(name, value)):
                    made[text] = f"<{origin.action.tool} {ordinals[origin.action]} {origin.path}>"
        action.shape = _shape(action, made)
        if isinstance(sources := action.step.attributes.get(CONSUMES), list | tuple):
            action.declared = [latest[tool] for tool in sources if tool in latest]
        writes[action.tool] += action.writes
        ordinals[action] = writes[action.tool]
        if action.cosmetic != "thoughts":
            latest[action.tool] = action


def _shape(action: Action, made: dict[str, str]) -> str:
    return action.tool + canonical(action.deciding, lambda value: made.get(token(value), token(value)))


def differ_only_in_stamps(one: Action, other: Action) -> bool:
    """Whether two results differ, and only in ids and times, such as a tool makes afresh on every call."""
    first, second = ({(last_name(s.path), s.value) for s in shown_in(parsed(action.result))} for action in (one, other))
    unlike = [(name, value) for name, value in first ^ second if " " not in str(value)]
    return bool(unlike) and all(_may_be_fresh(name, value) or _named(name, _TIME_NAME) for name, value in unlike)


def _named(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, name_words(name)[-1:]))


def _may_be_fresh(name: str, value: Any) -> bool:
    """Whether it is an id that a tool may have generated. Bare digits may be an amount, which must stay compared."""
    return is_id(value, name) and (names_an_id(name) or (as_number(value) is None and any(map(str.isdigit, value))))
