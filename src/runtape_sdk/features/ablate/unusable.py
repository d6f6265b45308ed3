"""Says whether unusable replies, or a judge, hide a diagnosis's answer, whatever the search made of the samples."""

from collections.abc import Collection

import numpy as np

from runtape_sdk.analysis.usable import flaw_counts
from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.features.ablate.loop import RAREST
from runtape_sdk.features.ablate.results import Verdict
from runtape_sdk.features.ablate.sampler import MaskSampler
from runtape_sdk.features.ablate.search.space import Array, Observations, ReplyOutcome
from runtape_sdk.wire.context import Context

_CLEARED_AFTER = 5
"""No test rules a piece out until the bad reply has come this often without it."""
_ADVICE = "Check the provider's filter and the request's limit on tokens, or rerun on another model or endpoint."
_JUDGE_ADVICE = "Word the check so that it is true or false of any reply, or name a stronger judge."


def hidden_answer(
    verdict: Verdict, sampler: MaskSampler, context: Context, needed: Collection[tuple[int, ...]]
) -> str | None:
    """Gives the reason why there can be no verdict, or None. A conviction has already counted them against itself."""
    if verdict == "no_cause" and sampler.labels.judge_never_says_no():
        return "The judge may say yes to anything, and then no removal could have helped."
    if verdict == "cause" or not sampler.unusable:
        return None
    counts = sampler.seen.counts().astype(int)
    lost, total = counts[:, ReplyOutcome.REFUSED], counts.sum(axis=1)
    leaves = [leaf for leaf in _hidden_leaves(sampler.seen) if not any(leaf in need for need in needed)]
    hides = {
        "not_reproduced": lost[0] > RAREST * total[0],  # they may be just the bad ones
        "no_cause": bool(leaves),
        "inconclusive": sampler.is_blocked or (not sampler.engine.stopped and 5 * lost.sum() > total.sum()),
    }
    if not hides[verdict]:
        return None
    if lost[0] > RAREST * total[0] or not leaves:
        where = f"On the whole context, {lost[0]} of {total[0]} were."
    else:
        absent = ~np.array(sampler.seen.masks)[:, leaves[0]]
        text = shorten(one_line(context.leaves[leaves[0]].text), 120)
        where = f'Without "{text}", {lost[absent].sum()} of {total[absent].sum()} were, so it could not be tested.'
    advice = _JUDGE_ADVICE if 2 * sampler.unusable["unjudged"] > lost.sum() else _ADVICE
    return (
        f"{lost.sum()} of {total.sum()} replies were unusable ({flaw_counts(sampler.unusable)}), and they hide the "
        f"answer. {where} {advice}"
    )


def _hidden_leaves(seen: Observations) -> list[int]:
    """The leaves without which there were unusable replies and too few bad ones, the worst first."""
    without: Array = (~np.array(seen.masks)).T @ seen.counts()
    bad, other, lost = (without[:, kind] for kind in (ReplyOutcome.BAD, ReplyOutcome.OTHER, ReplyOutcome.REFUSED))
    hidden = np.flatnonzero((bad < _CLEARED_AFTER) & (lost > bad + other)).tolist()
    return sorted(hidden, key=lambda leaf: bad[leaf] + other[leaf] - lost[leaf])
