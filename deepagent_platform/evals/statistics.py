"""The two pieces of statistics that a test needs."""

import math

_Z = 1.96
CHANCE = 0.05


def interval(passed: float, total: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share."""
    if not total:
        return 0.0, 1.0
    centre = (passed + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def sign_test(won: int, lost: int) -> float:
    """How likely so uneven a split is, either way, if neither side is better. It is McNemar's exact test."""
    pairs, ways, tail = won + lost, 1, 0
    for fewer in range(min(won, lost) + 1):
        tail += ways
        ways = ways * (pairs - fewer) // (fewer + 1)
    return min(1.0, 2 * tail / (1 << pairs))
