"""Families that keep each call as it is: delete, and reorder."""

import itertools
from collections.abc import Iterator

from runtape_sdk.patches.case import Case
from runtape_sdk.patches.edits import Edit, Proposal

_MOST_COMBINED = 10
_FARTHEST_MOVE = 12


def delete_call(case: Case) -> Iterator[Proposal]:
    for at, suspicion in enumerate(case.suspicions):
        if at in case.writes:
            yield Proposal((Edit.delete(at),), suspicion.share * (0.9 if suspicion.repeats else 0.3))
        elif case.reads_matter or at == case.end:
            yield Proposal((Edit.delete(at),), suspicion.share * 0.1)
    # An agent that oversteps once often does so again, so these come sooner than their parts would suggest.
    likeliest = sorted(sorted(case.writes, key=lambda at: -case.suspicions[at].share)[:_MOST_COMBINED])
    for size in (2, 3):
        groups = list(itertools.combinations(likeliest, size))
        for group in groups:
            yield Proposal(tuple(map(Edit.delete, group)), 0.05 / size / len(groups))


def reorder(case: Case) -> Iterator[Proposal]:
    """Two calls change their order: the later one is brought forward, or the earlier one is put back."""
    movable = list(range(len(case.calls))) if case.reads_matter else case.actions
    for place, late in enumerate(movable):
        for gap, early in enumerate(reversed(movable[max(0, place - _FARTHEST_MOVE) : place])):
            acting = (early in case.actions) + (late in case.actions)
            if not acting or case.calls[early].key == case.calls[late].key:
                continue
            fit = (1.0 if case.related(early, late) else 0.1) * (1.0 if acting == 2 else 0.05)
            for at, to in ((late, early), (early, late + 1)):
                blocked = case.played[at].complaint is not None
                if gap or to == early or blocked:
                    share = max(case.suspicions[at].share, 0.5 * case.suspicions[early + late - at].share)
                    yield Proposal((Edit.move(at, to),), share * fit * (0.4 if blocked else 0.05))
