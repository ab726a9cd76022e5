"""A map times a gate for each channel, on the KPU, which has no product of two tensors.

Its activation table does multiply: each of 15 segments has a slope of its own. Adding a large multiple of a digit to a
byte picks the segment, so one layer multiplies by a digit from 0 to 14. Two digits give a gate of 225 levels.
"""

import math
from collections.abc import Sequence

import numpy as np

from edgednn.graph import QuantParams
from edgednn.graph.activations import LINEAR
from edgednn.graph.ops import Resize
from edgednn.targets.k210 import layers
from edgednn.targets.k210.arithmetic import COPY_WEIGHT, Rescale, table_of, whole_ratios
from edgednn.targets.k210.convolution import Convolver
from edgednn.targets.k210.maps import Axis, MapView
from edgednn.targets.k210.program import Span
from firmware_sim.formats import kpu

_BASE = kpu.SEGMENTS - 1
_TOP_LEVEL = _BASE**2 - 1
# A digit is stored as this many codes, and enters with this weight. The product is well above any byte.
_DIGIT_CODES, _DIGIT_WEIGHT = 17, 30
_PURPOSE = "product with a gate"


def gate(convolver: Convolver, view: MapView, gates: Span, qparams_of: Sequence[QuantParams]) -> MapView:
    """`qparams_of` are those of the map, the gates and the result. They leave one multiplier for all channels."""
    operand, opening, result = qparams_of
    view, cpu, zero_point = convolver.compact(view), convolver.cpu, operand.zero_point
    channels, steps = len(view.channels), 255 - opening.zero_point
    exact = np.maximum(np.arange(256) - opening.zero_point, 0) * _TOP_LEVEL / steps
    levels = cpu.lookup(gates, np.rint(exact).astype(np.uint8))
    rows, columns = (Axis.whole(axis.extent) for axis in view.axes)
    planes = cpu.resize(levels, kpu.Map(channels, 1, 1), Resize((rows.extent, columns.extent)))
    spread = convolver.upload(planes, channels, rows, columns, 0).on(*view.axes)

    def digits(table: kpu.Activation) -> MapView:
        rescale = Rescale(np.full(channels, 1 / COPY_WEIGHT), np.zeros(channels), table, 0)
        weights = np.full((1, 1, 1, channels), COPY_WEIGHT, np.int8)
        return convolver.depthwise(spread, weights, rescale, _PURPOSE).on(*view.axes)

    def times(operands: list[MapView], slope: float, zero: int) -> MapView:
        weights = np.repeat([[1 if each is view else _DIGIT_WEIGHT] for each in operands], channels, axis=1)
        rescale = Rescale(np.ones(channels), np.zeros(channels), _multiplying(slope, zero_point, zero), zero)
        return layers.weighted_sum(convolver, operands, weights.astype(np.int8), rescale, _PURPOSE)

    # The result's codes for one of the map's codes and one level, and at the highest first digit.
    unit = float(operand.scale[0] * opening.scale[0] / result.scale[0]) * steps / _TOP_LEVEL
    most = unit * _BASE * (_BASE - 1)
    # The first digit's product may saturate where the result does, but a segment cannot start below code 0.
    below, above = (zero_point + 1) * most, min((255 - zero_point) * most, 255 - result.zero_point)
    stretch = 254 / (below + above)
    zero = math.ceil(below * stretch)
    coarse = times([digits(_first_digit()), view], unit * _BASE * stretch, zero)
    fine_slope = 254 / 256 / (_BASE - 1)
    fine_zero = math.ceil((zero_point + 1) * fine_slope * (_BASE - 1))
    fine = times([view, digits(_second_digit())], fine_slope, fine_zero)

    weights, gain = whole_ratios(np.repeat([[1 / stretch], [unit / fine_slope]], channels, axis=1))
    bias = -gain * (np.array([zero, fine_zero]) @ weights)
    rescale = Rescale.onto(QuantParams.uniform(1.0, result.zero_point, channels), gain, bias, LINEAR)
    return layers.weighted_sum(convolver, [coarse, fine], weights, rescale, _PURPOSE)


def _first_digit() -> kpu.Activation:
    return table_of([(digit * _BASE - 0.5, 0, digit * _DIGIT_CODES) for digit in range(_BASE)])


def _second_digit() -> kpu.Activation:
    """A segment takes over only beyond its start, so that lies a hair before the whole number."""
    return table_of([(digit * _BASE - 0.01, _DIGIT_CODES, 0) for digit in range(_BASE)])


def _multiplying(slope: float, zero_point: int, zero: int) -> kpu.Activation:
    """zero + digit * slope * (code - zero_point). Each segment starts where that is a whole code."""
    pieces: list[tuple[float, float, int]] = [(-1, 0, zero)]
    for digit in range(1, _BASE):
        first = max(math.floor(zero - digit * slope * (zero_point + 0.5)), 0)
        start = zero_point - (zero - first) / (digit * slope)
        pieces.append((digit * _DIGIT_CODES * _DIGIT_WEIGHT + start, digit * slope, first))
    return table_of(pieces)
