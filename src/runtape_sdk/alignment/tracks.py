"""Reads runs for a diff: which calls have an effect, and which do not count."""

from collections.abc import Sequence
from typing import NamedTuple

from runtape_sdk.alignment.actions import named_like_a_read, named_like_a_thought
from runtape_sdk.alignment.flows import trace_flows
from runtape_sdk.alignment.moves import UNKNOWN, Move, Track, read_track
from runtape_sdk.alignment.result import StateSource
from runtape_sdk.alignment.states import recorded_start, replay_states, take_recorded_states
from runtape_sdk.core.run import Run
from runtape_sdk.patches.environment import Environment


class Reading(NamedTuple):
    tracks: list[Track]
    state_from: StateSource | None
    warnings: list[str]


def read_tracks(runs: Sequence[Run], environment: Environment | None) -> Reading:
    tracks = [read_track(run) for run in runs]
    warnings = [f"Run {run.id[:8]} was read only in part: {run.problems[0]}." for run in runs if run.problems]
    hooked = [recorded_start(track) is not None for track in tracks]
    source: StateSource | None = "environment" if environment is not None else "hook" if all(hooked) else None
    for track in tracks:
        if environment is not None:
            warnings += replay_states(track, environment)
        elif source:
            take_recorded_states(track)
    if source is None and any(hooked):
        warnings.append(f"No state is compared, since {hooked.count(False)} of the runs lack a whole record of it.")

    moves = [move for track in tracks for move in track.moves]
    seen_by_state = {move.tool for move in moves if move.before != move.after}
    declared = {move.tool: move.step.mutates for move in moves if move.step.mutates is not None}
    for move in moves:
        _find_effect(move, declared.get(move.tool), move.tool in seen_by_state)
    for track in tracks:
        _mark_cosmetic(track.moves)
        trace_flows(track)
    return Reading(tracks, source, warnings)


def _find_effect(move: Move, mutates: bool | None, seen_by_state: bool) -> None:
    if move.after is not None and move.code is not UNKNOWN:
        # A tool that says it mutates, and never moves the state, acts on something else: it sends mail, say.
        elsewhere = bool(mutates) and not seen_by_state and not move.code.failed
        move.writes = move.before != move.after or elsewhere
    elif mutates is not None or seen_by_state:
        move.writes = (bool(mutates) or seen_by_state) and not move.code.failed
    else:
        move.guessed = True
        move.writes = not (move.code.failed or named_like_a_read(move.tool) or named_like_a_thought(move.tool))


def _mark_cosmetic(moves: list[Move]) -> None:
    """A call without effect is a retry if it is made again before any write, or if it failed and works later."""
    ahead: set[str] = set()
    works_later: set[str] = set()
    for move in reversed(moves):
        if move.writes:
            ahead = set()
        elif named_like_a_thought(move.tool):
            move.cosmetic = "thoughts"
        elif move.action in ahead or (move.code.failed and move.action in works_later):
            move.cosmetic = "retries"
        ahead.add(move.action)
        if not move.code.failed:
            works_later.add(move.action)
