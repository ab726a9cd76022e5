"""The dip of a swish, which the KPU's table can only follow in stairs, as none of its segments may fall.

That is good enough where the dip is a few codes deep. A group of small channels has much finer steps, so its layer
gives the curve with the falling side mirrored below the minimum, and two more layers fold that side back up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgednn.graph import QuantParams
from edgednn.graph.activations import LINEAR, RELU, Activation, Curve
from edgednn.targets.k210 import layers
from edgednn.targets.k210.arithmetic import COPY_WEIGHT, Function, Rescale, tabulated
from edgednn.targets.k210.convolution import Convolver
from edgednn.targets.k210.maps import MapView
from firmware_sim.kernels import Array

# The range below zero, as a multiple of what the values need, that leaves the mirrored side enough codes.
ROOM_BELOW = 1.4
_SHALLOW_CODES = 4
_MOST_SQUEEZED = 8
_NEGATIVE = np.linspace(-4, 0, 401)
_PURPOSE = "fold up the falling side of a curve"


@dataclass(frozen=True)
class Mirrored:
    """Left of its minimum, the curve goes down as far as it would go up, divided by `squeeze`."""

    curve: Curve
    turn: float
    lowest: float
    squeeze: float

    def __call__(self, x: Array) -> Array:
        y = self.curve(x)
        return np.where(x < self.turn, self.lowest - (y - self.lowest) / self.squeeze, y)


def mirrored(curve: Activation, qparams: QuantParams) -> Mirrored | None:
    """None unless the curve has a dip that is worth it, and there are codes below its minimum."""
    values = curve(_NEGATIVE)
    depth = -values.min() / qparams.scale.max()
    room = qparams.zero_point - depth
    if not isinstance(curve, Curve) or values.argmin() == 0 or not _SHALLOW_CODES < depth < _MOST_SQUEEZED * room:
        return None
    return Mirrored(curve, float(_NEGATIVE[values.argmin()]), float(values.min()), float(max(depth / room, 1)))


def as_computed(curve: Activation, qparams: QuantParams) -> Function:
    """The curve as a group's table and `fold_up` give it."""
    if not (mirror := mirrored(curve, qparams)):
        return tabulated(curve, qparams)
    table, scale = tabulated(mirror, qparams), float(qparams.scale.max())

    def folded(x: Array) -> Array:
        w = np.maximum(np.rint(table(x) / scale), -qparams.zero_point) * scale
        result: Array = w + (1 + mirror.squeeze) * np.maximum(mirror.lowest - w, 0)
        return result

    return folded


def fold_up(
    convolver: Convolver, view: MapView, qparams: QuantParams, curves: Sequence[Mirrored | None], sizes: Sequence[int]
) -> MapView:
    """y = w + (1 + squeeze) * ReLU(lowest - w), with a curve or None for each group of so many channels."""
    gain, lowest = np.repeat([(1 + each.squeeze, each.lowest) if each else (0, 0) for each in curves], sizes, axis=0).T
    codes, ones = QuantParams.uniform(1.0, 0, len(gain)), np.ones((1, 1, 1, len(gain)), np.int8)
    view = convolver.compact(view)
    rescale = Rescale.onto(codes, gain / COPY_WEIGHT, gain * lowest / qparams.scale, RELU)
    excess = convolver.depthwise(view, -COPY_WEIGHT * ones, rescale, _PURPOSE).on(*view.axes)
    zero_point = qparams.zero_point
    rescale = Rescale.onto(
        QuantParams(codes.scale, zero_point), codes.scale / COPY_WEIGHT, -zero_point * codes.scale, LINEAR
    )
    return layers.weighted_sum(convolver, [view, excess], np.tile(COPY_WEIGHT * ones[0, 0], (2, 1)), rescale, _PURPOSE)
