"""How small an effect a triage rules out before it says that a run has no cause."""

from runtape_sdk.ablation.acquittal import Acquittal
from runtape_sdk.ablation.search.observations import Mask
from runtape_sdk.stats.sequential import NoEffectTest

_SMALL_DROP = 0.3
_LOWEST_RATIO, _HIGHEST_RATIO = 0.25, 0.5


class QuickAcquittal(Acquittal):
    """Where the bad reply is intermittent, it rules out only a larger effect than a single diagnosis does.

    Ruling out small ones there would take about half of a batch's samples, for runs that give nothing to fix.
    """

    def hear(self, spared: Mask, safe_share: float, rate: float) -> None:
        ratio = min(max(1 - _SMALL_DROP / rate, _LOWEST_RATIO), _HIGHEST_RATIO)
        for mask in self._turns(spared, safe_share):
            self._tests.setdefault(mask.tobytes(), (NoEffectTest(), ratio))
        super().hear(spared, safe_share, rate)
