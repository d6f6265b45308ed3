"""Alpha-investing: tests are paid for from an account that each discovery adds to. docs/triage.md has the guarantee."""

_STAKED = 0.7


class Allowance:
    """The levels of all tests so far never add up to more than alpha times the discoveries, or alpha before any."""

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self.spent = 0.0
        self.discoveries = 0
        self._lean_waves = 0

    def level(self, tests: int) -> float:
        """For each of so many tests that start together. Lean times lower the stake, so the account never runs dry."""
        left = self._alpha * max(1, self.discoveries) - self.spent
        return left * _STAKED / (1 + self._lean_waves) ** 2 / tests

    def settle(self, spent: float, discoveries: int) -> None:
        self.spent += spent
        self.discoveries += discoveries
        if discoveries:
            self._lean_waves = 0
        elif spent:
            self._lean_waves += 1
