"""From a KPU layer's accumulator to its output byte: batch norm, then the piecewise-linear activation."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from firmware_sim.formats import kpu
from firmware_sim.formats.records import Reader
from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.rescaling import MANY_SUMS, Line, estimator

_LARGEST_TABLE = 2**21
_FAR = 2**46  # no product of a distance below this and a 16-bit slope overflows
_LINE_BITS = 48  # of 53, which leaves room for a few roundings
_FEW = 1024  # values, which the definition handles as fast as anything

_Method = Callable[[Array], Array]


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


class _Slope(NamedTuple):
    """A staircase that rises by ones, as sum * gain + offset."""

    gain: Array
    offset: Array
    run: float  # the mean width of a step
    unevenness: float  # in levels, how far an edge lies from the line at most
    limits: tuple[int, int]


class OutputStage:
    """Turns sums [..., channels] into bytes. The accumulator is a sum plus its channel's `constant`.

    Each channel's sums are whole numbers from `lowest` to `highest`. All methods give the same bytes: `exactly`
    is the definition, and the faster ones are used where the numbers prove them right.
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
        mul, add, shift = self._norm
        v: Array = ((sums.astype(np.int64) + self._constant[channels]) * mul[channels] >> shift[channels]) + add[
            channels
        ]
        return v

    def exactly(self, sums: Array, channels: Array | slice = slice(None)) -> Array:
        return self._staircase(self.normalize(sums, channels))

    def __call__(self, sums: Array) -> Array:
        """Taped."""
        method = self._by_line if sums.size < MANY_SUMS else None
        if not method and sums.size >= _FEW:
            method = self._by_estimate or self._by_table
        y: Array = method(sums) if method else tape.call(self.exactly, sums)
        return y

    @cached_property
    def _reached(self) -> tuple[Array, Array]:
        """The edges and levels of the stretch of the staircase that can be reached."""
        ends = self.normalize(self._extremes)
        first, last = self._staircase.edges.searchsorted([ends.min(), ends.max()], side="right")
        return self._staircase.edges[first:last], self._staircase.levels[first : last + 1]

    @cached_property
    def _slope(self) -> _Slope | None:
        edges, levels = self._reached
        if len(edges) < 2 or (np.diff(levels.astype(int)) != 1).any():
            return None
        run = (edges[-1] - edges[0]) / (len(edges) - 1)
        unevenness = np.abs(edges - edges[0] - run * np.arange(len(edges))).max() / run
        offset = (self._offset - edges[0]) / run + levels[1]
        return _Slope(self._gain / run, offset, run, unevenness, (int(levels[0]), int(levels[-1])))

    def _bits(self, origin: float) -> float:
        """How many a float needs to hold the batch norm before its floor, counted from the origin."""
        largest = (np.abs(self._extremes).max(axis=0) + np.abs(self._constant)) * np.abs(self._gain)
        return float((np.log2(largest + np.abs(self._norm.add) + abs(origin) + 1) + self._norm.shift).max())

    @cached_property
    def _by_line(self) -> _Method | None:
        """For steps of one whole width, the floors of the batch norm and of the staircase merge into one."""
        slope = self._slope
        if not slope or slope.unevenness or self._bits(abs(self._reached[0][0]) + 256 * slope.run) > _LINE_BITS:
            return None
        # Half the spacing of the line's values, which is more than float64's errors, keeps them off the steps.
        line = Line(slope.gain, slope.offset + 0.5 ** (self._norm.shift + 1) / slope.run, np.float64)
        low, high = (np.array(limit, np.float64) for limit in slope.limits)

        def finish(sums: Array) -> Array:
            y = line(sums)
            tape.do(y.clip, low, high, y)
            return tape.copy(y, np.uint8).reshape(sums.shape)

        return finish

    @cached_property
    def _by_estimate(self) -> _Method | None:
        """For steps of about one width."""
        slope = self._slope
        estimate = slope and estimator(slope.gain, slope.offset, slope.unevenness, slope.limits, self.exactly)
        return (lambda sums: tape.copy(estimate(sums), np.uint8)) if estimate else None

    @cached_property
    def _by_table(self) -> _Method | None:
        """For any staircase that is short enough: the batch norm in float64, if that is exact, and one lookup."""
        edges, _ = self._reached
        if not len(edges):
            return None
        low, high = int(edges[0]) - 1, int(edges[-1])
        if high - low > _LARGEST_TABLE or self._bits(low) >= 53:
            return None
        table, line = _lookup_table(self._staircase, low, high), Line(self._gain, self._offset - low, np.float64)

        def finish(sums: Array) -> Array:
            index = line(sums)
            tape.do(index.clip, 0, high - low, index)
            return tape.take(table, index).reshape(sums.shape)

        return finish
