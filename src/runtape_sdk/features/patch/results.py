"""What a search for a patch found, and how suspects, edits and final states become that data."""

import itertools
import json
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Literal

from runtape_sdk.analysis.calls import parsed
from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.data import Frozen, JsonPath, compact, path_text, shorten
from runtape_sdk.core.differences import ABSENT, changes
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Step
from runtape_sdk.core.values import plain
from runtape_sdk.features.patch.calls import ReplayCall
from runtape_sdk.features.patch.case import Case
from runtape_sdk.features.patch.edits import Edit, Kind, PlayedCall, plan
from runtape_sdk.features.patch.environments import EnvironmentDriver

Continuation = Literal["strict", "agent", "oracle"]
Verdict = Literal["patched", "no_patch", "inconclusive", "not_reproduced", "already_passes"]
_MOST_CHANGES = 200


class StateChange(Frozen):
    """One value that differs, at `path`."""

    path: JsonPath
    kind: Literal["changed", "added", "removed"] = "changed"
    before: Any = None
    after: Any = None

    def __str__(self) -> str:
        before, after = (shorten(compact(value), 120) for value in (self.before, self.after))
        what = {"changed": f"{before} -> {after}", "added": f"added {after}", "removed": f"removed {before}"}[self.kind]
        return f"{path_text(self.path)}: {what}" if self.path else what


def changes_between(before: Any, after: Any) -> tuple[StateChange, ...]:
    """The first 200 places where two JSON values differ."""
    return tuple(itertools.starmap(_state_change, itertools.islice(changes(before, after), _MOST_CHANGES)))


def _state_change(path: JsonPath, before: Any, after: Any) -> StateChange:
    if before is ABSENT:
        return StateChange(path=path, kind="added", after=after)
    if after is ABSENT:
        return StateChange(path=path, kind="removed", before=before)
    return StateChange(path=path, before=before, after=after)


class CallEdit(Frozen):
    """One edit of a patch."""

    kind: Kind
    family: str
    index: int
    """Counts the run's tool calls from 0. An insertion comes before this call."""
    span_id: str | None
    """Of that call. None for an insertion after the last one."""
    before: ToolCall | None
    after: ToolCall | None
    changes: tuple[StateChange, ...] = ()
    """In the arguments."""
    to: int | None = None
    """A move ends before the call with this index."""

    def __str__(self) -> str:
        if self.kind == "insert":
            return f"insert {self.after} {f'before call {self.index + 1}' if self.span_id else 'at the end'}"
        call = f"call {self.index + 1}, {self.before}"
        if self.kind == "delete":
            return f"delete {call}"
        if self.kind == "move":
            return f"move {call}, to just after call {self.to}" if self.to else f"move {call}, to the start"
        if self.changes and self.before:
            return f"in call {self.index + 1}, {self.before.name}, change " + "; ".join(map(str, self.changes))
        return f"replace {call}, with {self.after}"


class Gain(Frozen):
    """How often the agent passed with the patch and without it, on fresh replays in randomly ordered pairs."""

    patched: Rate
    unpatched: Rate
    e_value: float
    """From the sequential test, which passes at 1 / `level`."""
    level: float
    """This patch's share of alpha."""


class Patch(Frozen):
    """The edits of a run's tool calls that make it pass."""

    edits: tuple[CallEdit, ...]
    followers: tuple[CallEdit, ...] = ()
    """Later calls that took up an id which the patch changed. They do not count as edits."""
    state_changes: tuple[StateChange, ...] = ()
    """From the recorded run's final state to the patched run's."""
    deletes_every_action: bool = False
    """Whether the patch only deletes every action. It then says little about what the agent should have done."""
    minimal: bool = True
    """False when the budget ran out before every smaller set of these edits was tried."""
    gain: Gain | None = None
    """Only for the agent continuation."""


class SuspectCall(Frozen):
    """A call that the search suspected, with its `reasons`."""

    index: int
    span_id: str
    call: ToolCall
    share: float
    """Its share of the suspicion. It sets the order of the search, and is not a probability."""
    reasons: tuple[str, ...]


class Mismatch(Frozen):
    """A call whose replay did not give the recorded result."""

    index: int
    span_id: str
    call: ToolCall
    recorded: Any
    replayed: Any

    def __str__(self) -> str:
        first = next(iter(changes_between(parsed(self.recorded), parsed(self.replayed))), None)
        ours, theirs = (first.before, first.after) if first else (self.recorded, self.replayed)
        where = f" at {path_text(first.path)}" if first and first.path else ""
        return (
            f"call {self.index + 1}, {self.call}, gave {shorten(compact(theirs), 160)}{where}, "
            f"and the run recorded {shorten(compact(ours), 160)}"
        )


class Work(Frozen):
    """What was done, beside the replays and model samples on the bill."""

    proposals: int = 0
    """What the families offered, before any were combined."""
    tried: int = 0
    skipped: int = 0
    """Patches that were known to end in a state that had been graded, and so were not replayed."""
    tool_calls: int = 0
    grades: int = 0


class Findings(Frozen):
    version: Literal[1] = 1
    run_id: str
    continuation: Continuation
    good_runs: tuple[str, ...] = ()
    """The ids of the passing runs that the search could take steps from."""
    verdict: Verdict
    """How the search ended.

    - `patched`: a patch makes the run pass.
    - `no_patch`: every proposed edit was tried, and none did.
    - `already_passes`: the grader passes the unedited run.
    - `not_reproduced`: an unedited call gave another result than the recorded one. See `mismatches`.
    - `inconclusive`: the search was stopped, or some patches could not be judged. See `stopped` and `notes`.
    """
    patch: Patch | None = None
    suspects: tuple[SuspectCall, ...] = ()
    """As ranked before the search, the likeliest first."""
    mismatches: tuple[Mismatch, ...] = ()
    stopped: StopReason | None = None
    notes: tuple[str, ...] = ()
    dry_run: bool = False
    work: Work = Work()
    bill: Bill


class Retry(Frozen):
    """The agent run again with no patch."""

    span_id: str | None
    """The model step that it went live from. None means from scratch."""
    passes: Rate
    first_pass: int | None
    """The number of the first replay that passed."""
    tool_calls: int
    stopped: StopReason | None
    bill: Bill


class Retries(Frozen):
    version: Literal[1] = 1
    run_id: str
    from_scratch: Retry
    from_snapshot: Retry
    search_bill: Bill
    dry_run: bool = False


def suspects_of(case: Case, steps: Sequence[Step]) -> tuple[SuspectCall, ...]:
    found = (
        SuspectCall(
            index=at,
            span_id=steps[at].span_id,
            call=case.calls[at].public(),
            share=each.share,
            reasons=tuple(each.reasons),
        )
        for at, each in enumerate(case.suspicions)
        if each.share
    )
    return tuple(sorted(found, key=lambda suspect: -suspect.share))


def describe(edit: Edit, calls: Sequence[ReplayCall], steps: Sequence[Step]) -> CallEdit:
    after = next((step.call for step in plan(calls, [edit]) if step.edits), None)
    return _call_edit(edit, None if edit.kind == "insert" else calls[edit.at], after, steps)


def followers_in(
    played: Sequence[PlayedCall], calls: Sequence[ReplayCall], steps: Sequence[Step]
) -> tuple[CallEdit, ...]:
    return tuple(
        _call_edit(Edit("change", step.origin, family="follow"), calls[step.origin], step.call, steps)
        for step in played
        if step.origin is not None and not step.edits and step.call != calls[step.origin]
    )


def _call_edit(edit: Edit, before: ReplayCall | None, after: ReplayCall | None, steps: Sequence[Step]) -> CallEdit:
    old, new = before.public() if before else None, after.public() if after else None
    return CallEdit(
        kind=edit.kind,
        family=edit.family,
        index=edit.at,
        span_id=steps[edit.at].span_id if edit.at < len(steps) else None,
        before=old,
        after=new,
        changes=changes_between(old.arguments, new.arguments) if old and new and old.name == new.name else (),
        to=edit.to if edit.kind == "move" else None,
    )


def state_changes(environment: EnvironmentDriver, go_back: Callable[[], None]) -> tuple[StateChange, ...]:
    """From the state that `go_back` leads to, to the present one."""
    after = environment.state()
    try:
        after = pickle.loads(pickle.dumps(after))  # the fastest copy of a large state
    except Exception:
        after = _plain(after)
    go_back()
    return changes_between(*map(_plain, _unequal_parts(environment.state(), after)))


def _unequal_parts(before: Any, after: Any) -> tuple[Any, Any]:
    if not isinstance(before, dict) or not isinstance(after, dict):
        return before, after
    ours = {key: value for key, value in before.items() if key not in after}
    theirs = {key: value for key, value in after.items() if key not in before}
    for key, value in before.items():
        if key in after and not _equal(value, after[key]):
            ours[key], theirs[key] = _unequal_parts(value, after[key])
    return ours, theirs


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (TypeError, ValueError):  # arrays and tables compare item by item
        return False


def _plain(state: Any) -> Any:
    try:
        return json.loads(json.dumps(state, default=_attributes))
    except (TypeError, ValueError):
        return plain(state)


def _attributes(value: Any) -> Any:
    """An object of the user's own class shows as its public attributes."""
    shown = plain(value)
    if isinstance(shown, str) and shown.startswith("<") and hasattr(value, "__dict__") and not callable(value):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return shown
