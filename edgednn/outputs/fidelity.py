"""How closely compiled values follow float ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

# At this SQNR the error is half as large as the signal.
_COLLAPSED_DB = 6.0


@dataclass(frozen=True)
class Fidelity:
    """Of one output or layer, over all the samples."""

    name: str
    # 10 log10(sum(float^2) / sum((float - compiled)^2)). Infinite where the two are equal.
    sqnr_db: float
    cosine: float
    largest_error: float
    # Percent of samples with the same best class, for an output that can be read as classes.
    agreement: float | None = None

    @property
    def collapsed(self) -> bool:
        if self.agreement is None:
            return self.sqnr_db < _COLLAPSED_DB
        # A sharp softmax magnifies any doubt, and a flat one hides it, so the answers have a say.
        return self.sqnr_db < (
            2 * _COLLAPSED_DB if self.agreement < 25 else _COLLAPSED_DB if self.agreement < 75 else 0
        )


class ErrorMeter:
    """Sums that give a `Fidelity`, fed batch by batch. Give `best_classes`, to have agreement counted too."""

    def __init__(self, name: str, best_classes: Callable[[Array], Array] | None = None) -> None:
        self._name, self._best = name, best_classes
        self._signal = self._power = self._noise = self._largest = 0.0
        self._samples = self._agreeing = 0

    def add(self, reference: Array, result: Array) -> None:
        exact, rounded = (values.astype(np.float64).ravel() for values in (reference, result))
        error = exact - rounded
        self._signal += float(exact @ exact)
        self._power += float(rounded @ rounded)
        self._noise += float(error @ error)
        self._largest = max(self._largest, float(np.abs(error).max()))
        self._samples += len(reference)
        if self._best:
            self._agreeing += int((self._best(reference) == self._best(result)).sum())

    def result(self) -> Fidelity:
        if self._noise == 0:
            sqnr, cosine = math.inf, 1.0
        elif not math.isfinite(self._noise) or self._signal == 0:
            sqnr, cosine = -math.inf, 0.0
        else:
            sqnr = 10 * math.log10(self._signal / self._noise)
            product = (self._signal + self._power - self._noise) / 2
            cosine = product / math.sqrt(self._signal * self._power) if self._power else 0.0
        agreement = 100 * self._agreeing / self._samples if self._best else None
        return Fidelity(self._name, sqnr, cosine, self._largest, agreement)
