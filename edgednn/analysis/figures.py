"""Numbers as the terminal and the report both show them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from firmware_sim.k210.timing import Milliseconds


def count(value: int) -> str:
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{unit}" if value < 1000 * size else f"{value / size:.0f}{unit}"
    return str(value)


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else f"{sqnr:.1f} dB"


def time_range(time: "Milliseconds") -> str:
    """An estimate deserves two digits at most."""
    if time.low < 0.005:
        return f"<{_rough(max(time.high, 0.01))}"
    return f"{_rough(time.low)}-{_rough(time.high)}"


def _rough(value: float) -> str:
    decimals = min(1 - math.floor(math.log10(max(value, 0.01))), 2)
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"
