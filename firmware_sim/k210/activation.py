"""From a KPU layer's accumulator to its output byte: batch norm, then the piecewise-linear activation."""

from functools import cached_property, lru_cache

import numpy as np

from firmware_sim.formats import kpu
from firmware_sim.formats.records import Reader
from firmware_sim.kernels import Array

_LARGEST_TABLE = 2**21
_FAR = 2**46  # no product of a distance below this and a 16-bit slope overflows
_ROW = 2048  # NumPy's inner loops want about this many elements, and a pixel may have only a few channels


class Staircase:
    """An activation table as the function that it is: `levels[i]` from `edges[i - 1]` up to just below `edges[i]`."""

    def __init__(self, table: kpu.Activation) -> None:
        # The result can only change where a segment starts, or where its product passes a half.
        sloped = table.y_mul != 0
        run = 2.0 ** table.shift[sloped, None] / np.abs(table.y_mul[sloped, None])
        distances = np.minimum(np.arange(2 * 258) / 2 * run, _FAR).astype(np.int64)
        near = np.concatenate([(table.x_start[sloped, None] + distances).ravel(), table.x_start])
        points = np.sort(np.concatenate([near - 1, near, near + 1, near + 2]))
        values = _evaluate(table, points)
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
        self.edges, self.levels = points[changes], values[[0, *changes]]
        self.rising = bool((self.levels[1:] > self.levels[:-1]).all())

    def __call__(self, v: Array) -> Array:
        return self.levels.take(self.edges.searchsorted(v, side="right"))


def _evaluate(table: kpu.Activation, v: Array) -> Array:
    starts = np.minimum.accumulate(table.x_start[::-1])[::-1]
    segment = np.maximum(starts.searchsorted(v) - 1, 0)
    product, shift = (v - table.x_start[segment]) * table.y_mul[segment], np.minimum(table.shift[segment], 62)
    floor = product >> shift
    # Ties go to even. For a negative product the vendor's simulator rounds the wrong way, and so does this.
    carry = 2 * (product - (floor << shift)) + (floor & 1) > 1 << shift
    y: Array = (floor + np.sign(product) * carry + table.bias[segment]).clip(0, 255).astype(np.uint8)
    return y


@lru_cache(maxsize=64)
def _staircase(table: bytes) -> Staircase:
    return Staircase(kpu.Activation.read(Reader(table)))


@lru_cache(maxsize=64)
def _lookup_table(staircase: Staircase, low: int, high: int) -> Array:
    return staircase.levels.repeat(np.diff(staircase.edges.clip(low, high + 1), prepend=low, append=high + 1))


class OutputStage:
    """Turns sums [..., channels] into bytes. The accumulator is a sum plus its channel's `constant`.

    Each channel's sums are whole numbers from `lowest` to `highest`, which decides how they can be handled exactly.
    """

    def __init__(self, layer: kpu.Layer, constant: Array, lowest: Array, highest: Array) -> None:
        self._norm, self._constant = layer.batch_norm, constant
        self._staircase = _staircase(layer.activation.pack())
        self.rising = self._staircase.rising and bool((self._norm.mul >= 0).all())

        # Only this stretch of the staircase can be reached and is not flat.
        extremes = self.normalize(np.stack([lowest, highest]))
        edges = self._staircase.edges
        steps = edges[(edges > extremes.min()) & (edges <= extremes.max())].tolist() or [int(extremes.max()) + 1]
        self._low, self._high = steps[0] - 1, steps[-1]
        largest = (np.maximum(-lowest, highest) + np.abs(constant)) * np.abs(self._norm.mul.astype(np.float64))
        exact = (largest + np.abs(self._norm.add - self._low) * 2.0**self._norm.shift).max() < 2**53
        self._tabulated = exact and self._high - self._low < _LARGEST_TABLE

    def normalize(self, sums: Array) -> Array:
        v: Array = ((sums.astype(np.int64) + self._constant) * self._norm.mul >> self._norm.shift) + self._norm.add
        return v

    def exactly(self, sums: Array) -> Array:
        return self._staircase(self.normalize(sums))

    def __call__(self, sums: Array) -> Array:
        if not self._tabulated or sums.size < _ROW:
            return self.exactly(sums)
        table, gain, offset = self._lookup
        position = sums.astype(np.float64, order="C").reshape(-1)
        whole = len(position) - len(position) % len(gain)
        for part in (position[:whole].reshape(-1, len(gain)), position[None, whole:]):
            part *= gain[: part.shape[1]]
            part += offset[: part.shape[1]]
        # Truncation is the batch norm's floor wherever the position is not negative, and the rest is clipped anyway.
        return table.take(position.astype(np.intp), mode="clip").reshape(sums.shape)

    @cached_property
    def _lookup(self) -> tuple[Array, Array, Array]:
        gain = self._norm.mul / 2.0**self._norm.shift
        offset = self._constant * gain + (self._norm.add - self._low)
        pixels = -(-_ROW // len(gain))
        return _lookup_table(self._staircase, self._low, self._high), np.tile(gain, pixels), np.tile(offset, pixels)
