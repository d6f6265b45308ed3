"""Finds the writes that a run itself undoes: by their states where those are known, and else by the tools' names."""

import re
from collections.abc import Sequence

from runtape_sdk.analysis.calls import (
    is_id,
    last_name,
    name_words,
)
from runtape_sdk.features.diff.calls import Action, Trajectory
from runtape_sdk.features.diff.states import end_of, unspliced
from runtape_sdk.features.patch.environments import EnvironmentDriver

_UNDOING_VERB = re.compile(r"cancel|void|delete|remove|undo|revert|discard|drop|withdraw|revoke")
_MOST_REMOVALS = 30
"""How many of a run's writes are tested by a replay without them."""


def undone_writes(
    writes: Sequence[Action], trajectory: Trajectory, environment: EnvironmentDriver | None
) -> set[Action]:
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
