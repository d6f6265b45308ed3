"""The strict and oracle continuations: after the patch, the recorded calls are replayed."""

from runtape_sdk.core.budget import StopReason
from runtape_sdk.engine.engine import Stopped
from runtape_sdk.patches.describing import describe, followers_in, state_changes
from runtape_sdk.patches.edits import plan
from runtape_sdk.patches.findings import Findings, Patch
from runtape_sdk.patches.investigation import Investigation
from runtape_sdk.patches.search import Edits, Search
from runtape_sdk.patches.shrinking import Shrinker

_TRIES_PER_REPLAY = 20
"""Patches that are skipped cost no replay, so they need a bound of their own."""


def search_recorded(inquiry: Investigation) -> Findings:
    engine, replayer = inquiry.engine, inquiry.replayer
    limit = engine.ledger.budget.replays or 0
    search = Search(inquiry.case, replayer, inquiry.proposals, inquiry.options.max_edits)
    engine.stage = "trying patches"

    def affordable() -> bool:
        return replayer.replays < limit - 1  # one is kept back, to confirm a patch

    for found, outcome in search.passes(lambda: affordable() and replayer.tried < _TRIES_PER_REPLAY * limit):
        if patch := _confirmed(inquiry, *Shrinker(inquiry, affordable).shrunk(found, outcome)):
            return inquiry.findings("patched", patch)
    if search.exhausted:
        return inquiry.findings("inconclusive" if replayer.grader_errors or inquiry.doubts else "no_patch")
    engine.stop(StopReason.BUDGET)
    raise Stopped


def _confirmed(inquiry: Investigation, edits: Edits, minimal: bool) -> Patch | None:
    """The search took shortcuts, so the patch must pass once more with every call made from the start."""
    replayer, case = inquiry.replayer, inquiry.case
    inquiry.engine.stage = "confirming"
    outcome = replayer.afresh(plan(case.calls, edits))
    if not outcome.passed:
        if not inquiry.doubts:
            inquiry.notes.append(
                "A patch passed and then failed when replayed from the start. The grader may vary, or the "
                "environment's snapshot may leave part of its state out."
            )
        inquiry.doubts += 1
        return None
    inquiry.patched_run = replayer.build_run(outcome.played)
    remaining = [step for step in outcome.played if step.origin in case.actions and not step.complaint]
    return Patch(
        edits=tuple(describe(edit, case.calls, inquiry.steps) for edit in sorted(edits, key=lambda edit: edit.at)),
        followers=followers_in(outcome.played, case.calls, inquiry.steps),
        state_changes=state_changes(replayer.environment, lambda: replayer.rewind(inquiry.unpatched.state)),
        deletes_every_action=bool(case.writes) and not remaining and all(edit.kind == "delete" for edit in edits),
        minimal=minimal,
    )
