"""Traces what each call of a run consumed, and the state that it left: from a hook's record, or from a replay."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from runtape_sdk.analysis.calls import (
    ResultCode,
    code_of,
    is_id,
    is_thought,
    last_name,
    name_words,
    names_an_id,
    parsed,
)
from runtape_sdk.analysis.flows import origins, shown_in, token
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.matching import as_number
from runtape_sdk.core.state_hash import CONSUMES, STATE_AFTER, state_hash
from runtape_sdk.features.diff.calls import UNKNOWN, Action, FirstResult, Trajectory, canonical, named_scalars
from runtape_sdk.features.patch.calls import ReplayCall, state_at_start
from runtape_sdk.features.patch.environments import EnvironmentDriver

_HANDLE_NAME = re.compile(r"token|cursor|session|handle")
_TIME_NAME = re.compile(r"at|time|timestamp|ts|ms|latency|elapsed|duration")
_UNDOING_VERB = re.compile(r"cancel|void|delete|remove|undo|revert|discard|drop|withdraw|revoke")
_SHORTEST = 2
_MOST_REMOVALS = 30
"""How many of a run's writes are tested by a replay without them."""


class SplicedCall(NamedTuple):
    """A call to replay, and the recorded call that it is or that it stands in for."""

    call: ReplayCall
    recorded: Action | None


def unspliced(trajectory: Trajectory) -> list[SplicedCall]:
    made = (action for action in trajectory.actions if not action.transient)
    return [SplicedCall(ReplayCall(action.tool, action.call.arguments), action) for action in made]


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


def recorded_start(trajectory: Trajectory) -> str | None:
    """None unless the hook covered the whole run."""
    start = state_at_start(trajectory.run)
    unseen = (m for m in trajectory.actions if m.code is not UNKNOWN and STATE_AFTER not in m.step.attributes)
    return None if start is None or any(unseen) else str(start)


def take_recorded_states(trajectory: Trajectory) -> None:
    state = trajectory.start = recorded_start(trajectory)
    for action in trajectory.actions:
        action.before = state
        state = action.after = action.step.attributes.get(STATE_AFTER, state)


def replay_states(trajectory: Trajectory, environment: EnvironmentDriver) -> list[str]:
    """Returns a warning if the environment does not behave as the record says."""
    unlike: list[Action] = []
    with environment.borrowed():
        state = trajectory.start = _hash(environment)
        for action in trajectory.actions:
            snapshot = environment.snapshot() if action.code.failed else None
            failed = _call(environment, action).failed
            if action.code.failed and not failed:
                environment.restore(snapshot)  # a passing fault, such as a timeout: the record is what happened
                action.transient = True
            action.before = state
            state = action.after = _hash(environment)
            if failed != action.code.failed and action.code is not UNKNOWN and not is_thought(action.tool):
                unlike.append(action)
    if not unlike:
        return []
    first = unlike[0]
    how = "failed on record and works there, and is taken to have had no effect" if first.code.failed else "fails there"
    return [
        f"The environment does not reproduce {len(unlike)} of the calls of run {trajectory.run.id[:8]}: "
        f"call {first.number}, {first.call}, {how}. It must be handed over in the state that the runs began in."
    ]


def traceless(writes: Sequence[Action], trajectory: Trajectory, environment: EnvironmentDriver | None) -> set[Action]:
    """Those of a run's writes that its later calls undo or overwrite.

    With an environment, the run is replayed without each. What was found to leave no trace stays left out, so that
    the second half of a pair such as lock and unlock is found too.
    """
    changes = [each for each in unspliced(trajectory) if each.recorded and each.recorded.before != each.recorded.after]
    found: set[Action] = set()
    for number, action in enumerate(write for write in writes if write.before != write.after):
        rest = [each for each in changes if each.recorded is not action]
        if environment is not None and number < _MOST_REMOVALS and end_of(rest, environment) == trajectory.end:
            changes = rest
            found.add(action)
        earlier = {other.before for other in trajectory.actions[: action.number]}
        if any(other.after in earlier for other in trajectory.actions[action.number - 1 :]):
            found.add(action)
    return found


def taken_back(writes: Sequence[Action]) -> set[Action]:
    """The writes that seem to come in pairs of doing and undoing. This goes by the tools' names, so it proves nothing.

    Either the second cancels an id that the first created, or it repeats the first with "un" before the verb.
    """
    found: set[Action] = set()
    for at, later in enumerate(writes):
        words = name_words(later.tool)
        passed = later.flows.items() if any(map(_UNDOING_VERB.fullmatch, words)) else ()
        made = [origin.action for text, origin in passed if is_id(text, last_name(origin.path))]
        opposite = tuple(word.removeprefix("un") for word in words)
        if opposite != words:
            made += [each for each in writes[:at] if name_words(each.tool) == opposite and each.values == later.values]
        if first := next((each for each in reversed(made) if each in writes and each not in found), None):
            found |= {first, later}
    return found


def end_of(calls: Iterable[SplicedCall], environment: EnvironmentDriver) -> str:
    """A hash of the state that these calls lead to. The environment is left as it was."""
    with environment.borrowed():
        for call, recorded in calls:
            blocked = (
                recorded and recorded.step.failure is Failure.BLOCKED and recorded.call.arguments == call.arguments
            )
            if not blocked:
                environment.perform(call)
        return _hash(environment)


def _call(environment: EnvironmentDriver, action: Action) -> ResultCode:
    if action.step.failure is Failure.BLOCKED:  # what a policy kept from happening must not happen now
        return action.code
    return code_of(*environment.perform(ReplayCall(action.tool, action.call.arguments)))


def _hash(environment: EnvironmentDriver) -> str:
    fingerprint = environment.fingerprint()
    if fingerprint is None:
        return state_hash(environment.state())
    try:
        return state_hash(fingerprint)
    except BadOption:
        return state_hash(hash(fingerprint))
