"""Bounds the share of false discoveries among tests that are chosen one wave after another."""

_STAKED = 0.7  # the share of the account that a wave may spend
_HIGHEST_LEVEL = 0.75  # as a share of alpha: a discovery earns a whole alpha, and the rest pays for failed tests


class AlphaAccount:
    """Alpha-investing: pays for tests from an account that each discovery adds to. docs/statistics.md has the bound.

    The levels of all tests so far never add up to more than alpha times the discoveries, or alpha before any. A test
    gets its level before its first sample, and a false one passes with at most that chance. So the expected number of
    false discoveries is at most the expected sum of the levels. Triage's searches also draw on a second account, which
    only new groups refill.
    """

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self.spent = 0.0
        self.discoveries = 0
        self._lean_waves = 0

    @property
    def wave_size(self) -> int:
        """The most tests to start together. A wave that is large beside the account would have to be too strict."""
        return 2 + self.discoveries // 3

    def level(self, tests: int) -> float:
        """Gives the level for each of so many tests. Waves that find nothing lower it, so the account never empties."""
        left = self._alpha * max(1, self.discoveries) - self.spent
        return left * _STAKED / (1 + self._lean_waves) ** 2 / tests

    def gaining_level(self, tests: int) -> float:
        """Like `level`, but low enough that the account grows while the tests pass."""
        return min(_HIGHEST_LEVEL * self._alpha, self.level(tests))

    def settle(self, spent: float, discoveries: int) -> None:
        self.spent += spent
        self.discoveries += discoveries
        if discoveries:
            self._lean_waves = 0
        elif spent:
            self._lean_waves += 1
