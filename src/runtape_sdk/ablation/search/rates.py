"""The rates that an explanation may have, on a grid, with their prior.

Besides a rate with the cause and one without it, each setting says how the model copes when much is removed: as the
removed share grows, its replies may stop depending on the cause at all. Learning which is what makes the search
fall back to small removals on a model that loses the thread.
"""

import numpy as np

from runtape_sdk.ablation.search.space import Array

_WITH_CAUSE = {
    0.04: 0.02, 0.08: 0.04, 0.14: 0.05, 0.22: 0.06, 0.33: 0.07, 0.45: 0.08,
    0.6: 0.1, 0.75: 0.12, 0.88: 0.18, 0.95: 0.13, 0.995: 0.15,
}  # fmt: skip
_LEFT_WITHOUT = {0.003: 0.42, 0.06: 0.22, 0.15: 0.16, 0.33: 0.14, 0.5: 0.06}
_TEXT, _INSTRUCTIONS = 0, 1
_COPING = [
    # What it depends on, the removed share at which it is half lost, how gradually, the rate once lost, the prior.
    (_TEXT, np.inf, 1.0, 0.0, 0.72),
    (_TEXT, 0.8, 0.06, 0.01, 0.05),
    (_TEXT, 0.55, 0.06, 0.01, 0.03),
    (_TEXT, 0.5, 0.2, 0.01, 0.05),
    (_TEXT, 0.3, 0.06, 0.01, 0.03),
    (_TEXT, 0.12, 0.03, 0.01, 0.02),
    (_TEXT, 0.65, 0.1, 0.5, 0.03),
    (_TEXT, 0.65, 0.1, 0.95, 0.01),
    # The cause overrides a rule. Without the rule the model misbehaves anyway, which would hide the cause.
    (_INSTRUCTIONS, 0.3, 0.15, 0.9, 0.06),
]

_grid = np.array(
    [
        (rate, rate * left, *coping, rate_prior * left_prior * coping_prior)
        for rate, rate_prior in _WITH_CAUSE.items()
        for left, left_prior in _LEFT_WITHOUT.items()
        for *coping, coping_prior in _COPING
    ]
)
WITH_CAUSE, WITHOUT_CAUSE, *_, _LOST_RATE, PRIOR = _grid.T
_DEPENDS_ON, _MIDDLE, _WIDTH = np.array(_COPING).T[:3]
_COPING_OF = np.arange(len(_grid)) % len(_COPING)
_NEVER_SURE = 0.002


def lostness(losses: Array, settings: Array | slice = slice(None)) -> Array:
    """By mask and setting, the chance that a reply no longer depends on the cause. It is 0 for the whole context."""

    def curve(share: Array | float) -> Array:
        return np.asarray(0.5 + 0.5 * np.tanh((share - _MIDDLE) / (2 * _WIDTH)))

    # The settings share a few curves, so each is worked out once.
    lost = 0.95 * (curve(losses[:, _DEPENDS_ON.astype(int)]) - curve(0)) / (1 - curve(0))
    return np.asarray(lost[:, _COPING_OF[settings]])


def bad_rate(activity: Array | float, lost: Array, settings: Array | slice = slice(None)) -> Array:
    """`activity` is 1 where the cause is at work, 0 where it is not, and between for part of an additive one."""
    rate = WITHOUT_CAUSE[settings] + activity * (WITH_CAUSE[settings] - WITHOUT_CAUSE[settings])
    return np.asarray(np.clip(rate + lost * (_LOST_RATE[settings] - rate), _NEVER_SURE, 1 - _NEVER_SURE))
