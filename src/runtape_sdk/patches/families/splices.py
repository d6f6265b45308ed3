"""The family that takes calls from a passing run, or from the ground truth."""

import difflib
from collections.abc import Iterator, Sequence

from runtape_sdk.patches.calls import Call
from runtape_sdk.patches.case import Case
from runtape_sdk.patches.edits import Edit, Proposal
from runtape_sdk.patches.patched_runs import Played

_MOST_PAIRS = 2000


def take_from_reference(case: Case) -> Iterator[Proposal]:
    """Make the other run's call instead, insert it, or drop one that it does not make."""
    for reference in case.references:
        body = reference[: len(reference) - case.closes(reference)]
        wanted = [step.call for step in body if case.acts(step.call.name) and not step.complaint]
        script = _script(case, wanted)
        if script:
            yield Proposal(tuple(script), 0.9)
        yield from (Proposal((edit,), 0.95) for edit in script)
        yield from _any_splice(case, reference)


def _script(case: Case, wanted: list[Call]) -> list[Edit]:
    """Few edits that turn this run's actions into those that are wanted."""
    ours = case.writes
    matcher = difflib.SequenceMatcher(None, [case.calls[at].key for at in ours], [c.key for c in wanted], False)
    edits: list[Edit] = []
    for tag, start, stop, first, last in matcher.get_opcodes():
        if tag == "equal":
            continue
        extra, missing = list(ours[start:stop]), wanted[first:last]
        after = ours[stop] if stop < len(ours) else ours[-1] + 1 if ours else case.end
        for number, call in enumerate(missing):
            left = len(missing) - number
            match = next((at for at in extra if case.calls[at].name == call.name), None)
            later = bool(extra) and any(case.calls[extra[0]].name == other.name for other in missing[number + 1 :])
            if match is None and extra and (len(extra) >= left or not later):
                match = extra[0]
            if match is None:
                edits.append(Edit("insert", extra[0] if extra else after, call))
                continue
            edits += [*(Edit.delete(at) for at in extra if at < match), Edit("replace", match, call)]
            extra = [at for at in extra if at > match]
        edits += map(Edit.delete, extra)
    return _with_moves(case, edits)


def _with_moves(case: Case, edits: list[Edit]) -> list[Edit]:
    """A call that is dropped in one place and inserted in another has moved, which is one edit."""
    for gone in [edit for edit in edits if edit.kind == "delete"]:
        back = next((edit for edit in edits if edit.kind == "insert" and edit.call == case.calls[gone.at]), None)
        if back:
            edits = [Edit.move(gone.at, back.at) if edit is back else edit for edit in edits if edit is not gone]
    return edits


def _any_splice(case: Case, reference: Sequence[Played]) -> Iterator[Proposal]:
    theirs = {step.call.key: step.call for step in reference if not step.complaint}
    ours = {call.key for at, call in enumerate(case.calls) if not case.played[at].complaint}
    matters = [at for at, each in enumerate(case.suspicions) if each.share]
    for at in matters:
        if case.calls[at].key not in theirs or case.suspicions[at].repeats:
            yield Proposal((Edit.delete(at),), 0.5 * case.suspicions[at].share)
    new = [call for key, call in theirs.items() if key not in ours][: _MOST_PAIRS // (len(matters) + 1)]
    for call in new:
        acts = case.acts(call.name)
        for at in matters:
            same = case.calls[at].name == call.name
            chance = case.suspicions[at].share * (0.5 if same else 0.05)
            if acts and at in case.actions:
                yield Proposal((Edit("replace", at, call),), chance)
            elif same and call.arguments.keys() == case.calls[at].arguments.keys():
                # As a change, so that the calls which used this read's answer follow the new one.
                changes = {
                    key: value for key, value in call.arguments.items() if value != case.calls[at].arguments[key]
                }
                yield Proposal((Edit.change(at, changes, onward=True),), chance)
            elif case.reads_matter and not acts and at not in case.actions:
                yield Proposal((Edit("replace", at, call),), chance)
        if acts or case.reads_matter:
            places = {*case.actions, case.end, len(case.calls), *(() if case.start is None else (case.start,))}
            for at in sorted(places, reverse=True):
                yield Proposal((Edit("insert", at, call),), (0.1 if acts else 0.005) / len(places))
