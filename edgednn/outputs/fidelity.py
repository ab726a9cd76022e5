"""How closely compiled values follow float ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

# At this SQNR the error is half as large as the signal.
_COLLAPSED_DB = 6.0
# Fewer samples do not show how much a value varies.
FEWEST_FOR_SPREAD = 8
# Values are not in one unit if their spreads differ by the first factor, or their sizes by the second.
_UNLIKE_SPREAD, _UNLIKE_SIZE = 16, 48
# In a long output some values hardly vary, and matter as little. The worst one in this many is passed over.
_PASSED_OVER = 32
# Of a value's power, the variance that float32's own rounding may give it.
_ROUNDING = 1e-10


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
    # Where each value or slice is judged by itself: the one that `sqnr_db` is of.
    worst_value: int | None = None

    @property
    def collapsed(self) -> bool:
        if self.agreement is None:
            return self.sqnr_db < _COLLAPSED_DB
        # A sharp softmax magnifies any doubt, and a flat one hides it, so the answers have a say.
        return self.sqnr_db < (
            2 * _COLLAPSED_DB if self.agreement < 25 else _COLLAPSED_DB if self.agreement < 75 else 0
        )


class ErrorMeter:
    """Sums that give a `Fidelity`, fed batch by batch. Give `decisions`, such as best classes, to count agreement.

    With a `slice_axis`, the SQNR is that of the worst slice: against its own variance if `centred`, since an offset
    is no signal; otherwise against its own power, and only where the slices differ in size.
    """

    def __init__(
        self,
        name: str,
        decisions: Callable[[Array], Array] | None = None,
        slice_axis: int | None = None,
        centred: bool = False,
    ) -> None:
        self._name, self._decisions, self._axis, self._centred = name, decisions, slice_axis, centred
        self._signal = self._power = self._noise = self._largest = 0.0
        self._samples = self._agreeing = 0
        # Per slice, sums of: 1, the exact values, their squares, the squared errors, and 1 where they are not zero.
        self._slices: Array = np.zeros((5, 1))

    def add(self, reference: Array, result: Array) -> None:
        exact, rounded = (values.astype(np.float64).ravel() for values in (reference, result))
        error = exact - rounded
        self._signal += float(exact @ exact)
        self._power += float(rounded @ rounded)
        self._noise += float(error @ error)
        self._largest = max(self._largest, float(np.abs(error).max()))
        self._samples += len(reference)
        if self._decisions:
            same = self._decisions(reference) == self._decisions(result)
            self._agreeing += int(same.reshape(len(same), -1).all(axis=1).sum())
        if self._axis is not None:
            terms = (np.ones_like(exact), exact, exact**2, error**2, exact != 0)
            self._slices = self._slices + [slice_sums(term.reshape(reference.shape), self._axis) for term in terms]

    @property
    def spreads_differ(self) -> bool:
        """Logits vary alike, even where one of them happens to stay near zero."""
        return self._samples >= FEWEST_FOR_SPREAD and _differ(self._variation(centred=True), _UNLIKE_SPREAD)

    @property
    def sizes_differ(self) -> bool:
        return self.spreads_differ or _differ(self._variation(centred=False), _UNLIKE_SIZE)

    def _variation(self, centred: bool) -> Array:
        """Sums of squares for the live slices: about their means if `centred`, unless they are constant."""
        count, total, power, *_ = self._slices[:, self._live]
        about_mean = power - total**2 / count
        squares: Array = np.where(centred & (about_mean > _ROUNDING * power), about_mean, power)
        return squares

    @property
    def _live(self) -> Array:
        """A rectified value that is mostly zero has no spread to speak of."""
        return np.flatnonzero(2 * self._slices[4] > self._slices[0])

    def _worst_slice(self) -> tuple[int, float] | None:
        centred = self._centred and self._samples >= FEWEST_FOR_SPREAD
        if not (len(self._live) if centred else self.sizes_differ):
            return None
        signal, noise = self._variation(centred), self._slices[3, self._live]
        worst = np.argsort(-noise / signal)[len(signal) // _PASSED_OVER]
        return int(self._live[worst]), 10 * math.log10(signal[worst] / noise[worst]) if noise[worst] else math.inf

    def result(self) -> Fidelity:
        worst = None
        if self._noise == 0:
            sqnr, cosine = math.inf, 1.0
        elif not math.isfinite(self._noise) or self._signal == 0:
            sqnr, cosine = -math.inf, 0.0
        else:
            worst, sqnr = self._worst_slice() or (None, 10 * math.log10(self._signal / self._noise))
            product = (self._signal + self._power - self._noise) / 2
            cosine = product / math.sqrt(self._signal * self._power) if self._power else 0.0
        agreement = 100 * self._agreeing / self._samples if self._decisions else None
        return Fidelity(self._name, sqnr, cosine, self._largest, agreement, worst)


def _differ(squares: Array, factor: float) -> bool:
    return bool(len(squares) and squares.max() > factor**2 * np.sort(squares)[len(squares) // _PASSED_OVER])


def slice_sums(batch: Array, axis: int) -> Array:
    """A sum for each place along this axis of the samples."""
    sums: Array = batch.sum(axis=tuple(other for other in range(batch.ndim) if other != axis + 1))
    return sums
