"""Whether something that the agent did without a fix still happens about as often with it."""

from collections.abc import Callable, Sequence
from typing import Literal

from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.reply import Reply
from runtape_sdk.stats.exact import fisher_p, lower_bound, rate_of

_KEPT_SHARE = 2 / 3
_SMALL_DROP = 0.1
_SUSPICIOUS = 0.1


def count(test: Callable[[Reply], object], replies: Sequence[Reply]) -> Rate:
    return rate_of(sum(bool(test(reply)) for reply in replies), len(replies))


def compare(with_fix: Rate, usual: Rate | None, level: float) -> Literal["kept", "lost", "unsure"]:
    """`usual` is None where it should happen every time.

    Kept means that the counts show no real drop, and that they rule out a drop by a third.
    """
    hits, samples = (usual.hits, usual.samples) if usual else (with_fix.samples, with_fix.samples)
    if not hits:
        return "unsure"
    if with_fix.rate < hits / samples - _SMALL_DROP:
        p_value = fisher_p(hits, samples, with_fix.hits, with_fix.samples)
        if p_value < _SUSPICIOUS:
            return "lost" if p_value < level else "unsure"
    return "kept" if lower_bound(with_fix.hits, with_fix.samples, level) >= _KEPT_SHARE * hits / samples else "unsure"
