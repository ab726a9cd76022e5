"""From a KPU layer's accumulator to its output byte: batch norm, then the piecewise-linear activation."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from firmware_sim.formats import kpu
from firmware_sim.formats.records import Reader
from firmware_sim.kernels import Array

_LARGEST_TABLE = 2**21
_FAR = 2**46  # no product of a distance below this and a 16-bit slope overflows
_FEW = 1024  # values, which the definition handles as fast as anything
_ROW = 8192  # NumPy's inner loops want about this many elements, and a pixel may have only a few channels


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

    Each channel's sums are whole numbers from `lowest` to `highest`. All three methods give the same bytes: `exactly`
    is the definition, and the faster two are used where the numbers prove them right.
    """

    def __init__(self, layer: kpu.Layer, constant: Array, lowest: Array, highest: Array) -> None:
        self._norm, self._constant = layer.batch_norm, constant
        self._staircase = _staircase(layer.activation.pack())
        self._extremes = np.stack([lowest, highest])
        self.rising = self._staircase.rising and bool((self._norm.mul >= 0).all())
        # Before its floor, the batch norm is sum * gain + offset.
        self._gain = self._norm.mul / 2.0**self._norm.shift
        self._offset = constant * self._gain + self._norm.add

    def normalize(self, sums: Array, channels: Array | slice = slice(None)) -> Array:
        mul, add, shift = (field[channels] for field in self._norm)
        v: Array = ((sums.astype(np.int64) + self._constant[channels]) * mul >> shift) + add
        return v

    def exactly(self, sums: Array, channels: Array | slice = slice(None)) -> Array:
        return self._staircase(self.normalize(sums, channels))

    def __call__(self, sums: Array) -> Array:
        return self.exactly(sums) if sums.size < _FEW else self._fastest(sums)

    @cached_property
    def _fastest(self) -> Callable[[Array], Array]:
        # Only this stretch of the staircase can be reached.
        reached = self.normalize(self._extremes)
        first, last = self._staircase.edges.searchsorted([reached.min(), reached.max()], side="right")
        edges, levels = self._staircase.edges[first:last], self._staircase.levels[first : last + 1]
        if len(edges) < 2:
            return self.exactly
        return self._by_line(edges, levels) or self._by_table(int(edges[0]) - 1, int(edges[-1])) or self.exactly

    def _by_line(self, edges: Array, levels: Array) -> Callable[[Array], Array] | None:
        """For even steps: a float32 estimate, and the definition for the few values that it puts close to a step."""
        if (np.diff(levels.astype(int)) != 1).any():
            return None
        run = (edges[-1] - edges[0]) / (len(edges) - 1)
        gain, offset = self._gain / run, (self._offset - edges[0]) / run + levels[1]
        unevenness = np.abs((edges - edges[0]) / run - np.arange(len(edges))).max()
        # Five roundings to float32, of numbers no larger than a code plus the offset.
        error = unevenness + 5 * 2.0**-24 * (257 + np.abs(offset).max())
        if error > 1 / 64:
            return None
        # In 16.16 fixed point, and raised by the error: the true value is at most twice the error below.
        line = _PerChannel(gain * 2**16, (offset + error) * 2**16, np.float32)
        doubt, bounds = int(2 * error * 2**16) + 1, (levels[[0, -1]].astype(np.float32) + 0.5) * 2**16

        def finish(sums: Array) -> Array:
            estimate = line(sums)
            fixed = estimate.clip(*bounds, out=estimate).astype(np.int32)
            close = (fixed.astype(np.uint16) <= doubt).nonzero()[0]
            fixed >>= 16
            y = fixed.astype(np.uint8)
            y[close] = self.exactly(sums.take(close), close % sums.shape[-1])
            return y.reshape(sums.shape)

        return finish

    def _by_table(self, low: int, high: int) -> Callable[[Array], Array] | None:
        """For any staircase that is short enough: the batch norm in float64, if that is exact, and one lookup."""
        largest = (np.abs(self._extremes).max(axis=0) + np.abs(self._constant)) * np.abs(self._gain)
        if (
            high - low > _LARGEST_TABLE
            or ((largest + np.abs(self._norm.add) + abs(low)) * 2.0**self._norm.shift).max() >= 2**53
        ):
            return None
        table, line = _lookup_table(self._staircase, low, high), _PerChannel(self._gain, self._offset - low, np.float64)
        return lambda sums: table.take(line(sums).clip(0, high - low).astype(np.intp)).reshape(sums.shape)


class _PerChannel:
    """x * gain + offset along the last axis, as a new flat array."""

    def __init__(self, gain: Array, offset: Array, dtype: type[np.floating[Any]]) -> None:
        pixels = -(-_ROW // len(gain))
        self._gain, self._offset = (np.tile(values.astype(dtype), pixels) for values in (gain, offset))

    def __call__(self, x: Array) -> Array:
        row = len(self._gain)
        result = np.empty(-(-x.size // row) * row, self._gain.dtype)
        result[: x.size], result[x.size :] = x.reshape(-1), 0
        rows = result.reshape(-1, row)
        rows *= self._gain
        rows += self._offset
        return result[: x.size]
