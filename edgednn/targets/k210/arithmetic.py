"""From real scales and activations to the KPU's batch-norm entries and 16-segment table."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from edgednn.graph import QuantParams
from edgednn.graph.activations import LINEAR, Clip, Leaky
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array

Segment = tuple[int, int, int, int]
Function = Callable[[Array], Array]

# Vendor simulators disagree on how the table rounds ties. With an odd multiplier above 512, none occurs.
_UNIT_MUL, _UNIT_SHIFT = 1025, 20
# What enters the table counts in this many units per output code, from the output's zero point.
UNITS = 2**_UNIT_SHIFT / _UNIT_MUL
# Published models keep the batch-norm multiplier below this.
_LARGEST_MUL = 2**21 - 1
_FAR_LEFT = 1 - kpu.VALUE_LIMIT
# The weight with which a layer copies its input; it keeps the batch-norm shift at the usual 15.
COPY_WEIGHT = 64


@dataclass(frozen=True, eq=False)
class Rescale:
    """Per output channel, code = zero_point + activation(gain * accumulator + offset), all in output steps."""

    gain: Array
    offset: Array
    table: kpu.Activation
    zero_point: int

    @classmethod
    def onto(cls, qparams: QuantParams, scale: Array, bias: Array, activation: Function) -> "Rescale":
        """For the real result activation(scale * accumulator + bias)."""
        table = _table(activation, float(qparams.scale.max()), int(qparams.zero_point))
        return cls(scale / qparams.scale, bias / qparams.scale, table, qparams.zero_point)

    @classmethod
    def copying(cls, channels: int, zero_point: int) -> "Rescale":
        qparams = QuantParams.uniform(1.0, zero_point, channels)
        return cls.onto(qparams, qparams.scale / COPY_WEIGHT, np.zeros(channels), LINEAR)

    @classmethod
    def joined(cls, parts: Sequence["Rescale"]) -> "Rescale":
        """Of parts that have the same table."""
        gain, offset = (np.concatenate(values) for values in zip(*((p.gain, p.offset) for p in parts), strict=True))
        return replace(parts[0], gain=gain, offset=offset)

    @property
    def is_even(self) -> bool:
        """Whether all channels are treated alike."""
        return np.allclose(self.gain, self.gain[0], rtol=1e-7, atol=0) and np.ptp(self.offset) < 1e-4

    def __getitem__(self, channels: slice | Array) -> "Rescale":
        return replace(self, gain=self.gain[channels], offset=self.offset[channels])

    def scattered(self, places: Array, channels: int) -> "Rescale":
        gain, offset = np.zeros((2, channels))
        gain[places], offset[places] = self.gain, self.offset
        return replace(self, gain=gain, offset=offset)

    def batch_norm(self, largest_accumulator: Array) -> kpu.BatchNorm:
        mul, add = self.gain * UNITS, self.offset * UNITS
        # A channel too steep for the 36-bit value is a step function anyway: flatten it without moving the step.
        steepest = np.minimum(_LARGEST_MUL, kpu.VALUE_LIMIT / 2 / np.maximum(largest_accumulator, 1))
        damping = 1 / np.maximum(np.maximum(mul / steepest, np.abs(add) / kpu.MAX_NORM_ADD), 1)
        mul, add = mul * damping, add * damping
        shift = np.clip(np.floor(np.log2(_LARGEST_MUL / np.maximum(mul, 1))), 0, kpu.MAX_NORM_SHIFT)
        return kpu.BatchNorm(*(np.rint(field).astype(np.int64) for field in (mul * 2**shift, add, shift)))


def tabulated(activation: Function, qparams: QuantParams) -> Function:
    """The activation as its table has it, before rounding."""
    scale = float(qparams.scale.max())
    table = _table(activation, scale, int(qparams.zero_point))
    starts, ends = table.x_start[:-1], table.x_start[1:]
    rises = (ends - starts) * table.y_mul[:-1] / 2.0 ** table.shift[:-1]
    corners = np.column_stack([starts, ends]).ravel() * (scale / UNITS)
    values = (np.column_stack([table.bias[:-1], table.bias[:-1] + rises]).ravel() - qparams.zero_point) * scale
    return lambda x: np.interp(x, corners, values).astype(np.float32)


@lru_cache(maxsize=1024)
def _table(activation: Function, scale: float, zero_point: int) -> kpu.Activation:
    match activation:
        case Clip(low, high):
            lowest, highest = np.clip(np.array([low, high]) / scale + zero_point, 0, 255).round().astype(int).tolist()
            pieces = [(lowest - zero_point, 1.0, lowest), (highest - zero_point, 0.0, highest)]
            left = lowest
        case Leaky(slope):
            pieces = [(-zero_point / slope, slope, 0)] if slope else []
            pieces.append((0, 1.0, zero_point))
            left = 0 if slope else zero_point
        case _:
            pieces = _approximate(activation, scale, zero_point)
            left = pieces[0][2]
    return table_of([(_FAR_LEFT / UNITS, 0, left), *pieces])


def table_of(pieces: Iterable[tuple[float, float, int]]) -> kpu.Activation:
    """From each piece's start, slope and first code, in output steps."""
    return kpu.Activation.of([_segment(*piece) for piece in pieces])


def _segment(start: float, slope: float, code: int) -> Segment:
    x_start = int(np.clip(round(start * UNITS), _FAR_LEFT, kpu.VALUE_LIMIT - 2 * kpu.SEGMENTS))
    if slope == 1:
        return x_start, _UNIT_MUL, _UNIT_SHIFT, code
    fraction, exponent = math.frexp(slope / UNITS)
    shift = max(12 - exponent, 0)
    if slope == 0 or shift > kpu.MAX_ACTIVATION_SHIFT:
        return x_start, 0, 0, code
    return x_start, int(fraction * 2**12) | 1, shift, code


def _approximate(curve: Function, scale: float, zero_point: int) -> list[tuple[float, float, int]]:
    """The (start, slope, first code) of the pieces with the least squared error, by dynamic programming.

    A piece starts on a whole code and never falls, so the dip of a swish becomes a staircase. Samples are densest near
    zero, where both the bends and most values are.
    """
    reach = math.asinh(max(64, 300 * scale))
    real = np.sinh(np.linspace(-reach, reach, 385))
    with np.errstate(over="ignore"):
        y = np.clip(curve(real) / scale + zero_point, 0, 255)
    # The work grows with the square of the samples, and where the curve is flat a few will do.
    moves = np.abs(np.gradient(y)) > 1e-3
    kept = np.arange(len(y)) % np.where(moves, 1 + moves.sum() // 128, 24) == 0
    real, y = real[kept], y[kept]
    # A dip takes many pieces, so spend them where the values are. The top of the range tells how widely those spread.
    spread = (256 - zero_point) * scale / 4 if (np.diff(y) < -0.01).any() else math.inf
    # Entry [i, j] describes the piece that covers samples i to j.
    covered = np.triu(np.ones((len(y), len(y))))
    weight = covered * (1e-4 + (1 + np.square(real / spread)) ** -2)
    x = real - real[:, None]
    n, sx, sxx, sy, sxy, syy = (np.cumsum(weight * term, axis=1) for term in (1, x, x * x, y, x * y, y * y))
    n, sxx = np.maximum(n, 1e-30), np.maximum(sxx, 1e-30)
    slope = np.maximum((sxy - sx * sy / n) / np.maximum(sxx - sx * sx / n, 1e-30), 0)
    code = np.clip(np.rint((sy - slope * sx) / n), 0, 255)
    slope = np.maximum((sxy - code * sx) / sxx, 0)
    cost = syy - 2 * code * sy + n * code * code - slope * slope * sxx + np.where(covered, 0, np.inf)

    best, choices = np.append(0.0, np.full(len(y), np.inf)), []
    for _ in range(kpu.SEGMENTS - 2):
        totals = best[:-1, None] + cost
        choices.append(totals.argmin(axis=0))
        best = np.append(0.0, totals.min(axis=0))
    pieces, last = [], len(y) - 1
    while last >= 0:
        first = choices.pop()[last]
        pieces.append((real[first] / scale, float(slope[first, last]), int(code[first, last])))
        last = first - 1
    # Slopes so far are codes per real unit.
    return [(start, per_unit * scale, first_code) for start, per_unit, first_code in reversed(pieces)]


def whole_ratios(ratios: Array) -> tuple[Array, Array]:
    """int8 weights [operands, channels] and one gain per channel whose products are closest to the ratios."""
    largest = np.maximum(np.abs(ratios).max(axis=0), 1e-30)
    shares = ratios / largest
    if np.ptp(shares, axis=1).max() < 1e-9:
        # Rounding errors must not give channels with the same ratios different weights.
        shares = np.repeat(shares[:, :1], len(largest), axis=1)
    candidates = np.arange(127, 63, -1)[:, None, None]
    best = candidates.ravel()[np.square(np.rint(shares * candidates) / candidates - shares).sum(axis=1).argmin(axis=0)]
    return np.rint(shares * best).astype(np.int8), largest / best
