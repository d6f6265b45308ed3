"""Finds the state that each call of a run left: from a hook's record, or from a replay in an environment."""

from collections.abc import Iterable
from typing import NamedTuple

from runtape_sdk.analysis.calls import (
    ResultCode,
    code_of,
    is_thought,
)
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.state_hash import STATE_AFTER, state_hash
from runtape_sdk.features.diff.calls import UNKNOWN, Action, Trajectory
from runtape_sdk.features.patch.calls import ReplayCall, state_at_start
from runtape_sdk.features.patch.environments import EnvironmentDriver


class SplicedCall(NamedTuple):
    """A call to replay, and the recorded call that it is or that it stands in for."""

    call: ReplayCall
    recorded: Action | None


def unspliced(trajectory: Trajectory) -> list[SplicedCall]:
    """The run's own calls, as a replay makes them."""
    made = (action for action in trajectory.actions if not action.transient)
    return [SplicedCall(ReplayCall(action.tool, action.call.arguments), action) for action in made]


def recorded_start(trajectory: Trajectory) -> str | None:
    """The state that the run began in. None unless the hook covered the whole run."""
    start = state_at_start(trajectory.run)
    unseen = (m for m in trajectory.actions if m.code is not UNKNOWN and STATE_AFTER not in m.step.attributes)
    return None if start is None or any(unseen) else str(start)


def take_recorded_states(trajectory: Trajectory) -> None:
    state = trajectory.start = recorded_start(trajectory)
    for action in trajectory.actions:
        action.before = state
        state = action.after = action.step.attributes.get(STATE_AFTER, state)


def replay_states(trajectory: Trajectory, environment: EnvironmentDriver) -> list[str]:
    """Fills in each call's states from a replay. Returns a warning if that does not go as the record says."""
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
