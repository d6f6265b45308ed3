"""Runs a diff: reads the runs, pairs them, compares each pair, and says whether the pairs agree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from runtape_sdk.analysis.calls import is_thought, writes_by_name
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.features.diff.calls import UNKNOWN, Action, Trajectory, mismatches, read_trajectory
from runtape_sdk.features.diff.compare import compare
from runtape_sdk.features.diff.flows import trace_flows
from runtape_sdk.features.diff.grading import SpliceGrader
from runtape_sdk.features.diff.results import (
    DiffData,
    Divergence,
    Key,
    PairComparison,
    Recurrence,
    StateSource,
    Verdict,
)
from runtape_sdk.features.diff.states import recorded_start, replay_states, take_recorded_states
from runtape_sdk.features.patch.environments import EnvironmentDriver, Grader, GraderCaller

FEWEST_PAIRS = 3
Pair = tuple[Trajectory, Trajectory]


class ToolReading(NamedTuple):
    trajectories: list[Trajectory]
    state_from: StateSource | None
    warnings: list[str]


def read_trajectories(runs: Sequence[Run], environment: EnvironmentDriver | None) -> ToolReading:
    """Reads each run's calls, and finds which of them have an effect and which do not count."""
    trajectories = [read_trajectory(run) for run in runs]
    warnings = [f"Run {run.id[:8]} was read only in part: {run.problems[0]}." for run in runs if run.problems]
    hooked = [recorded_start(trajectory) is not None for trajectory in trajectories]
    source: StateSource | None = "environment" if environment is not None else "hook" if all(hooked) else None
    for trajectory in trajectories:
        if environment is not None:
            warnings += replay_states(trajectory, environment)
        elif source:
            take_recorded_states(trajectory)
    if source is None and any(hooked):
        warnings.append(f"No state is compared, since {hooked.count(False)} of the runs lack a whole record of it.")

    actions = [action for trajectory in trajectories for action in trajectory.actions]
    seen_by_state = {action.tool for action in actions if action.before != action.after}
    declared = {action.tool: action.step.mutates for action in actions if action.step.mutates is not None}
    for action in actions:
        _find_effect(action, declared.get(action.tool), action.tool in seen_by_state)
    for trajectory in trajectories:
        _mark_cosmetic(trajectory.actions)
        trace_flows(trajectory)
    return ToolReading(trajectories, source, warnings)


def _find_effect(action: Action, mutates: bool | None, seen_by_state: bool) -> None:
    if action.after is not None and action.code is not UNKNOWN:
        # A tool that says it mutates, and never changes the state, acts on something else: it sends mail, say.
        elsewhere = bool(mutates) and not seen_by_state and not action.code.failed
        action.writes = action.before != action.after or elsewhere
    elif mutates is not None or seen_by_state:
        action.writes = (bool(mutates) or seen_by_state) and not action.code.failed
    else:
        action.guessed = True
        action.writes = not action.code.failed and writes_by_name(action.tool) is not False


def _mark_cosmetic(actions: list[Action]) -> None:
    """A call without effect is a retry if it is made again before any write, or if it failed and works later."""
    ahead: set[str] = set()
    works_later: set[str] = set()
    for action in reversed(actions):
        if action.writes:
            ahead = set()
        elif is_thought(action.tool):
            action.cosmetic = "thoughts"
        elif action.key in ahead or (action.code.failed and action.key in works_later):
            action.cosmetic = "retries"
        ahead.add(action.key)
        if not action.code.failed:
            works_later.add(action.key)


def diff_runs(
    good: Sequence[Run],
    bad: Sequence[Run],
    key: Key,
    threshold: float,
    predicted: str | None,
    environment: EnvironmentDriver | None,
    grader: Grader | None,
) -> DiffData:
    if key not in get_args(Key):
        raise BadOption(f'key is "landmark" or "state", not {key!r}.')
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise BadOption(f"coverage is a share from 0 to 1, such as 0.5, not {threshold!r}.")
    if grader is not None and environment is None:
        raise BadOption(
            "A grader judges replays of the runs, so it needs an environment (--environment) to replay them in."
        )
    grading = (
        SpliceGrader(environment, GraderCaller(grader, environment)) if environment and grader is not None else None
    )
    trajectories, state_from, warnings = read_trajectories([*good, *bad], environment)
    if key == "state" and state_from is None:
        raise BadOption(
            'key="state" needs the state after each call of every run. Pass an environment (--environment), or '
            "record the runs with @runtape.trace(state=...)."
        )
    if predicted is not None:
        _check_prediction(predicted, trajectories)
    pairs = _pair_up(trajectories[: len(good)], trajectories[len(good) :])
    compared = tuple(compare(*pair, key, threshold, environment, grading) for pair in pairs)
    warnings += grading.warnings if grading else ()
    recurrences = _recurrences(compared)
    verdict = _verdict(compared, recurrences)
    agreeing = [compared[i] for i in recurrences[0].pairs] if verdict in ("branch", "lead") else []
    steps = [found for pair in agreeing for found in (pair.divergence, pair.source) if found]
    held = any(_is_predicted(predicted, found) for found in steps) if predicted else None
    return DiffData(
        verdict=verdict,
        key=key,
        threshold=threshold,
        predicted=predicted,
        prediction_held=None if verdict == "unaligned" else held,
        state_from=state_from,
        coverage=sum(pair.coverage for pair in compared) / len(compared),
        divergence=agreeing[0].divergence if agreeing else None,
        recurrences=() if verdict == "unaligned" else recurrences,
        pairs=compared,
        warnings=tuple(dict.fromkeys([*warnings, *_unlike_settings(pairs), *_doubts(pairs, compared)])),
    )


def _pair_up(good: list[Trajectory], bad: list[Trajectory]) -> list[Pair]:
    """Each run of the longer list gets one partner, of its own task if there is one, and otherwise in order.

    All against all would make four pairs of two runs a side, and so find a recurrence where there is none.
    """
    longer, shorter = (bad, good) if len(bad) >= len(good) else (good, bad)
    tasks = {trajectory.setting.task for trajectory in longer}
    uses: Counter[Trajectory] = Counter()
    pairs = []
    for trajectory in longer:
        same_task = [other for other in shorter if other.setting.task == trajectory.setting.task]
        unclaimed = [other for other in shorter if other.setting.task not in tasks]
        partner = min(same_task or unclaimed or shorter, key=uses.__getitem__)
        uses[partner] += 1
        pairs.append((partner, trajectory) if longer is bad else (trajectory, partner))
    return pairs


def _recurrences(compared: Sequence[PairComparison]) -> tuple[Recurrence, ...]:
    groups: dict[tuple[str, int, str], list[int]] = {}
    for position, pair in enumerate(compared):
        if found := pair.divergence:
            groups.setdefault((found.tool, found.occurrence, found.direction), []).append(position)
    return tuple(
        Recurrence(tool=tool, occurrence=occurrence, direction=direction, pairs=tuple(positions))
        for (tool, occurrence, direction), positions in sorted(groups.items(), key=lambda item: -len(item[1]))
    )


def _verdict(compared: Sequence[PairComparison], recurrences: Sequence[Recurrence]) -> Verdict:
    aligned = sum(pair.aligned for pair in compared)
    if 2 * aligned < len(compared):
        return "unaligned"
    if not recurrences:
        return "no_divergence"
    if len(compared) >= FEWEST_PAIRS and 3 * len(recurrences[0].pairs) >= 2 * len(compared):
        return "branch"
    return "drift" if aligned >= FEWEST_PAIRS else "lead"


def _check_prediction(predicted: str, trajectories: list[Trajectory]) -> None:
    tools = {action.tool for trajectory in trajectories for action in trajectory.actions}
    offered = tools.union(*(trajectory.setting.offered for trajectory in trajectories))
    spans = (step.span_id for trajectory in trajectories for step in trajectory.run.steps)
    if predicted.removeprefix("tool:") not in offered and not any(predicted and s.startswith(predicted) for s in spans):
        raise BadOption(
            f"The predicted step, {predicted!r}, is no tool and no span id of these runs. "
            f"They call: {', '.join(sorted(tools)) or 'no tool'}."
        )


def _is_predicted(predicted: str, found: Divergence) -> bool:
    calls = [call for call in (found.good, found.bad) if call]
    if any(call.action.name == predicted.removeprefix("tool:") for call in calls):
        return True
    spans = [found.span_id, found.model_span_id, *(call.span_id for call in calls)]
    return any(span and span.startswith(predicted) for span in spans)


def _unlike_settings(pairs: list[Pair]) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for good, bad in pairs:
        for what, how in mismatches(good.setting, bad.setting):
            found.setdefault(what, []).append(how)
        if good.start != bad.start:
            found.setdefault("state at the start", []).append("so the later states are not compared")
    for what, ways in found.items():
        where = f" in {len(ways)} of {len(pairs)} pairs" if len(pairs) > 1 else ""
        yield f"The {what} differs between the runs{where}: {ways[0]}."


def _doubts(pairs: list[Pair], compared: Sequence[PairComparison]) -> Iterator[str]:
    if any(pair.good_run == pair.bad_run for pair in compared):
        yield "A run is compared with itself."
    if len(pairs) >= FEWEST_PAIRS and len({pair.bad_run for pair in compared}) == 1:
        yield "Every pair has the same bad run. The step recurs against each good run, and may not in other failures."
    actions = [action for pair in pairs for trajectory in pair for action in trajectory.actions]
    if not actions:
        yield "The runs hold no tool call, and a diff compares only tool calls."
    if guessed := sorted({action.tool for action in actions if action.guessed and action.cosmetic != "thoughts"}):
        writes = {action.tool for action in actions if action.writes}
        listed = {
            kind: ", ".join(tool for tool in guessed if (tool in writes) == (kind == "writes"))
            for kind in ("writes", "reads")
        }
        yield (
            "Reads were told from writes by their names ("
            + "; ".join(f"{kind}: {tools}" for kind, tools in listed.items() if tools)
            + "). To be sure, declare @runtape.tool(mutates=...), record state=, or pass an environment."
        )
    for (_, bad), pair in zip(pairs, compared, strict=True):
        writers = {action.tool for action in bad.actions if action.writes}
        retried = next((m for m in bad.actions if m.cosmetic == "retries" and m.tool in writers and not m.after), None)
        if retried and pair.aligned and pair.divergence is None:
            yield f"{retried.tool} failed and was tried again. If the failed try took effect, only a state can show it."
